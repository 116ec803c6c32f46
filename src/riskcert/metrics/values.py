"""The mean and the quantiles of a bounded value."""

import math
from collections.abc import Sequence
from typing import Any

from riskcert.certificate.schema.means import LISTED_QUANTILE_LEVELS
from riskcert.error_types.labels import LabelIndex
from riskcert.errors import InputError
from riskcert.evidence import values
from riskcert.evidence.analyzer import Sample
from riskcert.evidence.spec import CertificateSpec
from riskcert.metrics.base import Metric, Results, serialize_interval
from riskcert.numerics.checks import validate_real
from riskcert.numerics.interval import Interval

Analyzer = values.ValueAnalyzer


class _Mean(Metric):
    def compute_interval(self, analyzer: Analyzer, *arguments: Any) -> Interval:
        return analyzer.get_mean_interval()

    def get_sample(self, analyzer: Analyzer, *arguments: Any) -> Sample:
        return analyzer.sample_mean()


class _Quantile(Metric):
    def list_parameters(self, spec: CertificateSpec) -> Sequence[LabelIndex | None]:
        return (None,)

    def compute_interval(self, analyzer: Analyzer, *arguments: Any) -> Interval:
        level = validate_real(arguments[0], "level")
        if not 0 < level < 1:
            raise InputError(f"A quantile's level must be between 0 and 1, not {level}.")
        return analyzer.get_quantile_interval(level)

    def is_claimed(self, analyzer: Analyzer) -> bool:
        return values.QUANTILES.name in analyzer.allocation

    def serialize(self, analyzer: Analyzer) -> Results:
        intervals = {str(q): analyzer.get_quantile_interval(q) for q in LISTED_QUANTILE_LEVELS}
        return {"quantiles": {key: serialize_interval(value) for key, value in intervals.items()}}

    def serialize_gaps(self, analyzers: Sequence[Analyzer]) -> Results:
        return {}


_VALUES: dict[str, Any] = {
    "kinds": ("values",),
    "value_range": (-math.inf, math.inf),
    "is_monotone": True,
}

MEAN = _Mean(name="mean", title="Mean", claims=(values.MEAN,), **_VALUES)
QUANTILE = _Quantile(
    name="quantile", title="Quantile", claims=(values.QUANTILES,), is_single_member=True, **_VALUES
)

METRICS = (MEAN, QUANTILE)
