"""Decides which conversations make up the main thread, and marks its turns, sessions and compactions.

These are pure functions of what has been recorded. A conversation's part is often known only later: a sub-agent looks
like the main agent after a compaction, until its parent speaks again.
"""

import os
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import takewhile

from .conversation import Conversation
from .model import MAIN, Step, ThreadKind
from .turns import Turn


@dataclass(eq=False)
class Strand:
    """The steps of one thread, or of one conversation, each under its position in the trace."""

    conversations: list[Conversation]
    steps: dict[int, Step] = field(default_factory=dict[int, Step])
    kind: ThreadKind = "side"

    @property
    def first(self) -> int:
        return next(iter(self.steps))

    @property
    def last(self) -> int:
        return next(reversed(self.steps))

    def of_turn(self, turn: Turn) -> dict[int, Step]:
        return {position: step for position, step in self.steps.items() if step.turn == turn.number}

    def mark(self, position: int, **marks: bool) -> None:
        self.steps[position] = self.steps[position].model_copy(update=marks)


def sort_into_threads(recorded: list[tuple[Conversation, Step]], turns: list[Turn]) -> dict[str, Strand]:
    """Return the threads by id, in the order in which they began. There is always a main one."""
    strands: dict[Conversation, Strand] = {}
    for position, (conversation, step) in enumerate(recorded):
        strands.setdefault(conversation, Strand([conversation])).steps[position] = step

    parts = _main_parts(list(strands.values()), turns)
    main = _joined(parts, turns)
    others = [strand for strand in strands.values() if strand not in parts]
    for strand in others:
        strand.kind = "subagent" if _is_subagent(strand) else "side"

    for turn in turns:
        _mark_users_message(main, turn)
        if turn.starts_session and (steps := main.of_turn(turn)):
            main.mark(min(steps), starts_session=True)

    counts = Counter[ThreadKind]()
    threads: dict[str, Strand] = {}
    for strand in sorted([main, *others], key=lambda strand: min(strand.steps, default=-1)):
        counts[strand.kind] += 1
        threads[MAIN if strand is main else f"{strand.kind}-{counts[strand.kind]}"] = strand
    return threads


def are_alike(known: str, system: str) -> bool:
    """Whether two system prompts differ only in a small stretch, such as the time of day."""
    start = len(os.path.commonprefix([known, system]))  # noqa: RUF071
    end = len(os.path.commonprefix([known[::-1], system[::-1]]))  # noqa: RUF071
    return start + end >= 0.5 * max(len(known), len(system))


def _main_parts(strands: list[Strand], turns: list[Turn]) -> list[Strand]:
    """The main agent's conversations, in order. It has a new one in each session, and may after a compaction."""
    by_turn = defaultdict[int, list[Strand]](list)
    for strand in strands:
        for number in {step.turn for step in strand.steps.values()}:
            by_turn[number].append(strand)

    parts: list[Strand] = []
    for turn in turns:
        active = by_turn[turn.number]
        if parts and parts[-1].conversations[0].tools:  # A turn may have got no further than its title.
            active = [strand for strand in active if strand.conversations[0].tools]
        if not active:
            continue

        if not any(strand in parts for strand in active):
            parts.append(_likeliest_main(active, turn))
        parts += _sequels(parts[-1], active)
    return parts


def _likeliest_main(strands: list[Strand], turn: Turn) -> Strand:
    def likeness(strand: Strand) -> tuple[bool, bool, bool, int]:
        [conversation] = strand.conversations
        has_message = any(
            step.role == "user" and turn.is_in(step.text) for step in strand.of_turn(turn).values()
        )
        is_delegated = bool(conversation.agent) or conversation.was_begun_by_a_tool
        replies = sum(len(part.conversations[0].replies) for part in [strand, *_sequels(strand, strands)])
        return not is_delegated, has_message, bool(conversation.tools), replies

    return max(strands, key=likeness)


def _sequels(strand: Strand, strands: list[Strand]) -> list[Strand]:
    """The conversations that continue this one, as after a harness has summarised its history.

    A sub-agent may have the same system prompt and tools, but its parent speaks again after it.
    """
    found = [strand]
    for later in strands:
        if later.first > found[-1].last and _is_same_agent(
            found[-1].conversations[0], later.conversations[0]
        ):
            found.append(later)
    return found[1:]


def _is_same_agent(earlier: Conversation, later: Conversation) -> bool:
    if not later.tools or later.agent:
        return False
    if later.system in (earlier.system, earlier.latest_system):
        return True
    return list(later.tools) == list(earlier.tools) and are_alike(earlier.latest_system, later.system)


def _joined(parts: list[Strand], turns: list[Turn]) -> Strand:
    """Join the main agent's conversations. Within a session, each new one means that the history was replaced."""
    main = Strand([], kind="main")
    for part in parts:
        latest_turn = max((step.turn for step in main.steps.values()), default=0)
        begun_since = turns[latest_turn : part.steps[part.first].turn]
        is_compacted = bool(main.steps) and not any(turn.starts_session for turn in begun_since)

        main.conversations += part.conversations
        main.steps |= part.steps
        if is_compacted:
            main.mark(part.first, follows_compaction=True)
    main.steps = dict(sorted(main.steps.items()))
    return main


def _is_subagent(strand: Strand) -> bool:
    [conversation] = strand.conversations
    has_acted = any(step.tool_calls for step in strand.steps.values())
    was_sent_to_act = conversation.was_begun_by_a_tool and bool(conversation.tools)
    return bool(conversation.agent) or has_acted or was_sent_to_act


def _mark_users_message(main: Strand, turn: Turn) -> None:
    """Leave the mark on one step of the turn. A harness's own messages may hold the user's words too."""
    steps = main.of_turn(turn)
    before_acting = takewhile(lambda position: not steps[position].tool_calls, steps)
    said = [position for position in before_acting if steps[position].role == "user"]
    holding = [position for position in said if steps[position].is_users_message]
    holding = holding or [position for position in said if turn.is_in(steps[position].text)]

    if holding:
        chosen = min(holding, key=lambda position: len(steps[position].text))
    else:  # The harness has reworded the message.
        before_reply = takewhile(lambda position: steps[position].role != "assistant", steps)
        chosen = max(set(said).intersection(before_reply), default=None)

    for position, step in steps.items():
        if step.is_users_message != (position == chosen):
            main.mark(position, is_users_message=position == chosen)
