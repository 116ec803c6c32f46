"""What follows from bands of regression error."""

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from riskcert.error_types import Bands, OutcomeSpace
from riskcert.error_types.labels import LabelIndex
from riskcert.errors import InputError, format_values
from riskcert.evidence.analyzer import Sample
from riskcert.evidence.count_analyzer import CountAnalyzer
from riskcert.evidence.families import BALL, RATES, BinomialCounts, RatioFamily
from riskcert.evidence.spec import CertificateSpec
from riskcert.metrics.base import IndexedMetric, Metric, Results, serialize_interval
from riskcert.numerics.checks import validate_real
from riskcert.numerics.interval import Interval, IntervalArray
from riskcert.numerics.rounding import EPS, round_down, round_up
from riskcert.numerics.sparse import SparseCounts

Analyzer = CountAnalyzer[Any]

QUANTILE_LEVELS = (0.5, 0.9, 0.95, 0.99)


def _count_exceedances(counts: SparseCounts, _: OutcomeSpace) -> BinomialCounts:
    return BinomialCounts(counts.to_dense()[..., :0:-1].cumsum(-1)[..., ::-1])


_EXCEEDANCES = RatioFamily("exceedance", 1.5, "each threshold", _count_exceedances)


def _get_bands(spec: CertificateSpec) -> Bands:
    return cast(Bands, spec.space)


class _Exceedance(IndexedMetric):
    def get_index(self, spec: CertificateSpec) -> LabelIndex:
        return LabelIndex(_get_bands(spec).edges, "band edge")

    def compute_intervals(self, analyzer: Analyzer) -> IntervalArray:
        return analyzer.get_intervals(_EXCEEDANCES)

    def compute_interval(self, analyzer: Analyzer, *arguments: Any) -> Interval:
        return self.get_intervals(analyzer).get_interval(_find_edge(analyzer.spec, *arguments))

    def get_sample(self, analyzer: Analyzer, *arguments: Any) -> Sample:
        return analyzer.sample_ratio(_EXCEEDANCES, _find_edge(analyzer.spec, *arguments))


def _find_edge(spec: CertificateSpec, threshold: float) -> int:
    edges, threshold = _get_bands(spec).edges, validate_real(threshold, "threshold")
    if threshold not in edges:
        raise InputError(f"The threshold must be a band edge: {format_values(edges)}.")
    return edges.index(threshold)


class _Quantile(Metric):
    def list_parameters(self, spec: CertificateSpec) -> Sequence[LabelIndex | None]:
        return (None,)

    def compute_interval(self, analyzer: Analyzer, *arguments: Any) -> Interval:
        level, bands = validate_real(arguments[0], "level"), _get_bands(analyzer.spec)
        if not 0 < level < 1:
            raise InputError(f"A quantile's level must be between 0 and 1, not {level}.")
        edges, above = np.array(bands.edges), EXCEEDANCE.get_intervals(analyzer)
        lower = edges[round_down(above.lower + level) > 1].max(initial=bands.floor)
        upper = edges[round_up(above.upper + level) <= 1].min(initial=np.inf)
        return Interval.of(lower, None, upper, above.claim)

    def is_claimed(self, analyzer: Analyzer) -> bool:
        return EXCEEDANCE.is_claimed(analyzer)

    def serialize(self, analyzer: Analyzer) -> Results:
        intervals = {
            str(level): self.compute_interval(analyzer, level) for level in QUANTILE_LEVELS
        }
        return {"quantiles": {key: serialize_interval(value) for key, value in intervals.items()}}

    def serialize_gaps(self, analyzers: Sequence[Analyzer]) -> Results:
        return {}


class _MeanError(Metric):
    """The last band has no upper end, so no sample can bound the mean without a cap."""

    def list_parameters(self, spec: CertificateSpec) -> Sequence[LabelIndex | None]:
        return (None,)

    def compute_interval(self, analyzer: Analyzer, *arguments: Any) -> Interval:
        cap, bands = validate_real(arguments[0], "cap"), _get_bands(analyzer.spec)
        if cap <= 0:
            raise InputError(f"cap must be above 0, not {cap}.")
        ends = np.clip([bands.floor, *bands.edges, np.inf], -cap, cap)
        low, high = (analyzer.get_loss_interval(bands.build_loss(v)) for v in (ends[:-1], ends[1:]))
        interval = Interval.of(low.lower, None, high.upper, low.claims[0], high.claims[1])
        # A mean is the integral of the exceedance. Unlike the ball, that improves with more bands.
        steps, above = np.diff(ends), EXCEEDANCE.get_intervals(analyzer)
        slack = 2 * (len(steps) + 4) * EPS * cap
        lower = ends[0] + steps[:-1] @ above.lower - slack
        upper = ends[1] + steps[1:] @ above.upper + slack
        interval = interval.intersect(Interval.of(lower, None, upper, above.claim))
        # An error that passes an edge by rounding alone is counted in the band below it.
        return Interval.of(
            interval.lower, None, min(interval.upper + 2e-9 * cap, cap), *interval.claims
        )

    def is_claimed(self, analyzer: Analyzer) -> bool:
        return analyzer.bounds_any_loss

    def is_verifiable(self, spec: CertificateSpec) -> bool:
        return False

    def serialize(self, analyzer: Analyzer) -> Results:
        return {}

    def serialize_gaps(self, analyzers: Sequence[Analyzer]) -> Results:
        return {}


_BAND_LOSS: dict[str, Any] = {"kinds": ("bands",), "is_loss": True}
_UNBOUNDED = (-math.inf, math.inf)

EXCEEDANCE = _Exceedance(
    name="exceedance",
    title="Exceedance",
    claims=(_EXCEEDANCES,),
    is_monotone=True,
    is_single_member=True,
    trials="examples",
    **_BAND_LOSS,
)

METRICS = (
    EXCEEDANCE,
    _Quantile(
        name="quantile",
        title="Quantile",
        claims=(_EXCEEDANCES,),
        value_range=_UNBOUNDED,
        is_monotone=True,
        **_BAND_LOSS,
    ),
    _MeanError(
        name="mean_error",
        title="Mean error",
        claims=(RATES, BALL),
        value_range=_UNBOUNDED,
        **_BAND_LOSS,
    ),
)
