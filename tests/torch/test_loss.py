import numpy as np
import pytest
import torch
from scipy import optimize, special, stats
from torch import nn
from torch_cases import build_mlp, make_blobs

from riskcert import Bands, InputError, NumericalError, bounds
from riskcert.torch import BoundLoss, Posterior, certify


def test_loss_equals_kl_bound_at_full_sample_size():
    posterior = Posterior(nn.Linear(2, 2, bias=False))
    nn.init.ones_(posterior.shift[0])
    outputs, targets = torch.tensor([[0.9, 0.1], [0.3, 0.7]]).log(), torch.tensor([0, 1])
    counts = np.arange(501)
    constant = stats.binom.pmf(counts, 500, counts / 500).sum()
    radius = (2 + np.log(constant / 0.1)) / 500
    expected = optimize.brentq(
        lambda p: special.rel_entr([0.2, 0.8], [p, 1 - p]).sum() - radius, 0.2, 0.9
    )
    assert BoundLoss(posterior, 500, delta=0.1)(outputs, targets).item() == pytest.approx(
        expected, abs=1e-6
    )
    shifted = BoundLoss(posterior, 500, costs=[[-1, 2], [2, -1]], delta=0.1)(outputs, targets)
    assert shifted.item() == pytest.approx(3 * expected - 1, abs=1e-6)


def test_named_costs_match_cells_and_custom_bound_is_rescaled():
    costs = {("ill", "well"): 10, ("well", "ill"): 1}
    loss = BoundLoss(
        Posterior(build_mlp()), 900, costs=costs, labels=["well", "ill"], bound=bounds.maurer
    )
    outputs, targets = torch.tensor([[0.9, 0.1], [0.3, 0.7]]).log(), torch.tensor([0, 1])
    risk = (0.1 * 1 + 0.3 * 10) / 2
    assert loss(outputs, targets).item() == pytest.approx(10 * bounds.maurer(risk / 10, 0, 900))


@pytest.mark.parametrize("types", [None, Bands([0.5, 1.5])])
def test_the_gradient_matches_finite_differences(types):
    costs = [0, 1, 4] if types else [[0, 1, 2], [5, 0, 1], [3, 3, 0]]
    loss = BoundLoss(Posterior(build_mlp()), 300, costs=costs, types=types)
    outputs = torch.randn(6, 1 if types else 3, dtype=torch.float64, requires_grad=True)
    targets = torch.arange(6) % 3
    assert torch.autograd.gradcheck(lambda z: loss(z, targets), outputs, eps=1e-3, atol=1e-3)


@pytest.mark.parametrize("bound", [None, bounds.mcallester, bounds.catoni])
def test_custom_loop_lowers_certified_error(bound):
    x, y = map(torch.tensor, make_blobs(1000, gap=1.5))
    posterior = Posterior(nn.Linear(3, 2), 3.0)
    loss = BoundLoss(posterior, 1000, bound=bound)
    optimizer = torch.optim.Adam(posterior.parameters(), lr=0.1)
    before = certify(posterior, (x, y), stochastic=True, slack=0.02, seed=0)
    for _ in range(80):
        optimizer.zero_grad()
        loss(posterior(x.float()), y).backward()
        optimizer.step()
    after = certify(posterior, (x, y), stochastic=True, slack=0.02, seed=0)
    assert after.certificate.error().upper < 0.25 < 0.45 < before.certificate.error().upper
    assert before.kl == 0  # the result holds its own copy
    assert after.certificate.evidence.source.kl == pytest.approx(posterior.kl().item(), rel=1e-5)


def test_invalid_targets_and_outputs_raise():
    loss = BoundLoss(Posterior(build_mlp()), 100)
    for targets in ([0, 2], [0, -1], [0.5, 1.0]):
        with pytest.raises(InputError, match="from 0 to 1"):
            loss(torch.zeros(2, 2), torch.tensor(targets))
    with pytest.raises(NumericalError):
        loss(torch.full((2, 2), torch.nan), torch.tensor([0, 1]))
