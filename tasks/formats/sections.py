"""The `##` sections of a Markdown task."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise

from markdown_it import MarkdownIt
from markdown_it.token import Token

from .broken import BrokenTaskError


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
    starts: dict[str, int] = {}
    for opening, heading in pairwise(_tokens(body)):
        title = " ".join(heading.content.lower().split()).rstrip(":").replace("behaviour", "behavior")
        is_section = opening.type == "heading_open" and opening.markup == "##" and opening.level == 0
        if is_section and opening.map and title in titles:
            if title in starts:
                message = (
                    f"There are two sections '{heading.content}'. Write the one that is only text with '###'."
                )
                raise BrokenTaskError(message, first_line + opening.map[0])
            starts[title] = opening.map[0]

    lines = body.split("\n")
    ends = [*list(starts.values())[1:], len(lines)]
    sections: dict[str, Section] = {}
    for (title, start), end in zip(starts.items(), ends, strict=False):
        text = "\n".join(lines[start + 1 : end])
        sections[title] = Section(text, first_line + start + 1)
    return sections


def _tokens(markdown: str) -> list[Token]:
    # A parser fills its rule cache on first use, without a lock, so threads must not share one.
    return MarkdownIt().disable(["html_block", "inline"]).parse(markdown)
