"""What the checkers of counts share: each claim follows from the counts at its delta."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from functools import cached_property
from typing import Literal, Self

import numpy as np
from flint import arb

from riskcert.audit import exact
from riskcert.audit.base import InconsistentCertificateError, require
from riskcert.audit.exact import Floats
from riskcert.audit.families import (
    BINARY_EQUIVALENTS,
    CLASS_RATIOS,
    compute_weights,
    list_metric_claims,
)
from riskcert.audit.outcomes import OutcomeCounts
from riskcert.certificate.schema import ClaimRecord
from riskcert.certificate.schema import counts as records
from riskcert.certificate.schema.records import Focus

Checks = Iterator[tuple[str, object, bool]]
"""The field of a number in its claim, its value, and whether the evidence supports it."""

Family = tuple[Floats, Floats | None]
"""Hits and trials. Without trials, every example is a trial."""

_SINGLE_MEMBERS = {*CLASS_RATIOS, "cell", "rate", "exceedance"}
_TWO_SIDED = {"kappa", "mcc", "mean_error", "later_costs"}


class CountClaims(OutcomeCounts):
    """A subclass supplies the theorems."""

    @property
    def proportion_columns(self) -> tuple[str, ...]:
        return "lower", "upper"

    @abstractmethod
    def check_proportion(
        self,
        hits: float,
        trials: float,
        limits: list[float],
        tails: tuple[arb, arb],
        is_ratio: bool,
    ) -> Sequence[bool]:
        """Whether each of `proportion_columns` holds for one member of a family."""

    @abstractmethod
    def check_loss_radii(self, loss: Floats, claim: records.LossRecord, path: str) -> Checks: ...

    @abstractmethod
    def check_ball(self, claim: records.BallRecord, path: str) -> Checks: ...

    def list_metric_claims(self) -> dict[str, list[str]]:
        return list_metric_claims(self.terms)

    def list_redirects(self) -> dict[str, str]:
        return BINARY_EQUIVALENTS if self.shape == (2, 2) else {}

    def list_weights(self) -> Mapping[str, Fraction]:
        return compute_weights(self.terms, self.list_metric_claims(), self.list_redirects())

    def select_focus(self, metric: str, side: Literal["lower", "upper"]) -> Focus | None:
        equivalents = BINARY_EQUIVALENTS if self.shape == (2, 2) else {}
        own_claims = {
            equivalents.get(name, name) for name in list_metric_claims(self.terms).get(metric, ())
        }
        is_direct = own_claims >= {name.partition("[")[0] for name in self.record.claims}
        if not is_direct or metric in _TWO_SIDED or (metric == "cell" and self.type_names):
            return None
        if metric == "accuracy":
            side = "upper" if side == "lower" else "lower"
        return Focus(side, metric in _SINGLE_MEMBERS)

    def check_groups(self, groups: Sequence[Self]) -> Iterator[str]:
        indices, counts = (
            np.concatenate(arrays) for arrays in zip(*(g.observed for g in groups), strict=True)
        )
        _, keys = np.unique(np.append(indices, self.observed[0]), return_inverse=True)
        differences = np.bincount(keys, np.append(counts, -self.observed[1]))
        # Each group's sums of probabilities were rounded by themselves.
        tolerance = 0 if self.has_integer_counts else 4 * len(groups) * np.spacing(self.total)
        if (abs(differences) > tolerance).any():
            yield "The groups' counts do not add up to overall.counts."

    @cached_property
    def families(self) -> dict[str, Family]:
        """Of a matrix's cells, "rates" lists those observed and then one zero for the others."""
        if len(self.shape) == 1:
            above = self.total - self.counts.cumsum()[:-1]
            return {"rates": (self.counts, None), "exceedance": (above, None)}
        tp, fn, fp, _ = quadrants = self.quadrants
        ratios = {name: ratio(*quadrants) for name, ratio in CLASS_RATIOS.items()}
        rates = self.type_counts if self.type_names else np.append(self.observed[1], 0.0)
        return {
            "rates": (rates[: self.type_count], None),
            "error": (fn.sum(keepdims=True), None),
            "margins": (np.array([tp + fn, tp + fp]), None),
            **{name: (hits, hits + misses) for name, (hits, misses) in ratios.items()},
        }

    def get_family_limits(self, name: str) -> tuple[Floats, Floats]:
        return self.get_limits(name, *self.families[name])

    def get_type_limits(self) -> tuple[Floats, Floats]:
        """The limits of every error type, in the shape of `type_counts`."""
        return self.get_limits("rates", self.type_counts, None)

    def check_claims(self) -> Iterator[str]:
        for name, claim in self.record.claims.items():
            path = f"{self.path}.claims.{name}"
            for field, value, holds in self.check_claim(name, claim, path):
                if not holds:
                    yield f"{path}.{field} is {value!r}, tighter than its evidence supports."

    def check_claim(self, name: str, claim: ClaimRecord, path: str) -> Checks:
        match claim:
            case records.ProportionsRecord() if name in self.families:
                return self._check_proportions(name, claim, path)
            case records.BallRecord() if name == "ball":
                return self.check_ball(claim, path)
            case records.LossRecord() if name in self.loss_names:
                return self._check_loss(self.get_loss(name), claim, path)
        raise InconsistentCertificateError(f"{path} is not a claim that this evidence can make.")

    def _check_proportions(self, name: str, claim: records.ProportionsRecord, path: str) -> Checks:
        hits, trials = self.families[name]
        distinct = np.unique(hits + 1j * (self.total if trials is None else trials))
        pairs = np.column_stack([distinct.real, distinct.imag]).tolist()
        require(
            [row[:2] for row in claim.table] == pairs, f"{path}.table does not match the counts."
        )
        tails = self.split_delta(claim.delta, self.type_count if name == "rates" else hits.size)
        columns = self.proportion_columns
        for index, (k, n, *limits) in enumerate(claim.table):
            if len(limits) != len(columns) or min(limits) < 0 or max(limits) > 1:
                failure = f"{path}.table[{index}] does not end in {len(columns)} probabilities."
                raise InconsistentCertificateError(failure)
            verdicts = self.check_proportion(k, n, limits, tails, trials is not None)
            if not all(verdicts):
                fields = (f"table[{index}].{column}" for column in columns)
                yield from zip(fields, limits, verdicts, strict=True)

    def _check_loss(self, loss: Floats, claim: records.LossRecord, path: str) -> Checks:
        yield from self.check_loss_radii(loss, claim, path)
        indices, counts = self.observed
        rows = exact.list_distinct_rows(loss.ravel()[indices], counts)
        losses = [(arb(value), count * repeats) for value, count, repeats in rows]
        ends = zip((-1, 1), ("lower", "upper"), claim.radii, claim.witnesses, strict=True)
        for sign, end, radius, witness in ends:
            signed = [(sign * value, count) for value, count in losses]
            steps = list_ball_steps(radius, claim.sampling, witness, path)
            bound = exact.maximize_over_ball(signed, arb((sign * loss).max()), *steps)
            yield end, getattr(claim, end), sign * getattr(claim, end) >= bound


def list_ball_steps(
    radius: float, sampling: records.RadiusRecord | None, witness: records.DualWitness, path: str
) -> tuple[list[float], list[float]]:
    """The radii from the truth to the counts, and the witness's nu for each."""
    radii = [radius, *([sampling.value] if sampling else [])]
    nus = [*witness.nu, *([] if witness.inner_nu is None else [witness.inner_nu])]
    require(len(nus) == len(radii), f"{path} needs one nu for each radius.")
    return radii, nus
