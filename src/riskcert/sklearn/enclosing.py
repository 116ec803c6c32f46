"""Detecting a Pipeline or a search around an estimator, which has seen its certifying rows.

scikit-learn tells an estimator nothing about its caller, so this reads the call stack.
"""

import inspect
from collections.abc import Iterator
from typing import Any, NamedTuple

from joblib import Parallel
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import VotingClassifier, VotingRegressor
from sklearn.model_selection import GridSearchCV, ParameterGrid, RandomizedSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils import get_tags

from riskcert.errors import format_value

# These pass the rows on unchanged, and choose nothing.
_TRANSPARENT_TYPES = (
    MultiOutputClassifier,
    MultiOutputRegressor,
    OneVsRestClassifier,
    VotingClassifier,
    VotingRegressor,
)
_INPUT_ATTRIBUTES = {"n_features_in_", "feature_names_in_", "_sklearn_output_config"}


class Enclosure(NamedTuple):
    """How many settings the enclosing searches choose among, and any reason to withhold."""

    candidate_count: int
    leak: str | None


def inspect_enclosure(estimator: BaseEstimator) -> Enclosure:
    if _is_in_meta_estimator_worker():
        return Enclosure(
            1,
            "A meta-estimator fitted this estimator in a parallel worker, which cannot detect an "
            "enclosing Pipeline or search. Set the meta-estimator's n_jobs to 1.",
        )
    candidate_count = 1
    for outer in _list_enclosing_estimators(estimator):
        name = type(outer).__name__
        if isinstance(outer, Pipeline):
            fitted = [key for key, step in outer.steps[:-1] if not _is_stateless(step)]
            if fitted:
                return Enclosure(
                    1,
                    f"The Pipeline fitted its step {format_value(fitted[0])} on every row, "
                    "including those that would certify. Give the earlier steps as preprocessor=, "
                    "or the whole Pipeline as estimator=; both are fitted on the prior's rows.",
                )
        elif type(outer) is GridSearchCV:
            candidate_count *= len(ParameterGrid(outer.param_grid))
        elif type(outer) is RandomizedSearchCV:
            candidate_count *= outer.n_iter
        elif type(outer) not in _TRANSPARENT_TYPES:
            return Enclosure(
                1,
                f"{name} fitted this estimator, and may have chosen its settings or changed its "
                f"rows after seeing those that would certify. Give the {name} as estimator=, or "
                "its transformations as preprocessor=; both are fitted on the prior's rows.",
            )
    return Enclosure(candidate_count, None)


def _list_enclosing_estimators(estimator: BaseEstimator) -> Iterator[Any]:
    """The meta-estimators whose methods are running and that hold one of this type."""
    frame, seen = inspect.currentframe(), {id(estimator)}
    while frame is not None:
        outer = frame.f_locals.get("self") if "self" in frame.f_code.co_varnames else None
        if isinstance(outer, BaseEstimator) and id(outer) not in seen:
            seen.add(id(outer))
            if _is_search(outer) or _holds_type(outer, type(estimator)):
                yield outer
        frame = frame.f_back


def _is_in_meta_estimator_worker() -> bool:
    """Whether the stack ends in a meta-estimator's parallel task, without its caller.

    Cross-validation tasks are exempt: a search refits its best estimator in the calling thread.
    """
    frame, is_task = inspect.currentframe(), False
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if frame.f_back and frame.f_back.f_globals.get("__name__") == "sklearn.utils.parallel":
            is_task |= module.startswith("sklearn.") and ".model_selection." not in module
        if "self" in frame.f_code.co_varnames and isinstance(frame.f_locals.get("self"), Parallel):
            is_task = False
        frame = frame.f_back
    return is_task


def _is_search(outer: BaseEstimator) -> bool:
    """A search may find the estimator in its grid, and not among its parameters."""
    return hasattr(outer, "refit") and hasattr(outer, "cv")


def _holds_type(outer: BaseEstimator, estimator_type: type) -> bool:
    values = outer.get_params().values()
    return any(isinstance(value, estimator_type) or _is_search(value) for value in values)


def _is_stateless(step: Any) -> bool:
    """Whether a step that has been fitted holds nothing that it learnt from the rows."""
    if step is None or isinstance(step, str):
        return True
    if isinstance(step, Pipeline):
        return all(_is_stateless(inner) for _, inner in step.steps)
    if isinstance(step, FeatureUnion):
        return all(_is_stateless(inner) for _, inner in step.transformer_list)
    if isinstance(step, ColumnTransformer):
        selects_by_function = any(callable(columns) for _, _, columns in step.transformers)
        fitted = getattr(step, "transformers_", ())
        return not selects_by_function and all(_is_stateless(inner) for _, inner, _ in fitted)
    if hasattr(step, "fit_resample"):
        return False
    declares_no_state = isinstance(step, BaseEstimator) and not get_tags(step).requires_fit
    return declares_no_state or getattr(step, "__dict__", {None: 0}).keys() <= _INPUT_ATTRIBUTES
