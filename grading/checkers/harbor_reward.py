"""Score a Harbor task by the reward that its tests wrote, in the agent's container or in a separate one."""

import json
import logging
import math
from contextlib import suppress
from dataclasses import replace

from anyio import to_thread

from ...sandbox.episode.environment import open_agent_sandbox
from ...sandbox.episode.records import Episode
from ...sandbox.gateway.gateway import Gateway
from ...sandbox.runtime.containers import open_container
from ...sandbox.runtime.errors import TaskError
from ...sandbox.runtime.sandboxes import Sandboxes
from ...sandbox.verification.artifacts import lay_out_artifacts
from ...sandbox.verification.model import OUTPUT_FILE, RESULTS_FOLDER, Verification
from ...sandbox.verification.verify import verify
from ...tasks.common.errors import some_of
from ...tasks.common.files import Blobs, Tree, read_bytes
from ...tasks.common.json_values import Json, mapping, objects, well_formed
from ...tasks.common.limits import MEGABYTE
from ...tasks.common.text import shorten
from ...tasks.model import Task
from ..errors import GraderError
from .blame import zero_unless_broken
from .checked import MAX_CHECKS, Checked, fraction
from .reasons import attach, describe_tests, failed_tests_in
from .verifier_trouble import Trouble, find_trouble

RESULT_BYTES = 16 * MEGABYTE

# The first of these that reward.json has is the score. The last two are WorkBuddy's.
SCORE_KEYS = ("reward", "overall", "test_pass_rate")

logger = logging.getLogger(__name__)


async def check(
    task: Task, episode: Episode, sandboxes: Sandboxes, judge: Gateway | None, records: Tree
) -> Checked:
    """Read the tests' reward. Raises GraderError if the tests fail to work on the untouched task too."""
    blobs = sandboxes.blobs
    seconds = episode.setting.task_seconds or episode.setting.timeout_seconds or task.timeout_seconds
    verification = episode.verification
    if not verification:
        verification = await _verify_separately(task, episode.artifacts, seconds, sandboxes, judge)
    records |= verification.results
    if task.plugin:  # A plug-in reports its own failures, and a control run would pay its judges again.
        return await _score(verification, task, blobs)

    async def control() -> Checked:
        return await _score(await _verify_untouched(task, seconds, sandboxes), task, blobs)

    try:
        checked = await _score(verification, task, blobs)
    except GraderError as failure:
        checked = await zero_unless_broken(failure, control)
        return replace(checked, warnings=(*verification.warnings, *checked.warnings))

    trouble = await _trouble_in(verification, task, blobs) if checked.score < 1 else None
    if not trouble:
        return checked
    if trouble.is_fatal and await _recurs_untouched(trouble, task, seconds, sandboxes):
        raise GraderError(f"{trouble.message} The same happens on the untouched task. {trouble.fix}")
    warning = f"{trouble.message} The score may be too low because of that. {trouble.fix}"
    return replace(checked, warnings=(*checked.warnings, warning))


async def _score(verification: Verification, task: Task, blobs: Blobs) -> Checked:
    if verification.fault:
        raise GraderError(verification.fault)
    checked = await to_thread.run_sync(read, verification.results, blobs, bool(task.plugin))
    return replace(checked, warnings=(*verification.warnings, *checked.warnings))


async def _trouble_in(verification: Verification, task: Task, blobs: Blobs) -> Trouble | None:
    def find() -> Trouble | None:
        output = _text(verification.results, OUTPUT_FILE, blobs)
        return find_trouble(output, task.checks, is_out_of_memory=verification.is_out_of_memory)

    return await to_thread.run_sync(find)


async def _recurs_untouched(trouble: Trouble, task: Task, seconds: float, sandboxes: Sandboxes) -> bool:
    """Whether the trouble is there without the agent, whose code could have caused it or printed its signs."""
    untouched = await _verify_untouched(task, seconds, sandboxes)
    again = await _trouble_in(untouched, task, sandboxes.blobs)
    return again is not None and again.is_fatal and again.fix == trouble.fix


async def _verify_untouched(task: Task, seconds: float, sandboxes: Sandboxes) -> Verification:
    """Run the tests in a new container, in which no agent has worked."""
    logger.info("Running the tests of %s on the untouched task, as a control", task.id)
    try:
        async with open_agent_sandbox(task, sandboxes, seconds, toolkits=()) as untouched:
            inputs = await untouched.hand_over(None)
        if inputs.verification:
            return inputs.verification
        return await _verify_separately(task, inputs.artifacts or {}, seconds, sandboxes, None)
    except TaskError as error:
        return Verification(fault=str(error))


async def _verify_separately(
    task: Task, artifacts: Tree, seconds: float, sandboxes: Sandboxes, judge: Gateway | None
) -> Verification:
    tests = task.tests_beside(seconds)
    if not (tests and tests.container):
        raise GraderError(
            "The tests inspect the agent's own container, and this cell has none. Run the task again."
        )

    async with open_container(tests.container, sandboxes, tests.seconds + 600) as container:
        if task.files and tests.files:
            await container.root.put(task.files)
        await lay_out_artifacts(artifacts, tests, container)
        return await verify(tests, container, sandboxes, judge)


def read(results: Tree, blobs: Blobs, is_composite: bool = False) -> Checked:
    """Read the score from a verifier's results. The reward file's other numbers from 0 to 1 become checks.

    Raises GraderError unless there is a reward from 0 to 1. Does blocking I/O.
    """
    output = _text(results, OUTPUT_FILE, blobs)
    file = "reward.json" if "reward.json" in results else "reward.txt"
    if file not in results:
        summary = f"The tests wrote neither reward.json nor reward.txt in {RESULTS_FOLDER}."
        raise GraderError(f"{summary} Their output ends: {output.strip()[-1000:]}", summary=summary)

    rewards = _numbers(file, _text(results, file, blobs))
    key = _score_key(rewards)
    score = fraction(file, rewards[key])

    values: dict[str, float] = {}
    for name, value in rewards.items():
        if 0 <= value <= 1 and not name.startswith("tests_"):
            values[name] = value

    verdicts, reasons = _verdicts(_text(results, "score.json", blobs) if is_composite else "")
    values = dict(list((values | verdicts).items())[:MAX_CHECKS])
    if key in values:
        failed_tests = describe_tests(failed_tests_in(output), prompt="")
        reasons = attach(failed_tests, {key: score}, OUTPUT_FILE) | reasons
    reasons = {name: reason for name, reason in reasons.items() if name in values}

    warnings = _disagreement(score, results, blobs) if file == "reward.json" else ()
    return Checked(score, values, reasons, warnings)


def _text(results: Tree, name: str, blobs: Blobs) -> str:
    """Return a result file's text, or an empty string if it is absent or is not a regular file."""
    entry = results.get(name)
    if not entry or entry.kind != "file":
        return ""
    return read_bytes(blobs, entry.digest, RESULT_BYTES).decode("utf-8-sig", errors="replace")


def _score_key(rewards: dict[str, float]) -> str:
    for key in SCORE_KEYS:
        if key in rewards:
            return key
    if len(rewards) == 1:
        return next(iter(rewards))
    raise GraderError(
        f"reward.json has no key 'reward' to say which is the score: {some_of(rewards) or 'none'}."
    )


def _disagreement(score: float, results: Tree, blobs: Blobs) -> tuple[str, ...]:
    """Return a warning if there is a reward.txt that does not hold the score from reward.json."""
    if "reward.txt" not in results:
        return ()
    text = _text(results, "reward.txt", blobs).strip()
    with suppress(ValueError):
        if math.isclose(float(text), score, abs_tol=0.005):  # One of the two may be rounded.
            return ()
    warning = (
        f"reward.json gives {score:g}, but reward.txt holds {text[:40]!r}. The score is from reward.json, as in "
        "Harbor. If the tests write only reward.txt, the agent's code forged the other file."
    )
    return (warning,)


def _numbers(name: str, text: str) -> dict[str, float]:
    """Parse a reward file. A bare number is given the key `reward`."""
    try:
        written = well_formed(json.loads(text)) if name.endswith(".json") else float(text)
        rewards: Json = mapping(written) if isinstance(written, dict) else {"reward": written}
        numbers = {key: float(value) for key, value in rewards.items() if isinstance(value, int | float)}
    except (ValueError, OverflowError, RecursionError):
        summary = f"{name} cannot be read as a reward"
        raise GraderError(f"{summary}: {text[:200]!r}", summary=f"{summary}.") from None

    faulty = [key for key in rewards if key not in numbers or not math.isfinite(numbers[key])]
    if faulty:
        raise GraderError(f"In {name}, these are not finite numbers: {some_of(faulty, 5)}.")
    return numbers


def _verdicts(score_json: str) -> tuple[dict[str, float], dict[str, str]]:
    """Read the items' scores and reasons from WorkBuddy's score.json.

    Raises GraderError if one of its judges failed, although WorkBuddy scores that as 0.
    """
    try:
        report: Json = well_formed(mapping(json.loads(score_json)))
    except (ValueError, RecursionError):
        return {}, {}

    verdicts = objects(report.get("verdicts"))[: MAX_CHECKS // 2]
    if report.get("test_status") == "judge_error":
        failed = [verdict for verdict in verdicts if verdict.get("status") == "judge_error"]
        messages = dict.fromkeys(str(verdict.get("reason")) for verdict in failed)
        raise GraderError(f"A judge of the verifier failed: {shorten(' '.join(messages), 1000)}")

    scores: dict[str, float] = {}
    reasons: dict[str, str] = {}
    for verdict in verdicts:
        if not isinstance(verdict.get("score"), int | float):
            continue
        item = str(verdict.get("item_id"))
        scores[item] = fraction(f"The item {item[:100]!r}", float(verdict["score"]))
        if verdict.get("reason"):
            reasons[item] = shorten(str(verdict["reason"]), 1000)
    return scores, reasons
