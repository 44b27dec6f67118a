"""Decides which conversations make up the main thread, and marks its turns, sessions and compactions.

These are pure functions of what has been recorded. A conversation's part is often known only later: a sub-agent looks
like the main agent after a compaction, until its parent speaks again.
"""

import os
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import takewhile

from pawbench_mcp.sandbox.gateway.trace.conversation import Conversation, Turn
from pawbench_mcp.tasks.model.trace import MAIN, Step, ThreadKind


@dataclass(eq=False)
class StepGroup:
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

    @property
    def conversation(self) -> Conversation:
        """Its first conversation. Only the main thread has more than one."""
        return self.conversations[0]

    def of_turn(self, turn: Turn) -> dict[int, Step]:
        return {position: step for position, step in self.steps.items() if step.turn == turn.number}

    def mark(self, position: int, **marks: bool) -> None:
        self.steps[position] = self.steps[position].model_copy(update=marks)


def sort_into_threads(recorded: list[tuple[Conversation, Step]], turns: list[Turn]) -> dict[str, StepGroup]:
    """Return the threads by id, in the order in which they began. There is always a main one."""
    groups: dict[Conversation, StepGroup] = {}
    for position, (conversation, step) in enumerate(recorded):
        groups.setdefault(conversation, StepGroup([conversation])).steps[position] = step

    parts = _main_parts(list(groups.values()), turns)
    main = _joined(parts, turns)
    others = [group for group in groups.values() if group not in parts]
    for group in others:
        group.kind = "subagent" if _is_subagent(group) else "side"

    for turn in turns:
        _mark_users_message(main, turn)
        if turn.starts_session and (steps := main.of_turn(turn)):
            main.mark(min(steps), starts_session=True)

    counts = Counter[ThreadKind]()
    threads: dict[str, StepGroup] = {}
    for group in sorted([main, *others], key=lambda group: min(group.steps, default=-1)):
        counts[group.kind] += 1
        name = MAIN if group is main else f"{group.kind}-{counts[group.kind]}"
        threads[name] = group
    return threads


def are_alike(known: str, system: str) -> bool:
    """Whether two system prompts differ only in a small stretch, such as the time of day."""
    start = len(os.path.commonprefix([known, system]))  # noqa: RUF071
    end = len(os.path.commonprefix([known[::-1], system[::-1]]))  # noqa: RUF071
    return start + end >= 0.5 * max(len(known), len(system))


def _main_parts(groups: list[StepGroup], turns: list[Turn]) -> list[StepGroup]:
    """The main agent's conversations, in order. It has a new one in each session, and may after a compaction."""
    by_turn = defaultdict[int, list[StepGroup]](list)
    for group in groups:
        for number in {step.turn for step in group.steps.values()}:
            by_turn[number].append(group)

    parts: list[StepGroup] = []
    for turn in turns:
        active = by_turn[turn.number]
        if parts and parts[-1].conversation.tools:  # A turn may have got no further than its title.
            active = [group for group in active if group.conversation.tools]
        if not active:
            continue

        if not any(group in parts for group in active):
            parts.append(_likeliest_main(active, turn))
        parts += _continuations(parts[-1], active)
    return parts


def _likeliest_main(groups: list[StepGroup], turn: Turn) -> StepGroup:
    def likeness(group: StepGroup) -> tuple[bool, bool, bool, int]:
        conversation, steps = group.conversation, group.of_turn(turn).values()
        has_message = any(step.role == "user" and turn.is_in(step.text) for step in steps)
        is_delegated = bool(conversation.agent) or conversation.was_begun_by_a_tool
        replies = sum(len(part.conversation.replies) for part in [group, *_continuations(group, groups)])
        return not is_delegated, has_message, bool(conversation.tools), replies

    return max(groups, key=likeness)


def _continuations(group: StepGroup, groups: list[StepGroup]) -> list[StepGroup]:
    """The conversations that continue this one, as after a harness has summarised its history.

    A sub-agent may have the same system prompt and tools, but its parent speaks again after it.
    """
    found = [group]
    for later in groups:
        latest = found[-1]
        if later.first > latest.last and _is_same_agent(latest.conversation, later.conversation):
            found.append(later)
    return found[1:]


def _is_same_agent(earlier: Conversation, later: Conversation) -> bool:
    if not later.tools or later.agent:
        return False
    if later.system in (earlier.system, earlier.latest_system):
        return True
    return list(later.tools) == list(earlier.tools) and are_alike(earlier.latest_system, later.system)


def _joined(parts: list[StepGroup], turns: list[Turn]) -> StepGroup:
    """Join the main agent's conversations. Within a session, each new one means that the history was replaced."""
    main = StepGroup([], kind="main")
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


def _is_subagent(group: StepGroup) -> bool:
    conversation = group.conversation
    has_acted = any(step.tool_calls for step in group.steps.values())
    was_sent_to_act = conversation.was_begun_by_a_tool and bool(conversation.tools)
    return bool(conversation.agent) or has_acted or was_sent_to_act


def _mark_users_message(main: StepGroup, turn: Turn) -> None:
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
