"""Slows down all of a worker's calls to a model when its provider limits the rate."""

import math
import random
from collections.abc import Generator
from contextlib import contextmanager

import anyio


class Throttle:
    """A rate limit halves the calls that may be under way at once. Each success raises that number a little."""

    def __init__(self) -> None:
        self.successes = 0
        self._under_way = 0
        self._allowed = math.inf
        self._paused_until = -math.inf

    def seconds_to_wait(self) -> float:
        """How long to wait before asking again, or 0 if a call may start. The jitter keeps cells apart."""
        pause = self._paused_until - anyio.current_time()
        if pause <= 0 and self._under_way + 1 <= self._allowed:
            return 0
        return max(0, pause) + random.uniform(0.01, 0.2)

    @contextmanager
    def call(self) -> Generator[None]:
        self._under_way += 1
        try:
            yield
        finally:
            self._under_way -= 1

    def slow_down(self, seconds: float) -> None:
        """Note a call that was rate limited, and has ended. No call starts for `seconds`."""
        self._allowed = max(1, min(self._allowed, self._under_way + 1) / 2)
        self._paused_until = max(self._paused_until, anyio.current_time() + seconds)

    def speed_up(self) -> None:
        self.successes += 1
        self._allowed += 1 / self._allowed
