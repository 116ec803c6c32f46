"""These tests need a CUDA device, and are skipped without one."""

import warnings
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn
from torch_cases import (
    ARCHITECTURES,
    SHORT_TRAINING,
    FunctionModel,
    build_convolutional,
    build_mlp,
    make_blobs,
    make_inputs,
)

import riskcert as rc
from riskcert.torch import BoundLoss, Posterior, Training, certify, fit, load

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

DATA_FREE = {"prior_fraction": 0, "device": "cuda"}


@contextmanager
def record_synchronizations():
    events = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield events
        finally:
            torch.cuda.set_sync_debug_mode("default")
    events += [f"{w.filename}:{w.lineno}" for w in caught if "called a synchr" in str(w.message)]


@pytest.mark.parametrize("stochastic", [False, True])
@pytest.mark.parametrize("build", ARCHITECTURES)
def test_fit_counts_exactly_and_file_predicts_same_on_cpu(build, stochastic, tmp_path):
    x = make_inputs(build, 600)
    y = x.flatten(1)[:, 0] > x.float().mean()
    options = {"stochastic": stochastic, "slack": 0.05, "held_out_candidate": False}
    training = Training(prior_epochs=10, epochs=6)
    result = fit(build(), (x, y), device="cuda", training=training, **options)
    certificate = result.certificate
    assert all(weight.is_cuda for weight in result.posterior.parameters())
    assert certificate.counts.sum() == (certificate.evidence.source.draws if stochastic else 300)
    result.save(tmp_path / "model")
    certificate.save(tmp_path / "certificate")
    assert rc.verify(tmp_path / "certificate", model=tmp_path / "model")

    on_cpu = load(build(), tmp_path / "model")
    assert (on_cpu.kl, on_cpu.log_ratio) == (result.kl, result.log_ratio)
    assert on_cpu.fingerprint == result.fingerprint
    if stochastic:
        repeated = x[:1].expand(400, *x.shape[1:])
        samples = (p.compute_outputs(repeated, seed=0).diff().ravel() for p in (on_cpu, result))
        assert stats.ks_2samp(*samples).pvalue > 1e-4
    else:
        assert all(map(torch.equal, on_cpu.model.parameters(), result.model.cpu().parameters()))
        on_cuda = load(build().cuda(), tmp_path / "model")
        torch.testing.assert_close(
            on_cpu.compute_outputs(x), on_cuda.compute_outputs(x), rtol=0, atol=1e-4
        )
        assert np.array_equal(on_cpu.predict(x), on_cuda.predict(x))


@pytest.mark.parametrize("case", ["costs", "correlated", "bands", "multi-label"])
def test_cuda_trains_as_well_as_cpu(case):
    x, y = make_blobs(3001, gap=1.5)
    exact = rc.Types(["exact", "other"], lambda t, p: "exact" if (t == p).all() else "other")
    outputs, y, options = {
        "costs": (2, y, {"costs": [[0, 1], [4, 0]]}),
        "correlated": (2, y, {"costs": 1 - np.eye(2), "draws": 3}),
        "bands": (1, x[:, 1], {"costs": [0, 1], "types": rc.Bands([0.5])}),
        "multi-label": (2, x[:, :2] > 0, {"costs": [0, 1], "types": exact}),
    }[case]
    options["training"] = Training(epochs=15, correlated=case == "correlated")
    on_cuda, on_cpu = (
        fit(nn.Linear(3, outputs), (x, y), prior_fraction=0, device=device, **options)
        for device in ("cuda", "cpu")
    )
    assert on_cuda.certificate.risk().upper < min(0.35, on_cpu.certificate.risk().upper + 0.05)


def test_fit_synchronizes_per_epoch_not_per_step():
    def count_synchronizations(batch_size):
        training = Training(prior_epochs=2, epochs=2, batch_size=batch_size)
        with record_synchronizations() as events:
            fit(build_mlp(), make_blobs(4000), training=training, device="cuda")
        return len(events)

    count_synchronizations(200)
    assert count_synchronizations(10) <= count_synchronizations(200) + 40  # 760 more steps


@pytest.mark.parametrize("scale_per", ["layer", "weight"])
@pytest.mark.parametrize("build", [lambda: build_mlp(3, 30000), build_convolutional])
def test_custom_loop_step_does_not_synchronize(build, scale_per):
    posterior = Posterior(build().cuda(), scale_per=scale_per, learn_prior_scale=True)
    x, y = make_inputs(build, 64).cuda(), torch.arange(64).cuda() % 2
    loss = BoundLoss(posterior, 1000, costs=[[0, 1], [3, 0]])
    loss(posterior(x), y).backward()
    with record_synchronizations() as events:
        loss(posterior(x), y).backward()
    assert events == []


def test_non_finite_loss_is_an_error():
    model = FunctionModel(lambda m, x: m.layer((x + 50).log()), layer=nn.Linear(3, 2))
    x, y = make_blobs(1000)
    x[1:40] = -99
    with pytest.raises(rc.NumericalError):
        fit(model, (x + np.arange(1000)[:, None] / 1e3, y), training=SHORT_TRAINING, device="cuda")


def test_ambient_tf32_and_autocast_do_not_change_outputs():
    model = nn.Sequential(nn.Conv2d(32, 64, 3), nn.Flatten(), nn.Linear(64 * 36, 16)).cuda()
    x = torch.randn(256, 32, 8, 8)
    result = certify(Posterior(model), (x, torch.arange(256) % 16))
    expected = result.compute_outputs(x)
    torch.testing.assert_close(
        expected, load(model.cpu(), result.to_bytes()).compute_outputs(x), rtol=0, atol=1e-4
    )
    torch.set_float32_matmul_precision("medium")
    try:
        assert not torch.equal(result.model(x.cuda()).cpu(), expected)
        with torch.autocast("cuda"):
            assert torch.equal(result.compute_outputs(x), expected)
    finally:
        torch.set_float32_matmul_precision("highest")


def test_monte_carlo_estimates_exact_risk():
    x, y = np.linspace(-2, 2, 200)[:, None], np.arange(200) // 100
    model = nn.Linear(1, 1)
    model.load_state_dict({"weight": torch.ones(1, 1), "bias": torch.zeros(1)})
    result = certify(Posterior(model.cuda(), 0.3), (x, y), stochastic=True, slack=0.001)
    expected = stats.norm.cdf(-abs(x) / (0.3 * np.hypot(x, 1))).mean()
    deviation = (expected / result.certificate.evidence.source.draws) ** 0.5
    assert abs(result.certificate.error().estimate - expected) < 4 * deviation


def test_checkpoint_resumes_on_cuda(tmp_path):
    call = {"data": make_blobs(1000, gap=2), "training": Training(epochs=20), **DATA_FREE}
    first, resumed = (fit(nn.Linear(3, 2), checkpoint=tmp_path, **call) for _ in range(2))
    assert resumed.fingerprint == first.fingerprint
