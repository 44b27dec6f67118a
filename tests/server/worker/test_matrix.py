"""A small matrix through the tools, with its worker killed again and again. benchmarks/scale.py has the full one."""

import pytest

from tests.support.marks import on
from tests.support.matrix import assert_one_right_result_each, kill_and_resume, start_matrix
from tests.support.workers import containers


@pytest.fixture
def environment(environment):
    return environment | {"PAWBENCH_LEASE_SECONDS": "8"}


@pytest.mark.slow
@on("docker")
async def test_every_cell_has_exactly_one_result_and_no_sandbox_is_left(mcp, model, environment):
    run_id = await start_matrix(mcp, model, task_count=3)
    await kill_and_resume(mcp, run_id, every=10)

    await assert_one_right_result_each(mcp, model, await mcp.ended(run_id), total=81)
    assert containers(environment) == []
