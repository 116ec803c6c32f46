"""Model files and checkpoints."""

import hashlib
import json

import numpy as np
import pytest
import safetensors.numpy
from safetensors import safe_open
from scipy import stats
from torch import nn
from torch_cases import (
    MINIMAL_TRAINING,
    build_convolutional,
    build_mlp,
    build_tied,
    make_blobs,
    make_inputs,
)

from riskcert import Bands, InputError, verify
from riskcert.torch import Training, fit, load

X, Y = make_blobs(300)
LEARNING = {"prior_fraction": 0, "training": Training(epochs=25), "seed": 0, "slack": 0.05}
EXTENDED = Training(epochs=25, correlated=True, shared_grid_step=True)


@pytest.mark.parametrize(
    ("build", "data", "options"),
    [
        (build_tied, (X, np.array(["no", "yes"])[Y]), LEARNING),
        (build_mlp, (X, Y), LEARNING | {"stochastic": True}),
        (build_mlp, (X, Y), LEARNING | {"training": EXTENDED, "draws": 3}),
        (build_mlp, (X, Y), LEARNING | {"training": EXTENDED, "stochastic": True}),
        (
            build_mlp,
            (X, Y),
            {
                "costs": [[0, 1], [9, 0]],
                "training": Training(train_prior=lambda *_: None, epochs=1),
            },
        ),
        (
            build_convolutional,
            (make_inputs(build_convolutional, 300), Y),
            {"training": MINIMAL_TRAINING, "soft": True},
        ),
        (
            lambda: nn.LazyLinear(1),
            (X, 50 * X[:, 0]),
            {"training": MINIMAL_TRAINING, "types": Bands([9])},
        ),
    ],
)
def test_saved_model_round_trips_and_verifies(build, data, options, tmp_path):
    result = fit(build(), data, **options)
    path = tmp_path / "model.safetensors"
    result.save(path)
    loaded = load(build(), path)
    assert np.array_equal(loaded.predict(data[0], seed=1), result.predict(data[0], seed=1))
    assert (loaded.kl, loaded.log_ratio) == (result.kl, result.log_ratio)
    recorded = result.certificate.provenance.model_sha256
    assert loaded.fingerprint == recorded == hashlib.sha256(path.read_bytes()).hexdigest()
    assert loaded.kind == result.kind
    result.certificate.save(tmp_path / "certificate.json")
    assert verify(tmp_path / "certificate.json", model=path).failures == ()


def test_numpy_recomputes_divergences_and_weights_from_file(tmp_path):
    result = fit(build_mlp(), (X, Y), **LEARNING)
    result.save(tmp_path / "model")
    tensors = {
        k: v.astype(float) for k, v in safetensors.numpy.load_file(tmp_path / "model").items()
    }
    with safe_open(tmp_path / "model", "numpy") as file:
        steps = json.loads(file.metadata()["riskcert"])["grid_steps"]
    assert any(steps.values())
    kl = ratio = np.log(8) + len(steps) * np.log(57)
    for name, weight in result.model.named_parameters():
        shift, log_scale, draw = (tensors[f"{p}/{name}"] for p in ("shift", "log_scale", "draw"))
        kl += np.sum((shift**2 + np.exp(2 * log_scale) - 1) / 2 - log_scale)
        ratio += np.sum(stats.norm.logpdf(draw, shift, np.exp(log_scale)) - stats.norm.logpdf(draw))
        scale = tensors[f"base_scale/{name}"] * 2 ** (steps[name.rpartition(".")[0]] / 2)
        assert np.array_equal(weight, (tensors[f"prior/{name}"] + scale * draw).astype(np.float32))
    assert kl <= result.kl < kl + 1e-8
    assert ratio <= result.certificate.evidence.source.log_ratio < ratio + 1e-8


def test_load_refuses_mismatched_model_or_damaged_file(tmp_path):
    content = fit(
        build_mlp(), (X, Y), preprocess=lambda X, y: np.tanh, training=MINIMAL_TRAINING
    ).to_bytes()
    assert load(build_mlp(), content, transform=np.tanh).to_bytes() == content
    for model, source, transform, cause in [
        (build_mlp(), content, None, "transform="),
        (build_mlp(hidden=9), content, np.tanh, "differ in '0.bias'"),
        (build_mlp(), content[:-5], np.tanh, "damaged"),
        (build_mlp(), safetensors.numpy.save({"a": X}), np.tanh, "not written by riskcert"),
        (build_mlp(), tmp_path / "missing", np.tanh, "Cannot read"),
    ]:
        with pytest.raises(InputError, match=cause):
            load(model, source, transform=transform)


class InterruptingHook:
    """Counts training batches, and raises KeyboardInterrupt at one of them."""

    def __init__(self, at=None):
        self.at, self.batches = at, 0

    def __call__(self, layer, args, outputs):
        self.batches += outputs.requires_grad
        if self.batches == self.at:
            raise KeyboardInterrupt

    def __deepcopy__(self, memo):
        return self


@pytest.mark.parametrize(("prior_fraction", "at"), [(0.5, 7), (0.5, 30), (0, 50)])
def test_interrupted_run_resumes_to_same_result(prior_fraction, at, tmp_path):
    def run(hook, **options):
        model = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout(0.1), build_mlp())
        model.register_forward_hook(hook)
        training = Training(prior_epochs=10, epochs=20)
        return fit(model, (X, Y), prior_fraction=prior_fraction, training=training, **options)

    with pytest.raises(KeyboardInterrupt):
        run(InterruptingHook(at), checkpoint=tmp_path / "run", seed=5)
    rest, whole, nothing = InterruptingHook(), InterruptingHook(), InterruptingHook()
    resumed = run(rest, checkpoint=tmp_path / "run", seed=5)
    assert resumed.fingerprint == run(whole, seed=5).fingerprint
    assert resumed.fingerprint == run(nothing, checkpoint=tmp_path / "run", seed=None).fingerprint
    assert 1 == nothing.batches < rest.batches < whole.batches  # one is the check of the model


@pytest.mark.parametrize(
    "change",
    [
        {"data": (X[::-1], Y[::-1])},
        {"seed": 1},
        {"prior_fraction": 0.4},
        {"model": build_mlp(hidden=3)},
    ],
)
def test_checkpoint_of_another_run_is_refused(change, tmp_path):
    call = {
        "model": build_mlp(),
        "data": (X, Y),
        "seed": 0,
        "training": MINIMAL_TRAINING,
        "checkpoint": tmp_path,
    }
    fit(**call)
    with pytest.raises(InputError, match="holds a run with other"):
        fit(**call | change)
