import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits
from sklearn.preprocessing import StandardScaler
from torch import nn
from torch.utils.data import Dataset, TensorDataset
from torch_cases import (
    ARCHITECTURES,
    MINIMAL_TRAINING,
    SHORT_TRAINING,
    FunctionModel,
    build_mlp,
    contains_value,
    make_blobs,
    make_inputs,
)

from riskcert import Bands, InputError, Types
from riskcert.torch import Posterior, Training, certify, fit


def fit_scaler(X, y):
    return StandardScaler().fit(X).transform


@pytest.mark.parametrize(("load", "target"), [(load_breast_cancer, 0.13), (load_digits, 0.10)])
def test_defaults_certify_real_data_tightly(load, target):
    x, y = load(return_X_y=True)
    model = nn.Linear(x.shape[1], y.max() + 1)
    results = [fit(model, (x, y), preprocess=fit_scaler, seed=seed) for seed in range(3)]
    assert np.median([result.certificate.error().upper for result in results]) <= target


def test_unit_norm_inputs_train_as_well_as_standardized_inputs():
    x, y = load_digits(return_X_y=True)
    x = x / np.linalg.norm(x, axis=1, keepdims=True)
    result = fit(nn.Linear(64, 10), (x, y), seed=0, training=Training(epochs=0))
    assert result.certificate.error().upper < 0.1


def test_posterior_learns_from_data_free_prior():
    x, y = load_breast_cancer(return_X_y=True)
    result = fit(nn.Linear(30, 2), (StandardScaler().fit_transform(x), y), prior_fraction=0, seed=0)
    assert result.prior_certificate.error().upper > 0.4
    assert result.certificate.error().upper < 0.17
    assert result.kl > 10


def test_new_head_on_small_embeddings_learns_from_data_free_prior():
    x, y = load_breast_cancer(return_X_y=True)
    x = StandardScaler().fit_transform(x) / 100
    result = fit(nn.Linear(30, 2), (x, y), prior_fraction=0, pretrained=True, seed=0)
    assert result.certificate.error().upper < 0.2


@pytest.mark.parametrize("prior_fraction", [0, 0.5])
def test_training_for_asymmetric_costs_certifies_lower_cost(prior_fraction):
    costs, plain = [[0, 1], [10, 0]], [[0, 1], [1, 0]]

    def compute_certified_cost(aim):
        declared = {"aim": aim, "asymmetric": costs}
        options = {"prior_fraction": prior_fraction, "training": Training(epochs=20), "seed": 0}
        return (
            fit(nn.Linear(3, 2), make_blobs(2000), declared, **options)
            .certificate.risk(costs)
            .upper
        )

    assert compute_certified_cost(costs) < 0.7 * compute_certified_cost(plain)


@pytest.mark.parametrize("stochastic", [False, True])
@pytest.mark.parametrize("build", ARCHITECTURES[2:])
def test_any_architecture_is_certified_unmodified(build, stochastic):
    x = make_inputs(build, 300)
    feature = x.flatten(1).float().mean(1)
    y = feature > feature.median()
    training = Training(prior_epochs=40, epochs=2, prior_learning_rate=0.03)
    result = fit(build(), (x, y), stochastic=stochastic, slack=0.1, seed=0, training=training)
    assert result.certificate.error().upper < 0.45
    assert result.predict(x).dtype == bool
    is_wrong = (result.predict(x) != y.numpy())[result.split.certifying]
    assert contains_value(result.certificate.error(), is_wrong.mean())


def test_predict_returns_labels_in_declared_order():
    x, y = make_blobs(200, gap=3)
    frame, names = pd.DataFrame(x, index=np.arange(200)[::-1]), pd.Series(np.array(["a", "b"])[y])
    costs = {("a", "b"): 1, ("b", "a"): 2}
    result = fit(
        build_mlp(), (frame, names), costs, labels=["b", "a"], seed=0, training=SHORT_TRAINING
    )
    assert np.mean(result.predict(frame) == names) > 0.95
    assert np.array_equal(result.predict(x) == "a", result.compute_outputs(x).argmax(1) == 1)


def test_predict_refuses_reordered_columns():
    x, y = make_blobs(40)
    frame = pd.DataFrame(x, columns=["a", "b", "c"])
    with pytest.raises(InputError, match="columns 'a', 'b', 'c', in that order"):
        fit(build_mlp(), (frame, y), training=MINIMAL_TRAINING).predict(frame[["c", "b", "a"]])


def test_integer_features_and_squeezed_outputs_are_supported():
    x, y = make_blobs(200, gap=3)
    assert (
        fit(build_mlp(), (x.astype(int), y), seed=0, training=SHORT_TRAINING)
        .certificate.error()
        .upper
        < 0.2
    )
    for outputs in (1, 2):
        model = FunctionModel(lambda m, x: m.layer(x).squeeze(), layer=nn.Linear(3, outputs))
        assert fit(model, (x, y), seed=0, training=SHORT_TRAINING).predict(x[:1]) == y[:1]


def test_integer_labels_index_outputs_even_if_one_is_absent():
    x, y = make_blobs(200, gap=3)
    result = fit(nn.LazyLinear(3), (x, 2 * y), seed=0, training=SHORT_TRAINING)
    assert result.certificate.recall(1) == (0, None, 1)
    assert np.mean(result.predict(x) == 2 * y) > 0.95


def test_tie_selects_first_label_in_certify_and_predict():
    x, y = np.zeros((30, 3)), np.arange(30) % 3
    for stochastic in (False, True):
        posterior = Posterior(nn.Linear(3, 3, bias=False))
        result = certify(posterior, (x, y), stochastic=stochastic, slack=0.1)
        assert not result.predict(x).any()
        assert not result.certificate.counts[:, 1:].any()


def test_only_stochastic_predictions_vary():
    x, y = make_blobs(300, gap=0.3)
    posterior = Posterior(build_mlp(), 1.0)
    single, stochastic_result = (
        certify(posterior, (x, y), stochastic=s, slack=0.1) for s in (False, True)
    )
    assert np.array_equal(single.predict(x), single.predict(x))
    assert stochastic_result.model is None
    assert not np.array_equal(stochastic_result.predict(x), stochastic_result.predict(x))
    assert np.array_equal(
        stochastic_result.predict(x, seed=1), stochastic_result.predict(x, seed=1)
    )


class LazyDataset(Dataset):
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __len__(self):
        return len(self.y)

    def __getitem__(self, row):
        return self.x[row], self.y[row]


def test_dataset_gives_same_result_as_arrays():
    x, y = make_blobs(150)
    forms = [(x, y), LazyDataset(x, y), TensorDataset(torch.tensor(x), torch.tensor(y))]
    results = [fit(build_mlp(), data, seed=0, training=MINIMAL_TRAINING) for data in forms]
    assert len({result.fingerprint for result in results}) == 1
    assert np.array_equal(results[0].predict(forms[1]), results[0].predict(x))


@pytest.mark.parametrize("stochastic", [False, True])
def test_positional_and_keyword_inputs_are_equivalent(stochastic):
    class Pair(nn.Bilinear):
        def forward(self, left, right):
            return super().forward(left, right)

    x, y = make_blobs(100)
    options = {"stochastic": stochastic, "slack": 0.1, "seed": 0, "training": MINIMAL_TRAINING}
    positional = fit(Pair(1, 2, 2), ((x[:, :1], x[:, 1:]), y), **options)
    named = fit(Pair(1, 2, 2), ({"right": x[:, 1:], "left": x[:, :1]}, y), **options)
    assert np.array_equal(positional.certificate.counts, named.certificate.counts)


def test_augment_receives_copies_of_prior_rows_only():
    x, y = make_blobs(100)
    x, seen = torch.tensor(x).float(), []
    original = x.clone()

    def augment(batch):
        seen.extend(batch[:, 0].tolist())
        return batch.add_(1)

    result = fit(build_mlp(), (x, y), training=Training(prior_epochs=2, epochs=2, augment=augment))
    assert sorted(seen) == sorted(2 * x[result.split.prior, 0].tolist())
    assert torch.equal(x, original)


@pytest.mark.parametrize("stochastic", [False, True])
@pytest.mark.parametrize("sequential", [False, True])
def test_frozen_backbone_runs_once_per_example_and_costs_no_kl(stochastic, sequential):
    rows = []
    backbone = nn.Sequential(nn.Linear(3, 6), nn.BatchNorm1d(6), nn.Tanh()).requires_grad_(False)
    backbone.register_forward_hook(lambda _, args, outputs: rows.append(len(outputs)))
    model = FunctionModel(
        lambda m, x: m.head(m.body(x) / 2).squeeze(1), body=backbone, head=build_mlp(6, 8, 1)
    )
    if sequential:
        model = nn.Sequential(backbone, nn.Linear(6, 2), nn.LogSoftmax(1))
    x, y = make_blobs(2000)
    options = {"stochastic": stochastic, "slack": 0.01, "seed": 0}
    result = fit(
        model, (x, y), pretrained=True, training=Training(prior_epochs=8, epochs=2), **options
    )

    assert 2000 <= sum(rows) < 2400  # the rest are the few examples on which the model is checked
    assert len(result.posterior.names) == (2 if sequential else 4)
    original = next(result.posterior.model.children()).state_dict()
    torch.testing.assert_close(original, backbone.state_dict(), rtol=0, atol=0)
    held = result.split.certifying
    error = np.mean(result.predict(x[held]) != y[held])
    assert error == pytest.approx(
        result.certificate.error().estimate, abs=0.02 * stochastic + 1e-12
    )
    assert error < 0.35


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: m.head(m.body(x)) + 5 * x[:, 1:],
        lambda m, x: m.head(m.body(x)).neg_(),
        lambda m, x: m.head(m.body(x) - 9 * m.head.weight[0]),
        lambda m, x: m.head(m.body(x)) - m.head(x),
    ],
)
def test_backbone_is_not_cached_unless_model_ends_in_head(forward):
    x, y = make_blobs(300)
    model = FunctionModel(forward, body=nn.Linear(3, 3), head=nn.Linear(3, 2))
    result = certify(Posterior(model, 1.0, random="head"), (x, y), seed=0)
    assert result.certificate.error().estimate == pytest.approx(np.mean(result.predict(x) != y))


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
@pytest.mark.parametrize("stochastic", [False, True])
def test_float64_and_bfloat16_count_exactly(dtype, stochastic):
    options = {"stochastic": stochastic, "slack": 0.05, "seed": 0, "training": SHORT_TRAINING}
    result = fit(build_mlp().to(dtype), make_blobs(1202, gap=3), **options)
    certificate = result.certificate
    assert certificate.counts.sum() == (certificate.evidence.source.draws if stochastic else 601)
    assert result.certificate.error().estimate < 0.05


def test_regression_rescales_targets():
    x, y = load_diabetes(return_X_y=True)
    result = fit(nn.Linear(10, 1), (x, y), types=Bands([50, 100]), preprocess=fit_scaler, seed=0)
    rows = result.split.certifying
    errors = abs(result.predict(x[rows]) - y[rows])
    expected = [sum(errors <= 50), sum((errors > 50) & (errors <= 100)), sum(errors > 100)]
    assert result.certificate.counts.tolist() == expected
    assert result.certificate.rate("over 100").upper < 0.2


@pytest.mark.parametrize("prior_fraction", [0, 0.5])
@pytest.mark.parametrize("measure", ["absolute", "signed", "relative"])
def test_bands_contain_their_true_rates(measure, prior_fraction):
    def sample(n, seed):
        x, _ = make_blobs(n, seed)
        return x, 3 + x[:, 1] / 2 + x[:, 2] / 10 * np.random.default_rng(seed + 1).normal(size=n)

    bands = Bands([-0.4, 0.4] if measure == "signed" else [0.15, 0.4], measure)
    training = Training(prior_epochs=15, epochs=3 if prior_fraction else 30)
    options = {"prior_fraction": prior_fraction, "seed": 0, "training": training}
    result = fit(nn.Linear(3, 1), sample(1000, 0), types=bands, **options)
    x, y = sample(50000, 5)
    rates = np.bincount(bands.assign(y, result.predict(x)), minlength=3) / len(y)
    assert all(map(contains_value, map(result.certificate.rate, bands.names), rates))
    assert result.certificate.rate("over 0.4").upper < 0.2


@pytest.mark.parametrize("stochastic", [False, True])
def test_soft_predictor_is_certified_by_probabilities(stochastic):
    x, y = make_blobs(600)
    result = fit(
        build_mlp(),
        (x, y),
        soft=True,
        stochastic=stochastic,
        slack=0.02,
        seed=0,
        training=SHORT_TRAINING,
    )
    rows = result.split.certifying
    wrong = result.predict(x[rows])[np.arange(300), 1 - y[rows]].mean()
    assert result.certificate.evidence.source.soft
    assert result.certificate.error().estimate == pytest.approx(
        wrong, abs=0.02 if stochastic else 1e-6
    )
    x, y = make_blobs(20000, 1)
    assert contains_value(
        result.certificate.error(), result.predict(x)[np.arange(20000), 1 - y].mean()
    )


def test_custom_types_receive_original_labels():
    x, y = make_blobs(300)
    names = np.array(["well", "ill"])[y]
    types = Types(
        ["missed", "fine"], lambda t, p: "missed" if (t, p) == ("ill", "well") else "fine"
    )
    result = fit(build_mlp(), (x, names), types=types, seed=0, training=SHORT_TRAINING)
    rows = result.split.certifying
    missed = np.mean((names[rows] == "ill") & (result.predict(x[rows]) == "well"))
    assert result.certificate.rate("missed").estimate == pytest.approx(missed)


def test_multi_label_outputs_need_only_their_types():
    x, _ = make_blobs(600)
    y = (x > 0).astype(int)
    types = Types(["exact", "one off", "worse"], lambda t, p: types.names[min(2, sum(t != p))])
    result = fit(nn.Linear(3, 3), (x, y), types=types, seed=0)
    rows = result.split.certifying
    exact = (result.predict(x[rows]) == y[rows]).all(1).mean()
    assert result.certificate.rate("exact").estimate == pytest.approx(exact)
    assert result.certificate.rate("exact").lower > 0.8


def test_structured_outputs_use_decode_and_surrogate_loss():
    x, _ = make_blobs(600)
    types = Types(["near", "far"], lambda t, p: "near" if np.hypot(*(t - p)) < 0.5 else "far")
    result = fit(
        nn.Linear(3, 2),
        (x, x[:, 1:]),
        types=types,
        decode=lambda outputs: 2 * outputs,
        stand_in=lambda outputs, y: (2 * outputs - y).square().sum(1),
        seed=0,
        training=SHORT_TRAINING,
    )
    assert result.certificate.rate("far").upper < 0.06
    assert result.predict(x) == pytest.approx(x[:, 1:], abs=0.5)


def test_many_classes_with_unit_norm_inputs_learn_from_data_free_prior():
    x, y = (part[:400] for part in load_digits(return_X_y=True))
    x = (x - 5) / np.linalg.norm(x - 5, axis=1, keepdims=True)
    options = {"prior_fraction": 0, "only": ["error"], "training": Training(epochs=100)}
    assert fit(nn.Linear(64, 10), (x, y), **options).certificate.error().upper < 0.8
