"""Cohen's kappa and Matthews' correlation, from limits on proportions.

With D(a, b) = 1 - a.b the probability that independent draws from a and b differ, r the shares of
the true classes and c those of the predictions,

    kappa = 1 - error / D(r, c)        MCC = (D(r, c) - error) / sqrt(D(r, r) D(c, c))

Bounding those parts separately ignores their correlation. For two classes there are also exact
forms in ratios that have claims of their own, and every form is intersected with the others.
"""

import math

import numpy as np

from riskcert.numerics.arrays import Floats
from riskcert.numerics.interval import Interval, IntervalArray, join_claims
from riskcert.numerics.rounding import EPS, round_down, round_up

_TRUE, _PREDICTED = 0, 1
_SLACK = 1e-13  # the two-class forms take a few operations and divide by at least 1/2


def bound_kappa(error: Interval, margins: IntervalArray) -> Interval:
    low, observed, high = _bound_disagreement(margins, _TRUE, _PREDICTED)
    lower = 1 - round_up(error.upper / low) - EPS if low > error.upper / 2 else -1.0
    upper = 1 - round_down(error.lower / high) + EPS
    estimate = 1 - error.estimate / observed if observed and error.estimate is not None else None
    claims = (join_claims(claim, margins.claim) for claim in reversed(error.claims))
    return _build_correlation(lower, estimate, upper, *claims)


def bound_mcc(error: Interval, margins: IntervalArray, kappa: Interval) -> Interval:
    """MCC is kappa times D(r, c) / sqrt(D(r, r) D(c, c)), a factor of at least 1."""
    low, observed, high = _bound_disagreement(margins, _TRUE, _PREDICTED)
    true, predicted = (_bound_disagreement(margins, side, side) for side in (_TRUE, _PREDICTED))
    min_scale, scale, max_scale = (math.sqrt(a * b) for a, b in zip(true, predicted, strict=True))
    max_factor = math.inf
    if min_scale:
        max_difference = max(true[2] - predicted[0], predicted[2] - true[0])
        max_factor = _bound_mcc_factor(error.upper, margins, max_difference, min_scale)

    def maximize_mcc(covariance: float, max_kappa: float) -> float:
        direct = round_up(covariance / min_scale) if min_scale else 1.0
        direct = round_up(covariance / max_scale) if covariance < 0 else direct
        return min(direct, round_up(max_kappa * max_factor) if max_kappa > 0 else max_kappa)

    lower = -maximize_mcc(error.upper - low, -kappa.lower)
    upper = maximize_mcc(high - error.lower, kappa.upper)
    estimate = (observed - error.estimate) / scale if scale and error.estimate is not None else None
    return _build_correlation(lower, estimate, upper, *kappa.claims)


def _bound_mcc_factor(
    max_error: float, margins: IntervalArray, max_difference: float, min_scale: float
) -> float:
    """2 D(r, c) = D(r, r) + D(c, c) + |r - c|^2, and only errors move r away from c.

    `max_difference` is a limit on |D(r, r) - D(c, c)|.
    """
    spread = margins.upper.sum(0).max() * (1 + EPS) - margins.lower.sum(0).min() * (1 - EPS)
    difference = min(max_difference, max_error * spread)
    distances = (margins.upper - margins.lower[::-1]).max(0)
    squared_distance = min(2 * max_error**2, math.fsum(distances**2))
    factor = math.hypot(1, difference / (2 * min_scale)) + squared_distance / (2 * min_scale)
    return round_up(factor, 16)


def bound_binary_kappa(ratios: IntervalArray, shares: IntervalArray) -> Interval:
    """From both recalls and the true shares or, by symmetry, precisions and predicted shares.

    With J = the sum of the ratios minus 1, kappa = 2 J p q / (2 J p q + error) at shares p and q.
    It increases with each ratio, and has one stationary point in p.
    """
    min_first, min_second = shares.lower.tolist()

    def list_extremes(first_ratio: float, second_ratio: float) -> list[float]:
        informedness, u, v = first_ratio + second_ratio - 1, 1 - first_ratio, 1 - second_ratio
        ends = (min_first, 1 - min_first), (1 - min_second, min_second)
        terms = [(2 * informedness * p * q, p * u + q * v) for p, q in ends]
        root_sum = math.sqrt(u) + math.sqrt(v)
        if math.sqrt(v) >= min_first * root_sum and math.sqrt(u) >= min_second * root_sum:
            terms.append((2 * informedness, root_sum**2))
        return [gain / (gain + loss) if gain + loss else 1.0 for gain, loss in terms]

    lower, upper = min(list_extremes(*ratios.lower)), max(list_extremes(*ratios.upper))
    claim = join_claims(ratios.claim, shares.claim)
    return _build_correlation(lower - _SLACK, None, upper + _SLACK, claim)


def bound_kappa_from_jaccard(jaccard: IntervalArray, errors: IntervalArray) -> Interval:
    """From both classes' Jaccard indices x and y, and the two cells of errors.

    kappa = 2 n / (2 n + 1 - x y), where n = x y - s (1 - s) (1 - x) (1 - y) and s is either cell's
    share of the errors. It increases with x and y.
    """
    products = [
        low * high / (low + high) ** 2 if low else 0.0
        for low, high in zip(errors.lower.tolist(), errors.upper[::-1].tolist(), strict=True)
    ]
    max_product = 1 / 4 if errors.lower.max() <= errors.upper.min() else max(products)

    def compute_kappa(indices: Floats, product: float) -> float:
        x, y = indices.tolist()
        numerator = 2 * (x * y - product * (1 - x) * (1 - y))
        return float(numerator / (numerator + 1 - x * y))

    lower = compute_kappa(jaccard.lower, max_product) - _SLACK
    upper = compute_kappa(jaccard.upper, min(products)) + _SLACK
    return _build_correlation(lower, None, upper, join_claims(jaccard.claim, errors.claim))


def bound_binary_mcc(recall: IntervalArray, precision: IntervalArray) -> Interval:
    """MCC is the geometric mean of informedness and markedness, which both have its sign."""

    def maximize_mcc(informedness: float, markedness: float) -> float:
        informedness, markedness = informedness + 2 * EPS, markedness + 2 * EPS
        product = informedness * markedness
        return math.copysign(math.sqrt(product), informedness) + _SLACK if product > 0 else _SLACK

    lower = -maximize_mcc(1 - recall.lower.sum(), 1 - precision.lower.sum())
    upper = maximize_mcc(recall.upper.sum() - 1, precision.upper.sum() - 1)
    return _build_correlation(lower, None, upper, join_claims(recall.claim, precision.claim))


def _build_correlation(
    lower: float, estimate: float | None, upper: float, *claims: str
) -> Interval:
    lower, upper = (min(max(end, -1.0), 1.0) for end in (lower, upper))
    if estimate is not None:
        estimate = min(max(estimate, -1.0), 1.0)
    return Interval.of(lower, estimate, upper, *claims)


def _bound_disagreement(
    margins: IntervalArray, first: int, second: int
) -> tuple[float, float, float]:
    """Limits on D(a, b), and between them its value in the sample."""
    a_low, a, a_high = (values[first] for values in margins[:3])
    b_low, b, b_high = (values[second] for values in margins[:3])
    observed = float(a @ (1 - b))

    # Each margin's deviations add up to zero, so only a class's distance from a.b counts. With
    # even classes that leaves just the products of two deviations.
    da, db, overlap = np.array([a_low - a, a_high - a]), np.array([b_low - b, b_high - b]), a @ b
    linear = np.concatenate((da * (b - overlap), db * (a - overlap)), axis=1)
    quadratic = (da[:, None] * db).reshape(4, -1)
    low = max(observed - linear.max(0).sum() - quadratic.max(0).sum(), a_low @ (1 - b_high))
    high = min(observed - linear.min(0).sum() - quadratic.min(0).sum(), a_high @ (1 - b_low))

    slack = 8 * EPS * (len(a) + 4) * (1 + float(a_high.sum() + b_high.sum()))
    return max(float(low) - slack, 0.0), observed, min(float(high) + slack, 1.0)
