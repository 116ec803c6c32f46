"""Reducing scores to statistics whose size does not grow with the rows."""

from collections.abc import Sequence

import numpy as np

from riskcert.bounds.order_statistics import select_ranks
from riskcert.certificate.schema.scores import (
    CALIBRATION_BIN_COUNT,
    HISTOGRAM_BIN_COUNT,
    MIN_TWO_STEP_RATIO,
    ProbabilityStatistics,
    ScoreCounts,
    ScoreStatistics,
)
from riskcert.numerics.arrays import Integers
from riskcert.tables.scores import ScoreRows, Scores

_ROUND_THRESHOLDS = np.arange(101) / 100  # they include the edges of the calibration bins


def summarize_rows(
    rows: ScoreRows, threshold: float | None
) -> tuple[ScoreStatistics, dict[str, ScoreStatistics]]:
    """The statistics of all the rows and of each group.

    Counts are exact at the ranks of the bands, at `threshold`, and at round probabilities.
    """
    is_probability = bool(rows.scores.min() >= 0 and rows.scores.max() <= 1)
    groups = {name: _summarize(own, is_probability, threshold) for name, own in rows.split_groups()}
    return _summarize(rows, is_probability, threshold), groups


def _summarize(rows: ScoreRows, is_probability: bool, threshold: float | None) -> ScoreStatistics:
    negatives, positives = (
        rows.scores.compress(own) for own in (~rows.is_positive, rows.is_positive)
    )
    negatives.sort()
    positives.sort()
    extra = [
        *(_ROUND_THRESHOLDS if is_probability else ()),
        *([] if threshold is None else [threshold]),
    ]
    small, large = sorted((positives, negatives), key=len)
    # Each score of the smaller class counts 2 for a pair in order, and 1 for a tie.
    half_wins = np.searchsorted(large, small, "left") + np.searchsorted(large, small, "right")
    if small is negatives:
        half_wins = 2 * len(large) - half_wins
    placements = None
    if 0 < len(small) * MIN_TWO_STEP_RATIO <= len(large):
        bins = np.minimum(
            half_wins * HISTOGRAM_BIN_COUNT // (2 * len(large)), HISTOGRAM_BIN_COUNT - 1
        )
        placements = np.bincount(bins, minlength=HISTOGRAM_BIN_COUNT).tolist()
    return ScoreStatistics(
        _count_scores(negatives, extra),
        _count_scores(positives, extra),
        int(half_wins.sum()),
        placements,
        _summarize_probabilities(negatives, positives) if is_probability else None,
    )


def _count_scores(ordered: Scores, extra_thresholds: Sequence[float]) -> ScoreCounts:
    size = len(ordered)
    with np.errstate(over="ignore"):
        extra = np.array(extra_thresholds, ordered.dtype)
    thresholds = np.unique(np.append(ordered[select_ranks(size) - 1], extra[np.isfinite(extra)]))
    return ScoreCounts(
        # A float32 has the value of its shortest decimal form, so that 0.7 reaches 0.7.
        [float(str(threshold)) + 0.0 for threshold in thresholds],
        (size - np.searchsorted(ordered, thresholds, "left")).tolist(),
        (size - np.searchsorted(ordered, thresholds, "right")).tolist(),
    )


def _summarize_probabilities(negatives: Scores, positives: Scores) -> ProbabilityStatistics:
    errors = np.diff(_find_bin_starts(negatives, HISTOGRAM_BIN_COUNT))
    errors += np.diff(_find_bin_starts(positives, HISTOGRAM_BIN_COUNT))[::-1]
    score_sums = np.zeros(CALIBRATION_BIN_COUNT)
    for ordered in (negatives, positives):
        starts = _find_bin_starts(ordered, CALIBRATION_BIN_COUNT)
        score_sums += [part.sum(dtype=float) for part in np.split(ordered, starts[1:-1])]
    squared_error = (
        np.square(negatives, dtype=float).sum() + np.square(1 - positives.astype(float)).sum()
    )
    # Rounded, so that a recount on another platform gives the same record.
    sums = [float(f"{total:.10g}") for total in (squared_error, *score_sums)]
    return ProbabilityStatistics(errors.tolist(), sums[0], sums[1:])


def _find_bin_starts(ordered: Scores, bin_count: int) -> Integers:
    """The bins divide [0, 1] equally. Each includes its lower edge, and the last includes 1."""
    edges = (np.arange(bin_count) / bin_count).astype(ordered.dtype)
    return np.append(np.searchsorted(ordered, edges), len(ordered))
