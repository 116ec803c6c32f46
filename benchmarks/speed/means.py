"""Gaffke's bound, means of many values, and unit averages."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import duckdb
import numpy as np
from scipy import stats
from timing import RISKCERT, Row, time_best, time_processes, time_side_by_side

import riskcert as rc
from riskcert.bounds.gaffke import bound_mean

UNIT_FILE_ROWS = 10**8


def time_one_bound(size: int) -> Row:
    values, counts = np.array([0, 1, 5]), np.array([0.9, 0.07, 0.03]) * size // 1

    def simulate_bound():
        weights = np.random.default_rng(0).dirichlet([*counts, 1], 10**5)
        return np.quantile(weights @ [*values, 5], 0.975)

    def compute_bound():
        return bound_mean(values, counts, (0, 5), 0.025).value

    np.testing.assert_allclose(compute_bound(), simulate_bound(), rtol=0.02)
    ours, theirs = time_side_by_side(compute_bound, simulate_bound, calls=5)
    return Row(f"One Gaffke bound, 3 values, m = {size:,}", ours, "100,000 Dirichlet draws", theirs)


def time_many_values() -> Row:
    values = np.random.default_rng(0).beta(5, 5, 10**6)

    def run_bootstrap():
        options = {"n_resamples": 20, "batch": 5, "method": "percentile"}
        return stats.bootstrap([values], np.mean, **options)

    ours, theirs = time_side_by_side(
        lambda: rc.certify_mean(values).to_dict(), run_bootstrap, repeats=3
    )
    job = "Mean and quantiles of 1,000,000 distinct values"
    return Row(job, ours, "SciPy's bootstrap, 1,000 resamples", theirs * 50, "20 timed")


def time_verification(directory: Path) -> Iterator[Row]:
    rng, path = np.random.default_rng(0), directory / "certificate.json"
    units = np.repeat(np.arange(1000), rng.integers(1, 40, 1000))
    true = rng.integers(0, 10, len(units))
    is_wrong = rng.random(len(units)) < rng.beta(1, 6, 1000)[units]
    predicted = np.where(is_wrong, rng.integers(0, 10, len(units)), true)
    costs = rng.integers(1, 10, (10, 10)) * (1 - np.eye(10))
    rc.certify(true, predicted, units=units, costs=costs).save(path)
    yield Row("`verify`, 10 classes and 1,000 units", time_best(lambda: rc.verify(path), 1))
    rc.certify_mean(rng.integers(0, 11, len(units)) / 10, groups=units).save(path)
    yield Row("`verify`, a mean in 1,000 groups", time_best(lambda: rc.verify(path), 1))


def time_unit_file(directory: Path, row_count: int = UNIT_FILE_ROWS) -> Row:
    path = directory / "units.parquet"
    duckdb.sql(
        f"COPY (SELECT range // 20 AS patient, (hash(range) % 2)::INT AS label, "
        f"CASE WHEN hash(range, 1) % 10 = 0 THEN 1 - label ELSE label END AS prediction "
        f"FROM range({row_count})) TO '{path}'"
    )
    query = (
        "SELECT label, prediction, k, n, count(*) FROM (SELECT label, prediction, count(*) AS k, "
        f"sum(k) OVER (PARTITION BY patient) AS n FROM '{path}' "
        "GROUP BY patient, label, prediction)"
        " GROUP BY ALL"
    )
    ours, theirs = time_processes(
        [*RISKCERT, "certify", path, "--unit", "patient", "--json"],
        ["-c", f"import duckdb; duckdb.sql({query!r}).fetchall()"],
        repeats=2,
    )
    job, note = f"`certify --unit`, {row_count:,} rows", f"{ours.megabytes:,.0f} MB"
    return Row(job, ours.seconds, "DuckDB, each cell's histogram only", theirs.seconds, note)


def generate_rows() -> Iterator[Row]:
    yield from map(time_one_bound, (100, 10**9))
    yield time_many_values()
    with tempfile.TemporaryDirectory() as directory:
        yield from time_verification(Path(directory))
        yield time_unit_file(Path(directory))
