"""What a drafted run will have to install, and how much time and money it is likely to take."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean

from pawbench_mcp.sandbox.episode.preflight import obstacles
from pawbench_mcp.sandbox.harnesses.choice import toolkit_of
from pawbench_mcp.sandbox.runtime.containers import RUNTIME
from pawbench_mcp.sandbox.runtime.sandboxes import Sandboxes
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.server.runs.draft import Draft
from pawbench_mcp.store.cells import Precedent, load_precedents
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.task import Runtime, Task


class Estimate(Frozen):
    """From earlier cells of the same model and harness. Null unless every pair in the run has some."""

    seconds: float | None
    cost_usd: float | None
    cells_with_precedent: int


async def estimate(context: ServerContext, draft: Draft) -> Estimate:
    """Expect each cell to go as its task did before with the same model and harness, or else as their average."""
    earlier = defaultdict[tuple[str, ...], list[Precedent]](list)
    for precedent in await load_precedents(context.store, draft.suite.name):
        earlier[precedent.model, precedent.harness].append(precedent)
        earlier[precedent.model, precedent.harness, precedent.task].append(precedent)
    averages = {key: _average(group) for key, group in earlier.items()}

    expected: list[tuple[float, float | None]] = []
    for cell in draft.cells:
        pair = (cell.model, cell.harness)
        if average := averages.get((*pair, cell.task.id)) or averages.get(pair):
            expected.append(average)
    if len(expected) < len(draft.cells):
        return Estimate(seconds=None, cost_usd=None, cells_with_precedent=len(expected))

    at_a_time = min(draft.plan.concurrency, len(expected))
    costs = [cost for _, cost in expected if cost is not None]
    return Estimate(
        seconds=round(sum(seconds for seconds, _ in expected) / at_a_time, 1),
        cost_usd=round(sum(costs), 6) if len(costs) == len(expected) else None,
        cells_with_precedent=len(expected),
    )


def _average(precedents: list[Precedent]) -> tuple[float, float | None]:
    """The mean seconds and the mean cost. One unknown cost makes the mean unknown."""
    seconds = fmean(precedent.seconds for precedent in precedents)
    costs = [precedent.cost_usd for precedent in precedents if precedent.cost_usd is not None]
    return seconds, fmean(costs) if len(costs) == len(precedents) else None


async def to_install(context: ServerContext, draft: Draft) -> list[str]:
    """The images and harnesses that the run will install before its first cells."""
    sandboxes = draft.sandboxes
    missing: list[str] = []
    runtimes: set[Runtime] = {task.runtime for task in draft.tasks if not task.kind.has_own_image}
    for runtime in runtimes:
        if not await sandboxes.has_environment(runtime):
            missing.append("the stock image" if runtime == "stock" else "the task environment")

    missing += await _own_images(draft.tasks, sandboxes)

    for choice in draft.plan.harnesses.values():
        toolkit = toolkit_of(choice, context.store.blobs)
        if toolkit and not await sandboxes.has_installed(toolkit):
            missing.append(str(toolkit))
    return list(dict.fromkeys(missing))


async def _own_images(tasks: Iterable[Task], sandboxes: Sandboxes) -> list[str]:
    needs_runtime = False
    unbuilt: list[str] = []
    for task in tasks:
        if task.container and not obstacles(task, sandboxes.settings):
            needs_runtime = True
            if not await sandboxes.backend.has_own_image(task.container, sandboxes.blobs):
                unbuilt.append(task.id)

    missing = [f"the images of {some_of(unbuilt, 5)}"] if unbuilt else []
    if needs_runtime and not await sandboxes.has_installed(RUNTIME):
        missing.append(str(RUNTIME))
    return missing
