"""A threshold or a cut-off that was chosen on the rows: each requirement's test, at its delta."""

import math
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from functools import cached_property, lru_cache
from itertools import combinations
from typing import Any, Self

import numpy as np
from flint import arb, fmpq, fmpq_mat

from riskcert.audit import gaffke
from riskcert.audit.base import InconsistentCertificateError, require
from riskcert.audit.exact import round_ball_up
from riskcert.audit.families import CLASS_RATIOS
from riskcert.audit.order_statistics import confirm_precision
from riskcert.audit.polytope import EVERY_CELL, Cells, PolytopeChecker, get_ratio_weights, to_ball
from riskcert.certificate import schema
from riskcert.certificate.schema import scores as records
from riskcert.certificate.schema.witness import GaffkeBound
from riskcert.output import PathLike

Loss = tuple[Fraction, ...]
"""By cell. The requirement holds if its mean is negative."""

_THRESHOLD_RATIOS = {"error": ((0, 1, 1, 0), EVERY_CELL), "accuracy": ((1, 0, 0, 1), EVERY_CELL)}
_CUTOFF_RATIOS = {
    "error": ((0, 1, 0, 0), (0, 1, 0, 1)),
    "accuracy": ((0, 0, 0, 1), (0, 1, 0, 1)),
    "answered": ((0, 1, 0, 1), EVERY_CELL),
}
_NEVER_REQUIRED = ("balanced_accuracy", "macro_f1", "cells")
_LEVEL_MARGIN = Fraction(1, 2**40)


class ThresholdChecker(PolytopeChecker):
    answered_share = Fraction(0)
    """The part of delta that the requirements leave for the share answered."""

    @cached_property
    def statistics(self) -> records.PatternStatistics:
        statistics = self.record.statistics
        if not isinstance(statistics, records.PatternStatistics):
            raise InconsistentCertificateError(f"{self.path}.statistics are not patterns.")
        is_valid = self.source.has_units or all(sum(p) == 1 for p in statistics.patterns)
        require(is_valid, f"{self.path}.statistics have units, which the source does not.")
        return statistics

    @cached_property
    def patterns(self) -> list[tuple[Cells, int]]:
        """Each distinct unit's rows by cell, and how many units are alike."""
        step = 1 if getattr(self.source, "positive", 1) else -1
        pairs = zip(self.statistics.patterns, self.statistics.repeats, strict=True)
        return [(pattern[::step], repeats) for pattern, repeats in pairs]

    @cached_property
    def counts(self) -> list[int]:
        return [sum(pattern[cell] * n for pattern, n in self.patterns) for cell in range(4)]

    @property
    def class_sizes(self) -> Sequence[int]:
        return sum(self.counts[:2]), sum(self.counts[2:])

    @property
    def m(self) -> int:
        return sum(self.statistics.repeats)

    @cached_property
    def claim(self) -> records.RequirementsRecord:
        claim = self.record.claims.get("requirements")
        if not isinstance(claim, records.RequirementsRecord):
            raise InconsistentCertificateError(f"{self.path}.claims.requirements is missing.")
        return claim

    def list_weights(self) -> Mapping[str, Fraction]:
        return {"requirements": Fraction(1)}

    def split_among_groups(self, group_count: int) -> tuple[Fraction, Fraction]:
        return Fraction(1), Fraction(1)  # `check_claims` divides delta among all the tests

    def check_source(self, file: schema.CertificateFile) -> Iterator[str]:
        source = self.source
        parts = dict([(None, file.overall), *file.groups.items()])
        if file.verdict is not None and file.verdict.mode != "certificate":
            yield "A chosen threshold cannot be tested afresh."
        if source.group_count != len(file.groups) or any(
            getattr(record.statistics, "group", None) != name for name, record in parts.items()
        ):
            yield "source.group_count or a group's name contradicts the groups."
        if not all(any(map(own.applies_to, parts)) for own in source.requirements):
            yield "A requirement is about a group that the file lacks."
        is_conditional = all(own.metric in ("recall", "specificity") for own in source.requirements)
        if self.terms.by_class and (
            source.has_units or self.terms.frequencies or not is_conditional
        ):
            yield "A test set drawn class by class supports only recall and specificity of rows."

    def check_groups(self, groups: Sequence[Self]) -> Iterator[str]:
        if np.sum([group.counts for group in groups], axis=0).tolist() != self.counts:
            yield "The groups' rows do not add up to the overall ones."

    def get_weights(self, metric: str, argument: str | None) -> tuple[Cells, Cells]:
        names = list(map(str, self.labels))
        if metric in CLASS_RATIOS and argument in names:
            return get_ratio_weights(metric, names.index(argument))
        if metric == "risk" and argument in self.terms.costs:
            return self.get_costs(argument), EVERY_CELL
        require(metric in _THRESHOLD_RATIOS and argument is None, f"{metric} is unknown here.")
        return _THRESHOLD_RATIOS[metric]

    @cached_property
    def losses(self) -> dict[records.ThresholdRequirement, Loss]:
        """Each level is stricter than the required one by a margin for rounding."""
        losses = {}
        for requirement in self.source.requirements:
            numerator, denominator = self.get_weights(requirement.metric, requirement.argument)
            sign = -1 if requirement.comparison.startswith(">") else 1
            scale = max(map(abs, numerator)) if requirement.metric == "risk" else 1
            level = Fraction(requirement.level) - sign * scale * _LEVEL_MARGIN
            pairs = zip(numerator, denominator, strict=True)
            losses[requirement] = tuple(sign * (a - level * d) for a, d in pairs)
        return losses

    @cached_property
    def own_requirements(self) -> list[records.ThresholdRequirement]:
        return [own for own in self.losses if own.applies_to(self.statistics.group)]

    def check_claims(self) -> Iterator[str]:
        """Monotone requirements of one direction share a part of delta. Others have their own."""
        parts: dict[records.ThresholdRequirement, object] = {}
        for requirement, loss in self.losses.items():
            first, second = loss[1] - loss[0], loss[2] - loss[3]
            is_monotone = first * second <= 0
            parts[requirement] = (
                (first > second, requirement.for_every_group) if is_monotone else requirement
            )
        delta = Fraction(self.claim.delta) * (1 - self.answered_share) / len(set(parts.values()))
        is_whole = len(self.claim.witnesses) == len(self.own_requirements)
        require(
            is_whole, f"{self.path}.claims.requirements needs one witness for each requirement."
        )
        for requirement, witness in zip(self.own_requirements, self.claim.witnesses, strict=True):
            is_divided = requirement.for_every_group and parts[requirement] is requirement
            share = delta / self.source.group_count if is_divided else delta
            if not self._confirm_test(self.losses[requirement], to_ball(share), witness):
                yield f"{self.path}: the evidence does not certify {str(requirement)!r}."

    def _confirm_test(self, loss: Loss, delta: arb, witness: GaffkeBound | float) -> bool:
        excesses = loss[1] - loss[0], loss[2] - loss[3]
        if max(excesses) < 0:
            return False
        if min(excesses) > 0:
            for hit, miss, *others in ((3, 1, 0, 2), (0, 2, 1, 3)):
                if not (self.source.has_units or any(loss[cell] for cell in others)):
                    target = loss[miss] / (loss[miss] - loss[hit])
                    counts = self.counts[hit], self.counts[miss], self.m
                    return isinstance(witness, float) and confirm_precision(
                        *counts, target, witness, delta
                    )
            bracket_count = math.isqrt(self.m) + 2
            first, second = (excess / (bracket_count - 1) for excess in excesses)
            loss, delta = (
                (loss[0], loss[1] + first, loss[2] + second, loss[3]),
                delta / bracket_count,
            )
        if not (isinstance(witness, GaffkeBound) and witness.value <= 0):
            return False
        # The p-value at 0 ignores the units whose loss is 0.
        units = [
            unit
            for unit in self.patterns
            if any(n and x for n, x in zip(unit[0], loss, strict=True))
        ]
        return _confirm_mean(units, loss, delta, witness)

    @cached_property
    def vertices(self) -> Sequence[Sequence[Fraction]]:
        return _enumerate_vertices(tuple(self.losses[own] for own in self.own_requirements))

    @cached_property
    def estimate(self) -> Sequence[float]:
        return [
            math.fsum(n * p[cell] / sum(p) for p, n in self.patterns) / self.m for cell in range(4)
        ]

    def derive_results(self) -> dict[str, Any]:
        positive = self.labels[self.source.positive]
        results = self.derive_class_results() | {"positive": positive} | self.derive_choice()
        return {name: value for name, value in results.items() if name not in _NEVER_REQUIRED}

    def derive_choice(self) -> dict[str, Any]:
        requirements = list(map(str, self.source.requirements))
        return {"threshold": self.source.threshold, "requirements": requirements}

    def recount(
        self,
        file: schema.CertificateFile,
        groups: Mapping[str, Self],
        data: PathLike,
        model: PathLike | None,
    ) -> Iterator[str]:
        rows, _ = self.read_rows(file, data)
        require(
            (rows.units is not None) == self.source.has_units, f"The units do not match {data}."
        )
        for name, part in [(None, rows), *rows.split_groups()]:
            checker = self if name is None else groups[name]
            if part.count_patterns(self.source.threshold, name) != checker.statistics:
                yield f"{checker.path}.statistics do not match {data}."


class CutoffChecker(ThresholdChecker):
    answered_share = Fraction(1, 8)

    @property
    def has_equal_classes(self) -> bool:
        return False

    @property
    def grid_size(self) -> int:
        return 1_000 if self.m > 10_000 else 100

    def get_weights(self, metric: str, argument: str | None) -> tuple[Cells, Cells]:
        is_valid = self.terms.outcomes.get_labels() == list(records.CUTOFF_OUTCOMES)
        require(
            is_valid and self.terms.outcomes.kind == "types",
            "terms.outcomes do not suit a cut-off.",
        )
        require(metric in _CUTOFF_RATIOS and argument is None, f"{metric} is unknown here.")
        return _CUTOFF_RATIOS[metric]

    def check_claims(self) -> Iterator[str]:
        yield from super().check_claims()
        if bound := self.claim.answered:
            delta = to_ball(Fraction(self.claim.delta) * self.answered_share / (self.grid_size + 1))
            shares = [-round_ball_up(-arb(p[1] + p[3]) / sum(p)) for p, _ in self.patterns]
            holds = gaffke.confirm_mean(
                shares, self.statistics.repeats, (0, 1), delta, "lower", bound
            )
            if not holds or self.statistics.group is not None:
                yield f"{self.path}.claims.requirements.answered is not supported by its evidence."

    @cached_property
    def vertices(self) -> Sequence[Sequence[Fraction]]:
        losses = [self.losses[own] for own in self.own_requirements]
        if bound := self.claim.answered:
            # The largest point of the shifted grid that is strictly below the bound.
            steps = (
                math.ceil((Fraction(min(bound.value, 1.0)) - _LEVEL_MARGIN) * self.grid_size) - 1
            )
            share = Fraction(steps, self.grid_size) + _LEVEL_MARGIN
            losses.append((share, share - 1, share, share - 1))
        return _enumerate_vertices(tuple(losses))

    def derive_results(self) -> dict[str, Any]:
        results = {name: self.derive_ratio(*weights) for name, weights in _CUTOFF_RATIOS.items()}
        return results | self.derive_choice()


def _confirm_mean(
    units: Sequence[tuple[Cells, int]], loss: Loss, delta: arb, bound: GaffkeBound
) -> bool:
    """Whether `bound` is an upper bound on the mean of the units' average losses."""
    averages = (sum(n * x for n, x in zip(p, loss, strict=True)) / sum(p) for p, _ in units)
    values = [round_ball_up(to_ball(Fraction(average))) for average in averages]
    loss_range = -math.inf, max([round_ball_up(to_ball(max(loss))), *values])
    return gaffke.confirm_mean(values, [n for _, n in units], loss_range, delta, "upper", bound)


@lru_cache(maxsize=64)
def _enumerate_vertices(losses: tuple[Loss, ...]) -> list[list[Fraction]]:
    """The distributions at which three constraints are tight and no mean loss is positive."""
    constraints = [[fmpq(x.numerator, x.denominator) for x in loss] for loss in losses]
    constraints += [[fmpq(-int(row == cell)) for cell in range(4)] for row in range(4)]
    vertices = []
    for tight in combinations(constraints, 3):
        system = fmpq_mat([*tight, [1, 1, 1, 1]])
        if system.det() != 0:
            point = system.solve(fmpq_mat([[0], [0], [0], [1]]))
            if max((fmpq_mat(constraints) * point).entries()) <= 0:
                vertices.append([Fraction(int(x.p), int(x.q)) for x in point.entries()])
    require(vertices, "The requirements contradict each other.")
    return vertices
