"""The MCP tools, in the order in which they are listed. Each has hints that tell a host which calls to ask about."""

from typing import Annotated, Literal

from mcp.types import ToolAnnotations
from pydantic import Field

from pawbench_mcp.server.api import (
    analysis,
    artifacts,
    attempts,
    audits,
    cells,
    exchange,
    harness_checks,
    own_tasks,
    reviews,
    setup,
    studies,
    suites,
    traces,
    variants,
)
from pawbench_mcp.server.api.operation import Label, Operation
from pawbench_mcp.server.api.runs import control, forking, start, status
from pawbench_mcp.server.mcp.adapter import as_tool
from pawbench_mcp.server.mcp.viewer_app import open_viewer
from pawbench_mcp.tasks.model.options import Unset

# A model can be careless with numbers, so tools take less than commands do.
_FiniteDollars = Annotated[float, Field(gt=0, allow_inf_nan=False)] | Unset
_LOWER_LIMITS = {
    "concurrency": Annotated[int, Field(ge=1, le=1024)] | Unset,
    "timeout_multiplier": Annotated[float, Field(gt=0, le=100)] | Unset,
    "max_cost_usd": _FiniteDollars,
    "max_cell_cost_usd": _FiniteDollars,
    "label": Label,
}


def _hints(
    effect: Literal["reads", "adds", "destroys"], *, repeatable: bool = False, reaches_out: bool = False
) -> ToolAnnotations:
    return ToolAnnotations(
        read_only_hint=effect == "reads",
        destructive_hint=effect == "destroys",
        idempotent_hint=repeatable or effect == "reads",
        open_world_hint=reaches_out,
    )


_READS = _hints("reads")
_SPENDS = _hints("adds", reaches_out=True)
"""It may call a model, or pull or build an image."""

TOOLS: list[tuple[Operation, ToolAnnotations]] = [
    (as_tool(setup.describe_setup), _READS),
    # It replaces a suite of the same name.
    (as_tool(suites.add_suite), _hints("destroys", repeatable=True, reaches_out=True)),
    (as_tool(own_tasks.add_task), _hints("destroys", reaches_out=True)),  # It can replace a task.
    # Hosts run a read-only tool without asking, and this one builds images and runs the suite's code.
    (as_tool(audits.audit_suite), _hints("adds", repeatable=True, reaches_out=True)),
    (as_tool(suites.list_slices), _READS),
    (as_tool(suites.list_tasks), _READS),
    (as_tool(suites.get_task), _READS),
    (as_tool(start.start_run, lower_limits=_LOWER_LIMITS), _SPENDS),
    (as_tool(status.get_run), _READS),
    (as_tool(status.list_runs), _READS),
    (as_tool(control.cancel_run), _hints("destroys", repeatable=True)),
    (
        as_tool(control.resume_run, lower_limits=_LOWER_LIMITS),
        _hints("adds", repeatable=True, reaches_out=True),
    ),
    (as_tool(control.regrade_run, lower_limits=_LOWER_LIMITS), _SPENDS),
    (as_tool(control.delete_run), _hints("destroys")),
    (as_tool(variants.add_variant), _hints("adds", repeatable=True, reaches_out=True)),
    (as_tool(forking.fork_cell), _SPENDS),
    (as_tool(harness_checks.check_harness), _hints("adds", reaches_out=True)),  # It may install a harness.
    (as_tool(cells.list_cells), _READS),
    (as_tool(cells.get_cell), _READS),
    (as_tool(traces.get_trace), _READS),
    (as_tool(artifacts.get_artifact, has_schema=False), _READS),
    (as_tool(attempts.start_attempt), _SPENDS),
    (as_tool(attempts.run_in_attempt), _SPENDS),
    (as_tool(attempts.submit_attempt), _SPENDS),
    (as_tool(attempts.grade_output), _SPENDS),
    (as_tool(reviews.get_judge_request, has_schema=False), _READS),
    (as_tool(reviews.review_cell), _hints("adds")),
    (as_tool(analysis.get_leaderboard, has_schema=False), _READS),
    (as_tool(analysis.compare, has_schema=False), _READS),
    (as_tool(analysis.diagnose, has_schema=False), _READS),
    (as_tool(analysis.search_traces, has_schema=False), _READS),
    (as_tool(studies.get_study, has_schema=False), _READS),
    (as_tool(studies.add_note), _hints("adds", repeatable=True)),
    (as_tool(exchange.import_results), _hints("adds", repeatable=True)),
    (as_tool(exchange.export_results), _hints("adds", repeatable=True)),
    (open_viewer, _READS),
]
