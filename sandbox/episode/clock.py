"""The agent's time limit. It counts only time that the agent could use."""

import logging
from collections.abc import AsyncGenerator, Generator
from contextlib import asynccontextmanager, contextmanager

import anyio

from pawbench_mcp.tasks.common.concurrency import background

TICK_SECONDS = 0.2
PAUSE_SECONDS = 2
"""A tick that takes longer than this means that the worker or the machine was paused."""

logger = logging.getLogger(__name__)


class Clock:
    """Measures the time that an agent has used.

    In each turn it runs from `start`. Until then, the harness is starting up, and `startup_limit` applies.
    """

    def __init__(self, limit: float, startup_limit: float) -> None:
        self.paused_seconds = 0.0
        self.startup_seconds = 0.0
        """Over all turns."""
        self._limit = limit
        self._startup_limit = startup_limit
        self._elapsed = 0.0
        self._given_back = 0.0
        self._skipped = 0.0
        self._used_before_turn = 0.0
        self._is_stopped = False
        self._waiting_calls = 0
        self._waited = 0.0
        self._starting_since: float | None = 0
        self._last_tick = anyio.current_time()
        self._logged_limit: float | None = None

    def begin_turn(self) -> None:
        self._used_before_turn = self.seconds
        self._starting_since = self._read()

    def start(self) -> None:
        """Only a turn's first call has an effect."""
        if self._starting_since is not None:
            self.startup_seconds += self._read() - self._starting_since
            self._starting_since = None

    def give_back(self, seconds: float) -> None:
        self._given_back += seconds

    def catch_up(self, turn_start: float, seconds: float) -> None:
        """Count time that a fork skips. Its origin began this turn at `turn_start`, and had used `seconds` by now."""
        earlier = max(0, turn_start - self._used_before_turn)
        self._used_before_turn += earlier
        self._skipped += earlier
        self._skipped += max(0, self._used_before_turn + seconds - turn_start - self.seconds)

    @contextmanager
    def stopped(self) -> Generator[None]:
        """Count no time during the block, which is for work between two turns."""
        self._read()
        self._is_stopped = True
        try:
            yield
        finally:
            self._read()
            self._is_stopped = False

    @contextmanager
    def waiting(self) -> Generator[None]:
        """Count no time while any call waits for a place at the model, or for LiteLLM's import."""
        self._read()
        self._waiting_calls += 1
        try:
            yield
        finally:
            self._read()
            self._waiting_calls -= 1

    def waited_seconds(self) -> float:
        self._read()
        return self._waited

    @property
    def seconds(self) -> float:
        """The time that the agent has used. A start-up counts for as long as no model call has ended it."""
        return max(0, self._read() + self._skipped - self.startup_seconds - self._given_back)

    async def wait_until_up(self, turn_limit: float | None = None) -> None:
        """Return when the time for all turns is used, or when the current turn has used `turn_limit`."""
        limit = self._limit
        if turn_limit:
            limit = min(limit, self._used_before_turn + turn_limit)
        while not self._is_up(limit):
            await anyio.sleep(TICK_SECONDS)
        if limit != self._logged_limit:  # The cell and its turn may wait for the same limit.
            self._logged_limit = limit
            logger.info("The time is up after %.1f s, so the harness is being stopped", self.seconds)

    def _is_up(self, limit: float) -> bool:
        if self._starting_since is None:
            return self.seconds >= limit
        return self._read() - self._starting_since >= self._startup_limit

    def _read(self) -> float:
        now = anyio.current_time()
        interval, self._last_tick = now - self._last_tick, now
        if self._waiting_calls:
            self._waited += interval
        if self._is_stopped or self._waiting_calls:
            return self._elapsed

        if interval > PAUSE_SECONDS:
            self.paused_seconds += interval
        else:
            self._elapsed += interval
        return self._elapsed


@asynccontextmanager
async def until_time_is_up(clock: Clock, turn_limit: float | None = None) -> AsyncGenerator[None]:
    """Cancel the block when the agent's time is up, or when the current turn has used `turn_limit`."""
    async with background() as tasks:

        async def cancel_when_up() -> None:
            await clock.wait_until_up(turn_limit)
            tasks.cancel_scope.cancel()

        tasks.start_soon(cancel_when_up)
        yield
