"""Read a Word document's paragraphs, tables, equations, headers, footers and notes."""
# pyright: basic, reportMissingImports=false

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import docx
from docx.oxml import parse_xml

from .office import inspect_archive, local_name, table_row, text_of
from .preview import Preview

SIDE_PARTS = ("header", "footer", "footnotes", "endnotes", "comments")


def read(job: dict[str, Any], preview: Preview) -> None:
    inspect_archive(job["path"], preview)
    document = docx.Document(job["path"])
    styles = {style.style_id: style.name for style in document.styles}
    preview.add_text(blocks(document.element.body, styles), "the text")
    preview.add_text(side_texts(document), "the headers and notes", 20_000)


def blocks(container: Any, styles: dict[str, str]) -> Iterator[str]:
    for element in container:
        name = local_name(element)
        if name == "p":
            if text := text_of(element).strip():
                yield marker(element, styles) + text
        elif name == "tbl":
            for row in element.findall("{*}tr"):
                yield table_row(text_of(cell) for cell in row if local_name(cell) in ("tc", "sdt"))
            yield ""
        else:  # A wrapper, such as a content control or a table of contents.
            yield from blocks(element, styles)


def marker(paragraph: Any, styles: dict[str, str]) -> str:
    """Return the Markdown prefix of a heading or a list item."""
    style = styles.get(paragraph.style) or ""
    kind, _, level = style.partition(" ")
    if kind == "Title":
        return "# "
    if kind == "Heading" and level.isdigit():
        return "#" * min(int(level), 9) + " "
    if kind == "List" or paragraph.find("{*}pPr/{*}numPr") is not None:
        return "- "
    return ""


def side_texts(document: Any) -> Iterator[str]:
    for relationship in document.part.rels.values():
        kind = relationship.reltype.rpartition("/")[2]
        if kind in SIDE_PARTS and not relationship.is_external:
            text = text_of(parse_xml(relationship.target_part.blob)).strip()
            if text:
                yield f"[{kind}] {text}"
