"""Identifiers, dates and copies are found in whatever form a frame holds them."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import riskcert as rc
from riskcert.sklearn import CertifiedClassifier

X = pd.DataFrame(np.random.default_rng(0).normal(size=(240, 2)), columns=["a", "b"])
INDEPENDENT_LABELS = np.random.default_rng(1).integers(2, size=240)
AUTOCORRELATED_LABELS = np.arange(240) // 20 % 2
HOURS = pd.date_range("2024-01-01", periods=240, freq="h")
DAYS = pd.date_range("2024-01-01", periods=240)


def fit_classifier(inputs, labels, **arguments):
    selector = make_column_transformer(("passthrough", ["a", "b"]))
    estimator = make_pipeline(selector, LogisticRegression())
    return CertifiedClassifier(estimator).fit(inputs, labels, **arguments)


@pytest.mark.parametrize("levels", [["patient_id"], ["patient_id", "visit"]])
def test_repeated_identifier_in_index_is_refused(levels):
    patients, visits = np.divmod(np.arange(240), 4)
    inputs = X.assign(patient_id=patients, visit=visits).set_index(levels)
    with pytest.raises(rc.InputError, match="'patient_id' is an identifier"):
        fit_classifier(inputs, INDEPENDENT_LABELS)
    assert fit_classifier(inputs, INDEPENDENT_LABELS, units=patients).certificate_.m == 30


@pytest.mark.parametrize(
    "inputs",
    [
        X.set_index(HOURS),
        X.set_index(HOURS.tz_localize("UTC")),
        X.set_index(DAYS.to_period()),
        X.set_index(DAYS.strftime("%Y-%m-%d")),
        X.assign(created_at=1_704_067_200 + 3_600 * np.arange(240)),
        X.assign(order_date=DAYS.strftime("%Y%m%d").astype(int)),
        X.assign(timestamp=np.arange(240)),
    ],
)
def test_date_is_refused_only_with_autocorrelated_target(inputs):
    with pytest.raises(rc.InputError, match="autocorrelated"):
        fit_classifier(inputs, AUTOCORRELATED_LABELS)
    assert fit_classifier(inputs, INDEPENDENT_LABELS).certificate_.m == 120


@pytest.mark.parametrize(
    "inputs", [X.assign(response_time=np.arange(240) / 10), X.set_index(np.arange(240) % 120)]
)
def test_duration_and_unnamed_row_numbers_pass(inputs):
    assert fit_classifier(inputs, AUTOCORRELATED_LABELS).certificate_.m == 120


def test_unique_code_does_not_hide_copies_but_free_text_is_a_feature():
    rows = np.arange(240) % 80
    inputs, labels = X.iloc[rows], INDEPENDENT_LABELS[rows]
    with pytest.raises(rc.InputError, match="160 of the 240 rows"):
        fit_classifier(inputs.assign(reference=[f"A-{i}" for i in range(240)]), labels)
    reviews = [f"review number {i}" for i in range(240)]
    assert fit_classifier(inputs.assign(review=reviews), labels).certificate_.m == 120
