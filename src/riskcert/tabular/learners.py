"""The learners that the default method blends. Each tunes itself by cross-validation.

Work is limited by counts of rows, inputs and classes, never by time, so a run repeats exactly.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, special
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.linear_model import LogisticRegression, Ridge

from riskcert.numerics.arrays import Floats, Integers
from riskcert.tabular.components import Component, Forest, Kernel, Linear, compute_kernel
from riskcert.tabular.conversion import convert_forest

_FOLD_COUNT = 5
_MAX_DENSE_ROWS = 20_000  # for the linear and kernel models, which gain little from more
_MAX_CENTRES = 800
_MAX_TREE_VALUES = 160_000  # leaves x scores in one randomised tree, which limits the file's size


@dataclass(frozen=True, eq=False)
class TrainingSample:
    """Rows of the prior, in the order of their units' `ranks` in a uniform permutation.

    `targets` are class indices or, if `score_count` is 1, standardised values. `weights` make
    every unit count the same.
    """

    inputs: Floats
    targets: NDArray[Any]
    weights: Floats
    ranks: Integers
    score_count: int
    seed: int
    max_training_rank: float = np.inf
    """Folds train on lower ranks only, which gives a point on the learning curve."""
    validation_size: int = 1_400
    """Further folds are skipped once about so many units have been predicted."""

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def is_regression(self) -> bool:
        return self.score_count == 1

    @cached_property
    def folds(self) -> list[tuple[Integers, Integers]]:
        """The training and validation rows of each fold. A unit is never on both sides."""
        unit_count = int(self.ranks[-1]) + 1
        fold_count = np.clip(round(_FOLD_COUNT * self.validation_size / unit_count), 1, _FOLD_COUNT)
        is_usable = self.ranks < self.max_training_rank
        masks = (self.ranks % _FOLD_COUNT == fold for fold in range(min(fold_count, unit_count)))
        return [(np.flatnonzero(~mask & is_usable), np.flatnonzero(mask)) for mask in masks]

    @cached_property
    def validation_rows(self) -> Integers:
        return np.concatenate([validation for _, validation in self.folds])

    def select_rows(self, rows: Integers | slice) -> "TrainingSample":
        names = ("inputs", "targets", "weights", "ranks")
        return replace(self, **{name: getattr(self, name)[rows] for name in names})

    def encode_targets(self) -> Floats:
        """One column per score: the value, or one-hot classes."""
        if self.is_regression:
            return self.targets[:, None]
        return np.asarray(self.targets[:, None] == np.arange(self.score_count), np.float64)

    def predict_out_of_fold(self, fit: Callable[["TrainingSample"], Component]) -> Floats:
        """Scores for `validation_rows`."""
        return np.concatenate(
            [
                fit(self.select_rows(training)).compute_scores(self.inputs[validation])
                for training, validation in self.folds
            ]
        )

    def compute_squared_error(self, predictions: Floats) -> float:
        rows = self.validation_rows
        errors = np.square(predictions - self.encode_targets()[rows]).sum(axis=1)
        return float(np.average(errors, weights=self.weights[rows]))


class Candidate(NamedTuple):
    """Out-of-fold scores, and a function that fits the same setting on the whole sample."""

    scores: Floats
    fit: Callable[[], Component]


Learner = Callable[[TrainingSample], Candidate]


def validate_linear(
    sample: TrainingSample, penalties: tuple[float, ...] = (30.0, 3.0, 0.1)
) -> Candidate:
    def compute_error(candidate: Candidate) -> float:
        scores = candidate.scores
        return sample.compute_squared_error(
            scores if sample.is_regression else special.softmax(scores, axis=1)
        )

    fits = [partial(_fit_linear, penalty=penalty) for penalty in penalties]
    candidates = (Candidate(sample.predict_out_of_fold(fit), partial(fit, sample)) for fit in fits)
    return min(candidates, key=compute_error)


def _fit_linear(sample: TrainingSample, penalty: float) -> Linear:
    sample = sample.select_rows(slice(_MAX_DENSE_ROWS))
    if sample.is_regression:
        model = Ridge(penalty).fit(sample.inputs, sample.targets, sample.weights)
        return Linear(model.coef_[:, None], np.array([model.intercept_]))
    classes = np.unique(sample.targets)
    weights = np.zeros((sample.inputs.shape[1], sample.score_count))
    bias = np.full(sample.score_count, -np.log(len(sample) + 1))  # for a class with no rows
    bias[classes] = 0.0
    if len(classes) > 1:
        model = LogisticRegression(C=1 / penalty, tol=1e-3)
        model.fit(sample.inputs, sample.targets, sample.weights)
        fitted = classes[-len(model.coef_) :]  # with two classes, only the second has weights
        weights[:, fitted], bias[fitted] = model.coef_.T, model.intercept_
    return Linear(weights, bias)


def validate_forest(sample: TrainingSample, max_fold_trees: int = 25) -> Candidate:
    tree_count = int(np.clip(len(sample) / 3, 8, np.clip(3e5 / len(sample), 50, 150)))
    fit_fold = partial(_fit_forest, tree_count=min(max_fold_trees, max(3, tree_count // 5)))
    return Candidate(sample.predict_out_of_fold(fit_fold), partial(_fit_forest, sample, tree_count))


def _fit_forest(sample: TrainingSample, tree_count: int) -> Forest:
    return convert_forest(_fit_extra_trees(sample, tree_count), sample.score_count)


def _fit_extra_trees(sample: TrainingSample, tree_count: int) -> Any:
    width = sample.inputs.shape[1]
    share = 0.6 if sample.is_regression else 0.35
    return (ExtraTreesRegressor if sample.is_regression else ExtraTreesClassifier)(
        tree_count,
        max_features=max(1, round(min(share * width, 2.5 * width**0.5) + 0.49)),
        min_samples_leaf=max(1, len(sample) * max(20, sample.score_count) // _MAX_TREE_VALUES),
        min_samples_split=3,
        random_state=sample.seed,
    ).fit(sample.inputs, sample.targets, sample.weights)


def validate_kernel(sample: TrainingSample) -> Candidate:
    """Kernel ridge regression by the Nystroem method, on inputs weighted by their importance."""
    head = sample.select_rows(slice(_MAX_DENSE_ROWS))
    importances = _fit_extra_trees(head.select_rows(slice(4_000)), 10).feature_importances_
    deviations = head.inputs.std(axis=0)
    scales = np.sqrt(importances) / np.maximum(deviations, 0.3)
    candidates = (c for gamma in (0.12, 0.6) for c in _list_kernels(sample, scales * gamma**0.5))
    return min(candidates, key=lambda candidate: sample.compute_squared_error(candidate.scores))


def _list_kernels(sample: TrainingSample, scales: Floats) -> list[Candidate]:
    """A candidate for each penalty. They share the normal equations."""
    centres = sample.inputs[:_MAX_CENTRES] * scales
    regulariser = compute_kernel(centres, centres) + 1e-5 * np.eye(len(centres))
    targets = sample.encode_targets()

    def build_equations(rows: Integers) -> tuple[Floats, Floats]:
        rows = rows[rows < _MAX_DENSE_ROWS]
        roots = np.sqrt(sample.weights[rows, None])
        design = compute_kernel(sample.inputs[rows] * scales, centres) * roots
        return design.T @ design, design.T @ (targets[rows] * roots)

    def solve_weights(gram: Floats, moments: Floats, penalty: float) -> Floats:
        jitter = 1e-14 * gram.trace() * np.eye(len(gram))  # above the sums' rounding error
        factor = linalg.cho_factor(gram + jitter + penalty * regulariser, check_finite=False)
        return np.asarray(linalg.cho_solve(factor, moments, check_finite=False))

    gram, moments = build_equations(np.arange(len(sample)))
    scores: dict[float, list[Floats]] = {penalty: [] for penalty in (0.01, 0.15, 2.0)}
    for _, validation in sample.folds:
        fold_gram, fold_moments = build_equations(validation)
        kernel = compute_kernel(sample.inputs[validation] * scales, centres)
        for penalty, parts in scores.items():
            parts.append(kernel @ solve_weights(gram - fold_gram, moments - fold_moments, penalty))

    def fit_kernel(penalty: float) -> Kernel:
        return Kernel(scales, centres, solve_weights(gram, moments, penalty))

    return [Candidate(np.concatenate(scores[key]), partial(fit_kernel, key)) for key in scores]
