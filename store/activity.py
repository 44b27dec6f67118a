"""How far the runs are. The viewer asks this most often, so it reads indexes, and no cell's row or trace."""

import hashlib
import json
import time
from collections import defaultdict
from collections.abc import Sequence

from pawbench_mcp.store.database import Store, json_list
from pawbench_mcp.store.lifecycle import START_SECONDS
from pawbench_mcp.store.records import UNDER_WAY, Run


async def count_cells(store: Store, runs: Sequence[Run]) -> dict[str, dict[str, int]]:
    """Count each run's cells by status."""
    rows = await store.rows(
        """SELECT run_id, status, count(*) FROM cells WHERE run_id IN (SELECT value FROM json_each(?))
           GROUP BY run_id, status""",
        [json_list(run.id for run in runs)],
    )
    counts = defaultdict[str, dict[str, int]](dict)
    for run_id, status, count in rows:
        counts[run_id][status] = count
    return counts


async def is_busy(store: Store) -> bool:
    """Tell whether any run is under way, and not held by a worker that has stopped answering."""
    found = await store.rows(
        "SELECT 1 FROM runs WHERE status IN (?, ?) AND coalesce(leased_until, created_at + ?) >= ? LIMIT 1",
        [*UNDER_WAY, START_SECONDS, time.time()],
    )
    return bool(found)


async def revision(store: Store) -> str:
    """Return a value that changes whenever a result or a run's state does. Finished runs' cells are not read."""
    [marks] = await store.rows(
        """SELECT (SELECT max(number) FROM grades), (SELECT max(number) FROM reviews),
                  (SELECT max(ended_at) FROM runs),
                  (SELECT group_concat(name || version) FROM suites),
                  (SELECT group_concat(id || status || coalesce(leased_until < strftime('%s'), '')) FROM runs)"""
    )
    under_way = await store.rows(
        """SELECT run_id, status, count(*) FROM cells
           WHERE run_id IN (SELECT id FROM runs WHERE status IN (?, ?)) GROUP BY run_id, status""",
        UNDER_WAY,
    )
    state = json.dumps([list(marks), *map(list, under_way)])
    return hashlib.sha256(state.encode()).hexdigest()[:16]
