"""Error bounds for a deterministic model from its own training data (Liao, Theorem 2.7)."""

import math
import textwrap
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from riskcert.bounds.arguments import validate_grid
from riskcert.bounds.networks import Network, read_network
from riskcert.bounds.perturbation import (
    LinearPerturbation,
    NetworkPerturbation,
    Perturbation,
    compute_row_norms,
)
from riskcert.error_types.labels import Label, LabelIndex, validate_labels
from riskcert.errors import InputError, format_values
from riskcert.numerics.arrays import Floats, Integers, to_numpy
from riskcert.numerics.checks import validate_delta, validate_real
from riskcert.numerics.constant import log_xi
from riskcert.numerics.proportion import kl_upper
from riskcert.numerics.rounding import format_lower, format_upper, round_up

Cause = Literal["training error", "margin loss", "kl", "sample size"]

_DEFAULT_GAMMAS = 2.0 ** (np.arange(-24, 37) / 2)
_DEFAULT_SIGMAS = 2.0 ** (np.arange(-40, 21) / 2)
_NORM_TOLERANCE = 1e-6  # rows that were scaled to the norm in float32 may exceed it by this much


@dataclass(frozen=True)
class MarginCertificate:
    """With probability 1 - `delta` over the `m` examples, the true error is at most `error`.

    `gamma` and `sigma` are the best of `pairs` pairs. `margin_loss`, `kl` and
    `detection_probability` are their terms, and `is_truncated` says that the posterior was
    truncated. Where the bound is no better than guessing, `cause` names the responsible term.
    """

    error: float
    delta: float
    m: int
    norm: float
    training_error: float
    margin_loss: float
    kl: float
    gamma: float
    sigma: float
    pairs: int
    cause: Cause | None
    explanation: str
    detection_probability: float
    is_truncated: bool

    @property
    def vacuous(self) -> bool:
        return self.cause is not None

    def __str__(self) -> str:
        claim = (
            f"With probability at least 1 - {self.delta}, this model's error on new data is at "
            f"most {format_upper(self.error)}."
        )
        return "\n".join(textwrap.fill(text, 100) for text in (claim, self.explanation))


class _GridTerms(NamedTuple):
    """The bound and its terms, with one row per sigma and one column per gamma."""

    error: Floats
    margin_loss: Floats
    detection_probability: Floats
    kl: Floats


def margin(
    model: Any,
    X: Any,
    y: Any,
    *,
    norm: float,
    prior: Any = None,
    labels: Any = None,
    gammas: Any = None,
    sigmas: Any = None,
    delta: float = 0.05,
) -> MarginCertificate:
    """Bound the error of a linear model or ReLU network, using the data that it was trained on.

    A model that has wide margins and small weights keeps its predictions under noise, so a
    PAC-Bayes bound for its perturbed copies also holds for the model itself.

    `model` is a list of (weight, bias) pairs, a scikit-learn classifier or a torch module.
    `labels` names the class of each output; the default is the model's own, or else 0..K-1.
    These must not depend on the examples: `norm`, a limit on each input's Euclidean length;
    `prior`, a model of the same shape (by default all zeros); and the grids of margins `gammas`
    and noise scales `sigmas`, whose pairs share `delta`.
    """
    network, delta = read_network(model), validate_delta(delta)
    norm = validate_grid(validate_real(norm, "norm"), "norm").item()
    gammas = _DEFAULT_GAMMAS if gammas is None else validate_grid(gammas, "gammas")
    sigmas = _DEFAULT_SIGMAS if sigmas is None else validate_grid(sigmas, "sigmas")
    _validate_columns(model, X)
    inputs = _validate_inputs(X, network, norm)
    m, pair_count = inputs.shape[0], len(gammas) * len(sigmas)
    targets = _encode_targets(y, resolve_labels(network, labels), m)
    is_truncated = len(network.layers) > 1
    noise = (NetworkPerturbation if is_truncated else LinearPerturbation)(
        network, inputs, targets, norm * (1 + 2 * _NORM_TOLERANCE)
    )
    distance = _compute_squared_distance(network, prior)
    overhead = compute_overhead(m, pair_count, delta, is_truncated=is_truncated)

    def evaluate_grid(gammas: Floats, sigmas: Floats, is_approximate: bool) -> _GridTerms:
        rows = [noise.bound_losses(gammas, sigma, is_approximate) for sigma in sigmas.tolist()]
        loss, detection = np.stack(rows, axis=1)
        loss = np.minimum(loss, 1)
        kl = np.broadcast_to(round_up(distance / (2 * sigmas**2))[:, None], loss.shape)
        return _GridTerms(bound_error(loss, detection, kl + overhead, m), loss, detection, kl)

    # The pairs share delta, so any way of selecting one is valid.
    grid = evaluate_grid(gammas, sigmas, is_approximate=True)
    row, column = np.unravel_index(grid.error.argmin(), grid.error.shape)
    selected = evaluate_grid(gammas[[column]], sigmas[[row]], is_approximate=False)
    error, loss, detection, kl = (term.item() for term in selected)
    gamma, sigma = float(gammas[column]), float(sigmas[row])
    training_error, chance_error = float((noise.margins <= 0).mean()), 1 - 1 / network.class_count

    cause: Cause | None = None
    if error < chance_error:
        explanation = (
            f"Its error on its {m:,} training examples is {training_error:.3g}. At margin gamma = "
            f"{gamma:.3g} and noise sigma = {sigma:.3g}, the best of {pair_count:,} pairs, the "
            f"margin loss is {format_upper(loss)} and KL is {format_upper(kl)} nats."
        )
    else:
        cause, reason = _diagnose_vacuous_bound(grid, noise, training_error, chance_error, overhead)
        explanation = (
            f"This bound is vacuous: guessing has an error of {chance_error:.3g}. {reason}"
        )
    return MarginCertificate(
        error=error,
        delta=delta,
        m=m,
        norm=norm,
        training_error=training_error,
        margin_loss=loss,
        kl=kl,
        gamma=gamma,
        sigma=sigma,
        pairs=pair_count,
        cause=cause,
        explanation=explanation,
        detection_probability=detection,
        is_truncated=is_truncated,
    )


def compute_overhead(m: int, pair_count: int, delta: float, *, is_truncated: bool) -> float:
    """The nats added to KL. A symmetric truncation to half of the mass costs ln 2."""
    return is_truncated * math.log(2) + log_xi(m, 2) + math.log(pair_count) - math.log(delta)


def bound_error(margin_loss: Any, detection_probability: Any, nats: Any, m: int) -> Floats:
    """The kl bound on the perturbed copies' loss, divided by their `detection_probability`."""
    loss_bound = round_up(kl_upper(margin_loss, 1 - margin_loss, round_up(nats / m, 8)))
    is_below_one = loss_bound < detection_probability
    error: Floats = np.divide(
        loss_bound, detection_probability, out=np.ones(np.shape(loss_bound)), where=is_below_one
    )
    return error


def resolve_labels(network: Network, labels: Any) -> tuple[Label, ...]:
    """The class of each output: `labels`, the model's own classes, or 0..K-1."""
    if labels is not None and network.classes is not None:
        raise InputError("A scikit-learn model has its own classes_. Leave labels out.")
    names = network.classes if labels is None else labels
    resolved = validate_labels(range(network.class_count) if names is None else names)
    if len(resolved) != network.class_count:
        raise InputError(
            f"The model scores {network.class_count:,} classes, but the labels are "
            f"{format_values(resolved)}. Give one label per class."
        )
    return resolved


def _diagnose_vacuous_bound(
    grid: _GridTerms,
    noise: Perturbation,
    training_error: float,
    chance_error: float,
    overhead: float,
) -> tuple[Cause, str]:
    """Find the lowest KL among the pairs whose margin loss is well below `chance_error`."""
    m, target_loss = len(noise.margins), (training_error + chance_error) / 2
    if training_error >= 0.9 * chance_error:
        return "training error", (
            f"The cause is the training error, which is {training_error:.3g} on these examples. "
            "Check the labels and the preprocessing."
        )
    is_below_target = grid.margin_loss < target_loss * grid.detection_probability
    if not is_below_target.any():
        return "margin loss", (
            f"The cause is the margin loss: no gamma and sigma in the grids bring it below "
            f"{target_loss:.3g}, as the median margin of {np.median(noise.margins):.3g} does not "
            "exceed the noise and the rounding error. Train for wider margins, or use the "
            "default grids."
        )
    kl = float(grid.kl[is_below_target].min())
    if kl < overhead:
        return "sample size", (
            f"The cause is the sample size: delta and the grids cost {format_upper(overhead)} "
            f"nats, too many for {m:,} examples. Use more examples or smaller grids."
        )
    depth_note = (
        f" Noise is amplified by the layers' spectral norms, whose product is "
        f"{math.prod(noise.spectral_norms):.3g}."
    )
    return "kl", (
        f"The cause is KL: noise small enough to keep the margin loss below {target_loss:.3g} "
        f"costs {format_lower(kl)} nats or more, and a useful bound needs well under one nat for "
        f"each of the {m:,} examples.{depth_note if len(noise.layers) > 1 else ''} Use smaller "
        "weights, a prior nearer the model, or riskcert.torch.fit."
    )


def _validate_columns(model: Any, X: Any) -> None:
    expected, actual = getattr(model, "feature_names_in_", None), getattr(X, "columns", None)
    if expected is not None and actual is not None and list(expected) != list(actual):
        raise InputError(
            f"X must have the model's columns, in its order: {format_values(expected)}."
        )


def _validate_inputs(X: Any, network: Network, norm: float) -> Any:
    """X in float64. A sparse X stays sparse."""
    from scipy import sparse  # slow to import, and needed only here

    is_sparse = bool(sparse.issparse(X))
    inputs: Any = sparse.csr_array(X, dtype=np.float64) if is_sparse else to_numpy(X, "X")
    feature_count = network.layers[0].shape[1] - 1
    if inputs.ndim != 2 or inputs.shape[1] != feature_count or not inputs.shape[0]:
        raise InputError(
            f"X must have one row per example and {feature_count:,} columns, as the model does, "
            f"but its shape is {inputs.shape}."
        )
    with np.errstate(over="ignore"):
        row_norms = compute_row_norms(inputs)
    row = int(row_norms.argmax())  # the first NaN, if there is one
    if not np.isfinite(row_norms[row]):
        raise InputError(f"Row {row} of X holds NaN or an infinite value. Impute it first.")
    if row_norms[row] > norm * (1 + _NORM_TOLERANCE):
        raise InputError(
            f"Row {row} of X has length {format_upper(row_norms[row], 6)}, above norm={norm:g}. "
            "State a limit that follows from what the features are (d pixels in [0, 1] give "
            "sqrt(d)), or scale each row to length 1 before training. Do not take the limit "
            "from these examples."
        )
    return inputs


def _encode_targets(y: Any, labels: tuple[Label, ...], m: int) -> Integers:
    targets = np.array(y.tolist() if hasattr(y, "tolist") else y, dtype=object)
    if targets.shape not in ((m,), (m, 1)):
        raise InputError(f"y needs one label for each of the {m:,} rows of X, not {targets.shape}.")
    index = LabelIndex(labels)
    try:
        return np.array([index.find(label) for label in targets.flat], dtype=np.int64)
    except InputError as error:
        raise InputError(f"y does not fit the model's classes (see labels=). {error}") from error


def _compute_squared_distance(network: Network, prior: Any) -> float:
    """|w - w0|^2, rounded up."""
    layers = network.layers
    if prior is not None:
        prior_layers = read_network(prior).layers
        if [layer.shape for layer in prior_layers] != [layer.shape for layer in layers]:
            raise InputError("prior must have the same layers and widths as the model.")
        layers = [layer - centre for layer, centre in zip(layers, prior_layers, strict=True)]
        if not any(layer.any() for layer in layers):
            raise InputError(
                "prior has the model's own weights, but it must not have seen these examples. "
                "Copy the model before training it. For held-out data, use riskcert.certify."
            )
    return round_up(
        sum(float((layer**2).sum()) for layer in layers), sum(layer.size for layer in layers) + 4
    )
