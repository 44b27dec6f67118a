"""What the commands share: calling an operation, and output in which users' and agents' text stays text."""

import inspect
import re
import sys
from collections.abc import Awaitable, Callable, Generator, Iterable, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Concatenate, NoReturn, ParamSpec, TypeVar

import anyio
import typer
from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from pawbench_mcp.server.api.spelling import as_commands
from pawbench_mcp.server.commands.spelling import REPEATABLE
from pawbench_mcp.server.core.context import Caller, ServerContext, open_context
from pawbench_mcp.server.core.error_messages import explain
from pawbench_mcp.tasks.common.errors import InputError, describe_invalid
from pawbench_mcp.tasks.common.paths import user_path
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.failure import Failure
from pawbench_mcp.tasks.model.files import TextFile

P = ParamSpec("P")
T = TypeVar("T")

Texts = list[str] | None

TextFiles = Annotated[
    Texts, typer.Option("--file", help=f"A text file, as PATH or as PATH_IN_WORKSPACE=PATH. {REPEATABLE}")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, with scores from 0 to 1.")]
Runs = Annotated[list[str] | None, typer.Argument(help="Run ids. Default: all of the suite's runs.")]

console = Console(markup=False, highlight=False, emoji=False)
errors = Console(markup=False, highlight=False, emoji=False, stderr=True)


def call(
    operation: Callable[Concatenate[ServerContext, P], Awaitable[T]], *arguments: P.args, **keywords: P.kwargs
) -> T:
    """Call one operation, with its arguments checked as they are for a tool."""
    return with_context(lambda context: checked(operation, context, *arguments, **keywords))


def call_with_progress(
    operation: Callable[Concatenate[ServerContext, P], Awaitable[T]], *arguments: P.args, **keywords: P.kwargs
) -> T:
    async def watch(context: ServerContext) -> T:
        with showing_progress(context) as watching:
            return await operation(watching, *arguments, **keywords)

    return with_context(watch)


def checked(
    operation: Callable[Concatenate[ServerContext, P], Awaitable[T]],
    context: ServerContext,
    *arguments: P.args,
    **keywords: P.kwargs,
) -> Awaitable[T]:
    """Start a call of an operation. Raises InputError if an argument is outside the limits in its annotation."""
    bound: Any = partial(operation, context)
    by_name = inspect.signature(bound).bind(*arguments, **keywords).arguments
    with checking_limits():
        return TypeAdapter[Awaitable[T]](bound).validate_python(by_name)


@contextmanager
def checking_limits() -> Generator[None]:
    """Report a value outside its limits as an InputError."""
    try:
        yield
    except ValidationError as error:
        raise InputError(f"A value is not allowed. {describe_invalid(error)}. Nothing was done.") from None


def with_context(work: Callable[[ServerContext], Awaitable[T]]) -> T:
    """Open the store for a command that calls several operations."""

    async def opened() -> T:
        async with open_context() as context:
            return await work(context)

    try:
        return anyio.run(opened)
    except Exception as error:
        if not (message := explain(error)):
            raise
        raise InputError(as_commands(message)) from None


@contextmanager
def showing_progress(context: ServerContext) -> Generator[ServerContext]:
    """Give a context whose operations show their progress on one line while they wait."""
    with progress_line() as show:

        async def listen(progress: str) -> None:
            show(progress)

        yield replace(context, caller=Caller(listener=listen))


def dollars(cost: float | None) -> str:
    return "unknown" if cost is None else f"${cost:.2f}"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"


def print_json(value: object, fields_of: type[Frozen] | None = None) -> None:
    """`fields_of` leaves out what a subclass adds for an assistant, such as the position of a page."""
    include = set(fields_of.model_fields) if fields_of else None
    typer.echo(to_json(value, indent=2, include=include).decode())


def say(text: object, end: str = "\n") -> None:
    console.print(_inert(text), soft_wrap=True, end=end)


def advise(*texts: str) -> None:
    """Print each of our own notes on a line, with commands in place of the tools that it names."""
    for text in filter(None, texts):
        say(as_commands(text))


def show(
    found: T, as_json: bool, print_text: Callable[[T], None], fields_of: type[Frozen] | None = None
) -> None:
    if as_json:
        print_json(found, fields_of)
    else:
        print_text(found)


def exit_with(failures: Sequence[str]) -> NoReturn:
    """End a gate, with its reasons for failing, if it has any."""
    for failure in failures:
        typer.echo(f"Failed: {as_commands(failure)}", err=True)
    raise typer.Exit(1 if failures else 0)


def describe_failure(failure: Failure) -> str:
    """Only a judge's failure names tools. The others may quote what a program printed."""
    return f"{failure.title}. {as_commands(failure.message) if failure.kind == 'judge' else failure.message}"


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


def read_text_file(given: str) -> TextFile:
    """Read a file that is given as PATH or as PATH_IN_WORKSPACE=PATH."""
    in_workspace, _, here = given.partition("=")
    file = user_path(here or in_workspace)
    try:
        return TextFile(path=in_workspace, content=file.read_bytes().decode())
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text, and --file takes only that. Save it as UTF-8.") from None


def read_pairs(flag: str, given: Texts) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for pair in given or []:
        name, mark, value = pair.partition("=")
        if not mark or name.strip() in pairs:
            raise InputError(f"Give {flag} as NAME=VALUE, with each name once. It was {pair[:100]!r}.")
        pairs[name.strip()] = value
    return pairs
