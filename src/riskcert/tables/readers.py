"""Classes, thresholded scores, probabilities and regression bands, as queries for any engine."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING

import numpy as np

from riskcert.error_types.bands import Bands
from riskcert.error_types.labels import Label
from riskcert.errors import InputError
from riskcert.numerics.arrays import Floats
from riskcert.tables.blocks import map_matrix, reduce_pairwise, supports_blocks
from riskcert.tables.column import Column, widen_floats
from riskcert.tables.dataset import Aggregate, Dataset, LazyRows, count_distinct_rows
from riskcert.tables.outcomes import clean_class_column
from riskcert.tables.plausibility import check_not_class_indices
from riskcert.tables.probabilities import (
    SAMPLE_ROW_COUNT,
    ProbabilityColumns,
    build_distribution_error,
    compute_sum_tolerance,
    find_invalid_rows,
    match_probability_columns,
    resolve_threshold_classes,
)
from riskcert.tables.selection import Selection
from riskcert.tables.tally import Outcomes, encode_pairs

if TYPE_CHECKING:
    import narwhals as nw

Labels = Sequence[Label] | None

_BLOCK_SIZE = 16  # The depth of a chain of conditions, which engines evaluate recursively.


class OutcomeReader(ABC):
    """Maps a dataset's rows to outcomes. `keys` and `numbers` are for `Dataset.aggregate`."""

    keys: dict[str, str]
    numbers: dict[str, str]
    widen_float32 = False

    def classify_rows(self, rows: LazyRows) -> LazyRows:
        """Replaces `numbers` with columns that determine the outcome. Other columns are kept."""
        return rows

    def sum_rows(self, classified: LazyRows) -> LazyRows:
        """Merges the rows of each outcome, with their number in column `n`."""
        return count_distinct_rows(classified)

    @abstractmethod
    def decode_outcomes(self, result: Aggregate, labels: Labels) -> Outcomes:
        """The outcome of each row of `result`, which has the columns of `classify_rows`."""


def build_reader(dataset: Dataset, selection: Selection, bands: Bands | None) -> OutcomeReader:
    """The reader for a `selection` whose columns are resolved."""
    if bands is not None:
        return BandReader(selection, bands)
    if selection.probabilities is not None:
        return (SoftReader if selection.soft else ArgmaxReader)(dataset, selection)
    return (ClassReader if selection.threshold is None else ThresholdReader)(dataset, selection)


class ClassReader(OutcomeReader):
    def __init__(self, dataset: Dataset, selection: Selection) -> None:
        self.keys, self.numbers = {"true": str(selection.true), "pred": str(selection.pred)}, {}
        self._is_format_1 = dataset.is_format_1

    def decode_outcomes(self, result: Aggregate, labels: Labels) -> Outcomes:
        true, predicted = (clean_class_column(labels, result.keys[alias]) for alias in self.keys)
        return encode_pairs(true, predicted, labels, result.values.get("n"), self._is_format_1)


class ThresholdReader(OutcomeReader):
    def __init__(self, dataset: Dataset, selection: Selection) -> None:
        self.keys, self.numbers = {"true": str(selection.true)}, {"score": str(selection.pred)}
        self.positive = selection.positive
        """Resolved by `decode_outcomes`."""
        self._cutoff = float(selection.threshold or 0)
        self.widen_float32 = abs(self._cutoff) < 1e38 and dataset.is_float32(self.numbers["score"])
        if self.widen_float32:
            self._cutoff = _find_float32_cutoff(self._cutoff)

    def classify_rows(self, rows: LazyRows) -> LazyRows:
        import narwhals as nw

        # DuckDB groups by a small integer faster than by a boolean.
        is_positive = (nw.col("score") >= self._cutoff).cast(nw.Int8)
        return rows.with_columns(is_positive=is_positive).drop("score")

    def decode_outcomes(self, result: Aggregate, labels: Labels) -> Outcomes:
        true = clean_class_column(labels, result.keys["true"])
        classes = resolve_threshold_classes(true, labels, self.positive)
        self.positive = classes[1]
        codes = result.values["is_positive"].astype(np.int64)
        predicted = Column("The predictions", list(classes), codes, true.in_file)
        # The predictions have the true column's classes by construction.
        return encode_pairs(true, predicted, labels, is_format_1=True)


class _ProbabilityReader(OutcomeReader):
    def __init__(self, dataset: Dataset, selection: Selection) -> None:
        self._dataset, self._names = dataset, selection.probabilities or ()
        self.keys = {"true": str(selection.true)}
        self.numbers = {f"p{index}": name for index, name in enumerate(self._names)}
        if len(self._names) < 2:
            raise InputError("Give one column of probabilities for each of at least two classes.")
        sample = dataset.aggregate(
            numbers=self.numbers, query=lambda rows: rows.head(SAMPLE_ROW_COUNT)
        )
        self._sample = np.column_stack([sample.values[alias] for alias in self.numbers])
        if not dataset.is_format_1:
            check_not_class_indices(self._sample)
            self.widen_float32 = all(map(dataset.is_float32, self._names))

    def _list_other_columns(self, rows: LazyRows) -> list[str]:
        """DuckDB builds a projection in time quadratic in its width, so `with_columns` is slow."""
        return [name for name in rows.collect_schema().names() if name not in self.numbers]

    def match_columns(self, result: Aggregate, labels: Labels) -> ProbabilityColumns:
        true = clean_class_column(labels, result.keys["true"])
        return match_probability_columns(true, self._names, len(self._names), labels)


class ArgmaxReader(_ProbabilityReader):
    def classify_rows(self, rows: LazyRows) -> LazyRows:
        return self.find_maxima(rows).drop("maximum")

    def find_maxima(self, rows: LazyRows) -> LazyRows:
        """`classify_rows`, with each row's highest probability in the column `maximum`."""
        import narwhals as nw

        aliases, others = list(self.numbers), self._list_other_columns(rows)
        if supports_blocks(rows):
            return map_matrix(rows, aliases, lambda x: {"maximum": x.max(1), "argmax": x.argmax(1)})
        if len(aliases) == 2:  # One comparison has no branch to mispredict.
            argmax = (nw.col(aliases[1]) > nw.col(aliases[0])).cast(nw.Int8)
        else:
            starts = range(0, len(aliases), _BLOCK_SIZE)
            blocks = [_find_first_maximum(aliases, start) for start in starts]
            argmax = nw.min_horizontal(blocks) if blocks[1:] else blocks[0]
        rows = rows.with_columns(maximum=nw.max_horizontal(aliases))
        return rows.select(*others, "maximum", argmax=argmax)

    def decode_outcomes(self, result: Aggregate, labels: Labels) -> Outcomes:
        argmax = result.values["argmax"].astype(np.int64)
        return self.match_columns(result, labels).encode_argmax(argmax)


class SoftReader(_ProbabilityReader):
    """`classify_rows` scales `numbers` to sum to 1, and adds the column `is_invalid`."""

    def classify_rows(self, rows: LazyRows) -> LazyRows:
        import narwhals as nw

        if supports_blocks(rows):
            # Dask sends the function to its workers, so it must not refer to the dataset.
            aliases, tolerance = list(self.numbers), compute_sum_tolerance(self._sample)
            return map_matrix(rows, aliases, partial(_normalize_matrix, aliases, tolerance))
        others = self._list_other_columns(rows)
        scaled = {alias: nw.col(alias) / nw.col("total") for alias in self.numbers}
        return self._mark_invalid_rows(rows).select(*others, "is_invalid", **scaled)

    def sum_rows(self, classified: LazyRows) -> LazyRows:
        import narwhals as nw

        summed = [*self.numbers, "is_invalid"]
        keys = [name for name in self._list_other_columns(classified) if name != "is_invalid"]
        return classified.group_by(keys).agg(nw.col(summed).sum(), nw.len().alias("n"))

    def decode_outcomes(self, result: Aggregate, labels: Labels) -> Outcomes:
        columns = self.match_columns(result, labels)
        if result.values["is_invalid"].any():
            location, row = self._dataset.find_first_row(self.numbers, self._filter_invalid_rows)
            raise build_distribution_error(row, location)
        return columns.encode_soft(np.column_stack([result.values[key] for key in self.numbers]))

    def _mark_invalid_rows(self, rows: LazyRows) -> LazyRows:
        import narwhals as nw

        total = reduce_pairwise(operator.add, [nw.col(alias) for alias in self.numbers])
        has_wrong_sum = (total - 1).abs() > compute_sum_tolerance(self._sample)
        has_negative = reduce_pairwise(operator.or_, [nw.col(alias) < 0 for alias in self.numbers])
        is_invalid = has_wrong_sum | has_negative
        return rows.with_columns(total=total, is_invalid=is_invalid.cast(nw.Float64))

    def _filter_invalid_rows(self, rows: LazyRows) -> LazyRows:
        import narwhals as nw

        return self._mark_invalid_rows(rows).filter(nw.col("is_invalid") > 0)


class BandReader(OutcomeReader):
    def __init__(self, selection: Selection, bands: Bands) -> None:
        self.keys, self.numbers = {}, {"true": str(selection.true), "pred": str(selection.pred)}
        self._bands = bands

    def classify_rows(self, rows: LazyRows) -> LazyRows:
        import narwhals as nw

        functions = SimpleNamespace(
            abs=nw.Expr.abs,
            maximum=lambda left, right: left.clip(lower_bound=right),
            minimum=lambda left, right: left.clip(upper_bound=right),
            where=lambda condition, left, right: nw.when(condition).then(left).otherwise(right),
        )
        error = self._bands.compute_errors(nw.col("true"), nw.col("pred"), functions)
        band = _search_sorted(self._bands.edges, nw.col("error"), 0)
        return rows.with_columns(error=error).with_columns(band=band).drop("true", "pred", "error")

    def decode_outcomes(self, result: Aggregate, labels: Labels) -> Outcomes:
        return Outcomes((len(self._bands),), result.values["band"].astype(np.int64))


def _normalize_matrix(aliases: list[str], tolerance: float, values: Floats) -> dict[str, Floats]:
    scaled = dict(zip(aliases, values.T / values.sum(axis=1), strict=True))
    return {"is_invalid": find_invalid_rows(values, tolerance).astype(np.float64), **scaled}


def _find_float32_cutoff(threshold: float) -> float:
    """The least float32 whose shortest decimal form is at least `threshold`."""
    nearest, infinity = np.float32(threshold), np.float32("inf")
    neighbors = np.array(
        [np.nextafter(nearest, -infinity), nearest, np.nextafter(nearest, infinity)]
    )
    return float(neighbors[widen_floats(neighbors) >= threshold][0])


def _search_sorted(edges: Sequence[float], value: "nw.Expr", offset: int) -> "nw.Expr":
    """`offset` plus the number of `edges` below `value`, by binary search."""
    import narwhals as nw

    if not edges:
        return nw.lit(offset)
    middle = len(edges) // 2
    lower = _search_sorted(edges[:middle], value, offset)
    upper = _search_sorted(edges[middle + 1 :], value, offset + middle + 1)
    return nw.when(value <= edges[middle]).then(lower).otherwise(upper)


def _find_first_maximum(aliases: Sequence[str], start: int) -> "nw.Expr":
    """The index of the first column that equals `maximum`, in the block that begins at `start`."""
    import narwhals as nw

    result = nw.lit(len(aliases))
    for index in reversed(range(start, min(start + _BLOCK_SIZE, len(aliases)))):
        result = nw.when(nw.col(aliases[index]) == nw.col("maximum")).then(index).otherwise(result)
    return result
