"""PAC-Bayes evidence: a posterior's randomised predictor, and one model drawn from a posterior."""

from abc import abstractmethod
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from riskcert.bounds import proportions
from riskcert.bounds.radii import (
    SAMPLING_SHARE,
    Radius,
    compute_held_out_radius,
    compute_loss_radius,
    compute_posterior_radius,
)
from riskcert.certificate.schema import FromPosterior, SingleDraw
from riskcert.certificate.schema.counts import MAX_DIVERGENCE
from riskcert.errors import InputError
from riskcert.evidence.analyzer import ClaimDefinition
from riskcert.evidence.claims import BallClaim, LossClaim, ProportionClaim
from riskcert.evidence.count_analyzer import CountAnalyzer
from riskcert.evidence.counts import CountEvidence
from riskcert.evidence.families import MEAN_RECALL, RECALL, RatioFamily
from riskcert.evidence.held_out import SOFT_COUNTS_NOTE
from riskcert.evidence.spec import CertificateSpec
from riskcert.numerics.arrays import Floats
from riskcert.numerics.checks import validate_integer, validate_real
from riskcert.numerics.interval import Tails


class _PacBayesAnalyzer(CountAnalyzer[CountEvidence]):
    """Each theorem bounds both ends at once, so it takes the total of the tails."""

    @property
    @abstractmethod
    def divergence(self) -> float:
        """What the model pays for having seen the examples."""

    @property
    def draw_count(self) -> int | None:
        """The number of Monte Carlo draws, if the counts are a tally of them."""
        return None

    @classmethod
    def redirect_claim(cls, spec: CertificateSpec, definition: ClaimDefinition) -> ClaimDefinition:
        return RECALL if definition is MEAN_RECALL else definition.get_equivalent(spec)

    def bound_ratios(self, family: RatioFamily, tails: Tails) -> ProportionClaim:
        counts, total = self.count_family(family), self.counts.total
        is_ratio = counts.trials is not None
        delta, sampling_delta = self._split_for_sampling(tails.total)
        m = self.evidence.m
        radius = proportions.compute_ratio_radius(self.divergence, m, delta, is_ratio=is_ratio)

        def bound(hits: Floats, trials: Floats) -> tuple[Floats, ...]:
            if self.draw_count is None:
                return proportions.bound_posterior_ratios(hits, trials, total, radius)
            sample = proportions.bound_sample_ratios(
                hits, trials, total, sampling_delta, is_ratio=is_ratio
            )
            return *proportions.widen_sample_ratios(*sample, radius), *sample

        return ProportionClaim.tabulate(self._theorem, counts, total, bound)

    def bound_mean(self, loss: Floats, tails: Tails) -> LossClaim:
        delta, sampling_delta = self._split_for_sampling(tails.total)
        radius = compute_loss_radius(self.divergence, self.evidence.m, delta)
        sampling = self._compute_sampling_radius(len(np.unique(loss)), sampling_delta)
        return LossClaim.invert(self._theorem, self.counts, loss, (radius, radius), sampling)

    def bound_distribution(self, delta: float) -> BallClaim:
        delta, sampling_delta = self._split_for_sampling(delta)
        radius = compute_posterior_radius(self.divergence, self.evidence.m, self.type_count, delta)
        return BallClaim(radius, self._compute_sampling_radius(self.type_count, sampling_delta))

    @property
    def _theorem(self) -> str:
        return "PAC-Bayes with Monte Carlo" if self.draw_count else "PAC-Bayes"

    def _split_for_sampling(self, delta: float) -> tuple[float, float]:
        share = SAMPLING_SHARE if self.draw_count else 0.0
        return delta * (1 - share), delta * share

    def _compute_sampling_radius(self, type_count: int, delta: float) -> Radius | None:
        draw_count = self.draw_count
        return compute_held_out_radius(draw_count, type_count, delta) if draw_count else None


class PosteriorAnalyzer(_PacBayesAnalyzer):
    @classmethod
    def build_evidence(cls, spec: CertificateSpec, source: Any, statistics: Any) -> CountEvidence:
        kl, m = _validate_divergence(source.kl, "kl"), validate_integer(source.m, "m")
        if kl < 0:
            raise InputError(f"kl is a divergence, so it cannot be negative, but it is {kl}.")
        draws = None if source.draws is None else validate_integer(source.draws, "draws")
        source = FromPosterior(kl, m, draws, bool(source.soft))
        evidence = CountEvidence.validate(
            source, statistics, spec.space.shape, soft=source.soft, expected_total=draws or m
        )
        return replace(evidence, m=m)

    @property
    def source(self) -> FromPosterior:
        return cast(FromPosterior, self.evidence.source)

    @property
    def divergence(self) -> float:
        return self.source.kl

    @property
    def draw_count(self) -> int | None:
        return self.source.draws

    @property
    def count_noun(self) -> str:
        return "Draws" if self.draw_count else "Examples"

    def describe_evidence(self) -> str:
        counts = "The counts are its expected counts on those examples."
        if self.draw_count:
            counts = (
                f"The counts are {self.draw_count:,} Monte Carlo draws, not examples: each is one "
                "example with fresh weights. The intervals include their sampling error."
            )
        return (
            f"The model is a posterior's randomised predictor, with KL {self.divergence:,.4g} from "
            f"its prior, on {self.evidence.m:,} examples. {counts}"
        )


class SingleDrawAnalyzer(_PacBayesAnalyzer):
    @classmethod
    def build_evidence(cls, spec: CertificateSpec, source: Any, statistics: Any) -> CountEvidence:
        source = SingleDraw(_validate_divergence(source.log_ratio, "log_ratio"), bool(source.soft))
        return CountEvidence.validate(source, statistics, spec.space.shape, soft=source.soft)

    @property
    def source(self) -> SingleDraw:
        return cast(SingleDraw, self.evidence.source)

    @property
    def divergence(self) -> float:
        return self.source.log_ratio

    def bound_ratios(self, family: RatioFamily, tails: Tails) -> ProportionClaim:
        if self.source.soft:
            return super().bound_ratios(family, tails)
        bound = partial(
            proportions.bound_drawn_ratios, log_ratio=self.divergence, delta=tails.total
        )
        counts = self.count_family(family)
        return ProportionClaim.tabulate(self._theorem, counts, self.counts.total, bound)

    def describe_evidence(self) -> str:
        return (
            f"The model is a single draw from a posterior, with log ratio {self.divergence:,.4g} "
            f"to its prior, counted on {self.evidence.m:,} examples."
        ) + SOFT_COUNTS_NOTE * self.source.soft


def _validate_divergence(value: Any, name: str) -> float:
    nats = validate_real(value, name)
    if abs(nats) > MAX_DIVERGENCE:
        raise InputError(f"{name} is {nats}, past the limit of 1e300. Check how it was computed.")
    return nats
