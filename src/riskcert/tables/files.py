"""Counting the examples in a file."""

from msgspec.structs import replace

from riskcert.error_types.bands import Bands
from riskcert.error_types.labels import validate_labels
from riskcert.errors import InputError, format_value
from riskcert.output import PathLike
from riskcert.tables.column import suggest_proxy
from riskcert.tables.counting import count_dataset
from riskcert.tables.joining import open_selected_table
from riskcert.tables.matrix import count_matrix, count_unambiguous_matrix
from riskcert.tables.selection import (
    Selection,
    check_options,
    list_given_options,
    resolve_columns,
)
from riskcert.tables.tally import Tally


def count_file(
    path: PathLike, selection: Selection, bands: Bands | None = None, *, is_format_1: bool = False
) -> tuple[Tally, Selection]:
    """The file's counts, and the selection that reproduces them with nothing left to infer.

    `is_format_1` reproduces the counts of a certificate in format 1, and skips the checks that
    its file never had to pass.
    """
    check_options(selection, bands is not None)
    if selection.labels is not None:
        selection = replace(selection, labels=validate_labels(selection.labels))
    table, selection = open_selected_table(path, selection, is_format_1=is_format_1)
    with table:
        if selection.matrix or selection.rows:
            return count_matrix(table, replace(selection, matrix=True))
        try:
            resolved = resolve_columns(table, selection)
        except InputError:
            may_be_matrix = selection.matrix is None and list_given_options(selection) <= {"labels"}
            tally = (
                count_unambiguous_matrix(table, selection)
                if may_be_matrix and bands is None
                else None
            )
            if tally is None:
                raise
            return tally, replace(selection, matrix=True)
        with suggest_proxy(f"Column {format_value(resolved.true)}", in_file=True):
            return count_dataset(table, resolved, bands)
