"""Tuning decision rules, and comparing models on large files."""

from collections.abc import Iterator

import duckdb
import numpy as np
from scipy import special
from timing import RISKCERT, Row, time_best, time_processes

import riskcert as rc

_PAIRED_ROWS = """
    SELECT 'class ' || hash(i) % 10 AS label,
           'class ' || if(hash(i, 0) % 8 = 0, hash(i, 1), hash(i)) % 10 AS new,
           'class ' || if(hash(i, 2) % 7 = 0, hash(i, 3), hash(i)) % 10 AS old
    FROM range(100_000_000) AS rows(i)
"""


def time_tuning(class_count: int, row_count: int) -> Row:
    """A model with a bias for or against every class, and a different cost for every mistake."""
    rng = np.random.default_rng(0)
    true = rng.integers(class_count, size=row_count)
    logits = rng.normal(size=(row_count, class_count)) + 3 * np.eye(class_count)[true]
    probabilities = special.softmax(1.5 * logits + rng.normal(size=class_count), axis=1)
    costs = rng.uniform(1, 3, (class_count, class_count)) * (1 - np.eye(class_count))
    costs[0] *= 10
    seconds = time_best(lambda: rc.tune_decision_rule(true, probabilities, costs=costs), 1)
    return Row(f"`tune_decision_rule`, {class_count} classes, {row_count:,} rows", seconds)


def time_comparison() -> Row:
    duckdb.sql(f"COPY ({_PAIRED_ROWS}) TO 'paired.parquet'")
    query = "SELECT label, new, old, count(*) FROM 'paired.parquet' GROUP BY ALL"
    ours, baseline = time_processes(
        [*RISKCERT, "compare", "paired.parquet", "new", "old"],
        ["-c", f"import duckdb; duckdb.sql({query!r}).fetchall()"],
        repeats=5,
    )
    job = "`riskcert compare`, 10⁸ rows of Parquet"
    return Row(
        job, ours.seconds, "DuckDB's `GROUP BY`", baseline.seconds, f"{ours.megabytes:.0f} MB"
    )


def generate_rows() -> Iterator[Row]:
    yield time_tuning(4, 2_000)
    yield time_tuning(100, 50_000)
    yield time_comparison()
