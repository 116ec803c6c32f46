import unicodedata
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from riskcert import Interval
from riskcert.errors import escape_control_characters
from riskcert.report.terminal import format_interval

ENDS = st.floats(-1e100, 1e100) | st.floats(0, 1) | st.floats(0.999, 1) | st.floats(-50, 50)


@settings(max_examples=600)
@given(ENDS, ENDS)
def test_printed_limits_are_outside_the_true_ones_and_close_to_them(a, b):
    lower, upper = sorted(map(Fraction, (a, b)))
    text = format_interval(Interval(float(lower), None, float(upper)))
    low, high = map(Fraction, text.strip("[]").split(", "))
    assert low <= lower
    assert upper <= high
    size = max(abs(lower), abs(upper))
    slack = (upper - lower) / 10 if upper - lower > size / 10**10 else size / 100
    assert max(lower - low, high - upper) <= slack


@pytest.mark.parametrize(
    ("lower", "upper", "text"),
    [
        (0.0, 0.0095114, "[0.00000, 0.00952]"),
        (0.8129, 0.9341, "[0.812, 0.935]"),
        (0.999_912_3, 0.999_987_1, "[0.999912, 0.999988]"),
        (0.0, 1.0, "[0.000, 1.000]"),
        (-1e-17, 0.25, "[-0.001, 0.250]"),
        (1234.5, 56789.1, "[1234, 56790]"),
        (2.0, float("inf"), "[2.00, inf]"),
    ],
)
def test_format_interval(lower, upper, text):
    assert format_interval(Interval(lower, None, upper)) == text


@given(st.text(st.characters(exclude_categories=())))
def test_plain_text_has_nothing_that_moves_or_hides_other_text(text):
    left = set(escape_control_characters(text)) - set("\u200c\u200d")
    assert not {unicodedata.category(c) for c in left} & {"Cc", "Cf", "Cs", "Zl", "Zp"}


def test_plain_keeps_ordinary_writing_and_spells_out_the_rest():
    for text in ["猫\u3000犬", "क्\u200dष", "[red]$x$", "naïve"]:
        assert escape_control_characters(text) == text
    assert escape_control_characters("a\x1b[2J\n\u202e") == r"a\x1b[2J\n\u202e"
