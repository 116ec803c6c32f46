"""A test set drawn class by class: each row of the matrix is a sample of its own.

The counts are never reweighted. The real class frequencies weigh the rows' claims and, without
them, only what rests on recall is answered.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from riskcert.bounds.confidence_set import ConfidenceSet, LossBound
from riskcert.bounds.pooled import ClassLosses, bound_pooled_mean
from riskcert.bounds.regions import Box, Simplex
from riskcert.certificate.schema.counts import DualWitness
from riskcert.errors import InputError
from riskcert.evidence.analyzer import Claim, ClaimDefinition, Sample
from riskcert.evidence.claims import PooledClaim
from riskcert.evidence.count_analyzer import CellIntervals, LossBounds
from riskcert.evidence.families import (
    ERROR,
    MARGINS,
    MEAN_RECALL,
    RATES,
    RECALL,
    BinomialCounts,
    DeclaredLoss,
    RatioFamily,
)
from riskcert.evidence.held_out import HeldOutAnalyzer
from riskcert.evidence.spec import CertificateSpec
from riskcert.numerics.arrays import Floats
from riskcert.numerics.interval import IntervalArray, Tails
from riskcert.numerics.rounding import EPS, round_down, round_up
from riskcert.numerics.sparse import SparseCounts


class _PooledError(ClaimDefinition):
    def build(self, analyzer: "StratifiedAnalyzer", delta: float) -> Claim:
        return analyzer.bound_mean(analyzer.zero_one_loss, analyzer.split_delta(delta))


def _count_rows(counts: SparseCounts, _: Any) -> BinomialCounts:
    matrix = counts.to_dense()
    return BinomialCounts(matrix, matrix.sum(-1, keepdims=True))


_POOLED_ERROR = _PooledError(ERROR.name, ERROR.weight, ERROR.description)
_ROWS = RatioFamily(RATES.name, RATES.weight, "each cell, given its true class", _count_rows)
_CLASS_CONDITIONAL = {RECALL, MEAN_RECALL}


class StratifiedAnalyzer(HeldOutAnalyzer):
    upper_share_of_cost = 1 / 2

    @classmethod
    def select_claims(
        cls, spec: CertificateSpec, definitions: Sequence[ClaimDefinition]
    ) -> Sequence[ClaimDefinition] | None:
        if spec.frequencies is None:
            equivalents = [definition.get_equivalent(spec) for definition in definitions]
            return equivalents if set(equivalents) <= _CLASS_CONDITIONAL else None
        if MARGINS in definitions:
            return None
        if set(definitions) <= _CLASS_CONDITIONAL:
            return definitions
        if list(definitions) == [ERROR]:
            return [_POOLED_ERROR, RECALL]
        if all(isinstance(definition, DeclaredLoss) for definition in definitions):
            return [*definitions, RECALL]
        return [_ROWS, RECALL]

    @classmethod
    def redirect_claim(cls, spec: CertificateSpec, definition: ClaimDefinition) -> ClaimDefinition:
        # With two classes, recall determines the whole row.
        return RECALL if definition is _ROWS and spec.space.shape == (2, 2) else definition

    def bound_mean(self, loss: Floats, tails: Tails) -> PooledClaim:
        losses = ClassLosses.from_matrix(self.counts.to_dense(), loss)
        return PooledClaim(*bound_pooled_mean(losses, self._frequencies, tails))

    def sample_ratio(self, family: RatioFamily, index: int) -> Sample:
        if family is not RECALL:
            raise _build_design_error()
        return super().sample_ratio(family, index)

    def sample_loss(self, loss: Floats) -> Sample:
        raise _build_design_error()

    @cached_property
    def cells(self) -> CellIntervals | None:
        if self.spec.frequencies is None:
            return None
        weights = self._frequencies[:, None]
        lower, estimate, upper = (weights * values for values in self._rows[:3])
        estimate[self._frequencies == 0] = 0.0
        upper = np.minimum(round_up(upper), weights)
        flat = IntervalArray(
            round_down(lower).ravel(), estimate.ravel(), upper.ravel(), self._rows[3]
        )
        max_unobserved = float(np.delete(flat.upper, self.counts.indices).max(initial=0.0))
        return CellIntervals(self.counts.shape, flat.select, max_unobserved)

    @property
    def bounds_any_loss(self) -> bool:
        return self.spec.frequencies is not None

    @cached_property
    def error_bounds(self) -> LossBounds | None:
        return None if self.spec.frequencies is None else self.bound_loss(self.zero_one_loss)

    def maximize_loss(self, loss: Floats) -> LossBound:
        """The better of bounding each row by itself, and splitting off a pooled claim."""
        rows = Box(self._rows.lower, self._rows.upper).maximize_loss(loss)
        terms = self._frequencies * rows.value
        value = terms.sum() + EPS * (len(terms) + 2) * abs(terms).sum()
        by_rows = LossBound(float(value), DualWitness("rows", tuple(rows.nu.tolist())))
        counts, references = self.counts.to_dense().ravel(), self.list_reference_losses()
        pooled = ConfidenceSet(counts, [Simplex()], references).maximize_loss(loss.ravel())
        return min(pooled, by_rows, key=lambda bound: bound.value)

    def estimate_loss(self, loss: Floats) -> float:
        assert self.cells is not None
        return float(np.vdot(self.cells.to_dense().estimate, loss))

    @cached_property
    def _rows(self) -> IntervalArray:
        """Each prediction's probability given the true class. Recall gives the diagonal."""
        lower, estimate, upper, claim = self.get_intervals(_ROWS)
        recall = self.get_intervals(RECALL)
        upper = np.minimum(upper, 1 - recall.lower[:, None] + EPS)
        lower = np.maximum(lower, 1 - recall.upper[:, None] - EPS if len(lower) == 2 else 0.0)
        np.fill_diagonal(lower, recall.lower)
        np.fill_diagonal(upper, recall.upper)
        claim = f"{recall.claim} with {claim}" if _ROWS.name in self.allocation else recall.claim
        return IntervalArray(lower, estimate, upper, claim)

    @property
    def _frequencies(self) -> Floats:
        assert self.spec.frequencies is not None  # `select_claims` allows nothing that needs them
        return self.spec.frequencies


def _build_design_error() -> InputError:
    return InputError("For a test set drawn class by class, this supports only recall.")
