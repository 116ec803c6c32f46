"""Theorem 3 for a user's own d.

Both of its suprema run over the simplex, where a grid would give only a lower bound. So the
simplex is partitioned into cells, and convexity gives an upper bound on each.
"""

import itertools
import math
from collections.abc import Callable

import numpy as np
from scipy import special

from riskcert.bounds.theorem3 import Divergence
from riskcert.errors import InputError, format_value
from riskcert.numerics.arrays import Floats, to_numpy
from riskcert.numerics.rounding import EPS

MAX_TYPES = 4
MAX_OUTCOMES = 5_000

_D_TOLERANCE = 1e-10  # allowed in d, relative to max(1, |d|)
_MOMENT_TOLERANCE, _MAX_TERM_COUNT = 0.01, 50_000_000
_INVERSE_TOLERANCE, _MAX_CELL_COUNT = 1e-6, 200_000
_BATCH_TERM_COUNT = 1 << 19
_LATTICE = 2.0**50  # between multiples of 1 / _LATTICE, a midpoint is exact
_CONVEXITY_TRIAL_COUNT = 4000

# For cells of shape (n, vertex, type): an upper bound on each, and a value that is attained.
_CellBounder = Callable[[Floats], tuple[Floats, float]]


class Convex(Divergence):
    """Any bounded, jointly convex `d(q, p)`, for up to 4 types and 5,000 possible count vectors.

    `d` takes two arrays of shape (n, types), whose rows are distributions, and returns n values
    that are accurate to ten decimal places. Its convexity is spot-checked, but not proved.
    """

    def __init__(self, d: Callable[[Floats, Floats], Floats]) -> None:
        if not callable(d):
            raise InputError(f"Convex needs a function d(q, p), not {format_value(d)}.")
        self.d = d

    def _bound_log_moment(self, m: int, n_types: int, beta: float) -> float:
        self._validate_convexity(n_types)
        if math.comb(m + n_types - 1, m) > MAX_OUTCOMES:
            raise InputError(
                f"{m:,} examples of {n_types} types have more than {MAX_OUTCOMES:,} possible count "
                "vectors, too many to sum for Convex(d). m may be up to 4,999 with 2 types, 98 "
                "with 3 and 29 with 4. KL, TotalVariation, Hellinger and Catoni have no limit."
            )
        counts = _enumerate_count_vectors(m, n_types)
        log_coefficients = math.lgamma(m + 1) - special.gammaln(counts + 1).sum(-1)
        rounding_margin = 1000 * EPS * m

        def bound_cells(cells: Floats) -> tuple[Floats, float]:
            """With ln r replaced by its tangent at the centre, the sum is convex in r.

            So it is largest at a vertex, and it errs only to second order in the cell's size.
            """
            points, index = np.unique(cells.reshape(-1, n_types), axis=0, return_inverse=True)
            d = self._evaluate(counts / m, points[:, None])
            scaled_distances = beta * (d + _compute_tolerance(d))
            exponents = log_coefficients + scaled_distances
            attained = _compute_log_sum(exponents + np.log(points + 1e-300) @ counts.T)
            centres = cells.mean(1, keepdims=True)
            tangents = (np.log(centres) + cells / centres - 1).reshape(-1, n_types)
            sums = _compute_log_sum(exponents[index] + tangents @ counts.T)
            max_distances = scaled_distances.max(-1)[index]
            upper = np.minimum(
                *(bounds.reshape(-1, n_types).max(-1) for bounds in (sums, max_distances))
            )
            return upper + rounding_margin, float(attained.max())

        term_count = len(counts) * n_types
        return _bound_supremum(
            bound_cells,
            n_types,
            _MOMENT_TOLERANCE,
            _MAX_TERM_COUNT // term_count,
            _BATCH_TERM_COUNT // term_count,
        )

    def _maximize_loss(self, u: Floats, c: float, loss: Floats) -> float:
        n_types = len(u)
        self._validate_convexity(n_types)

        def bound_cells(cells: Floats) -> tuple[Floats, float]:
            """Prune the cells where d exceeds c throughout.

            The centre is 1/M of any point in the cell plus (M - 1)/M of another, so convexity
            bounds d from below by its values at the centre and at the vertices.
            """
            vertex_values, centre_values = (
                self._evaluate(u, cells),
                self._evaluate(u, cells.mean(1)),
            )
            max_values = (vertex_values + _compute_tolerance(vertex_values)).max(-1)
            min_values = (
                n_types * (centre_values - _compute_tolerance(centre_values))
                - (n_types - 1) * max_values
            )
            losses = cells @ loss
            attained = np.max(losses, where=vertex_values <= c, initial=loss.min())
            return np.where(min_values <= c, losses.max(-1), loss.min()), float(attained)

        tolerance = _INVERSE_TOLERANCE * float(np.ptp(loss))
        bound = _bound_supremum(bound_cells, n_types, tolerance, _MAX_CELL_COUNT, batch_size=2048)
        return bound + 8 * EPS * float(abs(loss).max())

    def _evaluate(self, q: Floats, p: Floats) -> Floats:
        q, p = np.broadcast_arrays(q, p)
        rows = [array.copy().reshape(-1, q.shape[-1]) for array in (q, p)]
        with np.errstate(all="ignore"):
            values = to_numpy(self.d(*rows), "The result of d")
        if values.shape != rows[0].shape[:1]:
            raise InputError(
                "d(q, p) takes arrays with one distribution per row and must return one value per "
                "row, as in ((q - p) ** 2).sum(axis=-1)."
            )
        if not (abs(values) < 1e100).all():
            raise InputError(
                "d must be finite on the whole simplex, edges included. For kl, use KL()."
            )
        return values.reshape(q.shape[:-1])

    def _validate_convexity(self, n_types: int) -> None:
        if n_types > MAX_TYPES:
            raise InputError(
                f"Convex(d) may have at most {MAX_TYPES} error types, not {n_types:,}. Merge "
                "types, or use KL, TotalVariation, Hellinger or Catoni."
            )
        rng = np.random.default_rng(0)
        starts, ends = rng.dirichlet(np.full(n_types, 0.5), (2, 2, _CONVEXITY_TRIAL_COUNT))
        ends = starts + (ends - starts) * 100 ** -rng.random((_CONVEXITY_TRIAL_COUNT, 1))
        first, middle, last = (
            self._evaluate(*pair) for pair in (starts, (starts + ends) / 2, ends)
        )
        if (
            middle - _compute_tolerance(middle)
            > (first + _compute_tolerance(first) + last + _compute_tolerance(last)) / 2
        ).any():
            raise InputError(
                "d is not jointly convex in (q, p), as Theorem 3 needs: halfway between two "
                "points it is above the mean of its values there."
            )


def _bound_supremum(
    bound_cells: _CellBounder, n_types: int, tolerance: float, max_cell_count: int, batch_size: int
) -> float:
    """Branch and bound, highest cells first. Stopping early gives a looser but valid bound."""
    cells = np.eye(n_types)[None]
    upper_bounds, attained = bound_cells(cells)
    pruned_bound, visited_count = attained, 1
    while visited_count < max_cell_count:
        is_divisible = (np.floor(cells * _LATTICE) == cells * _LATTICE).all((1, 2))
        is_active = is_divisible & (upper_bounds > attained + tolerance)
        pruned_bound = float(np.max(upper_bounds, where=~is_active, initial=pruned_bound))
        order = np.flatnonzero(is_active)[np.argsort(-upper_bounds[is_active])]
        if not len(order):
            break
        selected, pending = order[: batch_size // 2], order[batch_size // 2 :]
        halves = _bisect_cells(cells[selected])
        halves_bounds, halves_attained = bound_cells(halves)
        cells = np.concatenate([cells[pending], halves])
        upper_bounds = np.concatenate([upper_bounds[pending], halves_bounds])
        attained, visited_count = max(attained, halves_attained), visited_count + len(halves)
    return max(pruned_bound, float(upper_bounds.max()))


def _bisect_cells(cells: Floats) -> Floats:
    """Bisect each cell's longest edge, measured between square roots to stabilise variance."""
    roots = np.sqrt(cells)
    lengths = ((roots[:, :, None] - roots[:, None]) ** 2).sum(-1)
    ends = np.divmod(lengths.reshape(len(cells), -1).argmax(-1), cells.shape[1])
    indices = np.arange(len(cells))
    halves = np.stack([cells, cells])
    for half, end in zip(halves, ends, strict=True):
        half[indices, end] = (cells[indices, ends[0]] + cells[indices, ends[1]]) / 2
    return halves.reshape(-1, *cells.shape[1:])


def _enumerate_count_vectors(m: int, n_types: int) -> Floats:
    cuts = list(itertools.combinations_with_replacement(range(m + 1), n_types - 1))
    return np.diff(np.array(cuts, dtype=np.float64), prepend=0, append=m)


def _compute_log_sum(logs: Floats) -> Floats:
    max_logs = logs.max(-1)
    # Raising negligible terms is safe, and avoids the slow path of exp for underflow.
    total: Floats = max_logs + np.log(np.exp(np.maximum(logs - max_logs[:, None], -100)).sum(-1))
    return total


def _compute_tolerance(d: Floats) -> Floats:
    return _D_TOLERANCE * np.maximum(abs(d), 1)
