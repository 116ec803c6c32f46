import copy

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn
from torch_cases import (
    ARCHITECTURES,
    FunctionModel,
    build_attention,
    build_convolutional,
    build_mlp,
    build_recurrent,
    build_reused,
    build_tied,
    make_inputs,
)

from riskcert import InputError, certify_counts
from riskcert.sampling.seeds import SeedStream
from riskcert.torch import Posterior, certify
from riskcert.torch.sampling import Sampler


def build_sampler(model, x, **options):
    return Sampler(Posterior(model, **options), x, SeedStream(0))


@torch.no_grad()
def sample_reference_outputs(model, example, scale, draws):
    """The definition: add noise to every weight, then run the ordinary model."""
    noisy, outputs = copy.deepcopy(model).eval(), []
    for _ in range(draws):
        for weight, mean in zip(noisy.parameters(), model.parameters(), strict=True):
            weight.copy_(mean + scale * torch.randn_like(mean))
        outputs.append(noisy(example)[0])
    return torch.stack(outputs)


@pytest.mark.parametrize(
    ("build", "method", "local_names"),
    [
        (build_mlp, "local", {"0.weight", "0.bias", "2.weight", "2.bias"}),
        (build_reused, "vectorized", {"head.weight", "head.bias"}),
        (build_tied, "vectorized", {"0.bias", "1.bias", "2.weight", "2.bias"}),
        (build_convolutional, "vectorized", {"6.weight", "6.bias"}),
        (build_attention, "vectorized", {"words.weight", "head.weight", "head.bias"}),
        (build_recurrent, "sequential", {"words.weight", "head.weight", "head.bias"}),
    ],
)
def test_local_reparameterization_is_used_only_where_exact(build, method, local_names):
    sampler = build_sampler(build(), make_inputs(build, 3))
    assert (sampler.method, sampler.local_names) == (method, local_names)


@pytest.mark.parametrize("build", ARCHITECTURES)
def test_every_method_samples_independent_weights_per_example(build):
    model, example = build(), make_inputs(build, 1)
    repeated = example.expand(600, *example.shape[1:])
    actual = build_sampler(model, repeated, prior_scale=0.6)(repeated)
    expected = sample_reference_outputs(model, example, 0.6, 600)
    assert len(actual.unique(dim=0)) == 600
    assert stats.ks_2samp(actual.diff().ravel(), expected.diff().ravel()).pvalue > 1e-3


def test_a_reused_weight_keeps_its_correlation():
    # w * w * 1 is never negative; sampling the two uses apart would make it so half of the time.
    model = FunctionModel(lambda m, x: m.layer(m.layer(x)), layer=nn.Linear(1, 1, bias=False))
    nn.init.zeros_(model.layer.weight)
    x = torch.ones(500, 1)
    sampler = build_sampler(model, x, prior_scale=1.0)
    assert not sampler.local_names
    assert sampler(x).min() >= 0


def test_a_repeated_token_has_one_embedding():
    x = torch.tensor([[3, 1, 3, 2, 1]]).expand(50, 5)
    sampler = build_sampler(nn.Embedding(5, 2), x, scale_per="weight")
    rows = sampler(x)
    assert sampler.method == "local"
    assert torch.equal(rows[:, [0, 1]], rows[:, [2, 4]])
    assert len(rows.unique()) == 50 * 3 * 2


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: m.layer(x.reshape(-1, 3, 1).expand(-1, 3, 3)).sum(1),  # a sequence
        lambda m, x: m.layer(x.repeat(3, 1)).reshape(3, -1, 2).sum(0),  # one folded into the batch
        lambda m, x: m.layer(torch.eye(3)).sum(0) + x[:, :2],  # rows that are not examples
        lambda m, x: m.layer(x) + m.layer.weight.sum(),
        lambda m, x: x @ m.layer.weight.T,
    ],
)
def test_other_uses_of_linear_weight_are_ineligible(forward):
    model = FunctionModel(forward, layer=nn.Linear(3, 2, bias=False))
    assert not build_sampler(model, torch.randn(3, 3)).local_names


def test_untraceable_use_is_ineligible():
    def forward(m, x):
        with torch._C.DisableTorchFunction():
            hidden = m.layer.weight.sum()
        return m.layer(x) + hidden

    assert not build_sampler(
        FunctionModel(forward, layer=nn.Linear(3, 2)), torch.randn(3, 3)
    ).local_names


def test_input_dependent_reuse_is_refused():
    def forward(m, x):
        return m.layer(m.layer(x)) if x.max() > 50 else m.layer(x)

    sampler = build_sampler(FunctionModel(forward, layer=nn.Linear(3, 3)), torch.randn(3, 3))
    with pytest.raises(InputError, match=r"layer\.weight.*different way"):
        sampler(torch.full((1, 3), 99.0))


@pytest.mark.parametrize("slack", [0.01, 0.002])
def test_monte_carlo_estimates_exact_risk_within_slack(slack):
    x, y = np.linspace(-2, 2, 200)[:, None], np.arange(200) // 100
    model = nn.Linear(1, 1)
    model.load_state_dict({"weight": torch.ones(1, 1), "bias": torch.zeros(1)})
    options = {"only": ["error"], "labels": [0, 1]}
    result = certify(Posterior(model, 0.3), (x, y), stochastic=True, seed=1, slack=slack, **options)

    positive_rate = stats.norm.cdf(x[:, 0] / (0.3 * np.hypot(x[:, 0], 1))).reshape(2, 100).sum(1)
    exact = certify_counts(
        np.stack([100 - positive_rate, positive_rate], 1), kl=0, **options
    ).error()
    actual, source = result.certificate.error(), result.certificate.evidence.source
    assert (source.m, result.certificate.counts.sum()) == (200, source.draws)
    assert abs(actual.estimate - exact.estimate) < 4 * (exact.estimate / source.draws) ** 0.5
    assert 0.3 * slack < actual.upper - exact.upper < 1.5 * slack + 0.001
    assert result.certificate.counts[0].sum() != source.draws / 2  # drawn with replacement


def test_constant_seed_does_not_fix_weights_across_requests():
    posterior = Posterior(nn.Linear(1, 2), prior_scale=100.0)
    result = certify(posterior, (np.ones((20, 1)), np.arange(20) % 2), stochastic=True, slack=0.5)
    answers = [result.predict([[1 + step / 1e4]], seed=0)[0] for step in range(60)]
    assert 15 <= sum(answers) <= 45
