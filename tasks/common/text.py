"""Text as it is typed, and text cut to a budget."""

from collections.abc import Sequence


def shorten(text: str, most: int) -> str:
    """At most about `most` characters: the start and the end, with a mark for what was between."""
    if len(text) <= most:
        return text
    head, tail = most - most // 3, most // 3
    return f"{text[:head]}\n[cut: {len(text) - most} characters]\n{text[len(text) - tail :]}"


def fair_share(sizes: Sequence[int], budget: int) -> int:
    """The most that one item may take, where what the small ones leave goes to the large ones."""
    for done, size in enumerate(sorted(sizes)):
        share = budget // (len(sizes) - done)
        if size > share:
            return share
        budget -= size
    return max(sizes, default=0)


def unquoted(typed: str) -> str:
    """A path or a URL without the spaces and quotes that come with pasting it."""
    return typed.strip().strip("\"'")
