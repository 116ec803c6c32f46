"""Each allowance in the margin proof, on a model where leaving it out would show."""

import math

import numpy as np
import pytest
from sklearn.neural_network import MLPClassifier

from riskcert.bounds import margin

ONES = np.ones(1000, int)


@pytest.mark.parametrize(("last", "kappa"), [([[3.0]], 1), ([[0.0], [3.0]], math.sqrt(2))])
def test_network_margin_loss_includes_noise_shift(last, kappa):
    X, sigma = np.linspace(0.001, 1, 1000)[:, None], 0.01
    first, second = (
        sigma * (math.sqrt(outputs) + math.sqrt(2) + math.sqrt(2 * math.log(4)))
        for outputs in (1, len(last))
    )
    hidden = first * math.sqrt(2)
    shift = 3 * hidden + second * math.hypot(2 + hidden, 1)
    result = margin([([[2.0]], None), (last, None)], X, ONES, norm=1, gammas=1, sigmas=sigma)
    assert 0 <= result.margin_loss - (0.5 + kappa * shift >= 6 * X).mean() < 1e-12


def test_hidden_margin_below_float32_precision_is_ignored():
    X, weight = np.ones((1000, 2)), np.array([[2.0**30 + 1, -(2.0**30)]])
    assert (X @ weight.T == 1).all()
    assert (X.astype(np.float32) @ weight.T.astype(np.float32) == 0).all()
    model, prior = ([(weight, None), ([[last]], None)] for last in (1, 1 + 1e-12))
    grids = {"gammas": 0.5, "sigmas": 1e-12}
    assert margin(model, X, ONES, norm=2, prior=prior, **grids).error == 1
    model[0] = prior[0] = ([[2.0, -1.0]], None)
    assert margin(model, X, ONES, norm=2, prior=prior, **grids).error < 0.01


def test_linear_bound_covers_float32_errors_on_new_inputs():
    """The sample's margins are wide, but rounding can overturn a new margin larger than gamma."""
    X, sigma = np.tile([1.0, 0.0], (1000, 1)), 30
    model, prior = ([([[2.0**30 + extra, -(2.0**30)]], None)] for extra in (1, 0))
    result = margin(model, X, ONES, norm=2, prior=prior, gammas=1, sigmas=sigma)
    assert result.margin_loss == 0
    assert result.error == 1


def test_linear_margin_loss_includes_rounding_error():
    """The margin is 4096, and rounding may move it by 1098. Here the threshold is 0.39 gamma."""
    model, prior = ([([[2.0**30 + extra, -(2.0**30)]], None)] for extra in (4096, 4095))
    for gamma, loss in (9000, 1), (7000, 0):
        result = margin(
            model, np.ones((1000, 2)), ONES, norm=2, prior=prior, gammas=gamma, sigmas=9
        )
        assert result.margin_loss == pytest.approx(loss, abs=1e-6)


def test_mlp_scores_that_round_to_a_tie_are_ignored():
    def build_mlp(last):
        model = MLPClassifier([1]).partial_fit([[0.0], [1.0]], [0, 1], classes=[0, 1])
        model.coefs_ = [np.float32([[1]]), np.float32([[last]])]
        model.intercepts_ = [np.float32([0]), np.float32([0])]
        return model

    X, model = np.ones((1000, 1), np.float32), build_mlp(1e-8)
    assert (model.predict(X) == 0).all()  # although every score is positive
    result = margin(model, X, ONES, norm=1, prior=build_mlp(0.99e-8), gammas=8e-9, sigmas=1e-10)
    assert result.error == 1
