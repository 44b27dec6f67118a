"""What the commands share: the bench, and output in which users' and agents' text stays text."""

import re
from collections.abc import Awaitable, Callable, Generator, Iterable, Sequence
from contextlib import contextmanager
from typing import TypeVar

import anyio
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..core.context import ServerContext, open_context

T = TypeVar("T")

console = Console(markup=False, highlight=False, emoji=False)
errors = Console(markup=False, highlight=False, emoji=False, stderr=True)


def with_context(work: Callable[[ServerContext], Awaitable[T]]) -> T:
    async def opened() -> T:
        async with open_context() as context:
            return await work(context)

    return anyio.run(opened)


def say(text: object) -> None:
    console.print(_inert(text), soft_wrap=True)


def show_table(columns: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> None:
    table = Table(title=_inert(title) if title else None, title_justify="left", box=box.SIMPLE_HEAD)
    for column in columns:
        table.add_column(_inert(column), overflow="fold")
    for row in rows:
        table.add_row(*map(_inert, row))
    console.print(table)


@contextmanager
def progress_line() -> Generator[Callable[[str], None]]:
    """One line that keeps changing on a terminal, and a line for each change anywhere else."""
    with errors.status("") as status:

        def report(progress: str) -> None:
            if errors.is_terminal:
                status.update(_inert(progress))
            elif progress:
                errors.print(_inert(progress), soft_wrap=True)

        yield report


def _inert(text: object) -> Text:
    return Text(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", str(text)))
