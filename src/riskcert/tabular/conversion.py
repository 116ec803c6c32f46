"""scikit-learn's and LightGBM's fitted trees as plain arrays."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from riskcert.numerics.arrays import Floats
from riskcert.tabular.components import Forest, Trees


class _Tree(NamedTuple):
    """One row per node, numbered from the root. A leaf's children are negative."""

    children: NDArray[Any]
    features: NDArray[Any]
    thresholds: Floats
    leaf_values: Floats


def convert_forest(forest: Any, score_count: int) -> Forest:
    """A fitted `ExtraTreesClassifier` of class indices, or an `ExtraTreesRegressor`."""
    trees = []
    for tree in (estimator.tree_ for estimator in forest.estimators_):
        is_leaf = tree.children_left < 0
        values = np.zeros((is_leaf.sum(), score_count))
        values[:, getattr(forest, "classes_", [0])] = tree.value[is_leaf, 0] / forest.n_estimators
        children = np.column_stack([tree.children_left, tree.children_right])
        trees.append(_Tree(children, tree.feature, tree.threshold, values))
    return Forest(*_concatenate_trees(trees, 1))


def convert_booster(booster: Any) -> Trees:
    """A LightGBM booster with numerical splits and no missing values. It gives raw scores."""
    text = booster.model_to_string().partition("\nend of trees")[0]
    trees = [_parse_tree(section) for section in text.split("\nTree=")[1:]]
    return Trees(*_concatenate_trees(trees, booster.num_model_per_iteration()))


def _parse_tree(section: str) -> _Tree:
    """LightGBM numbers the splits from 0, and writes a child that is leaf `i` as `~i`."""
    fields = dict(line.split("=", 1) for line in section.splitlines() if "=" in line)
    left, right, features, thresholds, values = (
        np.array(fields[key].split(), np.float64)
        for key in ("left_child", "right_child", "split_feature", "threshold", "leaf_value")
    )
    children = np.column_stack([left, right]).astype(np.int64)
    children = np.where(children < 0, len(children) + ~children, children)
    return _Tree(
        np.r_[children, np.full((len(values), 2), -1)],
        np.r_[features, np.zeros(len(values))],
        np.r_[thresholds, np.zeros(len(values))],
        values[:, None],
    )


def _concatenate_trees(trees: Sequence[_Tree], trees_per_round: int) -> tuple[Any, ...]:
    """The fields of `Trees`."""
    sizes = [len(tree.children) for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    children, features, thresholds, leaf_values = map(np.concatenate, zip(*trees, strict=True))
    is_leaf = children[:, 0] < 0
    children += np.repeat(roots, sizes)[:, None]
    children[is_leaf] = np.flatnonzero(is_leaf)[:, None]

    # Rounded down, a threshold separates float32 inputs exactly as it did in float64.
    thresholds = np.clip(thresholds, -1e30, 1e30)
    rounded = thresholds.astype(np.float32)
    rounded = np.where(rounded > thresholds, np.nextafter(rounded, np.float32(-np.inf)), rounded)

    values = leaf_values.astype(np.float32)
    value_indices = np.zeros(len(children), np.int32)
    _, distinct, value_indices[is_leaf] = np.unique(
        values.view(f"V{values[0].nbytes}")[:, 0], return_index=True, return_inverse=True
    )
    return (
        roots.astype(np.int32).reshape(-1, trees_per_round),
        children.astype(np.int32),
        np.where(is_leaf, 0, features).astype(np.int32),
        rounded,
        value_indices,
        values[distinct],
    )
