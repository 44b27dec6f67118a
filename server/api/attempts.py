"""Self-evaluation, on the server's side: the caller works in a live sandbox that a worker holds."""

from collections.abc import Sequence

from anyio import CancelScope, to_thread

from pawbench_mcp.sandbox.gateway.trace.recorder import Recorder
from pawbench_mcp.server.api.artifacts import Artifacts, open_artifacts
from pawbench_mcp.server.api.runs.control import launch, resume
from pawbench_mcp.server.api.runs.preflight import require_ready
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.isolation import choose_sandboxes
from pawbench_mcp.server.core.jobs import MAX_WAIT_SECONDS, Poller
from pawbench_mcp.server.core.models import find_judge
from pawbench_mcp.server.core.paging import PAGE_BYTES, text_page
from pawbench_mcp.store import attempts as mailbox
from pawbench_mcp.store.attempts import RETRY, NextTurn, Request, mark_retry, with_caveats
from pawbench_mcp.store.cells import load_cell, load_cells
from pawbench_mcp.store.records import NO_MODEL, UNDER_WAY, Cell, Plan
from pawbench_mcp.store.runs import PlannedCell, load_run
from pawbench_mcp.store.suites import load_task
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.episode import Episode, EpisodeEnvironment
from pawbench_mcp.tasks.model.files import Blobs, file_entry, overlay, relative_path, save_tree
from pawbench_mcp.tasks.model.harness import HarnessChoice
from pawbench_mcp.tasks.model.task import Suite, Task
from pawbench_mcp.tasks.model.trace import Step
from pawbench_mcp.tasks.model.usage import Budget

# MERGED
# Grading work that was done elsewhere: an answer and some files, laid over the task's workspace.


MAX_OUTPUT_BYTES = 32 * MEGABYTE


async def submit_output(
    context: ServerContext, suite: Suite, task: Task, answer: str, files: Sequence[tuple[str, str]]
) -> str:
    """Start grading, and return the cell's id."""
    if not task.kind.grades_submitted_files:
        raise InputError(
            f"{task.id} is graded {task.kind.how_graded}, not on an answer or files. Use start_attempt."
        )

    contents = {relative_path(path): content.encode(errors="replace") for path, content in files}
    if len(answer) + sum(map(len, contents.values())) > MAX_OUTPUT_BYTES:
        raise InputError(
            f"An output may hold {MAX_OUTPUT_BYTES // MEGABYTE} MB. For more, use start_attempt."
        )

    plan = await plan_for_caller(context, suite, task, "output", "submitted")
    episode = await to_thread.run_sync(_episode, task, answer, contents, plan.sandbox, context.store.blobs)
    episode = await with_caveats(context.store, suite.name, task.id, episode)
    planned = PlannedCell(task, NO_MODEL, "submitted", episode=episode)

    cell_id = ""
    with CancelScope(shield=True):  # A caller that hangs up now must not leave a retry unmarked.
        run_id = await launch(context, suite.name, "", plan, [planned])
        cell_id = (await load_cells(context.store, run_id))[0].cell_id
        if RETRY in episode.warnings:
            await mark_retry(context.store, cell_id)
    return cell_id


async def plan_for_caller(context: ServerContext, suite: Suite, task: Task, kind: str, harness: str) -> Plan:
    """The plan of a run with one cell, whose agent is the caller."""
    judge = context.settings.judge_model if task.takes_judge else ""
    await require_ready([task], judge, context.settings)

    return Plan.model_validate(
        {
            "kind": kind,
            "slice": task.id,
            "suite_version": suite.version,
            "harnesses": {harness: HarnessChoice(label=harness, name=harness, version="")},
            "judge": judge,
            "sandbox": (await choose_sandboxes(context, tasks=[task])).name,
        }
    )


def _episode(task: Task, answer: str, contents: dict[str, bytes], sandbox: str, blobs: Blobs) -> Episode:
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


SELF = "self"
MAX_STDIN_BYTES = 8 * MEGABYTE


class CommandOutput(Frozen):
    exit_code: int | None
    output: str
    running: bool
    more_output: bool
    next: str


async def start_attempt(context: ServerContext, suite: Suite, task: Task, label: str, minutes: float) -> Cell:
    plan = await plan_for_caller(context, suite, task, "attempt", SELF)
    user_model = (context.settings.user_model or context.settings.judge_model) if task.persona else ""
    if user_model:
        find_judge(user_model, context.settings)
    plan = plan.model_copy(update={"agent_seconds": minutes * 60, "user_model": user_model})
    run_id = await launch(context, suite.name, label, plan, [PlannedCell(task, label or SELF, SELF)])
    return (await load_cells(context.store, run_id))[0]


async def run_command(
    context: ServerContext, attempt_id: str, command: str, stdin: str, poller: Poller
) -> CommandOutput:
    """Start a command, or with none, read on from the latest one that is running or has output unread."""
    cell = await _open_attempt(context, attempt_id)
    if len(stdin.encode()) > MAX_STDIN_BYTES:
        raise InputError(
            f"stdin may hold {MAX_STDIN_BYTES // MEGABYTE} MB. Send the rest with another command."
        )

    if command:
        number = await mailbox.ask(context.store, cell.cell_id, "command", command, stdin)
    else:
        number = (await _latest_unread_command(context, cell)).number
    return await _read(context, await _answered(context, cell, number, poller))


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


async def submit(context: ServerContext, attempt_id: str, answer: str, turn: int | None = None) -> str:
    """End the attempt's current turn, unless the call repeats an earlier one, and return its cell's id."""
    cell = await _find_attempt(context, attempt_id)
    if cell.status in UNDER_WAY:
        requests = await mailbox.load_requests(context.store, cell.cell_id)
        if not _is_repeat(requests, answer, turn):
            await mailbox.submit(context.store, cell.cell_id, _current_turn(requests), answer)
        await _revive(context, cell)
    return cell.cell_id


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


async def next_turn(context: ServerContext, cell_id: str, poller: Poller) -> NextTurn | None:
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


async def current_artifacts(context: ServerContext, cell_id: str, wanted: str = "") -> Artifacts:
    """A cell's files. For an open attempt, its worker first saves the workspace as it is now."""
    cell = await load_cell(context.store, cell_id)
    run = await load_run(context.store, cell.run_id)
    if run.is_open_attempt(cell):
        await live_workspace(context, cell)
    return await open_artifacts(context, cell, wanted)


async def view_image(
    context: ServerContext, cell_id: str, artifacts: Artifacts, path: str
) -> tuple[bytes, str] | None:
    """Return an image and its media type, or None if the file is not one. An open attempt's trace records the view."""
    image = await to_thread.run_sync(artifacts.image, path)
    if image:
        cell = await load_cell(context.store, cell_id)
        if (await load_run(context.store, cell.run_id)).is_open_attempt(cell):
            await mailbox.note_view(context.store, cell.cell_id, path, *image)
    return image


async def live_workspace(context: ServerContext, cell: Cell) -> str:
    """The tree of an open attempt's workspace, as it is now."""
    await _revive(context, cell)
    number = await mailbox.ask(context.store, cell.cell_id, "look")
    await _answered(context, cell, number, Poller(MAX_WAIT_SECONDS))
    return await mailbox.latest_workspace(context.store, cell.cell_id)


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
        raise _closed(cell)
    submission = await _latest_submission(context, cell.cell_id)
    if submission and submission.read_to is None:
        task = await load_task(context.store, cell.task_hash)
        if task.turns or task.persona:
            raise InputError("This turn has been submitted. Call submit_attempt again for the user's reply.")
        raise _closed(cell)
    await _revive(context, cell)
    return cell


def _closed(cell: Cell) -> InputError:
    if cell.ended_by == "timeout":
        how = "has expired"
    elif cell.error:
        how = f"failed: {cell.error.message}"
    else:
        how = "is over"
    return InputError(
        f"The attempt {cell.cell_id} {how}. get_cell has its result, and start_attempt begins another."
    )


async def _revive(context: ServerContext, cell: Cell) -> None:
    if (await load_run(context.store, cell.run_id)).status == "interrupted":
        await resume(context, cell.run_id, Budget())


async def _answered(context: ServerContext, cell: Cell, number: int, poller: Poller) -> Request:
    async for _ in poller:
        if (await mailbox.load_request(context.store, number)).state == "done":
            break
        if (now := await load_cell(context.store, cell.cell_id)).status not in UNDER_WAY:
            raise _closed(now)
        await poller.report((await load_run(context.store, cell.run_id)).message)
    return await mailbox.load_request(context.store, number)


async def _read(context: ServerContext, request: Request) -> CommandOutput:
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
