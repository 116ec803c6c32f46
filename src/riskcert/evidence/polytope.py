"""What analyzers share whose claims confine four cells to a polytope: every metric follows."""

from abc import abstractmethod
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np

from riskcert.bounds.confidence_set import LossBound
from riskcert.bounds.polytope import Polytope, Vector
from riskcert.certificate.schema import GroupRecord
from riskcert.certificate.schema.counts import DualWitness
from riskcert.errors import InputError
from riskcert.evidence.analyzer import EvidenceAnalyzer
from riskcert.evidence.count_analyzer import CellIntervals, CountAnalyzer, E, LossBounds
from riskcert.evidence.families import RatioFamily
from riskcert.numerics.arrays import Floats
from riskcert.numerics.interval import Interval, IntervalArray, divide_or_default
from riskcert.numerics.sparse import SparseCounts


class Region(NamedTuple):
    """The distributions of (TN, FP, FN, TP) that `claim` allows, and the sample's own."""

    polytope: Polytope
    estimate: Floats
    claim: str

    def bound_ratios(self, numerators: Floats, denominators: Floats) -> IntervalArray:
        """The last axis of each argument has an integer weight for each cell."""
        weights = (
            own.reshape(-1, 4).astype(np.int64).tolist() for own in (numerators, denominators)
        )
        limits = list(map(self.polytope.bound_ratio, *weights))
        lower, upper = np.transpose(limits).reshape(2, *numerators.shape[:-1])
        estimate = divide_or_default(
            self.estimate_mean(numerators), self.estimate_mean(denominators)
        )
        return IntervalArray(lower, estimate, upper, self.claim)

    def bound_ratio(self, numerator: Any, denominator: Any) -> Interval:
        weights = (np.array([cells], float) for cells in (numerator, denominator))
        return self.bound_ratios(*weights).get_interval(0)

    def estimate_mean(self, weights: Floats) -> Floats:
        """A cell of weight 0 is ignored even if it has no estimate."""
        return np.asarray(np.where(weights != 0, weights * self.estimate, 0.0).sum(-1))


def to_vector(values: Floats) -> Vector:
    return tuple(map(Fraction, values.tolist()))


def order_cells(values: Floats, positive: int) -> Floats:
    """Between a row-major matrix and (TN, FP, FN, TP), along the last axis, in either direction."""
    return values if positive else values[..., ::-1]


class PolytopeAnalyzer(CountAnalyzer[E]):
    """Its claims are about scores, so none of the theorems on counts is ever asked for."""

    supports_groups = True

    @property
    @abstractmethod
    def region(self) -> Region: ...

    @property
    def positive(self) -> int:
        """The index of the positive class."""
        return getattr(self.evidence.source, "positive", 1)

    def bound_ratios(self, *arguments: Any) -> NoReturn:
        raise TypeError(f"{type(self).__name__} makes no claim about counts.")

    bound_mean = bound_distribution = bound_ratios  # type: ignore[assignment]

    def simulate_evidence(self, size: int, generator: np.random.Generator) -> NoReturn:
        raise InputError("Scores cannot be a pilot. Give their file with --pred COL --threshold T.")

    def encode(self) -> GroupRecord:
        return EvidenceAnalyzer.encode(self)  # vertices need no dual witnesses

    def has_intervals(self, *families: RatioFamily) -> bool:
        return True

    def compute_intervals(self, family: RatioFamily) -> IntervalArray:
        """A family's hits and trials are linear in the counts, so one example gives each weight."""
        space = self.spec.space
        examples = (SparseCounts.from_dense(row.reshape(space.shape)) for row in np.eye(4))
        counts = [family.count(example, space) for example in examples]
        hits = np.stack([count.hits for count in counts], -1)
        trials = np.stack(
            [np.ones_like(c.hits) if c.trials is None else c.trials for c in counts], -1
        )
        weights = (order_cells(cells, self.positive) for cells in (hits, trials))
        return self.region.bound_ratios(*weights)

    @cached_property
    def cells(self) -> CellIntervals | None:
        if not self.bounds_any_loss:
            return None
        intervals = self.region.bound_ratios(order_cells(np.eye(4), self.positive), np.ones((4, 4)))
        return CellIntervals(self.counts.shape, intervals.select, 1.0)

    @property
    def bounds_any_loss(self) -> bool:
        return not self.spec.by_class or self.spec.frequencies is not None

    @cached_property
    def error_bounds(self) -> LossBounds | None:
        return None

    def maximize_loss(self, loss: Floats) -> LossBound:
        cells = to_vector(order_cells(loss.ravel(), self.positive))
        return LossBound(self.region.polytope.maximize_loss(cells), DualWitness("simplex", ()))

    def estimate_loss(self, loss: Floats) -> float:
        return float(self.region.estimate_mean(order_cells(loss.ravel(), self.positive)))

    def get_loss_interval(self, loss: Floats, bounds: LossBounds | None = None) -> Interval:
        return Interval.of(*super().get_loss_interval(loss, bounds), self.region.claim)
