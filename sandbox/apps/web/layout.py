"""Lay out events in the calendar's columns of hours."""

import math
from dataclasses import dataclass
from datetime import date, datetime

from pawbench_mcp.sandbox.apps.clock import Clock
from pawbench_mcp.sandbox.apps.events import local_span
from pawbench_mcp.tasks.common.json_values import Json

USUAL_HOURS = (8, 19)
SHORTEST_MINUTES = 15


@dataclass
class Block:
    event: Json
    start: datetime
    end: datetime
    top: int
    """In minutes after midnight, as is `bottom`."""
    bottom: int
    lane: int = 0
    lanes: int = 1


@dataclass(frozen=True)
class Column:
    heading: str
    address: str
    """Where the heading leads, if anywhere."""
    day: date
    blocks: list[Block]
    all_day: list[Json]


def column(clock: Clock, heading: str, address: str, day: date, events: list[Json]) -> Column:
    blocks = [_block(clock, day, event) for event in events if not event.get("isAllDay")]
    _share_width(blocks)
    return Column(heading, address, day, blocks, [event for event in events if event.get("isAllDay")])


def hours_shown(columns: list[Column]) -> range:
    """Return the hours to draw: the working day, extended to cover every event."""
    first, last = USUAL_HOURS
    for day_column in columns:
        for block in day_column.blocks:
            first = min(first, block.top // 60)
            last = max(last, math.ceil(block.bottom / 60))
    return range(first, last)


def _block(clock: Clock, day: date, event: Json) -> Block:
    start, end = local_span(clock, event)
    top = start.hour * 60 + start.minute if start.date() == day else 0
    bottom = end.hour * 60 + end.minute if end.date() == day else 24 * 60
    return Block(event, start, end, top, max(bottom, top + SHORTEST_MINUTES))


def _share_width(blocks: list[Block]) -> None:
    """Assign lanes, so that blocks that overlap, directly or through others, are drawn side by side."""
    group: list[Block] = []
    lane_ends: list[int] = []

    for block in sorted(blocks, key=lambda block: (block.top, -block.bottom)):
        if block.top >= max(lane_ends, default=0):
            group, lane_ends = [], []

        free_lanes = [lane for lane, end in enumerate(lane_ends) if end <= block.top]
        if free_lanes:
            block.lane = free_lanes[0]
            lane_ends[block.lane] = block.bottom
        else:
            block.lane = len(lane_ends)
            lane_ends.append(block.bottom)
        group.append(block)
        for member in group:
            member.lanes = len(lane_ends)
