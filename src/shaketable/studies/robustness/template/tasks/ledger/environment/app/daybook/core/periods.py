"""Stretches of whole days."""

from dataclasses import dataclass
from datetime import date

from daybook.core.dates import ONE_DAY, month_end


@dataclass(frozen=True)
class Period:
    start: date
    end: date

    def __contains__(self, day: date) -> bool:
        return self.start <= day <= self.end

    @property
    def days(self) -> int:
        return (self.end - self.start).days + 1


def shared_days(period: Period, other: Period) -> int:
    """How many days belong to both periods."""
    start, end = max(period.start, other.start), min(period.end, other.end)
    return Period(start, end).days if start <= end else 0


def calendar_months(period: Period) -> list[Period]:
    """The period, cut at each month end."""
    pieces = []
    start = period.start
    while start <= period.end:
        pieces.append(Period(start, min(month_end(start), period.end)))
        start = month_end(start) + ONE_DAY
    return pieces
