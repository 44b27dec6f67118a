"""Templates with variables: `${NAME}` is required, `${NAME:-default}` is optional, and `$$` is a dollar sign."""

import re
from collections.abc import Iterable, Mapping

Templates = dict[str, str]

_REFERENCE = re.compile(r"\$\$|\$\{(?P<name>\w+)(?::-(?P<default>[^}]*))?\}")
_AS_IN_COMPOSE = re.compile(
    r"\$\$|\$(?P<bare>[A-Za-z_]\w*)|\$\{(?P<name>\w+)(?::?(?P<sign>[-?])(?P<rest>[^}]*))?\}"
)


def fill(template: str, variables: Mapping[str, str]) -> str:
    """Substitute the variables into a template. Raises KeyError if a required one is missing."""

    def value(reference: re.Match[str]) -> str:
        name, default = reference["name"], reference["default"]
        if not name:
            return "$"
        if default is None:
            return variables[name]
        return variables.get(name, default)

    return _REFERENCE.sub(value, template)


def fill_all(templates: Templates, variables: Mapping[str, str]) -> dict[str, str]:
    return {name: fill(template, variables) for name, template in templates.items()}


def named_in(templates: Iterable[str]) -> dict[str, bool]:
    """Map each variable that the templates use to whether it is required."""
    named: dict[str, bool] = {}
    for template in templates:
        for reference in _REFERENCE.finditer(template):
            if name := reference["name"]:
                named[name] = named.get(name, False) or reference["default"] is None
    return named


def from_task_toml(value: str) -> str:
    """Convert a value from task.toml to a template. Such a value is either one whole reference or plain text."""
    if value != "$$" and _REFERENCE.fullmatch(value):
        return value
    return literal(value)


def from_compose(value: str, known: Templates) -> str:
    """Convert a value from a compose file to a template, and substitute the `known` variables at once.

    In a compose file an unset variable is empty, unless it is written `${NAME:?}`, which makes it required.
    """

    def template(reference: re.Match[str]) -> str:
        name, sign = reference["name"] or reference["bare"], reference["sign"]
        if not name:
            return "$$"
        if name in known:
            return known[name]
        if sign == "?":
            return "${" + name + "}"
        default = reference["rest"] or ""
        return "${" + name + ":-" + default + "}"

    return _AS_IN_COMPOSE.sub(template, value)


def literal(text: str) -> str:
    return text.replace("$", "$$")
