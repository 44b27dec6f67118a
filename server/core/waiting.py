"""Waiting for work, for no longer than the caller allows, and telling the caller how it goes."""

from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field

import anyio

MAX_WAIT_SECONDS = 45
"""Hosts cut a tool call at about 60 s."""

Listener = Callable[[str], Awaitable[None]]


@dataclass
class Poller:
    """Iterating over it polls: once at once, then at growing intervals until the time is up.

    The time counts from its making, so a tool makes it before any slow preparation.
    """

    seconds: float
    listener: Listener | None = None
    _last_report: str = ""
    _since: float = field(default_factory=anyio.current_time)

    async def __aiter__(self) -> AsyncIterator[None]:
        deadline = self._since + self.seconds
        pause = 0.01
        yield
        while (left := deadline - anyio.current_time()) > 0:
            await anyio.sleep(min(pause, left))
            pause = min(pause * 1.3, 0.25)
            yield

    async def report(self, progress: str) -> None:
        if self.listener and progress and progress != self._last_report:
            self._last_report = progress
            await self.listener(progress)
