"""Selecting each column's encoding. A model's encodings are fitted on the prior's rows only."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Literal

import msgspec
import numpy as np

from riskcert.errors import InputError
from riskcert.numerics.arrays import Floats
from riskcert.sampling.dependence import list_identifier_columns
from riskcert.sampling.dependence_columns import classify_column_name
from riskcert.tabular import dates
from riskcert.tabular.cells import Cells, Frame
from riskcert.tabular.encodings import (
    Category,
    DataIndependentEncoding,
    Date,
    Number,
    parse_date_column,
)

VERSION = 1
MAX_INPUTS = 250_000_000
MAX_WORDS = 200

_IDENTIFIER = re.compile(r"(^|[\W_])(?i:id|uuid|guid)$|[a-z](Id|ID)$|^(?i:unnamed: 0|index|row)$")
_UNNAMED_INDEX = "column_1"
_CYCLES = (1.0, 7.0, 365.2425)
IDENTIFIER_REASON = "it looks like an ID"
_CONSTANT_REASON = "it does not vary"


class Features(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One fixed function from a row to a model's inputs.

    `dropped` gives each reason. `groups_digits` is the training file's convention, as in `Cells`.
    """

    format: Literal["riskcert preprocessing"]
    version: int
    columns: tuple[Number | Date | Category | DataIndependentEncoding, ...]
    dropped: dict[str, str]
    groups_digits: dict[str, dict[str, bool]] = {}

    @classmethod
    def fit(cls, prior: Frame) -> "Features":
        named = filter(classify_column_name, prior.columns)
        identifiers = list_identifier_columns({n: prior.columns[n].to_array() for n in named})
        encodings = {
            name: IDENTIFIER_REASON if name in identifiers else _select_encoding(name, cells)
            for name, cells in prior.columns.items()
        }
        return cls._from_encodings(prior, encodings)

    @classmethod
    def from_column_names(cls, frame: Frame) -> "Features":
        """The features for a prior that sees no data: only the columns' names."""
        names = frame.columns
        return cls._from_encodings(
            frame,
            {
                n: IDENTIFIER_REASON if _is_identifier_name(n) else DataIndependentEncoding(n)
                for n in names
            },
        )

    @classmethod
    def _from_encodings(
        cls, frame: Frame, chosen: Mapping[str, Number | Category | DataIndependentEncoding | str]
    ) -> "Features":
        kept = tuple(each for each in chosen.values() if not isinstance(each, str))
        dropped = {name: each for name, each in chosen.items() if isinstance(each, str)}
        convention = {name: dict(cells.groups_digits) for name, cells in frame.columns.items()}
        convention = {name: signs for name, signs in convention.items() if signs}
        return cls("riskcert preprocessing", VERSION, kept, dropped, convention)

    @property
    def width(self) -> int:
        """With no column left there is one input, always 0, so the model is a constant."""
        return max(1, sum(column.width for column in self.columns))

    def __call__(self, frame: Frame) -> Floats:
        if len(frame) * self.width > MAX_INPUTS:
            raise InputError(
                f"{len(frame):,} rows of {self.width:,} encoded inputs are over the limit of "
                f"{MAX_INPUTS:,} numbers. Give fewer rows at a time, or leave out some columns."
            )
        inputs, start = np.zeros((len(frame), self.width)), 0
        for column in self.columns:
            block = column.encode(frame.columns[column.name])
            inputs[:, start : (start := start + block.shape[1])] = block
        return inputs

    def to_bytes(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self)) + b"\n"


def _is_identifier_name(name: str) -> bool:
    return bool(_IDENTIFIER.search(name)) or classify_column_name(name) == "identifier"


def _select_encoding(name: str, cells: Cells) -> Number | Category | str:
    """A column's encoding, or the reason to drop it."""
    is_present = int(cells.is_present.sum())
    if not is_present:
        return "it is empty"
    numbers = cells.numbers[~np.isnan(cells.numbers)]
    share, distinct = len(numbers) / is_present, len(np.unique(numbers))
    if not cells.categorical and (share >= 0.9 or (share >= 0.5 and distinct > 10)):
        is_identifier = _is_identifier_sequence(name, numbers, distinct)
        return IDENTIFIER_REASON if is_identifier else _fit_number(name, cells.numbers)
    texts, rows = cells.list_distinct_values()
    counts: Counter[str] = Counter()
    for text, count in zip(texts, np.bincount(rows).tolist(), strict=True):
        counts[text] += count
    del counts[""]
    if 2 * sum(count for text, count in counts.items() if dates.is_date(text)) > is_present:
        return _fit_date(name, cells, next(iter(dates.list_evident_orders(counts)), None))
    if len(counts) == 1 and is_present == len(cells):
        return _CONSTANT_REASON
    most_common = sorted(counts, key=lambda word: (-counts[word], word))[:MAX_WORDS]
    words = [word for word in most_common if counts[word] > 1]
    if 4 * sum(counts[word] for word in words) < is_present:
        return "its values rarely repeat, as in an ID or free text"
    return Category(name, tuple(sorted(words)))


def _is_identifier_sequence(name: str, numbers: Floats, distinct: int) -> bool:
    """Integers that are named as IDs, or that are too dense to be all distinct by chance."""
    if (numbers != np.rint(numbers)).any() or 10 * distinct < 9 * len(numbers):
        return False
    packed = distinct == len(numbers) >= 100 and numbers.max() < numbers.min() + 5 * distinct
    return bool(packed or name == _UNNAMED_INDEX or _IDENTIFIER.search(name))


def _fit_number(name: str, values: Floats) -> Number | str:
    known = values[~np.isnan(values)]
    has_missing, least = len(known) < len(values), None
    if known.min() == known.max() and not has_missing:
        return _CONSTANT_REASON
    low, middle, high = np.quantile(known, [0.05, 0.5, 0.95], method="nearest")
    if known.min() > 0 and low < middle / 5 and middle < high / 5:  # it spans orders of magnitude
        least, known = float(known.min()), np.log(known)
    return Number(name, *compute_centre_and_spread(known), has_missing, least)


def _fit_date(name: str, cells: Cells, order: dates.Order | None) -> Date | str:
    days = parse_date_column(cells, order)
    known = days[~np.isnan(days)]
    if 2 * len(known) < cells.is_present.sum():
        return "its dates could be day first or month first; write them as 2024-12-31"
    if not np.ptp(known) and len(known) == len(days):
        return _CONSTANT_REASON
    cycles = tuple(each for each in _CYCLES if np.ptp(known) > 2 * each and np.ptp(known % each))
    return Date(
        name, *compute_centre_and_spread(known), len(known) < len(days), None, order, cycles
    )


def compute_centre_and_spread(values: Floats) -> tuple[float, float]:
    """The winsorised mean and standard deviation, which a typing error does not move."""
    ordered, outer = np.sort(values), (len(values) + 80) // 100
    inner = np.clip(values, ordered[outer], ordered[-1 - outer])
    inner = inner if inner.min() < inner.max() else values
    size = float(abs(inner).max()) or 1.0  # squares must not overflow
    return float((inner / size).mean() * size), float((inner / size).std() * size) or size
