"""The metrics that proxy labels bound: the mean, the error, costs, recall and precision."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from riskcert.error_types.labels import LabelIndex
from riskcert.error_types.values import Values
from riskcert.errors import InputError
from riskcert.evidence.analyzer import Sample
from riskcert.evidence.proxy import ProxyAnalyzer, ProxyClaimDefinition, Ratios
from riskcert.evidence.spec import CertificateSpec, get_risk_claim_name
from riskcert.metrics import class_ratios, costs, overall, values
from riskcert.metrics.base import IndexedMetric, Metric
from riskcert.numerics.arrays import Floats
from riskcert.numerics.interval import Interval, IntervalArray

Definitions = Sequence[ProxyClaimDefinition]


def _define_loss(name: str, weight: float, description: str, loss: Floats) -> ProxyClaimDefinition:
    low, high = float(loss.min()), float(loss.max())

    def evaluate(cells: Floats, _: int) -> tuple[Floats, Floats]:
        return (loss.flat[cells.astype(int)] - low) / ((high - low) or 1.0), np.ones(len(cells))

    return ProxyClaimDefinition(name, weight, description, Ratios(evaluate, 1, low, high))


class _ProxyMetric(Metric):
    def get_sample(self, analyzer: Any, *arguments: Any) -> Sample:
        raise InputError(
            "Proxy labels need a sample size fixed in advance. For --sequential or a monitor, give "
            "the rows that have reference labels, without --proxy."
        )


class _Mean(_ProxyMetric):
    def list_claims(self, spec: CertificateSpec) -> Definitions:
        if not isinstance(spec.space, Values):
            return ()
        low, high = spec.space.value_range
        ratios = Ratios(lambda x, _: ((x - low) / (high - low), np.ones(len(x))), 1, low, high)
        return (ProxyClaimDefinition("mean", 1.0, "the mean", ratios),)

    def compute_interval(self, analyzer: ProxyAnalyzer, *arguments: Any) -> Interval:
        return analyzer.get_intervals(*self.list_claims(analyzer.spec)).get_interval(0)


class _Error(_Mean):
    def list_claims(self, spec: CertificateSpec) -> Definitions:
        if spec.space.kind != "classes":
            return ()

        def evaluate(cells: Floats, _: int) -> tuple[Floats, Floats]:
            true, predicted = np.divmod(cells, len(spec.space.index))
            return 1.0 * (true != predicted), np.ones(len(cells))

        return (ProxyClaimDefinition("error", 4.0, "the error", Ratios(evaluate)),)


class _Accuracy(_Error):
    def compute_interval(self, analyzer: ProxyAnalyzer, *arguments: Any) -> Interval:
        return super().compute_interval(analyzer).complement()

    def select_focus(self, spec: CertificateSpec, allocation: Any, side: Any) -> Any:
        return super().select_focus(spec, allocation, "upper" if side == "lower" else "lower")


@dataclass(frozen=True, eq=False, kw_only=True)
class _ClassRatio(_ProxyMetric, IndexedMetric):
    """The share of right predictions among the examples with a class on `axis` of the matrix."""

    axis: int

    def list_claims(self, spec: CertificateSpec) -> Definitions:
        if spec.space.kind != "classes":
            return ()
        class_count = len(spec.space.index)

        def evaluate(cells: Floats, label: int) -> tuple[Floats, Floats]:
            axes = np.divmod(cells, class_count)
            trials = 1.0 * (axes[self.axis] == label)
            return trials * (axes[0] == axes[1]), trials

        description = f"each class's {self.name}"
        return (ProxyClaimDefinition(self.name, 1.5, description, Ratios(evaluate, class_count)),)

    def get_index(self, spec: CertificateSpec) -> LabelIndex:
        return spec.space.index

    def compute_intervals(self, analyzer: ProxyAnalyzer) -> IntervalArray:
        return analyzer.get_intervals(*self.list_claims(analyzer.spec))


class _Risk(_ProxyMetric, costs.Risk):
    def list_claims(self, spec: CertificateSpec) -> Definitions:
        return [
            _define_loss(get_risk_claim_name(name), 4 / len(spec.costs), "declared costs", loss)
            for name, loss in spec.costs.items()
        ]

    def compute_interval(self, analyzer: Any, *arguments: Any) -> Interval:
        spec, (name,) = analyzer.spec, arguments or (None,)
        if not (name is None or isinstance(name, str)):
            raise InputError("With proxy labels, costs must be declared when certifying.")
        index = list(spec.costs).index(costs.find_declared_costs(spec, name))
        interval: Interval = analyzer.get_intervals(self.list_claims(spec)[index]).get_interval(0)
        return interval

    def is_claimed(self, analyzer: Any) -> bool:
        return Metric.is_claimed(self, analyzer)


def _copy_description(metric: Metric) -> dict[str, Any]:
    names = "name title description aliases is_loss value_range is_monotone is_single_member"
    fields = (*names.split(), "needs_all_labels", "optional_argument_count")
    return {name: getattr(metric, name) for name in fields} | {"kinds": ("proxy",)}


METRICS = (
    _Mean(**_copy_description(values.MEAN)),
    _Error(**_copy_description(overall.ERROR_RATE)),
    _Accuracy(**_copy_description(overall.ACCURACY)),
    _Risk(**_copy_description(costs.RISK)),
    _ClassRatio(**_copy_description(class_ratios.RECALL), axis=0),
    _ClassRatio(**_copy_description(class_ratios.PRECISION), axis=1),
)
