"""Checking files and whole frames of predictions for dependent rows, inside their engines."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from riskcert.assumptions import Assumption
from riskcert.sampling.dependence import ASSERTED_INDEPENDENCE, check_folds, check_identifiers
from riskcert.sampling.dependence_columns import (
    EXAMPLE_COUNT,
    MAX_DESIGN_EFFECT,
    MISSING_VALUES,
    ColumnSummary,
    classify_column_name,
    has_repeated_identifiers,
)
from riskcert.tables import sql
from riskcert.tables.dataset import Aggregate, Dataset, LazyRows, Projection, Query

HEAD_ROW_COUNT = 100_000
SAMPLING_MODULUS = 256
_MAX_EXACT_DISTINCT_COUNT = 1000
_MAX_NUMBER_COUNT = 10
_PROBE_COUNT, _PROBE_WIDTH = 32, 100


def check_independence(
    dataset: Dataset,
    *,
    used_columns: Iterable[str | None] = (),
    unit: str | None = None,
    assume_independent: bool = False,
) -> tuple[Assumption, ...]:
    """Refuse a file or frame that has a repeating identifier or a fold column.

    Args:
        dataset: The open file or frame.
        used_columns: The columns of labels, predictions, scores or values, which are not checked.
        unit: The unit column. Identifiers may then repeat within a unit.
        assume_independent: Skip the checks.

    Returns:
        The assumptions that the certificate must record.
    """
    check = IndependenceCheck(dataset, used_columns, unit, assume_independent)
    check.finish()
    return check.assumptions


class IndependenceCheck:
    """`check_independence` in two steps, so that the second can share the caller's pass.

    The constructor checks a frame, or a file's first rows. `aggregate` or `finish` checks the rest.
    """

    def __init__(
        self,
        dataset: Dataset,
        used_columns: Iterable[str | None],
        unit: str | None,
        assume_independent: bool,
    ) -> None:
        self.assumptions = (ASSERTED_INDEPENDENCE,) if assume_independent else ()
        self._dataset, self._unit = dataset, unit
        self._pending_names: list[str] = []
        if assume_independent:
            return
        skipped = {dataset.find_column(name) for name in (*used_columns, unit) if name is not None}
        names = [name for name in dataset.columns if classify_column_name(name)]
        self._check_summaries(
            summary
            for name in names
            if name not in skipped and names.count(name) == 1
            for summary in self._summarize_column(name)
        )

    def finish(self) -> None:
        """Check every row of a sample of the values, so that repeats may be any distance apart."""
        sample = f"FROM rows WHERE {_build_sample_condition()}"
        self._check_summaries(
            replace(
                _query_summary(self._dataset, self._get_columns(name), sample)[0], is_sample=True
            )
            for name in self._pending_names
        )

    def aggregate(
        self, *, keys: Mapping[str, str], numbers: Mapping[str, str], query: Query, **options: Any
    ) -> Aggregate:
        """`Dataset.aggregate` and `finish` in one pass. A result's group may span several rows.

        `query` must group by any column that it does not know, and count the rows in column `n`.
        """
        if not self._pending_names or self._unit is not None or len(numbers) > _MAX_NUMBER_COUNT:
            self.finish()
            return self._dataset.aggregate(keys=keys, numbers=numbers, query=query, **options)
        result = self._dataset.aggregate(
            keys={**keys, "value": self._pending_names[0]},
            numbers=numbers,
            query=lambda rows: query(_replace_values_with_hashes(rows)),
            nullable=["value"],
            **options,
        )
        hashes = result.values.pop("value_hash")
        _, indices = np.unique(hashes[hashes > 0], return_inverse=True)
        sizes = np.bincount(indices, result.values["n"][hashes > 0])
        if (
            sizes @ sizes <= MAX_DESIGN_EFFECT * sizes.sum()
        ):  # Otherwise, `finish` reads the values.
            del self._pending_names[0]
        self.finish()
        return result

    def _summarize_column(self, name: str) -> Iterator[ColumnSummary]:
        dataset, columns = self._dataset, self._get_columns(name)
        if not dataset.in_file:
            yield from _summarize_frame_column(dataset, columns)
            return
        head, is_truncated = _query_summary(dataset, columns, f"FROM rows LIMIT {HEAD_ROW_COUNT}")
        yield replace(head, is_sample=is_truncated)
        if not is_truncated or has_repeated_identifiers(head, self._unit is not None):
            return
        if head.distinct_count <= _MAX_EXACT_DISTINCT_COUNT:
            yield _query_summary(dataset, columns, "FROM rows")[0]
        elif not _is_parquet_row_number(dataset, name):
            self._pending_names.append(name)

    def _get_columns(self, name: str) -> dict[str, str]:
        return {"value": name} | ({} if self._unit is None else {"unit": self._unit})

    def _check_summaries(self, summaries: Iterable[ColumnSummary]) -> None:
        summaries, in_file = list(summaries), self._dataset.in_file
        check_folds(summaries, command_line=in_file)
        check_identifiers(summaries, has_units=self._unit is not None, command_line=in_file)


def _build_sample_condition() -> str:
    return f"hash(value) < {2**64 // SAMPLING_MODULUS}"


def _replace_values_with_hashes(rows: LazyRows) -> LazyRows:
    """Column `value_hash` is 0 for a value that is not in the sample."""
    import narwhals as nw

    value_hash = f"if({_build_sample_condition()}, hash(value), 0)::BIGINT AS value_hash"
    hashed: LazyRows = nw.from_native(rows.to_native().project(f"* EXCLUDE (value), {value_hash}"))
    return hashed


def _is_parquet_row_number(table: Any, name: str) -> bool:
    """Whether the column numbers the rows. Parquet's statistics show that with few rows read."""
    if table.sources[0].format != "parquet":
        return False

    def fetch_row(query: str) -> list[Any]:
        return [array.tolist()[0] for array in table.run_query(query, {"value": name}).values()]

    limits = "SELECT min(value) AS low, max(value) AS high, count(*) AS n FROM"
    low, high, row_count = fetch_row(f"{limits} (FROM rows LIMIT {_PROBE_WIDTH})")
    if not isinstance(low, int) or high - low + 1 != row_count:
        return False
    low, high, row_count = fetch_row(f"{limits} rows")
    if high - low + 1 != row_count:
        return False
    # With as many rows as values in the range, each repeat leaves a gap. Probe for both.
    step = max(row_count // _PROBE_COUNT, _PROBE_WIDTH)
    starts = range(high - _PROBE_WIDTH + 1, low - 1, -step)
    condition = " OR ".join(f"value BETWEEN {own} AND {own + _PROBE_WIDTH - 1}" for own in starts)
    counts = fetch_row(f"SELECT count(*) AS n, count(DISTINCT value) FROM rows WHERE {condition}")
    return counts == [len(starts) * _PROBE_WIDTH] * 2


def _query_summary(table: Any, columns: Mapping[str, str], rows: str) -> tuple[ColumnSummary, bool]:
    """The summary of the query `rows`, and whether they number `HEAD_ROW_COUNT` or more."""
    text = "lower(trim(CAST(value AS VARCHAR)))"
    size = "count(DISTINCT unit)" if "unit" in columns else "count(*)"
    missing_values = ", ".join(map(sql.quote_literal, MISSING_VALUES))
    present = f"FILTER (text NOT IN ({missing_values}))"
    result = table.run_query(
        f"SELECT sum(n)::DOUBLE AS total, sum(size) {present} AS rows, "
        f"count(*) {present} AS values, sum(size * size) {present} AS squares, "
        f"min(text, {EXAMPLE_COUNT}) {present} AS examples "
        f"FROM (SELECT {text} AS text, count(*) AS n, {size}::DOUBLE AS size "
        f"FROM ({rows}) GROUP BY 1)",
        columns,
    )
    total, row_count, distinct_count, square_sum, examples = (
        array.tolist()[0] for array in result.values()
    )
    summary = ColumnSummary(
        columns["value"],
        int(row_count or 0),
        distinct_count,
        square_sum or 0.0,
        tuple(examples) if distinct_count else (),
    )
    return summary, (total or 0) >= HEAD_ROW_COUNT


def _summarize_frame_column(frame: Any, columns: Mapping[str, str]) -> Iterator[ColumnSummary]:
    """An exact summary, or nothing if no value repeats."""
    import narwhals as nw

    rows, value = frame.select_rows(Projection(keys=columns)), nw.col("value")
    dtype = rows.collect_schema()["value"]
    if dtype.is_nested():
        return
    if dtype == nw.Object:
        rows = rows.with_columns(value.cast(nw.String))
    rows = rows.filter(~value.is_nan()) if dtype.is_float() else rows
    rows = (rows.unique() if "unit" in columns else rows).drop_nulls("value")
    row_count, distinct_count = rows.select(n=nw.len(), values=value.n_unique()).collect().row(0)
    if row_count == distinct_count:
        return
    text, size = value.cast(nw.String), nw.col("n").cast(nw.Float64)
    counts = rows.group_by("value").agg(nw.len().alias("n"))
    counts = counts.filter(~text.str.strip_chars().str.to_lowercase().is_in(MISSING_VALUES))
    totals = counts.select(rows=size.sum(), values=nw.len(), squares=(size * size).sum())
    row_count, distinct_count, square_sum = totals.collect().row(0)
    if distinct_count:
        examples = tuple(counts.head(EXAMPLE_COUNT).select(text).collect()["value"].to_list())
        name = columns["value"]
        yield ColumnSummary(name, int(row_count), int(distinct_count), square_sum, examples)
