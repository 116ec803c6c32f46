"""Dates and times in a table's cells, as days since 1970."""

import math
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Literal

Order = Literal["day first", "month first"]

_DAY_SECONDS = 86_400

_MONTH_NAMES = "jan feb mar apr may jun jul aug sep oct nov dec"
_MONTHS = {name: number for number, name in enumerate(_MONTH_NAMES.split(), 1)}
_DATE = re.compile(
    r"(\d{1,4}|[a-z]{3,9})([-/. ]) ?(\d\d?|[a-z]{3,9})[-/.,]? ?(?<![0-9])(\d{1,4})"
    r"(?:,?[ t](?=\d\d?:)(.+))?",
    re.ASCII,
)
_TIME = re.compile(r"(\d\d?)(:[\d:.]+) ?([ap]m)? ?(z|[-+][\d:]+)?", re.ASCII)


def parse_date(word: str, order: Order | None) -> float:
    """Days since 1970. NaN if `word` is no date, or needs a missing `order`, as 01/02/2024 does."""
    readings = _parse_in_each_order(word)
    if order is not None:
        return readings.get(order, math.nan)
    return next(iter(readings.values())) if len(set(readings.values())) == 1 else math.nan


def is_date(word: str) -> bool:
    return bool(_parse_in_each_order(word))


def is_ambiguous(word: str) -> bool:
    return len(set(_parse_in_each_order(word).values())) > 1


def list_evident_orders(words: Iterable[str]) -> list[Order]:
    """The orders that some of these dates require, most common first."""
    shown = [
        order for found in map(_parse_in_each_order, words) if len(found) == 1 for order in found
    ]
    return sorted(sorted(set(shown)), key=shown.count, reverse=True)


def _parse_in_each_order(word: str) -> dict[Order, float]:
    """The date under each order that can parse it. Most formats agree under both."""
    match = _DATE.fullmatch(word)
    if match is None:
        return {}
    first, separator, second, third, time = match.groups()
    day_first, month_first = (third, second, first), (third, first, second)
    if first.isdigit() and len(first) == 4:
        day_first = month_first = (first, second, third)
    elif first.isalpha():
        day_first = month_first
    elif second.isalpha() or separator == ".":
        month_first = day_first
    values = {parts: _convert_to_days(*parts, time) for parts in {day_first, month_first}}
    found: dict[Order, float] = {"day first": values[day_first], "month first": values[month_first]}
    return {order: value for order, value in found.items() if not math.isnan(value)}


def _convert_to_days(year: str, month: str, day: str, time: str | None) -> float:
    clock = _TIME.fullmatch(time or "0:00")
    if clock is None:
        return math.nan
    hour, minutes, half, zone = clock.groups("")
    hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour)
    try:
        year = datetime.strptime(year, "%y").strftime("%Y") if len(year) == 2 else year
        date = f"{year}-{int(_MONTHS.get(month[:3], month)):02}-{int(day):02}"
        moment = datetime.fromisoformat(f"{date}T{hours:02}{minutes}{zone.upper()}")
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / _DAY_SECONDS
    except (ValueError, OverflowError):
        return math.nan
