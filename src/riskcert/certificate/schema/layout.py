"""The layout of a certificate file."""

import math
from typing import Annotated, Any, Literal

from msgspec import Meta

from riskcert.assumptions import Assumption, format_assumption
from riskcert.certificate.schema.counts import DualWitness
from riskcert.certificate.schema.kinds import ClaimRecord, Outcomes, Source, Statistics
from riskcert.certificate.schema.records import ExampleCount, Numbers, Provenance, Record
from riskcert.certificate.schema.rule import DecisionRuleRecord
from riskcert.certificate.schema.verdict import VerdictRecord

VERSION: Literal[2] = 2
MIN_DELTA = 1e-100
MAX_COST = 1e100
MIN_LARGEST_COST = 1e-300  # below it the margins for rounding underflow
MAX_DECLARED_COSTS = 20

COMMON_RESULTS = (
    *("risk", "error", "accuracy", "balanced_accuracy", "macro_f1", "kappa", "mcc"),
    *("recall", "precision", "specificity", "f1"),
)
"""Keys that the results of every kind have. They are null where the metric is not answered."""

_MAX_DENSE_ENTRIES = 10**8


class TermsRecord(Record, frozen=True):
    """What was fixed before the examples were seen."""

    outcomes: Outcomes
    delta: Annotated[float, Meta(ge=MIN_DELTA, lt=1)]
    candidates: ExampleCount
    costs: Annotated[
        dict[Annotated[str, Meta(min_length=1)], Numbers], Meta(max_length=MAX_DECLARED_COSTS)
    ]
    only: Annotated[list[str], Meta(min_length=1)] | None = None
    by_class: bool = False
    frequencies: list[float] | None = None
    delta_share: Annotated[float, Meta(ge=1e-6, le=1)] = 1.0
    rule: DecisionRuleRecord | None = None

    def __post_init__(self) -> None:
        shape = self.outcomes.get_shape()
        if math.prod(shape) * len(self.costs) > _MAX_DENSE_ENTRIES:
            raise ValueError("It has too many sets of costs for so many classes")
        for costs in self.costs.values():
            costs.validate_shape(shape)
            largest = max(map(abs, [costs.fill, *costs.values]))
            if largest and not MIN_LARGEST_COST <= largest <= MAX_COST:
                raise ValueError(f"Its largest cost, {largest}, is out of range")
        if self.frequencies is not None and not (
            self.by_class and len(self.frequencies) == shape[0]
        ):
            raise ValueError("It needs by_class and one frequency for each class")


class GroupRecord(Record, frozen=True, kw_only=True):
    """The evidence of all the examples or of one group, and what is claimed from it.

    `statistics` holds evidence other than counts by outcome. `witnesses` backs the results that
    are means of a loss: the negated loss first, then the loss.
    """

    counts: Numbers | None = None
    statistics: Statistics = None
    claims: dict[str, ClaimRecord]
    witnesses: dict[str, tuple[DualWitness, DualWitness]]


class CertificateFile(Record, frozen=True):
    """A riskcert certificate."""

    format: Literal["riskcert certificate"]
    version: Literal[1, 2]
    guarantee: str
    assumptions: list[Assumption | str]
    terms: TermsRecord
    source: Source
    provenance: Provenance
    overall: GroupRecord
    groups: dict[str, GroupRecord]
    results: dict[str, Any]  # untyped, so that the checker can name a wrong one
    verdict: VerdictRecord | None = None

    def __post_init__(self) -> None:
        shape = self.terms.outcomes.get_shape()
        for group in (self.overall, *self.groups.values()):
            if group.counts is not None:
                group.counts.validate_shape(shape)
        if self.terms.rule is not None:
            self.terms.rule.validate_terms(self.terms.outcomes, self.terms.costs)
        for assumption in self.provenance.assumptions:
            format_assumption(assumption)
