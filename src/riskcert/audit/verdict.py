"""A saved verdict: each finding follows from the claims of its own tests."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal

import msgspec

from riskcert.audit.base import EvidenceChecker, check_shares, get_available_delta, require
from riskcert.audit.families import COMPANIONS
from riskcert.audit.results import SupportedInterval, derive_gaps, matches_estimate
from riskcert.audit.sequential import derive_sequential_interval
from riskcert.certificate.schema.verdict import (
    COMPARISONS,
    FindingRecord,
    RequirementRecord,
    TestRecord,
    VerdictRecord,
)
from riskcert.certificate.schema.witness import Side

_MAX_TEST_DELTA = 0.49


@dataclass(frozen=True, eq=False)
class VerdictChecker:
    verdict: VerdictRecord
    overall: EvidenceChecker
    groups: Mapping[str, EvidenceChecker]
    _tests: dict[tuple[object, ...], EvidenceChecker] = field(default_factory=dict)

    def check_tests(self) -> Iterator[str]:
        for index, test in enumerate(self.verdict.tests):
            checker = self._create_test_checker(f"verdict.tests[{index}]", test)
            self._tests[test.group, test.metric, test.costs, test.side, test.delta] = checker
            yield from check_shares([checker], get_available_delta(checker.terms))
            yield from checker.check_claims()

    def check_findings(self) -> Iterator[str]:
        findings, delta = self.verdict.findings, self.overall.terms.delta
        if self.verdict.passed != all(finding.outcome == "certified" for finding in findings):
            yield "verdict.passed contradicts the findings."
        # A failure needs only one requirement, so they share delta: first by kind, then equally.
        kinds = [own.requirement.gap or own.requirement.group is not None for own in findings]
        counts = Counter(kinds)
        for index, (finding, kind) in enumerate(zip(findings, kinds, strict=True)):
            is_failure = finding.outcome == "shown to fail"
            share = delta / len(counts) / counts[kind] if is_failure else delta
            yield from self._check_finding(f"verdict.findings[{index}]", finding, share)

    def _check_finding(self, path: str, finding: FindingRecord, delta: float) -> Iterator[str]:
        requirement, is_failure = finding.requirement, finding.outcome == "shown to fail"
        is_lower = requirement.comparison.startswith(">") != is_failure
        supported = self._derive_interval(requirement, "lower" if is_lower else "upper", delta)
        sign, limit = (-1, supported.lower) if is_lower else (1, supported.upper)
        bound = sign * math.inf if finding.bound is None else finding.bound
        if not sign * bound >= sign * limit:
            yield f"{path}.bound is {finding.bound!r}, but the claims support only {limit!r}."
        is_met = COMPARISONS[requirement.comparison](Decimal(bound), requirement.threshold)
        if is_met != (finding.outcome == "certified"):
            yield f"{path}.outcome is {finding.outcome!r}, which its bound does not give."
        if not matches_estimate(finding.estimate, supported):
            yield f"{path}.estimate is {finding.estimate!r}, which the evidence does not give."

    def _derive_interval(
        self, requirement: RequirementRecord, side: Side, delta: float
    ) -> SupportedInterval:
        """An interval whose end on `side` is wrong with probability at most `delta`."""
        if self.verdict.mode == "sequential":
            checkers = self.overall, self.groups
            return derive_sequential_interval(
                requirement, side, delta, *checkers, self.verdict.groups
            )
        delta = min(delta, _MAX_TEST_DELTA)
        if not requirement.gap:
            return self._derive_group(requirement, requirement.group, side, delta)
        require(len(self.groups) > 1, f"{requirement} needs two groups.")
        if side == "lower":
            share = delta / len(self.groups)
            intervals = [self._derive_group(requirement, name, None, share) for name in self.groups]
        else:  # only the limits of the truly highest and lowest groups have to hold
            intervals = [
                self._derive_group(requirement, name, "lower", delta / 2)._replace(
                    upper=self._derive_group(requirement, name, "upper", delta / 2).upper
                )
                for name in self.groups
            ]
        gap: SupportedInterval = derive_gaps(intervals)
        return gap

    def _derive_group(
        self, requirement: RequirementRecord, group: str | None, side: Side | None, delta: float
    ) -> SupportedInterval:
        checker, metric = self._get_checker(group), requirement.metric
        if self.verdict.mode == "afresh":
            costs = requirement.arguments or tuple(checker.terms.costs)[:1]
            key = group, metric, costs if metric == "risk" else (), side, delta
            require(key in self._tests, f"verdict.tests has no test of {requirement}.")
            checker = self._tests[key]
        return checker.derive_interval(metric, requirement.arguments)

    def _get_checker(self, group: str | None) -> EvidenceChecker:
        require(group is None or group in self.groups, f"The verdict's group {group!r} is unknown.")
        return self.overall if group is None else self.groups[group]

    def _create_test_checker(self, path: str, test: TestRecord) -> EvidenceChecker:
        checker = self._get_checker(test.group)
        require(set(test.costs) <= set(checker.terms.costs), f"{path}.costs were not declared.")
        costs = {name: checker.terms.costs[name] for name in test.costs}
        terms = msgspec.structs.replace(
            checker.terms,
            delta=test.delta,
            only=[test.metric, *COMPANIONS.get(test.metric, ())],
            costs=costs,
        )
        record = msgspec.structs.replace(
            checker.record, claims=test.claims, witnesses=test.witnesses
        )
        checker = replace(checker, path=path, terms=terms, record=record)
        return replace(checker, focus=test.side and checker.select_focus(test.metric, test.side))
