"""Tests of a requirement that are valid at every threshold at once.

A requirement says that the mean of a loss on the four cells (TN, FP, FN, TP) is negative. A test
passes at some threshold that violates it with probability at most delta, so the threshold may be
chosen on the same rows. Break ties at random, so that the mass of each class above a threshold is
continuous: every real threshold is then one of the randomised ones. There are three cases.

Monotone. The loss of every row moves one way with the threshold. Any violating threshold has losses
at least those of the fixed one whose mean is 0, so Gaffke's test needs no correction.

Boundary. Precision or NPV of independent rows: see `bounds.precision`.

Brackets. Let -c be the mean loss of a perfect classifier, and x and y the mean excess losses of the
two errors. A violating threshold has x + y >= c, so x >= i c / K and y >= (K - 1 - i) c / K for
some i < K. The most extreme errors with exactly those excesses define a fixed loss that is nowhere
above the threshold's. With excesses multiplied by K / (K - 1) its mean is 0. So Gaffke's test of
the inflated loss at delta / K passes at a violating threshold only if one of K fixed losses passes.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Literal

import numpy as np

from riskcert.bounds import gaffke
from riskcert.bounds.polytope import Vector, round_fraction
from riskcert.bounds.precision import PrecisionBoundary, compute_precision_boundary
from riskcert.certificate.schema.witness import GaffkeBound
from riskcert.numerics.arrays import Floats, Integers
from riskcert.numerics.rounding import EPS, round_down

TN, FP, FN, TP = range(4)

LEVEL_MARGIN = Fraction(1, 2**40)
"""Levels are stricter by this much, so that a limit still meets its decimal level once rounded."""

Method = Literal["low", "high", "boundary", "brackets"]
"""`low` and `high` are monotone: they name the thresholds that meet the requirement."""


@dataclass(frozen=True)
class CellRequirement:
    """`sign * (E[numerator] / E[denominator] - level) < 0`."""

    numerator: Vector
    denominator: Vector
    level: Fraction
    sign: int

    @cached_property
    def loss(self) -> Vector:
        pairs = zip(self.numerator, self.denominator, strict=True)
        return tuple(self.sign * (a - self.level * d) for a, d in pairs)

    @property
    def excesses(self) -> tuple[Fraction, Fraction]:
        """What a false positive and a false negative cost above the correct prediction."""
        return self.loss[FP] - self.loss[TN], self.loss[FN] - self.loss[TP]

    def select_method(self, has_units: bool) -> Method | None:
        """None if both errors are rewarded."""
        false_positive, false_negative = self.excesses
        if false_positive * false_negative <= 0:
            return "low" if false_negative >= false_positive else "high"
        if false_positive < 0:
            return None
        is_precision = self.loss[TN] == self.loss[FN] == 0 or self.loss[FP] == self.loss[TP] == 0
        return "boundary" if is_precision and not has_units else "brackets"


@dataclass(frozen=True)
class ThresholdTest:
    """The test of `requirement` on `size` independent rows or units."""

    requirement: CellRequirement
    size: int
    has_units: bool
    delta: float

    @cached_property
    def method(self) -> Method | None:
        return self.requirement.select_method(self.has_units)

    @property
    def bracket_count(self) -> int:
        """This K balances the inflation of the loss against the division of delta."""
        return math.isqrt(self.size) + 2 if self.method == "brackets" else 1

    @property
    def local_level(self) -> float:
        """The level at which one threshold is tested."""
        if self.method == "boundary":
            return self.boundary.local_level
        return round_down(self.delta / self.bracket_count)

    @cached_property
    def loss(self) -> Floats:
        """The loss that Gaffke's test takes, rounded up."""
        loss = list(self.requirement.loss)
        if self.method == "brackets":
            for cell, excess in zip((FP, FN), self.requirement.excesses, strict=True):
                loss[cell] += excess / (self.bracket_count - 1)
        return np.array([round_fraction(value, math.inf) for value in loss])

    @property
    def boundary_cells(self) -> tuple[int, int]:
        """The cells of the hits and of the misses."""
        return (TP, FP) if self.requirement.loss[TN] == 0 else (TN, FN)

    @cached_property
    def boundary(self) -> PrecisionBoundary:
        hit, miss = (self.requirement.loss[cell] for cell in self.boundary_cells)
        return compute_precision_boundary(self.size, miss / (miss - hit), self.delta)

    def find_witness(self, patterns: Integers, repeats: Integers) -> GaffkeBound | float | None:
        """The witness if the test passes: Gaffke's bound, or the local level of the boundary.

        `repeats[i]` units have `patterns[i]` rows in the four cells.
        """
        if self.method is None:
            return None
        if self.method == "boundary":
            hits, misses = (repeats @ patterns[:, cell] for cell in self.boundary_cells)
            return self.local_level if self.boundary.is_crossed(hits, misses) else None
        # The p-value at 0 ignores the units whose loss is 0.
        is_informative = patterns @ (self.loss != 0) > 0
        values = average_losses(patterns[is_informative], self.loss)
        loss_range = self.loss.min(), self.loss.max()
        bound = gaffke.bound_mean(values, repeats[is_informative], loss_range, self.local_level)
        return bound if bound.value <= 0 else None


def average_losses(patterns: Integers, loss: Floats) -> Floats:
    """Each unit's mean loss, rounded up, and exact if its rows are all in one cell."""
    shares = patterns / patterns.sum(axis=1, keepdims=True)
    margin = np.where(shares.max(axis=1, initial=0) < 1, 8 * EPS * (shares @ abs(loss)), 0.0)
    return np.asarray(np.minimum(shares @ loss + margin, loss.max()))


def get_share_grid_size(size: int) -> int:
    return 100 if size <= 10_000 else 1_000


def bound_selected_share(
    patterns: Integers, repeats: Integers, delta: float
) -> tuple[Fraction, GaffkeBound]:
    """A lower limit on P(score >= t) that is valid at every t at once, and its witness.

    If the share at t is in [i / K, (i + 1) / K), Gaffke's lower bound at t is at most that at the
    fixed threshold whose share is (i + 1) / K. With delta / K for each i, that bound is at most
    (i + 1) / K, so the largest multiple of 1 / K strictly below it is at most i / K. The whole grid
    is shifted by `LEVEL_MARGIN`, which adds one short interval at 0.
    """
    grid_size = get_share_grid_size(int(repeats.sum()))
    values = 0.0 - average_losses(patterns, np.array([0.0, -1.0, 0.0, -1.0]))
    bound = gaffke.bound_mean(values, repeats, (0, 1), round_down(delta / (grid_size + 1)), "lower")
    steps = math.ceil((Fraction(bound.value) - LEVEL_MARGIN) * grid_size) - 1
    return max(Fraction(steps, grid_size) + LEVEL_MARGIN, Fraction(0)), bound
