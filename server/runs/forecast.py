"""What a drafted run will need and cost, and what the caller should know before it starts."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean

from ...sandbox.apps.browser.installation import find_chromium
from ...sandbox.apps.running import BROWSER
from ...sandbox.episode.preflight import obstacles
from ...sandbox.runtime.containers import RUNTIME
from ...sandbox.runtime.sandboxes import Sandboxes
from ...store.cells import Precedent, load_precedents
from ...tasks.common.errors import InputError, some_of
from ...tasks.common.frozen import Frozen
from ...tasks.model import Runtime, Task
from ..core.context import ServerContext
from ..core.models import find_judge, find_model
from .planning import Draft
from .preflight import readiness_warnings


class Estimate(Frozen):
    """From earlier cells of the same model and harness. Null unless every pair in the run has some."""

    seconds: float | None
    cost_usd: float | None
    cells_with_precedent: int


async def estimate(context: ServerContext, draft: Draft) -> Estimate:
    """A cell is expected to go as its task did before, or else as its model and harness do on average."""
    earlier = defaultdict[tuple[str, ...], list[Precedent]](list)
    for precedent in await load_precedents(context.store, draft.suite.name):
        earlier[precedent.model, precedent.harness].append(precedent)
        earlier[precedent.model, precedent.harness, precedent.task].append(precedent)

    seconds = {key: fmean(one.seconds for one in group) for key, group in earlier.items()}
    costs = {
        key: fmean(one.cost_usd or 0 for one in group)
        for key, group in earlier.items()
        if all(one.cost_usd is not None for one in group)
    }
    keys = [
        exact if (exact := (cell.model, cell.harness, cell.task.id)) in earlier else exact[:2]
        for cell in draft.cells
    ]

    lanes = min(draft.plan.concurrency, len(keys))
    return Estimate(
        seconds=round(sum(seconds[key] for key in keys) / lanes, 1) if seconds.keys() >= set(keys) else None,
        cost_usd=round(sum(costs[key] for key in keys), 6) if costs.keys() >= set(keys) else None,
        cells_with_precedent=sum(key in earlier for key in keys),
    )


async def to_install(context: ServerContext, draft: Draft) -> list[str]:
    """What the run installs by itself. Raises InputError for what the user has to."""
    await _check_browser(context, draft)

    names = {"stock": "the stock image", "full": "the task environment"}
    runtimes: set[Runtime] = {task.runtime for task in draft.tasks if not task.container}
    missing = [names[runtime] for runtime in runtimes if not await draft.sandboxes.has_environment(runtime)]
    missing += await _own_images(draft.tasks, draft.sandboxes)

    for choice in draft.plan.harnesses.values():
        if (toolkit := choice.toolkit(context.store.blobs)) and not await draft.sandboxes.has_installed(
            toolkit
        ):
            missing.append(str(toolkit))
    return list(dict.fromkeys(missing))


async def _own_images(tasks: Iterable[Task], sandboxes: Sandboxes) -> list[str]:
    containers = {
        task.id: task.container
        for task in tasks
        if task.container and not obstacles(task, sandboxes.settings)
    }
    unbuilt = [
        name
        for name, one in containers.items()
        if not await sandboxes.backend.has_own_image(one, sandboxes.blobs)
    ]
    missing = [f"the images of {some_of(unbuilt, 5)}"] if unbuilt else []
    return [*missing, str(RUNTIME)] if containers and not await sandboxes.has_installed(RUNTIME) else missing


async def _check_browser(context: ServerContext, draft: Draft) -> None:
    browsing = [cell for cell in draft.cells if BROWSER in draft.plan.harnesses[cell.harness].variants]
    if without_apps := dict.fromkeys(cell.task.id for cell in browsing if not cell.task.apps):
        raise InputError(
            f"{browsing[0].harness} needs mail and calendar apps to open, and these tasks have none: "
            f"{some_of(without_apps, 5)}. Leave out +{BROWSER}, or choose a suite such as assistant."
        )
    if browsing and not context.settings.ray_address:  # With Ray, other machines run the browser.
        await find_chromium()


def warnings(context: ServerContext, draft: Draft) -> list[str]:
    plan, tasks, settings = draft.plan, draft.tasks, context.settings
    judged = [task.id for task in tasks if task.needs_judge]
    found = readiness_warnings(tasks, settings)

    if judged and not plan.judge:
        found.append(
            f"No judge is set, and {len(judged)} of the {len(tasks)} tasks need one. Their cells will be needs_judge "
            "and the run will have no score. Set JUDGE_MODEL or give judge; regrade_run can do so afterwards."
        )

    models = [find_model(name, settings) for name in plan.models]
    paid = [*models, find_judge(plan.judge, settings)] if judged and plan.judge else models
    unpriced = dict.fromkeys(model.model for model in paid if not model.is_priced)
    if unpriced and (plan.budget.usd is not None or plan.cell_budget.usd is not None):
        found.append(
            f"The dollar limit cannot be kept: no price is known for {some_of(unpriced)}. "
            "Give prices in config.toml, or set a limit in tokens."
        )

    if incomplete := [task.id for task in tasks if task.missing_files]:
        found.append(f"The suite lacks files that these tasks declare: {some_of(incomplete)}.")
    if any(choice.harness(context.store.blobs).uses_solution for choice in plan.harnesses.values()) and (
        unsolved := [task.id for task in tasks if not task.solution]
    ):
        found.append(
            f"These tasks have no reference solution, so oracle's cells will be errors: {some_of(unsolved, 5)}."
        )
    if cramped := dict.fromkeys(
        cell.task.id
        for cell in draft.cells
        if cell.task.container and cell.memory_mb > (cell.task.container.memory_mb or cell.memory_mb)
    ):
        found.append(
            f"These tasks allow less memory than the harness itself tends to need: {some_of(cramped, 5)}."
        )
    if plan.concurrency > settings.max_concurrency and not settings.ray_address:
        found.append(
            f"PAWBENCH_MAX_CONCURRENCY holds this machine to {settings.max_concurrency} cells at a time."
        )
    if plan.sandbox == "local" and plan.models:
        found.append(
            "The local sandbox isolates nothing: the agent can read your files and keys, and has the network."
        )
    return found
