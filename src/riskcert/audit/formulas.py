"""The results that the claims about counts support, laid out as the file lays them out."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from flint import arb

from riskcert.audit.agreement import derive_agreement
from riskcert.audit.base import require
from riskcert.audit.exact import (
    Floats,
    list_distinct_rows,
    round_ball_down,
    round_ball_up,
    sum_balls,
)
from riskcert.audit.families import BINARY_EQUIVALENTS, CLASS_RATIOS
from riskcert.audit.losses import LossBounds
from riskcert.audit.results import SupportedInterval, list_intervals, name_intervals
from riskcert.certificate.schema.counts import BandsRecord, ClassesRecord, PooledRecord

QUANTILE_LEVELS = ("0.5", "0.9", "0.95", "0.99")

_MAX_CELLS_LISTED_IN_FULL = 900

Intervals = list[SupportedInterval]


def derive_results(checker: LossBounds) -> dict[str, Any]:
    outcomes = checker.terms.outcomes
    is_declared = set(checker.record.witnesses) <= set(checker.loss_names)
    require(is_declared, f"{checker.path}.witnesses has one for a loss that was not declared.")
    risks = {name: checker.derive_mean(f"risk[{name}]") for name in checker.terms.costs}
    results: dict[str, Any] = {"risk": next(iter(risks.values()), None), "risks": risks}
    if checker.type_names:
        results["rates"] = name_intervals(checker.type_names, _derive_family(checker, "rates"))
    if isinstance(outcomes, ClassesRecord):
        results |= _derive_class_results(checker, outcomes)
    if isinstance(outcomes, BandsRecord):
        exceedances = _derive_family(checker, "exceedance")
        results["exceedance"] = name_intervals(outcomes.edges, exceedances)
        results["quantiles"] = {
            level: derive_quantile(outcomes, exceedances, arb(level)) for level in QUANTILE_LEVELS
        }
    return results


def _derive_family(checker: LossBounds, name: str) -> Intervals:
    (hits, trials), (lower, upper) = checker.families[name], checker.get_family_limits(name)
    return list_intervals(lower, hits / (checker.total if trials is None else trials), upper)


def derive_quantile(bands: BandsRecord, exceedances: Intervals, level: arb) -> SupportedInterval:
    pairs = list(zip(bands.edges, exceedances, strict=True))
    lower = [edge for edge, share in pairs if share.lower > 1 - level]
    upper = [edge for edge, share in pairs if share.upper <= 1 - level]
    floor = -math.inf if bands.measure == "signed" else 0.0
    return SupportedInterval(max(lower, default=floor), math.nan, min(upper, default=math.inf))


def _derive_class_results(checker: LossBounds, outcomes: ClassesRecord) -> dict[str, Any]:
    claims, ratios = checker.record.claims, _derive_ratios(checker)
    results: dict[str, Any] = {n: name_intervals(outcomes.labels, own) for n, own in ratios.items()}
    for name, ratio in (("balanced_accuracy", "recall"), ("macro_f1", "f1")):
        if ratio in ratios:
            results[name] = _average(ratios[ratio])
    if isinstance(pooled := claims.get("balanced"), PooledRecord):
        mean = results["balanced_accuracy"]
        lower, upper = max(mean.lower, pooled.lower), min(mean.upper, pooled.upper)
        results["balanced_accuracy"] = mean._replace(lower=lower, upper=upper)
    if checker.has_cell_limits:
        results |= _derive_cells(checker, outcomes.labels)
    metrics = checker.list_metric_claims()
    if "error" not in metrics:
        return results

    # Other claims assume that no label is missing. With inferred labels, the error must not.
    is_alone = "error" in checker.families and ("error" in claims or outcomes.inferred)
    error = _derive_family(checker, "error")[0] if is_alone else checker.derive_mean("error")
    lower, upper = (
        max(round_ball_down(1 - arb(error.upper)), 0.0),
        min(round_ball_up(1 - arb(error.lower)), 1.0),
    )
    accuracy = SupportedInterval(lower, 1 - error.estimate, upper, 1e-11)
    results |= {"error": error, "accuracy": accuracy}
    return results | derive_agreement(checker, error) if "kappa" in metrics else results


def _derive_cells(checker: LossBounds, labels: Sequence[Any]) -> dict[str, Any]:
    """Of a large matrix, the observed cells. One interval covers each of the others."""
    size, (indices, counts) = len(labels) ** 2, checker.observed
    if size <= _MAX_CELLS_LISTED_IN_FULL:
        indices, counts = np.arange(size), checker.counts.ravel()
    names = list(map(str, labels))
    cells: dict[str, Any] = {name: {} for name in names}
    intervals = list_intervals(*checker.get_cell_limits(counts, indices))
    for index, interval in zip(indices.tolist(), intervals, strict=True):
        cells[names[index // len(names)]][names[index % len(names)]] = interval
    if len(indices) == size:
        return {"cells": cells}
    return {"cells": cells, "other_cells": SupportedInterval(0, 0, checker.get_unobserved_limit())}


def _derive_ratios(checker: LossBounds) -> dict[str, Intervals]:
    """Each ratio rests on its own claim, or else on other ratios, or else on the cells."""
    claims = checker.record.claims
    ratios = {n: _derive_family(checker, n) for n in CLASS_RATIOS if n in checker.families}
    derived = {name: ratios[name] for name in ratios if name in claims}
    if "margins" in claims:
        true, predicted = np.array_split(np.array(_derive_family(checker, "margins")), 2)
        derived.setdefault("selection_rate", list_intervals(*predicted.T[:3]))
        if "recall" in claims and not (checker.shape == (2, 2) and "precision" in claims):
            rows = zip(
                ratios["npv"], ratios["recall"], true.tolist(), predicted.tolist(), strict=True
            )
            derived.setdefault("npv", [_derive_npv(*row) for row in rows])
    if checker.shape == (2, 2):
        derived |= {a: ratios[b][::-1] for a, b in BINARY_EQUIVALENTS.items() if b in claims}
    if checker.has_cell_limits and derived.keys() != CLASS_RATIOS.keys():
        ratios |= _derive_ratios_from_cells(checker)
    ratios |= derived
    if "f1" in ratios:
        ratios["f1"] = [_derive_f1(*jaccard[:3]) for jaccard in ratios["f1"]]
    if "f1" not in claims and "recall" in claims and "precision" in claims:
        ratios["f1"] = list(
            map(_derive_harmonic_mean, *(ratios[n] for n in ("f1", "recall", "precision")))
        )
    return ratios


def _clip_proportion(lower: arb, estimate: float, upper: arb) -> SupportedInterval:
    return SupportedInterval(
        max(round_ball_down(lower), 0.0), estimate, min(round_ball_up(upper), 1.0)
    )


def _average(intervals: Intervals) -> SupportedInterval:
    lowers, estimates, uppers, _ = zip(*intervals, strict=True)
    count = len(intervals)
    return _clip_proportion(
        sum_balls(lowers) / count, sum(estimates) / count, sum_balls(uppers) / count
    )


@lru_cache(maxsize=2**16)
def _derive_f1(lower: float, estimate: float, upper: float) -> SupportedInterval:
    low, high = (2 * j / (1 + j) for j in (arb(lower), arb(upper)))
    return _clip_proportion(low, 2 * estimate / (1 + estimate), high)


def _derive_harmonic_mean(
    f1: SupportedInterval, recall: SupportedInterval, precision: SupportedInterval
) -> SupportedInterval:
    pairs = (arb(recall.lower), precision.lower), (arb(recall.upper), precision.upper)
    low, high = (2 * r * p / (r + p) for r, p in pairs)
    return _clip_proportion(low, f1.estimate, high)


def _derive_npv(
    npv: SupportedInterval, recall: SupportedInterval, true: list[float], predicted: list[float]
) -> SupportedInterval:
    """NPV = 1 - r (1 - recall) / (1 - c), for a class's true share r and predicted share c."""
    ends = (true[2], recall.lower, predicted[2]), (true[0], recall.upper, predicted[0])
    low, high = (1 - r * (1 - arb(found)) / (1 - arb(c)) for r, found, c in ends)
    return _clip_proportion(low, npv.estimate, high)


def _derive_ratios_from_cells(checker: LossBounds) -> dict[str, Intervals]:
    counts = checker.counts.ravel()
    lower, estimate, upper = (
        end.reshape(checker.shape)
        for end in checker.get_cell_limits(counts, np.arange(len(counts)))
    )
    off_diagonal = 1 - np.eye(len(lower))
    errors, rejections = estimate * off_diagonal, estimate.sum(1, keepdims=True) - estimate
    quadrants = (
        estimate.diagonal(),
        errors.sum(1),
        errors.sum(0),
        (rejections * off_diagonal).sum(0),
    )
    corners = [_bound_quadrants(checker, k, lower, upper) for k in range(len(lower))]
    ratios = {}
    for name, ratio in CLASS_RATIOS.items():
        hits, misses = ratio(*quadrants)
        ends = [(ratio(*low), ratio(*high)) for low, high in corners]
        ratios[name] = [
            _clip_proportion(low[0] / (low[0] + high[1]), value, high[0] / (high[0] + low[1]))
            for (low, high), value in zip(ends, (hits / (hits + misses)).tolist(), strict=True)
        ]
    return ratios


def _bound_quadrants(checker: LossBounds, k: int, lower: Floats, upper: Floats) -> list[Any]:
    """The least and the largest of class k's four quadrants, inside the cells' intervals."""

    def sum_errors(line: Floats) -> arb:
        return sum_balls(
            arb(value) * repeats for value, repeats in list_distinct_rows(line)
        ) - float(line[k])

    tp = arb(lower[k, k]), arb(upper[k, k])
    fp = sum_errors(lower[:, k]), sum_errors(upper[:, k])
    if checker.frequencies is None:
        fn = sum_errors(lower[k]), sum_errors(upper[k])
        true = tp[0] + fn[0], tp[1] + fn[1]
    else:
        true = (arb(checker.frequencies[k]),) * 2
        fn = true[0] - tp[1], true[1] - tp[0]
    tn = (1 - true[1] - fp[1]).max(arb(0)), 1 - true[0] - fp[0]
    return list(zip(tp, fn, fp, tn, strict=True))
