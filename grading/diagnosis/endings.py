"""Rules on how a cell ended. They need no trace, so they also apply to baselines and imported cells."""

from pawbench_mcp.grading.diagnosis.case import Case, RuleMatch, RuleSet
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.model.failure import NEVER_GRADED, FailureKind

RULES = RuleSet()

FAIR_CHANCES = 3
"""A harness that stops after this many useless replies in a row is not at fault."""


@RULES.add(
    "model",
    "Look at the last steps for a loop or a slow command. If it was making progress, raise timeout_multiplier.",
)
def timed_out(case: Case) -> RuleMatch | None:
    """The time ran out, and the cell was graded on what it had left by then."""
    if case.ended_by != "timeout":
        return None
    detail = "The time ran out."
    if case.actions:
        detail += f" Its last call was to {case.actions[-1].call.name}."
    return RuleMatch(detail, case.last_reply)


@RULES.add(
    "model",
    "Look for a loop. If it was making progress, raise the cell's budget or the harness's step limit.",
)
def hit_limit(case: Case) -> RuleMatch | None:
    """The agent used up its steps, its budget or its disk."""
    if case.ended_by in ("step_limit", "budget", "disk_limit"):
        return RuleMatch(f"Ended by: {case.ended_by}.", case.last_reply)
    return None


@RULES.add(
    "harness",
    "Serve the model with a larger window and raise its context_tokens, or choose a harness with a shorter prompt. "
    "`doctor --model` names the harnesses that do not fit.",
)
def prompt_too_long(case: Case) -> RuleMatch | None:
    """The harness's very first request did not fit the model's context window, so the model never saw the task."""
    if case.ended_by == "prompt_too_long":
        return RuleMatch("No request for the task was answered.", case.first_step)
    return None


@RULES.add(
    "harness",
    "Give the model its true context_tokens, so that the harness shortens the history in time, or a larger window.",
)
def window_exceeded(case: Case) -> RuleMatch | None:
    """The conversation outgrew the model's context window, and the harness stopped."""
    if case.ended_by == "context_limit":
        return RuleMatch("The last request was refused as too long.", case.last_reply)
    return None


@RULES.add(
    "harness", "Read @logs/output.log with get_artifact, and have the harness recover from that fault."
)
def harness_crashed(case: Case) -> RuleMatch | None:
    """The harness failed, and the cell was graded on what it had left by then."""
    if case.ended_by != "harness_crash":
        return None

    useless = {*case.empty_replies, *case.written_calls}
    useless.update(action.step for action in case.actions if action.call.name not in case.tools)
    last = {number for number, _ in case.replies[-FAIR_CHANCES:]}
    if len(last) == FAIR_CHANCES and last <= useless:
        return None
    return RuleMatch("The harness ended with a failure.", case.last_reply)


@RULES.add(
    "infrastructure", "Fix the cause, then start_run(like=..., only='errored'), or regrade_run for a judge."
)
def infrastructure_error(case: Case) -> RuleMatch | None:
    """The provider, the sandbox, the judge or pawbench-mcp failed, so the cell has no score."""
    return _error(case, "provider", "sandbox", "judge", "internal")


@RULES.add(
    "task",
    "Fix the task and add the suite again. Then regrade_run, or start_run(like=..., only='errored') if the cell's "
    "can_regrade is false. audit_suite finds more such faults.",
)
def task_error(case: Case) -> RuleMatch | None:
    """The task or its checks failed, so the cell has no score."""
    is_log = case.error and case.error.cause == NEVER_GRADED
    return None if is_log else _error(case, "grader", "task")


@RULES.add("task", "Add the files to the suite, or leave the task out.", is_shown_in_a_pass=False)
def task_files_missing(case: Case) -> RuleMatch | None:
    """The suite lacks files that the task declares."""
    if case.task.missing_files:
        return RuleMatch(f"Never staged: {some_of(case.task.missing_files, 5)}.")
    return None


def _error(case: Case, *kinds: FailureKind) -> RuleMatch | None:
    if case.error and case.error.kind in kinds:
        return RuleMatch(f"{case.error.kind}: {case.error.message}")
    return None
