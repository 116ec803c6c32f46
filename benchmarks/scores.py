"""Thresholds beside MAPIE's, and the widths of the band and of AUC beside DKW's and DeLong's.

    python benchmarks/scores.py FILE [PART ...]

FILE is a CSV with a header, a 0/1 label and a probability. Its rows are the population: samples are
drawn from it with replacement, and every threshold is scored on all of it.
"""

import math
import sys
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from mapie.risk_control import BinaryClassificationController
from scipy import stats

import riskcert as rc

DELTA = 0.05
TRIAL_COUNT = 200


class Population(NamedTuple):
    negatives: np.ndarray
    positives: np.ndarray
    prevalence: float

    def draw_sample(self, size, generator):
        true = generator.random(size) < self.prevalence
        scores = (generator.choice(own, size) for own in (self.positives, self.negatives))
        return true.astype(int), np.where(true, *scores)

    def compute_metrics(self, threshold):
        found, false = ((own >= threshold).mean() for own in (self.positives, self.negatives))
        hits, misses = self.prevalence * found, (1 - self.prevalence) * false
        precision = hits / (hits + misses) if hits + misses else 1.0
        return {"recall": found, "specificity": 1 - false, "precision": precision}


def select_with_riskcert(true, scores, metric, level):
    return rc.select_threshold(true, scores, f"{metric} >= {level}", delta=DELTA).threshold


def select_with_mapie(true, scores, metric, level, **options):
    controller = BinaryClassificationController(
        lambda x: np.column_stack([1 - x[:, 0], x[:, 0]]), metric, level, 1 - DELTA, **options
    )
    with warnings.catch_warnings(action="ignore"):
        return controller.calibrate(scores[:, None], true).best_predict_param


def select_with_fixed_sequence(*arguments):
    return select_with_mapie(*arguments, fwer_method="fixed_sequence")


def measure_selection(select, population, size, metric, level):
    """The mean of the traded metric, 0 where nothing is certified, and the share of violations."""
    generator, traded = (
        np.random.default_rng(size),
        "specificity" if metric == "recall" else "recall",
    )
    thresholds = (
        select(*population.draw_sample(size, generator), metric, level) for _ in range(TRIAL_COUNT)
    )
    results = [population.compute_metrics(own) for own in thresholds if own is not None]
    mean = sum(result[traded] for result in results) / TRIAL_COUNT
    return mean, sum(result[metric] < level for result in results) / TRIAL_COUNT


def compare_thresholds(population, metric, level, sizes) -> Iterator[str]:
    for size in sizes:
        ours, violations = measure_selection(select_with_riskcert, population, size, metric, level)
        defaults, _ = measure_selection(select_with_mapie, population, 2 * size, metric, level)
        sequence, _ = measure_selection(select_with_fixed_sequence, population, size, metric, level)
        yield (
            f"| {metric} >= {level} | {population.prevalence:.0%} | {size:,} | {ours:.3f} | "
            f"{defaults:.3f} | {sequence:.3f} | {violations:.1%} |"
        )


def compute_delong_width(true, scores):
    ranks, variance = stats.rankdata(scores), 0.0
    for is_member in (true == 0, true == 1):
        placements = (ranks[is_member] - stats.rankdata(scores[is_member])) / (~is_member).sum()
        variance += placements.var(ddof=1) / is_member.sum()
    return 2 * stats.norm.isf(DELTA / 2) * math.sqrt(variance)


def compare_widths(populations) -> Iterator[str]:
    certificate = rc.certify_scores(np.arange(800) // 400, np.arange(800), only=["roc"])
    slack = 0.95 - certificate.apply_threshold(420).recall(1).lower
    dkw_slack = math.sqrt(math.log(4 / DELTA) / (2 * 400))  # two classes, two sides
    yield f"Band at recall 0.95, 400 positives: {slack:.4f}, {dkw_slack / slack:.2f}x below DKW's"
    for population in populations:
        generator, ratios = np.random.default_rng(0), []
        for _ in range(TRIAL_COUNT):
            sample = population.draw_sample(2000, generator)
            lower, _, upper = rc.certify_scores(*sample, only=["auc"]).auc()
            ratios.append((upper - lower) / compute_delong_width(*sample))
        design = f"2,000 rows, {population.prevalence:.0%} positive"
        yield f"AUC, {design}: {np.mean(ratios):.2f}x DeLong's"


def main(path, *names):
    true, scores = np.loadtxt(path, delimiter=",", skiprows=1).T
    balanced, rare, rarer = (
        Population(scores[true == 0], scores[true == 1], p) for p in (0.5, 0.1, 0.05)
    )
    parts = {
        "recall": [
            compare_thresholds(p, "recall", 0.9, (400, 800, 1600)) for p in (balanced, rare)
        ],
        "precision": [
            compare_thresholds(population, "precision", level, (800, 1600, 3200))
            for population, level in ((balanced, 0.95), (rare, 0.95), (rare, 0.7))
        ],
        "widths": [compare_widths((balanced, rarer))],
    }
    print(
        "| Requirement | Positive | Rows | riskcert | MAPIE, twice the rows | "
        "MAPIE, fixed sequence | Violations |"
    )
    for name in names or parts:
        for lines in parts[name]:
            print(*lines, sep="\n", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
