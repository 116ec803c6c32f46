"""The records of a gate's verdict."""

import operator
from decimal import Decimal
from typing import Annotated, Literal

from msgspec import Meta

from riskcert.certificate.schema.counts import DualWitness
from riskcert.certificate.schema.kinds import ClaimRecord
from riskcert.certificate.schema.records import Delta, Name, Record

COMPARISONS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt}

Outcome = Literal["certified", "shown to fail", "not enough data", "continue"]

Mode = Literal["certificate", "afresh", "sequential"]
"""Whether the bounds are the certificate's own, one-sided tests, or tests valid at every look."""


class RequirementRecord(Record, frozen=True):
    metric: str
    arguments: tuple[Name, ...]
    comparison: Literal[">=", ">", "<=", "<"]
    threshold: Decimal
    group: str | None = None
    gap: bool = False

    def __post_init__(self) -> None:
        if not (self.threshold.is_finite() and abs(self.threshold.adjusted()) < 10_000):
            raise ValueError("A threshold must be a finite number")

    def __str__(self) -> str:
        subject = self.metric
        if self.arguments:
            subject += f"[{', '.join(map(str, self.arguments))}]"
        if self.group is not None:
            subject += f"@{self.group}"
        return f"{f'gap({subject})' if self.gap else subject} {self.comparison} {self.threshold:f}"


class FindingRecord(Record, frozen=True):
    """`bound` is the end that decided the outcome. It is null if that end is unbounded."""

    requirement: RequirementRecord
    outcome: Outcome
    bound: float | None
    estimate: float | None


class TestRecord(Record, frozen=True):
    """The claims of one test: all of `delta` on one `metric` of one `group`, and on one `side`."""

    group: str | None
    metric: str
    costs: tuple[str, ...]
    side: Literal["lower", "upper"] | None
    delta: Delta
    claims: dict[str, ClaimRecord]
    witnesses: dict[str, tuple[DualWitness, DualWitness]]


class VerdictRecord(Record, frozen=True):
    mode: Mode
    passed: bool
    findings: Annotated[list[FindingRecord], Meta(min_length=1)]
    tests: list[TestRecord]
    groups: tuple[str, ...] = ()
    """The groups that a sequential gate declared, including any that have not appeared."""
