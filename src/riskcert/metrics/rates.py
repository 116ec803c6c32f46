"""The probability of one cell, one named error type or one band."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from riskcert.certificate.schema.records import Focus
from riskcert.error_types.labels import Label, LabelIndex
from riskcert.evidence.analyzer import Allocation, Sample
from riskcert.evidence.count_analyzer import CountAnalyzer
from riskcert.evidence.families import RATES
from riskcert.evidence.spec import CertificateSpec
from riskcert.metrics.base import IndexedMetric, Metric, Results, list_serialized_intervals
from riskcert.metrics.costs import COUNT_KINDS
from riskcert.numerics.arrays import Floats
from riskcert.numerics.interval import Interval, IntervalArray, Side

Analyzer = CountAnalyzer[Any]

_MAX_CELLS_LISTED_IN_FULL = 900


class _Rate(IndexedMetric):
    def is_defined(self, spec: CertificateSpec) -> bool:
        return bool(spec.space.names)

    def get_index(self, spec: CertificateSpec) -> LabelIndex:
        space = spec.space
        return space.index if space.partition is None else LabelIndex(space.names, "type")

    def compute_intervals(self, analyzer: Analyzer) -> IntervalArray:
        return analyzer.get_intervals(RATES)

    def get_sample(self, analyzer: Analyzer, *arguments: Any) -> Sample:
        return analyzer.sample_ratio(RATES, self.get_index(analyzer.spec).find(*arguments))


class _Cell(Metric):
    def list_parameters(self, spec: CertificateSpec) -> Sequence[LabelIndex | None]:
        return spec.space.index, spec.space.index

    def compute_interval(self, analyzer: Analyzer, *arguments: Any) -> Interval:
        if analyzer.cells is None:
            return analyzer.get_loss_interval(_build_indicator(analyzer.spec, *arguments))
        return analyzer.cells.select([_find_cell(analyzer.spec, *arguments)]).get_interval(0)

    def is_claimed(self, analyzer: Analyzer) -> bool:
        return analyzer.cells is not None

    def get_sample(self, analyzer: Analyzer, *arguments: Any) -> Sample:
        return analyzer.sample_loss(_build_indicator(analyzer.spec, *arguments))

    def is_verifiable(self, spec: CertificateSpec) -> bool:
        return not spec.space.names

    def select_focus(
        self, spec: CertificateSpec, allocation: Allocation, side: Side
    ) -> Focus | None:
        # Inside a named type, a cell rests on the intervals of every type.
        return None if spec.space.names else super().select_focus(spec, allocation, side)

    def serialize(self, analyzer: Analyzer) -> Results:
        """Of a large matrix, the observed cells. One interval covers each of the others."""
        cells, counts = analyzer.cells, analyzer.counts
        if cells is None:
            return {}
        is_small = counts.size <= _MAX_CELLS_LISTED_IN_FULL
        indices = np.arange(counts.size) if is_small else counts.indices
        names = [str(label) for label in analyzer.spec.space.index.labels]
        rows: Results = {name: {} for name in names}
        entries = list_serialized_intervals(cells.select(indices))
        coordinates = (axis.tolist() for axis in np.divmod(indices, len(names)))
        for true, predicted, entry in zip(*coordinates, entries, strict=True):
            rows[names[true]][names[predicted]] = entry
        if len(indices) == counts.size:
            return {"cells": rows}
        others = {"lower": 0.0, "estimate": 0.0, "upper": cells.max_unobserved}
        return {"cells": rows, "other_cells": others}

    def serialize_gaps(self, analyzers: Sequence[Analyzer]) -> Results:
        return {}


def _find_cell(spec: CertificateSpec, true: Label, predicted: Label) -> int:
    index = spec.space.index
    return index.find(true) * len(index) + index.find(predicted)


def _build_indicator(spec: CertificateSpec, true: Label, predicted: Label) -> Floats:
    indicator = np.zeros(spec.space.shape)
    indicator.flat[_find_cell(spec, true, predicted)] = 1.0
    return indicator


_PROPORTION: dict[str, Any] = {
    "claims": (RATES,),
    "is_loss": True,
    "is_monotone": True,
    "is_single_member": True,
    "trials": "examples",
}

CELL = _Cell(name="cell", title="Cell", kinds=("classes",), **_PROPORTION)
RATE = _Rate(name="rate", title="Rate", result_key="rates", kinds=COUNT_KINDS, **_PROPORTION)

METRICS = (CELL, RATE)
