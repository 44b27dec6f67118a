"""A fork: a cell that starts with the recorded replies of an earlier one, its origin."""

import os
from collections import Counter, defaultdict, deque

import anyio

from pawbench_mcp.sandbox.episode.clock import TICK_SECONDS, Clock
from pawbench_mcp.sandbox.gateway.replay import Replay
from pawbench_mcp.tasks.common.errors import some_of
from pawbench_mcp.tasks.model.episode import Fork, ForkReport, ResultDifference
from pawbench_mcp.tasks.model.trace import Step, Trace

EXCERPT_LENGTH = 300


class OriginTimekeeper:
    """Moves a fork's clock on as its origin's ran, since recorded replies come at once."""

    def __init__(self, fork: Fork, record: Trace, clock: Clock) -> None:
        self._clock = clock
        self._used = _used_seconds(record, fork.origin_seconds)
        self._turn_starts: dict[int, float] = {}
        for step, seconds in zip(record.steps, self._used, strict=True):
            self._turn_starts.setdefault(step.turn, seconds)

    def reach(self, step: int, turn: int) -> None:
        self._clock.catch_up(self._turn_starts.get(turn, 0), self._used[step - 1])

    async def wait(self, seconds: float) -> None:
        """The wait is not counted, because the origin's time, which holds it, is."""
        deadline = anyio.current_time() + seconds
        while (pause := min(TICK_SECONDS, deadline - anyio.current_time())) > 0:
            self._clock.give_back(pause)
            await anyio.sleep(pause)


def report_fork(fork: Fork, replay: Replay, trace: Trace) -> tuple[ForkReport, list[str]]:
    """Say how closely a fork followed its origin. Returns the report and the cell's warnings."""
    difference = _first_difference(replay.record, replay.served, trace)
    report = ForkReport(
        origin=fork.cell_id, step=fork.step, replies_served=len(replay.served), first_difference=difference
    )

    warnings: list[str] = []
    if difference:
        warnings.append(
            f"The tool result at step {difference.step} differs from step {difference.origin_step} of "
            f"{fork.cell_id}. It was {difference.recorded!r}, and is now {difference.now!r}."
        )
    if replay.ids.used:
        pairs = (f"{old:.80} by {new:.80}" for old, new in replay.ids.used.items())
        warnings.append(f"Ids in the recorded replies were replaced by this cell's own: {some_of(pairs, 5)}.")
    if replay.unserved:
        warnings.append(f"The agent ended before it reached step {replay.unserved[0]} of {fork.cell_id}.")
    if replay.is_hint_unused:
        warnings.append("The hint never reached the model.")
    return report, warnings


def _used_seconds(record: Trace, most: float | None) -> list[float]:
    """The origin's clock at each step. For an older trace, add up the pauses within turns that had no failed call."""
    used: list[float] = []
    seconds = 0.0
    for before, step in zip(record.steps[:1] + record.steps, record.steps, strict=False):
        if step.used_seconds is not None:
            seconds = step.used_seconds
        elif step.turn == before.turn and not step.retries:
            seconds += step.seconds - before.seconds
        used.append(seconds)
    # Such a trace does not show the waits for a rate limit that other cells had met.
    scale = most / seconds if most is not None and seconds > most else 1
    return [scale * value for value in used]


def _first_difference(record: Trace, served: list[int], trace: Trace) -> ResultDifference | None:
    """Find the first result of a replayed tool call that differs from the recorded one.

    A served call keeps its id. Some models use one id many times, so results with the same id pair up in order.
    """
    served_calls = Counter[str]()
    for number in served:
        served_calls.update(call.id for call in record.steps[number - 1].tool_calls)

    recorded = defaultdict[str, deque[tuple[int, Step]]](deque)
    for number, step in enumerate(record.steps, start=1):
        if step.role == "tool" and len(recorded[step.call_id]) < served_calls[step.call_id]:
            recorded[step.call_id].append((number, step))

    for number, step in enumerate(trace.steps, start=1):
        if step.role != "tool" or not recorded[step.call_id]:
            continue
        origin_number, original = recorded[step.call_id].popleft()
        if original.text != step.text:
            same = len(os.path.commonprefix([original.text, step.text]))  # noqa: RUF071
            start = max(0, same - EXCERPT_LENGTH // 3)
            excerpt = slice(start, start + EXCERPT_LENGTH)
            return ResultDifference(
                step=number,
                origin_step=origin_number,
                recorded=original.text[excerpt],
                now=step.text[excerpt],
            )
    return None
