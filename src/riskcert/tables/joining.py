"""Labels and predictions in two files, matched on an ID column."""

import os
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from riskcert.errors import InputError, format_value, format_values
from riskcert.output import PathLike
from riskcert.tables import sql
from riskcert.tables.binary_files import ARRAY_INDEX_COLUMN
from riskcert.tables.cells import CellReader
from riskcert.tables.header import ExpectedColumns, normalize_column_name
from riskcert.tables.parts import Part, build_columns
from riskcert.tables.paths import compute_sha256, find_sources
from riskcert.tables.scan import Scan
from riskcert.tables.selection import Selection, list_expected_columns
from riskcert.tables.sources import Source
from riskcert.tables.table import Table


def open_selected_table(
    path: PathLike, selection: Selection, *, is_format_1: bool = False
) -> tuple[Table, Selection]:
    """The table that `selection` applies to, and the selection with its join resolved."""
    expected_columns = list_expected_columns(selection)
    if selection.join is None:
        return Table(path, expected_columns, is_format_1=is_format_1), selection
    directory = Path(path).parent
    second = Path(selection.join) if selection.join_sha256 is None else directory / selection.join
    sha256 = compute_sha256(second)
    if sha256 is None:
        raise InputError(f"There is no file at {second}. --join takes one file.")
    if selection.join_sha256 not in (None, sha256):
        raise InputError(f"{second} is not the file that was joined: its SHA-256 differs.")
    table = JoinedTable(path, second, selection.on, expected_columns)
    relative_path = Path(os.path.relpath(second, directory)).as_posix()
    return table, replace(selection, join=relative_path, join_sha256=sha256)


class JoinedTable(Table):
    """The one-to-one join of two tables on column `on`, by default the ID column that they share.

    Any other name in both tables is prefixed with each file's stem, unless the values are equal.
    """

    def __init__(
        self, path: PathLike, second: PathLike, on: str | None, expected_columns: ExpectedColumns
    ) -> None:
        super().__init__(path, [*expected_columns, *([[on]] if on else [])])
        self._second, self._on = second, on
        self._names = self.name, os.fspath(second)
        self.name = " joined with ".join(self._names)

    @cached_property
    def _scan(self) -> Scan:
        scans = (
            self._open_scan(self._names[0], self.sources),
            self._open_scan(self._names[1], find_sources(self._second, self._workspace)),
        )
        indices = [
            {normalize_column_name(name): index for index, name in enumerate(scan.columns)}
            for scan in scans
        ]
        shared = {
            key: (index, indices[1][key]) for key, index in indices[0].items() if key in indices[1]
        }
        for side, scan in enumerate(scans):
            self._load_side(side, scan)
        id_name = self._choose_id_column(scans, shared)
        id_indices = shared.pop(id_name)
        for side, scan in enumerate(scans):
            CellReader(scan, self._database).check_no_missing_key(id_indices[side])
        ids = [_cast_id(f"side{side}", scans[side], id_indices[side]) for side in (0, 1)]
        self._check_one_to_one(ids, scans[0].columns[id_indices[0]])
        joined = f"side0 JOIN side1 ON {ids[0]} = {ids[1]}"

        prefixes = [Path(name).name.partition(".")[0] for name in self._names]
        prefixes = prefixes if prefixes[0] != prefixes[1] else ["first", "second"]
        names = {(side, i): name for side in (0, 1) for i, name in enumerate(scans[side].columns)}
        del names[1, id_indices[1]]
        for pair in shared.values():
            first, second = (_cast_id(f"side{side}", scans[side], pair[side]) for side in (0, 1))
            if self._database.fetch_rows(
                f"FROM {joined} WHERE {first} IS DISTINCT FROM {second} LIMIT 1"
            ):
                names |= {
                    (side, i): f"{prefixes[side]}.{names[side, i]}" for side, i in enumerate(pair)
                }
            else:
                del names[1, pair[1]]
        cells = ", ".join(f"side{side}.c{index} AS c{side}_{index}" for side, index in names)
        self._database.fetch_rows(
            f"CREATE TEMP TABLE joined AS SELECT {cells} FROM {joined} ORDER BY side0.rowid"
        )
        sql_types = [scans[side].get_type(index) for side, index in names]
        part = _JoinedPart(self.sources[0], list(names.values()), sql_types, scans, self._names[1])
        return Scan([part], self._database, is_format_1=False)

    def _load_side(self, side: int, scan: Scan) -> None:
        indices = range(len(scan.columns))
        scan.retry_with_normalized_csv(
            lambda: self._database.fetch_rows(
                f"CREATE OR REPLACE TEMP TABLE side{side} AS {scan.select_rows(indices, True)}"
            )
        )

    def _choose_id_column(
        self, scans: tuple[Scan, Scan], shared: dict[str, tuple[int, int]]
    ) -> str:
        """The normalized name of the column to join on."""
        if self._on is not None:
            candidates = {normalize_column_name(self._on)} & shared.keys()
        else:
            # A shared label or row number would pair the rows without identifying the examples.
            reserved = {normalize_column_name(n) for names in self._expected_columns for n in names}
            candidates = shared.keys() - reserved - {"column_1"}
            if len(candidates) > 1:
                candidates = {
                    key for key in candidates if self._is_unique(scans[0], shared[key][0])
                }
        if len(candidates) != 1:
            is_numpy = [ARRAY_INDEX_COLUMN in scan.columns for scan in scans]
            raise InputError(
                f"Give --on the ID column that {self._names[0]} and {self._names[1]} share. Their "
                f"columns are {format_values(scans[0].columns)}; and "
                f"{format_values(scans[1].columns)}."
                + " A NumPy file joins only another NumPy file, by position."
                * (sum(is_numpy) == 1)
            )
        return candidates.pop()

    def _is_unique(self, scan: Scan, index: int) -> bool:
        query = f"SELECT count(DISTINCT {_cast_id('side0', scan, index)}) = count(*) FROM side0"
        return bool(self._database.fetch_value(query))

    def _check_one_to_one(self, ids: list[str], id_name: str) -> None:
        fetch_rows = self._database.fetch_rows
        for side in (0, 1):
            query = f"SELECT {ids[side]} FROM side{side} GROUP BY ALL HAVING count(*) > 1"
            if duplicates := fetch_rows(f"{query} ORDER BY 1 LIMIT 3"):
                raise InputError(
                    f"Column {format_value(id_name)} of {self._names[side]} repeats "
                    f"{format_values(value for (value,) in duplicates)}. Give --on a column that "
                    "identifies each row in both files."
                )
        for side in (0, 1):
            unmatched = f"side{side} ANTI JOIN side{1 - side} ON {ids[0]} = {ids[1]}"
            count, examples = fetch_rows(f"SELECT count(*), min({ids[side]}, 3) FROM {unmatched}")[
                0
            ]
            if count:
                raise InputError(
                    f"{count:,} rows of {self._names[side]} have no match in "
                    f"{self._names[1 - side]}, such as {format_value(id_name)} "
                    f"{format_values(examples)}. Give every example a label and a prediction: "
                    "dropping rows would bias the bound."
                )


class _JoinedPart(Part):
    def __init__(
        self,
        source: Source,
        names: list[str],
        sql_types: list[str],
        scans: tuple[Scan, Scan],
        second_name: str,
    ) -> None:
        super().__init__(source, "joined", build_columns(names, sql_types))
        self._first_scan, self._second_name = scans[0], second_name
        marks = {scan.decimal_mark for scan in scans}
        self.decimal_mark = marks.pop() if len(marks) == 1 else None

    def format_row_location(self, row_index: int, database: object) -> str:
        location = self._first_scan.format_row_location(row_index)
        return f"{location} or its match in {self._second_name}"


def _cast_id(table: str, scan: Scan, index: int) -> str:
    """The cell as text, so that 7 in a Parquet file matches `7` and `7.0` in a CSV file."""
    text = sql.cast_to_text(f"{table}.c{index}", scan.get_type(index))
    return rf"regexp_replace(trim({text}), '^(-?\d+)\.0$', '\1')"
