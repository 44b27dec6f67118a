"""PawBench's rule for one cell's score."""

from dataclasses import dataclass

from pawbench_mcp.tasks.model.task import Checker, GradingType, Task, Weights

GATE = 0.75
"""Below this automated score the judge's part counts as 0, so that fine prose cannot rescue failed work."""

PASS = 1 - 1e-9
"""A pass is a score of 1, with a tolerance for floating-point error."""

_USUAL_RULES: dict[Checker, str] = {
    "grade": "the mean of the checks",
    "tests": "full marks if every test that counts passes",
    "graders": "the weighted share of the graders that pass",
    "trigger": "full marks if the skill is opened when it should be, and only then",
}


@dataclass(frozen=True)
class Score:
    value: float
    ungated: float


def combine(grading: GradingType, weights: Weights, automated: float, judge: float) -> Score:
    """Combine the automated score and the judge's total, as the task's grading type says."""
    if grading == "automated":
        return Score(automated, automated)
    if grading == "llm_judge":
        return Score(judge, judge)

    def weighted(judge_part: float) -> float:
        total = weights.automated * automated + weights.llm_judge * judge_part
        return round(total / (weights.automated + weights.llm_judge), 12)

    ungated = weighted(judge)
    if round(automated, 12) >= GATE or not weights.is_gated:
        return Score(ungated, ungated)
    return Score(weighted(0), ungated)


def rule_in_words(task: Task, automated_rule: str = "") -> str:
    """Explain to a user how this task's score is computed. `automated_rule` is that of a grade, if it has one."""
    if task.labels.grading == "llm_judge":
        return "The judge's total."
    rule = automated_rule or _USUAL_RULES.get(task.checker, "the verifier's reward")
    if task.labels.grading == "automated":
        return f"{rule[0].upper()}{rule[1:]}."

    share = task.weights.automated / (task.weights.automated + task.weights.llm_judge)
    weighted = f"{share:.2g} x automated, {rule}, + {1 - share:.2g} x judge."
    if not task.weights.is_gated:
        return weighted
    return f"{weighted} The judge's part counts as 0 if automated is below {GATE}; ungated_score counts it anyway."
