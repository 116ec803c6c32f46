"""The array evaluator against the libraries that fitted the trees."""

import dataclasses

import lightgbm
import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

from riskcert.tabular.components import Trees
from riskcert.tabular.conversion import convert_booster, convert_forest

RANDOM = np.random.default_rng(0)
INPUTS = np.c_[RANDOM.normal(size=(600, 3)), RANDOM.integers(2, size=600)].astype(np.float32)
VALUES = INPUTS[:, 0] * INPUTS[:, 1] + INPUTS[:, 3]
CLASSES = np.digitize(VALUES, [0, 1])


@pytest.mark.parametrize(
    ("parameters", "targets"),
    [
        ({"objective": "l2"}, VALUES),
        ({"objective": "l2", "min_data_in_leaf": 500}, VALUES),  # one tree, with no split
        ({"objective": "binary"}, CLASSES > 0),
        ({"objective": "multiclass", "num_class": 3}, CLASSES),
    ],
)
def test_boosted_trees_match_lightgbm(parameters, targets):
    parameters |= {"verbosity": -1, "num_threads": 1}
    booster = lightgbm.train(parameters, lightgbm.Dataset(INPUTS[:400], targets[:400]), 20)
    expected = booster.predict(INPUTS, raw_score=True).reshape(len(INPUTS), -1)
    np.testing.assert_allclose(convert_booster(booster).compute_scores(INPUTS), expected, atol=1e-6)


def test_forests_match_scikit_learn():
    regressor = ExtraTreesRegressor(8, random_state=0).fit(INPUTS[:400], VALUES[:400])
    actual = convert_forest(regressor, 1).compute_scores(INPUTS)[:, 0]
    np.testing.assert_allclose(actual, regressor.predict(INPUTS), atol=1e-6)

    classifier = ExtraTreesClassifier(8, random_state=0).fit(INPUTS[:400], 1 + CLASSES[:400])
    actual = Trees.compute_scores(convert_forest(classifier, 4), INPUTS)
    expected = np.c_[np.zeros(len(INPUTS)), classifier.predict_proba(INPUTS)]
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_cyclic_tree_is_refused():
    forest = convert_forest(ExtraTreesRegressor(1, random_state=0).fit(INPUTS, VALUES), 1)
    children = forest.children.copy()
    children[1] = 0
    with pytest.raises(ValueError, match="cycle"):
        dataclasses.replace(forest, children=children)
