"""The page's queries about runs."""

from pydantic import NonNegativeInt

from pawbench_mcp.server.analysis.selection import run_ids_in
from pawbench_mcp.server.api.runs.status import find_runs, report_on
from pawbench_mcp.server.core.context import ServerContext
from pawbench_mcp.store.records import UNDER_WAY, Run
from pawbench_mcp.store.runs import count_cells, is_busy, load_run, load_runs, revision
from pawbench_mcp.tasks.common.json_values import Json

PAGE_RUNS = 20
MAX_RUNS_FOLLOWED = 5


class RunQueries:
    def __init__(self, context: ServerContext) -> None:
        self._context = context

    async def pulse(self) -> Json:
        store = self._context.store
        return {"revision": await revision(store), "is_busy": await is_busy(store)}

    async def runs(self, search: str = "", offset: NonNegativeInt = 0) -> Json:
        """List a page of runs. Their scores take longer, so the page asks for them afterwards."""
        stored = await load_runs(self._context.store)
        matching = await find_runs(self._context, search)
        page = matching[offset : offset + PAGE_RUNS]
        counts = await count_cells(self._context.store, page)
        return {
            "runs": [_line(run, counts[run.id]) for run in page],
            "total": len(matching),
            "page_size": PAGE_RUNS,
            "suites": sorted({run.suite for run in stored if run.plan.traits.is_ranked}),
        }

    async def reports(self, runs: str) -> Json:
        """Give what `get_run` gives, for run ids with commas between them."""
        named = [await load_run(self._context.store, run_id) for run_id in run_ids_in(runs)[:PAGE_RUNS]]
        return await self._report_on(named)

    async def activity(self, suite: str = "", runs: str = "") -> Json:
        """Report on the runs that a results screen follows: the one that it shows, or else those under way."""
        run_ids = run_ids_in(runs)
        if len(run_ids) == 1:
            return await self.reports(runs)

        followed: list[Run] = []
        for run in await load_runs(self._context.store):
            is_shown = run.id in run_ids if run_ids else run.suite == suite
            if is_shown and run.status in UNDER_WAY:
                followed.append(run)
        return await self._report_on(followed[:MAX_RUNS_FOLLOWED])

    async def _report_on(self, runs: list[Run]) -> Json:
        return {"runs": [(await report_on(self._context, run)).model_dump(mode="json") for run in runs]}


def _line(run: Run, counts: dict[str, int]) -> Json:
    return {
        "run_id": run.id,
        "label": run.label,
        "suite": run.suite,
        "kind": run.plan.kind,
        "models": list(run.plan.models),
        "harnesses": list(run.plan.harnesses),
        "created_at": run.created_at.isoformat(),
        "status": run.status,
        "counts": counts,
        "cost_usd": run.usage.cost_usd,
    }
