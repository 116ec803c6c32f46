"""Certifying scores and choosing a threshold."""

from collections.abc import Iterator

import numpy as np
from sklearn.metrics import roc_auc_score, roc_curve
from timing import Row, time_side_by_side

import riskcert as rc


def draw_scores(size: int):
    generator = np.random.default_rng(size)
    true = generator.integers(2, size=size)
    return true, 1 / (1 + np.exp(1.5 - 3 * true - generator.normal(size=size)))


def generate_rows() -> Iterator[Row]:
    sample = draw_scores(10**7)
    ours, theirs = time_side_by_side(
        lambda: rc.certify_scores(*sample, threshold=0.5).to_dict(),
        lambda: roc_auc_score(*sample),
        repeats=2,
    )
    yield Row("Certificate from 10⁷ scores", ours, "`roc_auc_score`", theirs)

    sample = draw_scores(10**6)
    ours, theirs = time_side_by_side(
        lambda: rc.select_threshold(*sample, ["recall >= 0.9", "precision >= 0.9"]),
        lambda: roc_curve(*sample),
        repeats=3,
    )
    yield Row("Threshold for recall and precision, 10⁶ scores", ours, "`roc_curve`", theirs)
