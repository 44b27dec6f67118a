"""Text for people and models: shortened to a budget, formatted, or cleaned up after it was typed."""

from collections.abc import Sequence


def shorten(text: str, most: int) -> str:
    """Cut text to about `most` characters, by replacing its middle with a note of how much was cut."""
    if len(text) <= most:
        return text
    head, tail = most - most // 3, most // 3
    return f"{text[:head]}\n[cut: {len(text) - most} characters]\n{text[len(text) - tail :]}"


def one_line(text: str) -> str:
    return " ".join(text.split())


def fair_share(sizes: Sequence[int], budget: int) -> int:
    """Return the size to cut each item to so that all fit the budget. Large items share what small ones leave."""
    for done, size in enumerate(sorted(sizes)):
        share = budget // (len(sizes) - done)
        if size > share:
            return share
        budget -= size
    return max(sizes, default=0)


def counted(count: int, noun: str) -> str:
    """Return `1 cell` or `2 cells`."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def points(score: float | None) -> str:
    """Format a score from 0 to 1 as points out of 100, or as a dash if there is no score."""
    return "-" if score is None else f"{100 * score:z.1f}"


def printable(name: str) -> str:
    """Escape the bytes of a file name that are not UTF-8."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def unquoted(typed: str) -> str:
    """Strip the spaces and quotes that often surround a pasted path or URL."""
    return typed.strip().strip("\"'")
