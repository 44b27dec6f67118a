"""Read the numbers that a task's tests wrote."""

import json
import math
from typing import cast

from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.common.json_values import Json, well_formed
from pawbench_mcp.tasks.common.limits import MEGABYTE
from pawbench_mcp.tasks.model.episode import OUTPUT_FILE, RESULTS_FOLDER
from pawbench_mcp.tasks.model.files import Blobs, Tree, read_bytes

RESULT_BYTES = 16 * MEGABYTE

SCORE_KEYS = ("reward", "overall", "test_pass_rate", "score")
"""The first of these that reward.json has is the score. `overall` and `test_pass_rate` are WorkBuddy's."""


class RewardError(Exception):
    """The tests left no usable reward. The message may quote their output, and the `summary` does not."""

    def __init__(self, message: str, summary: str = "") -> None:
        super().__init__(message)
        self.summary = summary or message


def read_rewards(results: Tree, blobs: Blobs, score_key: str) -> dict[str, float]:
    """Return at least one reward, or raise RewardError. A bare number is given the key `reward`. Does blocking I/O.

    Notes are left out. A note has a key that starts with `_`, or holds text, a list or an object.
    """
    file = reward_file(results)
    if file not in results:
        summary = f"The tests wrote neither reward.json nor reward.txt in {RESULTS_FOLDER}."
        output = result_text(results, OUTPUT_FILE, blobs)
        raise RewardError(f"{summary} Their output ends: {output.strip()[-1000:]}", summary)

    text = result_text(results, file, blobs)
    try:
        rewards = _parse_json(text, score_key) if file.endswith(".json") else {"reward": float(text)}
    except (ValueError, OverflowError, RecursionError):
        summary = f"{file} cannot be read as a reward"
        raise RewardError(f"{summary}: {text[:200]!r}", f"{summary}.") from None

    # Beside a score, a metric that could not be computed does no harm.
    numbers = {key: value for key, value in rewards.items() if math.isfinite(value)}
    faulty = [key for key in rewards if key not in numbers]
    if faulty and named_score(rewards, score_key) not in numbers:
        raise RewardError(f"In {file}, these are not finite numbers: {some_of(faulty, 5)}.")
    if not numbers:
        raise RewardError(f"{file} holds no number.")
    return numbers


def reward_file(results: Tree) -> str:
    return "reward.json" if "reward.json" in results else "reward.txt"


def named_score(rewards: dict[str, float], score_key: str) -> str | None:
    """Return the key whose name shows that it is the score: `score_key`, or else a usual one."""
    for key in (score_key, *SCORE_KEYS):
        if key and key in rewards:
            return key
    return None


def result_text(results: Tree, name: str, blobs: Blobs) -> str:
    """Return a result file's text, or an empty string if it is absent or is not a regular file."""
    entry = results.get(name)
    if not entry or entry.kind != "file":
        return ""
    return read_bytes(blobs, entry.digest, RESULT_BYTES).decode("utf-8-sig", errors="replace")


def _parse_json(text: str, score_key: str) -> dict[str, float]:
    """Read reward.json without its notes. A value that should be a number, and is not, becomes NaN."""
    written: object = json.loads(text)
    entries = cast(Json, written) if isinstance(written, dict) else {"reward": written}

    rewards: dict[str, float] = {}
    for key, value in well_formed(entries).items():
        is_note = key.startswith("_") or isinstance(value, str | list | dict)
        if is_note and key not in (*SCORE_KEYS, score_key):
            continue
        rewards[key] = float(value) if isinstance(value, int | float) else math.nan
    return rewards
