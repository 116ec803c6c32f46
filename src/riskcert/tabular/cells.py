"""A table's cells as numbers, words and missing values, from any file or frame."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from riskcert.error_types.labels import fold_text
from riskcert.numerics.arrays import Floats, Integers
from riskcert.tables.numbers import (
    BOOLEAN_VALUES,
    CURRENCY,
    detect_decimal_mark,
    is_missing_value,
    is_number,
    normalize_number,
    parse_number,
)

_NEGATIVE = re.compile(r"^\((.+)\)$|^(.+)-$")
_EXTRA_MISSING_VALUES = frozenset({"nat", "inf", "-inf"})


@dataclass(frozen=True)
class Cells:
    """One column. Row `i` holds `numbers[i]` or, if that is NaN, `words[codes[i]]`.

    The last word is "", for a missing value. `categorical` is set if the frame declares its numbers
    to be codes. `groups_digits` says whether the mark in a cell such as 1,234 was parsed as a
    thousands separator, and `guess` quotes such a cell if no other cell confirmed that.
    """

    numbers: Floats
    codes: Integers
    words: tuple[str, ...] = ("",)
    categorical: bool = False
    groups_digits: Mapping[str, bool] = field(default_factory=dict)
    guess: str | None = None

    @classmethod
    def from_numbers(cls, values: Any) -> Self:
        numbers = np.asarray(values, np.float64)
        return cls(np.where(np.isinf(numbers), np.nan, numbers), np.broadcast_to(-1, len(numbers)))

    @classmethod
    def from_text(cls, texts: Any, thousands: str = ",") -> Self:
        """`thousands` holds the thousands separators, for a cell such as 1,234 or 1.234."""
        indices: dict[str, int] = {}
        rows = np.array([indices.setdefault(str(text), len(indices)) for text in texts], np.int64)
        words = [normalize_word(text) for text in indices]
        numbers = np.array([_parse_cell(word, thousands) for word in words], np.float64)
        is_word = np.isnan(numbers) & np.array([word != "" for word in words], bool)
        return cls(numbers[rows], np.where(is_word[rows], rows, -1), (*words, ""))

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: Any) -> Self:
        return replace(self, numbers=self.numbers[rows], codes=self.codes[rows])

    @property
    def is_present(self) -> Any:
        return (self.codes >= 0) | ~np.isnan(self.numbers)

    def list_distinct_values(self) -> tuple[list[str], Integers]:
        """The distinct cells as text, numbers too, and each row's index among them."""
        is_numeric = ~np.isnan(self.numbers)
        rows = np.empty(len(self), np.int64)
        numbers, rows[is_numeric] = np.unique(self.numbers[is_numeric], return_inverse=True)
        codes, indices = np.unique(self.codes[~is_numeric], return_inverse=True)
        rows[~is_numeric] = indices + len(numbers)
        return [
            *map(normalize_number, numbers.tolist()),
            *(self.words[code] for code in codes),
        ], rows

    def to_array(self) -> NDArray[Any]:
        """The numbers or, if the column has words, every cell as text."""
        if (self.codes < 0).all():
            return self.numbers
        texts, rows = self.list_distinct_values()
        return np.array(texts, dtype=object)[rows]


@dataclass(frozen=True)
class Frame:
    """Named columns of `length` rows. Indexing selects rows."""

    columns: Mapping[str, Cells]
    length: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, rows: Integers) -> "Frame":
        return Frame({name: cells[rows] for name, cells in self.columns.items()}, len(rows))


def normalize_word(text: str) -> str:
    """A cell without its case, spacing or full stop; "" for a missing value."""
    word = fold_text(text).rstrip(".")
    return "" if is_missing_value(word) or word in _EXTRA_MISSING_VALUES else word


def _parse_cell(word: str, thousands: str) -> float:
    """A number as a spreadsheet shows it: perhaps with a currency, a per cent sign or brackets."""
    text = _NEGATIVE.sub(r"-\1\2", CURRENCY.sub("", word))
    digits = text.removesuffix("%")
    if not is_number(digits):
        return BOOLEAN_VALUES.get(word, math.nan)
    mark, other_mark = (",", ".") if "," in digits else (".", ",")
    default_mark = other_mark if mark in thousands else mark
    number = parse_number(digits, detect_decimal_mark([digits], None) or default_mark)
    if digits == text:
        return number
    return math.nan if "e" in digits else float(Decimal(repr(number)).scaleb(-2))  # exactly 1/100
