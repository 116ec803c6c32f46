"""A prior P on decision rules that is fixed in advance.

Its weights sum to at most 1. So if each rule h has a held-out certificate at delta P(h), all those
certificates hold at once, and any search may choose among them on the certified examples.
"""

import math

import numpy as np

from riskcert.certificate.schema.rule import DecisionRuleRecord
from riskcert.errors import InputError, format_value
from riskcert.numerics.arrays import Floats, Integers

EXPONENTS = (1 / 8, 1 / 4, 1 / 2, 3 / 4, 1.0, 3 / 2, 2.0, 4.0, 8.0)
MAX_OFFSET = 64
MAX_CODE_LENGTH = 275.0
"""Rules with a larger -ln P(h) are excluded, so that no share of delta P(h) underflows."""

_ROUNDING_MARGIN = 1e-9  # above the error of a sum of logarithms that is at most MAX_CODE_LENGTH


def compute_prior_weight(rule: DecisionRuleRecord, class_count: int) -> float:
    """P(rule), rounded down."""
    indices = [index for index, _ in rule.offsets]
    is_valid = (
        rule.exponent in EXPONENTS
        and (rule.costs is None or rule.cost_count > 0)
        and indices == sorted(set(indices) & set(list_adjustable_classes(class_count)))
        and all(0 < abs(offset) <= MAX_OFFSET for _, offset in rule.offsets)
    )
    code_length = compute_code_length(rule, class_count) if is_valid else math.inf
    if code_length > MAX_CODE_LENGTH + _ROUNDING_MARGIN:
        raise InputError(f"The decision rule {format_value(rule)} has no prior weight.")
    return math.exp(-code_length - _ROUNDING_MARGIN)


def compute_code_length(rule: DecisionRuleRecord, class_count: int) -> float:
    """-ln P(rule) in nats. The costs, the exponent and the offsets are independent under P."""
    zero_one_weight = 1 / 4 if rule.cost_count else 1
    costs_weight = zero_one_weight if rule.costs is None else 3 / 4 / rule.cost_count
    exponent_weight = 1 / 2 if rule.exponent == 1 else 1 / 2 / (len(EXPONENTS) - 1)
    offsets = np.array([offset for _, offset in rule.offsets], np.int64)
    return (
        compute_support_code_length(len(offsets), class_count)
        + float(compute_offset_code_lengths(offsets).sum())
        - math.log(costs_weight * exponent_weight)
    )


def compute_support_code_length(offset_count: int, class_count: int) -> float:
    """s nonzero offsets have weight 1 / ((s + 1) (s + 2)), shared among the sets of s classes."""
    set_count = math.comb(len(list_adjustable_classes(class_count)), offset_count)
    return math.log((offset_count + 1) * (offset_count + 2) * set_count)


def compute_offset_code_lengths(offsets: Integers) -> Floats:
    """A nonzero offset b has weight 3 / ((|b| + 5) (|b| + 6)). A zero offset is not coded."""
    sizes = abs(offsets)
    return np.where(sizes > 0, np.log((sizes + 5) * (sizes + 6) / 3), 0.0)


def list_adjustable_classes(class_count: int) -> range:
    """The class indices that may have an offset. With two classes, one offset gives every rule."""
    return range(1 if class_count == 2 else 0, class_count)
