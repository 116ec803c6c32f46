"""Coverage of `fit` and `certify`, on distributions whose true risk is known exactly."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

import riskcert as rc
from riskcert.sampling.split import UnitPermutation
from riskcert.torch import Posterior, Training, certify, fit, preactivations

from . import truth
from .enumeration import compute_max_misses, is_missed

DELTA, RUNS = 0.05, 5
COSTS = np.array([[0, 1], [4, 0]])
SHORT_TRAINING = Training(prior_epochs=25, epochs=15, batch_size=256, prior_learning_rate=0.03)


def assert_covers(certificates, truths):
    wrong = [
        is_missed([certificate], {query: np.reshape(value, 1) for query, value in metrics.items()})
        for certificate, metrics in zip(certificates, truths, strict=True)
    ]
    assert np.sum(wrong) <= compute_max_misses(len(wrong), DELTA)


def make_random_labels(seed, n=200):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, 100)), rng.integers(2, size=n)


def build_network():
    return nn.Sequential(nn.Linear(100, 16), nn.ReLU(), nn.Linear(16, 2))


@pytest.mark.parametrize(
    ("prior_fraction", "predictor"),
    [(0.5, {}), (0, {}), (0.5, {"stochastic": True}), (0, {"stochastic": True, "soft": True})],
)
def test_coverage_with_random_labels(prior_fraction, predictor):
    """Whatever is learnt, the true error is a half."""
    settings = {
        "only": ["error"],
        "training": SHORT_TRAINING,
        "slack": 0.03,
        "delta": DELTA,
    } | predictor
    certificates = [
        fit(
            build_network(),
            make_random_labels(seed),
            None,
            None,
            prior_fraction,
            seed=seed,
            **settings,
        ).certificate
        for seed in range(RUNS)
    ]
    assert_covers(certificates, [{("error",): 0.5}] * RUNS)


POPULATION = np.random.default_rng(0).normal(size=(300, 8))
POSITIVE_PROBABILITY = stats.norm.cdf(2 * POPULATION[:, 0] - POPULATION[:, 1] - 1)


def compute_positive_probability(result):
    """For a linear model, whose score under the posterior is Gaussian."""
    if result.model is not None:
        return result.predict(POPULATION)
    weight, bias = (
        [part.detach().double().numpy() for part in (gaussian.mean, gaussian.scale)]
        for gaussian in result.posterior.compute_gaussians().values()
    )
    variance = (POPULATION**2 * weight[1] ** 2).sum(1) + bias[1] ** 2
    return stats.norm.cdf((POPULATION @ weight[0][0] + bias[0]) / np.sqrt(variance))


@pytest.mark.parametrize("stochastic", [False, True])
def test_coverage_with_learnable_labels(stochastic):
    certificates, truths = [], []
    for seed in range(RUNS):
        rng = np.random.default_rng(seed)
        rows = rng.integers(len(POPULATION), size=1000)
        data = POPULATION[rows], (rng.random(len(rows)) < POSITIVE_PROBABILITY[rows]).astype(int)
        training = Training(prior_epochs=30, epochs=8, batch_size=256)
        result = fit(
            nn.Linear(8, 1), data, COSTS, None, 0.3, False, stochastic, DELTA, seed,
            training=training, slack=0.01, assume_independent=True,
        )  # fmt: skip
        true, predicted = (
            np.array([1 - p, p])
            for p in (POSITIVE_PROBABILITY, compute_positive_probability(result))
        )
        certificates.append(result.certificate)
        truths.append(truth.compute_class_truths(true @ predicted.T / len(POPULATION), COSTS))
    assert max(certificate.risk().upper for certificate in certificates) < 0.6  # guessing: 0.66
    assert_covers(certificates, truths)


def test_coverage_for_regression():
    certificates, truths, edges = [], [], [0.5, 1.0, 2.0]
    signal = POPULATION[:, 0] * 3 + 10
    for seed in range(RUNS):
        rng = np.random.default_rng(seed)
        rows = rng.integers(len(POPULATION), size=500)
        data = POPULATION[rows], signal[rows] + rng.normal(size=len(rows))
        result = fit(
            nn.Linear(8, 1), data, types=rc.Bands(edges), seed=seed, training=SHORT_TRAINING
        )
        error = stats.norm(result.predict(POPULATION) - signal)
        certificates.append(result.certificate)
        truths.append({("exceedance", e): np.mean(error.sf(e) + error.cdf(-e)) for e in edges})
    assert_covers(certificates, truths)


def fit_linear(X, y, prior_fraction):
    model = nn.Linear(X.shape[1], 2).double()
    return fit(model, (X, y), prior_fraction=prior_fraction, seed=0, training=SHORT_TRAINING)


def test_prior_examples_are_not_counted():
    X, y = make_random_labels(0)
    result = fit_linear(X, y, 0.5)
    rows, posterior = result.split.certifying, result.posterior
    assert sorted([*rows, *result.split.prior]) == list(range(len(y)))
    recount = np.bincount(2 * y[rows] + result.predict(X[rows])).reshape(2, 2)
    assert result.certificate.m == len(rows)
    assert (result.certificate.counts == recount).all()

    X[rows], y[rows] = 3 * X[rows] + 1, 1 - y[rows]
    other = fit_linear(X, y, 0.5).posterior
    assert torch.equal(other.base_scale, posterior.base_scale)
    assert all(map(torch.equal, other.model.parameters(), posterior.model.parameters()))


def test_divergences_match_actual_weights_plus_grid_penalty():
    X = np.random.default_rng(0).normal(size=(1000, 3))
    result = fit_linear(X, (X[:, 0] > 0).astype(int), 0)
    posterior = result.posterior
    (step,) = posterior.grid_steps.values()
    log_ratio = kl = -math.log(1 / 8 / 57 if step else 7 / 8)
    for base, (name, gaussian) in zip(
        posterior.base_scale, posterior.compute_gaussians().items(), strict=True
    ):
        q = torch.distributions.Normal(gaussian.mean, gaussian.scale)
        p = torch.distributions.Normal(posterior.model.get_parameter(name), base * 2 ** (step / 2))
        drawn = result.model.get_parameter(name)
        log_ratio += (q.log_prob(drawn) - p.log_prob(drawn)).sum().item()
        kl += torch.distributions.kl_divergence(q, p).sum().item()
    assert step != 0
    assert kl > 8
    assert result.kl == pytest.approx(kl)
    assert result.certificate.evidence.source.log_ratio == pytest.approx(log_ratio)


class Twice(nn.Linear):
    def forward(self, x):
        return super().forward(super().forward(x))


def test_coverage_with_reused_weight():
    """w(wx) has the sign of x for every w. With a separate w for each use it would be a coin."""
    layer = Twice(1, 1, bias=False)
    nn.init.zeros_(layer.weight)
    X = np.random.default_rng(0).normal(size=(500, 1))
    posterior, data = Posterior(layer, 1.0), (X, (X[:, 0] < 0).astype(int))
    certificates = [
        certify(posterior, data, stochastic=True, seed=seed, slack=0.03).certificate
        for seed in range(RUNS)
    ]
    assert_covers(certificates, [{("error",): 1.0}] * RUNS)


def test_best_of_many_draws_pays_for_selection():
    """On 30 random labels, the best of 300 draws has an error near 0.25 by chance alone."""
    posterior = Posterior(nn.Linear(100, 2), 100.0)
    certificates = [
        certify(
            posterior, make_random_labels(seed, 30), only=["error"], delta=0.4, draws=300, seed=seed
        ).certificate
        for seed in range(3)
    ]
    assert max(certificate.error().estimate for certificate in certificates) < 0.31
    assert min(certificate.error().upper for certificate in certificates) > 0.5


def expect_coverage_failure():
    return pytest.raises(AssertionError, match="assert")


def test_sabotage_unpaid_draw_selection(monkeypatch):
    monkeypatch.setattr("riskcert.torch.evaluation.replace", lambda value, **_: value)
    with expect_coverage_failure():
        test_best_of_many_draws_pays_for_selection()


def test_sabotage_certifying_on_prior_examples(monkeypatch):
    split_at = UnitPermutation.split_at

    def split_with_overlap(permutation, fraction):
        return replace(
            split_at(permutation, fraction), certifying=np.arange(len(permutation.ranks))
        )

    monkeypatch.setattr(UnitPermutation, "split_at", split_with_overlap)
    with expect_coverage_failure():
        test_coverage_with_random_labels(0.5, {})


def test_sabotage_local_reparameterization_of_reused_weight(monkeypatch):
    run_traced = preactivations._run_traced
    monkeypatch.setattr(
        preactivations, "_run_traced", lambda *args: run_traced(*args)._replace(ineligible=set())
    )
    with expect_coverage_failure():
        test_coverage_with_reused_weight()
