"""The largest mean loss inside a kl ball (Adams et al., Definition 10 and Proposition 11).

    sup { l.v : kl(u||v) <= c }  =  inf over nu > max l of  nu - exp(sum_j u_j ln(nu - l_j) - c)

Every nu on the right gives an upper bound, so the search for nu decides only how tight the answer
is. Its soundness rests on `_evaluate_dual` alone.

Losses are held as `gaps`, (max l - l) / (max l - min l), and nu as `offset`, which is
(nu - max l) / (max l - min l).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from riskcert.errors import InputError, NumericalError
from riskcert.numerics.arrays import (
    Array,
    Floats,
    as_constants,
    as_float64,
    as_tensor_if_given,
    get_namespace,
)
from riskcert.numerics.inverse_root import (
    MAX_ITERATIONS,
    MAX_LOG_OFFSET,
    MIN_LOG_OFFSET,
    find_roots,
    find_scalar_root,
)
from riskcert.numerics.rounding import EPS

_MAX_RADIUS = 1e3  # exp(-c) is already zero in float64
_MAX_LOSS = 1e150
_SUM_BLOCK_SIZE = 1024
_CHUNK_SIZE = 1 << 16


class _Problem(NamedTuple):
    u: Array
    c: Array
    gaps: Array
    max_loss: Array
    loss_range: Array
    total: Array  # of u, before normalization


class WitnessedBound(NamedTuple):
    """An upper bound, and the dual variables from which a checker recomputes it."""

    value: Floats
    nu: Floats
    inner_nu: Floats | None = None


def kl_inverse(u: Any, c: Any, loss: Any) -> Array:
    """The largest mean loss of any distribution `v` with `kl(u||v) <= c`, rounded up.

    `u` and `loss` hold one entry per error type along their last axis; leading axes broadcast with
    `c`. `u` is renormalised and may hold zeros. Given any tensor, the result is a float64 tensor
    that is differentiable in all three arguments. The smallest mean loss is
    `-kl_inverse(u, c, -loss)`.
    """
    problem = _build_problem(u, c, loss)
    offset = _solve_offset(problem)
    logs = _compute_logs(problem, offset)
    mean_log = _sum_blockwise(problem.u * logs)
    value = as_tensor_if_given(_evaluate_dual_at_mean_log(problem, offset, mean_log), u, c, loss)
    if not any(map(_needs_gradient, (u, c, loss))):
        return value

    # By the envelope theorem, the supremum's gradient is the dual's at a fixed offset.
    by_c = problem.loss_range * offset * get_namespace(offset).exp(mean_log - problem.c)
    terms = []
    if _needs_gradient(u):
        by_u = by_c[..., None] * (mean_log[..., None] - logs) / problem.total[..., None]
        terms.append(_linearize(u, by_u))
    if _needs_gradient(c):
        terms.append(_linearize(c[..., None], by_c[..., None]))
    if _needs_gradient(loss):
        terms.append(_linearize(loss, _compute_maximizer(problem, offset)))
    # The linear form supplies the gradient. Its own value is replaced, which needs no graph node.
    linear_form: Array = sum(terms[1:], terms[0])
    linear_form.data = value
    return linear_form


def worst_case(u: Any, c: Any, loss: Any) -> Array:
    """The distribution at which `kl_inverse(u, c, loss)` is reached (Proposition 11).

    Where the costliest type was never observed, it may still receive mass.
    """
    problem = _build_problem(u, c, loss)
    return as_tensor_if_given(_compute_maximizer(problem, _solve_offset(problem)), u, c, loss)


def solve_inverse(u: Any, c: Any, loss: Any) -> WitnessedBound:
    """`kl_inverse` of NumPy arrays, with its nu."""
    problem = _build_problem(u, c, loss)
    offset = _solve_offset(problem)
    return WitnessedBound(_evaluate_dual(problem, offset), _compute_nu(problem, offset))


def solve_nested_inverse(tally: Any, sampling_radius: Any, c: Any, loss: Any) -> WitnessedBound:
    """`kl_inverse(u, c, loss)` at the worst `u` with `kl(tally||u) <= sampling_radius`.

    For a given nu the dual is linear in `u` inside its exponential, so the worst `u` is itself a
    `kl_inverse`. Alternating between `u` and nu usually converges in a few iterations; where it
    oscillates, bisection takes over. Every iterate is a valid bound.
    """
    outer = _build_problem(tally, c, loss)
    t = np.log(_solve_offset(outer._replace(u=worst_case(tally, sampling_radius, loss))))
    low, high, last_step = (
        np.full_like(t, x) for x in (MIN_LOG_OFFSET - 1, MAX_LOG_OFFSET + 1, np.inf)
    )
    iterates = []
    for _ in range(MAX_ITERATIONS):
        nu = _compute_nu(outer, np.exp(t))
        offset = (nu - outer.max_loss) / outer.loss_range
        inner = _build_problem(tally, sampling_radius, -np.log1p(outer.gaps / offset[..., None]))
        inner_offset = _solve_offset(inner)
        value = _evaluate_dual_at_mean_log(outer, offset, -_evaluate_dual(inner, inner_offset))
        iterates.append((value, nu, _compute_nu(inner, inner_offset)))

        worst = outer._replace(u=_compute_maximizer(inner, inner_offset))
        best_offset = _solve_offset(worst)
        step = np.log(best_offset) - t
        low, high = np.where(step > 0, t, low), np.where(step > 0, high, t)
        is_converged = (value - _evaluate_dual(worst, best_offset) <= 1e-10 * outer.loss_range) | (
            high - low < 1e-6
        )
        if is_converged.all():
            break
        is_contracting = (low < t + step) & (t + step < high) & (2 * abs(step) < last_step)
        t = np.where(is_converged, t, np.where(is_contracting, t + step, (low + high) / 2))
        last_step = abs(step)
    history = np.array(iterates)
    best = np.argmin(history[:, :1], axis=0, keepdims=True)
    return WitnessedBound(*np.take_along_axis(history, best, axis=0)[0])


def _build_problem(u: Any, c: Any, loss: Any) -> _Problem:
    u, c, loss = as_constants(u=u, c=c, loss=loss)
    if u.ndim == 0 or loss.ndim == 0 or not 0 < u.shape[-1] == loss.shape[-1]:
        raise InputError(
            "u and loss need one entry per error type along their last axis, "
            f"but their shapes are {tuple(u.shape)} and {tuple(loss.shape)}."
        )
    if u.ndim == loss.ndim == 1 and c.ndim == 0 and isinstance(u, np.ndarray):
        # Comparisons of scalars cost a fraction of those of arrays, and NaN fails each of them.
        total, c, max_loss, min_loss = _sum_blockwise(u), c[()], loss.max(), loss.min()
        is_bounded = min_loss >= -_MAX_LOSS and max_loss <= _MAX_LOSS
        if not (is_bounded and u.min() >= 0 and 0 < total < math.inf and c >= 0):
            _validate_arguments(u, c, loss)
        loss_range = max(max_loss - min_loss, np.float64(1 / _MAX_LOSS))
        gaps, c = (max_loss - loss) / loss_range, min(c, np.float64(_MAX_RADIUS))
        return _Problem(u / total, c, gaps, max_loss, loss_range, total)

    _validate_arguments(u, c, loss)
    xp, total = get_namespace(u), _sum_blockwise(u)
    max_loss = xp.max(loss, axis=-1)
    loss_range = (max_loss - xp.min(loss, axis=-1)).clip(min=1 / _MAX_LOSS)
    gaps = (max_loss[..., None] - loss) / loss_range[..., None]
    return _Problem(
        u / total[..., None], c.clip(max=_MAX_RADIUS), gaps, max_loss, loss_range, total
    )


def _validate_arguments(u: Array, c: Array, loss: Array) -> None:
    as_float64(u=u, c=c, loss=loss)  # refuses NaN
    try:
        np.broadcast_shapes(u.shape[:-1], c.shape, loss.shape[:-1])
    except ValueError as error:
        raise InputError(f"The leading axes of u, c and loss do not match: {error}") from error
    total = _sum_blockwise(u)
    if (u < 0).any() or not ((total > 0) & (total < math.inf)).all():
        raise InputError("u must be finite, with no negative entry and a positive sum.")
    if (c < 0).any():
        raise InputError("The radius c must not be negative.")
    if (abs(loss) > _MAX_LOSS).any():
        raise InputError(f"Every loss must be finite, and at most {_MAX_LOSS} in magnitude.")


def _sum_blockwise(terms: Array) -> Array:
    """A sum over the last axis whose rounding error is bounded in whatever order it is taken."""
    blocked_size = terms.shape[-1] // _SUM_BLOCK_SIZE * _SUM_BLOCK_SIZE
    if not blocked_size:
        return terms.sum(-1)
    blocks = terms[..., :blocked_size].reshape(
        *terms.shape[:-1], blocked_size // _SUM_BLOCK_SIZE, _SUM_BLOCK_SIZE
    )
    return blocks.sum(-1).sum(-1) + terms[..., blocked_size:].sum(-1)


def _evaluate_dual(problem: _Problem, offset: Array) -> Array:
    return _evaluate_dual_at_mean_log(
        problem, offset, _sum_blockwise(problem.u * _compute_logs(problem, offset))
    )


def _compute_logs(problem: _Problem, offset: Array) -> Array:
    return get_namespace(offset).log1p(problem.gaps / offset[..., None])


def _evaluate_dual_at_mean_log(problem: _Problem, offset: Array, mean_log: Array) -> Array:
    xp = get_namespace(offset)
    deficit = offset * xp.expm1(mean_log - problem.c)

    # Two sums of non-negative terms, by `_sum_blockwise`, and a handful of operations on each term.
    type_count = problem.u.shape[-1]
    exponent_error = (min(type_count, _SUM_BLOCK_SIZE) + type_count // _SUM_BLOCK_SIZE + 12) * (
        abs(mean_log) + problem.c
    )
    deficit_error = EPS * ((deficit + offset) * exponent_error + 8 * abs(deficit))
    margin = problem.loss_range * deficit_error + 4 * EPS * abs(problem.max_loss)

    value = problem.max_loss - problem.loss_range * deficit + margin
    is_scalar = isinstance(value, float)
    if not (math.isfinite(value) if is_scalar else xp.isfinite(value).all()):
        raise NumericalError("The kl inverse overflowed.")
    if is_scalar:
        return min(value, problem.max_loss)
    return xp.where(value < problem.max_loss, value, problem.max_loss)


def _compute_nu(problem: _Problem, offset: Floats) -> Floats:
    nu: Floats = np.nextafter(problem.max_loss + offset * problem.loss_range, np.inf)
    return nu


def _needs_gradient(value: Any) -> bool:
    return getattr(value, "requires_grad", False)


def _linearize(tensor: Array, gradient: Array) -> Array:
    """The inner product of `tensor` and the constant `gradient`, over the last axis."""
    if not get_namespace(gradient).isfinite(gradient).all():
        raise NumericalError("The gradient of the kl inverse overflowed.")
    tensor, gradient = tensor.double(), as_tensor_if_given(gradient, tensor)
    return tensor.dot(gradient) if gradient.ndim == 1 else (tensor * gradient).sum(-1)


def _compute_maximizer(problem: _Problem, offset: Array) -> Array:
    """The worst distribution, which is also the gradient in the losses."""
    xp = get_namespace(offset)
    multiplier = xp.exp(_sum_blockwise(problem.u * _compute_logs(problem, offset)) - problem.c)
    observed = multiplier[..., None] * problem.u / (1 + problem.gaps / offset[..., None])
    remaining_mass = (1 - _sum_blockwise(observed)).clip(min=0.0) * (
        offset < math.exp(MIN_LOG_OFFSET + 1)
    )
    is_costliest = xp.astype(problem.gaps == 0, xp.float64)
    v = observed + is_costliest * (remaining_mass / _sum_blockwise(is_costliest))[..., None]
    # With equal losses every distribution is a maximizer, so return u.
    v = xp.where(xp.all(problem.gaps == 0, axis=-1)[..., None], problem.u, v)
    return v / _sum_blockwise(v)[..., None]


def _solve_offset(problem: _Problem) -> Array:
    u, gaps, c = problem.u, problem.gaps, problem.c
    if u.ndim == gaps.ndim == 1 and isinstance(c, float):
        return np.exp(find_scalar_root(u, gaps, float(c)))
    xp = get_namespace(u)
    batch = np.broadcast_shapes(u.shape[:-1], c.shape, gaps.shape[:-1])
    type_count = u.shape[-1]
    u, gaps = (_broadcast(a, (*batch, type_count)).reshape(-1, type_count) for a in (u, gaps))
    c = _broadcast(c, batch).reshape(-1)
    log_offset = xp.empty_like(c)
    rows = max(1, _CHUNK_SIZE // type_count if xp is np else len(c))
    with np.errstate(all="ignore"):  # a non-finite Newton step falls back to bisection
        for start in range(0, len(c), rows):
            chunk = slice(start, start + rows)
            log_offset[chunk] = find_roots(u[chunk], gaps[chunk], c[chunk])
    return xp.exp(log_offset).reshape(batch)


def _broadcast(array: Array, shape: tuple[int, ...]) -> Array:
    return array if array.shape == shape else get_namespace(array).broadcast_to(array, shape)
