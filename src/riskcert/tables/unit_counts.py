"""Each unit's counts by outcome, kept in batches of whole units."""

import tempfile
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from riskcert.numerics.arrays import Floats, Integers

PROBABILITY_SCALE = 2**32
"""Probabilities are counted in multiples of 1 / PROBABILITY_SCALE, so that their sums are exact."""

MAX_SOFT_ENTRIES = 2_000_000
"""Above this many probabilities, a histogram's rounding would cancel what Gaffke's bound gains."""

_MAX_MEMORY_BYTES = 1 << 26


class UnitBatch(NamedTuple):
    """Entry i gives `weights[i]` to outcome `cells[i]` of a unit, within a group.

    Unit codes are local to the batch, and entries may repeat.
    """

    units: Integers
    groups: Integers
    cells: Integers
    weights: Integers


class UnitCounts:
    """Batches that can be read any number of times. Large ones wait in an unnamed temporary file.

    With `per_example`, each unit is one example of a soft prediction.
    """

    def __init__(
        self, group_names: Sequence[str] = (), *, soft: bool = False, per_example: bool = False
    ) -> None:
        self.group_names, self.soft, self.per_example = tuple(group_names), soft, per_example
        self._file = tempfile.SpooledTemporaryFile(_MAX_MEMORY_BYTES)  # noqa: SIM115
        self._batch_count = 0

    @classmethod
    def from_rows(
        cls,
        cells: Integers,
        units: Integers,
        groups: Integers | None = None,
        group_names: Sequence[str] = (),
    ) -> Self:
        """From each row's flat outcome index, unit code and index into `group_names`."""
        counts = cls(group_names)
        counts.add(units, groups, cells, np.ones(len(cells), np.int64))
        return counts

    @classmethod
    def from_probabilities(
        cls,
        true: Integers,
        probabilities: Floats,
        units: Integers | None,
        groups: Integers | None = None,
        group_names: Sequence[str] = (),
    ) -> Self:
        """From each row's true class and its probabilities, both in the order of the labels."""
        counts = cls(group_names, soft=True, per_example=units is None)
        weights = np.rint(probabilities * PROBABILITY_SCALE).astype(np.int64)
        counts.add_soft(np.arange(len(true)) if units is None else units, groups, true, weights)
        return counts

    def add(
        self, units: Integers, groups: Integers | None, cells: Integers, weights: Integers
    ) -> None:
        """Adds the entries of a `UnitBatch`, none of whose units is in another batch."""
        for array in (units, np.zeros_like(units) if groups is None else groups, cells, weights):
            np.save(self._file, array.astype(np.min_scalar_type(array.max(initial=0))))
        self._batch_count += 1

    def add_soft(
        self, units: Integers, groups: Integers | None, true: Integers, weights: Integers
    ) -> None:
        """As `add`, with a true class and a row of weights over the predicted classes."""
        rows, predicted = np.nonzero(weights)
        cells = true[rows] * weights.shape[1] + predicted
        self.add(
            units[rows], None if groups is None else groups[rows], cells, weights[rows, predicted]
        )

    def __iter__(self) -> Iterator[UnitBatch]:
        self._file.seek(0)
        for _ in range(self._batch_count):
            yield UnitBatch(*(np.load(self._file).astype(np.int64) for _ in UnitBatch._fields))

    def __del__(self) -> None:
        self._file.close()
