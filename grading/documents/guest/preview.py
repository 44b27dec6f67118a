"""The preview that a reader fills in, and its size limits."""

from __future__ import annotations

from collections.abc import Iterable

MAX_CHARACTERS = 200_000
MAX_PAGES = 4
PAGE_PIXELS = 1500


class CannotConvertError(Exception):
    def __init__(self, reason: str, advice: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.advice = advice


class Preview:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.pages: list[bytes] = []
        self.notes: list[str] = []
        self.missing_urls: list[str] = []

    def add_text(self, lines: Iterable[str], what: str, characters: int = MAX_CHARACTERS) -> None:
        """Add lines up to a size, and mark a cut. Pass a generator, so that the rest is never read."""
        for line in lines:
            if len(line) > characters:
                self.lines += [line[: max(characters, 0)], f"[cut: the rest of {what}]"]
                return
            self.lines.append(line)
            characters -= len(line) + 1
