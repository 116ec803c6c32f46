"""Messages about columns that were dropped and cells that were not parsed as they stand."""

from collections.abc import Iterator

import numpy as np

from riskcert.errors import format_value, format_values
from riskcert.tables import Table
from riskcert.tabular.cells import Frame
from riskcert.tabular.encodings import Date
from riskcert.tabular.features import Features


def describe_dropped_columns(features: Features) -> Iterator[str]:
    for reason in dict.fromkeys(features.dropped.values()):
        names = [name for name in features.dropped if features.dropped[name] == reason]
        yield f"Left out {format_values(names)}: {reason}."


def describe_ambiguous_numbers(features: Features, frame: Frame) -> Iterator[str]:
    for column in features.columns:
        if guess := frame.columns[column.name].guess:
            yield (
                f"Column {format_value(column.name)}: read {guess}. If that is wrong, save the "
                "file without thousands separators, or write a fourth decimal."
            )


def describe_missing_values(features: Features, frame: Frame, table: Table) -> Iterator[str]:
    masks = [cells.is_present for cells in frame.columns.values()]
    if masks and len(empty_rows := np.flatnonzero(~np.any(masks, axis=0))):
        yield (
            f"{len(empty_rows):,} of {len(frame):,} rows are empty in every column that the model "
            f"uses, such as {table.format_row_location(int(empty_rows[0]))}. They get predictions "
            "too."
        )
    for column in features.columns:
        rows = np.flatnonzero(column.find_unparsed(frame.columns[column.name]))
        if len(rows):
            example = format_value(table.read_text(column.name)[rows[0]])
            remedy = " Write dates as 2024-12-31." if isinstance(column, Date) else ""
            yield (
                f"Column {format_value(column.name)}: {len(rows):,} of {len(frame):,} cells hold "
                f"no {column.__struct_config__.tag} that the model knows, and count as missing, "
                f"such as {example} in {table.format_row_location(int(rows[0]))}.{remedy}"
            )
