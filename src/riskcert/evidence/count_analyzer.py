"""What every analyzer of counts shares: from claims to cells, ratios and any mean loss."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, TypeVar

import numpy as np
from msgspec.structs import replace

from riskcert.bounds.confidence_set import ConfidenceSet, LossBound, ReferenceLoss
from riskcert.bounds.regions import Ball, Box, Region
from riskcert.certificate.schema import GroupRecord, HeldOut
from riskcert.certificate.schema.arrays import decode_sparse_array, encode_sparse_array
from riskcert.errors import InputError
from riskcert.evidence.analyzer import Claim, Evidence, EvidenceAnalyzer, Sample
from riskcert.evidence.claims import BallClaim, MeanClaim, RatioClaim
from riskcert.evidence.counts import CountEvidence
from riskcert.evidence.families import (
    BALL,
    ERROR,
    RATES,
    BinomialCounts,
    RatioFamily,
    has_unnamed_cells,
)
from riskcert.evidence.spec import CertificateSpec, get_risk_claim_name
from riskcert.numerics.arrays import Floats
from riskcert.numerics.interval import NO_CLAIM, Interval, IntervalArray, Tails, divide_or_default
from riskcert.numerics.sparse import SparseCounts

_MIN_BALANCED_CLASS_SIZE = 10  # below it, equal counts often arise by chance

LossBounds = tuple[LossBound, LossBound]
"""Upper bounds on the means of -loss and of loss."""


@dataclass(frozen=True, eq=False)
class CellIntervals:
    """Intervals on the cells of a matrix, looked up by row-major index."""

    shape: tuple[int, ...]
    select: Callable[[Any], IntervalArray]
    max_unobserved: float
    """The largest upper limit of any cell whose count is 0."""

    def to_dense(self) -> IntervalArray:
        return self.select(np.arange(math.prod(self.shape)).reshape(self.shape))


E = TypeVar("E", bound=CountEvidence)


class CountAnalyzer(EvidenceAnalyzer[E]):
    """A subclass supplies three theorems, and every metric of classes, bands and types follows."""

    upper_share_of_cost: ClassVar[float] = 7 / 8
    """The part of a declared cost's delta for its upper end, which people act on."""

    @abstractmethod
    def bound_ratios(self, family: RatioFamily, tails: Tails) -> RatioClaim:
        """Limits on each member of `family`, each of which has these `tails`."""

    @abstractmethod
    def bound_mean(self, loss: Floats, tails: Tails) -> MeanClaim:
        """Limits on the mean of a loss per outcome that was declared in advance."""

    @abstractmethod
    def bound_distribution(self, delta: float) -> BallClaim:
        """A ball that contains the distribution of the error types, and so covers every loss."""

    def bound_mean_recall(self, tails: Tails) -> Claim:
        """Needed only if `redirect_claim` leaves `MEAN_RECALL` its weight."""
        raise NotImplementedError

    def sample_ratio(self, family: RatioFamily, index: int) -> Sample:
        """The observations behind the member of `family` at `index` of its hits."""
        raise _build_no_sample_error()

    def sample_loss(self, loss: Floats) -> Sample:
        raise _build_no_sample_error()

    @classmethod
    def decode_evidence(cls, spec: CertificateSpec, source: Any, record: GroupRecord) -> E:
        if record.counts is None:
            raise InputError("It has no counts.")
        shape = spec.space.shape
        counts = SparseCounts(shape, *decode_sparse_array(record.counts, shape))
        return cls.build_evidence(spec, source, counts)

    def encode_evidence(self) -> dict[str, Any]:
        counts = self.counts
        return {"counts": encode_sparse_array(counts.size, counts.indices, counts.values)}

    def encode(self) -> GroupRecord:
        bounds = {get_risk_claim_name(name): pair for name, pair in self.declared_bounds.items()}
        bounds |= {"error": self.error_bounds} if self.error_bounds else {}
        witnesses = {name: (low.witness, high.witness) for name, (low, high) in bounds.items()}
        return replace(super().encode(), witnesses=witnesses)

    def simulate_evidence(self, size: int, generator: np.random.Generator) -> Evidence:
        if self.spec.by_class or getattr(self.evidence.source, "soft", False):
            raise InputError("A pilot must hold hard predictions, and not be drawn class by class.")
        pilot = self.counts
        values = generator.multinomial(size, pilot.values / pilot.total).astype(np.float64)
        counts = SparseCounts(pilot.shape, pilot.indices[values > 0], values[values > 0])
        return CountEvidence(HeldOut(), size, counts)

    @property
    def counts(self) -> SparseCounts:
        return self.evidence.counts

    @property
    def count_noun(self) -> str:
        """What a report calls the things counted."""
        return self.evidence.source.observations.capitalize()

    @property
    def type_count(self) -> int:
        return len(self.spec.space.names) or self.counts.size

    @cached_property
    def class_sizes(self) -> Floats:
        return self.counts.quadrants.tp + self.counts.quadrants.fn

    @property
    def has_equal_classes(self) -> bool:
        if len(self.counts.shape) < 2 or self.counts.size == 1:
            return False
        sizes = np.rint(self.class_sizes)
        return bool(sizes.max() == sizes.min() >= _MIN_BALANCED_CLASS_SIZE)

    # Ratios

    def count_family(self, family: RatioFamily) -> BinomialCounts:
        if family.name not in self._family_counts:
            self._family_counts[family.name] = family.count(self.counts, self.spec.space)
        return self._family_counts[family.name]

    @cached_property
    def _family_counts(self) -> dict[str, BinomialCounts]:
        return {}

    def get_member_count(self, family: RatioFamily) -> int:
        return self.type_count if family.name == RATES.name else self.count_family(family).hits.size

    def has_intervals(self, *families: RatioFamily) -> bool:
        """Whether `get_intervals` says anything about each of these."""
        return all(family.name in self.allocation for family in families)

    def get_intervals(self, family: RatioFamily) -> IntervalArray:
        """The intervals of a family's members, or [0, 1] if no delta was spent on it."""
        if family not in self.cache:
            self.cache[family] = self.compute_intervals(family)
        intervals: IntervalArray = self.cache[family]
        return intervals

    def compute_intervals(self, family: RatioFamily) -> IntervalArray:
        hits, trials = self.count_family(family)
        estimate = hits / self.counts.total if trials is None else divide_or_default(hits, trials)
        claim = self.get_claim(family.name)
        if claim is None:
            return IntervalArray(np.zeros(hits.shape), estimate, np.ones(hits.shape), NO_CLAIM)
        return IntervalArray(claim.lower, estimate, claim.upper, f"{family.name} ({claim.theorem})")

    @cached_property
    def cells(self) -> CellIntervals | None:
        """Every cell, if the cells have a claim of their own."""
        if not self.has_intervals(RATES) or not has_unnamed_cells(self.spec.space):
            return None
        intervals = self.get_intervals(RATES)
        return CellIntervals(
            self.counts.shape,
            lambda indices: intervals.select(self.counts.find_positions(indices)),
            float(intervals.upper[-1]),
        )

    # Mean losses

    @property
    def zero_one_loss(self) -> Floats:
        return 1 - np.eye(self.counts.shape[0])

    @property
    def bounds_any_loss(self) -> bool:
        """Whether some claim says anything about costs."""
        names = {ERROR.name, RATES.name, BALL.name, *map(get_risk_claim_name, self.spec.costs)}
        return not names.isdisjoint(self.allocation)

    @cached_property
    def declared_bounds(self) -> dict[str, LossBounds]:
        return {name: self.bound_loss(loss) for name, loss in self.spec.costs.items()}

    @cached_property
    def error_bounds(self) -> LossBounds | None:
        """The error as a cost, if it has no claim of its own.

        The other claims assume that no label is missing, which the error never does unless the
        labels were declared.
        """
        space = self.spec.space
        if len(space.shape) < 2 or self.has_intervals(ERROR) or space.inferred:
            return None
        return self.bound_loss(self.zero_one_loss)

    def bound_loss(self, loss: Floats) -> LossBounds:
        """Bounds on any loss, which may have been chosen after seeing the data."""
        return self.maximize_loss(-loss), self.maximize_loss(loss)

    def maximize_loss(self, loss: Floats) -> LossBound:
        return self._confidence_set.maximize_loss(loss.ravel())

    def estimate_loss(self, loss: Floats) -> float:
        return float(self.counts.values @ loss.ravel()[self.counts.indices]) / self.counts.total

    def get_loss_interval(self, loss: Floats, bounds: LossBounds | None = None) -> Interval:
        below, above = bounds or self.bound_loss(loss)
        estimate = np.clip(self.estimate_loss(loss), -below.value, above.value)
        return Interval.of(-below.value, estimate, above.value, below.claim, above.claim)

    def list_reference_losses(self) -> list[ReferenceLoss]:
        """The error and the declared costs, where they have claims."""
        losses = {get_risk_claim_name(name): loss for name, loss in self.spec.costs.items()}
        if ERROR.name in self.allocation:
            losses = {ERROR.name: self.zero_one_loss} | losses
        return [
            ReferenceLoss(name, loss.ravel(), *np.ravel([claim.lower, claim.upper]).tolist())
            for name, loss in losses.items()
            if (claim := self.get_claim(name))
        ]

    @cached_property
    def _confidence_set(self) -> ConfidenceSet:
        partition = self.spec.space.partition
        if has_unnamed_cells(self.spec.space):
            counts = self.counts.to_dense().ravel()
        else:
            counts = self.count_family(RATES).hits
        regions: list[Region] = []
        if ball := self.get_claim(BALL.name):
            regions.append(Ball(counts, ball.radius, ball.sampling))
        if RATES.name in self.allocation:
            rates = self.cells.to_dense() if self.cells else self.get_intervals(RATES)
            regions.append(Box(rates.lower.ravel(), rates.upper.ravel()))
        flat_partition = None if partition is None else partition.ravel()
        return ConfidenceSet(counts, regions, self.list_reference_losses(), flat_partition)


def _build_no_sample_error() -> InputError:
    return InputError(
        "This needs the independent examples of a fixed model, which this certificate's evidence "
        "does not hold. Certify held-out predictions."
    )
