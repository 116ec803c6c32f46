import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset, TensorDataset
from torch_cases import MINIMAL_TRAINING, FunctionModel, build_mlp, make_blobs

from riskcert import Bands, InputError, NumericalError, Types
from riskcert.torch import Posterior, Training, certify, fit

X, Y = make_blobs(40)


def fail_if_called(*_):
    raise AssertionError("Training started.")


def get_refusal_message(model=None, data=(X, Y), **options):
    options.setdefault("training", Training(augment=fail_if_called))
    with pytest.raises(InputError) as caught:
        fit(build_mlp() if model is None else model, data, seed=0, **options)
    return str(caught.value)


def wrap_linear(forward, **modules):
    return FunctionModel(forward, layer=nn.Linear(3, 2), **modules)


def count_calls(model, x):
    model.calls = getattr(model, "calls", 0) + 1
    return model.layer(x) + model.calls


def cache_first_mean(model, x):
    model.centre = getattr(model, "centre", float(x.mean()))
    return model.layer(x - model.centre)


def update_running_mean(model, x):
    model.norm.running_mean += x.mean(0).detach() / 1e6
    return model.layer(x)


@pytest.mark.parametrize(
    ("forward", "cause"),
    [
        (lambda m, x: m.layer(x - x.mean(0)), "rest of the batch"),
        (lambda m, x: m.layer(x / x.abs().max()), "rest of the batch"),
        (lambda m, x: m.layer(x.cumsum(0)), "rest of the batch"),
        (lambda m, x: m.layer(x).detach(), "gradients"),
        (cache_first_mean, "keeps state"),
        (lambda m, x: m.layer(functional.dropout(x, 0.5)), "random"),
        (lambda m, x: m.layer(functional.dropout(x, 1e-7)), "random"),
        (lambda m, x: m.layer(x + 1e-9 * random.random()), "random"),
        (count_calls, "keeps state"),
        (update_running_mean, "changes 'norm.running_mean'"),
        (lambda m, x: m.layer(x.log()), "NaN"),
        (lambda m, x: m.layer(x).argmax(1), "real-valued"),
        (lambda m, x: m.layer(x).sum(0), "one row per example"),
        (lambda m, x: (m.layer(x), x), "returns a tuple"),
        (lambda m, x: m.layer(x[:, :2]), "cannot run on these inputs"),
    ],
)
def test_invalid_forward_behavior_is_refused(forward, cause):
    assert cause in get_refusal_message(wrap_linear(forward, norm=nn.BatchNorm1d(3)))


def test_misconfigured_builtin_layers_are_refused():
    batch_norm = nn.BatchNorm1d(3, track_running_stats=False)
    assert "track_running_stats" in get_refusal_message(nn.Sequential(batch_norm, build_mlp()))
    across = FunctionModel(
        lambda m, x: m.block(x[:, None])[:, 0, :2], block=nn.TransformerEncoderLayer(3, 1, 4)
    )
    assert "batch_first" in get_refusal_message(across)
    renormalising = nn.Embedding(2, 2, max_norm=0.01)
    assert "max_norm" in get_refusal_message(renormalising, (Y, Y))


def test_batch_dependence_behind_zero_initialized_gate_is_detected():
    model = wrap_linear(lambda m, x: m.layer(x + m.gate * x.mean(0)))
    model.gate = nn.Parameter(torch.zeros(()))
    assert "rest of the batch" in get_refusal_message(model, pretrained=True)


def test_every_error_is_listed_with_remedy():
    model = wrap_linear(lambda m, x: m.layer(functional.dropout(x - m.centre) * m.gain))
    model.layer.bias.requires_grad_(False)
    model.gain = nn.Parameter(torch.ones(3))
    model.register_buffer("centre", torch.tensor(X.mean(0)).float())
    model.loose = torch.zeros(2)
    frozen, original, noisy = get_refusal_message(model).splitlines()[1:]
    assert "'layer.bias' are frozen" in frozen
    assert "'gain', 'centre', 'loose' cannot be reset" in original
    assert "pretrained=True" in original
    assert "training=self.training" in noisy


def test_partial_reset_is_refused():
    class Lazy(nn.Linear):
        def reset_parameters(self):
            self.weight.data[0] = 0
            self.bias.data.zero_()

    model = Lazy(3, 2)
    nn.init.normal_(model.weight)
    assert "'weight' cannot be reset" in get_refusal_message(model)


def test_non_finite_outputs_raise_in_certify_and_predict():
    posterior = Posterior(wrap_linear(lambda m, x: m.layer((x + 50).log())))
    bad = X.copy()
    bad[1] = -99
    for stochastic in (False, True):
        with pytest.raises(NumericalError):
            certify(posterior, (bad, Y), stochastic=stochastic)
        with pytest.raises(NumericalError):
            certify(posterior, (X, Y), stochastic=stochastic, slack=0.1).predict(bad)


def test_an_unfrozen_prior_is_refused():
    with pytest.raises(InputError, match="unfrozen"):
        certify(Posterior(build_mlp()).requires_grad_(True), (X, Y))


class RandomDataset(Dataset):
    def __len__(self):
        return 40

    def __getitem__(self, row):
        return torch.randn(3), row % 2


def insert_missing_value(array, row):
    array = array.astype(float)
    array[row] = np.nan
    return array


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"data": (insert_missing_value(X, 17), Y)}, "Row 17 of X"),
        ({"data": (X, insert_missing_value(Y, 5))}, "row 5"),
        ({"data": (X, insert_missing_value(Y, 5)), "types": Bands([1])}, "index 5"),
        ({"data": (X, Y[:-1])}, "40 rows but y has 39"),
        ({"data": (X, Y, np.ones(40))}, "Sample weights"),
        ({"data": (X.astype(str), Y)}, "only numbers"),
        ({"data": (X[:3], Y[:3])}, "at least 2"),
        ({"data": (X, np.arange(40) % 3)}, "there are 3 labels"),
        ({"data": (X, X[:, 0])}, "regression"),
        ({"data": DataLoader(TensorDataset(torch.ones(4)))}, ".dataset"),
        ({"data": RandomDataset()}, "augment="),
        ({"labels": [1, 2]}, "0"),
        ({"costs": np.ones((3, 3))}, "shape (2, 2)"),
        ({"prior_fraction": 1}, "prior_fraction"),
        ({"delta": 95}, "delta"),
        ({"slack": 0}, "slack"),
        ({"only": ["speed"]}, "only"),
        ({"units": [1, 2]}, "units"),
        ({"device": "abacus"}, "device"),
        ({"model": "resnet"}, "Module"),
        ({"model": [build_mlp(), build_mlp()], "candidates": 1}, "candidates"),
        ({"model": [build_mlp(), build_mlp(outputs=3)]}, "one output per label"),
        ({"types": Bands([1])}, "one output per example"),
        ({"types": Types(["a"], lambda t, p: "a"), "data": (X, X[:, :2])}, "stand_in="),
        ({"draws": 0}, "draws"),
        ({"draws": 2, "stochastic": True}, "stochastic=True"),
        (
            {"training": Training(train_prior=fail_if_called), "prior_fraction": 0},
            "prior_fraction is 0",
        ),
        ({"training": Training(prior_scale=1.0, shared_grid_step=True)}, "learnt prior scale"),
        ({"decode": abs}, "riskcert.Types"),
        ({"training": Training(prior_scale=-1.0, augment=fail_if_called)}, "prior_scale"),
        ({"training": {"epochs": 3}}, "Training"),
        ({"preprocess": lambda X, y: lambda rows: rows - rows.mean(0)}, "each row on its own"),
        ({"preprocess": lambda X, y: X}, "return a function"),
        ({"preprocess": lambda X, y: abs, "prior_fraction": 0}, "there are none"),
    ],
)
def test_bad_input_is_refused_before_training(options, cause):
    assert cause in get_refusal_message(**options)


@pytest.mark.parametrize(
    "settings",
    [
        {"epochs": -1},
        {"batch_size": 1},
        {"learning_rate": "x"},
        {"train_prior": 3},
        {"prior_epochs": 3, "train_prior": fail_if_called},
        {"correlated": True, "scale_per": "layer"},
    ],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        Training(**settings)


def test_predict_explains_inputs_of_the_wrong_shape():
    with pytest.raises(InputError, match="cannot run on these inputs"):
        fit(build_mlp(), (X, Y), training=MINIMAL_TRAINING).predict(X[:, :2])


def test_final_sigmoid_or_softmax_is_refused():
    def build_with_activation(last, outputs):
        return nn.Sequential(nn.Linear(3, outputs), last)

    squeezed = FunctionModel(lambda m, x: m.layer(x).sigmoid().squeeze(1), layer=nn.Linear(3, 1))
    tags = {"data": (X, np.c_[Y, Y]), "types": Types(["same", "other"], lambda t, p: "other")}
    assert "ends in a sigmoid" in get_refusal_message(build_with_activation(nn.Sigmoid(), 1))
    assert "ends in a sigmoid" in get_refusal_message(squeezed)
    assert "ends in a sigmoid" in get_refusal_message(
        build_with_activation(nn.Sigmoid(), 2), **tags
    )
    assert "ends in a softmax" in get_refusal_message(
        build_with_activation(nn.Softmax(1), 2), soft=True
    )
    with pytest.raises(InputError, match="ends in a sigmoid"):
        certify(Posterior(build_with_activation(nn.Sigmoid(), 1)), (X, Y))
    for last, soft in [(nn.Softmax(1), False), (nn.Sigmoid(), False), (nn.LogSoftmax(1), True)]:
        assert (
            fit(
                build_with_activation(last, 2), (X, Y), soft=soft, training=MINIMAL_TRAINING, seed=0
            ).certificate.m
            == 20
        )
