"""Fitted models as plain arrays, evaluated with NumPy alone.

Certification and prediction both run this code, so a saved model does not depend on the libraries
that trained it.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from riskcert.numerics.arrays import Floats

_BLOCK_SIZE = 1 << 16  # (row, tree) pairs whose state fits in the processor's cache
_STEPS_PER_COMPACTION = 4
_PROBABILITY_FLOOR = 0.03


@dataclass(frozen=True, eq=False)
class Linear:
    """`inputs @ weights + bias`."""

    kind: ClassVar[str] = "linear model"
    weights: Floats
    bias: Floats

    def compute_scores(self, inputs: Floats) -> Floats:
        return inputs @ self.weights + self.bias


@dataclass(frozen=True, eq=False)
class Kernel:
    """A linear model of Gaussian kernels at `centres`, in inputs multiplied by `scales`."""

    kind: ClassVar[str] = "kernel ridge regression"
    scales: Floats
    centres: Floats
    weights: Floats

    def compute_scores(self, inputs: Floats) -> Floats:
        return compute_kernel(inputs * self.scales, self.centres) @ self.weights


def compute_kernel(points: Floats, centres: Floats) -> Floats:
    """exp(-|point - centre|^2) for every pair."""
    exponents = points @ (2 * centres.T)
    exponents -= np.square(points).sum(axis=1)[:, None]
    exponents -= np.square(centres).sum(axis=1)
    return np.exp(exponents, out=exponents)


@dataclass(frozen=True, eq=False)
class Trees:
    """A sum of decision trees, whose nodes are concatenated.

    A row goes from node `i` to `children[i, 1]` if its input `features[i]`, as float32, exceeds
    `thresholds[i]`, and else to `children[i, 0]`. A leaf is its own child, and its output is
    `values[value_indices[i]]`. The trees in one row of `roots` give consecutive scores.
    """

    kind: ClassVar[str] = "boosted trees"
    roots: NDArray[np.int32]
    children: NDArray[np.int32]
    features: NDArray[np.int32]
    thresholds: NDArray[np.float32]
    value_indices: NDArray[np.int32]
    values: NDArray[np.float32]

    def __post_init__(self) -> None:
        nodes = np.arange(len(self.children))[:, None]
        if not ((self.children > nodes).all(axis=1) | (self.children == nodes).all(axis=1)).all():
            raise ValueError("a tree has a cycle")

    def compute_scores(self, inputs: Floats) -> Floats:
        columns = np.ascontiguousarray(inputs.T, np.float32)
        scores = np.zeros((len(inputs), self.roots.shape[1], self.values.shape[1]))
        step = max(1, _BLOCK_SIZE // self.roots.shape[1] // len(inputs))
        for start in range(0, len(self.roots), step):
            leaves = self._find_leaves(columns, self.roots[start : start + step])
            for outputs in self.values[self.value_indices[leaves]]:  # a fixed order of addition
                scores += outputs.swapaxes(0, 1)
        return scores.reshape(len(inputs), -1)

    def _find_leaves(self, columns: NDArray[np.float32], roots: NDArray[np.int32]) -> NDArray[Any]:
        """The leaf that each row reaches from each root."""
        row_count = columns.shape[1]
        nodes = np.repeat(roots.ravel().astype(np.intp), row_count)
        rows = np.tile(np.arange(row_count), roots.size)
        leaves, active = nodes.copy(), np.arange(len(nodes))
        while len(nodes):
            for _ in range(_STEPS_PER_COMPACTION):
                offsets = np.multiply(self.features.take(nodes), row_count, dtype=np.intp)
                goes_right = columns.take(offsets + rows) > self.thresholds.take(nodes)
                nodes = self.children.take(2 * nodes + goes_right).astype(np.intp)
            leaves[active] = nodes
            pending = np.flatnonzero(self.children.take(2 * nodes) != nodes)
            nodes, rows, active = nodes.take(pending), rows.take(pending), active.take(pending)
        return leaves.reshape(*roots.shape, row_count)


@dataclass(frozen=True, eq=False)
class Forest(Trees):
    """Trees whose sum is a regression's value, or else class probabilities."""

    kind: ClassVar[str] = "randomised trees"

    def compute_scores(self, inputs: Floats) -> Floats:
        sums = super().compute_scores(inputs)
        return sums if sums.shape[1] == 1 else convert_to_scores(sums)


def convert_to_scores(probabilities: Floats) -> Floats:
    """Log probabilities, with a floor because a forest often gives a class exactly 0."""
    return np.log(probabilities + _PROBABILITY_FLOOR)


Component = Linear | Kernel | Trees
COMPONENT_TYPES: dict[str, type[Component]] = {
    component_type.kind: component_type for component_type in (Linear, Kernel, Trees, Forest)
}
