"""Gaffke's bound and its independent confirmation."""

import math

import numpy as np
import pytest
from means.gaffke_reference import compute_exact_p_value
from msgspec.structs import replace

from riskcert import InputError, kl_inverse
from riskcert.audit.gaffke import confirm_mean, confirm_ratio
from riskcert.bounds.gaffke import MAX_DISTINCT_VALUES, bound_mean, bound_ratio
from riskcert.certificate.schema.witness import GaffkeBound
from riskcert.numerics.proportion import clopper_pearson

SIDES = {"upper": 1, "lower": -1}

# (counts, values, maximum, delta, upper bound), computed at high precision.
REFERENCE_VALUES = [
    ([17, 3], [0, 1], 1, 0.05, 0.343663804314282),
    ([90, 7, 3], [0, 1, 5], 5, 0.025, 0.496372196597482),
    ([50, 0, 0], [0, 1, 5], 5, 0.05, 0.290775395584861),
    ([3, 1, 4, 1, 5], [0, 0.25, 0.5, 0.75, 1], 1, 0.025, 0.779459616443191),
    ([280, 12, 8], [0, -1, 1], 1, 0.05, 0.0147335112576156),
    ([400, 30, 6], [0, 1, 3], 10, 1e-06, 0.428976059016387),
]


@pytest.mark.parametrize(("counts", "values", "maximum", "delta", "expected"), REFERENCE_VALUES)
def test_mean_bound_matches_reference_value(counts, values, maximum, delta, expected):
    upper = bound_mean(values, counts, (-1, maximum), delta).value
    assert expected <= upper <= expected * (1 + 2e-7)
    lower = bound_mean(-np.array(values), counts, (-maximum, 1), delta, "lower").value
    assert lower == -upper


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.parametrize("side", SIDES)
def test_mean_bound_is_just_beyond_exact_quantile(seed, side):
    rng, sign = np.random.default_rng(seed), SIDES[side]
    values, counts = rng.integers(-8, 25, 4) / 8, rng.integers(1, 7, 4).tolist()
    delta = rng.choice([0.5, 0.05, 1e-3, 1e-9])
    bound = bound_mean(values, counts, (-1, 3), delta, side)
    top = 3 if side == "upper" else 1
    p_value = compute_exact_p_value(sign * values, [1] * 4, counts, top, sign * bound.value)
    assert delta * (1 - 2e-3) <= p_value <= delta
    assert confirm_mean(values, counts, (-1, 3), delta, side, bound)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("side", SIDES)
def test_ratio_bound_is_just_beyond_exact_quantile(seed, side):
    rng = np.random.default_rng(seed)
    d, counts = rng.integers(1, 9, 4) / 8, rng.integers(1, 7, 4).tolist()
    a = d * [0.25, *rng.integers(0, 5, 3) / 4]
    bound = bound_ratio(a, d, counts, 0.025, side)
    numerators, threshold = (a, bound.value) if side == "upper" else (d - a, 1 - bound.value)
    p_value = compute_exact_p_value(numerators, d, counts, 1, threshold)
    assert 0.025 * (1 - 2e-3) <= p_value <= 0.025
    assert confirm_ratio(a, d, counts, 0.025, side, bound)


@pytest.mark.parametrize(("hits", "trials"), [(0, 1), (3, 20), (20, 20), (7, 10**9)])
def test_two_values_give_clopper_pearson(hits, trials):
    counts = [trials - hits, hits]
    for side, expected in zip(
        ("lower", "upper"), clopper_pearson(hits, trials, 0.025), strict=True
    ):
        assert bound_mean([0, 1], counts, (0, 1), 0.025, side).value == expected
        ratio = bound_ratio([0, 1, 0], [1, 1, 0], [*counts, 5], 0.025, side)
        assert ratio.value == expected
        assert confirm_ratio([0, 1, 0], [1, 1, 0], [*counts, 5], 0.025, side, ratio)


@pytest.mark.parametrize("seed", range(60))
def test_bound_is_confirmed_and_within_kl_inverse_at_any_scale(seed):
    rng, size = np.random.default_rng(seed), 2 + seed % 7
    counts = np.floor(10 ** rng.uniform(0, rng.choice([0.5, 2, 5, 11]), size))
    offset, width = rng.choice([0, -1, 1e3]), rng.choice([1e-3, 1, 1e6])
    values = offset + width * rng.beta(0.3, rng.choice([0.3, 3]), size)
    value_range, delta = (offset, offset + width), rng.choice([0.5, 0.025, 1e-6, 1e-230])
    for side, sign in SIDES.items():
        bound = bound_mean(values, counts, value_range, delta, side)
        assert confirm_mean(values, counts, value_range, delta, side, bound)
        losses, radius = sign * np.append(values, value_range), -math.log(delta) / counts.sum()
        limit = kl_inverse(np.append(counts, [0, 0]), radius, losses)
        slack = limit - sign * np.average(values, weights=counts)
        assert sign * bound.value <= limit + 1e-4 * slack + 1e-14 * (abs(offset) + width)


def test_many_distinct_values_are_rounded_outward():
    values = np.random.default_rng(0).beta(5, 5, MAX_DISTINCT_VALUES + 1)
    bound = bound_mean(values, None, (0, 1), 0.025)
    unrounded = bound_ratio(values, np.ones_like(values), None, 0.025).value
    assert unrounded < bound.value < unrounded + bound.grid < unrounded + 2e-5
    assert confirm_mean(values, None, (0, 1), 0.025, "upper", bound)


def test_no_observations_give_the_range():
    assert bound_mean([], [], (-2, 3), 0.05).value == 3
    assert bound_mean([1], [0], (-2, 3), 0.05, "lower").value == -2
    assert bound_ratio([0], [0], [9], 0.05).value == 1
    assert bound_ratio([0], [0], [9], 0.05, "lower").value == 0


@pytest.mark.parametrize("counts", [[90, 7, 3], [97, 0, 3], [999, 1, 0]])
def test_checker_rejects_tighter_bound_and_malformed_witness(counts):
    arguments = [0, 1, 5], counts, (0, 5), 0.025, "upper"
    bound = bound_mean(*arguments)
    assert confirm_mean(*arguments, bound)
    too_low = replace(bound, value=bound.value * (1 - 1e-4))
    witnesses = [too_low, GaffkeBound(too_low.value), replace(bound, value=math.nan)]
    for field in ("tilt", "step", "grid"):
        witnesses += [
            replace(too_low, **{field: x}) for x in (-1, 1e-300, 1, 9, math.inf, math.nan)
        ]
    witnesses += [replace(too_low, term_count=count) for count in (-1, 0, 1, 2, 5, 10**9)]
    assert not any(confirm_mean(*arguments, witness) for witness in witnesses)


@pytest.mark.parametrize(
    ("values", "counts", "message"),
    [
        ([0, 2], None, "value_range"),
        ([0, math.nan], None, "NaN"),
        ([0, 1], [1, 0.5], "whole numbers"),
        ([0, 1], [1], "one length"),
    ],
)
def test_invalid_sample_is_refused(values, counts, message):
    with pytest.raises(InputError, match=message):
        bound_mean(values, counts, (0, 1), 0.05)
