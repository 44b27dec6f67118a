"""A whole matrix through the tools, with its worker killed again and again."""

import pytest

from tests.support.matrix import expected_score, start_matrix
from tests.support.workers import containers, kill_worker, query

KILLS = 5


@pytest.fixture
def environment(environment):
    return environment | {"PAWBENCH_LEASE_SECONDS": "8"}


@pytest.mark.parametrize(
    ("backend", "task_count"),
    [
        pytest.param("docker", 3, marks=pytest.mark.slow),
        pytest.param("bubblewrap", 150, marks=pytest.mark.real("PAWBENCH_TEST_FULL_MATRIX")),
    ],
    indirect=["backend"],
)
async def test_every_cell_has_exactly_one_result_and_no_sandbox_is_left(
    mcp, model, environment, home, backend, task_count
):
    total = 27 * task_count
    run_id = await start_matrix(mcp, model, task_count)
    for kill in range(1, KILLS + 1):
        while (await mcp.call("get_run", run_id=run_id, wait_seconds=0.5))["counts"][
            "scored"
        ] < kill * total // (KILLS + 3):
            pass
        await kill_worker(mcp, run_id)
        await mcp.call("resume_run", run_id=run_id)

    run = await mcp.ended(run_id)
    cells = await mcp.cells(run)

    assert (run["status"], run["counts"]["scored"]) == ("finished", total)
    assert len({(cell["task"], cell["model"], cell["harness"]) for cell in cells}) == total
    assert all(cell["score"] == expected_score(cell["model"], cell["task"]) for cell in cells)
    assert query(home, "SELECT count(*), count(DISTINCT cell_id) FROM grades") == [(total, total)]
    assert len(model.requests) <= 2 * (
        total + KILLS * 4
    )  # Only the agents at work during a kill are run again.
    assert backend != "docker" or containers(environment) == []
