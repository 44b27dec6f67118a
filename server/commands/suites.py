"""Commands that browse a suite (`slices`, `tasks`, `task`), and `suite`, which adds and audits."""

import math
import sys
from typing import Annotated, Any

import typer

from pawbench_mcp.server.api import audits, own_tasks, suites
from pawbench_mcp.server.api.own_tasks.records import DEFAULT_SUITE, Draft, TaskAdded, TaskRequest
from pawbench_mcp.server.api.suites import get_task, list_slices, list_tasks
from pawbench_mcp.server.commands.skill_results import show_problems
from pawbench_mcp.server.commands.spelling import with_flags_of
from pawbench_mcp.server.commands.terminal import (
    AsJson,
    Texts,
    call,
    call_with_progress,
    print_json,
    read_pairs,
    say,
    show,
    show_table,
)
from pawbench_mcp.server.core.suites import source_warning
from pawbench_mcp.tasks.common.errors import InputError, some_of
from pawbench_mcp.tasks.common.limits import TASK_FILE_BYTES, check_size
from pawbench_mcp.tasks.common.paths import user_path
from pawbench_mcp.tasks.common.text import counted, points
from pawbench_mcp.tasks.model.files import TextFile
from pawbench_mcp.tasks.sources import KNOWN_SOURCES

commands = typer.Typer()
suite_commands = typer.Typer(help="Add and audit suites of tasks.", no_args_is_help=True)
commands.add_typer(suite_commands, name="suite")

_OR_FILE = "Or @FILE."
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


@suite_commands.command("add")
def add_suite(
    source: Annotated[
        str, typer.Argument(help=f"{', '.join(KNOWN_SOURCES)}, a folder, an archive or a URL.")
    ],
    name: str = "",
) -> None:
    """Copy a suite into the store."""
    if warning := source_warning(source):
        say(warning)
        if sys.stdin.isatty():
            typer.confirm("Add it?", abort=True)
    added = call(suites.add_suite, source, name, math.inf)
    say(f"Added {added.suite}: {counted(added.task_count or 0, 'task')}.")
    show_problems(added.problems)
    if added.licence:
        say(added.licence)


@suite_commands.command("audit")
def audit_suite(
    suite: Annotated[str, typer.Argument(help="A suite that has been added.")] = "",
    task: Annotated[Texts, typer.Option(help="Audit only this task. Repeat it for more.")] = None,
) -> None:
    """Find a suite's defects. Exits with 1 if there are any."""
    audit = call_with_progress(audits.audit_suite, suite, math.inf, tasks=task)
    if audit.findings:
        rows = ([finding.task, finding.kind, finding.detail] for finding in audit.findings)
        show_table(["Task", "Kind", "Detail"], rows)
    by_subset = ", ".join(f"{points(floor)} ({subset})" for subset, floor in audit.idle_floors.items())
    idle = by_subset or points(audit.idle_floor)
    say(f"{len(audit.findings)} findings. Doing nothing gets {idle} automated points.")
    raise typer.Exit(1 if audit.findings else 0)


@suite_commands.command("add-task")
def add_task(
    suite: Annotated[str, typer.Argument(help="It is made if it is new.")] = DEFAULT_SUITE,
    task: Annotated[str, typer.Argument(help="The task's id.")] = "",
    source: Annotated[
        str, typer.Option(help="A folder, REPOSITORY#COMMIT, REPOSITORY#A..B or an agent's log.")
    ] = "",
    prompt: Annotated[str, typer.Option(help=f"The request. {_OR_FILE}")] = "",
    file: Annotated[Texts, typer.Option(help="A starting file, as PATH=TEXT or PATH=@FILE.")] = None,
    setup: Annotated[str, typer.Option(help=f"Bash that installs dependencies. {_OR_FILE}")] = "",
    checks: Annotated[str, typer.Option(help=f"Python that defines grade. {_OR_FILE}")] = "",
    test_command: Annotated[str, typer.Option(help=f"Bash that runs the project's tests. {_OR_FILE}")] = "",
    rubric: Annotated[str, typer.Option(help=f"The judge's instructions. {_OR_FILE}")] = "",
    solution: Annotated[str, typer.Option(help=f"Bash that does the task. {_OR_FILE}")] = "",
    wrong_solution: Annotated[Texts, typer.Option(help=f"Bash that must fail. {_OR_FILE}")] = None,
    label: Annotated[Texts, typer.Option(help="Such as complexity=L2.")] = None,
    workspace: Annotated[
        str, typer.Option(help="What a log began with: a folder, or REPOSITORY#COMMIT.")
    ] = "",
    replace: Annotated[bool, typer.Option("--replace", help="Replace a task with this id.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write a task, and keep it if it is sound. Exits with 1 if it is rejected."""
    request = TaskRequest(
        suite=suite,
        task=task,
        prompt=_text(prompt),
        files=[TextFile(path=path, content=_text(text)) for path, text in read_pairs("--file", file).items()],
        source=source,
        setup=_text(setup),
        checks=_text(checks),
        test_command=_text(test_command),
        rubric=_text(rubric),
        solution=_text(solution),
        labels=read_pairs("--label", label),
        wrong_solutions=list(map(_text, wrong_solution or [])),
        workspace=workspace,
        replace=replace,
        wait_seconds=math.inf,
    )
    added = call_with_progress(own_tasks.add_task, request)
    show(added, as_json, _show_added)
    raise typer.Exit(1 if added.status == "rejected" else 0)


def _text(given: str) -> str:
    if not given.startswith("@"):
        return given
    file = user_path(given[1:])
    try:
        check_size(file, TASK_FILE_BYTES)
        return file.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"{file} cannot be read as UTF-8 text: {error}") from None


def _show_added(added: TaskAdded) -> None:
    for validation in added.validation:
        say(f"{'passed' if validation.passed else 'FAILED'}  {validation.check}  {validation.detail}".strip())
    for note in added.notes:
        say(note)
    if added.draft:
        _show_draft(added.draft)
    elif added.path:
        say(f"Added {added.task} to {added.suite}: {added.path}")
    else:
        say("Rejected, so nothing was saved.")


def _show_draft(draft: Draft) -> None:
    if draft.change:
        say(f"\n{draft.message}\n\n{draft.change}")
        say(f"Setup: {draft.setup or 'none'}\nTest command: {draft.test_command or 'none'}")
        say(f"Tests that the fix makes pass: {some_of(draft.fail_to_pass, 10) or 'none'}")
        needed = f", and name {', '.join(draft.needed_names)}" if draft.needed_names else ""
        say(f"Repeat this with --prompt. Say what is wrong or wanted, as a colleague would{needed}.")
    elif draft.turns:
        for number, turn in enumerate(draft.turns, start=1):
            say(f"Turn {number}: {turn}")
        say("Repeat this with --solution, and --checks or --test-command.")
    elif draft.commits:
        rows = ([each.commit, each.files, each.lines, each.subject] for each in draft.commits)
        show_table(["Commit", "Files", "Lines", "Subject"], rows)
    else:
        say("There is nothing here to make a task of.")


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
@with_flags_of(list_tasks)
def tasks(as_json: AsJson = False, **arguments: Any) -> None:
    """List the tasks of a suite or a slice."""
    listed = call(list_tasks, **arguments)
    found = listed.tasks
    if as_json:
        print_json(found)
        return
    lines = ([task.id, task.name, task.complexity, task.modality, task.grading] for task in found)
    show_table(
        ["Task", "Name", "Complexity", "Modality", "Grading"], lines, f"{listed.suite}: {listed.slice}"
    )
    if any("…" in task.name for task in found):
        say("… stands for words that only a task's grading has. `task --include-grading` shows them.")


@commands.command()
@with_flags_of(get_task)
def task(as_json: AsJson = False, **arguments: Any) -> None:
    """Show one task's prompt and files."""
    detail = call(get_task, **arguments)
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
