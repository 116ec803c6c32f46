"""One small certificate of each kind, and ways to walk and rewrite a saved file."""

import json
from pathlib import Path

import numpy as np

import riskcert as rc

SAMPLES = Path(__file__).parent / "samples" / "v1"

MATRIX = np.array([[50, 3, 1], [4, 60, 2], [0, 5, 40]])
COSTS = [[0, 1, 5], [2, 0, 1], [10, 3, 0]]
BINARY = [[30, 4], [7, 59]]
SOFT = [[30.25, 3.75], [7.1, 58.9]]
TRUE, IS_FLIPPED = np.arange(120) % 2, np.arange(120) // 7 % 5 == 0
SITES = np.where(np.arange(120) % 3, "north", "south")
VALUES = np.sin(np.arange(900.0))


def counts(matrix=MATRIX, **options):
    return lambda: rc.certify_counts(matrix, **options)


KINDS = {
    "held-out": counts(labels=["cat", "dog", "fox"], costs=COSTS),
    "soft": counts(SOFT, costs=[[0, 1], [3, 0]], soft=True),
    "posterior": counts(SOFT, costs=[[0, 1], [3, 0]], kl=2.0),
    "monte-carlo": counts(BINARY, costs=[[0, 1], [3, 0]], kl=2.0, m=400, draws=100),
    "single-draw": counts(BINARY, costs=[[0, 1], [3, 0]], log_ratio=-1.0, candidates=3),
    "class-by-class": counts(by_class=True),
    "frequencies": counts(costs=COSTS, frequencies=[0.8, 0.15, 0.05]),
    "named-types": counts(costs=COSTS, types={"grave": [(2, 0), (0, 2)]}, only=["later_costs"]),
    "only-risk": counts(costs={"money": COSTS, "time": 1 - np.eye(3)}, only=["risk"]),
    "only-cells": counts(costs=COSTS, only=["cell"]),
    "only-ratios": counts(only=["recall", "precision"]),
    "types": counts([80, 15, 5, 0], costs=[0, 1, 4, 9], only=["later_costs"]),
    "groups": lambda: rc.certify(TRUE, TRUE ^ IS_FLIPPED, groups=SITES, only=["error", "recall"]),
    "bands": lambda: rc.certify(
        VALUES, VALUES * 0.3, types=rc.Bands([0.1, 0.4, 0.6, 1]), groups=VALUES > 0.2
    ),
}


def walk_document(tree, path=()):
    """The path of every value in a JSON document, with the value."""
    yield path, tree
    if isinstance(tree, dict | list):
        for key in tree if isinstance(tree, dict) else range(len(tree)):
            yield from walk_document(tree[key], (*path, key))


def get_value(tree, path):
    for key in path:
        tree = tree[key]
    return tree


REMOVED = object()


def write_modified(document, path, value, target):
    """Saves `document` at `target` with one value replaced or removed."""
    copy = json.loads(json.dumps(document))
    if value is REMOVED:
        del get_value(copy, path[:-1])[path[-1]]
    else:
        get_value(copy, path[:-1])[path[-1]] = value
    target.write_text(json.dumps(copy))
    return target
