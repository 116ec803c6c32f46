"""The records of a comparison of several models on the same examples."""

import math
from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from riskcert.assumptions import Assumption
from riskcert.certificate.schema.means import ValuesRecord
from riskcert.certificate.schema.records import (
    Name,
    Numbers,
    OutcomesRecord,
    SourceRecord,
    validate_names,
)

MAX_DIFFERENCES = 5_000
"""The limit on pairs of models times compared classes."""

ComparedMetric = Literal["risk", "error", "recall", "mean"]


class ComparisonRecord(OutcomesRecord, frozen=True, tag="comparison"):
    """An outcome is each model's class or, with `values`, each model's value on one example.

    Each of `metrics` has one histogram, whose members are the pairs of models (i, j) with i < j in
    lexicographic order. An observation is model i's loss or value minus model j's, rounded to the
    nearest float. For recall the members are those pairs for each of `recall_labels` in turn, and
    an observation is ((a + d) / 2, d): d indicates the class, and a is the difference in hits.
    """

    models: Annotated[list[str], Meta(min_length=2)]
    metrics: Annotated[list[ComparedMetric], Meta(min_length=1)]
    labels: list[Name] = []  # noqa: RUF012
    inferred: bool = False
    recall_labels: list[Name] = []  # noqa: RUF012
    costs: Numbers | None = None
    values: ValuesRecord | None = None
    lower_is_better: bool = False

    def __post_init__(self) -> None:
        validate_names([*self.models])
        if self.values is None:
            validate_names(self.labels)
        if self.costs is not None:
            self.costs.validate_shape((len(self.labels), len(self.labels)))
        has_inputs = {
            "risk": self.costs is not None,
            "error": self.values is None and "error" in self.metrics,
            "recall": bool(self.recall_labels),
            "mean": self.values is not None,
        }
        if self.metrics != [metric for metric, has_input in has_inputs.items() if has_input]:
            raise ValueError("Its metrics do not match its costs, classes and values")
        if len(set(self.recall_labels) & set(self.labels)) < len(self.recall_labels):
            raise ValueError("Its recall_labels must be distinct labels")
        if math.comb(len(self.models), 2) * max(len(self.recall_labels), 1) > MAX_DIFFERENCES:
            raise ValueError(f"It has more than {MAX_DIFFERENCES:,} differences")

    def get_labels(self) -> list[Name]:
        return self.labels

    def list_assumptions(self, *, by_class: bool) -> list[Assumption]:
        if self.values is not None:
            return [
                Assumption("compared-in-advance"),
                *self.values.list_assumptions(by_class=False),
            ]
        conditions = {
            "compared-in-advance": True,
            "class-shares": self.metrics != ["recall"],
            "inferred-labels": self.inferred and self.metrics != ["error"],
        }
        return [Assumption(key) for key, applies in conditions.items() if applies]


class PairedExamples(SourceRecord, frozen=True, tag="paired-examples"):
    """Fixed models, evaluated on the same held-out examples."""

    def list_assumptions(self, candidate_count: int) -> list[Assumption]:
        return [Assumption("independent-examples"), Assumption("held-out-from-all")]


class PairedUnits(SourceRecord, frozen=True, tag="paired-units"):
    """Fixed models, whose differences are averaged over the rows of each held-out unit."""

    observations: ClassVar[str] = "units"

    def list_assumptions(self, candidate_count: int) -> list[Assumption]:
        return list(map(Assumption, ("independent-units", "unit-averages", "held-out-from-all")))
