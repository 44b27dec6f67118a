"""What a page's function is given, and what it returns."""

from dataclasses import dataclass, field
from urllib.parse import urlencode

from pawbench_mcp.sandbox.apps.office import Office
from pawbench_mcp.tasks.common.json_values import Json

Fields = dict[str, str]


@dataclass(frozen=True)
class Visit:
    office: Office
    query: Fields
    form: Fields | None = None
    """What was posted. A refused form is shown again with it, so that nothing has to be typed twice."""

    def asked(self, name: str, default: str = "") -> str:
        return self.query.get(name, "").strip() or default

    def posted(self, name: str) -> str:
        return (self.form or {}).get(name, "")


@dataclass(frozen=True)
class Page:
    template: str
    values: Json = field(default_factory=Json)


@dataclass(frozen=True)
class Redirect:
    location: str
    notice: str = ""


def link(path: str, **query: object) -> str:
    given = {name: value for name, value in query.items() if value}
    return f"{path}?{urlencode(given, safe=':@')}" if given else path
