"""From claims to cells and mean losses. A witness shows each bound with no search."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from flint import arb

from riskcert.audit import exact
from riskcert.audit.base import InconsistentCertificateError, require
from riskcert.audit.claims import CountClaims, list_ball_steps
from riskcert.audit.exact import Floats, sum_balls
from riskcert.audit.results import SupportedInterval
from riskcert.certificate.schema.counts import BallRecord, DualWitness


class Residual(NamedTuple):
    """The loss l - theta a. A type that holds several cells takes the largest."""

    loss: Floats
    theta: arb
    reference: Floats
    partition: Floats | None

    def list_types(self, *columns: Floats) -> Iterator[tuple[Any, ...]]:
        """Each type's loss, rounded up, its entry in each column, and how many types are alike."""
        loss, theta, reference, partition = self
        if partition is None:
            for value, reference_value, *others in exact.list_distinct_rows(
                loss, reference, *columns
            ):
                yield (value - theta * reference_value).upper(), *others
            return
        maxima: dict[int, arb] = {}
        for value, index, _ in self._replace(partition=None).list_types(partition):
            maxima[int(index)] = max(value, maxima.get(int(index), value))
        for index, value in maxima.items():
            yield value, *(float(column[index]) for column in columns), 1

    def maximize_over_box(self, nu: float, lower: Floats, upper: Floats) -> arb:
        """Probabilities add up to 1, so l.p = nu + (l - nu).p, and each term has its worst end."""
        types = self.list_types(lower, upper)
        return nu + sum_balls((x - nu) * (high if x > nu else low) * n for x, low, high, n in types)

    def select_row(self, index: int) -> Self:
        return self._replace(loss=self.loss[index], reference=self.reference[index])


class LossBounds(CountClaims):
    @cached_property
    def frequencies(self) -> Floats | None:
        """The true share of each class, if it is known."""
        return None

    @cached_property
    def probabilities(self) -> Floats:
        """The estimate of each outcome's probability."""
        return self.counts / self.total

    @property
    def has_cell_limits(self) -> bool:
        return "rates" in self.record.claims and not self.type_names

    def get_cell_limits(self, counts: Floats, indices: np.ndarray) -> tuple[Floats, Floats, Floats]:
        """The lower ends, estimates and upper ends of the cells with these counts and indices."""
        lower, upper = self.get_limits("rates", counts, None)
        return lower, counts / self.total, upper

    def get_unobserved_limit(self) -> float:
        """The largest upper end of any cell that was not observed."""
        return float(self.get_family_limits("rates")[1][-1])

    def derive_mean(self, name: str) -> SupportedInterval:
        """The interval of one of `loss_names`."""
        path, loss = f"{self.path}.witnesses.{name}", self.get_loss(name)
        require(name in self.record.witnesses, f"{path} is missing.")
        lower, upper = (
            sign * exact.round_ball_up(self.maximize_loss(sign * loss, witness, path))
            for sign, witness in zip((-1, 1), self.record.witnesses[name], strict=True)
        )
        terms = self.probabilities * loss
        tolerance = 1e-11 * float(abs(terms).sum()) + 1e-300
        return SupportedInterval(lower, float(terms.sum()), upper, tolerance)

    def maximize_loss(self, loss: Floats, witness: DualWitness, path: str) -> arb:
        """l.p = theta a.p + (l - theta a).p. A claim bounds one term, and a region the other."""
        reference, known = np.zeros(self.shape), arb(0)
        if (name := witness.anchor) is not None:
            claim: Any = self.record.claims.get(name)
            require(
                claim and name in self.loss_names, f"{path} leans on a claim that is not there."
            )
            if name in self.families:
                lower, upper = (end.item() for end in self.get_family_limits(name))
            else:
                lower, upper = claim.lower, claim.upper
            reference = self.get_loss(name)
            known = arb(witness.theta) * (upper if witness.theta > 0 else lower)
        residual = Residual(loss, arb(witness.theta), reference, self.partition)
        return known + self.maximize_residual(residual, witness, path)

    def maximize_residual(self, residual: Residual, witness: DualWitness, path: str) -> arb:
        ball = self.record.claims.get("ball")
        match witness.region:
            case "simplex":
                return arb(max(value for value, _ in residual.list_types()))
            case "ball" if isinstance(ball, BallRecord):
                types = residual.list_types(self.type_counts)
                losses = [(value, count * repeats) for value, count, repeats in types]
                top = max(value for value, _ in losses)
                top = top if witness.top is None else max(top, arb(witness.top))
                steps = list_ball_steps(ball.radius.value, ball.sampling, witness, path)
                return exact.maximize_over_ball(losses, top, *steps)
            case "box" if len(witness.nu) == 1:
                return residual.maximize_over_box(witness.nu[0], *self.get_type_limits())
        raise InconsistentCertificateError(f"{path} names a region that the claims do not give.")
