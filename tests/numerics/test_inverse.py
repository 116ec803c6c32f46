import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numerics.exact import mp, proposition_11
from scipy import optimize, special

import riskcert as rc
from riskcert.numerics.inverse import solve_inverse, solve_nested_inverse

REFERENCE = [
    ([0.98, 0.01, 0.01], 0.01, [0, 1, 3], "0.1044699749870582833424"),
    ([0.9, 0.09, 0.01], 0.0029957322735539907, [0, 0.1, 1], "0.02887595264509335726822"),
    ([0.9, 0.1, 0], 0.01, [0, 1, 3], "0.1478708719063099588367"),
    ([0.9, 0.1, 0], 0.0001, [0, 1, 1.5], "0.1042959254620911108424"),
    ([1, 0, 0], 0.003, [0, 1, 3], "0.00898651348988107215059"),
    ([0, 0, 1], 0.5, [0, 1, 3], "3"),
    ([0.25] * 4, 1e-14, [0, 1, 2, 3], "1.500000158113883008419"),
    ([0.25] * 4, 40, [0, 1, 2, 3], "3"),
    ([0.5, 0.25, 0.25], 0.02, [-5, 0, 2], "-1.382192829203350308683"),
    ([0.5, 0.5], 0, [0, 1], "0.5"),
    ([0.75, 0.25], 0.1, [2, 2], "2"),
    ([1 - 2**-40, 2**-40], 1e-06, [0, 1e9], "1000.013060907971611497"),
    ([2**-18, 1 - 2**-18], 0.001, [0, 1], "1"),
]

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
radii = st.floats(-12, 2).map(lambda power: 10**power)
weights = st.one_of(st.just(0.0), st.floats(0.01, 1), st.floats(-20, 0).map(lambda p: 10**p))
costs = st.one_of(st.integers(0, 3).map(float), st.floats(-1e6, 1e6).map(lambda x: round(x, 9)))


@st.composite
def problems(draw):
    type_count = draw(st.integers(2, 6))
    size = {"min_size": type_count, "max_size": type_count}
    u = draw(st.lists(weights, **size).filter(any))
    loss = draw(st.lists(costs, **size).filter(lambda loss: len(set(loss)) > 1))
    return u, draw(radii), loss


def make_batch(problem_count, type_count):
    """Skewed frequencies, a third of them zero, with radii over the whole range."""
    rng = np.random.default_rng(type_count)
    u = rng.random((problem_count, type_count)) ** 8 * (
        rng.random((problem_count, type_count)) > 0.3
    )
    u[:, 0] += 1e-9
    u /= u.sum(-1, keepdims=True)
    return u, 10 ** rng.uniform(-12, 2, problem_count), rng.normal(size=u.shape)


def assert_just_above(value, expected, loss):
    largest = np.abs(loss).max()
    assert -1e-40 * largest <= mp.mpf(float(value)) - expected <= 1e-9 * largest


def evaluate_dual(u, c, loss, nu):
    logs = mp.fsum(x * mp.log(mp.mpf(nu) - cost) for x, cost in zip(u, loss, strict=True))
    return nu - mp.exp(logs / mp.fsum(u) - c)


@pytest.mark.parametrize(("u", "c", "loss", "upper"), REFERENCE)
def test_reference_values(u, c, loss, upper):
    assert_just_above(rc.kl_inverse(u, c, loss), mp.mpf(upper), loss)
    tensor = torch.tensor(u, dtype=torch.float64)
    assert_just_above(rc.kl_inverse(tensor, c, loss), mp.mpf(upper), loss)


@given(problems())
def test_value_is_tight_upper_bound(problem):
    assert_just_above(rc.kl_inverse(*problem), proposition_11(*problem)[0], problem[2])


@pytest.mark.parametrize("type_count", [2, 3, 20, 2000])
def test_worst_case_is_feasible_and_attains_bound(type_count):
    u, c, loss = make_batch(100_000 // type_count, type_count)
    v = rc.worst_case(u, c, loss)
    assert (v >= 0).all()
    np.testing.assert_allclose(v.sum(-1), 1, rtol=1e-13)
    assert (special.rel_entr(u, v).sum(-1) <= c * (1 + 1e-6) + 1e-13).all()
    np.testing.assert_allclose((v * loss).sum(-1), rc.kl_inverse(u, c, loss), rtol=0, atol=1e-9)


@pytest.mark.parametrize("c", [1e-12, 1e-3, 100])
@pytest.mark.parametrize("costliest_weight", [0, 1])
def test_a_million_types(c, costliest_weight):
    # Types of equal loss can be merged, which leaves a problem that mpmath can solve.
    rng = np.random.default_rng(0)
    losses, group = np.array([0, 0.1, 1, 7]), rng.integers(4, size=10**6)
    counts = rng.integers(50, size=10**6) * np.array([1000, 30, 1, costliest_weight])[group]
    expected = proposition_11(np.bincount(group, counts).tolist(), c, losses.tolist())[0]
    assert_just_above(rc.kl_inverse(counts, c, losses[group]), expected, losses)


def test_float32_frequencies_are_renormalised_in_float64():
    u = np.array([0.6, 0.3, 0.1], dtype=np.float32)
    expected = proposition_11(u.tolist(), 1e-6, [0, 1, 3])[0]
    for frequencies in (u, torch.from_numpy(u)):
        assert_just_above(rc.kl_inverse(frequencies, 1e-6, [0, 1, 3]), expected, [3])


@pytest.mark.parametrize("risk", [1, 0.999995])
def test_a_risk_near_one_gives_one(risk):
    assert 1 - 1e-12 < rc.kl_inverse([1 - risk, risk], 0.001, [0, 1]) <= 1


def test_extreme_radii():
    assert_just_above(rc.kl_inverse([3, 1, 0], 0, [-1, 1, 9]), -0.5, [9])
    assert rc.kl_inverse([3, 1, 0], math.inf, [-1, 1, 9]) == 9


def test_an_unobserved_costliest_type_receives_mass():
    v = rc.worst_case([1, 0, 0], 0.003, [0, 1, 3])
    np.testing.assert_allclose(v, [math.exp(-0.003), 0, -math.expm1(-0.003)], atol=1e-12)


@pytest.mark.parametrize("type_count", [1, 2, 5, 300])
def test_single_problem_matches_batch(type_count):
    u, c, loss = make_batch(300, type_count)
    c[:4] = 0, 5e-324, 1e-300, math.inf
    actual = list(map(rc.kl_inverse, u, c, loss))
    np.testing.assert_allclose(actual, rc.kl_inverse(u, c, loss), rtol=0, atol=1e-11)


@needs_cuda
def test_small_cuda_problem_keeps_device_and_gradient():
    tensors = [torch.tensor([0.9, 0.1], device=d, requires_grad=True) for d in ("cpu", "cuda")]
    values = [rc.kl_inverse(tensor, 0.01, [0, 1]) for tensor in tensors]
    torch.autograd.backward(values)
    assert values[1].is_cuda
    assert values[0].item() == values[1].item()
    assert torch.equal(tensors[0].grad, tensors[1].grad.cpu())


def test_leading_axes_broadcast():
    u, c, loss = make_batch(4, 3)
    table = rc.kl_inverse(u[:, None, None], c[:2, None], loss[:3])
    assert table.shape == (4, 2, 3)
    for i, j, k in np.ndindex(table.shape):
        assert table[i, j, k] == pytest.approx(rc.kl_inverse(u[i], c[j], loss[k]), abs=1e-12)
    assert rc.kl_inverse(u[:0], 0.1, loss[0]).shape == (0,)


@pytest.mark.parametrize("device", ["cpu", "as if cuda", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("type_count", [2, 50, 3000])
def test_tensors_agree_with_arrays(device, type_count, monkeypatch):
    monkeypatch.setattr("riskcert.numerics.arrays.MAX_HOST_COPY_SIZE", 0)
    if device == "as if cuda":  # the solver then works in torch, not NumPy
        monkeypatch.setattr(torch.Tensor, "is_cpu", False)
        device = "cpu"
    arrays = make_batch(200, type_count)
    tensors = [torch.tensor(array, device=device, requires_grad=True) for array in arrays]
    value = rc.kl_inverse(*tensors)
    assert (value.device.type, value.dtype) == (device, torch.float64)
    np.testing.assert_allclose(value.detach().cpu(), rc.kl_inverse(*arrays), rtol=0, atol=1e-11)
    np.testing.assert_allclose(rc.worst_case(*tensors).cpu(), rc.worst_case(*arrays), atol=1e-8)
    value.sum().backward()
    assert all(tensor.grad.isfinite().all() for tensor in tensors)


@given(problems())
def test_torch_solver_gives_tight_upper_bound(problem):
    u, c, loss = problem
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.Tensor, "is_cpu", False)
        patch.setattr("riskcert.numerics.arrays.MAX_HOST_COPY_SIZE", 0)
        value = rc.kl_inverse(torch.tensor(u, dtype=torch.float64), c, loss)
    assert_just_above(value.item(), proposition_11(*problem)[0], loss)


@pytest.mark.parametrize("c", [1e-6, 0.01, 2.0])
def test_proposition_11(c):
    u, loss = [0.5, 0.25, 0.125, 0.125], [0.0, 1.0, 0.5, 3.0]
    _, v, lam = proposition_11(u, c, loss)
    v, lam = np.array(v, dtype=float), -float(lam)  # the paper's lambda is negative
    np.testing.assert_allclose(rc.worst_case(u, c, loss), v, rtol=1e-8)

    tensors = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in (u, c, loss)]
    by_u, by_c, by_loss = torch.autograd.grad(rc.kl_inverse(*tensors), tensors)
    printed = lam * (1 + np.log(u / v))
    np.testing.assert_allclose(by_u, printed - printed @ u, rtol=1e-6)  # equal on the simplex
    np.testing.assert_allclose(by_c, -lam, rtol=1e-7)
    np.testing.assert_allclose(by_loss, v, rtol=1e-7)


def test_gradients_match_finite_differences():
    rng = np.random.default_rng(1)
    arrays = rng.random((3, 4)) + 0.05, np.array([1e-3, 0.05, 1.0]), rng.normal(size=4)
    assert torch.autograd.gradcheck(
        rc.kl_inverse, [torch.tensor(array, requires_grad=True) for array in arrays]
    )


def test_requires_grad_does_not_change_value():
    u, c, loss = [3.0, 0.0, 1.0], [0.0, 0.1, np.inf], [0.0, 2.0, 1.0]
    tensors = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in (u, c, loss)]
    assert rc.kl_inverse(*tensors).tolist() == rc.kl_inverse(u, c, loss).tolist()
    with np.errstate(over="ignore"), pytest.raises(rc.NumericalError, match="gradient"):
        rc.kl_inverse(tensors[0] * 1e-300, 0.1, [0, 1e100, 2e100])


@given(problems())
def test_the_witness_confirms_the_value(problem):
    value, nu, _ = solve_inverse(*problem)
    loss = problem[2]
    assert value == rc.kl_inverse(*problem)
    assert nu > max(loss)
    assert_just_above(value, min(max(loss), evaluate_dual(*problem, float(nu))), loss)


@given(problems(), radii)
def test_the_nested_witness_confirms_the_value(problem, sampling_radius):
    tally, c, loss = problem
    value, nu, inner_nu = map(float, solve_nested_inverse(tally, sampling_radius, c, loss))
    offset = mp.mpf(nu) - max(loss)
    inner_loss = [-mp.log((mp.mpf(nu) - cost) / offset) for cost in loss]
    inner = min(0, evaluate_dual(tally, sampling_radius, inner_loss, inner_nu))
    assert_just_above(value, min(max(loss), nu - offset * mp.exp(-c - inner)), loss)


@pytest.mark.parametrize("type_count", [2, 3, 30])
def test_nested_inverse_is_reached_by_a_pair_of_distributions(type_count):
    tally, c, loss = make_batch(300, type_count)
    sampling_radius = 10 ** np.random.default_rng(0).uniform(-7, 0, len(c))
    value, nu, _ = solve_nested_inverse(tally, sampling_radius, c, loss)
    u = rc.worst_case(tally, sampling_radius, -np.log(nu[:, None] - loss))
    attained = rc.kl_inverse(u, c, loss)
    assert (attained <= value + 1e-9).all()
    np.testing.assert_allclose(value, attained, rtol=0, atol=1e-8)


def test_nested_inverse_against_a_general_solver():
    tally, loss = np.array([0.8, 0.15, 0.05]), np.array([0, 1, 3])
    solution = optimize.minimize(
        lambda x: -x[3:] @ loss,
        np.tile(tally, 2),
        bounds=[(1e-9, 1)] * 6,
        constraints=[
            {"type": "eq", "fun": lambda x: x.reshape(2, 3).sum(1) - 1},
            {"type": "ineq", "fun": lambda x: 0.01 - special.rel_entr(tally, x[:3]).sum()},
            {"type": "ineq", "fun": lambda x: 0.05 - special.rel_entr(x[:3], x[3:]).sum()},
        ],
        tol=1e-12,
    )
    assert solve_nested_inverse(tally, 0.01, 0.05, loss).value == pytest.approx(
        -solution.fun, abs=1e-7
    )


@pytest.mark.parametrize(
    ("u", "c", "loss", "message"),
    [
        ([math.nan, 1], 0.1, [0, 1], "u contains NaN"),
        ([1, 1], math.nan, [0, 1], "c contains NaN"),
        ([1, 1], 0.1, torch.tensor([0, math.nan]), "loss contains NaN"),
        ([1, 1], 0.1, [0, math.inf], "must be finite"),
        ([1, math.inf], 0.1, [0, 1], "must be finite"),
        ([0, 0], 0.1, [0, 1], "positive sum"),
        ([2, -1], 0.1, [0, 1], "no negative entry"),
        ([1, 1], -0.1, [0, 1], "must not be negative"),
        ([1, 1], 0.1, [0, 1, 2], "one entry per error type"),
        (0.5, 0.1, 1, "one entry per error type"),
        ([[1, 1]] * 2, [0.1] * 3, [0, 1], "do not match"),
        ([1j, 1], 0.1, [0, 1], "real numbers"),
        ([[1, 1], [1]], 0.1, [0, 1], "rows of equal length"),
    ],
)
def test_bad_arguments(u, c, loss, message):
    with pytest.raises(rc.InputError, match=message):
        rc.kl_inverse(u, c, loss)
