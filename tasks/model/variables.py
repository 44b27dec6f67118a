"""Environment variables: the templates that use them, and those through which a verifier finds a model.

In a template, `${NAME}` is required, `${NAME:-default}` is optional, and `$$` is a dollar sign.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Literal

Templates = dict[str, str]
Purpose = Literal["key", "openai_url", "anthropic_url", "model"]

USUAL_NAMES = (
    "OPENAI_API_KEY",
    "OPENAI_BASE_URL",
    "OPENAI_API_BASE",
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_BASE_URL",
    "ANTHROPIC_API_BASE",
    "JUDGE_API_KEY",
    "JUDGE_BASE_URL",
    "JUDGE_MODEL",
)

_REFERENCE = re.compile(r"\$\$|\$\{(?P<name>\w+)(?::-(?P<default>[^}]*))?\}")
_AS_IN_COMPOSE = re.compile(
    r"""
      \$\$
    | \$(?P<bare>[A-Za-z_]\w*)
    | \$\{(?P<name>\w+) (?: (?P<sign>:?[-?+]) (?P<rest>(?:\$\{[^{}]*\}|[^}])*) )? \}
    """,
    re.VERBOSE,
)

_OWNER = re.compile(r"(?:OPENAI|ANTHROPIC|(?:\w+_)?JUDGE)_")
_KEY = re.compile(r"_(?:API_KEY|API_TOKEN|AUTH_TOKEN)$")
_URL = re.compile(r"_(?:BASE_URL|API_BASE|API_URL|API_BASE_URL)$")
_MODEL = re.compile(r"_MODEL(?:_ID|_NAME)?$")

# How shell, Python and JavaScript read a variable. A name that is only mentioned does not count.
_READING = re.compile(
    r"""(?:\$\{?|process\.env\.|(?:environ|environ\.get|getenv|process\.env)\s*[(\[]\s*["'])([A-Z][A-Z0-9_]*)"""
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


def names_read_by(code: str) -> set[str]:
    """Return the variables for a model that a script reads."""
    if not any(word in code for word in ("OPENAI_", "ANTHROPIC_", "JUDGE_")):
        return set()
    return {name for name in _READING.findall(code) if _purpose(name)}


def judge_variables(declared: Templates, read: Iterable[str]) -> dict[str, Purpose]:
    """Return the variables that lead a verifier to a model, and what each is for. The run's judge is put behind them.

    A variable of any name counts if its value comes from one that counts, as in `EVAL_API_KEY = "${OPENAI_API_KEY}"`.
    Then `EVAL_BASE_URL` and `EVAL_MODEL` count too, or the judge's token would be sent to another server.
    """
    purposes: dict[str, Purpose] = {}
    for name in (*read, *declared):
        sources = named_in([declared.get(name, "")])
        for candidate in (*sources, name):
            if purpose := _purpose(candidate):
                purposes.setdefault(name, purpose)

    keys = [name for name, purpose in purposes.items() if purpose == "key"]
    for key in keys:
        is_anthropics = "ANTHROPIC" in key + declared.get(key, "")
        for name in declared:
            purpose = _purpose_by_ending(name, is_anthropics=is_anthropics)
            if purpose and prefix_of(name) == prefix_of(key):
                purposes.setdefault(name, purpose)
    return purposes


def prefix_of(name: str) -> str:
    """`OPENAI_API_KEY` and `OPENAI_BASE_URL` both have the prefix `OPENAI`."""
    for ending in (_KEY, _URL, _MODEL):
        if found := ending.search(name):
            return name[: found.start()]
    return name


def _purpose(name: str) -> Purpose | None:
    if not _OWNER.match(name):
        return None
    return _purpose_by_ending(name, is_anthropics="ANTHROPIC" in name)


def _purpose_by_ending(name: str, *, is_anthropics: bool) -> Purpose | None:
    if _KEY.search(name):
        return "key"
    if _URL.search(name):
        return "anthropic_url" if is_anthropics else "openai_url"
    if _MODEL.search(name):
        return "model"
    return None
