"""Commands that browse a suite: `slices`, `tasks` and `task`."""

from typing import Annotated

import typer

from pawbench_mcp.server.api.suites import get_task, list_slices, list_tasks
from pawbench_mcp.server.commands.terminal import AsJson, call, print_json, say, show_table
from pawbench_mcp.tasks.common.text import counted

commands = typer.Typer()

_TEXTS = (
    "prompt",
    "later_turns",
    "persona",
    "expected_behavior",
    "criteria",
    "rubric",
    "checks",
    "tests",
    "solution",
)


@commands.command()
def slices(suite: str = "", as_json: AsJson = False) -> None:
    """List every label value in a suite, with its number of tasks."""
    listed = call(list_slices, suite)
    found = listed.slices
    if as_json:
        print_json(found)
        return
    lines = ([f"{entry.dimension}={entry.value}", entry.count] for entry in found)
    show_table(["Slice", "Tasks"], lines, title=f"{listed.suite}: {counted(listed.task_count, 'task')}")


@commands.command()
def tasks(
    suite: str = "",
    slice: str = "",
    query: Annotated[str, typer.Option(help="Text to find in the id, name, tags or prompt.")] = "",
    as_json: AsJson = False,
) -> None:
    """List the tasks of a suite or a slice."""
    listed = call(list_tasks, suite, slice, query)
    found = listed.tasks
    if as_json:
        print_json(found)
        return
    lines = ([task.id, task.name, task.complexity, task.modality, task.grading] for task in found)
    show_table(
        ["Task", "Name", "Complexity", "Modality", "Grading"],
        lines,
        title=f"{listed.suite}: {listed.slice}",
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
    detail = call(get_task, task, suite, include_grading)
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
