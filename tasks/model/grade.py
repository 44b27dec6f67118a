"""A grade: a cell's score, and the checks and the verdict that it came from."""

from statistics import fmean
from typing import Literal

from pawbench_mcp.tasks.model import Frozen
from pawbench_mcp.tasks.model.failure import Failure
from pawbench_mcp.tasks.model.files import FileVersion, TreeRef
from pawbench_mcp.tasks.model.usage import Usage

TOTAL = "overall_score"
"""The score itself, if `grade(**kwargs)` returns it. In PawBench's form of `grade` it is a check like any other."""

TOTAL_RULE = f"the {TOTAL} that the checks return"


class Verdict(Frozen):
    """What a judge or a reviewer said of the work."""

    total: float
    scores: dict[str, float] = {}
    notes: str = ""


class Grade(Frozen):
    status: Literal["scored", "needs_judge", "error"]
    task_hash: str
    score: float | None = None
    ungated_score: float | None = None
    automated: float | None = None
    checks: dict[str, float] = {}
    reasons: dict[str, str] = {}
    """Why a check came out as it did, where the checks say."""
    verdict: Verdict | None = None
    judge_model: str | None = None
    judge_prompt_version: str | None = None
    error: Failure | None = None
    usage: Usage = Usage()
    records: TreeRef = ""
    """The tree that holds the checks' output, the documents' previews, the judge's input and its raw replies."""
    warnings: tuple[str, ...] = ()
    """Reasons to doubt the score, such as a file that the judge could not be shown."""
    automated_rule: str = ""
    """How the automated score follows from the checks, if not in the usual way for its kind of task."""
    harbor_score: float | None = None
    """What Harbor would report, where that differs."""
    crash: str = ""
    """How the checks failed, if the agent's work broke them and so got 0."""
    imported_from: tuple[FileVersion, ...] = ()
    """In an imported trial or an updated result, the versions of its file, oldest first. The last gave this grade."""

    @property
    def crash_or_error(self) -> str:
        return self.error.message if self.error else self.crash

    @property
    def rule(self) -> str:
        """`automated_rule`, which grades from 0.2.0 lack. There, only a total gives another score than the mean."""
        is_total = self.checks.get(TOTAL, -1) == self.automated != fmean(self.checks.values())
        return self.automated_rule or (TOTAL_RULE if is_total else "")
