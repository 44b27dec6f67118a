"""Turning a Harbor trial into a cell: its trace, its files and its grade."""

import json
from dataclasses import dataclass

from pawbench_mcp.grading.checkers import harbor_reward
from pawbench_mcp.server.exchange.atif import AtifReader, TraceBuilder, find_trajectory
from pawbench_mcp.server.exchange.external import TrialFolder
from pawbench_mcp.server.exchange.harbor.result import AGENTS_FAULTS, TrialResult
from pawbench_mcp.server.exchange.harbor.trials import Trial
from pawbench_mcp.server.exchange.logs.codex import read_codex
from pawbench_mcp.server.exchange.logs.session import Session
from pawbench_mcp.store.imports.records import CellRows, finished_cell
from pawbench_mcp.store.runs import PlannedCell
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.model.episode import Ending, Episode, EpisodeEnvironment, Verification
from pawbench_mcp.tasks.model.failure import Failure, GraderError
from pawbench_mcp.tasks.model.files import Blobs, TraceRef, Tree, file_entry, save_tree
from pawbench_mcp.tasks.model.grade import Grade
from pawbench_mcp.tasks.model.task import Task
from pawbench_mcp.tasks.model.trace import MAIN
from pawbench_mcp.tasks.model.usage import Usage

SANDBOX = "harbor"
MAX_WARNINGS_OF_A_KIND = 5

NO_TRAJECTORY = (
    "This trial has no readable trajectory, so its trace is empty. The agent's own output is under @logs."
)


@dataclass(frozen=True)
class StoredTrace:
    """A trial's trace, and all else that its trajectories tell, so that none of them is read a second time."""

    digest: TraceRef
    is_empty: bool
    tool_calls: int
    warnings: list[str]
    model: str
    """It is empty if they name none."""
    usage: Usage


def store_trace(trial: Trial, blobs: Blobs) -> StoredTrace:
    """Store the agent's trajectories as one trace, in which each is a turn. Does blocking I/O."""
    builder = TraceBuilder()
    turn, model, usage = 0, "", Usage()
    for prefix in trial.result.prefixes:
        start = len(builder.steps)
        if file := find_trajectory(trial.folder, prefix):
            AtifReader(trial.folder, builder, blobs).read(file)
            model = model or file.model
            usage += file.usage
        else:
            _read_codex_sessions(trial.folder, prefix, builder)
        if len(builder.steps) > start:
            turn += 1
            _mark_turn(builder, start, turn)

    return StoredTrace(
        digest=builder.trace().save(blobs),
        is_empty=not builder.steps,
        tool_calls=sum(len(step.tool_calls) for step in builder.steps),
        warnings=builder.warnings,
        model=model,
        usage=usage,
    )


def cell_of(
    trial: Trial, trace: StoredTrace, model: str, task: Task, blobs: Blobs, reward_key: str
) -> CellRows:
    """Store a trial's files, and score it by its own rewards. Does blocking I/O.

    `reward_key` says which of several rewards is the score, as it does for a task that runs here.
    """
    folder, result, prefixes = trial.folder, trial.result, trial.result.prefixes
    results = _store_folders(folder, prefixes, "verifier", blobs)
    logs = folder.store(_log_files(folder, prefixes), blobs)
    logs["result.json"] = file_entry(blobs, result.model_dump_json(indent=1, exclude_none=True).encode())
    artifacts = _store_folders(folder, prefixes, "artifacts", blobs)

    failure = _failure(result)
    warnings = [] if failure else [str(raised) for raised in result.exceptions]
    if trace.is_empty and not failure:
        warnings.append(NO_TRAJECTORY)
    warnings += _first_few(trace.warnings)
    warnings += _first_few([f"A file was left out: {why}" for why in folder.left_out])

    episode_failure = failure if failure and failure.kind != "grader" else None
    nothing = save_tree(blobs, {})
    episode = Episode(
        ended_by=None if episode_failure else _ending(result),
        staged=nothing,
        workspace=nothing,
        trace=trace.digest,
        logs=save_tree(blobs, logs),
        verification=Verification(),
        artifacts=artifacts,
        setting=EpisodeEnvironment(
            task_hash=task.hash,
            sandbox=SANDBOX,
            harness_version=result.harness_version,
            model=model,
            workspace="",
            shared_verifier=True,
        ),
        seconds=result.seconds,
        steps=trace.tool_calls,
        usage=_usage(result.usage, trace.usage),
        warnings=tuple(warnings),
        failure=episode_failure,
        saw_grading=result.harness == "oracle",
    )
    grade = _grade(result, failure, task, results, blobs, reward_key)
    grade = grade.model_copy(update={"records": save_tree(blobs, results), "imported_from": (trial.version,)})
    cached = episode.usage.cached_tokens
    columns = {
        "cached_tokens": cached if cached or result.usage.tokens else None,
        "import_digest": result.identity,
        "reasoning_tokens": None,  # Harbor does not count them.
    }
    return finished_cell(PlannedCell(task, model, result.harness, episode=episode), grade, columns)


def _usage(recorded: Usage, stated: Usage) -> Usage:
    """Take the figures that the result file recorded, or those that the trajectories state where it has none."""
    if recorded.tokens or not stated.tokens:
        return recorded
    if recorded.cost_usd is None:
        return stated
    return stated.model_copy(update={"priced_usd": recorded.priced_usd, "unpriced_calls": 0})


def _first_few(warnings: list[str]) -> list[str]:
    distinct = list(dict.fromkeys(warnings))
    if len(distinct) <= MAX_WARNINGS_OF_A_KIND:
        return distinct
    return [
        *distinct[:MAX_WARNINGS_OF_A_KIND],
        f"{len(distinct) - MAX_WARNINGS_OF_A_KIND} more were left out.",
    ]


def _read_codex_sessions(folder: TrialFolder, prefix: str, builder: TraceBuilder) -> None:
    for name in folder.files_in(f"{prefix}agent/sessions"):
        if name.rpartition("/")[2].startswith("rollout-") and name.endswith(".jsonl"):
            try:
                read_codex(name, folder.read(name), Session("codex", builder))
            except InputError as error:
                builder.warnings.append(f"A session's log was left out: {error}")


def _mark_turn(builder: TraceBuilder, start: int, turn: int) -> None:
    """Number the steps from `start` on. The instruction is the last user's message before the first reply."""
    instruction = None
    for index, step in enumerate(builder.steps[start:], start):
        if step.thread == MAIN and step.role == "assistant":
            break
        if step.thread == MAIN and step.role == "user":
            instruction = index

    for index, step in enumerate(builder.steps[start:], start):
        marks = {
            "turn": turn,
            "is_users_message": index == instruction,
            "starts_session": index == start and turn > 1,
        }
        builder.steps[index] = step.model_copy(update=marks)


def _store_folders(folder: TrialFolder, prefixes: list[str], name: str, blobs: Blobs) -> Tree:
    """Store the folder `name` of the trial and of each step. A step's files go under `steps/STEP/`."""
    tree: Tree = {}
    for prefix in prefixes:
        for path, entry in folder.store(folder.files_in(prefix + name), blobs).items():
            tree[prefix + path.removeprefix(f"{prefix}{name}/")] = entry
    return tree


def _log_files(folder: TrialFolder, prefixes: list[str]) -> list[str]:
    """List the plain logs. An agent's folder is also its home, where it may keep its login, so the rest is not read."""
    names = [name for name in ("trial.log", "exception.txt") if folder.has(name)]
    for prefix in prefixes:
        for name in folder.files_in(f"{prefix}agent"):
            is_at_top = "/" not in name.removeprefix(f"{prefix}agent/")
            if is_at_top and name.endswith((".txt", ".log")):
                names.append(name)
    return names


def _failure(result: TrialResult) -> Failure | None:
    """Decide whether a trial is an error. An exception of an unknown kind is one only if there is no reward."""
    for raised in result.exceptions:
        if kind := raised.failure_kind:
            ignored = (
                f" Its rewards, {json.dumps(result.rewards)[:200]}, do not count." if result.rewards else ""
            )
            return Failure(kind=kind, message=f"{raised}{ignored}")
    if result.rewards:
        return None

    for raised in result.exceptions:
        if raised.exception_type not in AGENTS_FAULTS:
            return Failure(kind="grader" if result.has_reached_verifier else "sandbox", message=str(raised))
    if result.exceptions:
        return None
    return Failure(kind="grader", message="The trial has no reward. Its verifier may have been turned off.")


def _ending(result: TrialResult) -> Ending:
    for raised in result.exceptions:
        if raised.exception_type in AGENTS_FAULTS:
            return AGENTS_FAULTS[raised.exception_type]
    is_unexplained = any(not raised.failure_kind for raised in result.exceptions)
    return "harness_crash" if is_unexplained and result.rewards else "finished"


def _grade(
    result: TrialResult, failure: Failure | None, task: Task, results: Tree, blobs: Blobs, reward_key: str
) -> Grade:
    if failure:
        return Grade(status="error", task_hash=task.hash, error=failure)
    if not result.rewards:
        warning = "Harbor ran no verifier after the agent failed, so the score is 0."
        return Grade(status="scored", task_hash=task.hash, score=0, automated=0, warnings=(warning,))

    # The rewards in the result file count. With several steps they are Harbor's mean, which no verifier wrote.
    recorded = results | {"reward.json": file_entry(blobs, json.dumps(result.rewards).encode())}
    try:
        checked = harbor_reward.read(recorded, blobs, reward_key=reward_key)
    except GraderError as error:
        return Grade(status="error", task_hash=task.hash, error=error.failure)
    if task.steps and result.step_results:
        reached = sum(step.verifier_result is not None for step in result.step_results)
        checked = harbor_reward.with_unreached_steps(checked, task, reached)
    return Grade(
        status="scored",
        task_hash=task.hash,
        score=checked.score,
        automated=checked.score,
        checks=checked.values,
        reasons=checked.reasons,
        warnings=checked.warnings,
        automated_rule=checked.rule,
        harbor_score=checked.harbor_score,
    )
