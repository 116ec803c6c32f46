"""The best bound that a certificate's claims give together on any loss.

Write the loss as theta times a reference loss, whose mean is already bounded, plus a residual:

    l.p  <=  theta a.p  +  sup over a region of (l - theta a).p

That holds for every theta, so the search can stop anywhere. Only `_bound_split` must be right.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from riskcert.bounds.regions import Region, Simplex
from riskcert.certificate.schema.counts import DualWitness
from riskcert.numerics.arrays import Floats, Integers
from riskcert.numerics.interval import NO_CLAIM
from riskcert.numerics.inverse import WitnessedBound
from riskcert.numerics.rounding import EPS

_GRID = np.linspace(-1.0, 1.0, 9)
_REFINEMENT_COUNT = 6
_MAX_UNOBSERVED_SEARCHED = 2_000
_REGION_CLAIMS = {"simplex": None, "ball": "ball", "box": "rates", "rows": "recall with rates"}


class ReferenceLoss(NamedTuple):
    """A loss whose mean has a claim of its own."""

    name: str
    loss: Floats
    lower: float
    upper: float


class LossBound(NamedTuple):
    """An upper bound on a mean loss."""

    value: float
    witness: DualWitness

    @property
    def claim(self) -> str:
        """The names of the claims that the bound rests on."""
        names = [self.witness.anchor, _REGION_CLAIMS[self.witness.region]]
        return " with ".join(name for name in names if name) or NO_CLAIM


def build_witness(
    region: Region, bound: WitnessedBound, reference: str | None = None, theta: float = 0.0
) -> DualWitness:
    inner_nu = None if bound.inner_nu is None else float(bound.inner_nu)
    return DualWitness(region.name, (float(bound.nu),), inner_nu, reference, theta)


@dataclass(frozen=True, eq=False)
class ConfidenceSet:
    """The distributions that every claim allows.

    Losses and references have one entry per outcome. Regions and `counts` have one per error type,
    and `partition` maps outcomes to types where the two differ.
    """

    counts: Floats
    regions: Sequence[Region]
    references: Sequence[ReferenceLoss]
    partition: Integers | None = None

    def maximize_loss(self, loss: Floats) -> LossBound:
        """An upper bound on the mean of `loss`. Of those equal but for rounding, the simplest."""
        bounds = list(self._generate_bounds(loss))
        best = min(bound.value for bound in bounds)
        return next(bound for bound in bounds if bound.value <= best + 1e-12 * abs(best))

    def _generate_bounds(self, loss: Floats) -> Iterator[LossBound]:
        yield self._bound_split(loss, Simplex())
        references = [reference for reference in self.references if np.ptp(reference.loss) > 0]
        if not references:
            yield from (self._bound_split(loss, region) for region in self.regions)
        for reference in references:
            centred = reference.loss - reference.loss.mean()
            centred /= abs(centred).max()
            # Exact where the loss is a multiple of the reference, which no grid would be.
            fitted = float((centred @ loss) / (centred @ reference.loss))
            if abs(fitted) * float(abs(reference.loss).max()) < 1e120:
                yield self._bound_split(loss, Simplex(), reference, fitted)
                region, theta = self._search_split(loss, reference, fitted)
                yield self._bound_split(loss, region, reference, theta)

    def _bound_split(
        self,
        loss: Floats,
        region: Region,
        reference: ReferenceLoss | None = None,
        theta: float = 0.0,
    ) -> LossBound:
        name, known = None, 0.0
        if reference is not None and theta:
            name = reference.name
            known = theta * (reference.upper if theta > 0 else reference.lower)
            scaled = theta * reference.loss
            loss = loss - scaled + 4 * EPS * (abs(loss) + abs(scaled))
        residual = region.maximize_loss(self._maximize_by_type(loss))
        witness = build_witness(region, residual, name, theta)
        value = known + float(residual.value)
        if name:
            value += 4 * EPS * (abs(known) + abs(value))
            if residual.inner_nu is not None:
                witness = replace(witness, top=float(loss.max()))
        return LossBound(value, witness)

    def _maximize_by_type(self, loss: Floats) -> Floats:
        if self.partition is None:
            return loss
        largest = np.full(len(self.counts), loss.min())
        np.maximum.at(largest, self.partition, loss)
        return largest

    def _search_split(
        self, loss: Floats, reference: ReferenceLoss, fitted: float
    ) -> tuple[Region, float]:
        """The bound is convex in theta, so refine a grid around its best point."""
        span = np.ptp(loss)
        max_theta = 2 * float(span) / max(float(np.ptp(reference.loss)), 1e-20 * span)
        loss, direction = self._maximize_by_type(loss), -self._maximize_by_type(-reference.loss)
        residuals = [loss - theta * direction for theta in (0, fitted, max_theta)]
        indices = self._select_candidate_indices(residuals)
        # Types that are equal in both losses are equal at every theta.
        pairs, merged = np.unique(loss[indices] + 1j * direction[indices], return_inverse=True)
        loss, direction = pairs.real, pairs.imag

        def merge(values: Floats) -> Floats:
            return np.bincount(merged, values[indices]).astype(np.float64)

        optima = []
        for region in self.regions or [Simplex()]:
            restricted, centre, width = region.merge_types(merge), 0.0, max_theta
            for _ in range(_REFINEMENT_COUNT):
                thetas = centre + width * _GRID
                values = thetas * np.where(thetas > 0, reference.upper, reference.lower)
                values += restricted.maximize_loss(loss - thetas[:, None] * direction).value
                centre, width = float(thetas[values.argmin()]), width * (_GRID[1] - _GRID[0])
            optima.append((values.min(), region, centre))
        return min(optima, key=lambda optimum: optimum[0])[1:]

    def _select_candidate_indices(self, losses: list[Floats]) -> Integers:
        """The types that can affect the search: those observed, and the costliest of the others."""
        mask, limit = self.counts > 0, _MAX_UNOBSERVED_SEARCHED
        if len(mask) <= 2 * limit:
            return np.arange(len(mask))
        for loss in losses:
            mask[np.argpartition(-loss, limit)[:limit]] = True
        return np.flatnonzero(mask)
