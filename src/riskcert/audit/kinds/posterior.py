"""PAC-Bayes evidence: a posterior's randomised predictor, and one model drawn from a posterior."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np
from flint import arb

from riskcert.audit import exact
from riskcert.audit.base import require
from riskcert.audit.claims import Checks
from riskcert.audit.exact import Floats, check_kl_limits
from riskcert.audit.kinds.counts import CountChecker
from riskcert.certificate import schema
from riskcert.certificate.schema import counts as records
from riskcert.output import PathLike

# Both are part of the format. A file that chose them could choose after seeing the counts.
_SAMPLING_SHARE = 1 / 8
_LAM_SHARES = {1.0: 1 / 2} | dict.fromkeys((0.85, 0.7, 0.5, 0.35, 0.2, 0.1, 0.04, 0.015), 1 / 16)
_MIN_LOG_RATIO = -30


class _PacBayesChecker(CountChecker):
    @property
    @abstractmethod
    def divergence(self) -> float: ...

    @property
    def draw_count(self) -> int | None:
        return None

    def list_redirects(self) -> dict[str, str]:
        return super().list_redirects() | {"balanced": "recall"}

    def list_trusted(self, file: schema.CertificateFile, model: PathLike | None) -> list[str]:
        remedy = " To check that, give the model." if file.provenance.model_sha256 else ""
        return [] if model else [f"The model's divergence from its prior is as stated.{remedy}"]

    def check_proportion(
        self,
        hits: float,
        trials: float,
        limits: list[float],
        tails: tuple[arb, arb],
        is_ratio: bool,
    ) -> Sequence[bool]:
        """On the types hit, miss and neither, kl(u||p) >= (u's share of trials) kl(ratios)."""
        delta, k, n = exact.sum_balls(tails), arb(hits), arb(trials)
        radius = self._compute_radius(2 + is_ratio, 1.0, delta)
        if not self.draw_count:
            return check_kl_limits(k, n - k, limits, [radius * self.total / n] * 2)
        # The draws bound u's ratio from each side, and its share from below: three Chernoff bounds.
        lower, upper, low, high, share = map(arb, limits)
        nats, radii = -(delta * _SAMPLING_SHARE / 3).log(), [radius / share] * 2
        return (
            check_kl_limits(low, 1 - low, (lower, 1), radii)[0],
            check_kl_limits(high, 1 - high, (0, upper), radii)[1],
            *check_kl_limits(k, n - k, (low, high), [nats / n] * 2),
            not is_ratio
            or check_kl_limits(n, self.total - n, (share, 1), [nats / self.total] * 2)[0],
        )

    def check_loss_radii(self, loss: Floats, claim: records.LossRecord, path: str) -> Checks:
        """One loss, fixed in advance, needs the radius of two types."""
        required = self._compute_radius(2, 1.0, arb(claim.delta))
        yield from ((f"radii[{end}]", c, c >= required) for end, c in enumerate(claim.radii))
        yield from self._check_sampling(len(np.unique(loss)), claim, path)

    def check_ball(self, claim: records.BallRecord, path: str) -> Checks:
        value, lam = claim.radius.value, claim.radius.lam
        require(lam in _LAM_SHARES, f"{path}.radius.lam is not on the fixed grid.")
        required = self._compute_radius(self.type_count, lam, arb(claim.delta) * _LAM_SHARES[lam])
        yield "radius.value", value, value >= required
        yield from self._check_sampling(self.type_count, claim, path)

    def _compute_radius(self, type_count: int, lam: float, delta: arb) -> arb:
        delta = delta * (1 - _SAMPLING_SHARE) if self.draw_count else delta
        return exact.compute_ball_radius(self.m, type_count, lam, self.divergence, delta)

    def _check_sampling(
        self, type_count: int, claim: records.BallRecord | records.LossRecord, path: str
    ) -> Checks:
        """Monte Carlo draws are a held-out sample of the posterior's results on the examples."""
        is_consistent = (claim.sampling is None) == (self.draw_count is None)
        require(is_consistent, f"{path}.sampling must be there just when the source has draws.")
        if claim.sampling and self.draw_count:
            value, delta = claim.sampling.value, arb(claim.delta) * _SAMPLING_SHARE
            required = exact.compute_ball_radius(
                self.draw_count, type_count, claim.sampling.lam, 0.0, delta
            )
            yield "sampling.value", value, value >= required


class PosteriorChecker(_PacBayesChecker):
    @property
    def has_integer_counts(self) -> bool:
        return False

    @property
    def divergence(self) -> float:
        return float(self.source.kl)

    @property
    def draw_count(self) -> int | None:
        draw_count: int | None = self.source.draws
        return draw_count

    @property
    def m(self) -> int:
        size = self.draw_count or self.source.m
        is_consistent = abs(self.total - size) <= min(0.25, 1e-5 * size)
        require(is_consistent, f"{self.path}.counts do not add up to source.m or source.draws.")
        return int(self.source.m)

    @property
    def proportion_columns(self) -> tuple[str, ...]:
        return ("lower", "upper", *(["low", "high", "share"] if self.draw_count else []))

    def get_recount_obstacle(
        self, file: schema.CertificateFile, data: PathLike | None, model: PathLike | None
    ) -> str | None:
        return "They are of random draws, which do not repeat."


class SingleDrawChecker(_PacBayesChecker):
    @property
    def divergence(self) -> float:
        return float(self.source.log_ratio)

    def check_source(self, file: schema.CertificateFile) -> Iterator[str]:
        """A draw has P(log_ratio <= -x) <= exp(-x). Format 1 stored any value that it was given."""
        if file.version > 1 and self.divergence < _MIN_LOG_RATIO:
            yield f"source.log_ratio is {self.divergence}, too low for a draw from the posterior."

    def check_proportion(
        self,
        hits: float,
        trials: float,
        limits: list[float],
        tails: tuple[arb, arb],
        is_ratio: bool,
    ) -> Sequence[bool]:
        if self.source.soft:
            return super().check_proportion(hits, trials, limits, tails, is_ratio)
        # Given its trials, a fixed model's hits are binomial.
        radius = arb.nan()
        if trials:
            radius = exact.compute_ball_radius(
                int(trials), 2, 1.0, self.divergence, exact.sum_balls(tails)
            )
        return check_kl_limits(arb(hits), arb(trials - hits), limits, [radius] * 2)
