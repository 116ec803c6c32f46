"""Boosted trees from LightGBM, with settings that follow from the size of the sample."""

from dataclasses import replace
from functools import partial
from typing import Any

import lightgbm
import numpy as np
from joblib import cpu_count
from numpy.typing import NDArray

from riskcert.tabular.components import Trees
from riskcert.tabular.conversion import convert_booster
from riskcert.tabular.learners import Candidate, Learner, TrainingSample

_MIN_ROWS = 60
_MAX_CLASSES = 40
_MAX_DEEP_CLASSES = 10
_MAX_ROUNDS = 800
_MAX_TREES = 2_400
_MAX_WORK = 3e9  # trees x rows x (non-zero inputs + _ROW_OVERHEAD): about 20 seconds
_ROW_OVERHEAD = 20
_SHALLOW_LEAF_COUNT = 5
_MIN_MULTITHREADED_ROWS = 50_000


def list_boosters(sample: TrainingSample) -> list[Learner]:
    """A booster of deep trees and one of shallow trees, if the sample suits boosting."""
    if len(sample) < _MIN_ROWS or sample.score_count > _MAX_CLASSES:
        return []
    leaf_counts = [_SHALLOW_LEAF_COUNT]
    # Every round has a tree per class, and a class with few rows cannot fill a deep one.
    if sample.score_count <= max(_MAX_DEEP_CLASSES, len(sample) / 1_000):
        leaf_counts.insert(0, int(np.clip(len(sample) // 400, 24, 127)))
    return [partial(validate_booster, leaf_count=leaf_count) for leaf_count in leaf_counts]


def validate_booster(sample: TrainingSample, leaf_count: int) -> Candidate:
    """Early stopping on the folds chooses the number of rounds."""
    parameters, max_rounds = _select_parameters(sample, leaf_count)
    inputs = sample.inputs.astype(np.float32)
    dataset = lightgbm.Dataset(inputs, sample.targets, weight=sample.weights, params=parameters)
    min_gain = min(1e-3, 0.3 / len(sample)) * (0.1 if sample.is_regression else 1)
    boosters: Any = lightgbm.cv(
        parameters,
        dataset,
        max_rounds,
        folds=sample.folds,
        callbacks=[lightgbm.early_stopping(15, verbose=False, min_delta=min_gain)],
        return_cvbooster=True,
    )["cvbooster"]
    round_count = boosters.best_iteration or max_rounds
    scores = [
        booster.predict(inputs[rows], num_iteration=round_count, raw_score=True, num_threads=1)
        for booster, (_, rows) in zip(boosters.boosters, sample.folds, strict=True)
    ]

    def fit_trees() -> Trees:
        # The whole sample is larger than a fold's, and so supports a few more rounds.
        booster = lightgbm.train(parameters, dataset, min(max_rounds, round(1.1 * round_count)))
        trees = convert_booster(booster)
        return replace(trees, values=_pad_binary(trees.values, sample))

    stacked = np.concatenate(scores).reshape(len(sample.validation_rows), -1)
    return Candidate(_pad_binary(stacked, sample), fit_trees)


def _select_parameters(sample: TrainingSample, leaf_count: int) -> tuple[dict[str, Any], int]:
    """LightGBM's parameters and the most rounds. Costly rounds are fewer, at a higher rate."""
    row_count, width = sample.inputs.shape
    is_shallow = leaf_count == _SHALLOW_LEAF_COUNT
    trees_per_round = sample.score_count if sample.score_count > 2 else 1
    dense_width = np.count_nonzero(sample.inputs[:1_000], axis=1).mean()
    max_trees = min(_MAX_TREES, _MAX_WORK / row_count / (dense_width + _ROW_OVERHEAD))
    max_rounds = int(np.clip(max_trees / trees_per_round, 40, _MAX_ROUNDS))
    rate_factor = max(np.clip((trees_per_round * width / 30) ** 0.35, 1, 2.5), 200 / max_rounds)
    if sample.is_regression:
        # Bands reward the median more than the mean, so one of the two boosters is robust.
        objective = {"objective": "huber", "alpha": 0.3} if is_shallow else {"objective": "l2"}
    elif sample.score_count == 2:
        objective = {"objective": "binary"}
    else:
        objective = {"objective": "multiclass", "num_class": sample.score_count}
    parameters = objective | {
        "num_leaves": leaf_count,
        "learning_rate": min(0.4, (0.12 if is_shallow else 0.06) * float(rate_factor)),
        "min_data_in_leaf": int(np.clip(row_count // 60, 4, 20)),
        "lambda_l2": 1.0,
        "feature_fraction": min(0.7 if width > 4 else 1.0, max(0.1, 3.5 / width**0.5)),
        "bagging_fraction": 0.8,
        "bagging_freq": 1,
        "max_bin": 63 if trees_per_round * width > 120 and row_count < 10_000 else 255,
        "use_missing": False,
        "feature_pre_filter": False,
        "seed": sample.seed,
        "deterministic": True,  # whatever the number of threads
        "force_col_wise": True,
        "num_threads": max(1, cpu_count() // 2) if row_count >= _MIN_MULTITHREADED_ROWS else 1,
        "verbosity": -1,
    }
    return parameters, max_rounds


def _pad_binary(scores: NDArray[Any], sample: TrainingSample) -> NDArray[Any]:
    """With two classes LightGBM gives only the second score; the first is 0."""
    return np.pad(scores, ((0, 0), (1, 0))) if sample.score_count == 2 else scores
