"""Self-evaluation: the caller works in a live sandbox that a worker holds, or submits work done elsewhere."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

from anyio import CancelScope, to_thread
from pydantic import Field

from pawbench_mcp.sandbox.gateway.trace.recorder import Recorder
from pawbench_mcp.server.api.cells import CellReport, follow_cell
from pawbench_mcp.server.api.operation import Label, SuiteName, Wait, text_fields
from pawbench_mcp.server.api.runs.control import launch, resume
from pawbench_mcp.server.api.runs.preflight import require_ready
from pawbench_mcp.server.api.suites import task_detail
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.error_messages import naming_default_suite
from pawbench_mcp.server.core.isolation import choose_sandboxes
from pawbench_mcp.server.core.jobs import MAX_WAIT_SECONDS, Poller
from pawbench_mcp.server.core.models import find_judge
from pawbench_mcp.server.core.paging import PAGE_BYTES, text_page
from pawbench_mcp.server.core.suites import default_note, find_suite
from pawbench_mcp.store import attempts as mailbox
from pawbench_mcp.store.attempts import NextTurn, Request, mark_retry, with_caveats
from pawbench_mcp.store.cells import load_cell, load_cells
from pawbench_mcp.store.records import NO_MODEL, UNDER_WAY, Cell, Plan, RunKind
from pawbench_mcp.store.runs import PlannedCell, load_run
from pawbench_mcp.store.seen import note_seen
from pawbench_mcp.store.suites import load_task
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.episode import Episode, EpisodeEnvironment
from pawbench_mcp.tasks.model.files import Blobs, TextFile, file_entry, overlay, relative_path, save_tree
from pawbench_mcp.tasks.model.harness import HarnessChoice
from pawbench_mcp.tasks.model.options import Count, Unset
from pawbench_mcp.tasks.model.task import Suite, Task, find_task
from pawbench_mcp.tasks.model.trace import Step
from pawbench_mcp.tasks.model.usage import Budget

SELF = "self"
MAX_STDIN_BYTES = 8 * MEGABYTE
MAX_OUTPUT_BYTES = 32 * MEGABYTE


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


class CommandOutput(Frozen):
    exit_code: int | None
    output: str
    running: bool
    more_output: bool
    next: str


async def start_attempt(
    context: ServerContext,
    task: str,
    suite: SuiteName = "",
    label: Annotated[Label, Field(description="Names this try in results, as its model")] = "",
    minutes: Annotated[
        float, Field(gt=0, le=1440, description="Until it expires and is graded as it is")
    ] = 60,
) -> AttemptStarted:
    """Attempt a task yourself: get its prompt and a live sandbox. Needs no API key."""
    found, chosen = await _suite_and_task(context, suite, task)
    plan = await _plan_for_caller(context, found, chosen, "attempt", SELF)
    user_model = (context.settings.user_model or context.settings.judge_model) if chosen.persona else ""
    if user_model:
        find_judge(user_model, context.settings)

    plan = plan.model_copy(update={"agent_seconds": minutes * 60, "user_model": user_model})
    label = label.strip()
    run_id = await launch(context, found.name, label, plan, [PlannedCell(chosen, label or SELF, SELF)])
    [cell] = await load_cells(context.store, run_id)

    await note_seen(context.store, found.name, chosen.id, "prompt")
    detail = task_detail(found.name, chosen, context.caller)
    warnings = list(chosen.warnings)
    if chosen.persona and not user_model:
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
        network=chosen.can_use_web,
        expires_at=(datetime.now(UTC) + timedelta(minutes=minutes)).replace(microsecond=0),
        warnings=warnings,
        note=default_note(suite, found.name),
    )


async def run_in_attempt(
    context: ServerContext,
    attempt_id: str,
    command: Annotated[str, Field(description="For bash, in the workspace. Leave out to read on")] = "",
    stdin: Annotated[str, Field(description="The command's whole input")] = "",
    wait_seconds: Wait = MAX_WAIT_SECONDS,
) -> CommandOutput:
    """Run a command in an attempt's sandbox. One that outlasts the wait keeps running."""
    poller = context.caller.poller(wait_seconds)
    cell = await _open_attempt(context, attempt_id)
    if len(stdin.encode()) > MAX_STDIN_BYTES:
        raise InputError(
            f"stdin may hold {MAX_STDIN_BYTES // MEGABYTE} MB. Send the rest with another command."
        )

    if command:
        number = await mailbox.ask(context.store, cell.cell_id, "command", command, stdin)
    else:
        number = (await _latest_unread_command(context, cell)).number
    return await _read_output(context, await _wait_for_request(context, cell, number, poller))


async def _latest_unread_command(context: ServerContext, cell: Cell) -> Request:
    """Return the latest command that is running or has unread output, or else the latest command."""
    requests = await mailbox.load_requests(context.store, cell.cell_id)
    commands = [request for request in requests if request.kind == "command"]
    if not commands:
        raise InputError("No command has been run in this attempt yet. Give one.")
    for command in reversed(commands):
        if command.state != "done" or command.read_to is None or command.read_to < len(command.output):
            return command
    return commands[-1]


async def submit_attempt(
    context: ServerContext,
    attempt_id: str,
    answer: Annotated[str, Field(description="Your final reply to the prompt")] = "",
    wait_seconds: Wait = MAX_WAIT_SECONDS,
    turn: Annotated[Count | Unset, Field(description="In a conversation: the turn that you answer")] = None,
) -> Submitted:
    """End an attempt and have it graded. Returns each check and the judge's notes.
    In a conversation it ends one turn, and returns the user's next_message if there is one."""
    poller = context.caller.poller(wait_seconds)
    cell = await _find_attempt(context, attempt_id)
    if cell.status in UNDER_WAY:
        requests = await mailbox.load_requests(context.store, cell.cell_id)
        if not _is_repeat(requests, answer, turn):
            await mailbox.submit(context.store, cell.cell_id, _current_turn(requests), answer)
        await _resume_if_interrupted(context, cell)

    if next_turn := await _next_turn(context, cell.cell_id, poller):
        return _with_next_turn(await follow_cell(context, cell.cell_id, Poller(0)), next_turn)

    report = Submitted(**dict(await follow_cell(context, cell.cell_id, poller)))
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


def _current_turn(requests: list[Request]) -> int:
    return 1 + sum(request.kind == "submit" for request in requests)


def _is_repeat(requests: list[Request], answer: str, turn: int | None) -> bool:
    """Tell whether a submission is for a turn that has already ended. Raises InputError for a turn still to come.

    A caller whose reply was lost makes the same call again, and that must not end a turn that it has not seen.
    """
    submissions = [request for request in requests if request.kind == "submit"]
    if submissions and submissions[-1].read_to is None:
        return True  # The caller is still waiting for the user's reply, or for the grade.

    current = _current_turn(requests)
    if turn is None:
        work = [request for request in requests if request.kind in ("command", "submit")]
        return bool(work) and work[-1].kind == "submit" and work[-1].text == answer
    if turn > current:
        raise InputError(f"The attempt is at turn {current}. Give that as turn. Nothing was submitted.")
    return turn < current


async def _next_turn(context: ServerContext, cell_id: str, poller: Poller) -> NextTurn | None:
    """Wait for the user's reply to the latest submission. None means that the attempt or the wait is over."""
    async for _ in poller:
        cell = await load_cell(context.store, cell_id)
        run = await load_run(context.store, cell.run_id)
        submission = await _latest_submission(context, cell_id)
        if cell.ended_by or run.status not in UNDER_WAY or not submission:
            break
        if submission.state == "done":
            await mailbox.mark_read(context.store, submission.number, len(submission.output))
            return NextTurn.of(submission)
        await poller.report(run.message)
    return None


async def _latest_submission(context: ServerContext, cell_id: str) -> Request | None:
    for request in reversed(await mailbox.load_requests(context.store, cell_id)):
        if request.kind == "submit":
            return request
    return None


async def save_workspace(context: ServerContext, cell: Cell) -> None:
    """Have an open attempt's worker save the workspace as it is now."""
    await _resume_if_interrupted(context, cell)
    number = await mailbox.ask(context.store, cell.cell_id, "look")
    await _wait_for_request(context, cell, number, Poller(MAX_WAIT_SECONDS))


async def _find_attempt(context: ServerContext, attempt_id: str) -> Cell:
    try:
        cell = await load_cell(context.store, attempt_id)
    except InputError:
        cell = None
    if not cell or not (await load_run(context.store, cell.run_id)).plan.traits.is_interactive:
        raise InputError(f"Unknown attempt {attempt_id[:200]!r}. start_attempt begins one and gives its id.")
    return cell


async def _open_attempt(context: ServerContext, attempt_id: str) -> Cell:
    cell = await _find_attempt(context, attempt_id)
    if cell.status not in UNDER_WAY or cell.ended_by:
        raise _closed_error(cell)
    submission = await _latest_submission(context, cell.cell_id)
    if submission and submission.read_to is None:
        task = await load_task(context.store, cell.task_hash)
        if task.turns or task.persona:
            raise InputError("This turn has been submitted. Call submit_attempt again for the user's reply.")
        raise _closed_error(cell)
    await _resume_if_interrupted(context, cell)
    return cell


def _closed_error(cell: Cell) -> InputError:
    if cell.ended_by == "timeout":
        how = "has expired"
    elif cell.error:
        how = f"failed: {cell.error.message}"
    else:
        how = "is over"
    return InputError(
        f"The attempt {cell.cell_id} {how}. get_cell has its result, and start_attempt begins another."
    )


async def _resume_if_interrupted(context: ServerContext, cell: Cell) -> None:
    if (await load_run(context.store, cell.run_id)).status == "interrupted":
        await resume(context, cell.run_id, Budget())


async def _wait_for_request(context: ServerContext, cell: Cell, number: int, poller: Poller) -> Request:
    async for _ in poller:
        if (await mailbox.load_request(context.store, number)).state == "done":
            break
        if (now := await load_cell(context.store, cell.cell_id)).status not in UNDER_WAY:
            raise _closed_error(now)
        await poller.report((await load_run(context.store, cell.run_id)).message)
    return await mailbox.load_request(context.store, number)


async def _read_output(context: ServerContext, request: Request) -> CommandOutput:
    """Return the next page of a command's output, and mark it as read. A page never ends inside a character."""
    start, running = request.read_to or 0, request.state != "done"
    text, used = text_page(request.output[start:], PAGE_BYTES, is_last=not running)
    more = start + used < len(request.output)
    if used or not running:
        await mailbox.mark_read(context.store, request.number, start + used)

    if request.state == "asked":
        advice = "The sandbox is still being prepared. Call run_in_attempt without a command to wait."
    elif running or more:
        advice = "Call run_in_attempt without a command to read on."
    else:
        advice = "Run another command, or call submit_attempt."
    return CommandOutput(
        exit_code=request.exit_code, output=text, running=running, more_output=more, next=advice
    )


async def grade_output(
    context: ServerContext,
    task: str,
    suite: SuiteName = "",
    answer: str = "",
    files: list[Annotated[TextFile, text_fields("path", "content")]] | Unset = None,
    wait_seconds: Wait = MAX_WAIT_SECONDS,
) -> CellReport:
    """Grade work done elsewhere: a final answer, and text files to add to the task's workspace."""
    poller = context.caller.poller(wait_seconds)
    found, chosen = await _suite_and_task(context, suite, task)
    if not chosen.kind.grades_submitted_files:
        raise InputError(
            f"{chosen.id} is graded {chosen.kind.how_graded}, not on an answer or files. Use start_attempt."
        )

    contents = {relative_path(file.path): file.content.encode(errors="replace") for file in files or ()}
    if len(answer) + sum(map(len, contents.values())) > MAX_OUTPUT_BYTES:
        raise InputError(
            f"An output may hold {MAX_OUTPUT_BYTES // MEGABYTE} MB. For more, use start_attempt."
        )

    plan = await _plan_for_caller(context, found, chosen, "output", "submitted")
    episode = await to_thread.run_sync(
        _submitted_episode, chosen, answer, contents, plan.sandbox, context.store.blobs
    )
    episode, is_retry = await with_caveats(context.store, found.name, chosen.id, episode)
    planned = PlannedCell(chosen, NO_MODEL, "submitted", episode=episode)

    cell_id = ""
    with CancelScope(shield=True):  # A caller that hangs up now must not leave a retry unmarked.
        run_id = await launch(context, found.name, "", plan, [planned])
        cell_id = (await load_cells(context.store, run_id))[0].cell_id
        if is_retry:
            await mark_retry(context.store, cell_id)
    return await follow_cell(context, cell_id, poller)


def _submitted_episode(
    task: Task, answer: str, contents: dict[str, bytes], sandbox: str, blobs: Blobs
) -> Episode:
    workspace = task.files
    for path, content in contents.items():
        workspace = overlay(workspace, {path: file_entry(blobs, content)})

    recorder = Recorder(task.prompt)
    recorder.add(Step(role="assistant", text=answer))
    return Episode(
        ended_by="finished",
        staged=save_tree(blobs, task.files),
        workspace=save_tree(blobs, workspace),
        trace=recorder.finish(blobs).save(blobs),
        setting=EpisodeEnvironment(task_hash=task.hash, sandbox=sandbox),
        warnings=tuple(task.warnings),
    )


async def _suite_and_task(context: ServerContext, suite_name: str, task_name: str) -> tuple[Suite, Task]:
    suite = await find_suite(context, suite_name)
    with naming_default_suite(suite_name, suite.name):
        return suite, find_task(suite.tasks, task_name)


async def _plan_for_caller(
    context: ServerContext, suite: Suite, task: Task, kind: RunKind, harness: str
) -> Plan:
    """Plan a run with one cell, whose agent is the caller."""
    judge = context.settings.judge_model if task.takes_judge else ""
    await require_ready([task], judge, context.settings)
    return Plan(
        kind=kind,
        slice=task.id,
        suite_version=suite.version,
        harnesses={harness: HarnessChoice(label=harness, name=harness, version="")},
        judge=judge,
        sandbox=(await choose_sandboxes(context, tasks=[task])).name,
    )
