"""The intervals hold the truth, and nothing from the certifying examples reaches the prior."""

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.preprocessing import StandardScaler
from torch import nn
from torch_cases import MINIMAL_TRAINING, SHORT_TRAINING, build_mlp, contains_value, make_blobs

from riskcert import Bands
from riskcert.torch import FromPrior, Training, fit

COSTS = np.array([[0, 1], [5, 0]])


def compute_true_cells(weight, bias):
    """The exact confusion probabilities on `blobs` of linear models, averaged over the models."""
    lead = np.outer(weight[:, 0], [-1, 1]) + bias[:, None]
    positive_rate = stats.norm.cdf(lead / np.linalg.norm(weight, axis=1, keepdims=True)).mean(0)
    return np.stack([1 - positive_rate, positive_rate], 1) / 2


@pytest.mark.parametrize("stochastic", [False, True])
@pytest.mark.parametrize("prior_fraction", [0, 0.5])
@pytest.mark.parametrize("seed", [0, 1])
def test_intervals_contain_the_true_risk(stochastic, prior_fraction, seed):
    options = {"stochastic": stochastic, "prior_fraction": prior_fraction, "slack": 0.01}
    training = Training(prior_epochs=20, epochs=8)
    result = fit(
        nn.Linear(3, 1), make_blobs(1500, seed), COSTS, seed=seed, training=training, **options
    )
    if stochastic:
        gaussians = result.posterior.compute_gaussians()
        weight, bias = (
            torch.distributions.Normal(g.mean, g.scale).sample([20000]) for g in gaussians.values()
        )
    else:
        weight, bias = result.model.weight, result.model.bias
    cells = compute_true_cells(weight.reshape(-1, 3).numpy(), bias.ravel().numpy())

    certificate = result.certificate
    assert contains_value(certificate.error(), 1 - cells.trace())
    assert contains_value(certificate.risk(COSTS), (cells * COSTS).sum())
    assert contains_value(certificate.risk(COSTS.T), (cells * COSTS.T).sum())
    assert contains_value(certificate.recall(1), 2 * cells[1, 1])
    assert contains_value(certificate.precision(1), cells[1, 1] / cells[:, 1].sum())
    assert certificate.error().upper < 0.45
    x, y = make_blobs(40000, 99)
    assert np.mean(result.predict(x, seed=0) != y) == pytest.approx(1 - cells.trace(), abs=0.01)


@pytest.mark.parametrize("stochastic", [False, True])
@pytest.mark.parametrize("prior_fraction", [0, 0.5])
def test_random_labels_give_interval_containing_chance_level(stochastic, prior_fraction):
    x, y = make_blobs(200, width=60, gap=0)
    training = Training(prior_epochs=60, epochs=100, weight_decay=0)
    options = {"stochastic": stochastic, "prior_fraction": prior_fraction, "slack": 0.02}
    result = fit(build_mlp(60, 32), (x, y), seed=0, training=training, **options)
    assert contains_value(result.certificate.error(), 0.5)
    if prior_fraction:
        rows = result.split.prior
        assert np.mean(result.predict(x[rows]) != y[rows]) < 0.1  # it can memorise


def test_trained_model_is_reinitialized_unless_pretrained():
    x, y = make_blobs(60, width=60, gap=0)
    interpolator = nn.Linear(60, 1, bias=False)
    interpolator.weight.data[0] = torch.tensor(np.linalg.solve(x, 2.0 * y - 1))
    original = interpolator.weight.clone()
    options = {"seed": 0, "training": Training(prior_epochs=0, epochs=0, prior_scale=1e-6)}

    fresh = fit(interpolator, (x, y), **options).certificate
    assert contains_value(fresh.error(), 0.5)
    assert any("fresh weights" in sentence for sentence in fresh.assumptions)
    assert torch.equal(interpolator.weight, original)
    asserted = fit(interpolator, (x, y), pretrained=True, **options).certificate
    assert asserted.error().estimate == 0
    assert any("user asserted" in sentence for sentence in asserted.assumptions)


@pytest.mark.parametrize(("fraction", "m"), [(0, 301), (0.5, 151), (0.7, 91)])
def test_counts_match_predict_on_certifying_rows(fraction, m):
    x, y = make_blobs(301)
    result = fit(
        build_mlp(),
        (x, y),
        prior_fraction=fraction,
        training=SHORT_TRAINING,
        held_out_candidate=False,
    )
    rows = result.split.certifying
    assert result.certificate.m == len(rows) == m
    assert sorted([*result.split.prior, *rows]) == list(range(301))
    expected = np.bincount(2 * y[rows] + result.predict(x[rows]), minlength=4).reshape(2, 2)
    assert np.array_equal(result.certificate.counts, expected)
    assert result.certificate.evidence.source.log_ratio == result.log_ratio

    prior = result.posterior.model(torch.tensor(x[rows]).float()).argmax(1).numpy()
    assert result.prior_certificate.error().estimate == pytest.approx(np.mean(prior != y[rows]))


@pytest.mark.parametrize("regression", [False, True])
def test_prior_and_split_are_independent_of_certifying_examples(regression):
    def run(x, y):
        outputs = 1 if regression else 2
        return fit(
            FromPrior(
                lambda X, y: nn.Sequential(nn.BatchNorm1d(X.shape[1]), build_mlp(3, 8, outputs))
            ),
            (x, y),
            types=FromPrior(lambda X, y: Bands([y.std()])) if regression else None,
            preprocess=lambda X, y: StandardScaler().fit(X).transform,
            training=Training(prior_epochs=5, epochs=20, random="1.2"),
            held_out_candidate=False,
            seed=4,
        )

    x, y = make_blobs(120)
    first = run(x, y)
    rows = first.split.certifying
    x[rows], y[rows] = 3 * x[rows] + 1, 1
    second = run(x, y)

    assert np.array_equal(rows, second.split.certifying)
    assert first.readout == second.readout
    assert first.certificate.spec.space.names == second.certificate.spec.space.names
    assert np.array_equal(first.transform(x), second.transform(x))
    assert torch.equal(first.posterior.base_scale, second.posterior.base_scale)
    prior = first.posterior.model.state_dict()
    torch.testing.assert_close(second.posterior.model.state_dict(), prior, rtol=0, atol=0)
    changed = {name for name, t in second.model.state_dict().items() if not t.equal(prior[name])}
    assert changed == {"1.2.weight", "1.2.bias"}


def test_label_absent_from_prior_rows_adds_assumption():
    x, y = make_blobs(40)
    names = np.array(["no", "yes"])[y]

    def has_label_assumption(y, **options):
        certificate = fit(
            build_mlp(), (x, y), seed=0, training=MINIMAL_TRAINING, **options
        ).certificate
        return any("error too" in sentence for sentence in certificate.assumptions)

    assert has_label_assumption(names, prior_fraction=0)
    assert not has_label_assumption(names, prior_fraction=0, labels=["no", "yes"])
    assert not has_label_assumption(y, prior_fraction=0)
    assert not has_label_assumption(names)


def test_seed_repeats_run_and_preserves_global_generator():
    data, model = make_blobs(60), build_mlp()
    state = torch.get_rng_state()
    first, other = (fit(model, data, seed=None, training=MINIMAL_TRAINING) for _ in range(2))
    assert torch.equal(state, torch.get_rng_state())
    assert not np.array_equal(first.split.prior, other.split.prior)
    assert (
        fit(build_mlp(), data, seed=first.seed, training=MINIMAL_TRAINING).fingerprint
        == first.fingerprint
    )
    assert len({fit(model, data, training=MINIMAL_TRAINING).fingerprint for _ in range(2)}) == 1


def test_candidates_share_delta_and_best_is_returned():
    data, settings = make_blobs(400), [Training(prior_epochs=0, epochs=0), SHORT_TRAINING]
    constant_model = nn.Sequential(nn.Linear(3, 1), nn.Threshold(1e9, 0.0), nn.Linear(1, 2))
    result = fit([constant_model, build_mlp()], data, seed=0, training=settings)
    assert result.candidate == 3
    assert result.certificate.error().estimate < 0.25
    assert result.certificate.spec.candidates == 4
    assert (
        fit(build_mlp(), data, candidates=9, training=MINIMAL_TRAINING).certificate.spec.candidates
        == 9
    )


@pytest.mark.parametrize("held_out_candidate", [True, False])
def test_units_are_split_whole_and_m_counts_units(held_out_candidate):
    (x, y), units = make_blobs(600), np.arange(600) % 200
    options = {"held_out_candidate": held_out_candidate, "training": SHORT_TRAINING}
    result = fit(build_mlp(), (x, y), units=units, **options)
    prior, rows = result.split.prior, result.split.certifying
    assert np.bincount(units[prior]).tolist().count(3) == 100
    assert set(units[rows]) == set(range(200)) - set(units[prior])
    assert len(rows) == (300 if held_out_candidate else 100)
    assert result.certificate.m == result.prior_certificate.m == 100
    error = np.mean(result.predict(x[rows]) != y[rows])
    assert result.certificate.error().estimate == pytest.approx(error, abs=1e-3)


@pytest.mark.parametrize("stochastic", [False, True])
def test_near_copies_within_units_do_not_certify_below_chance(stochastic):
    (x, y), units = make_blobs(80, width=40, gap=0), np.arange(1200) % 80
    x = x[units] + np.random.default_rng(0).normal(size=(1200, 40)) / 100
    options = {"stochastic": stochastic, "slack": 0.05, "training": SHORT_TRAINING}
    result = fit(build_mlp(40), (x, y[units]), units=units, **options)
    assert contains_value(result.certificate.error(), 0.5)
