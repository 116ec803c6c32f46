"""Definitions of the claims about counts: families of ratios, declared losses and the ball."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from riskcert.bounds.ratios import HitsAndMisses
from riskcert.error_types import OutcomeSpace
from riskcert.evidence.analyzer import Claim, ClaimDefinition
from riskcert.evidence.spec import CertificateSpec, get_risk_claim_name
from riskcert.numerics.arrays import Floats
from riskcert.numerics.sparse import SparseCounts


class BinomialCounts(NamedTuple):
    """Hits out of trials, for each member. Without `trials`, every example is a trial."""

    hits: Floats
    trials: Floats | None = None


@dataclass(frozen=True, eq=False)
class RatioFamily(ClaimDefinition):
    """Proportions or ratios that share one claim's delta equally.

    `count` is linear in the counts and keeps any axes that come before the space's own.
    `binary_equivalent` has the same members in reverse order when there are two classes.
    """

    count: Callable[[SparseCounts, OutcomeSpace], BinomialCounts]
    binary_equivalent: "RatioFamily | None" = None

    @classmethod
    def from_quadrants(
        cls, name: str, weight: float, description: str, ratio: HitsAndMisses, **options: Any
    ) -> Self:
        """One ratio for each class."""

        def count_ratios(counts: SparseCounts, _: OutcomeSpace) -> BinomialCounts:
            hits, misses = ratio(counts.quadrants)
            return BinomialCounts(hits, hits + misses)

        return cls(name, weight, description, count_ratios, **options)

    def get_equivalent(self, spec: CertificateSpec) -> "RatioFamily":
        return (spec.space.shape == (2, 2) and self.binary_equivalent) or self

    def build(self, analyzer: Any, delta: float) -> Claim:
        tails = analyzer.split_delta(delta, analyzer.get_member_count(self))
        claim: Claim = analyzer.bound_ratios(self, tails)
        return claim


@dataclass(frozen=True, eq=False)
class DeclaredLoss(ClaimDefinition):
    """The mean of one loss that was fixed before the examples were seen."""

    loss: Floats

    @classmethod
    def list_declared(cls, spec: CertificateSpec) -> list[Self]:
        return [
            cls(get_risk_claim_name(name), 4 / len(spec.costs), "declared costs", loss)
            for name, loss in spec.costs.items()
        ]

    def build(self, analyzer: Any, delta: float) -> Claim:
        tails = analyzer.split_delta(delta, upper_share=analyzer.upper_share_of_cost)
        claim: Claim = analyzer.bound_mean(self.loss, tails)
        return claim


class _Ball(ClaimDefinition):
    def build(self, analyzer: Any, delta: float) -> Claim:
        claim: Claim = analyzer.bound_distribution(delta)
        return claim


class _MeanRecall(ClaimDefinition):
    def build(self, analyzer: Any, delta: float) -> Claim:
        claim: Claim = analyzer.bound_mean_recall(analyzer.split_delta(delta))
        return claim


def has_unnamed_cells(space: OutcomeSpace) -> bool:
    """Whether each cell of a matrix is its own error type."""
    return len(space.shape) == 2 and space.partition is None


def _count_types(counts: SparseCounts, space: OutcomeSpace) -> BinomialCounts:
    """Of a matrix's cells: those observed, in order, and then one zero for all the others."""
    outcome_count = math.prod(space.shape)
    leading = counts.shape[: len(counts.shape) - len(space.shape)]
    batches, types = np.divmod(counts.indices, outcome_count)
    type_count = len(space.names)
    if space.partition is not None:
        types = space.partition.ravel()[types]
    elif has_unnamed_cells(space):
        observed, types = np.unique(types, return_inverse=True)
        type_count = min(len(observed) + 1, outcome_count)
    hits = counts.sum_by(batches * type_count + types, math.prod(leading) * type_count)
    return BinomialCounts(hits.reshape(*leading, type_count))


def _count_errors(counts: SparseCounts, _: OutcomeSpace) -> BinomialCounts:
    return BinomialCounts(counts.quadrants.fn.sum(-1, keepdims=True))


def _count_margins(counts: SparseCounts, _: OutcomeSpace) -> BinomialCounts:
    tp, fn, fp, _tn = counts.quadrants
    return BinomialCounts(np.stack([tp + fn, tp + fp], axis=-2))


# The claims that analyzers and several metrics rest on. A metric defines any other for itself.
ERROR = RatioFamily("error", 4.0, "the error", _count_errors)
RATES = RatioFamily("rates", 1.5, "each cell or type", _count_types)
MARGINS = RatioFamily("margins", 0.5, "row and column totals", _count_margins)
RECALL = RatioFamily.from_quadrants("recall", 1.5, "each class's recall", lambda q: (q.tp, q.fn))
MEAN_RECALL = _MeanRecall("balanced", 1.0, "balanced accuracy")
BALL = _Ball("ball", 1.0, "any costs")
