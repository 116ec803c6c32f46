import itertools
import math

import mpmath
import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn
from torch_cases import ARCHITECTURES, build_mlp, build_tied, make_inputs

from riskcert import InputError, NumericalError
from riskcert.torch import Posterior, divergence
from riskcert.torch.noise import NoiseKey


def build_perturbed_posterior(model, **options):
    posterior = Posterior(model, **options)
    with torch.no_grad():
        for tensor in (*posterior.shift, *posterior.log_scale):
            tensor.normal_(0, 0.5)
    return posterior


def test_kl_is_a_sum_over_weights():
    posterior = Posterior(nn.Linear(100, 1, bias=False), 0.25)
    assert posterior.compute_certified_kl() == 0
    nn.init.ones_(posterior.shift[0])
    assert posterior.kl().dtype == torch.float64
    assert posterior.kl().item() == 50
    assert 50 <= posterior.compute_certified_kl() < 50 + 1e-9


@pytest.mark.parametrize("scale_per", ["layer", "weight"])
def test_kl_and_its_gradient_match_torch_distributions(scale_per):
    posterior = build_perturbed_posterior(
        build_mlp().double(), prior_scale=0.3, scale_per=scale_per
    )
    normal = torch.distributions.Normal
    expected = sum(
        torch.distributions.kl_divergence(
            normal(gaussian.mean, gaussian.scale), normal(posterior.model.get_parameter(name), 0.3)
        ).sum()
        for name, gaussian in posterior.compute_gaussians().items()
    )
    assert posterior.compute_certified_kl() == pytest.approx(expected.item(), rel=1e-6)
    learnt = [*posterior.shift, *posterior.log_scale]
    gradients = torch.autograd.grad(posterior.kl(), learnt)
    torch.testing.assert_close(gradients, torch.autograd.grad(expected, learnt))


@pytest.mark.parametrize("size", [1e-9, 1e-3, 3.0])
def test_divergences_are_never_below_the_truth(size):
    shift, log_scale, noise = np.random.default_rng(1).normal(size=(3, 1500)) * [
        [size],
        [size],
        [1],
    ]
    draw = shift + np.exp(log_scale) * noise
    with mpmath.workdps(50):
        rows = [list(map(mpmath.mpf, row)) for row in zip(shift, log_scale, draw, strict=True)]
        kl = mpmath.fsum((s * s + mpmath.exp(2 * r) - 1) / 2 - r for s, r, _ in rows)
        ratio = mpmath.fsum(z * z / 2 - ((z - s) / mpmath.exp(r)) ** 2 / 2 - r for s, r, z in rows)
        assert kl <= divergence.compute_kl([(shift, log_scale)]) <= kl + 1e-8 * (1 + kl)
        actual = divergence.compute_log_ratio([(shift, log_scale, draw)])
        assert ratio <= actual <= ratio + 1e-8 * (1 + abs(ratio))


def test_log_ratio_is_that_of_the_drawn_model():
    posterior = build_perturbed_posterior(build_mlp().double(), prior_scale=0.3)
    draw = posterior.sample_draw(NoiseKey(3))
    model, expected = posterior.build_model(draw), 0.0
    for name, gaussian in posterior.compute_gaussians().items():
        mean, scale = gaussian.mean, gaussian.scale
        weight, prior = model.get_parameter(name), posterior.model.get_parameter(name)
        expected += stats.norm.logpdf(weight, mean.detach(), scale.detach()).sum()
        expected -= stats.norm.logpdf(weight, prior, 0.3).sum()
    assert posterior.compute_certified_log_ratio(draw) == pytest.approx(expected)


def test_the_draw_follows_the_posterior():
    posterior = build_perturbed_posterior(nn.Linear(100, 50, bias=False), scale_per="weight")
    gaussian = posterior.compute_gaussians()["weight"]
    mean, scale = gaussian.mean, gaussian.scale
    noise = (posterior.build_model(posterior.sample_draw(NoiseKey(0))).weight - mean) / scale
    assert stats.kstest(noise.detach().ravel(), "norm").pvalue > 1e-3


@pytest.mark.parametrize("layers", [1, 2])
def test_grid_weights_sum_to_at_most_one(layers):
    points = itertools.product(range(-28, 29), repeat=layers)
    assert 0.99 < math.fsum(math.exp(-divergence.compute_grid_penalty(p)) for p in points) <= 1


def test_learnt_prior_scale_is_rounded_to_grid_and_penalized():
    posterior = Posterior(build_mlp(), 0.5, learn_prior_scale=True)
    assert posterior.compute_certified_kl() == pytest.approx(math.log(8 / 7))
    posterior.grid_position.data = torch.tensor([2.3, -99.0])
    assert posterior.grid_steps == {"0": 2, "2": -28}
    scales = [gaussian.scale.item() for gaussian in posterior.compute_gaussians().values()]
    assert scales == pytest.approx([1.0, 1.0, 2**-15, 2**-15])
    assert posterior.compute_certified_kl() == pytest.approx(math.log(8 * 57**2))


def test_kl_matches_sampled_weights_between_grid_points():
    posterior = build_perturbed_posterior(
        nn.Linear(3, 2, bias=False), prior_scale=0.5, learn_prior_scale=True
    )
    means = []
    for position, prior_scale in ((0.4999, 0.5), (0.5001, 0.5**0.5)):
        posterior.grid_position.data.fill_(position)
        gaussian = posterior.compute_gaussians()["weight"]
        actual = torch.distributions.Normal(gaussian.mean, gaussian.scale)
        prior = torch.distributions.Normal(posterior.model.weight, prior_scale)
        expected = torch.distributions.kl_divergence(actual, prior).sum().item()
        assert posterior.compute_certified_kl() - posterior.penalty == pytest.approx(
            expected, rel=1e-5
        )
        assert posterior.kl().item() == pytest.approx(expected, rel=1e-5)
        torch.testing.assert_close(posterior.build_model().weight, actual.mean)
        means.append(actual.mean)
    torch.testing.assert_close(*means, rtol=0, atol=1e-3)


def test_fixed_prior_scale_ignores_grid_position():
    posterior = Posterior(build_mlp(), 0.5)
    posterior.grid_position.data.fill_(4)
    assert [g.scale.item() for g in posterior.compute_gaussians().values()] == pytest.approx(
        [0.5] * 4
    )


@pytest.mark.parametrize("build", ARCHITECTURES)
def test_zero_noise_reproduces_model_outputs(build):
    model, x = build().eval(), make_inputs(build, 5)
    posterior = Posterior(model, 1e-12).train()
    torch.testing.assert_close(posterior(x), model(x))
    torch.testing.assert_close(posterior.build_model()(x), model(x))
    assert all(weight.requires_grad for weight in model.parameters())


@pytest.mark.parametrize("build", ARCHITECTURES)
def test_gradients_reach_the_posterior_and_not_the_prior(build):
    posterior = Posterior(build())
    posterior(make_inputs(build, 6)).square().sum().backward()
    assert all(t.grad.abs().sum() > 0 for t in (*posterior.shift, *posterior.log_scale))
    assert all(weight.grad is None for weight in posterior.model.parameters())


def test_a_tied_weight_is_one_draw_counted_once():
    posterior = Posterior(build_tied(), random="1.weight")
    assert posterior.names == ("0.weight",)
    nn.init.ones_(posterior.shift[0])
    assert posterior.kl().item() == 4.5
    model = posterior.build_model(posterior.sample_draw(NoiseKey(0)))
    assert model[0].weight is model[1].weight


def test_random_selects_by_module_name_or_pattern():
    assert Posterior(build_mlp(), random="2").names == ("2.weight", "2.bias")
    assert Posterior(build_mlp(), random=["*.bias"]).names == ("0.bias", "2.bias")
    with pytest.raises(InputError, match=r"'head'.*matches no parameter.*0\.weight"):
        Posterior(build_mlp(), random="head")
    with pytest.raises(InputError, match="No parameter"):
        Posterior(build_mlp().requires_grad_(False))


def test_state_dict_holds_the_prior_and_the_posterior():
    saved, other = build_perturbed_posterior(build_mlp()), Posterior(build_mlp())
    other.load_state_dict(saved.state_dict())
    assert other.compute_certified_kl() == saved.compute_certified_kl()
    models = (each.build_model(each.sample_draw(NoiseKey(0))) for each in (saved, other))
    torch.testing.assert_close(*(model.state_dict() for model in models), rtol=0, atol=0)


def test_nan_parameter_raises_in_certified_kl():
    posterior = Posterior(build_mlp())
    posterior.shift[1].data[0] = torch.nan
    with pytest.raises(NumericalError):
        posterior.compute_certified_kl()


@pytest.mark.parametrize("scale", [0, -1, math.nan, "big", {"0.weight": 1.0}])
def test_bad_prior_scales_are_refused(scale):
    with pytest.raises(InputError, match="prior_scale"):
        Posterior(build_mlp(), scale)
