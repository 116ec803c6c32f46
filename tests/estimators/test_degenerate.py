"""Tables at the edges of what the default learners can fit."""

import numpy as np
import pytest

import riskcert as rc
from riskcert.sklearn import CertifiedClassifier, CertifiedRegressor

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(130, 2))
ROWS = np.arange(130)


@pytest.mark.parametrize(
    ("inputs", "targets", "arguments"),
    [
        pytest.param(np.ones_like(X), ROWS % 2, {"assume_independent": True}, id="constant inputs"),
        pytest.param(X, ROWS == 0, {}, id="one positive"),
        pytest.param(X, ROWS == 1, {"costs": [[0, 1], [50, 0]]}, id="one costly positive"),
        pytest.param(X, ROWS % 60, {}, id="many classes"),
        pytest.param(X, ROWS % 2, {"costs": np.ones((2, 2))}, id="equal costs"),
        pytest.param(X, ROWS % 2, {"labels": [0, 1, 2], "costs": 1 - np.eye(3)}, id="absent class"),
        pytest.param(X[:4], ROWS[:4] % 2, {}, id="four rows"),
    ],
)
def test_classifier_certifies_its_predictions(inputs, targets, arguments):
    model = CertifiedClassifier(**arguments).fit(inputs, targets)
    rows = model.result_.split.certifying
    expected = np.mean(model.predict(inputs[rows]) != targets[rows])
    assert model.certificate_.error().estimate == pytest.approx(expected)


def test_rule_can_choose_a_label_that_no_row_has():
    costs = [[0, 10, 1], [10, 0, 1], [0, 0, 0]]
    model = CertifiedClassifier(labels=["a", "b", "refer"], costs=costs)
    assert np.mean(model.fit(X, RANDOM.choice(["a", "b"], 130)).predict(X) == "refer") > 0.9


@pytest.mark.parametrize(
    ("targets", "bands", "max_share"),
    [
        pytest.param(np.full(130, 7.0), rc.Bands([0.01]), 0, id="constant"),
        pytest.param(X[:, 0] * 1e200, rc.Bands([1e199]), 0.1, id="huge"),
        pytest.param(np.exp(3 * X[:, 0]), rc.Bands([0.3], "relative"), 0.1, id="skewed"),
        pytest.param(np.maximum(X[:, 0], 0), rc.Bands([0.5], "relative"), 0.8, id="zeros"),
        pytest.param(np.where(ROWS % 60, X[:, 0], 1e9), rc.Bands([0.5]), 0.3, id="typos"),
    ],
)
def test_regressor_learns_any_scale_of_target(targets, bands, max_share):
    certificate = CertifiedRegressor(bands=bands).fit(X, targets).certificate_
    assert certificate.exceedance(bands.edges[0]).estimate <= max_share
