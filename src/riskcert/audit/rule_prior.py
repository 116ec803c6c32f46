"""The prior weight of a tuned decision rule, in exact rational arithmetic."""

from fractions import Fraction

from riskcert.certificate.schema.rule import DecisionRuleRecord

_EXPONENT_WEIGHTS = {1.0: Fraction(1, 2)} | dict.fromkeys(
    (0.125, 0.25, 0.5, 0.75, 1.5, 2.0, 4.0, 8.0), Fraction(1, 16)
)
_MAX_OFFSET = 64


def compute_prior_weight(rule: DecisionRuleRecord, class_count: int) -> Fraction:
    """P(rule). It is 0 for a rule outside the declared class, which then has no delta to spend."""
    declared_weight = Fraction(3, 4 * rule.cost_count) if rule.cost_count else Fraction(0)
    weight = 1 - rule.cost_count * declared_weight if rule.costs is None else declared_weight
    weight *= _EXPONENT_WEIGHTS.get(rule.exponent, 0)

    offset_count = len(rule.offsets)
    weight *= Fraction(1, offset_count + 1) - Fraction(1, offset_count + 2)
    previous_index = 0 if class_count == 2 else -1
    unused_class_count = class_count - previous_index - 1
    for position, (index, offset) in enumerate(rule.offsets, start=1):
        if not (previous_index < index < class_count and 1 <= abs(offset) <= _MAX_OFFSET):
            return Fraction(0)
        weight *= Fraction(position, unused_class_count)
        weight *= Fraction(3, abs(offset) + 5) - Fraction(3, abs(offset) + 6)
        previous_index, unused_class_count = index, unused_class_count - 1
    return weight
