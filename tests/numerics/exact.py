"""Slow references in high precision, which share no code with the product."""

import itertools
import math
from fractions import Fraction

import mpmath

mp = mpmath.mp.clone()
mp.dps = 60


def compositions(m, n_types):
    """Every way to share m examples among the types."""
    for cuts in itertools.combinations_with_replacement(range(m + 1), n_types - 1):
        yield [high - low for low, high in itertools.pairwise((0, *cuts, m))]


def equation_3(m, n_types):
    """The constant of Corollary 7, summed as printed."""
    total = sum(
        math.prod(Fraction(k**k, math.factorial(k)) for k in counts)
        for counts in compositions(m, n_types)
    )
    return total * Fraction(math.factorial(m), m**m)


def binary_inverse(q, c):
    """The largest p with kl(q||p) <= c, by bisection, from below."""
    q = low = mp.mpf(q)
    high = mp.mpf(1)
    if q == 1:
        return q
    for _ in range(70):
        p = (low + high) / 2
        kl = (q * mp.log(q / p) if q else 0) + (1 - q) * mp.log((1 - q) / (1 - p))
        low, high = (p, high) if kl <= c else (low, p)
    return low


def proposition_11(u, c, loss):
    """The worst distribution's mean loss, from below, with that distribution and lambda.

    Where phi never reaches c, what is left over goes to a costliest type that was not observed.
    """
    total = mp.fsum(u)
    u, top = [x / total for x in u], mp.mpf(max(loss))
    observed = [(x, top - cost) for x, cost in zip(u, loss, strict=True) if x]
    spread = top - min(loss)

    def phi(lift):
        weight = mp.fsum(x / (gap + lift) for x, gap in observed)
        return mp.log(weight) + mp.fsum(x * mp.log(gap + lift) for x, gap in observed)

    low, high = mp.mpf(-120), mp.mpf(50)
    unreached = phi(spread * mp.exp(low)) < c
    for _ in range(85):
        middle = (low + high) / 2
        low, high = (middle, high) if phi(spread * mp.exp(middle)) > c else (low, middle)
    lift = spread * mp.exp(high)
    v = [x / (top - cost + lift) for x, cost in zip(u, loss, strict=True)]
    lam = mp.exp(phi(lift) - c if unreached else 0) / mp.fsum(v)
    v = [lam * x for x in v]
    v[list(loss).index(max(loss))] += 1 - mp.fsum(v)
    return mp.fdot(v, loss), v, lam
