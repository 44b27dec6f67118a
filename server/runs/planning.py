"""From what a caller asks for to a plan and its cells. Whatever can be refused is refused here, before any cost."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec

from anyio import to_thread

from ...grading.scoring import PASS
from ...sandbox.harnesses.choice import HarnessChoice, choose_harness
from ...sandbox.runtime.backends.base import USABLE_MEMORY, Machine
from ...sandbox.runtime.sandboxes import Sandboxes
from ...store.cells import load_cells
from ...store.records import NO_MODEL, Cell, Plan, Run
from ...store.runs import PlannedCell, load_run, load_runs
from ...tasks.common.errors import InputError, some_of
from ...tasks.model import Suite, Task
from ...tasks.slices import Slice
from ...tasks.sources import BUNDLED
from ..core.context import ServerContext
from ..core.isolation import choose_sandboxes
from ..core.models import find_judge, find_model
from ..core.suites import find_suite, select_tasks
from .preflight import require_ready
from .request import RunRequest

MAX_CELLS = 100_000


@dataclass(frozen=True)
class Draft:
    suite: Suite
    plan: Plan
    tasks: list[Task]
    cells: list[PlannedCell]
    sandboxes: Sandboxes


@dataclass(frozen=True)
class _Seed:
    """A task, with the model and harness that it had in the run being copied."""

    task: Task
    model: str = NO_MODEL
    harness: str = "builtin"


async def draft_run(context: ServerContext, request: RunRequest) -> Draft:
    """Raises InputError."""
    if context.settings.ray_address and not find_spec("ray"):
        raise InputError(
            "PAWBENCH_RAY_ADDRESS is set, but Ray is not installed. Install this package's extra 'ray'."
        )

    earlier = await _run_to_copy(context, request)
    inherited = earlier.plan if earlier else Plan()
    suite = await find_suite(context, request.suite or (earlier.suite if earlier else ""))
    chosen, tasks = select_tasks(suite, request.slice, request.tasks)

    seeds = (
        _seeds(tasks, await load_cells(context.store, earlier.id), request)
        if earlier
        else list(map(_Seed, tasks))
    )
    if not seeds:
        narrowed = f" and has a cell in {request.like} that fits" if earlier else ""
        raise InputError(
            f"No task of {suite.name} is in the slice '{chosen}'{narrowed}. list_slices shows the slices."
        )

    names = request.harnesses or dict.fromkeys(seed.harness for seed in seeds)
    harnesses = {name: await _pin(context, name, None if request.harnesses else earlier) for name in names}
    repeats = request.repeats or inherited.repeats
    cells = await _cells(context, request, seeds, harnesses, repeats)

    judge = request.judge or inherited.judge or context.settings.judge_model
    planned = list({cell.task.id: cell.task for cell in cells}.values())
    if judge and any(task.takes_judge for task in planned):
        find_judge(judge, context.settings)
    await require_ready(planned, judge, context.settings)

    models = tuple(dict.fromkeys(cell.model for cell in cells if cell.model != NO_MODEL))
    sandboxes = await choose_sandboxes(
        context, is_our_own_code=suite.name in BUNDLED and not models, tasks=planned
    )
    plan = Plan(
        slice=_selection(request, chosen, planned, earlier),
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
    )
    return Draft(suite, plan, planned, cells, sandboxes)


def _selection(request: RunRequest, chosen: Slice, tasks: Sequence[Task], earlier: Run | None) -> str:
    """Which tasks a run has, for people."""
    if request.tasks or request.only:
        return some_of((task.id for task in tasks), 5)
    return earlier.plan.slice if earlier and not chosen.terms else str(chosen)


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


def _seeds(tasks: list[Task], earlier: list[Cell], request: RunRequest) -> list[_Seed]:
    def is_wanted(cell: Cell) -> bool:
        result = cell.automated if cell.score is None else cell.score
        has_failed = result is not None and result < PASS
        return not request.only or cell.status == "error" or (request.only == "failed" and has_failed)

    by_id = {task.id: task for task in tasks}
    found = dict.fromkeys((cell.task, cell.model, cell.harness) for cell in earlier if is_wanted(cell))
    return [_Seed(by_id[task], model, harness) for task, model, harness in found if task in by_id]


async def _pin(context: ServerContext, name: str, earlier: Run | None) -> HarnessChoice:
    """A harness that is carried over keeps its published version. The user's own files are read afresh."""
    pinned = earlier.plan.harnesses.get(name) if earlier else None
    if pinned and not (pinned.source or pinned.settings.command) and pinned.toolkit(context.store.blobs):
        return pinned
    return await to_thread.run_sync(choose_harness, name, context.settings.harnesses, context.store.blobs)


async def _cells(
    context: ServerContext,
    request: RunRequest,
    seeds: list[_Seed],
    harnesses: dict[str, HarnessChoice],
    repeats: int,
) -> list[PlannedCell]:
    most = (
        len({seed.task.id for seed in seeds}) * max(1, len(request.models)) * max(1, len(request.harnesses))
    )
    if (count := max(most, len(seeds)) * repeats) > MAX_CELLS:
        raise InputError(
            f"That is {count} cells, and a run may have {MAX_CELLS}. Split it into several runs."
        )

    settings = context.settings
    described = {name: choice.harness(context.store.blobs) for name, choice in harnesses.items()}
    named_models = [model.strip() for model in request.models]
    matrix: dict[tuple[str, str, str], PlannedCell] = {}

    for seed in seeds:
        for name in request.harnesses or [seed.harness]:
            harness, label = described[name], harnesses[name].label
            models = named_models or [settings.model if seed.model == NO_MODEL else seed.model]
            for model in models if harness.needs_model else [NO_MODEL]:
                matrix[seed.task.id, model, label] = PlannedCell(
                    seed.task, model, label, memory_mb=harness.memory_with(harnesses[name].variants)
                )

    for model in {cell.model for cell in matrix.values()} - {NO_MODEL}:
        if not model:
            raise await _no_model_named(context)
        find_model(model, settings)
    return [replace(cell, repeat=repeat) for repeat in range(1, repeats + 1) for cell in matrix.values()]


async def _no_model_named(context: ServerContext) -> InputError:
    used = dict.fromkeys(model for run in await load_runs(context.store) for model in run.plan.models)
    offer = (
        f" Last used: {some_of(used, 5)}."
        if used
        else " A name looks like dashscope/qwen3.6-plus or openai/NAME."
    )
    return InputError(f"No model is named. Give models, or set PAWBENCH_MODEL.{offer}")
