"""Encodings of one cell as a model's inputs. Each accepts any cell."""

import zlib
from typing import Annotated

import msgspec
import numpy as np
from numpy.typing import NDArray

from riskcert.numerics.arrays import Floats, Integers
from riskcert.tabular import dates
from riskcert.tabular.cells import Cells

Positive = Annotated[float, msgspec.Meta(gt=0)]

_LINEAR_RANGE = 3.0  # in spreads from the centre; beyond it, the scale is logarithmic
_MAX_DISTANCE = 1e6
_SERIAL_OF_1970 = 25_569
_BUCKET_COUNT = 8
_FREQUENCIES = (0.5, 1.5)


class Encoding(msgspec.Struct, frozen=True, forbid_unknown_fields=True, tag_field="kind"):
    name: str

    @property
    def width(self) -> int:
        return self.encode(Cells.from_numbers([])).shape[1]  # type: ignore[no-any-return]

    def encode(self, cells: Cells) -> Floats:
        """A row of finite inputs for each cell."""
        raise NotImplementedError

    def find_unparsed(self, cells: Cells) -> NDArray[np.bool_]:
        """Which cells are not empty and yet are encoded as missing."""
        return np.zeros(len(cells), bool)


class Number(Encoding, frozen=True, tag="number"):
    """The distance from `centre` in `spread`s, with a missing value at the centre.

    With `least`, the distance is that of log(max(number, least)).
    With `flag_gaps`, a second input says whether the value was missing.
    """

    centre: float
    spread: Positive
    flag_gaps: bool
    least: Positive | None = None

    def parse_values(self, cells: Cells) -> Floats:
        return (
            cells.numbers if self.least is None else np.log(np.maximum(cells.numbers, self.least))
        )

    def encode(self, cells: Cells) -> Floats:
        return np.column_stack(self._compute_inputs(self.parse_values(cells)))

    def find_unparsed(self, cells: Cells) -> NDArray[np.bool_]:
        return np.asarray(cells.is_present & np.isnan(self.parse_values(cells)))

    def _compute_inputs(self, values: Floats) -> list[Floats]:
        with np.errstate(over="ignore"):
            distance = np.clip((values - self.centre) / self.spread, -_MAX_DISTANCE, _MAX_DISTANCE)
        near = np.clip(distance, -_LINEAR_RANGE, _LINEAR_RANGE)
        scaled = np.nan_to_num(near + np.arcsinh(distance - near))
        return [scaled, np.isnan(values).astype(np.float64)] if self.flag_gaps else [scaled]


class Date(Number, frozen=True, tag="date"):
    """A number of days, and its phase in each of the `cycles`, which are periods in days."""

    order: dates.Order | None = None
    cycles: tuple[Positive, ...] = ()

    def parse_values(self, cells: Cells) -> Floats:
        return parse_date_column(cells, self.order)

    def _compute_inputs(self, values: Floats) -> list[Floats]:
        angles = [2 * np.pi * (values % cycle) / cycle for cycle in self.cycles]
        return [*super()._compute_inputs(values), *_compute_fourier_features(angles)]


class Category(Encoding, frozen=True, tag="category"):
    """One-hot encoding of `words`. Any other word is a missing value: all zeros."""

    words: tuple[str, ...]

    def encode(self, cells: Cells) -> Floats:
        return np.eye(len(self.words) + 1, len(self.words))[self._find_word_indices(cells)]

    def find_unparsed(self, cells: Cells) -> NDArray[np.bool_]:
        return np.asarray(cells.is_present & (self._find_word_indices(cells) < 0))

    def _find_word_indices(self, cells: Cells) -> Integers:
        known, (texts, rows) = (
            {word: index for index, word in enumerate(self.words)},
            cells.list_distinct_values(),
        )
        return np.array([known.get(text, -1) for text in texts], np.int64)[rows]


class DataIndependentEncoding(Encoding, frozen=True, tag="unseen"):
    """For a prior that sees no data. A word is hashed to two of a few buckets.

    A number gives its sign and Fourier features of its logarithm. A change of unit only shifts
    their phase, so a threshold costs about the same KL in any unit.
    """

    def encode(self, cells: Cells) -> Floats:
        logs = np.log(np.where(cells.numbers == 0, np.nan, abs(cells.numbers)))
        sign = np.nan_to_num(np.sign(cells.numbers))
        buckets = np.zeros((len(cells.words), _BUCKET_COUNT))
        for index, word in enumerate(cells.words[:-1]):
            code = zlib.crc32(word.encode(errors="replace"))
            buckets[index, code % _BUCKET_COUNT] += 1
            buckets[index, (code >> 8) % _BUCKET_COUNT] -= 1
        fourier_features = _compute_fourier_features(
            [frequency * logs for frequency in _FREQUENCIES]
        )
        return np.column_stack([sign, *fourier_features, buckets[cells.codes]])


def parse_date_column(cells: Cells, order: dates.Order | None) -> Floats:
    codes, rows = np.unique(cells.codes, return_inverse=True)
    days = np.array([dates.parse_date(cells.words[code], order) for code in codes], np.float64)[
        rows
    ]
    serial = cells.numbers - _SERIAL_OF_1970  # how a spreadsheet shows a date without its format
    return np.where((cells.numbers > 10_000) & (cells.numbers < 80_000), serial, days)


def _compute_fourier_features(angles: list[Floats]) -> list[Floats]:
    return [np.nan_to_num(basis(angle)) for angle in angles for basis in (np.sin, np.cos)]
