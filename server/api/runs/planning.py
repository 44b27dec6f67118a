"""Planning a run: from a request to its tasks, its pinned harnesses and its cells."""

import random
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from pawbench_mcp.grading.scoring import PASS
from pawbench_mcp.sandbox.harnesses.choice import adapter_of, toolkit_of
from pawbench_mcp.sandbox.runtime.backends.base import USABLE_MEMORY, Machine
from pawbench_mcp.server.analysis.selection import run_number
from pawbench_mcp.server.api.runs.preflight import (
    harness_changes,
    require_able_harnesses,
    require_models,
    require_ray,
    require_ready,
    without_trigger_controls,
)
from pawbench_mcp.server.api.runs.request import Draft, Only, RunRequest
from pawbench_mcp.server.api.variants import resolve_harness
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.core.error_messages import naming_default_suite
from pawbench_mcp.server.core.isolation import choose_sandboxes, services_memory_mb
from pawbench_mcp.server.core.suites import find_suite, is_bundled, select_tasks
from pawbench_mcp.store.cells import load_cells, load_scores_of_pair
from pawbench_mcp.store.records import NO_MODEL, Cell, Plan, Run
from pawbench_mcp.store.runs import PlannedCell, load_run, load_runs
from pawbench_mcp.tasks.common.errors import InputError, some_of
from pawbench_mcp.tasks.model.episode import Fork
from pawbench_mcp.tasks.model.harness import HarnessChoice, HarnessSettings
from pawbench_mcp.tasks.model.task import Suite, Task
from pawbench_mcp.tasks.model.usage import Budget
from pawbench_mcp.tasks.slices import Slice

MAX_CELLS = 100_000
_HOW_IT_IS_RUN = {"pass_env", "logs", "memory_mb", "startup_seconds"}
"""The settings of a harness that are no part of its code."""


@dataclass(frozen=True)
class CellOutline:
    """A task, with the model and harness that it had in the run being copied."""

    task: Task
    model: str = NO_MODEL
    harness: str = "builtin"


async def draft_run(context: ServerContext, request: RunRequest) -> Draft:
    """Plan a run, without storing it. Raises InputError if it could not be run."""
    earlier = await _run_to_copy(context, request)
    suite = await find_suite(context, request.suite or (earlier.suite if earlier else ""))
    with naming_default_suite(request.suite or request.like, suite.name):
        chosen, selected = select_tasks(suite, request.slice, request.tasks or ())
    if earlier:
        outlines = _outlines_of_cells(selected, await _cells_to_copy(context, earlier), request)
    else:
        outlines = [CellOutline(task) for task in selected]
    if not outlines and request.only:
        wanted = "an error" if request.only == "errored" else "an error or a score below 1"
        raise InputError(
            f"No cell of {request.like} in the slice '{chosen}' has {wanted}, so there is nothing to rerun."
        )
    if not outlines:
        narrowed = f" and has a cell in {request.like} that fits" if earlier else ""
        raise InputError(
            f"No task of {suite.name} is in the slice '{chosen}'{narrowed}. list_slices shows the slices."
        )

    tasks = list({outline.task.id: outline.task for outline in outlines}.values())
    selection = _selection(request, chosen, tasks, earlier)
    if request.sample and request.sample < len(tasks):
        sampled = {task.id for task in stratified_sample(tasks, request.sample, request.seed)}
        outlines = [outline for outline in outlines if outline.task.id in sampled]
        selection += f" (a sample of {request.sample} of {len(tasks)}, seed {request.seed})"

    draft = await draft_cells(context, request, suite, outlines, earlier, selection)
    is_hand_picked = bool(request.tasks) or any(name == "task" for name, _ in chosen.terms)
    chosen_from = await _run_that_chose(context, request, earlier, draft, is_hand_picked=is_hand_picked)
    return replace(draft, plan=draft.plan.model_copy(update={"chosen_from": chosen_from}))


async def draft_cells(
    context: ServerContext,
    request: RunRequest,
    suite: Suite,
    outlines: list[CellOutline],
    earlier: Run | None,
    selection: str,
    fork: Fork | None = None,
) -> Draft:
    """Plan a run of tasks that have been chosen. `selection` describes them for people to read."""
    settings = context.settings
    require_ray(settings)
    inherited = _settings_to_inherit(earlier)

    harnesses: dict[str, HarnessChoice] = {}
    notes: list[str] = []
    for name in request.harnesses or dict.fromkeys(outline.harness for outline in outlines):
        harnesses[name] = await _pin(
            context, name, None if request.harnesses else earlier, notes, is_fork=bool(fork)
        )
    if earlier and not fork:
        notes += harness_changes(earlier, harnesses.values())
    repeats = request.repeats or inherited.repeats
    cells = await _cells(context, request, outlines, harnesses, repeats)
    cells = without_trigger_controls(cells, harnesses.values())

    tasks = list({cell.task.id: cell.task for cell in cells}.values())
    judge = request.judge or inherited.judge or settings.judge_model
    await require_ready(tasks, judge, settings)

    models = tuple(dict.fromkeys(cell.model for cell in cells if cell.model != NO_MODEL))
    user_model = ""
    if any(task.persona for task in suite.tasks):
        user_model = request.user_model or inherited.user_model or settings.user_model or judge
    if not (fork and fork.is_replay):
        await require_models(cells, user_model, settings)
    require_able_harnesses(cells, harnesses.values(), context.store.blobs)

    sandboxes = await choose_sandboxes(context, is_our_own_code=is_bundled(suite) and not models, tasks=tasks)
    plan = Plan(
        kind="fork" if fork else "run",
        slice=selection,
        suite_version=suite.version,
        harnesses={choice.label: choice for choice in harnesses.values()},
        models=models,
        judge=judge,
        sandbox=sandboxes.name,
        repeats=repeats,
        concurrency=request.concurrency or default_concurrency(await sandboxes.machine(), cells),
        timeout_multiplier=request.timeout_multiplier or inherited.timeout_multiplier,
        budget=request.budget.or_else(inherited.budget),
        cell_budget=request.cell_budget.or_else(inherited.cell_budget),
        user_model=user_model,
        fork=fork,
        **(inherited.given_options() | request.given_options()),
    )
    return Draft(suite, plan, tasks, cells, sandboxes, tuple(notes))


async def _run_that_chose(
    context: ServerContext, request: RunRequest, earlier: Run | None, draft: Draft, *, is_hand_picked: bool
) -> str:
    """Return the id of the run whose results chose a draft's tasks, or "" if none did.

    Tasks that are picked by name count as chosen if one of the draft's pairs has failed them all, and passed another.
    So they do if that was the same harness before some of its variants were added, or before its version was named.
    """
    if request.chosen_from:
        return (await load_run(context.store, request.chosen_from)).id
    if earlier and request.only == "failed":
        return earlier.id
    if earlier and earlier.plan.chosen_from:
        return earlier.plan.chosen_from
    if not is_hand_picked:
        return ""

    picked = {cell.task.id for cell in draft.cells}
    pairs: dict[tuple[str, str], None] = {}
    for model, label in dict.fromkeys((cell.model, cell.harness) for cell in draft.cells):
        for end in re.finditer(r"[+@]|$", label):
            pairs[model, label[: end.start()]] = None

    for model, harness in pairs:
        failed: dict[str, str] = {}
        passed: set[str] = set()
        for run_id, task, score in await load_scores_of_pair(context.store, draft.suite.name, model, harness):
            if score < PASS:
                failed[task] = run_id
            else:
                passed.add(task)
        if picked <= failed.keys() and passed - picked:
            return max((failed[task] for task in picked), key=run_number)
    return ""


def _settings_to_inherit(earlier: Run | None) -> Plan:
    """Someone else's run does not choose which models are called here, or how much they may spend."""
    if not earlier:
        return Plan()
    if earlier.plan.from_bundle:
        return earlier.plan.model_copy(update={"user_model": "", "budget": Budget(), "cell_budget": Budget()})
    return earlier.plan


def _selection(request: RunRequest, chosen: Slice, tasks: Sequence[Task], earlier: Run | None) -> str:
    """Describe which tasks a run has, for people to read."""
    if request.tasks or request.only or (earlier and earlier.plan.fork):
        return some_of((task.id for task in tasks), 5)
    selection = earlier.plan.slice if earlier and not chosen.terms else str(chosen)
    if earlier and earlier.plan.settled:
        selection += f" (the {len(tasks)} that {earlier.id} ran before it settled)"
    return selection


def default_concurrency(machine: Machine, cells: Iterable[PlannedCell]) -> int:
    """Two cells a core, since agents mostly wait for their model, and no more than fit in memory."""
    heaviest = max(cell.memory_mb for cell in cells)
    return max(1, min(8, 2 * machine.cpus, int(machine.memory_mb * USABLE_MEMORY / heaviest)))


async def _run_to_copy(context: ServerContext, request: RunRequest) -> Run | None:
    if request.only and not request.like:
        raise InputError("only picks cells from an earlier run. Name that run in like.")
    if not request.like:
        return None

    earlier = await load_run(context.store, request.like)
    earlier.require_readable()
    if not earlier.plan.traits.runs_harnesses and not request.harnesses:
        raise InputError(
            f"{earlier.id} was not run by a harness here. Name the harnesses to run its tasks on."
        )
    return earlier


async def _cells_to_copy(context: ServerContext, earlier: Run) -> list[Cell]:
    """A comparison ran in random order. Its baseline is put first again, so that the copy has the same one."""
    cells = await load_cells(context.store, earlier.id)
    if sides := earlier.plan.sides:
        return sorted(cells, key=lambda cell: (cell.task, (cell.model, cell.harness) != sides.baseline))
    return cells


def _outlines_of_cells(tasks: list[Task], earlier: list[Cell], request: RunRequest) -> list[CellOutline]:
    tasks_by_id = {task.id: task for task in tasks}
    outlines: dict[tuple[str, str, str], CellOutline] = {}
    for cell in earlier:
        if cell.task in tasks_by_id and _is_wanted(cell, request.only):
            outlines[cell.task, cell.model, cell.harness] = CellOutline(
                tasks_by_id[cell.task], cell.model, cell.harness
            )
    return list(outlines.values())


def _is_wanted(cell: Cell, only: Only | None) -> bool:
    if not only or cell.status == "error":
        return True
    result = cell.automated if cell.score is None else cell.score
    return only == "failed" and result is not None and result < PASS


async def _pin(
    context: ServerContext, name: str, earlier: Run | None, notes: list[str], *, is_fork: bool
) -> HarnessChoice:
    """Resolve a harness. One copied from `earlier` keeps its code, and `notes` is told if that is now out of date.

    Variants are read again. So is a working folder for a fork, since a replay is there to test a change to it.
    """
    pinned = earlier.plan.harnesses.get(name) if earlier else None
    if not earlier or not pinned:
        return await resolve_harness(context, name)
    is_users_own = bool(pinned.source or pinned.settings.command)
    is_built_in = not (is_users_own or toolkit_of(pinned, context.store.blobs))
    if is_built_in or (is_fork and is_users_own and not pinned.commit):
        return await resolve_harness(context, name)

    if pinned.definitions:
        # They mean the same in any harness, and this one's table or branch may be gone.
        defined = {variant.name for variant in pinned.definitions}
        named = [written for written in name.split("+")[1:] if written.partition("@")[0] in defined]
        varied = await resolve_harness(context, "+".join(["builtin", *named]))
        pinned = pinned.model_copy(update={"definitions": varied.definitions})
    if not is_users_own:
        return pinned

    try:
        current = await resolve_harness(context, name)
    except InputError as error:
        notes.append(f"{name} runs the code that {earlier.id} stored, and cannot be read anew. {error}")
    else:
        if current.version != pinned.version:
            notes.append(
                f"{name} has changed since {earlier.id}, and this runs the code that it had then ({pinned.version}). "
                f"To run what it has now, name it in {'harness' if is_fork else 'harnesses'}."
            )
    table = context.settings.harnesses.get(pinned.name, HarnessSettings())
    settings = pinned.settings.model_copy(update=table.model_dump(include=_HOW_IT_IS_RUN))
    return pinned.model_copy(update={"settings": settings})


async def _cells(
    context: ServerContext,
    request: RunRequest,
    outlines: list[CellOutline],
    harnesses: dict[str, HarnessChoice],
    repeats: int,
) -> list[PlannedCell]:
    _check_size(request, outlines, repeats)

    settings = context.settings
    described = {name: adapter_of(choice, context.store.blobs) for name, choice in harnesses.items()}
    named_models = [model.strip() for model in request.models or ()]
    matrix: dict[tuple[str, str, str], PlannedCell] = {}
    for outline in outlines:
        default_model = settings.model if outline.model == NO_MODEL else outline.model
        for name in request.harnesses or [outline.harness]:
            harness, choice = described[name], harnesses[name]
            models = (named_models or [default_model]) if harness.needs_model else [NO_MODEL]
            memory_mb = harness.memory_with(choice.variants) + services_memory_mb(outline.task)
            for model in models:
                cell = PlannedCell(outline.task, model, choice.label, memory_mb=memory_mb)
                matrix[outline.task.id, model, choice.label] = cell

    if not all(cell.model for cell in matrix.values()):
        raise await _no_model_named(context)

    cells: list[PlannedCell] = []
    for repeat in range(1, repeats + 1):
        cells += [replace(cell, repeat=repeat) for cell in matrix.values()]
    return cells


def _check_size(request: RunRequest, outlines: list[CellOutline], repeats: int) -> None:
    task_count = len({outline.task.id for outline in outlines})
    model_count = len(request.models) if request.models else 1
    harness_count = len(request.harnesses) if request.harnesses else 1
    count = max(task_count * model_count * harness_count, len(outlines)) * repeats
    if count > MAX_CELLS:
        raise InputError(
            f"That is {count} cells, and a run may have {MAX_CELLS}. Split it into several runs."
        )


async def _no_model_named(context: ServerContext) -> InputError:
    used = dict.fromkeys(model for run in await load_runs(context.store) for model in run.plan.models)
    offer = " A name looks like dashscope/qwen3.7-plus or openai/NAME."
    if used:
        offer = f" Last used: {some_of(used, 5)}."
    return InputError(f"No model is named. Give models, or set PAWBENCH_MODEL.{offer}")


def stratified_sample(tasks: Sequence[Task], size: int, seed: int) -> list[Task]:
    """Choose tasks at even steps along a list that is sorted by their labels, and return them in their own order.

    Every task has the same chance, and each kind of task gets its share of the sample.
    """
    if size >= len(tasks):
        return list(tasks)

    generator = random.Random(seed)
    by_labels = sorted(generator.sample(list(tasks), len(tasks)), key=_stratum)
    start = generator.randrange(len(tasks))
    chosen = {by_labels[(start + number * len(tasks)) // size].id for number in range(size)}
    return [task for task in tasks if task.id in chosen]


def _stratum(task: Task) -> tuple[object, ...]:
    labels = task.labels
    return (
        labels.subset,
        labels.modality,
        labels.complexity,
        labels.source,
        labels.category,
        labels.capabilities,
    )


def in_paired_order(cells: Sequence[PlannedCell], seed: int) -> list[PlannedCell]:
    """Put the tasks in random order, and keep each one's cells together, also in random order."""
    by_task: dict[str, list[PlannedCell]] = {}
    for cell in cells:
        by_task.setdefault(cell.task.id, []).append(cell)

    generator = random.Random(seed)
    ordered: list[PlannedCell] = []
    for group in generator.sample(list(by_task.values()), len(by_task)):
        ordered += generator.sample(group, len(group))
    return ordered
