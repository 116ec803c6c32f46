"""The counts of a record as arrays, and the hits and trials of each family of proportions."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riskcert.audit.base import EvidenceChecker, require
from riskcert.audit.exact import Floats
from riskcert.certificate.schema.arrays import decode_array, decode_sparse_array
from riskcert.certificate.schema.counts import (
    BandsRecord,
    ClassesRecord,
    ProportionsRecord,
    TypesRecord,
)
from riskcert.certificate.schema.records import MAX_EXAMPLES, Numbers

Quadrants = tuple[Floats, Floats, Floats, Floats]
"""Each class's true positives, false negatives, false positives and true negatives."""


@dataclass(frozen=True, eq=False)
class OutcomeCounts(EvidenceChecker):
    """Counts are checked so that every sum of them is exact. Only observed ones are held."""

    @property
    def has_integer_counts(self) -> bool:
        return not self.source.soft

    @property
    def has_whole_rows(self) -> bool:
        """Whether fractional counts add up to an integer in each true class."""
        return bool(self.source.soft)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        is_counted = isinstance(self.terms.outcomes, ClassesRecord | BandsRecord | TypesRecord)
        require(is_counted, "terms.outcomes does not suit the source.")
        return self.terms.outcomes.get_shape()

    @cached_property
    def observed(self) -> tuple[NDArray[np.int64], Floats]:
        """The row-major indices of the outcomes that occurred, and their counts."""
        require(self.record.counts is not None, f"{self.path}.counts is missing.")
        indices, counts = decode_sparse_array(self.record.counts or Numbers([]), self.shape)
        total = counts.sum()
        is_valid = (counts > 0).all() and 0.5 < total < MAX_EXAMPLES + 0.5
        spacing = 1.0 if self.has_integer_counts else math.ulp(total)
        is_exact = is_valid and not np.fmod(counts, spacing).any()
        require(is_exact, f"{self.path}.counts cannot be added up exactly.")
        if self.has_whole_rows:
            rows = np.bincount(indices // self.shape[-1], counts)
            is_whole = ((rows <= np.rint(rows)) & (np.rint(rows) - rows <= 1e-5 * rows)).all()
            require(is_whole, f"{self.path}.counts exceed their examples.")
        return indices, counts

    @cached_property
    def counts(self) -> Floats:
        """Dense, so only for what is as large already: costs, or a claim on every row."""
        counts = np.zeros(self.shape)
        counts.flat[self.observed[0]] = self.observed[1]
        return counts

    @cached_property
    def total(self) -> float:
        return float(self.observed[1].sum())

    @property
    def m(self) -> int:
        require(abs(self.total - round(self.total)) <= 0.25, f"{self.path}.counts has no size.")
        return round(self.total)

    @cached_property
    def quadrants(self) -> Quadrants:
        (indices, counts), size = self.observed, self.shape[0]
        true, predicted = np.divmod(indices, size)
        tp, rows, columns = (
            np.bincount(keys, weights, size).astype(np.float64)
            for keys, weights in (
                (true, counts * (true == predicted)),
                (true, counts),
                (predicted, counts),
            )
        )
        return tp, rows - tp, columns - tp, self.total - rows - (columns - tp)

    @property
    def has_equal_classes(self) -> bool:
        if len(self.shape) < 2 or self.shape[0] < 2:
            return False
        sizes = np.rint(self.quadrants[0] + self.quadrants[1])
        return bool(sizes.max() == sizes.min() >= 10)

    @cached_property
    def loss_names(self) -> list[str]:
        """The claim's name for each loss that was fixed in advance."""
        return [f"risk[{name}]" for name in self.terms.costs] + ["error"] * (len(self.shape) == 2)

    def get_loss(self, name: str) -> Floats:
        if name == "error":
            return 1 - np.eye(self.shape[0])
        return decode_array(self.terms.costs[name[len("risk[") : -1]], self.shape)

    @cached_property
    def partition(self) -> Floats | None:
        """Each cell's type, if cells are grouped into named types."""
        partition = getattr(self.terms.outcomes, "partition", None)
        return None if partition is None else decode_array(partition, self.shape)

    @cached_property
    def type_names(self) -> list[Any]:
        """Empty if each cell of a matrix is its own type."""
        outcomes = self.terms.outcomes
        return (
            outcomes.names or [] if isinstance(outcomes, ClassesRecord) else outcomes.get_labels()
        )

    @property
    def type_count(self) -> int:
        return len(self.type_names) or math.prod(self.shape)

    @cached_property
    def type_counts(self) -> Floats:
        if self.partition is None:
            return self.counts
        types = self.partition.ravel().astype(int)
        return np.bincount(types, self.counts.ravel(), self.type_count).astype(np.float64)

    def get_limits(self, name: str, hits: Floats, trials: Floats | None) -> tuple[Floats, Floats]:
        """The claimed ends of the members of a family with these counts, or else 0 and 1."""
        claim = self.record.claims.get(name)
        if not isinstance(claim, ProportionsRecord):
            return np.zeros(hits.shape), np.ones(hits.shape)
        table = np.array(claim.table).T
        keys = hits + 1j * (self.total if trials is None else trials)  # sorted as the table is
        rows = np.searchsorted(table[0] + 1j * table[1], keys)
        return table[2, rows], table[3, rows]
