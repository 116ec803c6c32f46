"""The claims that analyzers of counts return, each with its stored form."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from riskcert.bounds.confidence_set import build_witness
from riskcert.bounds.radii import Radius
from riskcert.bounds.regions import Ball
from riskcert.certificate.schema import counts as records
from riskcert.evidence.analyzer import Claim
from riskcert.evidence.families import BinomialCounts
from riskcert.numerics.arrays import Floats
from riskcert.numerics.sparse import SparseCounts


class RatioClaim(Claim, Protocol):
    """Limits on each member of a `RatioFamily`, in the shape of its hits."""

    @property
    def lower(self) -> Floats: ...

    @property
    def upper(self) -> Floats: ...


class MeanClaim(Claim, Protocol):
    """Limits on the mean of one loss."""

    @property
    def lower(self) -> float: ...

    @property
    def upper(self) -> float: ...


@dataclass(frozen=True, eq=False)
class ProportionClaim:
    """Members with the same counts have the same limits, so `table` has one row for them all."""

    theorem: str
    lower: Floats
    upper: Floats
    table: Floats

    @classmethod
    def tabulate(
        cls,
        theorem: str,
        counts: BinomialCounts,
        total: float,
        bound: Callable[[Floats, Floats], Sequence[Floats]],
    ) -> Self:
        """`bound` maps hits and positive trials to lower limits, upper limits and any others."""
        keys = counts.hits + 1j * (total if counts.trials is None else counts.trials)
        distinct = np.unique(keys)
        hits, trials = distinct.real.astype(np.float64), distinct.imag.astype(np.float64)
        has_trials = trials > 0
        limits = bound(hits[has_trials], trials[has_trials])
        table = np.zeros((len(distinct), 2 + len(limits)))
        table[:, 0], table[:, 1], table[:, 3::2] = hits, trials, 1.0
        table[has_trials, 2:] = np.transpose(limits)
        rows = distinct.searchsorted(keys)
        return cls(theorem, table[rows, 2], table[rows, 3], table)

    def encode(self, delta: float) -> records.ProportionsRecord:
        return records.ProportionsRecord(delta, self.table.tolist())


@dataclass(frozen=True, eq=False)
class LossClaim:
    """The kl inverse at the radius of two types, which is valid for one declared loss alone."""

    theorem: str
    lower: float
    upper: float
    radii: tuple[float, float]
    witnesses: tuple[records.DualWitness, records.DualWitness]
    sampling: Radius | None

    @classmethod
    def invert(
        cls,
        theorem: str,
        counts: SparseCounts,
        loss: Floats,
        radii: tuple[float, float],
        sampling: Radius | None = None,
    ) -> Self:
        """`radii` are for the lower end and then the upper."""
        weights = np.append(counts.values, [0.0, 0.0])
        values = np.append(loss.ravel()[counts.indices], [loss.min(), loss.max()])
        balls = [Ball(weights, Radius(radius), sampling) for radius in radii]
        below, above = balls[0].maximize_loss(-values), balls[1].maximize_loss(values)
        witnesses = build_witness(balls[0], below), build_witness(balls[1], above)
        return cls(theorem, -float(below.value), float(above.value), radii, witnesses, sampling)

    def encode(self, delta: float) -> records.LossRecord:
        sampling = self.sampling and _encode_radius(self.sampling)
        radii = float(self.radii[0]), float(self.radii[1])
        return records.LossRecord(delta, self.lower, self.upper, radii, self.witnesses, sampling)


@dataclass(frozen=True, eq=False)
class PooledClaim:
    """Limits on a weighted mean over the true classes."""

    lower: float
    upper: float
    theorem: str = "Chernoff, class by class"

    def encode(self, delta: float) -> records.PooledRecord:
        return records.PooledRecord(delta, self.lower, self.upper)


@dataclass(frozen=True, eq=False)
class BallClaim:
    """The true distribution is within `radius` of the sample's, itself within `sampling`."""

    radius: Radius
    sampling: Radius | None = None
    theorem: str = "kl ball"

    def encode(self, delta: float) -> records.BallRecord:
        sampling = self.sampling and _encode_radius(self.sampling)
        return records.BallRecord(delta, _encode_radius(self.radius), sampling)


def _encode_radius(radius: Radius) -> records.RadiusRecord:
    return records.RadiusRecord(float(radius.value), radius.lam)
