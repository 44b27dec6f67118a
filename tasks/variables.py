"""Templates with variables: `${NAME}` is required, `${NAME:-default}` is optional, and `$$` is a dollar sign."""

import re
from collections.abc import Iterable, Mapping

Templates = dict[str, str]

_REFERENCE = re.compile(r"\$\$|\$\{(?P<name>\w+)(?::-(?P<default>[^}]*))?\}")
_AS_IN_COMPOSE = re.compile(
    r"""
      \$\$
    | \$(?P<bare>[A-Za-z_]\w*)
    | \$\{(?P<name>\w+) (?: (?P<sign>:?[-?+]) (?P<rest>(?:\$\{[^{}]*\}|[^}])*) )? \}
    """,
    re.VERBOSE,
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
    A template cannot hold `${NAME:+text}` or a variable inside a default, so those see only what is `known`.
    """

    def template(reference: re.Match[str]) -> str:
        name = reference["name"] or reference["bare"]
        sign, rest = reference["sign"], reference["rest"] or ""
        if not name:
            return "$$"
        if sign in ("+", ":+"):
            is_set = name in known if sign == "+" else bool(known.get(name))
            return from_compose(rest, known) if is_set else ""
        if sign == ":-" and known.get(name) == "":
            return from_compose(rest, known)
        if name in known:
            return known[name]
        if sign in ("?", ":?"):
            return "${" + name + "}"
        default = fill(from_compose(rest, known), {})
        return "${" + name + ":-" + default + "}"

    return _AS_IN_COMPOSE.sub(template, value)


def literal(text: str) -> str:
    return text.replace("$", "$$")
