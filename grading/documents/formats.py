"""The document formats that can be converted, and how to recognise them without parsing a file."""

from dataclasses import dataclass
from pathlib import PurePosixPath

HEAD_BYTES = 1024

_ZIP = b"PK\x03\x04"
# Office uses this container for encrypted files and its pre-2007 formats.
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"


@dataclass(frozen=True)
class Format:
    name: str
    reader: str
    """The module in `guest/` that reads it."""
    signature: bytes = b""
    """Bytes that every such file has near its start."""

    @property
    def is_markup(self) -> bool:
        """Whether the file is text that a browser draws, and so may load other files of the workspace."""
        return self.reader == "browser"

    def why_unreadable(self, head: bytes) -> str:
        """Say why a file that starts with `head` cannot be read as this format, or return an empty string."""
        if not head:
            return "it is empty"
        if self.signature == _ZIP and head.startswith(_COMPOUND_FILE):
            return "it is encrypted, or in a format from before Office 2007"
        if self.signature not in head:
            return f"it is not a valid {self.name} file"
        return ""


_FORMATS = {
    ".pdf": Format("PDF", "pdf", b"%PDF-"),
    ".docx": Format("Word", "word", _ZIP),
    ".xlsx": Format("Excel", "excel", _ZIP),
    ".xlsm": Format("Excel", "excel", _ZIP),
    ".pptx": Format("PowerPoint", "slides", _ZIP),
    ".html": Format("HTML", "browser"),
    ".htm": Format("HTML", "browser"),
    ".svg": Format("SVG", "browser"),
}


def format_of(path: str) -> Format | None:
    return _FORMATS.get(PurePosixPath(path).suffix.lower())
