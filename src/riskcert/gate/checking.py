"""Deciding whether requirements are certified."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from riskcert.certificate.file import decode_statement, load_statement
from riskcert.certificate.schema import read_file
from riskcert.certificate.schema.verdict import Mode
from riskcert.certificate.statement import Statement
from riskcert.errors import InputError
from riskcert.gate.bounding import OneSidedTests
from riskcert.gate.requirement import Requirement, parse_requirements, resolve_requirements
from riskcert.gate.sequential import SequentialTests, resolve_fixed_requirements
from riskcert.gate.verdict import Finding, Verdict
from riskcert.numerics.interval import Interval, Side
from riskcert.output import PathLike

Bound = Callable[[Requirement, Side, float], Interval]
"""An interval whose end on that side is wrong with probability at most that delta."""


def check(
    certificate: Statement | PathLike,
    requirements: str | Iterable[str],
    *,
    afresh: bool = False,
    sequential: bool = False,
    groups: Iterable[Any] | None = None,
    costs: Any = None,
) -> Verdict:
    """Test requirements such as `"recall[malignant] >= 0.9"` against a certificate's intervals.

    Args:
        certificate: A certificate, or the path of one or of a model directory.
        requirements: One or several. The verdict is true only if all are certified.
        afresh: Use the certificate's evidence instead, and test each requirement one-sided at the
            whole of delta. That is tighter, and a model that misses any requirement still passes
            with probability at most delta, but the requirements must have been fixed before the
            results were seen. In a verdict that fails, those certified hold one at a time.
        sequential: As `afresh`, but valid however often it is rerun on one growing sample. Choose
            it before the first look.
        groups: With `sequential`, every group that can occur. `@*` and `gap` need it.
        costs: Prices `risk` with costs that were not declared.
    """
    parsed = parse_requirements(requirements)
    if not isinstance(certificate, Statement):
        certificate = load_statement(certificate, lambda *_: Statement)
    if (afresh or sequential) and costs is not None:
        raise InputError("To test a risk afresh, declare its costs when certifying.")
    if sequential:
        return _decide_sequentially(
            certificate, *resolve_fixed_requirements(parsed, certificate, groups)
        )
    if groups is not None:
        raise InputError("--groups and groups= declare the groups of a sequential gate only.")
    resolved = resolve_requirements(parsed, certificate)
    return _decide_verdict(certificate, resolved, "afresh" if afresh else "certificate", costs)


def load_verdict(path: PathLike) -> Verdict:
    """Open a saved verdict, and decide it again from its requirements and its evidence."""
    file = read_file(path)
    if file.verdict is None:
        raise InputError(f"{path} is a certificate, not a verdict. Open it with riskcert.load.")
    requirements = [Requirement.decode(finding.requirement) for finding in file.verdict.findings]
    statement = decode_statement(file, Statement)
    if file.verdict.mode == "sequential":
        return _decide_sequentially(statement, requirements, file.verdict.groups)
    return _decide_verdict(statement, requirements, file.verdict.mode)


def _decide_sequentially(
    statement: Statement, requirements: Sequence[Requirement], groups: tuple[str, ...]
) -> Verdict:
    tests = SequentialTests(statement, groups)
    findings = decide_findings(requirements, tests.bound, statement.delta)
    return Verdict(
        tuple(map(tests.continue_finding, findings)), statement, "sequential", groups=groups
    )


def _decide_verdict(
    statement: Statement, requirements: Sequence[Requirement], mode: Mode, costs: Any = None
) -> Verdict:
    def query_interval(requirement: Requirement, _side: Side, _delta: float) -> Interval:
        metric, arguments = requirement.metric, requirement.arguments
        if metric == "risk" and costs is not None and not arguments:
            arguments = (costs,)
        if requirement.gap:
            return statement.gap(metric, *arguments)
        part = statement if requirement.group is None else statement.group(requirement.group)
        return part.get_interval(metric, *arguments)

    tests = OneSidedTests(statement) if mode == "afresh" else None
    findings = decide_findings(
        requirements, tests.bound if tests else query_interval, statement.delta
    )
    return Verdict(findings, statement, mode, tests, has_new_costs=costs is not None)


def decide_findings(
    requirements: Sequence[Requirement], bound: Bound, delta: float
) -> tuple[Finding, ...]:
    """A pass needs every requirement, so each takes all of `delta`. A failure needs only one.

    The number of groups depends on the data, so it must not move the other requirements' share.
    """
    counts = Counter(requirement.is_about_groups for requirement in requirements)
    return tuple(
        _decide_finding(own, bound, delta, delta / len(counts) / counts[own.is_about_groups])
        for own in requirements
    )


def _decide_finding(
    requirement: Requirement, bound: Bound, delta: float, failure_delta: float
) -> Finding:
    interval = bound(requirement, requirement.side, delta)
    worst, estimate = getattr(interval, requirement.side), interval.estimate
    if requirement.is_met_by(worst):
        return Finding(requirement, "certified", worst, estimate)
    other_side: Side = "upper" if requirement.side == "lower" else "lower"
    best = getattr(bound(requirement, other_side, failure_delta), other_side)
    if requirement.is_met_by(best):
        return Finding(requirement, "not enough data", worst, estimate)
    return Finding(requirement, "shown to fail", best, estimate)
