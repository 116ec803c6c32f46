"""A gate's verdict: its findings, its text and its file."""

import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from riskcert.assumptions import format_assumption
from riskcert.certificate.file import encode_evidence, encode_statement, serialize_file
from riskcert.certificate.schema import wording
from riskcert.certificate.schema.verdict import FindingRecord, Mode, Outcome, VerdictRecord
from riskcert.certificate.statement import Statement
from riskcert.errors import InputError, escape_control_characters, format_value, format_values
from riskcert.gate.bounding import OneSidedTests
from riskcert.gate.requirement import Requirement
from riskcert.metrics.base import serialize_number
from riskcert.numerics.rounding import format_lower, format_upper
from riskcert.output import PathLike, write_atomically

_MORE_DATA_ADVICE = (
    "Adding examples and running this gate again is not valid: it passes a bad model more often "
    "than delta. Use `riskcert plan` to size a new test set. To label until the result is proved, "
    "use --sequential, which must be chosen before the first look."
)


@dataclass(frozen=True)
class Finding:
    """One requirement's outcome. `bound` is the end of the interval that decided it."""

    requirement: Requirement
    outcome: Outcome
    bound: float
    estimate: float | None
    remaining_count: int | None = None
    """After "continue", an estimate of the examples still needed."""

    def format_bound(self) -> str:
        """The bound, with enough digits that it gives the same outcome as the exact one."""
        is_lower = (self.requirement.side == "lower") != (self.outcome == "shown to fail")
        side, format_end = ("at least", format_lower) if is_lower else ("at most", format_upper)
        is_met_by = self.requirement.is_met_by
        texts = (format_end(self.bound, digits) for digits in range(3, 18))
        faithful = (text for text in texts if is_met_by(text) == is_met_by(self.bound))
        return f"{side} {next(faithful, self.bound)}"

    def to_dict(self) -> dict[str, Any]:
        fields = {"requirement": str(self.requirement), "bound": serialize_number(self.bound)}
        return vars(self) | fields

    def __str__(self) -> str:
        details = [self.format_bound()]
        details += [] if self.estimate is None else [f"seen {self.estimate:.4g}"]
        if self.remaining_count is not None:
            details.append(f"about {self.remaining_count:,} more needed")
        requirement = escape_control_characters(self.requirement)
        return f"{self.outcome:<17}{requirement}  ({', '.join(details)})"


@dataclass(frozen=True)
class Verdict:
    """True only when every requirement is certified. `statement` holds the evidence."""

    findings: tuple[Finding, ...]
    statement: Statement = field(compare=False, repr=False)
    mode: Mode
    tests: OneSidedTests | None = field(default=None, compare=False, repr=False)
    has_new_costs: bool = False
    groups: tuple[str, ...] = ()
    """The groups that a sequential gate declared."""

    def __bool__(self) -> bool:
        return all(finding.outcome == "certified" for finding in self.findings)

    @property
    def delta(self) -> float:
        return self.statement.delta

    @property
    def guarantee(self) -> str:
        """What a pass means, in one sentence."""
        statement = self.statement
        return wording.format_guarantee(
            self.delta, statement.m, statement.evidence.source, self.mode
        )

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What must be true for the verdict to hold, in plain sentences."""
        return tuple(map(format_assumption, self.statement.list_assumptions(self.mode)))

    @property
    def summary(self) -> str:
        outcomes = {finding.outcome for finding in self.findings}
        if outcomes - {"certified"} == {"continue"}:
            return self._format_continuation()
        failure_count = sum(finding.outcome != "certified" for finding in self.findings)
        summary = f"FAIL: {failure_count:,} of {len(self.findings):,} requirements not certified"
        summary = summary if failure_count else "PASS: every requirement is certified"
        return f"{summary} with {wording.format_confidence(self.delta)} confidence."

    def _format_continuation(self) -> str:
        counts = [own.remaining_count for own in self.findings if own.outcome == "continue"]
        noun = self.statement.evidence.source.observations
        if any(own.outcome == "continue" and own.estimate is None for own in self.findings):
            return f"CONTINUE: add {noun} and run it again. Some class or group has none yet."
        if None in counts:
            return f"CONTINUE: add {noun} and run it again. At the rates seen, it would not pass."
        return f"CONTINUE: add about {max(filter(None, counts)):,} {noun} and run it again."

    def to_dict(self) -> dict[str, Any]:
        return {
            "passed": bool(self),
            "mode": self.mode,
            "requirements": [finding.to_dict() for finding in self.findings],
            "assumptions": list(self.assumptions),
        }

    def save(self, path: PathLike) -> None:
        """Write the requirements, the evidence and the bounds as JSON, which `verify` checks."""
        write_atomically(path, self.encode())

    def encode(self) -> bytes:
        statement = self.statement
        findings = list(map(self._encode_finding, self.findings))
        if self.mode == "certificate":
            file = encode_statement(statement)
        else:  # the certificate's own intervals would be a second statement
            file = encode_evidence(statement, self.mode)
        tests = self.tests.encode() if self.tests else []
        verdict = VerdictRecord(self.mode, bool(self), findings, tests, self.groups)
        return serialize_file(replace(file, verdict=verdict))

    def _encode_finding(self, finding: Finding) -> FindingRecord:
        requirement = finding.requirement
        metric = self.statement.get_metric(requirement.metric)
        is_new_risk = self.has_new_costs and metric.name == "risk" and not requirement.arguments
        if is_new_risk or not metric.is_verifiable(self.statement.spec):
            raise InputError(
                f"A verdict on {format_value(str(requirement))} cannot be saved, because its loss "
                "was not declared. Declare it as costs, and gate the predictions."
            )
        bound = serialize_number(finding.bound)
        return FindingRecord(requirement.encode(), finding.outcome, bound, finding.estimate)

    def __str__(self) -> str:
        notes = format_conditions(self.statement, self.assumptions)
        if any(finding.outcome == "not enough data" for finding in self.findings):
            notes += ["", textwrap.fill(_MORE_DATA_ADVICE, 80)]
        return "\n".join([*map(str, self.findings), self.summary, "", *notes])


def format_conditions(statement: Statement, assumptions: Iterable[str]) -> list[str]:
    """Paragraphs on what a result rests on, wrapped for a terminal."""
    scope = f"It rests on {statement.m:,} {statement.evidence.source.observations}"
    if statement.kind == "classes":
        scope += f" of the classes {format_values(statement.labels)}"
    return [
        textwrap.fill(
            escape_control_characters(text), 80, subsequent_indent="    " * text.startswith(" ")
        )
        for text in [f"{scope}, and holds if:", *(f"  - {text}" for text in assumptions)]
    ]
