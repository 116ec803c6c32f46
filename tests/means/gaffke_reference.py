"""Gaffke's p-value in exact rational arithmetic, sharing no code with the product."""

from fractions import Fraction


def compute_exact_tail(weights, counts):
    """P(sum_j w_j Gamma(n_j) >= 0), as a race between the positive and negative exponentials."""
    scales = [Fraction(w) for w, n in zip(weights, counts, strict=True) for _ in range(n)]
    positive, negative = [w for w in scales if w > 0], [-w for w in scales if w < 0]
    wins = [Fraction(1)] * len(positive) + [Fraction(0)]  # by index of the current positive term
    for c in negative:
        for index in reversed(range(len(positive))):
            a = positive[index]
            wins[index] = (a * wins[index] + c * wins[index + 1]) / (a + c)
    return wins[0]


def compute_exact_p_value(numerators, denominators, counts, top, threshold):
    t = Fraction(threshold)
    weights = [Fraction(a) - t * Fraction(d) for a, d in zip(numerators, denominators, strict=True)]
    return compute_exact_tail([*weights, Fraction(top) - t], [*counts, 1])
