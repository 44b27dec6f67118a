"""Tools through which the caller is graded itself."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

from pydantic import Field

from pawbench_mcp.server.api import attempts
from pawbench_mcp.server.api.attempts import submit_output
from pawbench_mcp.server.api.cells import CellReport, follow_cell
from pawbench_mcp.server.api.runs.request import Count
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.error_messages import naming_default_suite
from pawbench_mcp.server.core.jobs import MAX_WAIT_SECONDS, Poller
from pawbench_mcp.server.core.suites import default_note, find_suite
from pawbench_mcp.server.mcp.tools.base import (
    Call,
    Label,
    SuiteName,
    Toolset,
    Unset,
    Wait,
    context_of,
    poller_of,
    text_fields,
)
from pawbench_mcp.server.mcp.tools.tasks import task_detail
from pawbench_mcp.store.attempts import NextTurn
from pawbench_mcp.store.records import UNDER_WAY
from pawbench_mcp.store.runs import load_run
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.task import Suite, Task, find_task

TOOLS = Toolset()


class OutputFile(Frozen):
    path: str
    content: str


class AttemptStarted(Frozen):
    attempt_id: str
    run_id: str
    suite: str
    task: str
    prompt: str
    files: list[str]
    network: bool
    expires_at: datetime
    warnings: list[str]
    note: str
    next: str = "Work with run_in_attempt, look at images with get_artifact, then call submit_attempt."


class Submitted(CellReport):
    next_message: str | None = None
    """What the user says next, in a conversation that goes on. The attempt is then still open."""
    turn: int | None = None
    new_session: bool = False


@TOOLS.add("adds", reaches_out=True)  # It may pull or build the task's image.
async def start_attempt(
    call: Call,
    task: str,
    suite: SuiteName = "",
    label: Annotated[Label, Field(description="Names this try in results, as its model")] = "",
    minutes: Annotated[
        float, Field(gt=0, le=1440, description="Until it expires and is graded as it is")
    ] = 60,
) -> AttemptStarted:
    """Attempt a task yourself: get its prompt and a live sandbox. Needs no API key."""
    context = context_of(call)
    found, chosen = await _suite_and_task(context, suite, task)
    cell = await attempts.start_attempt(context, found, chosen, label.strip(), minutes)

    detail = task_detail(found.name, chosen)
    warnings = list(chosen.warnings)
    if chosen.persona and not (await load_run(context.store, cell.run_id)).plan.user_model:
        warnings.append("No model is set to play the user, so you will get the task's written messages.")
    if detail.next_offset:
        warnings.append(f"The prompt continues: get_task(offset={detail.next_offset}).")
    return AttemptStarted(
        attempt_id=cell.cell_id,
        run_id=cell.run_id,
        suite=found.name,
        task=chosen.id,
        prompt=detail.prompt,
        files=detail.files,
        network=chosen.labels.environment == "open",
        expires_at=(datetime.now(UTC) + timedelta(minutes=minutes)).replace(microsecond=0),
        warnings=warnings,
        note=default_note(suite, found),
    )


@TOOLS.add("adds", reaches_out=True)
async def run_in_attempt(
    call: Call,
    attempt_id: str,
    command: Annotated[str, Field(description="For bash, in the workspace. Leave out to read on")] = "",
    stdin: Annotated[str, Field(description="The command's whole input")] = "",
    wait_seconds: Wait = MAX_WAIT_SECONDS,
) -> attempts.CommandOutput:
    """Run a command in an attempt's sandbox. One that outlasts the wait keeps running."""
    return await attempts.run_command(
        context_of(call), attempt_id, command, stdin, poller_of(call, wait_seconds)
    )


@TOOLS.add("adds", reaches_out=True)
async def submit_attempt(
    call: Call,
    attempt_id: str,
    answer: Annotated[str, Field(description="Your final reply to the prompt")] = "",
    wait_seconds: Wait = MAX_WAIT_SECONDS,
    turn: Annotated[Count | Unset, Field(description="In a conversation: the turn that you answer")] = None,
) -> Submitted:
    """End an attempt and have it graded. Returns each check and the judge's notes.
    In a conversation it ends one turn, and returns the user's next_message if there is one."""
    context, poller = context_of(call), poller_of(call, wait_seconds)
    cell_id = await attempts.submit(context, attempt_id, answer, turn)
    if next_turn := await attempts.next_turn(context, cell_id, poller):
        return _with_next_turn(await follow_cell(context, cell_id, Poller(0)), next_turn)

    report = Submitted(**dict(await follow_cell(context, cell_id, poller)))
    if report.status in UNDER_WAY:
        return report.model_copy(
            update={"next": "Call submit_attempt again to wait. It submits nothing twice."}
        )
    return report


def _with_next_turn(report: CellReport, turn: NextTurn) -> Submitted:
    advice = (
        f"Work on next_message, then call submit_attempt with your reply and turn={turn.turn}. "
        "Without turn, the same answer with no command since only returns this message again."
    )
    if turn.new_session:
        advice += " It starts a new conversation: rely on the files, and not on what was said before."
    fields = dict(report.model_copy(update={"next": advice}))
    return Submitted(**fields, next_message=turn.message, turn=turn.turn, new_session=turn.new_session)


@TOOLS.add("adds", reaches_out=True)
async def grade_output(
    call: Call,
    task: str,
    suite: SuiteName = "",
    answer: str = "",
    files: list[Annotated[OutputFile, text_fields("path", "content")]] | Unset = None,
    wait_seconds: Wait = MAX_WAIT_SECONDS,
) -> CellReport:
    """Grade work done elsewhere: a final answer, and text files to add to the task's workspace."""
    context, poller = context_of(call), poller_of(call, wait_seconds)
    found, chosen = await _suite_and_task(context, suite, task)
    contents = [(file.path, file.content) for file in files or ()]
    cell_id = await submit_output(context, found, chosen, answer, contents)
    return await follow_cell(context, cell_id, poller)


async def _suite_and_task(context: ServerContext, suite_name: str, task_name: str) -> tuple[Suite, Task]:
    suite = await find_suite(context, suite_name)
    with naming_default_suite(suite_name, suite.name):
        return suite, find_task(suite.tasks, task_name)
