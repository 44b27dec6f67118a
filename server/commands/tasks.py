"""Commands that browse a suite: `slices`, `tasks` and `task`."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from pawbench_mcp.server.commands.terminal import AsJson, all_pages, print_json, say, show_table, with_client
from pawbench_mcp.tasks.common.text import counted

if TYPE_CHECKING:
    from pawbench_mcp.server.client import Client
    from pawbench_mcp.server.mcp.tools.tasks import TaskDetail

commands = typer.Typer()

_TEXTS = ("prompt", "later_turns", "persona", "expected_behavior", "criteria", "rubric", "checks", "solution")


@commands.command()
def slices(suite: str = "", as_json: AsJson = False) -> None:
    """List every label value in a suite, with its number of tasks."""
    pages = with_client(lambda client: all_pages(partial(client.list_slices, suite)))
    found = [entry for page in pages for entry in page.slices]
    if as_json:
        print_json(found)
        return
    lines = ([f"{entry.dimension}={entry.value}", entry.count] for entry in found)
    show_table(["Slice", "Tasks"], lines, title=f"{pages[0].suite}: {counted(pages[0].task_count, 'task')}")


@commands.command()
def tasks(
    suite: str = "",
    slice: str = "",
    query: Annotated[str, typer.Option(help="Text to find in the id, name, tags or prompt.")] = "",
    as_json: AsJson = False,
) -> None:
    """List the tasks of a suite or a slice."""
    pages = with_client(lambda client: all_pages(partial(client.list_tasks, suite, slice, query)))
    found = [task for page in pages for task in page.tasks]
    if as_json:
        print_json(found)
        return
    lines = ([task.id, task.name, task.complexity, task.modality, task.grading] for task in found)
    show_table(
        ["Task", "Name", "Complexity", "Modality", "Grading"],
        lines,
        title=f"{pages[0].suite}: {pages[0].slice}",
    )
    if any("…" in task.name for task in found):
        say("… stands for words that only a task's grading has. `task --include-grading` shows them.")


@commands.command()
def task(
    task: str,
    suite: str = "",
    include_grading: Annotated[
        bool,
        typer.Option(
            "--include-grading",
            help="Also the checks, rubric, solution, later turns and persona. Later attempts are marked.",
        ),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show one task's prompt and files."""
    detail = with_client(lambda client: whole_task(client, task, suite, include_grading))
    if as_json:
        print_json(detail)
        return

    say(f"{detail.id}: {detail.name}. {detail.timeout_seconds:g} s, graded by {detail.instrument}.")
    say(f"Files: {', '.join(detail.files) or 'none'}")
    if detail.has_simulated_user:
        say("It is a conversation, in which a model plays the user.")
    elif detail.turns:
        say(f"It is a conversation of {len(detail.turns)} turns.")
    for warning in detail.warnings:
        say(warning)
    for name in _TEXTS:
        if text := getattr(detail, name):
            say(f"\n# {name.replace('_', ' ').capitalize()}\n\n{text}")


async def whole_task(client: "Client", task: str, suite: str, include_grading: bool = False) -> "TaskDetail":
    """`get_task`, with the pages of its long texts joined."""
    pages = [await client.get_task(task, suite, include_grading)]
    while offset := pages[-1].next_offset:
        pages.append(await client.get_task(task, suite, include_grading, offset))

    joined: dict[str, str | None] = {"next_offset": None}
    for name in _TEXTS:
        if getattr(pages[0], name):
            joined[name] = "".join(getattr(page, name) for page in pages)
    return pages[0].model_copy(update=joined)
