"""The apps' clock, which is fixed at one moment. Times are stored in UTC, and shown and entered in the user's zone."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from zoneinfo import ZoneInfo

from pawbench_mcp.tasks.common.errors import InputError

# Far enough from the ends of the calendar that no sum of dates overflows.
YEARS = range(1900, 2200)


@dataclass(frozen=True)
class Clock:
    stamp: str
    """The scenario's `today`."""
    zone: ZoneInfo

    @property
    def now(self) -> datetime:
        return self.local(self.stamp)

    def local(self, stamp: str) -> datetime:
        return datetime.fromisoformat(stamp).astimezone(self.zone)

    def at(self, day: date, hour: int = 0) -> datetime:
        return datetime.combine(day, time(hour), self.zone)

    def show(self, stamp: str) -> str:
        return self.local(stamp).isoformat(timespec="minutes")

    def read_day(self, text: str) -> date:
        """Parse a date. Empty text means today."""
        if not text:
            return self.now.date()
        return self.read(text.replace("/", "-"), "date").date()

    def read(self, text: str, what: str) -> datetime:
        """Parse an ISO time. One that has no offset is in the user's zone. Raises InputError."""
        try:
            written = datetime.fromisoformat(text.strip())
        except ValueError:
            raise InputError(
                f"The {what} {text[:60]!r} cannot be read. Write a date as {self.now:%Y-%m-%d}, "
                f"and a time as {self.now:%Y-%m-%d}T14:30."
            ) from None
        if written.year not in YEARS:
            raise InputError(f"The {what} must be in the years {YEARS[0]} to {YEARS[-1]}.")

        moment = written.replace(tzinfo=written.tzinfo or self.zone).astimezone(UTC).astimezone(self.zone)
        if not written.tzinfo and moment.replace(tzinfo=None) != written:
            raise InputError(
                f"There is no {written:%H:%M} on {written:%Y-%m-%d} in {self.zone}, as the clocks go forward. "
                "Choose another time."
            )
        return moment

    def read_change(self, text: str | None, what: str, current: datetime) -> datetime:
        """Parse a time that replaces `current`. Raises InputError.

        `current` itself is returned if the text is None or shows the same minute. In the hour that is repeated
        when the clocks go back, a time without an offset stays on the same side of the change as `current`.
        """
        if text is None:
            return current
        moment = self.read(text, what)
        if not datetime.fromisoformat(text.strip()).tzinfo:
            moment = moment.replace(fold=current.fold)
        if moment.timestamp() == current.replace(second=0, microsecond=0).timestamp():
            return current
        return moment


def stamp_of(moment: datetime) -> str:
    """Format a time as the state stores it and as verifiers expect it: in UTC, with milliseconds."""
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
