"""Neither the original model, nor torch's global state, nor dependent rows affect a certificate."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, Subset, TensorDataset
from torch_cases import MINIMAL_TRAINING, FunctionModel, build_mlp, build_reused, make_blobs

from riskcert import InputError
from riskcert.errors import DependentRowsError
from riskcert.torch import Posterior, Training, certify, fit, load

X, Y = make_blobs(200)
fit_briefly = partial(fit, training=MINIMAL_TRAINING)


def compile_forward(model):
    model[0].forward = torch.compile(model[0].forward, backend="eager")
    model(torch.ones(16, 3))


def close_over_layer(model):
    layer = model[0]
    layer.forward = lambda x: nn.Linear.forward(layer, x)


def close_over_array_view(model):
    weight = model[0].weight.detach().numpy()
    model[0].register_forward_hook(lambda _, args, out: out + args[0] @ torch.from_numpy(weight).T)


@pytest.mark.parametrize("pretrained", [False, True])
@pytest.mark.parametrize("wrap", [compile_forward, close_over_layer, close_over_array_view])
def test_copy_that_reads_original_tensors_is_refused(wrap, pretrained):
    wrap(model := build_mlp())
    with pytest.raises(InputError, match=r"reads the original's '0\.weight'"):
        fit_briefly(model, (X, Y), pretrained=pretrained)


def test_unregistered_parameters_are_refused_unless_frozen_and_pretrained():
    trained = nn.Linear(3, 3)
    in_closure = FunctionModel(lambda m, x: m.head(trained(x)), head=nn.Linear(3, 2))
    in_list = FunctionModel(lambda m, x: m.head(m.layers[0](x)), head=nn.Linear(3, 2))
    in_list.layers = [trained]
    for model in (in_closure, in_list):
        with pytest.raises(InputError, match="unregistered parameters"):
            certify(Posterior(model), (X, Y))
    trained.requires_grad_(False)
    for model in (in_closure, in_list):
        with pytest.raises(InputError, match="unregistered parameters"):
            fit_briefly(model, (X, Y))
        assert fit_briefly(model, (X, Y), pretrained=True).certificate.m == 100


def test_tensor_in_list_attribute_must_be_resettable():
    model = FunctionModel(lambda m, x: m.head(x - m.means[0]), head=nn.Linear(3, 2))
    model.means = [torch.tensor(X.mean(0)).float()]
    with pytest.raises(InputError, match=r"'means\[0\]' cannot be reset"):
        fit_briefly(model, (X, Y))


def test_compiled_model_gives_same_result_as_plain_model():
    expected = fit_briefly(build_mlp(), (X, Y))
    nested, in_place = build_mlp(), build_mlp()
    nested[0] = torch.compile(nested[0])
    in_place.compile()
    for model in (torch.compile(build_mlp()), nested, in_place):
        assert fit_briefly(model, (X, Y)).fingerprint == expected.fingerprint
        assert np.array_equal(load(model, expected.to_bytes()).predict(X), expected.predict(X))


@contextmanager
def reduce_matmul_precision():
    torch.set_float32_matmul_precision("medium")
    try:
        yield
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("stochastic", [False, True])
@pytest.mark.parametrize(
    "context",
    [partial(torch.autocast, "cpu"), torch.inference_mode, torch.no_grad, reduce_matmul_precision],
)
def test_ambient_state_changes_neither_fit_nor_predict(context, stochastic):
    settings = set()
    model = build_mlp()
    model.register_forward_hook(lambda *_: settings.add(torch.get_float32_matmul_precision()))
    options = {"stochastic": stochastic, "slack": 0.1, "held_out_candidate": False}
    expected = fit_briefly(model, (X, Y), **options)
    with context():
        actual = fit_briefly(model, (X, Y), **options)
        outputs = load(model, actual.to_bytes()).compute_outputs(X, seed=1)
    assert actual.fingerprint == expected.fingerprint
    assert np.array_equal(actual.certificate.counts, expected.certificate.counts)
    assert torch.equal(outputs, expected.compute_outputs(X, seed=1))
    assert settings == {"highest"}


@pytest.mark.parametrize("stochastic", [False, True])
@pytest.mark.parametrize("build", [build_mlp, build_reused])
def test_predict_is_thread_safe_and_leaves_default_generator_alone(build, stochastic):
    result = certify(Posterior(build()), (X, Y), stochastic=stochastic, slack=0.1)
    compute_outputs, state = partial(result.compute_outputs, X), torch.get_rng_state()
    with ThreadPoolExecutor(4) as executor:
        outputs = list(executor.map(compute_outputs, range(40)))
    assert all(map(torch.equal, outputs, map(compute_outputs, range(40))))
    assert torch.equal(state, torch.get_rng_state())


def test_result_can_be_pickled():
    result = fit_briefly(build_mlp(), (X, Y), stochastic=True, slack=0.1)
    assert np.array_equal(pickle.loads(pickle.dumps(result)).predict(X, 1), result.predict(X, 1))


def test_predict_refuses_data_loader_and_accepts_its_dataset():
    result = fit_briefly(build_mlp(), (X, Y))
    for tensors in ((X,), (X, Y)):
        loader = DataLoader(TensorDataset(*map(torch.tensor, tensors)), shuffle=True)
        with pytest.raises(InputError, match=r"DataLoader.*\.dataset"):
            result.predict(loader)
        assert np.array_equal(result.predict(loader.dataset), result.predict(X))


ROWS = np.arange(600) % 200
TRIPLICATED = {
    "array": (X[ROWS], Y[ROWS]),
    "tensor": (torch.tensor(X[ROWS]), Y[ROWS]),
    "keywords": ({"input": X[ROWS]}, Y[ROWS]),
    "pandas": (pd.DataFrame(X[ROWS]), Y[ROWS]),
    "polars": (pl.DataFrame(X[ROWS]), Y[ROWS]),
    "dataset": Subset(TensorDataset(torch.tensor(X), torch.tensor(Y)), ROWS.tolist()),
}


@pytest.mark.parametrize("container", TRIPLICATED)
def test_copied_rows_are_refused(container):
    with pytest.raises(DependentRowsError, match="400 of the 600 rows"):
        fit_briefly(build_mlp(), TRIPLICATED[container])
    with pytest.raises(DependentRowsError, match="400 of the 600 rows"):
        certify(Posterior(build_mlp()), TRIPLICATED[container])


def test_repeated_identifier_needs_units_or_recorded_assertion():
    x, y = make_blobs(600)
    frame = pd.DataFrame(x).assign(patient_id=[f"p{row}" for row in ROWS])
    options = {
        "preprocess": lambda X, y: lambda X: X.iloc[:, :3],
        "training": Training(epochs=0, prior_epochs=0),
    }
    with pytest.raises(DependentRowsError, match=r"patient_id(.|\n)*units=(.|\n)*assume_indep"):
        fit(build_mlp(), (frame, y), **options)
    assert fit(build_mlp(), (frame, y), units=frame.patient_id, **options).certificate.m == 100
    asserted = fit(build_mlp(), (frame, y), assume_independent=True, **options).certificate
    assert any("asserted that the examples are independent" in s for s in asserted.assumptions)
