"""The held-out candidate, its decision rule, and the options that tighten a posterior."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn
from torch.nn import functional
from torch_cases import SHORT_TRAINING, FunctionModel, build_mlp, make_blobs

import riskcert as rc
from riskcert.sampling.seeds import SeedStream
from riskcert.torch import Posterior, Training, calibrate_prior_scale, fit, load, set_principal_axes
from riskcert.torch.noise import NoiseKey
from riskcert.torch.sampling import Sampler

COSTS = np.array([[0, 1], [10, 0]])


@pytest.mark.parametrize("only", [None, ["error"]])
@pytest.mark.parametrize(("row_count", "gap"), [(40, 9), (400, 9), (400, 1), (400, 0)])
def test_default_is_within_3_percent_of_held_out_bound(row_count, gap, only):
    x, y = make_blobs(row_count, gap=gap)
    result = fit(nn.Linear(3, 2), (x, y), only=only, labels=[0, 1], training=SHORT_TRAINING)
    rows = result.split.certifying
    held_out = rc.certify(y[rows], result.predict(x[rows]), labels=[0, 1], only=only).error().upper
    assert result.kind == "prior-mean"
    assert "prior-mean" in repr(result)
    assert result.prior_certificate.error().upper == pytest.approx(held_out)
    assert held_out < result.certificate.error().upper <= 1.03 * held_out
    assert result.certificate.delta == 0.05
    assert any("model is the prior's mean" in s for s in result.certificate.assumptions)


def test_posterior_is_returned_when_prior_is_poor():
    training = Training(prior_epochs=0, epochs=30)
    result = fit(
        nn.Linear(3, 2), make_blobs(3000, gap=2), prior_fraction=0.01, training=training, seed=1
    )
    assert result.kind == "single-draw"
    assert result.certificate.spec.delta_share == 1 / 32
    assert result.certificate.error().upper < 0.6 * result.prior_certificate.error().upper


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({"stochastic": True, "slack": 0.1}, "stochastic"),
        ({"held_out_candidate": False}, "single-draw"),
        ({"prior_fraction": 0}, "single-draw"),
    ],
)
def test_posterior_has_whole_delta_without_held_out_candidate(options, kind):
    result = fit(build_mlp(), make_blobs(100), training=SHORT_TRAINING, **options)
    assert (result.kind, result.certificate.spec.delta_share) == (kind, 1)


def train_logistic(model, x, y):
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    for _ in range(80):
        optimizer.zero_grad()
        functional.cross_entropy(model(x), y).backward()
        optimizer.step()


def test_decision_rule_of_custom_prior_is_near_bayes_risk():
    x, y = make_blobs(4000)
    training = Training(train_prior=train_logistic, epochs=0)
    result = fit(nn.Linear(3, 2), (x, y), COSTS, training=training)
    threshold = -math.log(10) / 2
    bayes_risk = (10 * stats.norm.cdf(threshold - 1) + stats.norm.sf(threshold + 1)) / 2
    rows, risk = result.split.certifying, result.certificate.risk()
    assert (result.kind, result.certificate.spec.delta_share) == ("prior-mean", 15 / 16)
    assert risk.estimate == pytest.approx(COSTS[y[rows], result.predict(x[rows])].mean())
    assert risk.estimate == pytest.approx(bayes_risk, abs=0.05)  # 0.38; the argmax costs 0.87
    assert any("train_prior" in sentence for sentence in result.certificate.assumptions)


@dataclass
class LogitsOutput:
    logits: torch.Tensor


@pytest.mark.parametrize("output_count", [1, 2])
@pytest.mark.parametrize("wrap", [torch.clone, torch.squeeze, LogitsOutput])
def test_argmax_of_model_is_certified_prediction(wrap, output_count):
    model = FunctionModel(
        lambda m, x: wrap(m.layer(x)), layer=nn.Linear(3, output_count, bias=False)
    )
    nn.init.zeros_(model.layer.weight).data[-1, 0] = 2
    x, y = make_blobs(600)
    options = {"prior_fraction": 0, "pretrained": True, "training": Training(epochs=0)}
    result = fit(model, (x, y), COSTS, **options)
    assert result.rule
    for predictor in (result, load(model, result.to_bytes())):
        returned = predictor.model(torch.tensor(x).float())
        outputs = getattr(returned, "logits", returned).reshape(600, -1)
        predicted = (outputs.argmax(1) if output_count == 2 else outputs[:, 0] > 0).long().numpy()
        assert np.array_equal(np.bincount(2 * y + predicted), result.certificate.counts.ravel())
        assert np.array_equal(predictor.readout(outputs), predicted)
        for row_count in (1, 2, 600):
            assert np.array_equal(predictor.predict(x[:row_count]), predicted[:row_count])


def test_rule_selected_on_certifying_examples_is_paid_for():
    model = nn.Linear(3, 1)
    model.load_state_dict({"weight": torch.tensor([[2.0, 0, 0]]), "bias": torch.zeros(1)})
    options = {"prior_fraction": 0, "pretrained": True, "training": Training(epochs=0)}
    result = fit(model, make_blobs(3000), COSTS, **options)
    spec = result.certificate.spec
    assert (result.kind, spec.delta_share, spec.candidates) == ("prior-mean", 1 / 32, 16)
    assert result.certificate.risk().upper < 0.6 * result.prior_certificate.risk().upper


@pytest.mark.parametrize("regression", [False, True])
def test_train_prior_receives_only_prior_rows_once(regression, tmp_path):
    x, y = make_blobs(100)
    calls = []

    def train_prior(model, inputs, targets):
        calls.append((inputs, targets))
        nn.init.constant_(model.weight, len(calls))

    y, types = (50 + 9 * x[:, 0], rc.Bands([1])) if regression else (np.array(["a", "b"])[y], None)
    options = {"types": types, "training": Training(train_prior=train_prior, epochs=1)}
    first, resumed = (
        fit(nn.Linear(3, 1), (x, y), checkpoint=tmp_path, **options) for _ in range(2)
    )
    ((inputs, targets),), rows = calls, first.split.prior
    np.testing.assert_allclose(inputs, x[rows], rtol=1e-6)
    np.testing.assert_allclose(
        targets, stats.zscore(y[rows]) if regression else y[rows] == "b", atol=1e-6
    )
    assert first.posterior.model.weight.eq(1).all()
    assert resumed.fingerprint == first.fingerprint


def test_train_prior_must_not_return_another_model():
    with pytest.raises(rc.InputError, match="in place"):
        fit(build_mlp(), make_blobs(40), training=Training(train_prior=lambda *_: build_mlp()))


def test_calibrated_noise_moves_outputs_by_one_percent():
    model, x = build_mlp(), torch.randn(300, 3)
    calibrate_prior_scale(posterior := Posterior(model), x.numpy())
    with torch.no_grad():
        ratio = (posterior(x) - model(x)).std() / model(x).var(0).mean().sqrt()
    assert ratio == pytest.approx(0.01, rel=0.2)


def test_calibration_is_refused_once_posterior_may_have_seen_certifying_examples():
    x = torch.randn(50, 3)
    trained, rotated = (Posterior(build_mlp(), scale_per="weight") for _ in range(2))
    nn.init.ones_(trained.shift[0])
    set_principal_axes(rotated, x)
    for posterior in (trained, rotated):
        with pytest.raises(rc.InputError, match="before set_principal_axes and before training"):
            calibrate_prior_scale(posterior, x)


@pytest.fixture
def correlated():
    """A correlated posterior, and each weight row's distribution under it and under the prior."""
    posterior = Posterior(nn.Linear(3, 2, bias=False).double(), 0.5, scale_per="weight")
    set_principal_axes(posterior, torch.randn(50, 3) @ torch.randn(3, 3))
    shift, log_scale = (
        nn.init.normal_(p[0]).detach() for p in (posterior.shift, posterior.log_scale)
    )
    axes, prior_mean = posterior.get_axes()["weight"], posterior.model.weight
    covariance = axes * (0.5 * log_scale.exp()[:, None]) ** 2 @ axes.T
    normal = torch.distributions.MultivariateNormal
    q = normal(prior_mean + 0.5 * shift @ axes.T, covariance)
    return posterior, q, normal(prior_mean, 0.25 * torch.eye(3).double())


def test_correlated_divergences_match_multivariate_normal(correlated):
    posterior, q, p = correlated
    kl = torch.distributions.kl_divergence(q, p).sum().item()
    assert kl <= posterior.compute_certified_kl() < kl + 1e-8
    draw = posterior.sample_draw(NoiseKey(0))
    weight = posterior.build_model(draw).weight
    log_ratio = (q.log_prob(weight) - p.log_prob(weight)).sum().item()
    assert log_ratio <= posterior.compute_certified_log_ratio(draw) < log_ratio + 1e-8


@pytest.mark.parametrize("method", ["local", "vectorized"])
def test_correlated_outputs_have_posterior_distribution(correlated, method):
    posterior, q, _ = correlated
    example = torch.randn(3).double()
    inputs = example.expand(3000, 3) if method == "local" else example.expand(3000, 1, 3)
    sampler = Sampler(posterior, inputs, SeedStream(0))
    deviation = (q.covariance_matrix @ example @ example).sqrt()
    standardized = (sampler(inputs) - q.mean @ example) / deviation
    assert sampler.method == method
    assert stats.kstest(standardized.ravel(), "norm").pvalue > 1e-3


def test_correlated_posterior_is_tighter_on_correlated_features():
    x, y = make_blobs(2000, width=40, gap=2)
    x[:, 4:] /= 30
    x = x @ stats.ortho_group.rvs(40, random_state=0)
    options = {"prior_fraction": 0, "stochastic": True, "slack": 0.005, "only": ["error"]}
    diagonal, correlated = (
        fit(nn.Linear(40, 1), (x, y), training=Training(correlated=value, epochs=25), **options)
        for value in (False, True)
    )
    assert correlated.certificate.error().upper < 0.97 * diagonal.certificate.error().upper


def test_shared_grid_step_is_paid_for_once():
    model = nn.Sequential(*(nn.Linear(2, 2) for _ in range(50)))
    separate = Posterior(model, learn_prior_scale=True)
    shared = Posterior(model, learn_prior_scale=True, shared_grid_step=True)
    for posterior, step_count in ((separate, 50), (shared, 1)):
        nn.init.constant_(posterior.grid_position, 3)
        expected = math.log(8) + step_count * math.log(57)
        assert list(posterior.grid_steps.values()) == [3] * 50
        assert posterior.compute_certified_kl() == pytest.approx(expected)
        assert posterior.compute_penalized_kl().item() == pytest.approx(expected)
