"""A fixed model, counted on independent examples that played no part in making it."""

from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from riskcert.bounds.pooled import ClassLosses, bound_pooled_mean
from riskcert.bounds.proportions import bound_fixed_ratios
from riskcert.bounds.radii import compute_chernoff_radius, compute_held_out_radius
from riskcert.certificate.schema.witness import GaffkeBound
from riskcert.evidence.analyzer import Sample
from riskcert.evidence.claims import (
    BallClaim,
    LossClaim,
    MeanClaim,
    PooledClaim,
    ProportionClaim,
    RatioClaim,
)
from riskcert.evidence.count_analyzer import CountAnalyzer
from riskcert.evidence.counts import CountEvidence
from riskcert.evidence.families import RECALL, RatioFamily
from riskcert.evidence.gaffke_claims import GaffkeClaim
from riskcert.evidence.spec import CertificateSpec
from riskcert.numerics.arrays import Floats
from riskcert.numerics.histogram import Histograms
from riskcert.numerics.interval import Tails
from riskcert.numerics.proportion import clopper_pearson

SOFT_COUNTS_NOTE = " The counts are sums of its probabilities."


class HeldOutAnalyzer(CountAnalyzer[CountEvidence]):
    supports_groups = True

    @classmethod
    def build_evidence(cls, spec: CertificateSpec, source: Any, statistics: Any) -> CountEvidence:
        source = type(source)(bool(source.soft))
        return CountEvidence.validate(source, statistics, spec.space.shape, soft=source.soft)

    @property
    def is_soft(self) -> bool:
        source: Any = self.evidence.source
        return bool(source.soft)

    def describe_evidence(self) -> str:
        design = ", drawn class by class" * self.spec.by_class
        sentence = f"The model was tested on {self.evidence.m:,} held-out examples{design}."
        return sentence + SOFT_COUNTS_NOTE * self.is_soft

    def bound_ratios(self, family: RatioFamily, tails: Tails) -> RatioClaim:
        counts = self.count_family(family)
        theorem, bound = "Clopper-Pearson", partial(clopper_pearson, tail=tails)
        if self.is_soft:
            theorem = "Chernoff" if counts.trials is None else "Ming-Shen-Wang"
            bound = partial(bound_fixed_ratios, tails=tails)
        return ProportionClaim.tabulate(theorem, counts, self.counts.total, bound)

    def bound_mean(self, loss: Floats, tails: Tails) -> MeanClaim:
        below, above = (compute_chernoff_radius(self.evidence.m, tail) for tail in tails)
        invert_kl = partial(LossClaim.invert, "Ming-Shen-Wang", self.counts, loss, (below, above))
        if self.is_soft:  # Gaffke's bound needs each example's loss, and not only their sum.
            return invert_kl()
        values = loss.ravel()[self.counts.indices, None]
        counts = self.counts.values.astype(np.int64)
        histogram = Histograms(np.zeros_like(counts), values, values, counts)
        claim = GaffkeClaim.compute(histogram, (float(loss.min()), float(loss.max())), tails)
        lower, upper = claim.bounds
        # With no observation beyond a bound the two theorems agree, and only rounding differs.
        if tails.lower and values.min() > lower.value:
            lower = max(lower, GaffkeBound(invert_kl().lower, tilt=1.0), key=attrgetter("value"))
        if tails.upper and values.max() < upper.value:
            upper = min(upper, GaffkeBound(invert_kl().upper, tilt=1.0), key=attrgetter("value"))
        return GaffkeClaim((lower, upper))

    def bound_distribution(self, delta: float) -> BallClaim:
        return BallClaim(compute_held_out_radius(self.evidence.m, self.type_count, delta))

    def bound_mean_recall(self, tails: Tails) -> PooledClaim:
        hits, sizes = self.count_family(RECALL).hits, self.class_sizes
        ones = np.ones(len(sizes))
        min_loss = ones * (len(sizes) == 1)  # a lone class is always predicted
        losses = ClassLosses(sizes, min_loss, ones, hits, sizes - hits)
        return PooledClaim(*bound_pooled_mean(losses, ones / len(sizes), tails))

    def sample_ratio(self, family: RatioFamily, index: int) -> Sample:
        if self.is_soft:
            return super().sample_ratio(family, index)
        hits, trials = self.count_family(family)
        hit_count, total = hits.flat[index], self.counts.total
        trial_count = total if trials is None else trials.flat[index]
        counts = np.array([hit_count, trial_count - hit_count, total - trial_count])
        return Sample(np.array([1.0, 0.0, 0.0]), np.array([1.0, 1.0, 0.0]), counts)

    def sample_loss(self, loss: Floats) -> Sample:
        if self.is_soft:
            return super().sample_loss(loss)
        low, high = float(loss.min()), float(loss.max())
        scaled = (loss.ravel()[self.counts.indices] - low) / ((high - low) or 1.0)
        return Sample(scaled, np.ones(len(scaled)), self.counts.values, low, high)
