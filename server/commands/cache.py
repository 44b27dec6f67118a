"""The command `cache`, which shows and frees the disk space that installations and images take."""

import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer
from rich.filesize import decimal

from pawbench_mcp.server.commands.terminal import AsJson, print_json, say, show, show_table
from pawbench_mcp.server.core.settings import load_settings
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.text import counted

if TYPE_CHECKING:
    from pawbench_mcp.sandbox.runtime.cache.space import Contents, Freed, Item

commands = typer.Typer()


@commands.command()
def cache(
    free: Annotated[bool, typer.Option("--free", help="Remove what is unused. It asks first.")] = False,
    days: Annotated[int, typer.Option(min=0, max=36500, help="Keep what was used in this many days.")] = 7,
    untracked: Annotated[
        bool,
        typer.Option("--untracked", help="Include what release 0.1.0 made, whose uses were not recorded."),
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show the disk space that installed harnesses and built images take, or free it.

    Something is unused if no run, install or container is using it, and none has for `--days` days. Results,
    pulled images and your own images and volumes are never removed. Exits with 1 if an item could not be removed.
    """
    from pawbench_mcp.sandbox.runtime.cache import space  # The Docker SDK is slow to import.

    if yes and not free:
        raise InputError("--yes answers the question that --free asks. Give both, or neither.")
    if free and as_json and not yes:
        raise InputError(
            "With --json, --free cannot ask first. Add --yes, or leave out --free to see the list."
        )

    # The store is not opened, so that this works on a full disk.
    settings = load_settings(os.environ).for_sandboxes()
    policy = space.Policy(days, includes_untracked=untracked)
    contents = space.list_contents(settings, policy)
    if not as_json:
        _show(contents, days, is_freeing=free)
    elif not free:
        print_json(contents)
    if not free:
        return

    freed = space.Freed(removed=[], freed_bytes=0, problems=[])
    if contents.unused:
        if not yes:
            _ask(contents.unused)
        freed = space.free(settings, policy, contents.unused)
    show(freed, as_json, _show_freed)
    raise typer.Exit(1 if freed.problems else 0)


def _show(contents: "Contents", days: int, *, is_freeing: bool) -> None:
    say(f"Cache folder: {contents.cache}")
    if contents.items:
        show_table(["Kind", "Name", "Size", "Last used", "State"], map(_row, contents.items))
    say(f"In all: {_total(contents.items)}. Unused: {_total(contents.unused)}.")

    lately = f", and none has in the last {days} days" if days else ""
    say(f"Unused means that no run, install or container is using it{lately}. Only installs use downloads.")
    if any("untracked" in item.kept_because for item in contents.items):
        say(
            "Untracked items were made by release 0.1.0, perhaps for another user. --untracked includes them."
        )
    for note in contents.notes:
        say(note)
    if contents.unused and not is_freeing:
        say("Add --free to remove what is unused. A run that needs it later installs or builds it again.")


def _row(item: "Item") -> list[str]:
    size = "unknown" if item.size_bytes is None else decimal(item.size_bytes)
    state = "unused" if item.is_unused else f"kept: {item.kept_because}"
    return [item.kind, item.name, size, f"{item.last_used.astimezone():%Y-%m-%d}", state]


def _total(items: Sequence["Item"]) -> str:
    return f"{decimal(sum(item.size_bytes or 0 for item in items))} in {counted(len(items), 'item')}"


def _ask(unused: Sequence["Item"]) -> None:
    if not sys.stdin.isatty():
        raise InputError("Nothing was removed, because there is no terminal to ask on. Add --yes.")
    typer.confirm(f"Remove what is marked unused, {_total(unused)}?", abort=True)


def _show_freed(freed: "Freed") -> None:
    for problem in freed.problems:
        say(problem)
    say(f"Freed {_total(freed.removed)}.")
