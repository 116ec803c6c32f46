"""The kl inverse, beside a root finder and a convex solver."""

from collections.abc import Iterator

import cvxpy
import numpy as np
import torch
from scipy.optimize import brentq
from timing import Row, time_side_by_side

import riskcert as rc


def solve_with_brentq(u, c, loss):
    """Proposition 11, which needs every type to have been seen."""

    def evaluate_phi(nu):
        return np.log(u @ (1 / (nu - loss))) + u @ np.log(nu - loss) - c

    weights = u / (brentq(evaluate_phi, loss.max() + 1e-14, 1e6) - loss)
    return weights @ loss / weights.sum()


def time_batch() -> Row:
    rng = np.random.default_rng(0)
    u, loss = rng.dirichlet(np.full(10, 3), 100_000), rng.random((100_000, 10))
    c = 10 ** rng.uniform(-4, -1, 100_000)

    def run_loop():
        return list(map(solve_with_brentq, u[:5000], c, loss))

    np.testing.assert_allclose(rc.kl_inverse(u, c, loss)[:5000], run_loop(), rtol=1e-6)
    seconds, baseline_seconds = time_side_by_side(lambda: rc.kl_inverse(u, c, loss), run_loop)
    return Row(
        "100,000 inverses, 10 types",
        seconds,
        "`brentq` in a loop",
        baseline_seconds * 20,
        "5,000 timed",
    )


def time_single_inverse(type_count: int) -> Row:
    rng = np.random.default_rng(type_count)
    u, loss = rng.dirichlet(np.full(type_count, 3)), rng.random(type_count)
    tensor = torch.tensor(u, requires_grad=True)

    def solve_with_gradient():
        value = rc.kl_inverse(tensor, 0.01, loss)
        return value, torch.autograd.grad(value, tensor)

    def solve_with_cvxpy():
        v = cvxpy.Variable(type_count)
        ball = [cvxpy.sum(cvxpy.rel_entr(u, v)) <= 0.01, cvxpy.sum(v) == 1]
        return cvxpy.Problem(cvxpy.Maximize(loss @ v), ball).solve()

    np.testing.assert_allclose(solve_with_gradient()[0].item(), solve_with_cvxpy(), rtol=1e-4)
    job = f"One inverse with its gradient, {type_count} types"
    seconds, baseline_seconds = time_side_by_side(
        solve_with_gradient, solve_with_cvxpy, repeats=30, calls=10
    )
    return Row(job, seconds, "CVXPY", baseline_seconds)


def generate_rows() -> Iterator[Row]:
    yield time_batch()
    yield from map(time_single_inverse, (3, 100))
