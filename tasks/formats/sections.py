"""The `##` sections of a Markdown task."""

import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import pairwise
from string import digits

from markdown_it import MarkdownIt
from markdown_it.token import Token

from pawbench_mcp.tasks.formats.reading import BrokenTaskError

_SECTION_MARK = re.compile(r" {0,3}##(?!#)")
_HEADING_LIKE = re.compile(r"[*_\\]*#|<h\d>|(\*\*|__)[^*]+\1:?$", re.IGNORECASE)
_UNDERLINE = re.compile(r" {0,3}(-{2,}|={2,})\s*")
_REMARK = re.compile(r"(?<=[A-Za-z*_])( ?[(\[:]| [-/|\N{EN DASH}\N{EM DASH}] ).*")
"""What follows the title in a heading such as `## Expected Behavior (hidden)`."""


@dataclass(frozen=True)
class NearMiss:
    """A line that is not a section's heading, and may have been meant as one."""

    title: str
    text: str
    line: int
    is_in_open_fence: bool


@dataclass(frozen=True)
class Section:
    text: str = ""
    line: int = 1

    def code(self, *languages: str) -> "Section":
        """Return the first fenced block in one of `languages`, or an empty section."""
        blocks = self.titled_code(*languages)
        if not blocks:
            return Section(line=self.line)
        _, first = blocks[0]
        return first

    def titled_code(self, *languages: str) -> list[tuple[str, "Section"]]:
        """Return every fenced block in one of `languages`, each with the last heading above it, if any."""
        blocks: list[tuple[str, Section]] = []
        tokens = _tokens(self.text)
        title = ""
        for position, token in enumerate(tokens):
            if token.type == "heading_open":
                title = tokens[position + 1].content
            elif token.type == "fence" and token.map and token.info.strip().lower() in languages:
                blocks.append((title, Section(token.content, self.line + token.map[0] + 1)))
        return blocks


def read_sections(body: str, titles: Collection[str], first_line: int) -> dict[str, Section]:
    """Split out the sections with these lower-case titles. Other headings, and those in code fences, are text."""
    lines = body.split("\n")
    fenced = _fenced_lines(body)
    starts: dict[str, int] = {}
    for number, line in enumerate(lines):
        title = "" if number in fenced else section_title(line, titles)
        if title in starts:
            message = (
                f"There are two sections '{line.strip().strip('#').strip()}'. "
                "Write the one that is only text with '###'."
            )
            raise BrokenTaskError(message, first_line + number)
        if title:
            starts[title] = number

    ends = [*list(starts.values())[1:], len(lines)]
    sections: dict[str, Section] = {}
    for (title, start), end in zip(starts.items(), ends, strict=False):
        text = "\n".join(lines[start + 1 : end])
        sections[title] = Section(text, first_line + start + 1)
    return sections


def section_title(line: str, titles: Collection[str]) -> str:
    """Return the title whose `##` heading this line is, or "". Spacing, emphasis and numbering do not matter."""
    if not _SECTION_MARK.match(_as_seen(line)):
        return ""
    letters = _letters(line)
    return next((title for title in titles if _letters(title) == letters), "")


def near_misses(body: str, titles: Collection[str], first_line: int) -> list[NearMiss]:
    """Find the lines that look like the heading of one of these sections, which the task does not have."""
    fenced = _fenced_lines(body)
    by_letters = {_letters(title): title for title in titles}
    found: list[NearMiss] = []
    for number, (line, next_line) in enumerate(pairwise([*body.split("\n"), ""])):
        seen = _as_seen(line).strip()
        is_code = fenced.get(number, False)
        if is_code or not (_HEADING_LIKE.match(seen) or _UNDERLINE.fullmatch(next_line)):
            continue
        without_remark = _REMARK.sub("", seen)
        if close := get_close_matches(_letters(without_remark), by_letters, n=1, cutoff=0.88):
            found.append(NearMiss(by_letters[close[0]], seen, first_line + number, number in fenced))
    return found


def _as_seen(line: str) -> str:
    """Replace no-break spaces and full-width signs with plain ones, and drop the characters that have no width."""
    if line.isascii():
        return line
    plain = unicodedata.normalize("NFKC", line)
    return "".join(character for character in plain if unicodedata.category(character) != "Cf")


def _letters(heading: str) -> str:
    """Reduce a heading to what tells it from others: `## 2. **Expected Behaviour**` gives `expectedbehavior`."""
    text = re.sub(r"</?\w+>|&nbsp;", "", _as_seen(heading).lower())
    return re.sub(r"[\W_]", "", text).lstrip(digits).replace("behaviour", "behavior")


def _fenced_lines(markdown: str) -> dict[int, bool]:
    """Map the number of each line in a code fence to whether that fence is closed."""
    fenced: dict[int, bool] = {}
    for token in _tokens(markdown):
        if token.type == "fence" and token.map:
            lines = range(*token.map)
            content = token.content.removesuffix("\n").split("\n") if token.content else []
            has_last_mark = len(lines) == len(content) + 2
            # A fence that was left open ends with the file, or at the last mark of the next block.
            holds_next_block = any(line.startswith(token.markup) for line in content)
            fenced |= dict.fromkeys(lines, has_last_mark and not holds_next_block)
    return fenced


def _tokens(markdown: str) -> list[Token]:
    # A parser fills its rule cache on first use, without a lock, so threads must not share one.
    return MarkdownIt().disable(["html_block", "inline"]).parse(markdown)
