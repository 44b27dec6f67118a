"""Counting a run's looks at the test tasks, and settling which of those tasks are held out for each change.

A look is counted when a change is run on a test task, and not when its results are read. So it makes no difference
whether they are read in a comparison, a leaderboard or a list of cells.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace

from anyio import to_thread

from pawbench_mcp.grading.audit.answers import tasks_answered_by
from pawbench_mcp.grading.statistics.intervals import ALPHA
from pawbench_mcp.grading.statistics.paired import MIN_TASKS
from pawbench_mcp.grading.statistics.sequential import strictness_of_look
from pawbench_mcp.server.analysis.pairs import Pair
from pawbench_mcp.server.analysis.study_runs import (
    count_looks,
    describe_runs,
    load_study_runs,
    runs_of_study,
    sides_by_subject,
)
from pawbench_mcp.server.api.runs.request import Draft
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.worker.configuring import current_configuration
from pawbench_mcp.store.cells import load_cells
from pawbench_mcp.store.configurations import Configuration
from pawbench_mcp.store.records import Look, Run
from pawbench_mcp.store.runs import load_run
from pawbench_mcp.store.seen import first_seen
from pawbench_mcp.store.studies import StudyRun, StudySide
from pawbench_mcp.store.variants import load_variant_times
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.common.locks import async_file_lock
from pawbench_mcp.tasks.common.text import counted
from pawbench_mcp.tasks.model.harness import STOCK_VARIANTS
from pawbench_mcp.tasks.model.task import Labels, Task
from pawbench_mcp.tasks.slices import by_subset, split_of


def counting_looks(context: ServerContext) -> AbstractAsyncContextManager[None]:
    """Return the lock to hold from counting a run's looks until it is stored, so that no two runs share a number."""
    return async_file_lock(
        context.store.home / "pawbench.looks.lock", "Waiting for a run to start", lambda _: None
    )


async def with_answers(context: ServerContext, draft: Draft) -> Draft:
    """Record the tasks whose answers each harness's variants hold."""
    answers: dict[str, tuple[str, ...]] = {}
    for label, choice in draft.plan.harnesses.items():
        tasks = await to_thread.run_sync(
            tasks_answered_by, choice.definitions, draft.tasks, context.store.blobs
        )
        if tasks:
            answers[label] = tuple(tasks)
    return replace(draft, plan=draft.plan.model_copy(update={"answers": answers}))


async def with_looks(context: ServerContext, draft: Draft, errors_of: str = "") -> Draft:
    """Record the looks that a draft will take. `errors_of` is the run whose errors it reruns, if it does only that."""
    if draft.plan.fork:
        return draft
    settings = context.settings
    configurations: dict[Pair, Configuration] = {}
    for pair in dict.fromkeys((cell.model, cell.harness) for cell in draft.cells):
        configurations[pair] = current_configuration(draft.plan, settings, *pair)
    by_subject = sides_by_subject(draft.plan, configurations)

    if errors_of:
        earlier = await load_run(context.store, errors_of)
        described = await describe_runs(context.store, [earlier])
        before = {(side.pair, side.content) for run in described for side in run.sides}
        now = {(side.pair, side.content) for sides in by_subject.values() for side in sides}
        has_shown_results = all(run.looks for run in described)
        if (
            now <= before
            and earlier.suite == draft.suite.name
            and (has_shown_results or not earlier.plan.looks)
        ):
            inherited = tuple(look.model_copy(update={"weight": 0}) for look in earlier.plan.looks or ())
            changes = {"looks": inherited, "fills_gaps_of": earlier.plan.fills_gaps_of or earlier.id}
            return replace(draft, plan=draft.plan.model_copy(update=changes))

    looks: list[Look] = []
    if by_subject and _test_tasks(draft):
        runs = await load_study_runs(context.store)
        for subject, sides in by_subject.items():
            history = await runs_of_study(context.store, runs, draft.suite.name, subject)
            looks += await _looks_in_study(context, draft, sides, history)
    return replace(draft, plan=draft.plan.model_copy(update={"looks": tuple(looks)}))


def _test_tasks(draft: Draft) -> dict[str, Labels]:
    """A skill's trigger cases run with no control, so they can confirm nothing, and take no look."""
    return {
        task.id: task.labels for task in draft.tasks if split_of(task.id) == "test" and not task.is_trigger
    }


async def _looks_in_study(
    context: ServerContext, draft: Draft, sides: Sequence[StudySide], history: Sequence[StudyRun]
) -> list[Look]:
    """`sides` begins with the control. Each subset has a test of its own, so it takes a look of its own."""
    on_test = _test_tasks(draft)
    subset_count = len(by_subset(on_test)) or 1
    weights = [subset_count] * len(sides)
    if not _is_first_side_a_change(sides, history):
        weights[0] = 0

    number = count_looks(history) + sum(weights)
    # More cells for an earlier look give it another chance, but try nothing new.
    if number and not any(weights):
        number = 1 + max([number, *(look.number for run in history for look in run.looks)])

    seen = await first_seen(context.store, draft.suite.name, on_test)
    # No reading can have shaped a stock variant, or a harness's switch, whose version is empty.
    shipped = dict.fromkeys(["", *(variant.version for variant in STOCK_VARIANTS.values())], 0.0)
    added = await load_variant_times(context.store) | shipped
    earlier_sides = [side for run in history for side in run.sides]
    follows_search = any(
        side.has_added_variants or side.content != sides[0].content for side in earlier_sides
    )
    looks: list[Look] = []
    for side, weight in zip(sides, weights, strict=True):
        if not number or not (weight or side.has_added_variants or len(sides) == 1):
            continue
        written_at = _written_at(side, sides, history, added)
        not_held_out = {task for task, seen_at in seen.items() if seen_at < written_at}
        not_held_out.update(on_test.keys() & draft.plan.answers.get(side.harness, ()))
        looks.append(
            Look(
                pair=side.pair,
                number=number,
                weight=weight,
                not_held_out=tuple(sorted(not_held_out)),
                follows_search=follows_search,
            )
        )
    return looks


def _is_first_side_a_change(sides: Sequence[StudySide], history: Sequence[StudyRun]) -> bool:
    """Tell whether a run's first side is itself being tried, and is not only a control or a plain measurement."""
    first = sides[0]
    tested = {side.content for run in history if run.test_task_count or run.looks for side in run.sides}
    if first.has_added_variants:
        return len(sides) == 1 or first.content not in tested
    can_be_compared = any(run.test_task_count >= MIN_TASKS for run in history)
    is_plain = not first.variants and any(
        side.content_without_variants == first.content for run in history[:1] for side in run.sides
    )
    return len(sides) == 1 and first.content not in tested and can_be_compared and not is_plain


def _written_at(
    side: StudySide, sides: Sequence[StudySide], history: Sequence[StudyRun], added: dict[str, float]
) -> float:
    """Return the earliest time by which a change is known to have existed, or infinity if that is only now.

    That is its first run, or when its variants were added if they are all that sets it apart from the control.
    """
    times = [math.inf]
    for run in history:
        if any(other.content == side.content for other in run.sides):
            times.append(run.created_at)

    control = history[0].sides[0] if history and len(sides) == 1 else sides[0]
    if side.variants and side.content_without_variants == control.content_without_variants:
        own = side.variants.items() - control.variants.items() or side.variants.items()
        times.append(max(added.get(version, math.inf) for _, version in own))
    return min(times)


async def renumber_looks(
    context: ServerContext, run: Run, regrade: Mapping[str, Task]
) -> tuple[Look, ...] | None:
    """Return the looks of a run that is about to go on.

    They come after all others if it has shown no result yet, or if `regrade` could change a test task's score.
    """
    if not run.plan.looks:
        return run.plan.looks
    is_graded_anew = False
    for cell in await load_cells(context.store, run.id):
        if (task := regrade.get(cell.cell_id)) and cell.score is not None and split_of(cell.task) == "test":
            is_graded_anew |= task.takes_judge or task.hash != cell.task_hash

    runs = await load_study_runs(context.store)
    numbers: dict[Pair, int] = {}
    for own in runs:
        if own.run_id == run.id and (is_graded_anew or not own.looks):
            history = await runs_of_study(context.store, runs, run.suite, (own.model, own.family))
            looks = list(filter(None, (run.plan.look_of(side.pair) for side in own.sides)))
            number = count_looks(history) + sum(look.weight for look in looks)
            numbers |= {look.pair: max(number, look.number) for look in looks}
    return tuple(
        look.model_copy(update={"number": numbers.get(look.pair, look.number)}) for look in run.plan.looks
    )


def warnings_on_looks(draft: Draft) -> list[str]:
    """Say what a draft uses up, while there is still time to run it on the dev tasks."""
    warnings: list[str] = []
    for harness, tasks in draft.plan.answers.items():
        warnings.append(
            f"{harness} holds what looks like the answer to {some_of(tasks, 5)}. Write a general rule."
        )

    looks = [look for look in draft.plan.looks or () if look.weight]
    if not looks:
        return warnings
    number = max(look.number for look in looks)
    is_only_test = all(split_of(task.id) == "test" for task in draft.tasks)
    if number > 1 or not is_only_test:
        warnings.append(
            f"This runs a change on test tasks, and brings its study to {counted(number, 'look')} at them. A gain "
            f"needs p < {ALPHA / strictness_of_look(number):.2g}, and each look lowers that. "
            "Try changes with split=dev in the slice."
        )
    for look in looks:
        if look.not_held_out:
            warnings.append(
                f"Not held out for {look.pair[1]}, as they were read before it was written or it holds their "
                f"answers ({len(look.not_held_out)}): {some_of(look.not_held_out, 5)}."
            )
    return warnings
