"""Each command at a usual size and at ten times that, along one dimension at a time."""

import shlex
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
from timing import RISKCERT, Row, time_processes

USUAL_SIZES = {"rows": 100_000, "classes": 10, "groups": 10, "units": 5_000, "columns": 20}

# Each command's arguments after its file, and the dimensions that it is timed along.
_JOBS = {
    "certify": ("", "rows classes columns"),
    "certify --costs --html": ("--costs {name}-costs.csv --html report.html", "classes"),
    "certify --by": ("--by site", "groups"),
    "certify --unit": ("--unit patient", "rows classes units"),
    "certify --unit --by": ("--unit patient --by site", "groups"),
    "certify --probabilities": ("--probabilities p_", "rows classes"),
    "certify --soft": ("--probabilities p_ --soft", "rows classes"),
    "certify --bands --by": ("--true grade --pred risk --bands 0.1,0.3 --by site", "rows groups"),
    "certify --value --by": ("--value grade --by site", "rows groups"),
    "certify --score --by": ("--true outcome --score risk --by site", "rows groups"),
    "certify --proxy": ("--true reference --proxy judge", "rows classes"),
    "threshold": ("--true outcome --score risk --require 'recall[1] >= 0.8'", "rows"),
    "threshold --probabilities": ("--probabilities p_ --require 'error <= 0.05'", "classes"),
    "tune": ("--probabilities p_ --costs {name}-costs.csv", "rows classes"),
    "check --by": ("--by site --require 'recall[*]@* >= 0.01'", "classes groups"),
    "check --sequential": ("--sequential --require 'error <= 0.2'", "rows"),
    "compare": ("prediction judge", "rows classes"),
    "compare --unit": ("prediction judge --unit patient", "rows units"),
}


def simulate_table(rows: int, classes: int, groups: int, units: int, columns: int) -> pd.DataFrame:
    """Columns for every command, and `columns` more that none reads."""
    rng = np.random.default_rng(0)
    true, outcome = rng.integers(classes, size=rows), rng.integers(2, size=rows)
    weights = np.exp(rng.normal(size=(rows, classes)))
    weights[np.arange(rows), true] *= 20 * classes**0.5
    probabilities = (weights / weights.sum(1, keepdims=True)).round(7)

    def predict(error: float) -> np.ndarray:
        return np.where(rng.random(rows) < error, rng.integers(classes, size=rows), true)

    table = pd.DataFrame(
        {
            "label": true,
            "prediction": predict(0.15),
            "judge": predict(0.05),
            "reference": pd.Series(true, dtype="Int64").where(rng.random(rows) < 0.1),
            "site": rng.integers(groups, size=rows),
            "patient": np.char.add("P-", rng.integers(units, size=rows).astype(str)),
            "outcome": outcome,
            "risk": (1 / (1 + np.exp(rng.normal(size=rows) + 1 - 2 * outcome))).round(6),
            "grade": rng.random(rows).round(4),
        }
    )
    unused = pd.DataFrame(rng.normal(size=(rows, columns)).round(3)).add_prefix("x")
    return table.join([pd.DataFrame(probabilities).add_prefix("p_"), unused])


@cache
def write_files(dimension: str | None) -> str:
    """Writes a table that is ten times the usual size along `dimension`, and returns its name."""
    name = dimension or "usual"
    sizes = {key: size * (10 if key == dimension else 1) for key, size in USUAL_SIZES.items()}
    duckdb.from_df(simulate_table(**sizes)).to_csv(f"{name}.csv")
    class_count = sizes["classes"]
    costs = np.random.default_rng(0).integers(1, 5, (class_count, class_count))
    np.savetxt(f"{name}-costs.csv", costs * (1 - np.eye(class_count)), "%d", ",")
    return name


def build_command(job: str, dimension: str | None) -> list[str]:
    name, options = write_files(dimension), _JOBS[job][0]
    options += "" if "--unit" in options else " --assume-independent"
    arguments = f"{job.split()[0]} {name}.csv {options.format(name=name)} --out {name}.json"
    return [*RISKCERT, *shlex.split(arguments)]


def generate_rows() -> Iterator[Row]:
    for job, (_, text) in _JOBS.items():
        dimensions = text.split()
        commands = [build_command(job, dimension) for dimension in (None, *dimensions)]
        usual, *larger = time_processes(*commands, repeats=2)
        for dimension, usage in zip(dimensions, larger, strict=True):
            file_megabytes = Path(f"{dimension}.json").stat().st_size / 1e6
            note = f"{usage.megabytes:.0f} MB"
            note += f"; a file of {file_megabytes:.2g} MB" * (file_megabytes > 1)
            title = f"`{job}`, 10x the {dimension}"
            yield Row(title, usage.seconds, "usual", usual.seconds, note)
