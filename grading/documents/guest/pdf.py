"""Read a PDF's text and render its first pages, with PDFium."""
# pyright: basic, reportMissingImports=false

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import Any

import pypdfium2

from .preview import MAX_PAGES, PAGE_PIXELS, CannotConvertError, Preview

MAX_TEXT_PAGES = 200


def read(job: dict[str, Any], preview: Preview) -> None:
    try:
        document = pypdfium2.PdfDocument(job["path"])
    except pypdfium2.PdfiumError as error:
        if error.err_code in (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY):
            raise CannotConvertError("it is encrypted") from error
        raise

    document.init_forms()  # Without this, a filled form is rendered empty.
    count = len(document)
    preview.notes.append(f"Pages in this PDF: {count}.")
    preview.add_text(text_of_pages(document), "the text")

    for index in range(min(count, MAX_PAGES)):
        preview.pages.append(render(document[index]))
    if count > MAX_PAGES:
        preview.notes.append(f"cut: only the first {MAX_PAGES} pages were rendered.")


def text_of_pages(document: Any) -> Iterator[str]:
    for index in range(min(len(document), MAX_TEXT_PAGES)):
        yield f"## Page {index + 1}"
        text = document[index].get_textpage().get_text_bounded()
        text = text.replace("\r\n", "\n")
        text = text.replace("\x02", "-\n")  # PDFium's mark for a hyphen that ends a line.
        yield text.strip() or "[no text on this page]"
    if len(document) > MAX_TEXT_PAGES:
        yield f"[cut: the pages after page {MAX_TEXT_PAGES}]"


def render(page: Any) -> bytes:
    picture = page.render(scale=PAGE_PIXELS / max(page.get_size())).to_pil()
    content = io.BytesIO()
    picture.save(content, "PNG")
    return content.getvalue()
