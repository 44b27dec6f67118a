"""The agent's time limit. It counts only time that the agent could use."""

import anyio

TICK_SECONDS = 0.2
PAUSE_SECONDS = 2
"""A tick that takes longer than this means that the worker or the machine was paused."""


class Clock:
    """Runs from `start`. Until then, the harness is starting up, and `startup_limit` applies."""

    def __init__(self, limit: float, startup_limit: float) -> None:
        self.paused_seconds = 0.0
        self._limit = limit
        self._startup_limit = startup_limit
        self._elapsed = 0.0
        self._given_back = 0.0
        self._started_at: float | None = None
        self._last_tick = anyio.current_time()

    def start(self) -> None:
        """Only the first call has an effect."""
        if self._started_at is None:
            self._started_at = self._read()

    def give_back(self, seconds: float) -> None:
        self._given_back += seconds

    @property
    def startup_seconds(self) -> float:
        return self._started_at or 0

    @property
    def seconds(self) -> float:
        """The time that the agent has used."""
        return max(0, self._read() - self.startup_seconds - self._given_back)

    async def wait_until_up(self) -> None:
        while self.seconds < (self._startup_limit if self._started_at is None else self._limit):
            await anyio.sleep(TICK_SECONDS)

    def _read(self) -> float:
        now = anyio.current_time()
        interval, self._last_tick = now - self._last_tick, now
        if interval > PAUSE_SECONDS:
            self.paused_seconds += interval
        else:
            self._elapsed += interval
        return self._elapsed
