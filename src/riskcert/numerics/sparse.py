"""Counts whose memory follows the observed cells, not the size of the matrix."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from riskcert.numerics.arrays import Floats, Integers


class Quadrants(NamedTuple):
    """Each class against the rest: true and false positives and negatives."""

    tp: Floats
    fn: Floats
    fp: Floats
    tn: Floats

    @classmethod
    def from_counts(cls, counts: "SparseCounts") -> Self:
        """The last two axes are true and predicted. Any leading axes are kept."""
        *leading, class_count = shape = counts.shape[:-1]
        rows, columns = np.divmod(counts.indices, class_count)
        batches, true = np.divmod(rows, class_count)
        size, is_error = counts.size // class_count, true != columns
        # Right predictions and errors are summed apart, so that nothing cancels.
        tp, fn = counts.sum_by(rows + size * is_error, 2 * size).reshape(2, *shape)
        column_keys = np.where(is_error, batches * class_count + columns, size)
        fp = counts.sum_by(column_keys, size + 1)[:size].reshape(*leading, class_count)
        true_counts = tp + fn
        tn = np.maximum(true_counts.sum(-1, keepdims=True) - true_counts - fp, 0)
        return cls(tp, fn, fp, tn)

    @classmethod
    def from_probabilities(cls, matrix: Floats) -> Self:
        off_diagonal = ~np.eye(len(matrix), dtype=bool)
        errors = matrix * off_diagonal
        # Row by row: subtracted from the total, rounding would invent true negatives.
        tn = ((matrix.sum(1, keepdims=True) - matrix) * off_diagonal).sum(0)
        return cls(matrix.diagonal(), errors.sum(1), errors.sum(0), tn)


@dataclass(frozen=True, eq=False)
class SparseCounts:
    """The nonzero `values` of an array, at strictly increasing row-major `indices`."""

    shape: tuple[int, ...]
    indices: Integers
    values: NDArray[Any]

    @classmethod
    def from_dense(cls, array: NDArray[Any]) -> Self:
        indices = np.flatnonzero(array)
        return cls(array.shape, indices, array.ravel()[indices])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def total(self) -> float:
        return float(self.values.sum())

    @property
    def coordinates(self) -> tuple[Integers, ...]:
        """The index of each value along each axis."""
        return np.unravel_index(self.indices, self.shape)

    @cached_property
    def quadrants(self) -> Quadrants:
        return Quadrants.from_counts(self)

    def to_dense(self) -> NDArray[Any]:
        array = np.zeros(self.size, self.values.dtype)
        array[self.indices] = self.values
        return array.reshape(self.shape)

    def sum_by(self, keys: Integers, key_count: int) -> Floats:
        """The total of the values with each key, given one key for each value."""
        return np.bincount(keys, self.values, key_count).astype(np.float64, copy=False)

    def find_positions(self, indices: Any) -> Integers:
        """Where each row-major index is in `values`, or `len(values)` if its entry is zero."""
        positions = np.searchsorted(self.indices, indices)
        is_stored = np.append(self.indices, -1)[positions] == indices
        return np.where(is_stored, positions, len(self.indices))

    def get_values(self, indices: Any) -> NDArray[Any]:
        """The entries at row-major `indices`, zeros included."""
        values: NDArray[Any] = np.append(self.values, 0)[self.find_positions(indices)]
        return values

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, SparseCounts)
            and self.shape == other.shape
            and np.array_equal(self.indices, other.indices)
            and np.array_equal(self.values, other.values)
        )
