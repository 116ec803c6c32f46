"""A fixed model on independent held-out examples."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from flint import arb

from riskcert.audit import exact
from riskcert.audit.base import require
from riskcert.audit.claims import Checks
from riskcert.audit.exact import Floats
from riskcert.audit.histograms import check_bounds
from riskcert.audit.kinds.counts import CountChecker
from riskcert.audit.samples import derive_count_sample
from riskcert.certificate.schema import ClaimRecord
from riskcert.certificate.schema import counts as records
from riskcert.certificate.schema.means import GaffkeRecord
from riskcert.certificate.schema.witness import HistogramRecord

_UPPER_SHARE_OF_COST = 7 / 8

ClassLoss = tuple[arb, float, arb, arb, arb, arb]
"""A class's weight, size, least and largest loss, and total distance from each of those."""


class HeldOutChecker(CountChecker):
    supports_groups = True

    def derive_sample(
        self, metric: str, arguments: Sequence[Any], side: str
    ) -> tuple[Floats, Floats, Floats, float, float]:
        return derive_count_sample(self, metric, arguments)

    def check_proportion(
        self,
        hits: float,
        trials: float,
        limits: list[float],
        tails: tuple[arb, arb],
        is_ratio: bool,
    ) -> Sequence[bool]:
        if not self.has_integer_counts:  # Chernoff or, with fractional trials, Ming, Shen and Wang
            radii = [-tail.log() / trials for tail in tails]
            return exact.check_kl_limits(arb(hits), trials - arb(hits), limits, radii)
        return check_clopper_pearson(
            int(hits), int(trials), *limits, *map(exact.round_ball_down, tails)
        )

    def check_loss_radii(self, loss: Floats, claim: records.LossRecord, path: str) -> Checks:
        """Ming, Shen and Wang: each end fails with probability exp(-m radius)."""
        require(claim.sampling is None, f"{path}.sampling needs a source with draws.")
        tails = self.split_delta(claim.delta, upper_share=_UPPER_SHARE_OF_COST)
        ends = zip((claim.lower, claim.upper), (loss.min(), loss.max()), (-1, 1), strict=True)
        for index, (end, extreme, sign) in enumerate(ends):
            radius = claim.radii[index]
            holds = sign * end >= sign * extreme or (-self.m * arb(radius)).exp() <= tails[index]
            yield f"radii[{index}]", radius, bool(holds)

    def check_ball(self, claim: records.BallRecord, path: str) -> Checks:
        """A fixed model's radius ignores the counts, so its lam is free."""
        require(claim.sampling is None, f"{path}.sampling needs a source with draws.")
        value, lam = claim.radius.value, claim.radius.lam
        required = exact.compute_ball_radius(self.m, self.type_count, lam, 0.0, arb(claim.delta))
        yield "radius.value", value, value >= required

    def check_claim(self, name: str, claim: ClaimRecord, path: str) -> Checks:
        if isinstance(claim, GaffkeRecord) and name in self.loss_names:
            loss, tails = (
                self.get_loss(name),
                self.split_delta(claim.delta, 1, _UPPER_SHARE_OF_COST),
            )
            value_range = float(loss.min()), float(loss.max())
            return check_bounds(self.get_loss_histogram(name), value_range, tails, claim.bounds)
        if not (isinstance(claim, records.PooledRecord) and name == "balanced"):
            return super().check_claim(name, claim, path)
        tp, fn = self.quadrants[:2]
        weight, least = arb(1) / len(tp), arb(len(tp) == 1)
        pairs = zip(tp.tolist(), fn.tolist(), strict=True)
        losses = ((weight, k + n, least, arb(1), arb(k), arb(n)) for k, n in pairs)
        return self.check_pooled(losses, claim)

    def get_loss_histogram(self, name: str) -> HistogramRecord:
        """Each observation's value of one of `loss_names`."""
        require(self.has_integer_counts, f"{self.path}.counts do not give each example's loss.")
        indices, counts = self.observed
        values = self.get_loss(name).ravel()[indices]
        return HistogramRecord(counts.astype(int).tolist(), [values.tolist()])

    def check_pooled(self, losses: Iterable[ClassLoss], claim: records.PooledRecord) -> Checks:
        """Chernoff's bound on the weighted mean of each true class's mean loss, scaled to [0, 1].

        It holds with any size n such that no example weighs more than 1 / n.
        """
        base = span = hits = misses = max_weight = arb(0)
        for weight, size, least, largest, above_least, below_largest in losses:
            base += weight * least
            if not (weight == 0 or least == largest):
                example_weight = weight / size  # NaN for an empty class, so only the range holds
                hits += example_weight * above_least
                misses += example_weight * below_largest
                max_weight = max_weight.max(example_weight * (largest - least))
                span += weight * (largest - least)
        if span == 0:
            holds = claim.lower <= base, claim.upper >= base
        else:
            limits = [(end - base) / span for end in (claim.lower, claim.upper)]
            radii = [-tail.log() * max_weight / span for tail in self.split_delta(claim.delta)]
            holds = exact.check_kl_limits(hits, misses, limits, radii)
        yield "lower", claim.lower, holds[0]
        yield "upper", claim.upper, holds[1]


@lru_cache(maxsize=2**16)
def check_clopper_pearson(
    hits: int, trials: int, lower: float, upper: float, lower_tail: float, upper_tail: float
) -> tuple[bool, bool]:
    """Groups repeat the same counts, so the answers are cached."""
    low, high, is_within = arb(lower), arb(upper), exact.is_binomial_tail_within
    return (
        lower == 0 or is_within(hits, trials, low, 1 - low, arb(lower_tail)),
        upper == 1 or is_within(trials - hits, trials, 1 - high, high, arb(upper_tail)),
    )
