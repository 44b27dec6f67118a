"""A page as an agent reads it: Playwright's accessibility tree, less its noise, with references that never recur."""

import re
from typing import NamedTuple

from ....tasks.common.errors import InputError

CONTROLS = ("link", "button", "textbox", "searchbox", "checkbox")

# A name is a JSON string, so that a mail's subject cannot pass for the marks that follow it.
_NODE = re.compile(
    r"""(?P<indent> *)- (?P<quote>'?)(?P<role>[\w/]+)(?P<name> "(?:[^"\\]|\\.)*")?"""
    r"(?P<marks>(?: \[[^\]]*\])*)(?P=quote)(?::(?P<text>.*))?"
)
_REFERENCE = re.compile(r" \[ref=(\w+)\]")
_NOISE = re.compile(r" \[(ref=\w+|cursor=pointer|active|level=\d)\]")
_SPEAK_FOR_THEIR_CONTENT = ("link", "button", "img")
_WRAPPERS = ("generic", "listitem", "paragraph", "text")


class _Ancestor(NamedTuple):
    depth: int
    is_shown: bool
    speaks_for_its_content: bool


class Outline:
    """Playwright numbers each page's elements afresh, so that an old number could mean some other element."""

    def __init__(self) -> None:
        self._ours: dict[str, str] = {}
        self.names: dict[str, str] = {}
        """The role and name of every element that has had a reference."""

    def turn_page(self) -> None:
        self._ours = {}

    def selector(self, reference: str) -> str:
        """Raises InputError."""
        wanted = reference.strip(" []").removeprefix("ref=")
        for theirs, ours in self._ours.items():
            if ours == wanted:
                return f"aria-ref={theirs}"
        raise InputError(
            f"There is no element {wanted[:40]!r} on this page. A ref is stale once the page has changed. "
            "Take a snapshot, and use a ref from it."
        )

    def write(self, tree: str) -> str:
        lines: list[str] = []
        ancestors: list[_Ancestor] = []

        for node in filter(None, map(_NODE.fullmatch, tree.split("\n"))):
            depth = len(node["indent"])
            ancestors = [ancestor for ancestor in ancestors if ancestor.depth < depth]
            is_covered = any(ancestor.speaks_for_its_content for ancestor in ancestors)
            line = "" if is_covered or node["role"].startswith("/") else self._line(node)
            if line:
                lines.append("  " * sum(ancestor.is_shown for ancestor in ancestors) + line)

            covers = bool(node["name"]) and node["role"] in _SPEAK_FOR_THEIR_CONTENT
            ancestors.append(_Ancestor(depth, bool(line), covers))
        return "\n".join(lines)

    def _line(self, node: re.Match[str]) -> str:
        role, name, text = node["role"], node["name"] or "", (node["text"] or "").strip()
        if role in _WRAPPERS and not name:
            return text

        marks = _NOISE.sub("", node["marks"])
        name = name.replace("''", "'") if node["quote"] else name
        if role in CONTROLS and (found := _REFERENCE.search(node["marks"])):
            reference = self._ours.setdefault(found[1], f"e{len(self.names) + 1}")
            self.names[reference] = role + name
            marks += f" [ref={reference}]"

        is_repeated = bool(name) and role in _SPEAK_FOR_THEIR_CONTENT
        return f"{role}{name}{marks}: {text}" if text and not is_repeated else f"{role}{name}{marks}"
