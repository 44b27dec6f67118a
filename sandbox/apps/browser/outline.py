"""Turn Playwright's accessibility tree into a short outline of the page for an agent to read."""

import re
from typing import NamedTuple

from pawbench_mcp.tasks.common.errors import InputError

CONTROLS = ("link", "button", "textbox", "searchbox", "checkbox")

# A name is a JSON string, so that a mail's subject cannot pass for the marks that follow it.
_NODE = re.compile(
    r"""(?P<indent> *)- (?P<quote>'?)(?P<role>[\w/]+)(?P<name> "(?:[^"\\]|\\.)*")?"""
    r"(?P<marks>(?: \[[^\]]*\])*)(?P=quote)(?::(?P<text>.*))?"
)
_REFERENCE = re.compile(r" \[ref=(\w+)\]")
_NOISE = re.compile(r" \[(ref=\w+|cursor=pointer|active|level=\d)\]")
_NAMED_BY_CONTENT = ("link", "button", "img")
_WRAPPERS = ("generic", "listitem", "paragraph", "text")


class _Ancestor(NamedTuple):
    depth: int
    is_shown: bool
    is_named_by_content: bool


class Outline:
    """Writes outlines in which each control has a reference that is never reused.

    Playwright's own references restart on each page, so a stale one could point at a different element.
    """

    def __init__(self) -> None:
        self._references: dict[str, str] = {}
        self.names: dict[str, str] = {}
        """The role and name of every element that has had a reference."""

    def turn_page(self) -> None:
        """Note that another page has been loaded, which makes every reference stale."""
        self._references = {}

    def selector(self, reference: str) -> str:
        """Return Playwright's selector for a reference. Raises InputError if it is unknown or stale."""
        wanted = reference.strip(" []").removeprefix("ref=")
        for playwright_reference, our_reference in self._references.items():
            if our_reference == wanted:
                return f"aria-ref={playwright_reference}"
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
            is_covered = any(ancestor.is_named_by_content for ancestor in ancestors)
            line = "" if is_covered or node["role"].startswith("/") else self._line(node)
            if line:
                lines.append("  " * sum(ancestor.is_shown for ancestor in ancestors) + line)

            covers = bool(node["name"]) and node["role"] in _NAMED_BY_CONTENT
            ancestors.append(_Ancestor(depth, bool(line), covers))
        return "\n".join(lines)

    def _line(self, node: re.Match[str]) -> str:
        role, name, text = node["role"], node["name"] or "", (node["text"] or "").strip()
        if role in _WRAPPERS and not name:
            return text

        marks = _NOISE.sub("", node["marks"])
        if node["quote"]:  # YAML doubles a quote inside a quoted string.
            name = name.replace("''", "'")
        found = _REFERENCE.search(node["marks"])
        if found and role in CONTROLS:
            reference = self._references.setdefault(found[1], f"e{len(self.names) + 1}")
            self.names[reference] = role + name
            marks += f" [ref={reference}]"

        line = f"{role}{name}{marks}"
        name_repeats_text = bool(name) and role in _NAMED_BY_CONTENT
        if text and not name_repeats_text:
            line += f": {text}"
        return line
