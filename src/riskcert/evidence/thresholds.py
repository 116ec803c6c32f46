"""A threshold that was chosen on the certifying rows. Its claims are its requirements."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from riskcert.bounds.polytope import Polytope, Vector
from riskcert.bounds.thresholds import (
    LEVEL_MARGIN,
    CellRequirement,
    ThresholdTest,
    bound_selected_share,
)
from riskcert.certificate.schema import GroupRecord
from riskcert.certificate.schema import scores as records
from riskcert.certificate.schema.witness import GaffkeBound
from riskcert.errors import InputError, format_value
from riskcert.evidence.analyzer import ClaimDefinition
from riskcert.evidence.counts import CountEvidence
from riskcert.evidence.families import RECALL
from riskcert.evidence.polytope import PolytopeAnalyzer, Region, order_cells, to_vector
from riskcert.evidence.spec import CertificateSpec
from riskcert.numerics.arrays import Integers
from riskcert.numerics.rounding import round_down
from riskcert.numerics.sparse import SparseCounts

Selected = records.SelectedThreshold | records.SelectedCutoff
Weights = tuple[tuple[int, ...], tuple[int, ...]]
"""A numerator and a denominator, each with a weight for TN, FP, FN and TP."""

CLASS_RATIOS: dict[str, Weights] = {
    "recall": ((0, 0, 0, 1), (0, 0, 1, 1)),
    "specificity": ((1, 0, 0, 0), (1, 1, 0, 0)),
    "precision": ((0, 0, 0, 1), (0, 1, 0, 1)),
    "npv": ((1, 0, 0, 0), (1, 0, 1, 0)),
    "f1": ((0, 0, 0, 2), (0, 1, 1, 2)),
    "selection_rate": ((0, 1, 0, 1), (1, 1, 1, 1)),
}
THRESHOLD_RATIOS: dict[str, Weights] = CLASS_RATIOS | {
    "error": ((0, 1, 1, 0), (1, 1, 1, 1)),
    "accuracy": ((1, 0, 0, 1), (1, 1, 1, 1)),
}
CUTOFF_RATIOS: dict[str, Weights] = {
    "error": ((0, 1, 0, 0), (0, 1, 0, 1)),
    "accuracy": CLASS_RATIOS["precision"],
    "answered": CLASS_RATIOS["selection_rate"],
}
"""A right prediction is a positive, and an answer is a predicted positive."""

_ANSWERED_FRACTION = 1 / 8
_THEOREMS = {
    "low": "Gaffke, monotone in the threshold",
    "high": "Gaffke, monotone in the threshold",
    "boundary": "exact sequential boundary",
    "brackets": "Gaffke, over brackets of thresholds",
}


def get_weights(
    spec: CertificateSpec, source: Selected, metric: str, argument: str | None
) -> tuple[Vector, Vector]:
    """The numerator and the denominator of a metric, by cell."""
    is_cutoff = isinstance(source, records.SelectedCutoff)
    ratios, positive = (
        CUTOFF_RATIOS if is_cutoff else THRESHOLD_RATIOS,
        getattr(source, "positive", 1),
    )
    if metric == "risk" and argument in spec.costs:
        return to_vector(order_cells(spec.costs[str(argument)].ravel(), positive)), (
            Fraction(1),
        ) * 4
    if metric not in ratios or (argument is None) == (metric in CLASS_RATIOS):
        raise InputError(f"A threshold cannot be chosen by {format_value(metric)} here.")
    step = 1 if argument is None or spec.space.index.find(argument) == positive else -1
    numerator, denominator = (tuple(map(Fraction, cells[::step])) for cells in ratios[metric])
    return numerator, denominator


def build_cell_requirement(
    spec: CertificateSpec, source: Selected, requirement: records.ThresholdRequirement
) -> CellRequirement:
    numerator, denominator = get_weights(spec, source, requirement.metric, requirement.argument)
    sign = 1 if requirement.comparison.startswith("<") else -1
    scale = max(map(abs, numerator)) if requirement.metric == "risk" else 1
    level = Fraction(requirement.level) - sign * scale * LEVEL_MARGIN
    return CellRequirement(numerator, denominator, level, sign)


def build_tests(
    spec: CertificateSpec, source: Selected, delta: float, group: str | None, size: int
) -> dict[records.ThresholdRequirement, ThresholdTest]:
    """The tests of one group, or of all the rows, when all tests together may spend `delta`.

    Monotone requirements that prefer the same direction fail on nested sets of thresholds, so a
    wrong choice passes the test of the strictest one: they share one part of delta undivided. Those
    on every group are kept apart, since the groups that occur depend on the data. Any other
    requirement has its own part, which its groups divide.
    """
    cells = {own: build_cell_requirement(spec, source, own) for own in source.requirements}
    families: dict[records.ThresholdRequirement, object] = {}
    for requirement, own in cells.items():
        method = own.select_method(source.has_units)
        is_monotone = method in ("low", "high")
        families[requirement] = (
            (method, requirement.for_every_group) if is_monotone else requirement
        )
    is_cutoff = isinstance(source, records.SelectedCutoff)
    part = delta * (1 - _ANSWERED_FRACTION * is_cutoff) / len(set(families.values()))
    tests = {}
    for requirement, family in families.items():
        if requirement.applies_to(group):
            is_divided = requirement.for_every_group and family is requirement
            share = round_down(part / max(source.group_count * is_divided, 1))
            tests[requirement] = ThresholdTest(cells[requirement], size, source.has_units, share)
    return tests


@dataclass(frozen=True, eq=False)
class _RequirementsClaim:
    """Each of `losses` has a mean of at most 0 at the chosen threshold."""

    theorem: str
    losses: list[Vector]
    witnesses: list[GaffkeBound | float]
    answered: GaffkeBound | None

    def encode(self, delta: float) -> records.RequirementsRecord:
        return records.RequirementsRecord(delta, self.witnesses, self.answered)


class _Requirements(ClaimDefinition):
    def build(self, analyzer: "ThresholdAnalyzer", delta: float) -> _RequirementsClaim:
        spec, evidence, source = analyzer.spec, analyzer.evidence, analyzer.evidence.source
        tests = build_tests(spec, source, delta, evidence.group, evidence.m)
        witnesses = []
        for requirement, test in tests.items():
            witness = test.find_witness(evidence.patterns, evidence.repeats)
            if witness is None:
                raise InputError(f"The evidence does not certify {format_value(str(requirement))}.")
            witnesses.append(witness)
        losses, answered = [test.requirement.loss for test in tests.values()], None
        theorems = [_THEOREMS[str(test.method)] for test in tests.values()]
        if isinstance(source, records.SelectedCutoff) and evidence.group is None:
            share = delta * _ANSWERED_FRACTION
            limit, answered = bound_selected_share(evidence.patterns, evidence.repeats, share)
            weights = get_weights(spec, source, "answered", None)
            losses.append(CellRequirement(*weights, limit, -1).loss)
            theorems.append("Gaffke, over a grid of shares")
        theorem = "; ".join(dict.fromkeys(theorems)) or "none for these rows"
        return _RequirementsClaim(theorem, losses, witnesses, answered)


REQUIREMENTS = _Requirements("requirements", 1.0, "the requirements, at every threshold")


@dataclass(frozen=True, eq=False)
class ThresholdEvidence(CountEvidence):
    """`counts` are of rows, and `m` of units. `repeats[i]` units have the rows `patterns[i]`."""

    source: Selected
    patterns: Integers
    repeats: Integers
    group: str | None


class ThresholdAnalyzer(PolytopeAnalyzer[ThresholdEvidence]):
    supports_focus = False

    @classmethod
    def build_evidence(
        cls, spec: CertificateSpec, source: Any, statistics: Any
    ) -> ThresholdEvidence:
        shape = (4,) if isinstance(source, records.SelectedCutoff) else (2, 2)
        if spec.space.shape != shape or not isinstance(statistics, records.PatternStatistics):
            raise InputError("A chosen threshold needs four outcomes and their patterns.")
        patterns, repeats = np.array(statistics.patterns), np.array(statistics.repeats)
        if not source.has_units and (patterns.sum(axis=1) != 1).any():
            raise InputError("Without units, each pattern must be one row.")
        cells = order_cells((repeats @ patterns).astype(float), getattr(source, "positive", 1))
        counts = SparseCounts.from_dense(cells.reshape(shape))
        return ThresholdEvidence(
            source, int(repeats.sum()), counts, patterns, repeats, statistics.group
        )

    @classmethod
    def decode_evidence(
        cls, spec: CertificateSpec, source: Any, record: GroupRecord
    ) -> ThresholdEvidence:
        return cls.build_evidence(spec, source, record.statistics)

    def encode_evidence(self) -> dict[str, Any]:
        patterns: Iterable[Any] = map(tuple, self.evidence.patterns.tolist())
        repeats, group = self.evidence.repeats.tolist(), self.evidence.group
        return {"statistics": records.PatternStatistics([*patterns], repeats, group)}

    def describe_evidence(self) -> str:
        return (
            f"The threshold was chosen on {self.evidence.m:,} held-out "
            f"{self.evidence.source.observations}, by tests that hold at every threshold at once."
        )

    @property
    def count_noun(self) -> str:
        return "Rows" if self.evidence.source.has_units else "Examples"

    @classmethod
    def select_claims(
        cls, spec: CertificateSpec, definitions: Sequence[ClaimDefinition]
    ) -> Sequence[ClaimDefinition] | None:
        equivalents = {definition.get_equivalent(spec) for definition in definitions}
        if spec.by_class and equivalents != {RECALL}:
            return None
        return [REQUIREMENTS]

    @classmethod
    def split_among_groups(cls, group_count: int) -> tuple[float, float]:
        return 1.0, 1.0  # `build_tests` divides delta among all the groups' tests

    def supports_metric(self, name: str) -> bool:
        """Only what a requirement can be about: anything else would have no limits."""
        return name in THRESHOLD_RATIOS | CUTOFF_RATIOS or (
            name == "risk" and bool(self.spec.costs)
        )

    @cached_property
    def cells(self) -> None:
        return None

    def serialize(self) -> dict[str, Any]:
        source = self.evidence.source
        results = {
            "threshold": source.threshold,
            "requirements": list(map(str, source.requirements)),
        }
        if isinstance(source, records.SelectedCutoff):
            return results
        return {"positive": self.spec.space.index.labels[source.positive], **results}

    @cached_property
    def region(self) -> Region:
        losses = self.get_claim(REQUIREMENTS.name).losses
        patterns, repeats = self.evidence.patterns, self.evidence.repeats
        estimate = repeats @ (patterns / patterns.sum(axis=1, keepdims=True)) / self.evidence.m
        return Region(Polytope.from_losses(4, losses), estimate, "the requirements")


class CutoffAnalyzer(ThresholdAnalyzer):
    @classmethod
    def select_claims(
        cls, spec: CertificateSpec, definitions: Sequence[ClaimDefinition]
    ) -> Sequence[ClaimDefinition] | None:
        return definitions if REQUIREMENTS in definitions else None
