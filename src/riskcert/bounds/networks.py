"""Reading a linear model or ReLU network into plain weights, and refusing everything else.

Only exact types are known to compute the function of their weights. torch and scikit-learn are
never imported: a model of theirs means that they are loaded already.
"""

import sys
from typing import Any, NamedTuple

import numpy as np

from riskcert.errors import InputError, format_value, format_values
from riskcert.numerics.arrays import Floats, to_numpy

_SKLEARN_LINEAR = (
    "LinearDiscriminantAnalysis",
    "LinearSVC",
    "LogisticRegression",
    "LogisticRegressionCV",
    "Perceptron",
    "RidgeClassifier",
    "RidgeClassifierCV",
    "SGDClassifier",
)
_MAX_WEIGHT = 1e30


class Network(NamedTuple):
    """Affine layers with a ReLU between each two. A layer's last column is its bias."""

    layers: list[Floats]
    classes: Any = None
    tie_tolerance: float = 0.0
    """Scores closer than this may be treated as tied by the model's own `predict`."""

    @property
    def class_count(self) -> int:
        """A single output stands for two classes, the second where it is positive."""
        return max(2, len(self.layers[-1]))

    def compute_scores(self, inputs: Floats) -> Floats:
        for depth, layer in enumerate(self.layers):
            inputs = (np.maximum(inputs, 0) if depth else inputs) @ layer[:, :-1].T + layer[:, -1]
        return inputs


def read_network(model: Any) -> Network:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(model, torch.nn.Module):
        return Network(_build_layers(_read_torch_weights(model, torch)))
    if type(model).__module__.startswith("sklearn."):
        return _read_sklearn_model(model)
    if isinstance(model, list | tuple) and model and all(map(_is_pair, model)):
        return Network(_build_layers(model))
    raise InputError(
        f"A margin certificate cannot be proved for this {type(model).__name__}. Give a list of "
        "(weight, bias) pairs, a scikit-learn linear classifier or MLPClassifier, or a torch "
        "Linear or Sequential of Linear and ReLU. riskcert.certify takes any model's predictions "
        "on held-out data."
    )


def _is_pair(layer: Any) -> bool:
    return isinstance(layer, list | tuple) and len(layer) == 2


def _build_layers(pairs: Any) -> list[Floats]:
    layers: list[Floats] = []
    for layer_number, (raw_weight, raw_bias) in enumerate(pairs, start=1):
        weight = np.atleast_2d(to_numpy(raw_weight, "A weight"))
        bias = np.zeros(len(weight)) if raw_bias is None else to_numpy(raw_bias, "A bias")
        has_valid_shape = weight.ndim == 2 and weight.size and bias.shape in ((), (len(weight),))
        if not has_valid_shape or (layers and weight.shape[1] != len(layers[-1])):
            raise InputError(
                f"Layer {layer_number} has a weight of shape {weight.shape} and a bias of shape "
                f"{bias.shape}. Each weight must be (outputs, inputs), with as many inputs as the "
                "layer before has outputs, and each bias (outputs,) or None."
            )
        layers.append(np.column_stack([weight, np.broadcast_to(bias, len(weight))]))
        if not (abs(layers[-1]) <= _MAX_WEIGHT).all():
            raise InputError(
                f"Layer {layer_number} has NaN or weights above 1e30. Did its training diverge?"
            )
    return layers


def _read_sklearn_model(model: Any) -> Network:
    name = type(model).__name__
    is_mlp = name == "MLPClassifier"
    if not is_mlp and name not in _SKLEARN_LINEAR:
        raise InputError(
            f"A margin certificate cannot be proved for a {name}. From scikit-learn it takes "
            f"{format_values([*_SKLEARN_LINEAR, 'MLPClassifier'])}. Apply any preprocessing "
            "yourself, with settings that were not fitted on these examples."
        )
    if not hasattr(model, "coefs_" if is_mlp else "coef_"):
        raise InputError(f"This {name} is not fitted. Call its fit method first.")
    if getattr(getattr(model, "_label_binarizer", None), "y_type_", "").startswith("multilabel"):
        raise InputError(f"This {name} is multi-label. Margins need one class per example.")
    if not is_mlp:
        weight = model.coef_.toarray() if hasattr(model.coef_, "toarray") else model.coef_
        return Network(_build_layers([(weight, model.intercept_)]), model.classes_)
    if model.activation != "relu":
        raise InputError(
            f"The proof needs activation='relu', not {format_value(model.activation)}."
        )
    pairs = [(w.T, b) for w, b in zip(model.coefs_, model.intercepts_, strict=True)]
    # It predicts from rounded probabilities, which merge scores that are nearly equal.
    return Network(
        _build_layers(pairs), model.classes_, tie_tolerance=float(8 * np.finfo(np.float32).eps)
    )


def _read_torch_weights(model: Any, torch: Any) -> list[tuple[Any, Any]]:
    nn = torch.nn
    modules = list(model) if type(model) is nn.Sequential else [model]
    if [type(module) for module in modules] != [
        nn.Linear,
        *[nn.ReLU, nn.Linear] * (len(modules) // 2),
    ]:
        raise InputError(
            "The proof covers a Linear, or a Sequential in which Linear and ReLU alternate and "
            "which starts and ends with Linear, but no subclass of these. This model has "
            f"{format_values(type(module).__name__ for module in modules)}."
        )
    global_registry = nn.modules.module
    if (
        global_registry._global_forward_hooks
        or global_registry._global_forward_pre_hooks
        or any(p._forward_hooks or p._forward_pre_hooks for p in (model, *modules))
        or any("forward" in vars(p) for p in (model, *modules))
    ):
        raise InputError(
            "The model has a forward hook or a replaced forward method, so it may not compute "
            "the function of its weights. Remove it first."
        )
    for weight in model.parameters():
        if type(weight) is not nn.Parameter or weight.dtype not in (torch.float32, torch.float64):
            raise InputError("The proof needs plain float32 or float64 weights. Use model.float().")
    return [(linear.weight, linear.bias) for linear in modules[::2]]
