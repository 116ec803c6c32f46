"""The results that follow exactly from the vertices of a set of two-class matrices."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
from flint import arb

from riskcert.audit.base import EvidenceChecker, require
from riskcert.audit.exact import round_ball_down, round_ball_up
from riskcert.audit.families import CLASS_RATIOS
from riskcert.audit.results import SupportedInterval, name_intervals
from riskcert.certificate import schema
from riskcert.certificate.schema.arrays import decode_array
from riskcert.certificate.schema.counts import ClassesRecord
from riskcert.errors import InputError
from riskcert.output import PathLike

Cells = Sequence[Any]
"""A number for each cell of the matrix in row-major order: true in rows, predicted in columns."""

EVERY_CELL = (1, 1, 1, 1)

_ESTIMATE_TOLERANCE = 1e-12


def to_ball(value: Fraction) -> arb:
    return arb(value.numerator) / value.denominator


def get_ratio_weights(metric: str, label_index: int) -> tuple[Cells, Cells]:
    """The numerator and the denominator of a class's ratio. For `f1` it is F1 itself."""
    tp, fn, fp, tn = np.eye(4, dtype=int)[:: -1 if label_index else 1]
    hits, misses = CLASS_RATIOS[metric](tp, fn, fp, tn)
    hits = hits * (2 if metric == "f1" else 1)
    return hits.tolist(), (hits + misses).tolist()


class PolytopeChecker(EvidenceChecker):
    supports_groups = True

    @property
    @abstractmethod
    def vertices(self) -> Sequence[Sequence[Fraction]]:
        """Distributions on the cells whose convex hull contains the truth."""

    @property
    @abstractmethod
    def estimate(self) -> Sequence[float]:
        """The sample's distribution on the cells."""

    @property
    @abstractmethod
    def class_sizes(self) -> Sequence[int]: ...

    @cached_property
    def labels(self) -> list[Any]:
        outcomes = self.terms.outcomes
        is_valid = isinstance(outcomes, ClassesRecord) and not outcomes.names
        require(is_valid and len(outcomes.get_labels()) == 2, "terms.outcomes needs two classes.")
        return outcomes.get_labels()

    @property
    def has_class_shares(self) -> bool:
        return not self.terms.by_class or self.terms.frequencies is not None

    @property
    def has_equal_classes(self) -> bool:
        return min(self.class_sizes) == max(self.class_sizes) >= 10

    def get_costs(self, name: str) -> list[Fraction]:
        return list(map(Fraction, decode_array(self.terms.costs[name], (4,)).tolist()))

    def derive_ratio(self, numerator: Cells, denominator: Cells) -> SupportedInterval:
        """A linear-fractional function is extreme at a vertex where it is defined."""
        values = []
        for vertex in self.vertices:
            if trials := sum(p * weight for p, weight in zip(vertex, denominator, strict=True)):
                hits = sum(p * weight for p, weight in zip(vertex, numerator, strict=True))
                values.append(Fraction(hits) / trials)
        lower, upper = min(values, default=Fraction(0)), max(values, default=Fraction(1))
        total, size = (
            sum(p * float(weight) for p, weight in zip(self.estimate, cells, strict=True) if weight)
            for cells in (numerator, denominator)
        )
        tolerance = _ESTIMATE_TOLERANCE * float(max(map(abs, numerator))) + 1e-300
        estimate = total / size if size else math.nan
        return SupportedInterval(_round(lower, -1), estimate, _round(upper, 1), tolerance)

    def derive_class_results(self) -> dict[str, Any]:
        names = CLASS_RATIOS if self.has_class_shares else ("recall", "specificity")
        ratios = {n: [self.derive_ratio(*get_ratio_weights(n, k)) for k in (0, 1)] for n in names}
        results: dict[str, Any] = {n: name_intervals(self.labels, r) for n, r in ratios.items()}
        results["balanced_accuracy"] = _average(*ratios["recall"])
        if not self.has_class_shares:
            return results
        risks = {n: self.derive_ratio(self.get_costs(n), EVERY_CELL) for n in self.terms.costs}
        cells = [self.derive_ratio(cell, EVERY_CELL) for cell in np.eye(4, dtype=int).tolist()]
        rows = (name_intervals(self.labels, row) for row in (cells[:2], cells[2:]))
        return results | {
            "error": self.derive_ratio((0, 1, 1, 0), EVERY_CELL),
            "accuracy": self.derive_ratio((1, 0, 0, 1), EVERY_CELL),
            "macro_f1": _average(*ratios["f1"]),
            "cells": dict(zip(map(str, self.labels), rows, strict=True)),
            "risk": next(iter(risks.values()), None),
            "risks": risks,
        }

    def read_rows(self, file: schema.CertificateFile, data: PathLike) -> tuple[Any, Any]:
        """The rows of `data` and their selection, for a recount."""
        from riskcert.tables.scores import ScoreSelection, read_score_file

        try:
            selection = msgspec.convert(file.provenance.selection, ScoreSelection)
        except msgspec.ValidationError as error:
            raise InputError(
                f"The certificate's provenance.selection is damaged: {error}."
            ) from error
        rows, selection = read_score_file(data, selection)
        require(list(rows.group_names) == list(file.groups), f"The groups do not match {data}.")
        is_cutoff = self.source.kind == "cutoff"
        classes = ((), 1) if is_cutoff else (tuple(self.labels), self.source.positive)
        require((rows.labels, rows.positive) == classes, f"The classes do not match {data}.")
        return rows, selection


def _round(value: Fraction, sign: int) -> float:
    """The nearest float on the side of `sign`."""
    nearest = value.numerator / value.denominator
    is_outside = sign * Fraction(nearest) >= sign * value
    return nearest if is_outside else math.nextafter(nearest, sign * math.inf)


def _average(first: SupportedInterval, second: SupportedInterval) -> SupportedInterval:
    lower, upper = (arb(first.lower) + second.lower) / 2, (arb(first.upper) + second.upper) / 2
    estimate = (first.estimate + second.estimate) / 2
    return SupportedInterval(
        round_ball_down(lower), estimate, round_ball_up(upper), _ESTIMATE_TOLERANCE
    )
