"""Where the calendar draws its events."""

import itertools
from datetime import date, timedelta

from hypothesis import given
from hypothesis import strategies as st

from pawbench_mcp.sandbox.apps.office import stamp_of
from pawbench_mcp.sandbox.apps.web.calendar_pages import column, hours_shown
from tests.support.apps import office_of

CLOCK = office_of("report-clash").clock
DAY = date(2026, 5, 13)


def laid_out(stretches):
    """Each is a start and a length, in minutes from the day's midnight."""

    def stamp(minutes):
        return stamp_of(CLOCK.at(DAY) + timedelta(minutes=minutes))

    events = [{"start": stamp(start), "end": stamp(start + length)} for start, length in stretches]
    return column(CLOCK, "", "", DAY, events)


@given(st.lists(st.tuples(st.integers(0, 1439), st.integers(1, 300)), max_size=12))
def test_no_event_covers_another_or_lies_outside_the_hours_shown(stretches):
    drawn = laid_out(stretches)
    hours = hours_shown([drawn])

    for block in drawn.blocks:
        assert block.lane < block.lanes
        assert hours.start * 60 <= block.top < block.bottom <= hours.stop * 60
    for block, other in itertools.combinations(drawn.blocks, 2):
        if block.top < other.bottom and other.top < block.bottom:
            assert block.lanes == other.lanes
            assert block.lane != other.lane


def test_an_event_that_runs_past_midnight_is_cut_at_the_days_edges():
    blocks = laid_out([(-60, 100), (1400, 100)]).blocks
    assert [(block.top, block.bottom, block.lanes) for block in blocks] == [(0, 40, 1), (1400, 1440, 1)]
