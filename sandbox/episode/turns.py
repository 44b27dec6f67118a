"""The loop that gives an agent the user's messages, one turn after another."""

from collections.abc import Iterable
from contextlib import AsyncExitStack

from ...tasks.conversation import Turn
from ..harnesses.base import Ending, Harness, HarnessContext, Session


async def take_turns(harness: Harness, context: HarnessContext, turns: Iterable[Turn]) -> Ending:
    """Send each message in order. Stop at the first turn that the agent does not finish."""
    session: Session | None = None
    async with AsyncExitStack() as open_session:
        for turn in turns:
            if session is None or turn.new_session:
                await open_session.aclose()
                session = await open_session.enter_async_context(harness.open_session(context))

            ending = await session.send(turn.message)
            if ending != "finished":
                return ending
    return "finished"
