"""Values that name variables: `${NAME}` must be given, `${NAME:-default}` need not be, and `$$` is a dollar sign."""

import re
from collections.abc import Iterable, Mapping

Templates = dict[str, str]

_REFERENCE = re.compile(r"\$\$|\$\{(?P<name>\w+)(?::-(?P<default>[^}]*))?\}")
_AS_IN_COMPOSE = re.compile(
    r"\$\$|\$(?P<bare>[A-Za-z_]\w*)|\$\{(?P<name>\w+)(?::?(?P<sign>[-?])(?P<rest>[^}]*))?\}"
)


def fill(template: str, variables: Mapping[str, str]) -> str:
    """Raises KeyError for a variable that must be given and is not."""

    def value(reference: re.Match[str]) -> str:
        name, default = reference["name"], reference["default"]
        if not name:
            return "$"
        return variables[name] if default is None else variables.get(name, default)

    return _REFERENCE.sub(value, template)


def fill_all(templates: Templates, variables: Mapping[str, str]) -> dict[str, str]:
    return {name: fill(template, variables) for name, template in templates.items()}


def named_in(templates: Iterable[str]) -> dict[str, bool]:
    """Each variable, and whether it must be given."""
    named: dict[str, bool] = {}
    for template in templates:
        for reference in _REFERENCE.finditer(template):
            if name := reference["name"]:
                named[name] = named.get(name, False) or reference["default"] is None
    return named


def from_task_toml(value: str) -> str:
    """There a value is either one whole reference or plain text."""
    return value if value != "$$" and _REFERENCE.fullmatch(value) else literal(value)


def from_compose(value: str, known: Templates) -> str:
    """There an unset variable is empty, unless it is written `${NAME:?}`. `known` ones are filled in now."""

    def template(reference: re.Match[str]) -> str:
        name, sign = reference["name"] or reference["bare"], reference["sign"]
        if not name:
            return "$$"
        if name in known:
            return known[name]
        return f"${{{name}}}" if sign == "?" else f"${{{name}:-{reference['rest'] or ''}}}"

    return _AS_IN_COMPOSE.sub(template, value)


def literal(text: str) -> str:
    return text.replace("$", "$$")
