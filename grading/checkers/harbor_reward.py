"""The reward that a task's own tests wrote, in the agent's container or in a separate one."""

import json
import math

from anyio import to_thread

from ...sandbox.episode.records import Episode
from ...sandbox.gateway.gateway import Gateway
from ...sandbox.runtime.containers import open_container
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
from .python_checks import MAX_CHECKS, Checked, fraction

RESULT_BYTES = 16 * MEGABYTE

# The first of these that reward.json has is the score. The last two are WorkBuddy's.
SCORE_KEYS = ("reward", "overall", "test_pass_rate")


async def check(
    task: Task, episode: Episode, sandboxes: Sandboxes, judge: Gateway | None, records: Tree
) -> Checked:
    verification = episode.verification or await _verify_separately(task, episode, sandboxes, judge)
    records |= verification.results
    if verification.fault:
        raise GraderError(verification.fault)
    return await to_thread.run_sync(read, verification.results, sandboxes.blobs, bool(task.plugin))


async def _verify_separately(
    task: Task, episode: Episode, sandboxes: Sandboxes, judge: Gateway | None
) -> Verification:
    tests = task.tests_beside(episode.setting.task_seconds or episode.setting.timeout_seconds)
    if not (tests and tests.container):
        raise GraderError(
            "The tests inspect the agent's own container, and this cell has none. Run the task anew."
        )

    async with open_container(tests.container, sandboxes, tests.seconds + 600) as container:
        if task.files and tests.files:
            await container.root.put(task.files)
        await lay_out_artifacts(episode.artifacts, tests, container)
        return await verify(tests, container, sandboxes, judge)


def read(results: Tree, blobs: Blobs, is_composite: bool = False) -> Checked:
    """Raises GraderError unless there is a reward from 0 to 1. Other numbers in that range become checks."""

    def text(name: str) -> str:
        entry = results.get(name)
        content = read_bytes(blobs, entry.digest, RESULT_BYTES) if entry and entry.kind == "file" else b""
        return content.decode("utf-8-sig", errors="replace")

    name = next((name for name in ("reward.json", "reward.txt") if name in results), None)
    if not name:
        raise GraderError(
            f"The tests wrote neither reward.json nor reward.txt in {RESULTS_FOLDER}. "
            f"Their output ends: {text(OUTPUT_FILE).strip()[-1000:]}"
        )

    rewards = _numbers(name, text(name))
    key = next(
        (key for key in SCORE_KEYS if key in rewards), next(iter(rewards)) if len(rewards) == 1 else None
    )
    if key is None:
        raise GraderError(
            f"reward.json has no key 'reward' to say which is the score: {some_of(rewards) or 'none'}."
        )

    values = {
        name: value for name, value in rewards.items() if 0 <= value <= 1 and not name.startswith("tests_")
    }
    verdicts, reasons = _verdicts(text("score.json") if is_composite else "")
    return Checked(
        fraction(name, rewards[key]), dict(list((values | verdicts).items())[:MAX_CHECKS]), reasons
    )


def _numbers(name: str, text: str) -> dict[str, float]:
    try:
        written = well_formed(json.loads(text)) if name.endswith(".json") else float(text)
        rewards: Json = mapping(written) if isinstance(written, dict) else {"reward": written}
        numbers = {key: float(value) for key, value in rewards.items() if isinstance(value, int | float)}
    except (ValueError, OverflowError, RecursionError):
        raise GraderError(f"{name} cannot be read as a reward: {text[:200]!r}") from None

    if faulty := [key for key in rewards if not math.isfinite(numbers.get(key, math.nan))]:
        raise GraderError(f"In {name}, these are not finite numbers: {some_of(faulty, 5)}.")
    return numbers


def _verdicts(score_json: str) -> tuple[dict[str, float], dict[str, str]]:
    """From the file in which WorkBuddy explains a score. It scores a failure of its own judges as 0; we do not."""
    try:
        report: Json = well_formed(mapping(json.loads(score_json)))
    except (ValueError, RecursionError):
        return {}, {}

    verdicts = objects(report.get("verdicts"))[: MAX_CHECKS // 2]
    if report.get("test_status") == "judge_error":
        said = dict.fromkeys(str(one.get("reason")) for one in verdicts if one.get("status") == "judge_error")
        raise GraderError(f"A judge of the verifier failed: {shorten(' '.join(said), 1000)}")

    scored = {str(one.get("item_id")): one for one in verdicts if isinstance(one.get("score"), int | float)}
    return (
        {item: fraction(f"The item {item[:100]!r}", float(one["score"])) for item, one in scored.items()},
        {item: shorten(str(one["reason"]), 1000) for item, one in scored.items() if one.get("reason")},
    )
