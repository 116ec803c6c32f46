"""Whole frames of class probabilities, counted in their own engines."""

from collections.abc import Iterator

import dask.dataframe as dd
import polars as pl
import pyarrow as pa
from scaling import USUAL_SIZES, simulate_table
from timing import Row, time_side_by_side

import riskcert as rc

_ENGINES = {
    "pandas": lambda table: table,
    "Polars": pl.from_pandas,
    "PyArrow": pa.Table.from_pandas,
    "Dask": lambda table: dd.from_pandas(table, npartitions=2),
}


def build_job(engine: str, class_count: int):
    table = simulate_table(**USUAL_SIZES | {"classes": class_count})
    frame, columns = _ENGINES[engine](table), ("label", list(table.filter(like="p_")))
    return lambda: rc.certify(frame, columns=columns, assume_independent=True).error()


def generate_rows() -> Iterator[Row]:
    for engine in _ENGINES:
        usual, wide = time_side_by_side(build_job(engine, 100), build_job(engine, 1000), repeats=2)
        yield Row(f"{engine} frame, 1,000 columns of probabilities", wide, "100 columns", usual)
