"""Starting, cancelling and resuming runs."""

import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence

import anyio

from ..sandbox.gateway.spending import Budget
from ..store import lifecycle
from ..store.records import UNDER_WAY, Plan, Run
from ..store.runs import PlannedCell, create_run, load_run
from ..tasks.errors import InputError
from ..tasks.model import Task
from .bench import Bench
from .models import find_judge, find_model
from .run_reports import RunReport, report_on


async def launch(bench: Bench, suite: str, label: str, plan: Plan, cells: Sequence[PlannedCell]) -> str:
    """Store a run, start its worker, and return its id."""
    run_id = ""
    with anyio.CancelScope(shield=True):  # A caller that hangs up now must not leave a run without a worker.
        run_id = await create_run(bench.store, suite, label, plan, cells)
        await _start_worker(bench, run_id, plan)
    return run_id


async def cancel(bench: Bench, run_id: str) -> RunReport:
    await lifecycle.cancel(bench.store, (await load_run(bench.store, run_id)).id)
    return await report_on(bench, await load_run(bench.store, run_id))


async def resume(bench: Bench, run_id: str, budget: Budget, judge: str = "") -> None:
    """Run what is unfinished, with this judge and these limits where any are given."""
    run = await load_run(bench.store, run_id)
    if run.status not in (*UNDER_WAY, "finished"):
        await restart(bench, run, budget, judge or run.plan.judge, {})


async def restart(bench: Bench, run: Run, budget: Budget, judge: str, regrade: Mapping[str, Task]) -> None:
    """The new worker gets this server's keys, so those are checked first."""
    plan = run.plan.model_copy(update={"budget": budget.or_else(run.plan.budget), "judge": judge})
    if plan.budget.is_spent(run.usage):
        spent = f"${run.usage.priced_usd:.4f} and {run.usage.tokens} tokens"
        raise InputError(f"{run.id} has spent its budget: {spent}. Give a higher max_cost_usd or max_tokens.")

    for model in () if regrade else plan.models:
        find_model(model, bench.settings)
    if plan.judge:
        find_judge(plan.judge, bench.settings)
    await _start_worker(bench, run.id, plan, regrade)


async def _start_worker(
    bench: Bench, run_id: str, plan: Plan, regrade: Mapping[str, Task] | None = None
) -> None:
    """In a session of its own, so that it outlives this server and the host that kills our process group."""
    settings = bench.settings
    log_file = settings.home / "logs" / f"{run_id}.log"
    log_file.parent.mkdir(exist_ok=True)
    lease = await lifecycle.hand_over(bench.store, run_id, plan, regrade)
    if not lease and regrade:
        raise InputError(f"{run_id} is under way. Wait for it with get_run, or stop it with cancel_run.")
    if not lease:  # Another server was quicker.
        return

    with log_file.open("ab") as log:
        worker = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.worker", run_id, lease],
            env=settings.environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    threading.Thread(target=worker.wait, daemon=True).start()  # Else it would linger as a zombie.
