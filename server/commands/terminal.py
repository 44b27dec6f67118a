"""What the commands share: access to the server, and output in which users' and agents' text stays text."""

import re
import sys
from collections.abc import Awaitable, Callable, Generator, Iterable, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, TypeVar

import anyio
import typer
from pydantic_core import to_json
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from pawbench_mcp.server.core.context import ServerContext, open_context
from pawbench_mcp.server.core.paging import Page
from pawbench_mcp.tasks.common.errors import InputError

if TYPE_CHECKING:
    from pawbench_mcp.server.client import Client

T = TypeVar("T")
PageType = TypeVar("PageType", bound=Page)

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, with scores from 0 to 1.")]

console = Console(markup=False, highlight=False, emoji=False)
errors = Console(markup=False, highlight=False, emoji=False, stderr=True)


def with_context(work: Callable[[ServerContext], Awaitable[T]]) -> T:
    async def opened() -> T:
        async with open_context() as context:
            return await work(context)

    return anyio.run(opened)


def with_client(work: Callable[["Client"], Awaitable[T]]) -> T:
    """Call tools on a server in this process, for a command that prints what a tool returns."""
    # The MCP SDK is slow to import, and the other commands do not need it.
    import mcp

    from pawbench_mcp.server.client import RefusedError, open_client
    from pawbench_mcp.server.mcp.app import create_server

    async def connected() -> T:
        async with open_client(mcp.Client(create_server())) as client:
            return await work(client)

    try:
        return anyio.run(connected)
    except RefusedError as error:
        raise InputError(str(error)) from None


async def all_pages(list_page: Callable[..., Awaitable[PageType]]) -> list[PageType]:
    pages = [await list_page(limit=1000)]
    while cursor := pages[-1].next_cursor:
        pages.append(await list_page(limit=1000, cursor=cursor))
    return pages


def dollars(cost: float | None) -> str:
    return "unknown" if cost is None else f"${cost:.2f}"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"


def print_json(value: object) -> None:
    typer.echo(to_json(value, indent=2).decode())


def say(text: object, end: str = "\n") -> None:
    console.print(_inert(text), soft_wrap=True, end=end)


def pass_on(content: bytes) -> None:
    """Write content as it is to a pipe or a file. A terminal gets no control characters, which it would obey."""
    if sys.stdout.isatty():
        say(content.decode(errors="replace"), end="")
    else:
        typer.echo(content, nl=False)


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
