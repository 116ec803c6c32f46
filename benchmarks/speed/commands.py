"""The check for dependent rows on large files."""

from collections.abc import Iterator

import duckdb
from timing import RISKCERT, Row, time_processes

_PREDICTIONS = """
    SELECT {identifier} AS example_id, 'class ' || hash(i) % {class_count} AS label,
           'class ' || if(hash(i, 0) % 8 = 0, hash(i, 1), hash(i)) % {class_count} AS prediction
    FROM range({row_count}) AS rows(i)
"""


def write_predictions(path: str, row_count: int, class_count: int, identifier: str = "i") -> None:
    query = _PREDICTIONS.format(identifier=identifier, class_count=class_count, row_count=row_count)
    duckdb.sql(f"COPY ({query}) TO '{path}'")


def time_independence_check(name: str, path: str, row_count: int, identifier: str) -> Row:
    write_predictions(path, row_count, 10, identifier)
    command = [*RISKCERT, "certify", path]
    checked, unchecked = time_processes(command, [*command, "--assume-independent"], repeats=5)
    note = f"{checked.megabytes:.0f} MB against {unchecked.megabytes:.0f} MB"
    job = f"`riskcert certify`, {name}"
    return Row(job, checked.seconds, "with `--assume-independent`", unchecked.seconds, note)


def generate_rows() -> Iterator[Row]:
    yield time_independence_check(
        "10⁸ rows of Parquet with ascending IDs", "ids.parquet", 10**8, "i"
    )
    yield time_independence_check("10⁷ rows of CSV with random IDs", "ids.csv", 10**7, "hash(i, 2)")
