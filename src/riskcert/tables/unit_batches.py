"""Aggregating a dataset by unit inside its engine, and fetching the result in bounded batches."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from riskcert.numerics.arrays import Integers
from riskcert.tables.dataset import Aggregate, Dataset, LazyRows, Projection, Query
from riskcert.tables.groups import get_group_column, index_groups
from riskcert.tables.units import encode_units

if TYPE_CHECKING:
    import narwhals as nw

MAX_BATCH_ROWS = 500_000

_BUCKET_COUNT = 1 << 14
_PADDING = " +-.0"
# Text whose other spellings may differ by more than letter case, spaces and `_PADDING`.
_IRREGULAR_SPELLING = r"(?i)[^ -~]|^ *(?:[-+.0-9]+e[-+]?[0-9]+|true|false)[. ]*$"
_FULL_WIDTH_OFFSET = 0xFEE0
_EXPONENT = "[eE\uff45\uff25][-+\uff0d\uff0b]?[0-9]+[^0-9]*$"


def iterate_unit_batches(
    dataset: Dataset,
    unit: str,
    keys: Mapping[str, str],
    numbers: Mapping[str, str] | None = None,
    prepare: Query = lambda rows: rows,
    *,
    sums: Sequence[str] = (),
    widen_float32: bool = False,
    max_rows: int = MAX_BATCH_ROWS,
) -> Iterator[tuple[Aggregate, Integers]]:
    """The distinct rows of whole units, batch by batch, with a code for each row's unit.

    `keys` and `numbers` are as in `Dataset.aggregate`. `prepare` may add and drop columns other
    than "unit". The columns in `sums` hold whole numbers and are totalled, and the others are
    grouped. Column "n" counts the rows. Unit codes are local to a batch.
    """
    import narwhals as nw

    def count_by_unit(rows: LazyRows) -> LazyRows:
        rows = prepare(rows)
        grouped = [name for name in rows.collect_schema().names() if name not in sums]
        totals = [nw.col(name).cast(nw.Int64) for name in sums]
        rows = rows.with_columns(totals) if sums else rows
        rows = rows.group_by(grouped).agg(nw.len().alias("n"), *(nw.col(x).sum() for x in sums))
        return _add_buckets(rows.with_columns(totals) if sums else rows, is_irregular)

    is_irregular = _has_irregular_spelling(dataset, unit)
    projection = Projection({**keys, "unit": unit}, numbers or {}, widen_float32=widen_float32)
    with dataset.stage(projection, count_by_unit) as fetch:
        for first, last in _list_bucket_ranges(fetch, max_rows):
            result = fetch(partial(_select_buckets, first, last))
            if "unit" in result.keys:
                yield result, encode_units(result.keys["unit"])
            else:
                yield result, np.unique(result.values["unit_number"], return_inverse=True)[1]


def index_batch_groups(result: Aggregate, group_names: Sequence[str]) -> Integers | None:
    """Each row's index into the names of all groups, of which a batch may hold only some."""
    column = get_group_column(result)
    if column is None:
        return None
    names, indices = index_groups(column)
    positions = {name: index for index, name in enumerate(group_names)}
    return np.array([positions[name] for name in names], np.int64)[indices]


def _select_buckets(first: int, last: int, rows: LazyRows) -> LazyRows:
    import narwhals as nw

    return rows.filter(nw.col("bucket").is_between(first, last)).drop("bucket")


def _list_bucket_ranges(
    fetch: Callable[[Query], Aggregate], max_rows: int
) -> list[tuple[int, int]]:
    """Ranges of buckets, ends included, with about `max_rows` rows each."""
    import narwhals as nw

    sizes = fetch(lambda rows: rows.group_by("bucket").agg(nw.len().alias("n"))).values
    order = np.argsort(sizes["bucket"])
    batch_indices = (sizes["n"][order].cumsum() - 1) // max_rows
    batches = np.split(sizes["bucket"][order], np.flatnonzero(np.diff(batch_indices)) + 1)
    return [(int(buckets[0]), int(buckets[-1])) for buckets in batches]


def _has_irregular_spelling(dataset: Dataset, unit: str) -> bool:
    import narwhals as nw

    def select_first(rows: LazyRows) -> LazyRows:
        if rows.collect_schema()["unit"].is_integer():
            return rows.head(0)
        return rows.filter(nw.col("unit").cast(nw.String).str.contains(_IRREGULAR_SPELLING)).head(1)

    return len(dataset.aggregate(keys={"unit": unit}, query=select_first).keys["unit"]) > 0


def _extract_digits(text: "nw.Expr") -> "nw.Expr":
    """The digits 2 to 9 before any exponent, which no respelling of a label changes."""
    for digit in "0123456789":
        text = text.str.replace_all(chr(ord(digit) + _FULL_WIDTH_OFFSET), digit, literal=True)
    return text.str.replace_all(_EXPONENT, "").str.replace_all("[^2-9]", "")


def _add_buckets(rows: LazyRows, is_irregular: bool) -> LazyRows:
    """Column "bucket" is a hash of the unit, on which spellings of one unit agree."""
    import narwhals as nw

    unit = nw.col("unit")
    if rows.collect_schema()["unit"] in (nw.Int32, nw.Int64):
        # Under another name it comes back as an array, with no Python object for each unit.
        rows = rows.with_columns(bucket=unit).rename({"unit": "unit_number"})
    elif is_irregular:
        rows = rows.with_columns(bucket=_extract_digits(unit.cast(nw.String)))
    else:
        text = unit.cast(nw.String).str.strip_chars(_PADDING).str.to_lowercase()
        rows = rows.with_columns(bucket=text.str.replace_all(" ", "", literal=True))
    native: Any = rows.to_native()
    engine = rows.implementation
    if engine.is_duckdb():
        native = native.project(f"* REPLACE ((hash(bucket) % {_BUCKET_COUNT})::SMALLINT AS bucket)")
        native = native.order("bucket")  # A batch then reads only its own row groups.
    elif engine.is_spark_like():
        native = native.selectExpr("*", f"pmod(xxhash64(bucket), {_BUCKET_COUNT}) AS hashed")
        native = native.drop("bucket").withColumnRenamed("hashed", "bucket")
    elif engine.is_polars():
        column = engine.to_native_namespace().col("bucket")
        native = native.with_columns((column.hash() % _BUCKET_COUNT).cast(int))
    elif engine.is_dask():
        hash_values = import_module("pandas.util").hash_pandas_object
        hashes = native["bucket"].map_partitions(hash_values, index=False)
        native = native.assign(bucket=(hashes % _BUCKET_COUNT).astype("int64"))
    else:  # The frame is in memory already.
        return rows.with_columns(bucket=nw.lit(0))
    hashed: LazyRows = nw.from_native(native)
    return hashed
