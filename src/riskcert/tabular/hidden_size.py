"""Choosing whether the PAC-Bayes method's network has a hidden layer."""

import warnings
from typing import Any

import numpy as np
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.neural_network import MLPClassifier, MLPRegressor

from riskcert.numerics.arrays import Floats
from riskcert.tabular.features import compute_centre_and_spread

HIDDEN_SIZE = 64

_MIN_SELECTION_ROWS = 101
_MAX_SELECTION_ROWS = 3000
_MAX_SELECTION_LABELS = 100
_FOLD_COUNT = 3


def select_hidden_size(inputs: Floats, targets: Any, is_regression: bool) -> int:
    """0, unless a hidden layer does clearly better when cross-validated.

    The arguments are the prior's rows.
    """
    rows = np.random.default_rng(0).permutation(len(inputs))[:_MAX_SELECTION_ROWS]
    if len(rows) < _MIN_SELECTION_ROWS:
        return 0
    inputs, targets = inputs[rows], np.asarray(targets)[rows]
    if is_regression:
        centre, spread = compute_centre_and_spread(targets)
        targets = np.clip((targets - centre) / spread, -10, 10)
    else:
        labels, targets = np.unique(targets.astype(str), return_inverse=True)
        if not 1 < len(labels) <= _MAX_SELECTION_LABELS:
            return 0
    linear, network = (
        _compute_validation_losses(inputs, targets, is_regression, sizes)
        for sizes in ((), (HIDDEN_SIZE,))
    )
    gains = linear - network
    return HIDDEN_SIZE if gains.mean() > 1.5 * gains.std() / np.sqrt(len(gains)) else 0


def _compute_validation_losses(
    inputs: Floats, targets: Any, is_regression: bool, sizes: tuple[int, ...]
) -> Floats:
    model = (MLPRegressor if is_regression else MLPClassifier)(
        hidden_layer_sizes=sizes, solver="lbfgs", alpha=1.0, max_iter=60, random_state=0
    )
    with warnings.catch_warnings(action="ignore"):  # a rough fit is enough to choose by
        predictions = cross_val_predict(model, inputs, targets, cv=KFold(_FOLD_COUNT))
    return np.asarray(
        abs(predictions - targets) if is_regression else predictions != targets, np.float64
    )
