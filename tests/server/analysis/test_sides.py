"""Reading how a side of a comparison is named."""

import pytest

from pawbench_mcp.server.analysis.sides import keys_in


@pytest.mark.parametrize(
    ("side", "keys"),
    [
        ("harness=codex, run-3", {"harness", "run"}),
        ("Run_id = run-3", {"run"}),
        ("run-3.sum.1", {"run"}),
        ("model=openai/dry-run-2", {"model"}),
        ("codex", set()),
    ],
)
def test_a_side_names_a_run_wherever_it_stands_and_not_by_part_of_a_name(side, keys):
    assert keys_in(side) == keys
