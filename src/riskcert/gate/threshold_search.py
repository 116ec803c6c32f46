"""The search for the best threshold that passes every test.

The tests hold at every threshold at once, so nothing here can make a result invalid. Approximations
only choose which thresholds get the exact tests.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import ROUND_FLOOR, Context, Decimal
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from riskcert.bounds.thresholds import ThresholdTest
from riskcert.numerics.arrays import Floats, Integers
from riskcert.numerics.proportion import clopper_pearson
from riskcert.tables.scores import Scores, count_cell_patterns

_LEVEL_BISECTION_STEPS = 17
_MIN_SHORTFALL = 1e-4


@dataclass(frozen=True, eq=False)
class RankedRows:
    """All the rows, or one group's. Candidate j predicts positive for the rows of `ranks < j`.

    `ranks` index the distinct scores of all the rows, highest first. `units` are consecutive.
    """

    is_positive: np.ndarray
    ranks: Integers
    units: Integers | None

    @property
    def size(self) -> int:
        return len(self.ranks) if self.units is None else int(self.units.max()) + 1

    def count_patterns(self, candidate: int) -> tuple[Integers, Integers]:
        if self.units is not None:
            return count_cell_patterns(self.is_positive, self.ranks < candidate, self.units)
        counts = self.count_cells(np.array([candidate]))[:, 0].astype(np.int64)
        return np.eye(4, dtype=np.int64)[counts > 0], counts[counts > 0]

    def count_cells(self, candidates: Integers) -> Floats:
        """TN, FP, FN and TP at each candidate. The rows of a unit share a weight of 1."""
        cells = []
        for ranks, cumulative in self._cumulative_weights:
            selected = cumulative[np.searchsorted(ranks, candidates)]
            cells += [cumulative[-1] - selected, selected]
        return np.array(cells)

    @cached_property
    def _cumulative_weights(self) -> list[tuple[Integers, Floats]]:
        result = []
        for in_class in (~self.is_positive, self.is_positive):
            ranks = self.ranks[in_class]
            if self.units is None:
                result.append((np.sort(ranks), np.arange(len(ranks) + 1.0)))
                continue
            weights = 1 / np.bincount(self.units)[self.units[in_class]]
            # Sorted by weight too, so that the sums do not depend on the order of the rows.
            order = np.lexsort((weights, ranks))
            result.append((ranks[order], np.append(0.0, np.cumsum(weights[order]))))
        return result


class BoundTest(NamedTuple):
    """A test, with the rows that it takes."""

    test: ThresholdTest
    rows: RankedRows

    def passes_at(self, candidate: int) -> bool:
        return self.test.find_witness(*self.rows.count_patterns(candidate)) is not None

    def filter_candidates(self, candidates: Integers) -> Integers:
        """The candidates that pass: exactly, or approximately for a test with brackets."""
        test = self.test
        if test.method == "boundary":
            cells = self.rows.count_cells(candidates).astype(np.int64)
            return candidates.compress(test.boundary.is_crossed(*cells[list(test.boundary_cells)]))
        if test.method == "brackets":
            order = candidates[np.argsort(-self._estimate_excess(candidates)[0], kind="stable")]
        else:
            order = candidates if test.method == "low" else candidates[::-1]
        first = bisect_left(range(len(order)), True, key=lambda i: self.passes_at(int(order[i])))
        return np.sort(order[first:])

    def estimate_shortfall(self, candidates: Integers) -> Floats:
        """About how far the metric's limit is from the required level, in the metric's unit."""
        excess, cells = self._estimate_excess(candidates)
        requirement = self.test.requirement
        scale = float(max(requirement.numerator) - min(requirement.numerator)) or 1.0
        return np.asarray(excess / (np.array(requirement.denominator, float) @ cells + 1) / scale)

    def find_certified_level(self, candidate: int) -> float:
        """About the nearest level to the required one at which the test passes at `candidate`."""
        requirement, patterns = self.test.requirement, self.rows.count_patterns(candidate)
        if self.test.method == "boundary" and len(set(requirement.denominator)) > 1:
            # A boundary at another level has about the same local level, and is slow to compute.
            hits, misses = (patterns[1] @ patterns[0][:, cell] for cell in self.test.boundary_cells)
            limit = float(clopper_pearson(hits, hits + misses, self.test.local_level)[0])
            nearest = float(requirement.level) + requirement.sign * _MIN_SHORTFALL
            return min(limit, nearest) if requirement.sign < 0 else max(1 - limit, nearest)
        passing = max(requirement.numerator) if requirement.sign > 0 else min(requirement.numerator)
        if len(set(requirement.denominator)) > 1:
            passing = Fraction(requirement.sign > 0)
        failing = requirement.level
        for _ in range(_LEVEL_BISECTION_STEPS):
            level = (passing + failing) / 2
            test = replace(self.test, requirement=replace(requirement, level=level))
            if test.find_witness(*patterns) is None:
                failing = level
            else:
                passing = level
        return float(passing)

    def _estimate_excess(self, candidates: Integers) -> tuple[Floats, Floats]:
        """A normal approximation to the upper limit on the total loss, and the cells."""
        cells, loss = self.rows.count_cells(candidates), self.test.loss
        top = max(loss.max(), 0.0)
        deviation = np.sqrt(loss**2 @ cells + top**2)
        return loss @ cells + top - special.ndtri(self.test.local_level) * deviation, cells


def filter_candidates(tests: Sequence[BoundTest], candidate_count: int) -> Integers:
    candidates = np.arange(candidate_count)
    # The exact filters go first, so that the approximate ones search a smaller range.
    for test in sorted(tests, key=lambda test: test.test.method == "brackets"):
        candidates = test.filter_candidates(candidates)
    return candidates


def find_first_passing(tests: Sequence[BoundTest], candidates: Integers) -> int | None:
    """The first candidate found to pass the exact tests, in steps that grow by a quarter."""
    index = 0
    while index < len(candidates):
        if all(test.passes_at(int(candidates[index])) for test in tests):
            return int(candidates[index])
        index = max(index + 1, min(index + index // 4, len(candidates) - 1))
    return None


def find_closest_candidate(tests: Sequence[BoundTest], candidate_count: int) -> int:
    """The candidate whose largest shortfall is least. Among equals, the one nearest the middle."""
    candidates = np.arange(candidate_count)
    shortfall = np.full(candidate_count, -np.inf)
    for test in tests:
        np.maximum(shortfall, test.estimate_shortfall(candidates), out=shortfall)
    closest = np.flatnonzero(shortfall == shortfall.min())
    return int(closest[np.argmin(abs(closest - candidate_count / 2))])


def place_threshold(scores: Scores, candidate: int, prefers_low: bool) -> float:
    """A threshold that the `candidate` highest of the distinct, decreasing `scores` reach.

    That is the least of those scores, or a short decimal just above the next score. The next float
    would not do: a comparison in float32, or with the printed threshold, would include that score.
    """
    # A float32 reaches the lower of its binary and its decimal value, however it is read.
    least = scores[max(candidate - 1, 0)]
    included = min(float(least), float(str(least)))
    if candidate == len(scores):
        return included
    excluded = float(scores[candidate])
    if not candidate:
        included = excluded + max(1.0, abs(excluded))
    with np.errstate(over="ignore"):
        is_narrow = float(np.float32(excluded)) == excluded
        if is_narrow or (candidate and not prefers_low):
            return included
        for digits in range(1, 18):
            short = float(
                Context(digits, ROUND_FLOOR).plus(Decimal(excluded * 0.75 + included / 4))
            )
            if np.float32(short) > np.float32(excluded) and math.isfinite(short):
                return min(short, included)
    return included
