"""False alarms of the checks for dependent rows, and how often they detect real dependence.

Run `python benchmarks/independence.py [TABLES_PER_KIND]`.
"""

import sys

import numpy as np

from riskcert.errors import DependentRowsError
from riskcert.sampling.dependence import check_training_data


def draw_signal(rng, row_count, column_count):
    """Gaussian columns that share one factor, with a correlation between 0 and 0.9."""
    correlation = rng.uniform(0, 0.9)
    factor = correlation**0.5 * rng.normal(size=(row_count, 1))
    return factor + (1 - correlation) ** 0.5 * rng.normal(size=(row_count, column_count))


def draw_target(rng, columns):
    """Classes, possibly rare or free of noise, or else a rounded measurement."""
    matrix = np.column_stack(list(columns.values())).astype(float)
    score = matrix @ rng.normal(size=len(columns))
    score = score / (score.std() or 1) + rng.choice([0, 0.3, 1, 5]) * rng.normal(size=len(score))
    if rng.random() < 0.25:
        return score.round(rng.integers(3)), False
    levels = [[0.5], [0.95], [0.3, 0.7], np.arange(1, 10) / 10][rng.integers(4)]
    return np.digitize(score, np.quantile(score, levels)), True


def name_columns(matrix):
    return {f"x{index}": column for index, column in enumerate(matrix.T)}


def draw_numeric(rng, row_count):
    return name_columns(draw_signal(rng, row_count, rng.integers(1, 20)).round(rng.integers(4)))


def draw_categories(rng, row_count):
    signal = draw_signal(rng, row_count, rng.integers(1, 12))
    codes = [np.digitize(x, np.sort(rng.normal(size=rng.integers(1, 7)))) for x in signal.T]
    return name_columns(np.column_stack(codes))


def draw_one_hot(rng, row_count):
    columns = draw_categories(rng, row_count).values()
    return name_columns(np.hstack([codes[:, None] == np.unique(codes) for codes in columns]))


def draw_sparse_counts(rng, row_count):
    rates = np.exp(draw_signal(rng, row_count, rng.integers(2, 30)) + rng.uniform(-4, 1))
    return name_columns(rng.poisson(rates) * (rng.random((row_count, 1)) > rng.uniform(0, 0.5)))


def draw_table(rng, draw_features, row_count):
    """Independent rows, with a unique ID, a site code and a date that the target ignores."""
    features = draw_features(rng, row_count)
    target, is_classification = draw_target(rng, features)
    if rng.random() < 0.5:
        features["patient_id"] = rng.permutation(row_count)
    if rng.random() < 0.3:
        features["site_id"] = rng.integers(rng.integers(2, 30), size=row_count)
    if rng.random() < 0.3:
        days = rng.integers(rng.choice([5, 365, 10_000]), size=row_count)
        features["date"] = np.datetime64("2020-01-01") + days
    order = np.argsort(target, kind="stable") if rng.random() < 0.3 else np.arange(row_count)
    return select_rows(features, target, order), is_classification


def select_rows(features, target, rows):
    return {name: column[rows] for name, column in features.items()}, target[rows]


def is_refused(features, target, is_classification):
    try:
        check_training_data(features, target, is_classification=is_classification)
    except DependentRowsError:
        return True
    return False


def measure_refusal_rates(draw_features, table_count, seed=0):
    """The share of tables refused as drawn, and after resampling them to twice their size."""
    rng = np.random.default_rng(seed)
    refusals = []
    for _ in range(table_count):
        row_count = int(10 ** rng.uniform(1.5, 3.7))
        (features, target), is_classification = draw_table(rng, draw_features, row_count)
        false_alarm = is_refused(features, target, is_classification)
        features.pop("patient_id", None)
        features.pop("date", None)
        resampled = select_rows(features, target, rng.integers(row_count, size=2 * row_count))
        refusals.append((false_alarm, is_refused(*resampled, is_classification)))
    return np.mean(refusals, axis=0)


KINDS = {
    "numeric, rounded to 0 to 3 decimals": draw_numeric,
    "categories": draw_categories,
    "one-hot categories": draw_one_hot,
    "sparse counts": draw_sparse_counts,
}

if __name__ == "__main__":
    table_count = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    print("| columns | false alarms | resampled tables refused |\n| --- | --- | --- |")
    for name, draw_features in KINDS.items():
        false_alarms, detections = measure_refusal_rates(draw_features, table_count)
        print(f"| {name} | {false_alarms:.1%} | {detections:.0%} |")
