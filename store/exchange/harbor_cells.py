"""Turning a Harbor trial into a cell's episode and grade."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

from pawbench_mcp.grading.checkers import harbor_reward
from pawbench_mcp.store.exchange.atif_reader import AtifReader, TraceBuilder, find_trajectory, stated_usage
from pawbench_mcp.store.exchange.codex_session import read_codex_session
from pawbench_mcp.store.exchange.harbor_jobs import Trial
from pawbench_mcp.store.exchange.harbor_result import AGENTS_FAULTS, TrialResult
from pawbench_mcp.store.exchange.trial_folder import TrialFolder
from pawbench_mcp.tasks.common.errors import InputError
from pawbench_mcp.tasks.model.container import Container
from pawbench_mcp.tasks.model.episode import Ending, Episode, EpisodeEnvironment, Verification
from pawbench_mcp.tasks.model.failure import Failure, GraderError
from pawbench_mcp.tasks.model.files import Blobs, Tree, file_entry, save_tree
from pawbench_mcp.tasks.model.grade import Grade
from pawbench_mcp.tasks.model.task import Labels, Task
from pawbench_mcp.tasks.model.trace import MAIN, Trace
from pawbench_mcp.tasks.model.usage import Usage

SANDBOX = "harbor"
MAX_WARNINGS_OF_A_KIND = 5

NO_TRAJECTORY = (
    "This trial has no readable trajectory, so its trace is empty. The agent's own output is under @logs."
)


@dataclass(frozen=True)
class TrialCell:
    trial: Trial
    task: Task
    episode: Episode
    grade: Grade
    has_omissions: bool
    """Some of its files or steps could not be imported. The episode's warnings say which."""


def placeholder_task(task_id: str) -> Task:
    """Stand in for a task of which a job holds only the name. Jobs that name the same task share it."""
    return Task(
        id=task_id,
        name=task_id,
        stem=task_id,
        declared_id=task_id,
        labels=Labels(),
        prompt="This task is known only from a Harbor job's results. Its instruction is in its cells' traces.",
        timeout_seconds=1,
        container=Container(),
        checker="reward",
        unsupported=("the task's own files, which a job folder does not hold",),
    )


def cell_of(trial: Trial, task: Task, blobs: Blobs, reward_key: str) -> TrialCell:
    """Store a trial's trace and files, and score it by its own rewards. Does blocking I/O.

    `reward_key` says which of several rewards is the score, as it does for a task that runs here.
    """
    folder, result, places = trial.folder, trial.result, trial.result.places
    trajectories = {place: find_trajectory(folder, place) for place in places}

    trace, trace_warnings = _read_trace(folder, trajectories, blobs)
    results = _store_folders(folder, places, "verifier", blobs)
    logs = folder.store(_log_files(folder, places), blobs)
    logs["result.json"] = file_entry(blobs, result.model_dump_json(indent=1, exclude_none=True).encode())
    artifacts = _store_folders(folder, places, "artifacts", blobs)

    omissions = _first_few(trace_warnings) + _first_few(
        [f"A file was left out: {why}" for why in folder.left_out]
    )
    failure = _failure(result)
    warnings = [] if failure else [str(raised) for raised in result.exceptions]
    if not trace.steps and not failure:
        warnings.append(NO_TRAJECTORY)

    episode_failure = failure if failure and failure.kind != "grader" else None
    nothing = save_tree(blobs, {})
    episode = Episode(
        ended_by=None if episode_failure else _ending(result),
        staged=nothing,
        workspace=nothing,
        trace=trace.save(blobs),
        logs=save_tree(blobs, logs),
        verification=Verification(),
        artifacts=artifacts,
        setting=EpisodeEnvironment(
            task_hash=task.hash,
            sandbox=SANDBOX,
            harness_version=harness_version(result),
            model=trial.model,
            workspace="",
            shared_verifier=True,
        ),
        seconds=result.seconds,
        steps=sum(len(step.tool_calls) for step in trace.steps),
        usage=_usage(trial, trajectories.values()),
        warnings=(*warnings, *omissions),
        failure=episode_failure,
        saw_grading=result.harness == "oracle",
    )
    grade = _grade(result, failure, task, results, blobs, reward_key)
    grade = grade.model_copy(update={"records": save_tree(blobs, results), "imported_from": (trial.version,)})
    return TrialCell(trial, task, episode, grade, bool(omissions))


def harness_version(result: TrialResult) -> str:
    """Harbor sets an agent up in its own way, so its results are never repeats of ours."""
    return f"{result.agent_info.version[:100]} (Harbor)"


def _usage(trial: Trial, trajectories: Iterable[str]) -> Usage:
    """Take the result file's figures, or the trajectories' where it has none."""
    recorded = trial.result.usage
    if recorded.tokens:
        return recorded
    stated = sum((stated_usage(trial.folder, file) for file in trajectories if file), Usage())
    if not stated.tokens:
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


def _read_trace(folder: TrialFolder, trajectories: dict[str, str], blobs: Blobs) -> tuple[Trace, list[str]]:
    """Read the agent's trajectory in each place, as one turn each. Also returns warnings."""
    builder = TraceBuilder()
    turn = 0
    for place, file in trajectories.items():
        start = len(builder.steps)
        if file:
            AtifReader(folder, builder, blobs).read(file)
        else:
            _read_codex_sessions(folder, place, builder)
        if len(builder.steps) > start:
            turn += 1
            _mark_turn(builder, start, turn)
    return builder.trace(), builder.warnings


def _read_codex_sessions(folder: TrialFolder, place: str, builder: TraceBuilder) -> None:
    for name in folder.files_in(f"{place}agent/sessions"):
        if name.rpartition("/")[2].startswith("rollout-") and name.endswith(".jsonl"):
            try:
                read_codex_session(name, folder.read(name), builder)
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


def _store_folders(folder: TrialFolder, places: list[str], name: str, blobs: Blobs) -> Tree:
    """Store the folder `name` of each place. A step's files go under `steps/STEP/`."""
    tree: Tree = {}
    for place in places:
        for path, entry in folder.store(folder.files_in(place + name), blobs).items():
            tree[place + path.removeprefix(f"{place}{name}/")] = entry
    return tree


def _log_files(folder: TrialFolder, places: list[str]) -> list[str]:
    """List the plain logs. An agent's folder is also its home, where it may keep its login, so the rest is not read."""
    names = [name for name in ("trial.log", "exception.txt") if folder.has(name)]
    for place in places:
        for name in folder.files_in(f"{place}agent"):
            is_at_top = "/" not in name.removeprefix(f"{place}agent/")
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
