"""Grading work that was done elsewhere: an answer and some files, laid over the task's workspace."""

from collections.abc import Sequence

from anyio import to_thread

from ..sandbox.episode import Episode, Setting
from ..sandbox.harnesses.choice import HarnessChoice
from ..sandbox.trace.model import Step
from ..sandbox.trace.recorder import Recorder
from ..store.attempts import was_revealed
from ..store.cells import load_cells
from ..store.database import Store
from ..store.records import NO_MODEL, Plan
from ..store.runs import PlannedCell
from ..tasks.errors import InputError
from ..tasks.files import Blobs, file_entry, overlay, relative_path, save_tree
from ..tasks.limits import MEGABYTE
from ..tasks.model import Suite, Task
from .bench import Bench
from .isolation import choose_sandboxes
from .models import find_judge
from .readiness import require_ready
from .runs import launch

MOST_OUTPUT_BYTES = 32 * MEGABYTE
SAW_GRADING = "This task's checks, rubric or answer keys were asked for before the work was submitted."


async def submit_output(
    bench: Bench, suite: Suite, task: Task, answer: str, files: Sequence[tuple[str, str]]
) -> str:
    """Start grading, and return the cell's id."""
    if task.apps:
        raise InputError(
            f"{task.id} is graded on its mail and calendar, not on an answer or files. Use start_attempt."
        )

    if task.container:
        raise InputError(
            f"{task.id} is graded in its own container, not on an answer or files. Use start_attempt."
        )

    contents = {relative_path(path): content.encode(errors="replace") for path, content in files}
    if len(answer) + sum(map(len, contents.values())) > MOST_OUTPUT_BYTES:
        raise InputError(
            f"An output may hold {MOST_OUTPUT_BYTES // MEGABYTE} MB. For more, use start_attempt."
        )

    plan = await plan_for_caller(bench, suite, task, "output", "submitted")
    episode = await to_thread.run_sync(_episode, task, answer, contents, plan.sandbox, bench.store.blobs)
    cell = PlannedCell(
        task, NO_MODEL, "submitted", episode=await with_caveats(bench.store, suite.name, task.id, episode)
    )

    run_id = await launch(bench, suite.name, "", plan, [cell])
    return (await load_cells(bench.store, run_id))[0].cell_id


async def plan_for_caller(bench: Bench, suite: Suite, task: Task, kind: str, harness: str) -> Plan:
    """The plan of a run with one cell, whose agent is the caller."""
    judge = bench.settings.judge_model if task.takes_judge else ""
    if judge:
        find_judge(judge, bench.settings)
    await require_ready([task], judge, bench.settings)

    return Plan.model_validate(
        {
            "kind": kind,
            "slice": task.id,
            "suite_version": suite.version,
            "harnesses": {harness: HarnessChoice(label=harness, name=harness, version="")},
            "judge": judge,
            "sandbox": (await choose_sandboxes(bench, tasks=[task])).name,
        }
    )


async def with_caveats(store: Store, suite: str, task: str, episode: Episode) -> Episode:
    if not await was_revealed(store, suite, task):
        return episode
    return episode.model_copy(update={"saw_grading": True, "warnings": (*episode.warnings, SAW_GRADING)})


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
        setting=Setting(task_hash=task.hash, sandbox=sandbox),
        warnings=tuple(task.warnings),
    )
