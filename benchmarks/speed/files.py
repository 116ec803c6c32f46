"""Certifying large files, against the same aggregation in DuckDB alone."""

from collections.abc import Iterator
from pathlib import Path

import duckdb
from timing import RISKCERT, Row, time_command, time_processes

_ROWS = """
    SELECT 'class ' || h % 10 AS label,
           'class ' || if(h // 10 % 8 = 0, h // 80, h) % 10 AS prediction,
           (h // 800 % 2)::INTEGER AS outcome,
           h // 1600 % 10007 / 10007 AS p_1,
           1 - p_1 AS p_0
    FROM (SELECT hash(i) AS h FROM range({row_count}) AS rows(i))
"""
# The tolerance puts an error of 1.1 - 1.0 on the edge 0.1, as `Bands` does.
_ERROR = "abs(p_1 - p_0) - least(9e-16 * greatest(abs(p_0), abs(p_1)), 1e-9 * abs(p_1 - p_0))"
_BAND = "CASE WHEN e <= 0.1 THEN 0 WHEN e <= 0.5 THEN 1 ELSE 2 END"

_JOBS = {
    "classes": ("", "SELECT label, prediction, count(*) FROM rows"),
    "`--threshold`": (
        "--true outcome --pred p_1 --threshold 0.5",
        "SELECT outcome, p_1 >= 0.5, count(*) FROM rows",
    ),
    "`--probabilities`": (
        "--true outcome --probabilities p_",
        "SELECT outcome, if(p_1 = greatest(p_1, p_0), 1, 0), count(*) FROM rows",
    ),
    "`--soft`": (
        "--true outcome --probabilities p_ --soft",
        "SELECT outcome, sum(p_0 / (p_0 + p_1)), sum(p_1 / (p_0 + p_1)) FROM rows",
    ),
    "`--bands`": (
        "--true p_0 --pred p_1 --bands 0.1,0.5",
        f"SELECT {_BAND}, count(*) FROM (SELECT {_ERROR} AS e FROM rows)",
    ),
}


def measure_file(description: str, path: str, row_count: int, jobs: list[str]) -> Iterator[Row]:
    """Whole processes. The notes give the ratio once each side's start-up time is subtracted."""
    small_path = f"small-{path}"
    for target, count in ((path, row_count), (small_path, 1000)):
        duckdb.sql(f"COPY ({_ROWS.format(row_count=count)}) TO '{target}'")
    for job in jobs:
        options, select = _JOBS[job]
        commands = []
        for target in (path, small_path):
            query = f"WITH rows AS (FROM '{target}') {select} GROUP BY ALL"
            commands += [
                [*RISKCERT, "certify", target, *options.split()],
                ["-c", f"import duckdb; duckdb.sql({query!r}).fetchall()"],
            ]
        ours, baseline, our_start, baseline_start = time_processes(*commands, repeats=5)
        ratio = (ours.seconds - our_start.seconds) / (baseline.seconds - baseline_start.seconds)
        yield Row(
            f"`riskcert certify`, {job}, {description}",
            ours.seconds,
            "the same DuckDB query",
            baseline.seconds,
            f"{ours.megabytes:.0f} MB; {ratio:.2f}x as long without start-up",
        )
    Path(path).unlink()


def generate_rows() -> Iterator[Row]:
    yield from measure_file("10⁸ rows of Parquet", "large.parquet", 10**8, list(_JOBS))
    yield from measure_file("10⁷ rows of CSV", "large.csv", 10**7, ["classes", "`--threshold`"])
    yield Row("`riskcert demo`", time_command("demo", repeats=1).seconds)
