"""One end of a requirement's metric, tested afresh from a certificate's evidence."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from riskcert.bounds.gaps import bound_gap, bound_gaps
from riskcert.certificate.schema.verdict import TestRecord
from riskcert.certificate.statement import Statement
from riskcert.errors import InputError
from riskcert.gate.requirement import Requirement
from riskcert.numerics.interval import Interval, Side

MAX_TEST_DELTA = 0.49
"""The theorems need a tail below one half, so a larger delta is not used up."""


class _TestKey(NamedTuple):
    group: str | None
    metric: str
    costs: tuple[str, ...]
    side: Side | None
    delta: float


@dataclass(frozen=True, eq=False)
class OneSidedTests:
    """Builds one focused statement for each metric, group, side and delta, and keeps it."""

    statement: Statement
    _tests: dict[_TestKey, Statement] = field(default_factory=dict)

    def bound(self, requirement: Requirement, side: Side, delta: float) -> Interval:
        """An interval whose end on `side` is wrong with probability at most `delta`."""
        delta = min(delta, MAX_TEST_DELTA)
        if not requirement.gap:
            return self._bound_group(requirement, requirement.group, side, delta)
        groups = list(self.statement.groups)
        if len(groups) < 2:
            raise InputError("A gap needs at least two groups. Certify with groups= or --by.")
        if side == "lower":  # any pair of groups could show a large gap, so all must hold
            share = delta / len(groups)
            return bound_gap([self._bound_group(requirement, name, None, share) for name in groups])
        # An upper limit on the gap needs only the truly highest and lowest groups' limits to hold.
        below, above = (
            np.array(
                [self._bound_group(requirement, name, end, delta / 2) for name in groups], float
            )
            for end in ("lower", "upper")
        )
        gap = bound_gaps(below[:, :1], below[:, 1:2], above[:, 2:])
        return gap._replace(lower=np.zeros(1)).get_interval(0)

    def get_test(
        self, requirement: Requirement, group: str | None, side: Side | None, delta: float
    ) -> Statement:
        part = self.statement if group is None else self.statement.group(group)
        metric = part.get_metric(requirement.metric)
        costs = metric.list_costs(part.spec, *requirement.arguments)
        key = _TestKey(group, metric.name, costs, side, delta)
        if key not in self._tests:
            self._tests[key] = part.focus_on(metric, costs, delta, side)
        return self._tests[key]

    def encode(self) -> list[TestRecord]:
        records = {key: test.analyzer.encode() for key, test in self._tests.items()}
        return [
            TestRecord(*key, record.claims, record.witnesses) for key, record in records.items()
        ]

    def _bound_group(
        self, requirement: Requirement, group: str | None, side: Side | None, delta: float
    ) -> Interval:
        test = self.get_test(requirement, group, side, delta)
        return test.get_interval(requirement.metric, *requirement.arguments)
