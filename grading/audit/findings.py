"""The kinds of defect that an audit reports. docs/suites.md explains each."""

from typing import Literal

from pawbench_mcp.tasks.model import Frozen

AuditKind = Literal[
    "missing_asset",
    "answer_key_staged",
    "answer_leaked",
    "idle_score",
    "gameable",
    "imports_the_work",
    "grader_crash",
    "fragile_checks",
    "needs_network",
    "oracle_fails",
    "wrong_solution_passes",
    "duplicate_id",
    "unsupported",
]


class AuditFinding(Frozen):
    task: str
    kind: AuditKind
    detail: str
