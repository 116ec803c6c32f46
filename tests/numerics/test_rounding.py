import math
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from riskcert.numerics.rounding import format_lower, format_upper, round_down, round_up


@pytest.mark.parametrize(
    ("value", "lower", "upper"),
    [
        (0.0095114, "0.00951", "0.00952"),
        (0.99991, "0.999", "1.00"),
        (-0.12345, "-0.124", "-0.123"),
        (0.5, "0.5", "0.5"),
        (-0.0, "0", "0"),
        (12345.6, "12345", "12346"),
        (1.2345e-9, "1.23e-9", "1.24e-9"),
        (math.inf, "inf", "inf"),
    ],
)
def test_formatted_limits_match_expected_text(value, lower, upper):
    assert (format_lower(value), format_upper(value)) == (lower, upper)


@given(st.floats(allow_nan=False, allow_infinity=False), st.integers(1, 8))
def test_printing_rounds_outward_by_at_most_one_digit(value, digits):
    lower, upper = Fraction(format_lower(value, digits)), Fraction(format_upper(value, digits))
    assert lower <= Fraction(value) <= upper
    assert upper - lower <= abs(Fraction(value)) / 10 ** (digits - 1)


@given(st.lists(st.floats(1e-20, 1e20), min_size=5, max_size=5), st.sampled_from([1, -1]))
def test_rounding_encloses_four_operations(numbers, sign):
    def formula(a, b, c, d, e):
        return sign * (a * b + c) / d * e

    computed = formula(*numbers)
    assert (
        Fraction(round_down(computed))
        < formula(*map(Fraction, numbers))
        < Fraction(round_up(computed))
    )
