"""Searching for the decision rule with the lowest certified cost.

The prior pays for every rule, so nothing here affects validity. The search minimises a normal
approximation of the bound, and the caller ranks its results by their exact certificates.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from scipy import special

from riskcert.bounds import rule_prior
from riskcert.bounds.rule_prior import EXPONENTS, MAX_CODE_LENGTH, MAX_OFFSET
from riskcert.certificate.schema.rule import DecisionRuleRecord
from riskcert.decision_rules.scoring import ClassScorer, list_chunks
from riskcert.numerics.arrays import Floats, Integers

_MAX_SEARCH_CELL_COUNT = 10**7
_MAX_SWEEP_COUNT = 8
_MIN_SWEEP_GAIN = 0.003
_OFFSETS = np.arange(-MAX_OFFSET, MAX_OFFSET + 1)
_OFFSET_CODE_LENGTHS = rule_prior.compute_offset_code_lengths(_OFFSETS)


class ScoredRule(NamedTuple):
    approximate_bound: float
    rule: DecisionRuleRecord


@dataclass(frozen=True, eq=False)
class SearchProblem:
    """Minimise the bound on the mean of `target_costs`, with `row_weights` on the rows.

    `sample_size` counts the independent observations. `confidence_nats` is ln(1 / delta) for the
    claim that prices `target_costs`, before the rule's prior weight.
    """

    true_indices: Integers
    probabilities: Floats
    row_weights: Floats
    sample_size: int
    declared_costs: Mapping[str, Floats]
    target_costs: Floats
    confidence_nats: float


def search_rules(problem: SearchProblem) -> list[ScoredRule]:
    """Locally optimal rules, best first. The exponent moves away from 1 while that helps."""
    results = []
    unit_index = EXPONENTS.index(1)
    for costs in (None, *problem.declared_costs):
        base_rule = DecisionRuleRecord(costs, cost_count=len(problem.declared_costs))
        initial = _OffsetSearch(problem, base_rule).find_local_minimum()
        results.append(initial)
        for exponents in (EXPONENTS[unit_index - 1 :: -1], EXPONENTS[unit_index + 1 :]):
            bounds = [math.inf]
            for exponent in exponents:
                search = _OffsetSearch(problem, replace(base_rule, exponent=exponent))
                results.append(search.find_local_minimum())
                bounds.append(results[-1].approximate_bound)
                if bounds[-1] > max(bounds[-2], initial.approximate_bound):
                    break
    return sorted(results, key=lambda result: result.approximate_bound)


class _OffsetSearch:
    """Coordinate descent on the offsets of one rule.

    Each row's two highest scores give the offset at which it switches to a class. One histogram
    of those switch points prices all of that class's offsets.
    """

    def __init__(self, problem: SearchProblem, rule: DecisionRuleRecord) -> None:
        self._problem, self._rule = problem, rule
        row_count, self._class_count = problem.probabilities.shape
        max_row_count = _MAX_SEARCH_CELL_COUNT // self._class_count
        rows: slice | Integers = slice(None)
        if row_count > max_row_count:
            rows = np.sort(np.random.default_rng(0).choice(row_count, max_row_count, replace=False))
        self._sample_size = min(problem.sample_size, max_row_count)  # or it would overfit `rows`
        self._true_indices = problem.true_indices[rows]
        self._weights = problem.row_weights[rows] / problem.row_weights[rows].sum()
        costs = problem.target_costs
        self._losses = (costs - costs.min()) / (np.ptp(costs) or 1.0)

        scorer = ClassScorer(rule, self._class_count, problem.declared_costs)
        probabilities = problem.probabilities[rows]
        self._scores = np.empty(probabilities.shape[::-1])
        self._offsets = np.zeros(self._class_count, np.int64)
        self._top_classes = np.empty((2, len(probabilities)), np.int64)
        self._top_scores, self._top_losses = np.empty((2, 2, len(probabilities)))
        for chunk in list_chunks(probabilities):
            scores = 2 * np.log2(scorer.compute_scores(probabilities[chunk]))
            scores -= 1e-9 * np.arange(self._class_count)  # the lowest index wins a tie
            self._scores[:, chunk] = scores.T
            self._rank_classes(chunk, scores)

    def find_local_minimum(self) -> ScoredRule:
        classes = rule_prior.list_adjustable_classes(self._class_count)
        result = self._score_rule()
        for _ in range(_MAX_SWEEP_COUNT):
            # The largest gain goes first, or several weak offsets would stand in for a strong one.
            gains = [(self._find_best_offset(index)[0], index) for index in classes]
            for index in (index for gain, index in sorted(gains, reverse=True) if gain > 0):
                gain, offset = self._find_best_offset(index)
                if gain > 0:
                    self._set_offset(index, offset)
            previous, result = result, self._score_rule()
            if result.approximate_bound > (1 - _MIN_SWEEP_GAIN) * previous.approximate_bound:
                break
        return result

    def _score_rule(self) -> ScoredRule:
        rule, losses = self._build_rule(), self._top_losses[0]
        mean, mean_square = (np.array([self._weights @ losses**power]) for power in (1, 2))
        code_length = np.array([self._compute_code_length(rule)])
        return ScoredRule(self._approximate_bound(mean, mean_square, code_length).item(), rule)

    def _find_best_offset(self, index: int) -> tuple[float, int]:
        """The decrease in the bound at class `index`'s best offset, and that offset."""
        selected = np.flatnonzero(self._top_classes[0] == index)
        switch_points, rival_losses = self._top_scores[0].copy(), self._top_losses[0].copy()
        switch_points[selected] = self._top_scores[1, selected]
        rival_losses[selected] = self._top_losses[1, selected]
        switch_points -= self._scores[index]
        switch_points += MAX_OFFSET + 1
        bins = switch_points.clip(0, len(_OFFSETS), out=switch_points).astype(np.intp)

        own_losses = self._losses[:, index].copy().take(self._true_indices)
        mean_changes = own_losses - rival_losses
        mean_changes *= self._weights
        square_changes = own_losses
        square_changes += rival_losses
        square_changes *= mean_changes
        mean, mean_square = (
            base + np.bincount(bins, changes, len(_OFFSETS) + 1)[:-1].cumsum()
            for base, changes in (
                (self._weights @ rival_losses, mean_changes),
                (self._weights @ (rival_losses * rival_losses), square_changes),
            )
        )
        bounds = self._approximate_bound(mean, mean_square, self._compute_code_lengths(index))
        gain = bounds[self._offsets[index] + MAX_OFFSET] - bounds.min()
        return float(gain) - 1e-12, int(_OFFSETS[bounds.argmin()])

    def _compute_code_lengths(self, index: int) -> Floats:
        """The rule's code length at each offset of class `index`."""
        rule = self._build_rule()
        rule = replace(rule, offsets=tuple(pair for pair in rule.offsets if pair[0] != index))
        without_offset, with_offset = (
            rule_prior.compute_support_code_length(len(rule.offsets) + extra, self._class_count)
            for extra in (0, 1)
        )
        extra_lengths = _OFFSET_CODE_LENGTHS + (_OFFSETS != 0) * (with_offset - without_offset)
        lengths: Floats = self._compute_code_length(rule) + extra_lengths
        return lengths

    def _compute_code_length(self, rule: DecisionRuleRecord) -> float:
        return rule_prior.compute_code_length(rule, self._class_count)

    def _approximate_bound(self, mean: Floats, mean_square: Floats, code_length: Floats) -> Floats:
        """The normal quantile's bound, with a term for unseen examples of the largest loss."""
        nats, size = self._problem.confidence_nats + code_length, self._sample_size
        deviation = np.sqrt(np.maximum(mean_square - mean**2, 0) / size)
        bound = mean - special.ndtri_exp(-nats) * deviation + (1 - mean) * nats / (2 * size)
        return np.where(code_length <= MAX_CODE_LENGTH, bound, np.inf)

    def _set_offset(self, index: int, offset: int) -> None:
        self._offsets[index] = offset
        is_stale = (self._top_classes == index).any(axis=0)
        rows = np.flatnonzero(is_stale | (self._scores[index] + offset > self._top_scores[1]))
        self._rank_classes(rows, self._scores.T[rows] + self._offsets)

    def _rank_classes(self, rows: slice | Integers, scores: Floats) -> None:
        """Record the two highest of `scores`, which is overwritten, in each of `rows`."""
        positions = np.arange(len(scores))
        for rank in range(2):
            classes = scores.argmax(axis=1)
            self._top_classes[rank, rows] = classes
            self._top_scores[rank, rows] = scores[positions, classes]
            self._top_losses[rank, rows] = self._losses[self._true_indices[rows], classes]
            scores[positions, classes] = -np.inf

    def _build_rule(self) -> DecisionRuleRecord:
        indices = np.flatnonzero(self._offsets)
        offsets = zip(indices.tolist(), self._offsets[indices].tolist(), strict=True)
        return replace(self._rule, offsets=tuple(offsets))
