"""The caller's preprocessor and estimator, cloned and fitted on the prior's rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.frozen import FrozenEstimator

from riskcert.error_types.labels import LabelIndex
from riskcert.errors import InputError
from riskcert.numerics.arrays import Floats, Integers
from riskcert.sklearn.frames import RawRows, convert_to_frame
from riskcert.tabular.cells import Frame
from riskcert.tabular.components import convert_to_scores
from riskcert.tabular.objectives import Blend
from riskcert.tabular.prior import Prior


@dataclass(frozen=True)
class FittedPreprocessor:
    """A fitted transformer's output as a table."""

    transformer: Any

    def __call__(self, rows: RawRows) -> Frame:
        output = self.transformer.transform(rows.values)
        return convert_to_frame(output.toarray() if hasattr(output, "toarray") else output)


@dataclass(frozen=True)
class FittedEstimator:
    """The estimator's own predictions or, with `blend`, a decision rule on its probabilities."""

    estimator: Any
    prior_labels: LabelIndex | None = None
    blend: Blend | None = None

    def predict(self, rows: RawRows, seed: int | None = None) -> NDArray[Any]:
        if self.blend is None or self.prior_labels is None:
            return np.asarray(self.estimator.predict(rows.values)).reshape(len(rows))
        scores = _compute_scores(self.estimator, rows, self.prior_labels)
        return self.blend.rule.decode_scores(self.blend.weights[0] * scores + self.blend.bias)


def check_components(estimator: Any, preprocessor: Any, is_classification: bool) -> None:
    if preprocessor is not None and not hasattr(preprocessor, "transform"):
        raise InputError(
            f"preprocessor= needs a transformer, and {type(preprocessor).__name__} has no "
            "transform method. Give a classifier or a regressor as estimator=."
        )
    if estimator is not None and not hasattr(estimator, "predict"):
        raise InputError(
            f"estimator= needs a classifier or a regressor, and {type(estimator).__name__} has no "
            "predict method. Give a transformer as preprocessor=."
        )
    is_other_task = is_regressor if is_classification else is_classifier
    if hasattr(estimator, "__sklearn_tags__") and is_other_task(estimator):
        expected = "classifier" if is_classification else "regressor"
        raise InputError(f"estimator= needs a {expected}, not a {type(estimator).__name__}.")
    for name, given in (("estimator", estimator), ("preprocessor", preprocessor)):
        if _contains_frozen_estimator(given):
            raise InputError(
                f"{name}= holds a FrozenEstimator, which may have been fitted on the certifying "
                "rows. Give it unfitted or, if it never saw these rows, apply it before fit or "
                "certify its predictions with riskcert.certify."
            )


def _contains_frozen_estimator(value: Any) -> bool:
    """Containers are searched too, because `get_params` does not enter a search's grid."""
    if isinstance(value, FrozenEstimator):
        return True
    if hasattr(value, "get_params") and not isinstance(value, type):
        value = value.get_params(deep=False)
    if isinstance(value, Mapping):
        value = list(value.values())
    return isinstance(value, list | tuple) and any(map(_contains_frozen_estimator, value))


def fit_preprocessor(preprocessor: Any, seed: int, rows: RawRows, y: Any) -> FittedPreprocessor:
    return FittedPreprocessor(_fit_clone(preprocessor, seed, rows, y))


def fit_estimator(estimator: Any, prior: Prior) -> FittedEstimator:
    """With costs or class frequencies, its probabilities are calibrated by cross-validation."""

    def fit_rows(rows: Integers) -> Any:
        return _fit_clone(estimator, prior.seed, prior.inputs[rows], prior.decoded_targets[rows])

    fitted = fit_rows(np.arange(len(prior.targets)))
    needs_rule = prior.labels and (prior.spec.costs or prior.spec.by_class)
    if not needs_rule or not hasattr(fitted, "predict_proba"):
        return FittedEstimator(fitted)
    (objective,) = prior.list_objectives()
    labels = LabelIndex(prior.labels[index] for index in np.unique(prior.targets))
    sample = prior.build_sample(np.empty((len(prior.targets), 0)), objective)
    scores = np.concatenate(
        [
            _compute_scores(fit_rows(training), prior.inputs[validation], labels)
            for training, validation in sample.folds
        ]
    )
    rows = sample.validation_rows
    blend = objective.fit_blend(
        [scores], prior.targets[rows], sample.weights[rows], prior.slack_rate
    )
    return FittedEstimator(fitted, labels, blend)


def _fit_clone(estimator: Any, seed: int, rows: RawRows, y: NDArray[Any]) -> Any:
    """An unset `random_state` takes `seed`, so that a rerun repeats the result."""
    cloned = clone(estimator)
    parameters = cloned.get_params()
    unset = [key for key in parameters if key.endswith("random_state") and parameters[key] is None]
    cloned.set_params(**dict.fromkeys(unset, seed))
    cloned.fit(rows.values, np.array(y.tolist()))
    return cloned


def _compute_scores(estimator: Any, rows: RawRows, labels: LabelIndex) -> Floats:
    probabilities = np.zeros((len(rows), len(labels)))
    columns = [labels.find(label) for label in estimator.classes_]
    probabilities[:, columns] = estimator.predict_proba(rows.values)
    return convert_to_scores(probabilities)
