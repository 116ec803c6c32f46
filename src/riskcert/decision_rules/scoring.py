"""Applying a decision rule.

Rounded probabilities tie often, so a last-bit difference would change many predictions. Every step
here is either correctly rounded under IEEE 754 or exact, and therefore a row's prediction depends
neither on the machine nor on the other rows.
"""

import math
from collections.abc import Mapping

import numpy as np

from riskcert.certificate.schema.rule import DecisionRuleRecord
from riskcert.numerics.arrays import Floats, Integers

_MIN_RELATIVE_PROBABILITY = 2.0**-100  # lets an offset select a class of probability 0
_CHUNK_CELL_COUNT = 1 << 15


def apply_rule(
    rule: DecisionRuleRecord, probabilities: Floats, declared_costs: Mapping[str, Floats]
) -> Integers:
    """Each row's predicted class index. The lowest index wins a tie."""
    row_count, class_count = probabilities.shape
    scorer = ClassScorer(rule, class_count, declared_costs)
    factors = np.ones(class_count)
    for index, offset in rule.offsets:
        factors[index] = math.ldexp(math.sqrt(1 + offset % 2), offset // 2)
    predictions = np.empty(row_count, np.int64)
    for rows in list_chunks(probabilities):
        predictions[rows] = (scorer.compute_scores(probabilities[rows]) * factors).argmax(axis=1)
    return predictions


def list_chunks(probabilities: Floats) -> list[slice]:
    """Ranges of rows whose temporary arrays stay in the processor's cache."""
    row_count, class_count = probabilities.shape
    chunk_size = _CHUNK_CELL_COUNT // class_count + 1
    return [slice(start, start + chunk_size) for start in range(0, row_count, chunk_size)]


class ClassScorer:
    """Positive scores, before a rule's offsets, whose maximum is at the least expected cost."""

    def __init__(
        self, rule: DecisionRuleRecord, class_count: int, declared_costs: Mapping[str, Floats]
    ) -> None:
        self._exponent = rule.exponent
        self._miss_costs = np.ones(class_count)
        self._regrets: Floats | None = None
        # Integers up to this size multiply and sum exactly, in whatever order BLAS takes them.
        self._resolution = 2.0 ** ((53 - class_count.bit_length()) // 2)
        if rule.costs is None:
            return
        costs = declared_costs[rule.costs]
        regrets = costs - costs.min(axis=1, keepdims=True)
        regrets /= regrets.max() or 1.0
        miss_costs = regrets.max(axis=1)
        if np.array_equal(regrets, miss_costs[:, None] * ~np.eye(class_count, dtype=bool)):
            self._miss_costs = np.maximum(miss_costs, _MIN_RELATIVE_PROBABILITY)
        else:
            self._regrets = np.ceil(regrets * self._resolution)

    def compute_scores(self, probabilities: Floats) -> Floats:
        # In single precision, a probability is the same from text, from float32 and from float64.
        relative = probabilities.astype(np.float32).astype(np.float64)
        relative /= relative.max(axis=1, keepdims=True)
        weights = _raise_to_power(np.maximum(relative, _MIN_RELATIVE_PROBABILITY), self._exponent)
        if self._regrets is None:
            return weights * self._miss_costs
        return 1 / np.maximum(np.ceil(weights * self._resolution) @ self._regrets, 0.5)


def _raise_to_power(values: Floats, exponent: float) -> Floats:
    """By square roots and products, since the last bit of `pow` differs between libraries."""
    numerator, denominator = exponent.as_integer_ratio()
    for _ in range(denominator.bit_length() - 1):
        values = np.sqrt(values)
    power = values
    for _ in range(numerator - 1):
        power = power * values
    return power
