"""Training on a table, for `riskcert train` and the scikit-learn estimators alike."""

from dataclasses import replace
from typing import Any

import numpy as np

from riskcert.error_types.labels import Label
from riskcert.errors import InputError, format_value
from riskcert.sampling.seeds import draw_seed
from riskcert.tabular.config import TrainingConfig, TrainingData, TrainingResult
from riskcert.tabular.extras import require_extra


def train_model(
    data: TrainingData, config: TrainingConfig, fit_predictor: Any = None
) -> TrainingResult:
    """Train and certify by the method of `config`. `fit_predictor` is as in `train_holdout`."""
    seed = draw_seed() if config.seed is None else config.seed
    if config.only is not None and not isinstance(config.only, str) and np.iterable(config.only):
        config = replace(config, only=tuple(config.only))  # it is read more than once
    require_extra("tables", "Training on a table")
    if config.resolve_method() == "holdout":
        from riskcert.tabular.holdout import train_holdout

        return train_holdout(data, config, seed, fit_predictor)
    if fit_predictor is not None:
        raise InputError(
            "estimator= needs method='holdout', with stochastic=False and prior_fraction above 0."
        )
    require_extra("train", "The method 'pac-bayes'")
    from riskcert.tabular.pac_bayes import train_pac_bayes

    return train_pac_bayes(data, config, seed)


def check_class_count(labels: tuple[Label, ...]) -> None:
    if len(labels) == 1:
        raise InputError(
            f"The target has only one class, {format_value(labels[0])}, so there is nothing to "
            "learn."
        )
