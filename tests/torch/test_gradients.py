"""The training estimators agree with their definitions."""

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch_cases import build_convolutional, build_mlp, make_inputs

import riskcert as rc
from riskcert.error_types import build_space
from riskcert.evidence.spec import CertificateSpec
from riskcert.torch import BoundLoss, Posterior, gradients
from riskcert.torch.inputs import list_tensors
from riskcert.torch.noise import sample_training_noise
from riskcert.torch.posterior_training import PosteriorObjective
from riskcert.torch.readout import ClassScores
from riskcert.torch.tasks import Classification


def make_tensors(*shapes):
    return [(torch.rand(shape, dtype=torch.float64) + 0.1).requires_grad_() for shape in shapes]


@pytest.mark.parametrize("scale_shape", [(), (3, 2)])
def test_sample_weight_gradient(scale_shape):
    prior, noise = torch.randn(2, 3, 2, dtype=torch.float64)
    assert torch.autograd.gradcheck(
        lambda *args: gradients.sample_weight(prior, *args, noise),
        make_tensors((3, 2), (), scale_shape),
    )


def test_sample_linear_gradient():
    prior, noise = torch.randn(3, 2).double(), torch.randn(4, 3).double()
    assert torch.autograd.gradcheck(
        lambda inputs, *args: gradients.sample_linear(inputs, prior, *args, noise),
        make_tensors((4, 2), (3, 2), (), (), (3,), ()),
    )


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("scale_per", ["layer", "weight"])
def test_large_layer_outputs_have_posterior_moments(scale_per, bias):
    layer, x = nn.Linear(600, 600, bias=bias), torch.randn(20, 600) / 20
    x[0] = 0
    posterior = Posterior(layer, 0.3, scale_per=scale_per)
    outputs = posterior(x)
    standardized = (outputs - layer(x))[1:] / (
        0.3 * (x[1:].square().sum(1, keepdim=True) + bias).sqrt()
    )
    assert stats.kstest(standardized.detach()[:3].ravel(), "norm").pvalue > 1e-3
    outputs.square().sum().backward()
    assert all(weight.grad.isfinite().all() for weight in (*posterior.shift, *posterior.log_scale))


def test_training_noise_covers_tensor_larger_than_table():
    first, second = (sample_training_noise((5, 10**6), torch.zeros(())) for _ in range(2))
    assert first.shape == (5, 10**6)
    assert first.std().item() == pytest.approx(1, abs=0.01)
    assert abs((first * second).mean()) < 0.01


@pytest.mark.parametrize("m", [10, 10**4, 10**8])
@pytest.mark.parametrize("label_count", [2, 30])
def test_bound_loss_is_just_above_kl_inverse(label_count, m):
    rng = np.random.default_rng(m)
    costs = rng.integers(1, 200, (label_count, label_count)) * (1 - np.eye(label_count))
    outputs, targets = 3 * torch.randn(50, label_count), torch.arange(50) % label_count
    actual = BoundLoss(Posterior(nn.Linear(1, 1)), m, costs=costs)(outputs, targets).item()
    frequencies, losses = outputs.double().softmax(1).ravel() / 50, costs[targets].ravel()
    expected = rc.kl_inverse(frequencies.numpy(), (rc.log_xi(m, 2) + np.log(20)) / m, losses)
    slack, rounding = expected - frequencies.numpy() @ losses, 2e-4
    assert -rounding <= actual - expected <= 2e-4 * slack + rounding


def test_integrated_error_matches_sampled_argmax():
    task = Classification(
        CertificateSpec.declare(build_space(None, range(4))), ClassScores((0, 1, 2, 3))
    )
    mean, variance = 100 * torch.randn(4).expand(40000, 4), 1e4 * (torch.rand(4) + 0.5)
    outputs, targets = mean + variance.sqrt() * torch.randn(40000, 4), torch.arange(40000) % 4
    frequencies = task.integrate_frequencies(outputs, mean, variance, targets.clamp(max=1))
    expected = (outputs.argmax(1) != targets.clamp(max=1)).float().mean().item()
    assert frequencies.tolist() == pytest.approx([1 - expected, expected], abs=0.01)


@pytest.mark.parametrize("scale_per", ["layer", "weight"])
@pytest.mark.parametrize("build", [build_mlp, build_convolutional])
def test_kl_of_a_pass_has_the_gradient_of_the_closed_form(build, scale_per):
    posterior, x = Posterior(build(), scale_per=scale_per), make_inputs(build, 8)
    shifts = [shift.detach().normal_() for shift in posterior.shift]
    posterior(x)

    def compute_gradients(compute_kl):
        torch.manual_seed(0)
        outputs = posterior(x)
        return torch.autograd.grad(outputs.sum() + 3 * compute_kl(outputs), list(posterior.shift))

    without_kl = compute_gradients(lambda _: 0)
    expected = [gradient + 3 * shift for gradient, shift in zip(without_kl, shifts, strict=True)]
    other_outputs = Posterior(build())(x)
    for compute_kl in (
        posterior.kl,
        lambda _: posterior.kl(),
        lambda _: posterior.kl(other_outputs),
    ):
        torch.testing.assert_close(list(compute_gradients(compute_kl)), expected)


def test_kl_keeps_its_gradient_for_outputs_that_have_none():
    posterior = Posterior(nn.Linear(4, 2))
    with torch.no_grad():
        outputs = posterior(torch.randn(8, 4))
        posterior.shift[0].fill_(2.0)
    kl = posterior.kl(outputs)
    kl.backward()
    assert kl.item() == 16
    assert (posterior.shift[0].grad == 2).all()


def test_compiled_posterior_has_a_gradient():
    posterior = Posterior(nn.Linear(4, 2))
    outputs = torch.compile(posterior, backend="eager")(torch.randn(16, 4))
    BoundLoss(posterior, 1000)(outputs, torch.arange(16) % 2).backward()
    assert posterior.shift[0].grad.all()


class HostTransferDetector(TorchDispatchMode):
    """Fails on an operation that mixes host data into a computation on the meta device."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        tensors = list_tensors((args, kwargs))
        assert not any(tensor.is_cpu and tensor.ndim for tensor in tensors), func
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize("is_data_free", [False, True])
@pytest.mark.parametrize("scale_per", ["layer", "weight"])
@pytest.mark.parametrize("build", [build_mlp, build_convolutional])
def test_training_step_needs_no_host_transfer(build, scale_per, is_data_free):
    """Meta tensors hold no values, so any synchronization with the host raises."""
    posterior, x = (
        Posterior(build(), scale_per=scale_per, learn_prior_scale=True),
        make_inputs(build, 8),
    )
    posterior(x)
    spec = CertificateSpec.declare(build_space(None, range(2)), costs=[[0, 1], [3, 0]])
    task = Classification(spec, ClassScores((0, 1)))
    objective = PosteriorObjective(posterior.to("meta"), task, 1000, is_data_free)
    batch = x.to("meta"), torch.zeros(8, dtype=torch.int64, device="meta")
    objective.schedule_phase(0.1)
    objective(*batch)  # caches the task's constants on the device
    with HostTransferDetector():
        objective.schedule_phase(0.2)
        objective(*batch).backward()
    assert all(variable.grad.is_meta for variable in posterior.list_variables())
