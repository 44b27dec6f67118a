"""Grading work that was done elsewhere: an answer and some files, laid over the task's workspace."""

from collections.abc import Sequence

from anyio import CancelScope, to_thread

from pawbench_mcp.sandbox.gateway.trace.recorder import Recorder
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.isolation import choose_sandboxes
from pawbench_mcp.server.runs.control import launch
from pawbench_mcp.server.runs.preflight import require_ready
from pawbench_mcp.store.attempts import RETRY, mark_retry, with_caveats
from pawbench_mcp.store.cells import load_cells
from pawbench_mcp.store.records import NO_MODEL, Plan
from pawbench_mcp.store.runs import PlannedCell
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.model.episode import Episode, EpisodeEnvironment
from pawbench_mcp.tasks.model.files import Blobs, file_entry, overlay, relative_path, save_tree
from pawbench_mcp.tasks.model.harness import HarnessChoice
from pawbench_mcp.tasks.model.task import Suite, Task
from pawbench_mcp.tasks.model.trace import Step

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
