"""Counting the outcomes of a dataset inside its engine, for files and frames alike."""

from dataclasses import replace

import msgspec
import numpy as np

from riskcert.error_types.bands import Bands
from riskcert.tables.abstention import count_dataset_answers
from riskcert.tables.dataset import MAX_DISTINCT_ROWS, Dataset, count_distinct_rows
from riskcert.tables.dependence import IndependenceCheck
from riskcert.tables.groups import get_group_column, get_group_keys
from riskcert.tables.plausibility import check_no_count_column
from riskcert.tables.readers import OutcomeReader, ThresholdReader, build_reader
from riskcert.tables.selection import Selection
from riskcert.tables.spelling import check_class_count
from riskcert.tables.tally import MAX_CELLS, Tally, tally_outcomes
from riskcert.tables.unit_reading import read_unit_counts
from riskcert.tables.units import select_one_row_per_unit

_SAMPLE_ROW_COUNT = 20_000


def count_dataset(
    dataset: Dataset, selection: Selection, bands: Bands | None = None
) -> tuple[Tally, Selection]:
    """The counts for a `selection` whose columns are resolved, and the completed selection."""
    reader = build_reader(dataset, selection, bands)
    keys = reader.keys | get_group_keys(selection.by)
    if dataset.in_file and keys:
        _check_cardinality(dataset, reader, keys)
    if selection.matrix is None and not dataset.is_format_1:
        used_keys = [*keys.values(), *filter(None, [selection.unit])]
        check_no_count_column(dataset, used_keys, list(reader.numbers.values()))
    used_columns = [*reader.keys.values(), *reader.numbers.values()]
    skips_check = selection.assume_independent or dataset.is_format_1
    check = IndependenceCheck(dataset, used_columns, selection.unit, skips_check)
    if selection.abstain is not None:
        check.finish()
        tally = count_dataset_answers(dataset, selection, keys)
    elif dataset.is_format_1 and selection.unit is not None:
        tally = _count_one_row_per_unit(dataset, selection, reader, keys | {"unit": selection.unit})
    else:
        tally = _count_all_rows(dataset, selection, reader, keys, check)
        tally = replace(tally, units=read_unit_counts(dataset, reader, keys, selection.unit, tally))
    if isinstance(reader, ThresholdReader):
        selection = msgspec.structs.replace(selection, positive=reader.positive)
    return replace(tally, assumptions=() if dataset.is_format_1 else check.assumptions), selection


def _check_cardinality(dataset: Dataset, reader: OutcomeReader, keys: dict[str, str]) -> None:
    """Refuses an ID or a measurement from the first rows, before grouping all rows by it."""
    sample = dataset.aggregate(
        keys=keys, query=lambda rows: count_distinct_rows(rows.head(_SAMPLE_ROW_COUNT))
    )
    for alias in reader.keys:
        check_class_count(sample.keys[alias])
    get_group_column(sample)


def _count_all_rows(
    dataset: Dataset,
    selection: Selection,
    reader: OutcomeReader,
    keys: dict[str, str],
    check: IndependenceCheck,
) -> Tally:
    result = check.aggregate(
        keys=keys,
        numbers=reader.numbers,
        query=lambda rows: reader.sum_rows(reader.classify_rows(rows)),
        max_rows=MAX_CELLS if dataset.in_file else MAX_DISTINCT_ROWS,
        widen_float32=reader.widen_float32,
    )
    outcomes = reader.decode_outcomes(result, selection.labels)
    return tally_outcomes(outcomes, get_group_column(result), repeats=result.values["n"])


def _count_one_row_per_unit(
    dataset: Dataset, selection: Selection, reader: OutcomeReader, keys: dict[str, str]
) -> Tally:
    """Format 1's counts. A query that neither groups nor joins keeps a file's row order."""
    rows = dataset.aggregate(
        keys=keys,
        numbers=reader.numbers,
        query=reader.classify_rows,
        max_rows=None,
        widen_float32=reader.widen_float32,
    )
    outcomes = reader.decode_outcomes(rows, selection.labels)
    is_kept = np.zeros(len(outcomes.cells), np.int64)
    is_kept[select_one_row_per_unit(rows.keys["unit"])] = 1
    if outcomes.probabilities is not None:
        outcomes = replace(outcomes, probabilities=outcomes.probabilities * is_kept[:, None])
    return tally_outcomes(outcomes, get_group_column(rows), repeats=is_kept)
