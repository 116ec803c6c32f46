import dataclasses
import math
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from numerics.exact import binary_inverse
from scipy import sparse, stats
from sklearn import discriminant_analysis, linear_model, pipeline, svm
from sklearn.neural_network import MLPClassifier
from torch import nn

import riskcert as rc
from riskcert.bounds import margin
from riskcert.bounds.networks import read_network
from riskcert.bounds.perturbation import LinearPerturbation, NetworkPerturbation

SMALL_GRIDS = {"gammas": 2.0 ** np.arange(-4, 8), "sigmas": 2.0 ** np.arange(-10, 2)}


def sample_clusters(m, class_count=2, flip_rate=0.0, seed=0):
    """Points on the unit circle round one direction per class, and those directions."""
    rng = np.random.default_rng(seed)
    y = rng.integers(class_count, size=m)
    angles = 2 * np.pi * np.append(y + rng.uniform(-0.1, 0.1, m), range(class_count)) / class_count
    points = np.column_stack([np.cos(angles), np.sin(angles)])
    return points[:m], (y + (rng.random(m) < flip_rate)) % class_count, points[m:]


def build_two_layers(directions):
    return [(2 * directions, np.full(len(directions), 0.1)), (2 * np.eye(len(directions)), None)]


def compute_scores(layers, X):
    for depth, (weight, bias) in enumerate(layers):
        X = (np.maximum(X, 0) if depth else X) @ weight.T + (0 if bias is None else bias)
    return X


def compute_margins(scores, y):
    if scores.shape[1] == 1:
        return scores[:, 0] * (2 * y - 1)
    true = np.eye(scores.shape[1], dtype=bool)[y]
    return scores[true] - np.where(true, -np.inf, scores).max(1)


def compute_radius(kl, m, pairs):
    return (kl + rc.log_xi(m, 2) + math.log(pairs / 0.05)) / m


def test_linear_bound_matches_formula():
    X, y, directions = sample_clusters(3000, 3, flip_rate=0.02)
    X *= np.linspace(0.3, 1, len(X))[:, None]
    result = margin([(4 * directions, None)], X, y, norm=1, gammas=[2, 1e6], sigmas=[0.3, 1e6])
    assert (result.gamma, result.sigma, result.pairs) == (2, 0.3, 4)
    kl = 3 * 4**2 / (2 * 0.3**2)
    assert result.kl == pytest.approx(kl)

    scores, lengths = X @ (4 * directions).T, np.sqrt(1 + (X**2).sum(1, keepdims=True))
    class_margins = scores[np.arange(len(y)), y][:, None] - scores
    violations = stats.norm.sf(class_margins, lengths / math.sqrt(2), 0.3 * math.sqrt(2) * lengths)
    loss = np.minimum((violations * (1 - np.eye(3)[y])).sum(1), 1).mean()
    eta = stats.norm.cdf(-2 / (2 * math.sqrt(2) * 0.3 * math.sqrt(2)))
    assert 0 <= result.error - binary_inverse(loss, compute_radius(kl, 3000, 4)) / (1 - eta) < 1e-5
    # Counting the margins below gamma, in place of each example's own tail, is never better.
    counted = (compute_margins(scores, y) <= 2).mean() + 2 * eta
    assert result.error < binary_inverse(counted, compute_radius(kl, 3000, 4)) / (1 - eta)


def test_network_bound_matches_formula():
    X, y, directions = sample_clusters(50_000, flip_rate=0.05)
    layers, sigma = build_two_layers(directions), 0.02
    t = sigma * (math.sqrt(2) + math.sqrt(3) + math.sqrt(2 * math.log(4)))
    first = t * math.sqrt(2)
    shift = 2 * first + t * math.hypot(math.sqrt(8) + math.hypot(0.1, 0.1) + first, 1)
    min_gamma = 2 * math.sqrt(2) * shift

    result = margin(layers, X, y, norm=1, gammas=min_gamma * 1.001, sigmas=sigma)
    loss = (compute_margins(compute_scores(layers, X), y) <= result.gamma).mean()
    kl = (8 + 0.02 + 8) / (2 * sigma**2)
    assert (
        0 <= result.error - binary_inverse(loss, compute_radius(kl + math.log(2), len(y), 1)) < 1e-9
    )
    assert margin(layers, X, y, norm=1, gammas=min_gamma, sigmas=sigma).error == 1


@pytest.mark.parametrize("widths", [(2, 1), (2, 3), (2, 5, 1), (2, 4, 4, 3)])
def test_perturbation_bounds_match_simulation(widths):
    rng = np.random.default_rng(0)
    shapes = zip(widths[1:], widths, strict=False)
    layers = [(rng.normal(size=shape), rng.normal(size=shape[0])) for shape in shapes]
    X = sample_clusters(300, 50)[0]
    y = rng.integers(max(2, widths[-1]), size=len(X))
    clean_margins, sigma, gammas = (
        compute_margins(compute_scores(layers, X), y),
        0.05,
        np.geomspace(0.05, 500, 200),
    )
    copies = [[[rng.normal(part, sigma) for part in layer] for layer in layers] for _ in range(800)]
    noisy_margins = np.array([compute_margins(compute_scores(layers, X), y) for layers in copies])

    if len(layers) == 1:
        loss, detection_probability = LinearPerturbation(
            read_network(layers), X, y, 1
        ).bound_losses(gammas, sigma)
        for index in range(0, 100, 10):
            has_loss = noisy_margins <= gammas[index] / 2
            sampling_error = 4 * stats.sem(has_loss.mean(1)) + 1 / len(copies)
            assert -sampling_error < loss[index] - has_loss.mean() < 0.02 + sampling_error
            assert has_loss.mean(0)[clean_margins <= 0].min() >= detection_probability[index] - 0.05
    else:
        _, detection_probability = NetworkPerturbation(read_network(layers), X, y, 1).bound_losses(
            gammas, sigma
        )
        assert (
            abs(noisy_margins - clean_margins).max(1) < gammas[detection_probability == 1][0] / 2
        ).mean() > 0.5


@pytest.mark.parametrize("flip_rate", [0, 0.1])
def test_bound_is_close_above_known_error(flip_rate):
    X, y, directions = sample_clusters(50_000, flip_rate=flip_rate)
    for layers, slack in ([(directions, None)], 0.02), (build_two_layers(directions), 0.25):
        result = margin(layers, X, y, norm=1)
        assert flip_rate < result.error < flip_rate + slack
        assert not result.vacuous
        assert "50,000 training examples" in str(result)
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.error = 0


def test_a_memoriser_of_random_labels_is_not_certified():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 1000)), rng.integers(2, size=300)
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    weight = np.linalg.lstsq(X, 2.0 * y - 1)[0][None]
    network = [(np.vstack([-weight, weight]), None), (np.eye(2), None)]
    for layers in ([(weight, None)], network):
        result = margin(layers, X, y, norm=1)
        assert (result.training_error, result.cause) == (0, "kl")
        assert result.error >= 0.5
        assert "vacuous" in str(result)
    assert "spectral norms" in result.explanation


def test_vacuous_bound_reports_its_cause():
    X, y, directions = sample_clusters(1000)
    model = [(directions, None)]
    assert margin(model, X, 1 - y, norm=1).cause == "training error"
    assert margin(model, X, y, norm=1, gammas=100, sigmas=1).cause == "margin loss"
    assert margin(model, X[:8], y[:8], norm=1).cause == "sample size"


def test_margin_below_float32_precision_is_ignored():
    X, y = np.array([[1.0, 1.0]] * 1000), np.ones(1000, int)
    weight, prior = np.array([[2.0**30 + 1, -(2.0**30)]]), np.array([[2.0**30, -(2.0**30)]])
    assert (X @ weight.T > 0).all()
    assert (X.astype(np.float32) @ weight.T.astype(np.float32) == 0).all()
    assert margin([(weight, None)], X, y, norm=2, prior=[(prior, None)]).error == 1


def test_prior_near_model_tightens_bound():
    X, y, directions = sample_clusters(1000)
    layers = build_two_layers(directions)
    prior = [(0.99 * weight, bias) for weight, bias in layers]
    assert (
        margin(layers, X, y, norm=1, prior=prior).error < 0.1 < margin(layers, X, y, norm=1).error
    )


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize(
    "model",
    [
        linear_model.LogisticRegression(),
        linear_model.RidgeClassifier(),
        linear_model.RidgeClassifierCV(fit_intercept=False),
        linear_model.SGDClassifier(random_state=0),
        linear_model.Perceptron(random_state=0),
        svm.LinearSVC(fit_intercept=False),
        discriminant_analysis.LinearDiscriminantAnalysis(),
        MLPClassifier([6], solver="lbfgs", tol=0.01, random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_scikit_learn_training_error_matches_score(model, class_count):
    X, y, _ = sample_clusters(400, class_count, flip_rate=0.1)
    names = np.array(["pear", "apple", "fig"])[y]
    model.fit(X, names)
    result = margin(model, X, names, norm=1, **SMALL_GRIDS)
    assert result.training_error == pytest.approx(1 - model.score(X, names))
    assert result.error > 0.1


def test_torch_models_match_their_weights():
    X, y, _ = sample_clusters(500)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(2, 4, bias=False), nn.ReLU(), nn.Linear(4, 2))
    inputs, targets = torch.tensor(X, dtype=torch.float32), torch.tensor(y)
    for module in (model, nn.Linear(2, 2)):
        linears = [part for part in module.modules() if isinstance(part, nn.Linear)]
        weights = [(part.weight.tolist(), part.bias) for part in linears]
        result = margin(module, inputs, targets, norm=1, **SMALL_GRIDS)
        assert result == margin(weights, inputs.numpy(), y, norm=1, **SMALL_GRIDS)
        assert result.training_error == (module(inputs).argmax(1) != targets).double().mean()


def test_labels_name_the_outputs():
    X, y, directions = sample_clusters(200)
    model = [(directions[1], 0)]
    expected = margin(model, X, y, norm=1, **SMALL_GRIDS)
    assert expected == margin(model, X, 2.0 * y - 1, labels=[-1, 1], norm=1, **SMALL_GRIDS)
    assert expected == margin(model, X, (y == 1)[:, None], norm=1, **SMALL_GRIDS)


class LinearSubclass(nn.Linear):
    def forward(self, inputs):
        return 2 * super().forward(inputs)


class LogisticSubclass(linear_model.LogisticRegression):
    pass


def build_hooked_model():
    model = nn.Sequential(nn.Linear(2, 2), nn.ReLU(), nn.Linear(2, 2))
    model[1].register_forward_hook(lambda module, inputs, output: -output)
    return model


def build_patched_model():
    model = nn.Linear(2, 2)
    model.forward = torch.sin
    return model


@pytest.mark.parametrize(
    ("build_model", "message"),
    [
        (lambda X, y: nn.Sequential(nn.Linear(2, 2), nn.Tanh(), nn.Linear(2, 2)), "'Tanh'"),
        (lambda X, y: nn.Sequential(nn.Linear(2, 2), nn.ReLU()), "ends with Linear"),
        (lambda X, y: nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)), "alternate"),
        (lambda X, y: nn.Sequential(), "none"),
        (lambda X, y: LinearSubclass(2, 2), "'LinearSubclass'"),
        (lambda X, y: nn.utils.parametrizations.weight_norm(nn.Linear(2, 2)), "Parametrized"),
        (lambda X, y: build_hooked_model(), "hook"),
        (lambda X, y: build_patched_model(), "replaced forward"),
        (lambda X, y: nn.Linear(2, 2).half(), "model.float"),
        (lambda X, y: svm.SVC(kernel="linear").fit(X, y), "SVC"),
        (lambda X, y: pipeline.make_pipeline(svm.LinearSVC()).fit(X, y), "preprocessing"),
        (lambda X, y: LogisticSubclass().fit(X, y), "this LogisticSubclass"),
        (lambda X, y: svm.LinearSVC(), "not fitted"),
        (lambda X, y: linear_model.RidgeClassifier().fit(X, np.eye(2)[y]), "multi-label"),
        (lambda X, y: MLPClassifier([2], "tanh", tol=9).fit(X, y), "relu"),
        (lambda X, y: np.eye(2), "pairs"),
        (lambda X, y: [(np.eye(2), None), (np.eye(3), None)], "Layer 2"),
        (lambda X, y: [(np.eye(2), np.zeros(3))], "Layer 1"),
        (lambda X, y: [(np.eye(2) * math.nan, None)], "NaN"),
        (lambda X, y: [(np.eye(2) * 1e25, None)] * 2, "float32"),
    ],
)
def test_models_outside_the_proof_are_refused(build_model, message):
    X, y, _ = sample_clusters(20)
    with pytest.raises(rc.InputError, match=message):
        margin(build_model(X, y), X, y, norm=1)


def test_a_hook_on_every_module_is_refused():
    X, y, _ = sample_clusters(20)
    hook = nn.modules.module.register_module_forward_hook(lambda *_: None)
    with hook, pytest.raises(rc.InputError, match="hook"):
        margin(nn.Linear(2, 2), X, y, norm=1)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"X": [[1, 0], [0.8, 0.61]]}, "Row 1 of X has length 1.006"),
        ({"X": [[9, 0], [0, math.nan]]}, "Row 1 of X holds NaN"),
        ({"X": [[1, 0, 0]] * 2}, "2 columns"),
        ({"X": np.zeros((0, 2)), "y": []}, "one row per example"),
        ({"y": [0]}, "one label for each"),
        ({"y": [-1, 1]}, "no label -1"),
        ({"y": [0, math.nan]}, "cannot be a label"),
        ({"labels": ["a", "b", "c"]}, "one label per class"),
        ({"norm": 0}, "norm must be a positive"),
        ({"norm": None}, "norm must be a finite"),
        ({"sigmas": [1, 0]}, "sigmas must be"),
        ({"delta": 1}, "delta"),
        ({"prior": [(np.eye(3), None)]}, "same layers"),
        ({"prior": [(np.eye(2), None)]}, "own weights"),
    ],
)
def test_invalid_data_is_rejected(overrides, message):
    arguments = {"X": np.eye(2), "y": [0, 1], "norm": 1} | overrides
    with pytest.raises(rc.InputError, match=message):
        margin([(np.eye(2), None)], **arguments)


def test_sparse_inputs_and_weights_match_dense():
    X, y, directions = sample_clusters(300)
    model = linear_model.LogisticRegression().fit(X, y)
    dense = margin(model, X, y, norm=1)
    result = margin(model.sparsify(), sparse.csr_matrix(X), y, norm=1)
    assert result.error == pytest.approx(dense.error)
    assert margin(build_two_layers(directions), sparse.coo_array(X), y, norm=1).training_error == 0
    with pytest.raises(rc.InputError, match="has length 2"):
        margin(model, sparse.csr_matrix(2 * X), y, norm=1)


def test_data_frames_must_keep_the_fitted_columns():
    X, y, _ = sample_clusters(300)
    frame = pd.DataFrame(X, columns=["a", "b"])
    model = linear_model.LogisticRegression().fit(frame, y)
    result = margin(model, frame, pd.Series(y), norm=1)
    assert result.error == pytest.approx(margin(model, X, y, norm=1).error)
    with pytest.raises(rc.InputError, match="in its order"):
        margin(model, frame[["b", "a"]], y, norm=1)


def test_the_example_certifies_real_digits(capsys):
    example = runpy.run_path(Path(__file__).parents[2] / "examples" / "margin.py")
    assert example["linear"].error < 0.35
    assert "The cause is KL" in capsys.readouterr().out
