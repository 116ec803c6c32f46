"""Bounds from proxy labels, confirmed in ball arithmetic from their stored witnesses."""

from collections.abc import Sequence
from typing import NamedTuple

from flint import arb

from riskcert.audit.exact import Floats, sum_balls
from riskcert.audit.gaffke import confirm_ratio, confirm_tail
from riskcert.certificate.schema.witness import GaffkeBound, Side


class Pairs(NamedTuple):
    """The pair (`numerators[i]`, `denominators[i]`) was observed `counts[i]` times."""

    numerators: Floats
    denominators: Floats
    counts: Floats


def confirm_proxy_bound(
    samples: tuple[Pairs, Pairs, Pairs],
    delta: arb,
    side: Side,
    reference_bound: GaffkeBound,
    steps: Sequence[tuple[GaffkeBound, GaffkeBound]],
) -> float | None:
    """The bound on the reference ratio that the witnesses prove, or None if one of them fails.

    `samples` are the reference's and the proxy's pairs on the labelled rows, and the proxy's on
    the rest. The coefficient and the levels follow from `delta` and the sample sizes alone.
    """
    reference, proxy, unlabelled = samples
    labelled_count, unlabelled_count = int(reference.counts.sum()), int(unlabelled.counts.sum())
    delta = delta.min(arb(1) / 2)
    uses_proxy = 0 < 2 * labelled_count <= unlabelled_count
    if not steps:
        level = delta / 4 if uses_proxy else delta
        is_confirmed = confirm_ratio(*reference, level, side, reference_bound)
        return reference_bound.value if is_confirmed else None
    if not uses_proxy:
        return None

    coefficient = arb(3) / 4 * unlabelled_count / (labelled_count + unlabelled_count)
    levels = _compute_levels(delta * 3 / 4, labelled_count, unlabelled_count)
    if len(steps) != len(levels):
        return None
    for (beta, alpha), (proxy_bound, bound) in zip(levels, steps, strict=True):
        if not (
            confirm_ratio(*unlabelled, beta, side, proxy_bound)
            and _confirm_residual(reference, proxy, coefficient, proxy_bound, alpha, side, bound)
        ):
            return None
    return (max if side == "upper" else min)(bound.value for _, bound in steps)


def _compute_levels(
    delta: arb, labelled_count: int, unlabelled_count: int
) -> list[tuple[arb, arb]]:
    """Levels (beta, alpha) with beta_1 + sum_j (beta_{j+1} - beta_j) alpha_j <= delta."""
    later_betas = [arb(percent) / 100 for percent in (2, 10, 30, 50)]
    betas = [delta / 32, *later_betas]
    unlabelled_share = arb(unlabelled_count) / (labelled_count + unlabelled_count)
    exponent = (arb(labelled_count) / unlabelled_count).sqrt() * unlabelled_share**3 * 5 / 2
    shape = [beta**-exponent for beta in (arb(1) / 800, *later_betas)]
    widths = [upper - lower for lower, upper in zip(betas, [*later_betas, arb(1)], strict=True)]
    scale = (delta - betas[0]) / sum_balls(w * s for w, s in zip(widths, shape, strict=True))
    return [(beta, scale * height) for beta, height in zip(betas, shape, strict=True)]


def _confirm_residual(
    reference: Pairs,
    proxy: Pairs,
    coefficient: arb,
    proxy_bound: GaffkeBound,
    delta: arb,
    side: Side,
    bound: GaffkeBound,
) -> bool:
    if not (0 <= bound.value <= 1 and 0 <= proxy_bound.value <= 1):
        return False
    if bound.value == (1 if side == "upper" else 0):
        return True
    ratio, proxy_ratio = arb(bound.value), arb(proxy_bound.value)
    sign = 1 if side == "upper" else -1
    top = (
        1 - ratio + coefficient * proxy_ratio
        if sign > 0
        else ratio + coefficient * (1 - proxy_ratio)
    )
    weights, counts = [], []
    columns = (*reference[:2], *proxy[:2], reference.counts)
    for a, d, proxy_a, proxy_d, count in zip(*(c.tolist() for c in columns), strict=True):
        if count and (d or proxy_d):
            weights.append(sign * (a - ratio * d - coefficient * (proxy_a - proxy_ratio * proxy_d)))
            counts.append(int(count))
    return confirm_tail(weights, counts, top, delta, bound)
