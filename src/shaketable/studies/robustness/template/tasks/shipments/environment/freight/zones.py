"""Offsets from UTC, worked out here since an image may lack the time zone database."""

from datetime import date, datetime, timedelta
from functools import cache

YEARS = (2025, 2026)
_STANDARD_MINUTES = {
    "America/Chicago": -360,
    "America/Denver": -420,
    "America/New_York": -300,
    "America/Phoenix": -420,
    "Asia/Kolkata": 330,
    "Asia/Singapore": 480,
    "Europe/Amsterdam": 60,
    "Europe/Berlin": 60,
    "Europe/Brussels": 60,
    "Europe/Helsinki": 120,
    "Europe/London": 0,
    "Europe/Paris": 60,
    "UTC": 0,
}


@cache
def _periods(zone: str) -> list[tuple[date, int]]:
    standard = _STANDARD_MINUTES[zone]
    periods = [(date(YEARS[0], 1, 1), standard)]
    if zone.startswith(("Europe", "America")) and zone != "America/Phoenix":
        earliest = ((3, 25), (10, 25)) if zone.startswith("Europe") else ((3, 8), (11, 1))
        for year in YEARS:
            for (month, day), minutes in zip(earliest, (standard + 60, standard), strict=True):
                first = date(year, month, day)
                periods.append((first + timedelta(6 - first.weekday()), minutes))  # the next Sunday
    return periods


def to_utc(local: datetime, zone: str) -> datetime:
    """Right from 05:00 on, by when every zone has changed its clocks."""
    minutes = next(minutes for first, minutes in reversed(_periods(zone)) if first <= local.date())
    return local - timedelta(minutes=minutes)


def table() -> str:
    lines = ["zone,from_date,utc_offset_minutes"]
    lines += (f"{zone},{first},{minutes}" for zone in _STANDARD_MINUTES for first, minutes in _periods(zone))
    return "\n".join(lines) + "\n"
