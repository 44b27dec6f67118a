"""Diagnosis of a real model's traces.

`smollm3.zip` is a bundle of two runs of HuggingFaceTB/SmolLM3-3B, quantised to Q4_0, on ten very easy tasks.
One is in `builtin` and one in pi, each with replies of at most 300 tokens.
"""

from pathlib import Path

import pytest

BUNDLE = Path(__file__).with_name("smollm3.zip")
CAUSES = {
    ("builtin", "append-item"): "wrote_without_reading",
    ("builtin", "copy-file"): "wrote_without_reading",
    ("builtin", "count-lines"): "wrote_before_result",
    ("builtin", "find-code"): "wrote_before_result",
    ("builtin", "sort-names"): "wrote_before_result",
    ("builtin", "fix-value"): "tool_call_as_text",
    ("builtin", "rename-file"): "gave_up",
    ("builtin", "write-json"): "empty_reply",
    ("pi", "count-lines"): "tool_call_as_text",
    ("pi", "find-code"): "tool_call_as_text",
    ("pi", "sort-names"): "tool_call_as_text",
    ("pi", "fix-value"): "only_described",
    ("pi", "rename-file"): "only_described",
    ("pi", "write-json"): "claimed_file_absent",
}
"""Model-labelled. The one other failure is a wrong awk program."""


@pytest.mark.slow
async def test_each_failure_has_its_cause_or_a_lead_and_passing_cells_have_no_findings(mcp):
    await mcp.call("import_results", path=str(BUNDLE))
    passed, kinds_by_cell = [], {}
    for run in (await mcp.call("list_runs"))["runs"]:
        for listed in (await mcp.call("list_cells", run_id=run["run_id"]))["cells"]:
            cell = await mcp.call("get_cell", cell_id=listed["cell_id"])
            kinds = kinds_by_cell[cell["harness"], cell["task"]] = [
                finding["kind"] for finding in cell["findings"]
            ]
            if cell["score"] == 1:
                passed.append(kinds)
    [unexplained] = (await mcp.call("diagnose", run_ids=["run-1", "run-2"]))["unexplained"]

    assert passed == [[]] * 5
    for cell, cause in CAUSES.items():
        assert cause in kinds_by_cell[cell], cell
        assert ("tool_call_as_text" in kinds_by_cell[cell]) == (cause == "tool_call_as_text"), cell
    assert kinds_by_cell["builtin", "write-json"] == ["empty_reply"]
    assert (unexplained["cell_id"], unexplained["passing_cell"]) == (
        "run-2.sum-numbers.1",
        "run-1.sum-numbers.1",
    )
    assert unexplained["fork_step"] is None  # A bundle's agents never run here.
