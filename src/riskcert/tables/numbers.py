"""Parsing numbers that have a decimal point or comma, and perhaps grouped digits."""

import math
import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from riskcert.errors import InputError, format_value
from riskcert.numerics.arrays import Floats

CURRENCY = re.compile(r"\s?[$€£¥₹]\s?")
MISSING_VALUES = frozenset(
    {"", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "\\n", "?", "-"}
)
BOOLEAN_VALUES = {"true": 1.0, "false": 0.0}
GROUPING_SPACES = " '\u00a0\u202f\u2019"


def _compile_grammar(decimal_mark: str, separator: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{separator}{GROUPING_SPACES}]\d{{3}})+(?:[{decimal_mark}]\d*)?"
    plain = rf"\d+(?:[{decimal_mark}]\d*)?|[{decimal_mark}]\d+"
    return re.compile(rf"[-+\u2212]?(?:(?P<grouped>{grouped})|(?:{plain})(?:[eE][-+]?\d+)?)", re.A)


_GRAMMARS = {".": _compile_grammar(".", ","), ",": _compile_grammar(",", ".")}
_TO_PYTHON = {
    decimal_mark: str.maketrans(decimal_mark + "\u2212", ".-", separator + GROUPING_SPACES)
    for decimal_mark, separator in (".,", ",.")
}


def is_missing_value(text: str) -> bool:
    return text.strip().casefold() in MISSING_VALUES


def is_number(text: str) -> bool:
    return any(grammar.fullmatch(text.strip()) for grammar in _GRAMMARS.values())


def parse_number(text: str, decimal_mark: str) -> float:
    """The value of `text`, or NaN if it is not a finite number with this decimal mark."""
    text = text.strip()
    if not _GRAMMARS[decimal_mark].fullmatch(text):
        return math.nan
    number = float(text.translate(_TO_PYTHON[decimal_mark]))
    return number if math.isfinite(number) else math.nan


def normalize_number(number: float) -> str:
    return str(int(number)) if number.is_integer() and abs(number) < 1e16 else repr(number)


def detect_decimal_mark(cells: Iterable[str], default: str | None) -> str | None:
    """The only decimal mark that can parse some of `cells`; None if each mark is needed."""
    required: set[str] = set()
    for cell in cells:
        if "." in cell or "," in cell:
            values = _parse_with_each_mark(cell)
            required |= values.keys() if len(values) == 1 else set()
    return None if len(required) > 1 else next(iter(required), default)


def parse_numbers(
    texts: Sequence[str], file_mark: str | None, locate: Callable[[int], str]
) -> Floats:
    """`texts` as numbers, with NaN for a missing value. See `resolve_decimal_mark`."""
    numbers = _parse_python_floats(texts) if file_mark == "." else None
    if numbers is not None:
        return numbers
    decimal_mark = resolve_decimal_mark(texts, file_mark, locate)
    return np.array([parse_number(text, decimal_mark) for text in texts], np.float64)


def resolve_decimal_mark(
    texts: Sequence[str], file_mark: str | None, locate: Callable[[int], str]
) -> str:
    """The decimal mark that parses every text, or an `InputError` at `locate(index)`.

    `1,234` and `1.234` are ambiguous. The other texts decide or else `file_mark`, the decimal mark
    of the rest of the file. A thousands separator is never assumed without evidence.
    """
    candidates = {
        index: _parse_with_each_mark(text)
        for index, text in enumerate(texts)
        if not is_missing_value(text)
    }
    marks = set(_GRAMMARS)
    for index, values in candidates.items():
        if not marks & values.keys():
            problem = "mixes decimal points and commas" if values else "is not a finite number"
            raise InputError(
                f"{format_value(texts[index])} in {locate(index)} {problem}. Write plain numbers, "
                "such as 1234.5, without units."
            )
        marks &= values.keys()
    mark = file_mark if file_mark in marks and file_mark is not None else max(marks)
    has_grouping = any(
        len(values) == 1 and _is_grouped(texts[index], mark) for index, values in candidates.items()
    )
    has_known_mark = len(marks) == 1 or mark == file_mark
    for index, values in candidates.items():
        if len(set(values.values())) > 1 and not (
            has_grouping if _is_grouped(texts[index], mark) else has_known_mark
        ):
            low, high = sorted(map(normalize_number, values.values()), key=float)
            raise InputError(
                f"{format_value(texts[index])} in {locate(index)} could be {low} or {high}. "
                "Save the file without thousands separators, or write a fourth decimal."
            )
    return mark


def _parse_python_floats(texts: Sequence[str]) -> Floats | None:
    """A fast path for large matrices; None if any text needs the full grammar."""
    joined = "".join(texts)
    if "_" in joined or not joined.isascii():
        return None
    try:
        numbers = np.fromiter(map(float, texts), np.float64, len(texts))
    except ValueError:
        return None
    return numbers if np.isfinite(numbers).all() else None


def _parse_with_each_mark(text: str) -> dict[str, float]:
    values = {decimal_mark: parse_number(text, decimal_mark) for decimal_mark in _GRAMMARS}
    return {decimal_mark: value for decimal_mark, value in values.items() if not math.isnan(value)}


def _is_grouped(text: str, decimal_mark: str) -> bool:
    match = _GRAMMARS[decimal_mark].fullmatch(text.strip())
    return match is not None and match["grouped"] is not None
