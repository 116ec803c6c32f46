"""Each class against the rest: recall, precision, specificity, F1, NPV and selection rate."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from riskcert.bounds import ratios
from riskcert.error_types.labels import LabelIndex
from riskcert.evidence import families
from riskcert.evidence.analyzer import Sample
from riskcert.evidence.count_analyzer import CountAnalyzer
from riskcert.evidence.families import RatioFamily
from riskcert.evidence.spec import CertificateSpec
from riskcert.metrics.base import IndexedMetric
from riskcert.numerics.interval import IntervalArray

Analyzer = CountAnalyzer[Any]


@dataclass(frozen=True, eq=False, kw_only=True)
class ClassRatio(IndexedMetric):
    """hits / (hits + misses), from its own claim, or else from `derive`, or else from the cells."""

    family: RatioFamily
    ratio: ratios.HitsAndMisses
    derive: Callable[[Analyzer], IntervalArray | None] = lambda _: None

    kinds: tuple[str, ...] = ("classes",)
    is_monotone: bool = True
    is_single_member: bool = True

    def list_claims(self, spec: CertificateSpec) -> tuple[RatioFamily]:
        return (self.family,)

    def get_index(self, spec: CertificateSpec) -> LabelIndex:
        return spec.space.index

    def compute_intervals(self, analyzer: Analyzer) -> IntervalArray:
        family = self.family.get_equivalent(analyzer.spec)
        if analyzer.has_intervals(family):
            step = 1 if family is self.family else -1
            return analyzer.get_intervals(family).select(slice(None, None, step))
        if derived := self.derive(analyzer):
            return derived
        if analyzer.cells is None:
            return analyzer.get_intervals(self.family)
        cells, class_shares = analyzer.cells.to_dense(), analyzer.spec.frequencies
        return ratios.bound_ratio_from_cells(self.ratio, cells, class_shares)

    def get_sample(self, analyzer: Analyzer, *arguments: Any) -> Sample:
        index, family = analyzer.spec.space.index.find(*arguments), self.family
        equivalent = family.get_equivalent(analyzer.spec)
        return analyzer.sample_ratio(equivalent, index if equivalent is family else 1 - index)


class _F1(ClassRatio):
    """Its family is Jaccard's index J, and F1 = 2J / (1 + J)."""

    def compute_intervals(self, analyzer: Analyzer) -> IntervalArray:
        f1 = ratios.bound_f1_from_jaccard(super().compute_intervals(analyzer))
        if analyzer.has_intervals(self.family) or not analyzer.has_intervals(
            RECALL.family, PRECISION.family
        ):
            return f1
        parts = RECALL.get_intervals(analyzer), PRECISION.get_intervals(analyzer)
        return ratios.bound_f1_from_parts(*parts, f1.estimate)

    def get_sample(self, analyzer: Analyzer, *arguments: Any) -> Sample:
        jaccard = super().get_sample(analyzer, *arguments)
        (a, d), (low_a, low_d) = jaccard[:2], jaccard.lower_pairs or jaccard[:2]
        return jaccard._replace(denominators=(a + d) / 2, lower_pairs=(low_a, (low_a + low_d) / 2))


def _derive_npv(analyzer: Analyzer) -> IntervalArray | None:
    if not analyzer.has_intervals(families.RECALL, families.MARGINS):
        return None
    recall, margins = map(analyzer.get_intervals, (families.RECALL, families.MARGINS))
    return ratios.bound_npv_from_margins(recall, margins, analyzer.get_intervals(NPV.family)[1])


def _derive_selection_rate(analyzer: Analyzer) -> IntervalArray | None:
    margins = families.MARGINS
    return analyzer.get_intervals(margins).select(1) if analyzer.has_intervals(margins) else None


def _define_ratio(
    name: str, weight: float, ratio: ratios.HitsAndMisses, **options: Any
) -> dict[str, Any]:
    description = f"each class's {name.replace('_', ' ')}"
    family = RatioFamily.from_quadrants(name, weight, description, ratio, **options)
    return {"name": name, "family": family, "ratio": ratio}


RECALL = ClassRatio(
    name="recall",
    family=families.RECALL,
    ratio=lambda q: (q.tp, q.fn),
    title="Recall",
    aliases=("sensitivity",),
    description="Recall: the share of a class that is found.",
    trials="examples of that class",
)
PRECISION = ClassRatio(
    **_define_ratio("precision", 1.5, lambda q: (q.tp, q.fp)),
    title="Precision",
    aliases=("ppv",),
    description="Precision: the share of its predictions that are right.",
    trials="predictions of that class",
)
SPECIFICITY = ClassRatio(
    **_define_ratio("specificity", 1.0, lambda q: (q.tn, q.fp), binary_equivalent=RECALL.family),
    title="Specificity",
    description="Specificity: the share of the other classes not mistaken for it.",
    trials="examples of the other classes",
)
F1 = _F1(
    **_define_ratio("f1", 1.5, lambda q: (q.tp, q.fn + q.fp)),
    title="F1",
    description="F1 combines recall and precision.",
    trials="examples that are of that class or predicted as it",
)
NPV = ClassRatio(
    **_define_ratio(
        "npv", 1.5, lambda q: (q.tn, q.fn), binary_equivalent=PRECISION.family, is_optional=True
    ),
    derive=_derive_npv,
    title="NPV",
    description="NPV: of the examples not predicted as a class, the share that are not of it.",
    trials="predictions of the other classes",
)
SELECTION_RATE = ClassRatio(
    **_define_ratio("selection_rate", 1.5, lambda q: (q.tp + q.fp, q.tn + q.fn), is_optional=True),
    derive=_derive_selection_rate,
    title="Selection rate",
    description="Selection rate: the share of all examples that are predicted as a class.",
    trials="examples",
)

METRICS = (RECALL, PRECISION, SPECIFICITY, F1, NPV, SELECTION_RATE)
