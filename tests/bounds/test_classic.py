import math
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numerics.exact import binary_inverse, mp
from scipy import stats

import riskcert as rc
from riskcert import bounds

NAMED = ["maurer", "seeger", "langford_seeger", "mcallester", "mcallester_fast"]
PAC_BAYES = [*NAMED, "langford_seeger_one_sided", "catoni"]
# fmt: off
REFERENCE = {
    (0.022, 30, 30000, 0.025): [0.0303873792458668, 0.0308985003179542, 0.0309761684861185,
                                0.0492923887571506, 0.033075728824686],
    (0, 0, 2, 0.05): [0.867042602576375, 0.870900555126419, 0.9875, 1, 1],
    (0, 5, 1000, 0.05): [0.0120693313163029, 0.0147939649587373, 0.0154910076118562,
                         0.0883522692976138, 0.0312244939601523],
    (0.25, 100, 500, 0.01): [0.574285103197811, 0.577903956612258, 0.579261345793306,
                             0.584269948187828, 1],
}
# fmt: on

risks = st.floats(0, 1)
kls = st.floats(0, 1e4)
sizes = st.floats(0.31, 12).map(lambda power: int(10**power))
deltas = st.floats(-30, -0.01).map(lambda power: 10**power)


@pytest.mark.parametrize("arguments", REFERENCE)
def test_bounds_match_reference_values(arguments):
    for name, expected in zip(NAMED, REFERENCE[arguments], strict=True):
        value = getattr(bounds, name)(*arguments)
        assert isinstance(value, float)
        assert expected <= value <= min(1, expected + 1e-12), name


@given(risks, kls, sizes, deltas)
def test_bounds_are_never_below_high_precision_formulas(risk, kl, m, delta):
    r, nats = mp.mpf(risk), kl - mp.log(delta)
    c = (nats + mp.log(2 * m)) / (m - 1)
    exact = {
        "maurer": binary_inverse(r, (nats + mp.log(2 * mp.sqrt(m))) / m),
        "seeger": binary_inverse(r, (nats + mp.log(m + 1)) / m),
        "langford_seeger": binary_inverse(r, c),
        "langford_seeger_one_sided": binary_inverse(r, (nats + mp.log(m)) / (m - 1)),
        "mcallester": r + mp.sqrt(c / 2),
        "mcallester_fast": r + mp.sqrt(2 * r * c) + 2 * c,
        "catoni": min(mp.expm1(-C * r - (nats + mp.log(2)) / m) / mp.expm1(-C) for C in (0.125, 3)),
        "chernoff": binary_inverse(r, -mp.log(delta) / m),
        "hoeffding": r + mp.sqrt(-mp.log(delta) / (2 * m)),
    }
    actual = {name: getattr(bounds, name)(risk, kl, m, delta) for name in PAC_BAYES}
    actual["catoni"] = bounds.catoni(risk, kl, m, delta, C=[0.125, 3])
    actual["chernoff"] = bounds.chernoff(risk, m, delta)
    actual["hoeffding"] = bounds.hoeffding(risk, m, delta)
    for name, value in actual.items():
        assert 0 <= value - min(exact[name], 1) < 1e-12, name


@given(risks, kls, sizes, deltas)
def test_bounds_satisfy_known_orderings(risk, kl, m, delta):
    values = {name: getattr(bounds, name)(risk, kl, m, delta) for name in PAC_BAYES}
    values |= {name: getattr(bounds, name)(risk, m, delta) for name in ("chernoff", "hoeffding")}
    for tighter, looser in [
        ("maurer", "seeger"),
        ("maurer", "langford_seeger_one_sided"),
        ("seeger", "langford_seeger"),
        ("langford_seeger_one_sided", "langford_seeger"),
        ("langford_seeger", "mcallester"),
        ("langford_seeger", "mcallester_fast"),
        ("chernoff", "hoeffding"),
        *[("chernoff", name) for name in PAC_BAYES],
    ]:
        assert risk <= values[tighter] <= values[looser] + 1e-12, (tighter, looser)


@pytest.mark.parametrize("name", PAC_BAYES)
def test_bounds_are_monotone_in_each_argument(name):
    bound, steps = getattr(bounds, name), np.linspace(0, 1, 41)
    for increasing in (
        bound(steps, 3, 200, 0.05),
        bound(0.1, 500 * steps, 200, 0.05),
        bound(0.1, 3, 2 ** np.arange(30, 2, -1), 0.05),
        bound(0.1, 3, 200, 0.5 * 1e-9**steps),
    ):
        assert (np.diff(increasing) >= -1e-14).all()
        assert increasing[0] < increasing[-1] <= 1


@pytest.mark.parametrize("m", [2, 7, 60])
@pytest.mark.parametrize("name", [*PAC_BAYES, "chernoff", "hoeffding"])
def test_exact_failure_rate_for_a_fixed_model(name, m):
    counts = np.arange(m + 1)
    kl = [0.0] if name in PAC_BAYES else []
    limits = getattr(bounds, name)(counts / m, *kl, m, 0.2)
    # The chance of failing peaks where the truth is just above one of the limits.
    for truth in np.nextafter(limits[limits < 1], 1):
        assert stats.binom.pmf(counts, m, truth)[limits < truth].sum() <= 0.2


def test_catoni_divides_delta_over_its_grid():
    grid = [0.25, 0.5, 1, 2]
    single_bounds = [bounds.catoni(0.1, 20, 1000, 0.05 / 4, C=C) for C in grid]
    assert bounds.catoni(0.1, 20, 1000, 0.05, C=grid) == pytest.approx(
        min(single_bounds), abs=1e-14
    )


def test_catoni_at_the_best_rate_is_the_kl_inverse_with_no_constant():
    p = float(binary_inverse(0.1, (20 + math.log(20)) / 1000))
    best = math.log(p * 0.9 / (0.1 * (1 - p)))
    assert bounds.catoni(0.1, 20, 1000, C=best) == pytest.approx(p, abs=1e-13)


@pytest.mark.parametrize("m", [100, 30_000, 10**9])
def test_catoni_default_grid_is_within_ten_percent_of_maurer(m):
    risk = np.array([0, 0.001, 0.05, 0.5])
    slack = bounds.catoni(risk, 10, m) - risk
    assert (slack < 1.1 * (bounds.maurer(risk, 10, m) - risk)).all()


@pytest.mark.parametrize("name", PAC_BAYES)
def test_tensors_match_arrays_and_finite_differences(name):
    bound = getattr(bounds, name)
    risk = torch.tensor([[0.02], [0.3]], dtype=torch.float64, requires_grad=True)
    kl = torch.tensor([0.5, 10, 40], dtype=torch.float64, requires_grad=True)
    expected = bound([[0.02], [0.3]], [0.5, 10, 40], 1000)
    assert expected.shape == (2, 3)
    np.testing.assert_allclose(bound(risk, kl, 1000).detach(), expected, rtol=1e-13)
    assert torch.autograd.gradcheck(lambda r, k: bound(r, k, 1000), (risk, kl))


@pytest.mark.parametrize("name", PAC_BAYES)
def test_gradients_are_finite_at_boundaries(name):
    risk = torch.tensor([0.0, 0.0, 0.2, 1.0, 0.0], requires_grad=True)
    kl = torch.tensor([0.0, 5.0, 0.0, 0.0, math.inf], requires_grad=True)
    value = getattr(bounds, name)(risk, kl, 1000)
    value.sum().backward()
    assert value.dtype == torch.float64
    assert value[3:].tolist() == [1, 1]
    for gradient in (risk.grad, kl.grad):
        assert (gradient.abs() < 100).all()
        assert (gradient[:3] > 0).all()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("name", PAC_BAYES)
def test_cuda_results_match_cpu(name):
    bound = getattr(bounds, name)
    risk = torch.tensor([0.0, 0.25], device="cuda", requires_grad=True)
    value = bound(risk, 5.0, 1000)
    value.sum().backward()
    assert value.is_cuda
    assert risk.grad.isfinite().all()
    np.testing.assert_allclose(value.detach().cpu(), bound([0, 0.25], 5, 1000), rtol=1e-12)


def test_rounding_error_outside_range_is_clamped():
    assert bounds.maurer(-1e-8, -1e-8, 100) == bounds.maurer(0, 0, 100)
    assert bounds.maurer(1 + 1e-7, 0, 100) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((5, 1, 100), "between 0 and 1"),
        ((-0.1, 1, 100), "between 0 and 1"),
        ((math.nan, 1, 100), "risk contains NaN"),
        ((0.1, math.nan, 100), "kl contains NaN"),
        ((0.1, -1, 100), "must not be negative"),
        ((0.1, 1, 0), "m must be a whole number"),
        ((0.1, 1, 99.5), "m must be a whole number"),
        ((0.1, 1, [100, -1]), "m must be a whole number"),
        ((0.1, 1, 100, 0), "delta"),
        ((0.1, 1, 100, 95), "use 0.05"),
        (([0.1, 0.2], [1, 2, 3], 100), "do not match"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    for name in PAC_BAYES:
        with pytest.raises(rc.InputError, match=message):
            getattr(bounds, name)(*arguments)


@pytest.mark.parametrize("name", PAC_BAYES)
def test_sample_size_one_is_bounded_or_rejected(name):
    if name in ("maurer", "seeger", "catoni"):
        assert 0.95 <= getattr(bounds, name)(0, 0, 1) <= 1
    else:
        with pytest.raises(rc.InputError, match="from 2"):
            getattr(bounds, name)(0, 0, 1)


@pytest.mark.parametrize("C", [0, -1, [], [1, math.nan], math.inf, np.arange(1, 2000)])
def test_invalid_catoni_rates_are_rejected(C):
    with pytest.raises(rc.InputError, match="C must be a positive number"):
        bounds.catoni(0.1, 1, 100, C=C)


def test_bounds_import_neither_torch_nor_scikit_learn():
    script = (
        "import sys, riskcert as rc; rc.bounds.maurer(0.1, 1, 100);"
        "assert not {'torch', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
