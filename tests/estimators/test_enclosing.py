"""Meta-estimators around a certified estimator never yield a certificate that is not paid for."""

import pickle

import joblib
import numpy as np
import pytest
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import (
    GridSearchCV,
    HalvingGridSearchCV,
    RandomizedSearchCV,
    cross_val_score,
    cross_validate,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer, StandardScaler

import riskcert as rc
from riskcert.sklearn import CertifiedClassifier, CertifiedRegressor

X = np.random.default_rng(0).normal(size=(120, 30))
Y = np.arange(120) % 2
GRID = {"estimator__C": [0.1, 1, 10]}


def make_classifier(**arguments):
    return CertifiedClassifier(LogisticRegression(), **arguments)


class Negation(TransformerMixin, BaseEstimator):
    def fit(self, X, y):
        return self

    def transform(self, X):
        return -X


@pytest.mark.parametrize(
    "step",
    [
        SelectKBest(k=5),
        make_pipeline(Normalizer(), StandardScaler()),
        make_column_transformer((StandardScaler(), [0]), remainder="passthrough"),
    ],
)
def test_fitted_upstream_step_withholds_certificate(step):
    pipeline = pickle.loads(pickle.dumps(make_pipeline(step, make_classifier()).fit(X, Y)))
    assert set(pipeline.predict(X)) == {0, 1}
    assert np.isfinite(cross_val_score(pipeline, X, Y, cv=2)).all()
    for name in ("certificate_", "result_"):
        with pytest.raises(rc.InputError, match="preprocessor="):
            getattr(pipeline[-1], name)
    assert "Pipeline" in pipeline._repr_html_()
    assert pipeline[-1].fit(X, Y).certificate_.m == 60


@pytest.mark.parametrize(
    "step",
    [
        "passthrough",
        Negation(),
        make_pipeline(FunctionTransformer(np.tanh), Normalizer()),
        make_column_transformer((FunctionTransformer(np.tanh), [0]), remainder="passthrough"),
    ],
)
def test_stateless_upstream_step_keeps_certificate(step):
    assert make_pipeline(step, make_classifier()).fit(X, Y)[-1].certificate_.m == 60


@pytest.mark.parametrize(
    ("search", "expected"),
    [
        (GridSearchCV(make_classifier(), GRID, cv=2), 3),
        (GridSearchCV(make_classifier(candidates=2), GRID, cv=2), 6),
        (RandomizedSearchCV(make_classifier(), GRID, n_iter=2, cv=2), 2),
    ],
)
def test_fixed_search_is_paid_for(search, expected):
    assert search.fit(X, Y).best_estimator_.certificate_.spec.candidates == expected


def test_nested_and_adaptive_meta_estimators_withhold_certificate():
    nested = make_pipeline(SelectKBest(k=5), GridSearchCV(make_classifier(), GRID, cv=2)).fit(X, Y)
    halving = HalvingGridSearchCV(make_classifier(), GRID, cv=2, min_resources=40).fit(X, Y)
    scaled = TransformedTargetRegressor(CertifiedRegressor(Ridge()), transformer=StandardScaler())
    for fitted in (
        nested[-1].best_estimator_,
        halving.best_estimator_,
        scaled.fit(X, Y).regressor_,
    ):
        assert not hasattr(fitted, "certificate_")


def test_parallel_meta_estimator_withholds_certificate():
    sequential = OneVsRestClassifier(make_classifier()).fit(X, Y)
    assert sequential.estimators_[0].certificate_.m == 60
    with joblib.parallel_config(backend="threading"):
        parallel = OneVsRestClassifier(make_classifier(), n_jobs=2)
        make_pipeline(SelectKBest(k=5), parallel).fit(X, Y)
        folds = cross_validate(make_classifier(), X, Y, cv=2, n_jobs=2, return_estimator=True)
        search = GridSearchCV(make_classifier(), GRID, cv=2, n_jobs=2).fit(X, Y)
    with pytest.raises(rc.InputError, match="n_jobs"):
        _ = parallel.estimators_[0].certificate_
    assert folds["estimator"][0].certificate_.m == 30
    assert search.best_estimator_.certificate_.spec.candidates == 3
