"""Replies that fit a model's context: about 8 KB unless more is asked for, and never 50 KB."""

import codecs
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import TypedDict, TypeVar

from pydantic_core import to_json

from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.model import Frozen

PAGE_BYTES = 8_000
MAX_PAGE_BYTES = 40_000
MAX_REPLY_BYTES = 50_000

T = TypeVar("T")


class Page(Frozen):
    total: int
    next_cursor: str | None


class Position(TypedDict):
    total: int
    next_cursor: str | None


def paginate(items: Sequence[T], limit: int | None, cursor: str) -> tuple[list[T], Position]:
    """Return a page, and the fields of `Page` for it. It always holds one item, if any are left."""
    start = read_cursor(cursor)
    return fill_page(items[start:], limit, start, len(items))


def read_cursor(cursor: str) -> int:
    """Return how many items come before the page."""
    if cursor and not (cursor.isdecimal() and len(cursor) < 10):
        raise InputError(
            f"{cursor[:50]!r} is not a cursor. Pass next_cursor from the last reply, or leave it out."
        )
    return int(cursor or 0)


def fill_page(items: Iterable[T], limit: int | None, start: int, total: int) -> tuple[list[T], Position]:
    """Do what `paginate` does, given only the items from `start` on. It takes no more of them than it needs."""
    room = PAGE_BYTES if limit is None else MAX_PAGE_BYTES
    page: list[T] = []
    for item in islice(items, limit):
        room -= len(to_json(item))
        if room < 0 and page:
            break
        page.append(item)

    end = start + len(page)
    return page, Position(total=total, next_cursor=str(end) if end < total else None)


def text_page(content: bytes, most: int, *, is_last: bool = True) -> tuple[str, int]:
    """The start of `content` as text that takes at most `most` bytes in JSON, and how many bytes of it that used.

    It stops short of half a character, unless `content` ends there and `is_last` says that nothing will follow.
    """
    size = most
    while True:
        text, used = codecs.utf_8_decode(content[:size], "replace", is_last and size >= len(content))
        if len(to_json(text)) <= most + most // 8:
            return text, used
        size = size * 3 // 4


def fitted(text: str, most: int) -> str:
    """`text`, or as much of its start as takes about `most` bytes in JSON, with the cut marked."""
    start, _ = text_page(text.encode(errors="replace"), most)
    return start if len(start) == len(text) else f"{start}\n[cut: {len(text) - len(start)} characters]"
