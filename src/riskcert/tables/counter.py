"""Counting batch by batch."""

import collections
from collections.abc import Iterable
from typing import Any

import numpy as np

from riskcert.error_types.labels import MAX_CLASSES, validate_labels
from riskcert.errors import InputError
from riskcert.tables.arrays import read_pairs
from riskcert.tables.column import Column, check_lengths, read_column
from riskcert.tables.spelling import check_class_count, resolve_labels
from riskcert.tables.tally import Tally, tally_pairs


class Counter:
    """Counts that accumulate batch by batch, and merge across shards with `+` or `sum`."""

    def __init__(self, labels: Iterable[object] | None = None) -> None:
        self.labels = None if labels is None else validate_labels(labels)
        # Labels keep their spelling until the end, so the split into batches changes nothing.
        self._pairs: collections.Counter[tuple[Any, Any]] = collections.Counter()
        self._accepted: tuple[set[Any], set[Any]] = (set(), set())

    def update(self, y_true: Any, y_pred: Any) -> None:
        """Adds a batch. A batch that is refused adds nothing."""
        true, predicted, repeats = read_pairs(y_true, y_pred)
        if len(true) == len(predicted) == 0:
            return
        check_lengths({true.name: len(true), predicted.name: len(predicted)})
        for column, accepted in zip((true, predicted), self._accepted, strict=True):
            self._check_new_values(column, accepted)
        width = len(predicted.values)
        cells, indices = np.unique(true.codes * width + predicted.codes, return_inverse=True)
        counts = np.zeros(len(cells), np.int64)
        np.add.at(counts, indices, 1 if repeats is None else repeats)
        for cell, count in zip(cells.tolist(), counts.tolist(), strict=True):
            self._pairs[true.values[cell // width], predicted.values[cell % width]] += count
        for column, accepted in zip((true, predicted), self._accepted, strict=True):
            accepted.update(column.values)

    def __add__(self, other: "Counter") -> "Counter":
        if not isinstance(other, Counter):
            return NotImplemented
        if self.labels != other.labels:
            raise InputError("These counters have different labels=. Give every shard the same.")
        total = Counter(self.labels)
        total._pairs = self._pairs + other._pairs
        return total

    def __radd__(self, zero: int) -> "Counter":
        return self + Counter(self.labels) if zero == 0 else NotImplemented

    def tally(self) -> Tally:
        """The result of `count_pairs` on all the batches at once."""
        true = read_column([pair[0] for pair in self._pairs], "y_true")
        predicted = read_column([pair[1] for pair in self._pairs], "y_pred")
        repeats = np.array(list(self._pairs.values()), np.int64)
        return tally_pairs(true, predicted, self.labels, repeats=repeats)

    def _check_new_values(self, column: Column, accepted: set[Any]) -> None:
        """Refuses scores, IDs and undeclared labels at their first batch, not after the last."""
        new = [value for value in column.values if value not in accepted]
        if len(accepted) + len(new) > MAX_CLASSES:
            check_class_count(Column(column.name, [*new, *accepted], column.codes))
        if new and (self.labels is not None or not all(isinstance(value, str) for value in new)):
            resolve_labels([Column(column.name, new, column.codes)], self.labels)
