"""Cohen's kappa and Matthews' correlation. Each of several forms gives limits, and all hold."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from flint import arb

from riskcert.audit.exact import (
    Floats,
    list_distinct_rows,
    round_ball_down,
    round_ball_up,
    sum_balls,
)
from riskcert.audit.losses import LossBounds
from riskcert.audit.results import SupportedInterval

Ends = tuple[float, float]


class _Disagreement(NamedTuple):
    lower: float
    estimate: arb | None
    upper: float


def derive_agreement(checker: LossBounds, error: SupportedInterval) -> dict[str, SupportedInterval]:
    """With r and c the shares of true and predicted classes, and D(a, b) = 1 - a.b:

    kappa = 1 - error / D(r, c), and MCC = (D(r, c) - error) / sqrt(D(r, r) D(c, c)).
    """
    chance, true, predicted = (_derive_disagreement(checker, *s) for s in ((0, 1), (0, 0), (1, 1)))
    min_scale = (arb(true.lower) * predicted.lower).sqrt()
    max_scale = (arb(true.upper) * predicted.upper).sqrt()
    is_binary = checker.shape == (2, 2)

    kappa = _intersect(
        (
            round_ball_down(1 - error.upper / arb(chance.lower)),
            round_ball_up(1 - error.lower / arb(chance.upper)),
        ),
        *(_list_binary_kappas(checker) if is_binary else ()),
    )
    factor = _derive_mcc_factor(checker, arb(error.upper), true, predicted)

    def maximize_mcc(covariance: arb, max_kappa: float) -> float:
        direct = round_ball_up(covariance / (max_scale if covariance < 0 else min_scale))
        return min(direct, round_ball_up(max_kappa * factor) if max_kappa > 0 else max_kappa)

    lower = -maximize_mcc(error.upper - arb(chance.lower), -kappa[0])
    upper = maximize_mcc(chance.upper - arb(error.lower), kappa[1])
    mcc = _intersect((lower, upper), *([_derive_binary_mcc(checker)] if is_binary else []))

    kappa_estimate = mcc_estimate = None
    if chance.estimate is not None:
        observed = arb(error.estimate, 1e-11 * error.estimate)
        kappa_estimate = arb(1, 1e-15) - observed / chance.estimate
        if true.estimate is not None and predicted.estimate is not None:
            mcc_estimate = (chance.estimate - observed) / (
                true.estimate * predicted.estimate
            ).sqrt()
    return {
        "kappa": SupportedInterval.from_ball(kappa[0], kappa_estimate, kappa[1]),
        "mcc": SupportedInterval.from_ball(mcc[0], mcc_estimate, mcc[1]),
    }


def _derive_mcc_factor(
    checker: LossBounds, error: arb, true: _Disagreement, predicted: _Disagreement
) -> arb:
    """The most that MCC / kappa = sqrt(1 + (D(r, r) - D(c, c))^2 / s^2) + |r - c|^2 / s can be.

    Here s = 2 sqrt(D(r, r) D(c, c)). An error moves r - c by its probability in two classes.
    """
    (r_low, c_low), (r_high, c_high) = checker.get_family_limits("margins")
    classes = [
        (*map(arb, row[:4]), row[4]) for row in list_distinct_rows(r_low, r_high, c_low, c_high)
    ]
    spread = max((row[1] + row[3]).upper() for row in classes)
    spread -= min((row[0] + row[2]).lower() for row in classes)
    difference = (true.upper - arb(predicted.lower)).max(predicted.upper - arb(true.lower))
    distance = sum_balls(n * (r1 - c0).max(c1 - r0) ** 2 for r0, r1, c0, c1, n in classes)
    scale = 2 * (arb(true.lower) * predicted.lower).sqrt()
    root = (1 + (difference.min(error * spread) / scale) ** 2).sqrt()
    factor: arb = root + distance.min(2 * error**2) / scale
    return factor


def _intersect(*limits: Ends) -> Ends:
    lowers, uppers = zip(*limits, strict=True)
    return min(max(-1.0, *lowers), 1.0), max(min(1.0, *uppers), -1.0)


def _list_binary_kappas(checker: LossBounds) -> Iterator[Ends]:
    """For two classes kappa = 2 det / (2 det + error), where det is the matrix's determinant."""
    for name, min_shares in zip(
        ("recall", "precision"), checker.get_family_limits("margins")[0], strict=True
    ):
        lower, upper = (
            _list_kappa_extremes(x, min_shares) for x in checker.get_family_limits(name)
        )
        yield min(map(round_ball_down, lower)), max(map(round_ball_up, upper))
    if not checker.has_cell_limits:
        return
    # det / error = (x y - s (1 - s) (1 - x) (1 - y)) / (1 - x y), for the Jaccard indices x and y
    # and either cell's share s of the errors.
    indices = np.array([1, 2])
    low, _, high = checker.get_cell_limits(checker.counts.ravel()[indices], indices)
    products = [
        a * b / (a + b) ** 2 if a > 0 else a
        for a, b in zip(map(arb, low), map(arb, high[::-1]), strict=True)
    ]
    max_product = arb(1) / 4 if low.max() <= high.min() else arb.max(*products)
    kappas = []
    for (x, y), product in zip(
        checker.get_family_limits("f1"), (max_product, arb.min(*products)), strict=True
    ):
        twice_det = 2 * (arb(x) * y - product * (1 - arb(x)) * (1 - arb(y)))
        kappas.append(twice_det / (twice_det + 1 - arb(x) * y))
    yield round_ball_down(kappas[0]), round_ball_up(kappas[1])


def _list_kappa_extremes(ratios: Floats, min_shares: Floats) -> list[arb]:
    """det = p q (1 - u - v) and error = p u + q v, for class shares p, q and miss rates u, v.

    error / (p q) is convex in p, and least, at (sqrt u + sqrt v)^2, where p / q = sqrt(v / u).
    """
    (u, v), (min_p, min_q) = (1 - arb(ratio) for ratio in ratios), map(arb, min_shares)
    ends = (min_p, 1 - min_p), (1 - min_q, min_q)
    pairs = [(2 * p * q * (1 - u - v), p * u + q * v) for p, q in ends]
    roots = u.sqrt() + v.sqrt()
    if not (v.sqrt() < min_p * roots or u.sqrt() < min_q * roots):
        pairs.append((2 * (1 - u - v), roots**2))
    return [twice_det / (twice_det + error) for twice_det, error in pairs]


def _derive_binary_mcc(checker: LossBounds) -> Ends:
    """MCC^2 = (the recalls' sum - 1) (the precisions' sum - 1), and both factors have its sign."""

    def maximize_mcc(factors: Sequence[arb]) -> float:
        first, second = (factor.upper() for factor in factors)
        if not first * second > 0:
            return 0.0
        return round_ball_up((first * second).sqrt() * (1 if first > 0 else -1))

    lows, highs = zip(*map(checker.get_family_limits, ("recall", "precision")), strict=True)
    lower = -maximize_mcc([1 - sum_balls(ends.tolist()) for ends in lows])
    return lower, maximize_mcc([sum_balls(ends.tolist()) - 1 for ends in highs])


def _derive_disagreement(checker: LossBounds, first: int, second: int) -> _Disagreement:
    """D(a, b) for two margins, with no estimate where the sample's is zero.

    Write a = x + da and b = y + db, around the sample's x and y. As da and db each add up to zero,
    a.b = x.y + da.(y - x.y) + db.(x - x.y) + da.db, and each term is extreme at a corner.
    """
    counts, (low, high) = checker.families["margins"][0], checker.get_family_limits("margins")
    columns = [array[side] for side in (first, second) for array in (counts, low, high)]
    classes = list(list_distinct_rows(*columns))
    size = arb(checker.total)
    agreement = sum_balls(arb(row[0]) * row[3] * row[6] for row in classes) / size**2
    least = largest = observed = 1 - agreement
    floor = ceiling = arb(0)  # D is also the sum of a (1 - b)
    for x_count, a_low, a_high, y_count, b_low, b_high, repeats in classes:
        x, y = x_count / size, y_count / size
        da, db = (a_low - x, a_high - x), (b_low - y, b_high - y)
        terms = (
            [d * (y - agreement) for d in da],
            [d * (x - agreement) for d in db],
            [d * e for d in da for e in db],
        )
        least -= repeats * sum_balls(max(value.upper() for value in term) for term in terms)
        largest -= repeats * sum_balls(min(value.lower() for value in term) for term in terms)
        floor += repeats * (a_low * (1 - arb(b_high)))
        ceiling += repeats * (a_high * (1 - arb(b_low)))
    estimate = None if observed.contains(0) else observed + arb(0, 1e-12)
    lower, upper = (
        max(round_ball_down(least), round_ball_down(floor), 0.0),
        min(round_ball_up(largest), round_ball_up(ceiling), 1.0),
    )
    return _Disagreement(lower, estimate, upper)
