"""Passing a table's columns to the checks for dependent rows."""

from collections.abc import Callable, Collection
from typing import Any

from riskcert.assumptions import Assumption
from riskcert.sampling.dependence import check_training_data
from riskcert.sampling.dependence_columns import classify_column_name
from riskcert.sampling.dependence_frames import find_numeric_dates
from riskcert.tabular.cells import Cells, Frame
from riskcert.tabular.config import TrainingData
from riskcert.tabular.encodings import Date
from riskcert.tabular.features import IDENTIFIER_REASON, Features


def check_independence(
    frame: Frame,
    read_raw_column: Callable[[str], Any],
    data: TrainingData,
    *,
    ignored: Collection[str] = (),
    reads_raw_columns: bool = False,
    assume_independent: bool,
    command_line: bool,
) -> tuple[Assumption, ...]:
    """Refuse dependent rows. This sees every row, so nothing that it fits reaches the model.

    Identifiers come from `read_raw_column`, because float64 merges long integers. Of the `ignored`
    columns, only identifiers and dates are checked. `reads_raw_columns` is set if the caller's own
    estimator or preprocessor may use columns that `Features` drops.
    """
    columns, dates = {}, {}
    if not assume_independent:
        features = Features.fit(frame)
        dates = find_numeric_dates({name: cells.numbers for name, cells in frame.columns.items()})
        for column in features.columns:
            if isinstance(column, Date):
                dates[column.name] = column.parse_values(frame.columns[column.name])
        for name, cells in frame.columns.items():
            if classify_column_name(name) not in (None, "fold"):
                columns[name] = read_raw_column(name)
            elif name not in ignored and _is_feature(
                cells, features.dropped.get(name), reads_raw_columns
            ):
                columns[name] = cells.to_array()
    return check_training_data(
        columns,
        data.decode_targets(slice(None)),
        is_classification=bool(data.labels),
        dates=dates,
        units=data.unit_codes,
        assume_independent=assume_independent,
        command_line=command_line,
    )


def _is_feature(cells: Cells, drop_reason: str | None, reads_raw_columns: bool) -> bool:
    """Whether copies must agree in this column. A row number or unique code would hide them all."""
    if drop_reason is None:
        return True
    if drop_reason == IDENTIFIER_REASON or not reads_raw_columns:
        return False
    values, _ = cells.list_distinct_values()
    return len(values) < len(cells) or any(" " in value for value in values)
