"""The outcomes of a comparison: which models are compared, and on which metrics."""

import math
import re
from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import cached_property
from itertools import combinations
from typing import Any, ClassVar, NamedTuple, Self, get_args

from riskcert.certificate.schema.arrays import decode_array, encode_array
from riskcert.certificate.schema.comparison import MAX_DIFFERENCES, ComparedMetric, ComparisonRecord
from riskcert.error_types.costs import build_cost_matrix
from riskcert.error_types.labels import Label, LabelIndex
from riskcert.error_types.space import OutcomeSpace
from riskcert.error_types.values import Values
from riskcert.errors import InputError, format_value, format_values
from riskcert.numerics.arrays import Floats

_METRIC_NAME = re.compile(r"\s*([a-zA-Z]+)(?:_difference)?\s*(?:\[(.*)\])?\s*", re.DOTALL)
_ALIASES = {"cost": "risk", "costs": "risk", "accuracy": "error", "sensitivity": "recall"}


class Member(NamedTuple):
    """One difference: model `first` minus model `second`, and for recall, of class `label`."""

    label: Label | None
    first: int
    second: int


class Comparison(OutcomeSpace):
    kind: ClassVar[str] = "comparison"

    def __init__(self, record: ComparisonRecord) -> None:
        self.record, self.inferred = record, record.inferred
        self.index, self.shape = LabelIndex(record.labels), (len(record.labels),)
        self.models = LabelIndex(record.models, "model")
        self.recall_labels = LabelIndex(record.recall_labels, "compared label")

    @classmethod
    def declare_classes(
        cls,
        models: Sequence[str],
        labels: Sequence[Label],
        *,
        inferred: bool,
        costs: Any = None,
        only: Iterable[str] | None = None,
    ) -> Self:
        """By default the models are compared on `costs` if there are any, or else on the error."""
        index = LabelIndex(labels)
        if only is None:
            only = ["error" if costs is None else "risk"]
        metrics, recall_indices = set(), set[int]()
        for text in [only] if isinstance(only, str) else only:
            metric, label = _parse_metric(text, has_costs=costs is not None)
            metrics.add(metric)
            if metric == "recall":
                recall_indices.update(range(len(labels)) if label is None else [index.find(label)])
        if not metrics:
            raise InputError("only must list some of error, risk, recall and recall[LABEL].")
        _validate_models(models, len(recall_indices))
        return cls(
            ComparisonRecord(
                list(models),
                [metric for metric in get_args(ComparedMetric) if metric in metrics],
                list(labels),
                inferred,
                [labels[position] for position in sorted(recall_indices)],
                encode_array(build_cost_matrix(costs, index)) if "risk" in metrics else None,
            )
        )

    @classmethod
    def declare_values(cls, models: Sequence[str], values: Values, lower_is_better: bool) -> Self:
        _validate_models(models, 0)
        return cls(
            ComparisonRecord(
                list(models),
                ["mean"],
                values=values.encode(),
                lower_is_better=bool(lower_is_better),
            )
        )

    def encode(self) -> ComparisonRecord:
        return self.record

    def build_loss(self, costs: Any) -> Floats:
        raise InputError("A comparison covers only the costs that it was made with.")

    @cached_property
    def cost_matrix(self) -> Floats:
        if self.record.costs is None:
            raise InputError("This comparison has no costs.")
        return decode_array(self.record.costs, (len(self.index), len(self.index)))

    @property
    def value_range(self) -> tuple[float, float]:
        if self.record.values is None:
            raise InputError("This comparison is of classes, not of values.")
        return self.record.values.lower, self.record.values.upper

    def list_members(self, metric: str) -> list[Member]:
        labels: Sequence[Label | None] = self.record.recall_labels if metric == "recall" else [None]
        pairs = list(combinations(range(len(self.models)), 2))
        return [Member(label, *pair) for label in labels for pair in pairs]

    def is_loss(self, metric: str) -> bool:
        return metric in ("error", "risk") or self.record.lower_is_better

    @cached_property
    def max_differences(self) -> dict[str, float]:
        """For each metric, a limit on the size of one example's difference, rounded up."""
        limits = {"error": 1.0, "recall": 1.0}
        if self.record.values is not None:
            limits["mean"] = _subtract_upward(self.record.values.upper, self.record.values.lower)
        if self.record.costs is not None:
            ends = self.cost_matrix.max(1).tolist(), self.cost_matrix.min(1).tolist()
            limits["risk"] = max(map(_subtract_upward, *ends)) or 1.0
        return limits

    def get_observation_range(self, metric: str) -> tuple[float, float]:
        """The range of the first column of `metric`'s histogram."""
        limit = self.max_differences[metric]
        return (0.0, 1.0) if metric == "recall" else (-limit, limit)


def _subtract_upward(high: float, low: float) -> float:
    difference = high - low
    is_below = difference < Fraction(high) - Fraction(low)
    return math.nextafter(difference, math.inf) if is_below else difference


def _parse_metric(text: str, *, has_costs: bool) -> tuple[str, str | None]:
    """The metric, and the class of `recall[LABEL]`."""
    match = _METRIC_NAME.fullmatch(str(text))
    name, label = (match[1].lower(), match[2]) if match else ("", None)
    metric = _ALIASES.get(name, name)
    if metric not in ("error", "risk", "recall") or (label is not None and metric != "recall"):
        raise InputError(
            f"only takes error, risk, recall and recall[LABEL], not {format_value(text)}."
        )
    if metric == "risk" and not has_costs:
        raise InputError("To compare models on risk, give their costs with --costs or costs=.")
    return metric, None if label is None or label.strip() == "*" else label.strip()


def _validate_models(models: Sequence[str], recall_count: int) -> None:
    if len(models) < 2 or len(set(models)) < len(models):
        raise InputError(f"Give at least two different models, not {format_values(models)}.")
    difference_count = math.comb(len(models), 2) * max(recall_count, 1)
    if difference_count > MAX_DIFFERENCES:
        raise InputError(
            f"That makes {difference_count:,} differences, and the limit is {MAX_DIFFERENCES:,}. "
            "Compare fewer models, or name the classes as in recall[LABEL]."
        )
