"""One file of a table as a DuckDB scan, whose top-level columns are named c0, c1 and so on."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from riskcert.errors import InputError, format_values
from riskcert.tables.database import Database
from riskcert.tables.grid import DelimitedGrid, Grid, Row
from riskcert.tables.sources import Source, TemporaryWorkspace
from riskcert.tables.sql import cast_to_text, quote_literal, quote_path

MAX_COLUMNS = 20_000
READER_OPTIONS = "compression = 'uncompressed', hive_partitioning = false"

_BUFFER_BYTES = 2**23  # Below DuckDB's default, so that sampling the first rows is fast.


@dataclass(frozen=True)
class Field:
    """A column, or a nested field of one, as an SQL expression over the scan."""

    name: str
    expression: str
    sql_type: str


class Part:
    """`reader` is a table function. `columns` are its columns, and `fields` what users can name."""

    decimal_mark: str | None = "."

    def __init__(
        self, source: Source, reader: str, columns: list[Field], fields: list[Field] | None = None
    ) -> None:
        self.source, self.columns, self._reader = source, columns, reader
        names = {column.name for column in columns}
        self.partition_fields = [
            Field(name, quote_literal(value), "VARCHAR")
            for name, value in source.partition.items()
            if name not in names
        ]
        self.fields = [*(columns if fields is None else fields), *self.partition_fields]
        if len(self.fields) > MAX_COLUMNS:
            raise InputError(
                f"{source.name} has {len(self.fields):,} columns; the limit is {MAX_COLUMNS:,}."
            )

    @property
    def scan(self) -> str:
        return f"{self._reader} part({', '.join(column.expression for column in self.columns)})"

    @property
    def nonempty_condition(self) -> str:
        """The SQL condition that a row has at least one value."""
        cells = (cast_to_text(column.expression, column.sql_type) for column in self.columns)
        return f"coalesce({', '.join(cells)}) IS NOT NULL"

    def format_row_location(self, row_index: int, database: Database) -> str:
        """The location of the non-empty row `row_index`, for a message."""
        numbered = f"(SELECT row_number() OVER () AS n, * FROM {self.scan})"
        query = (
            f"SELECT n FROM {numbered} WHERE {self.nonempty_condition} LIMIT 1 OFFSET {row_index}"
        )
        return f"row {database.fetch_value(query)} of {self.source.name}"

    def normalize_csv(self) -> bool:
        """Rewrites irregular CSV, or names the row that prevents it. False if there is none."""
        return False


def build_columns(names: list[str], sql_types: list[str]) -> list[Field]:
    return [
        Field(name.strip() or f"column_{index + 1}", f"c{index}", sql_type)
        for index, (name, sql_type) in enumerate(zip(names, sql_types, strict=True))
    ]


class GridPart(Part):
    """Delimited text or a worksheet.

    DuckDB reads only regular CSV, strictly, because its lenient modes drop cells and rows
    silently. Anything else is first copied, row by row, into a regular file.
    """

    def __init__(self, grid: Grid, header: Row, workspace: TemporaryWorkspace) -> None:
        self._grid, self._header, self._workspace = grid, header, workspace
        self._is_normalized = False
        self.decimal_mark = grid.decimal_mark
        rows = [row for row in grid.head if row.number >= header.number]
        stop = min(len(header.cells), max(row.extent for row in rows))
        start = next(i for i in range(stop) if any("".join(row.cells[i : i + 1]) for row in rows))
        self._span = slice(start, stop)
        columns = build_columns(header.cells[self._span], ["VARCHAR"] * (stop - start))
        super().__init__(grid.source, "", columns)
        is_regular = all(len(row.cells) == stop - start for row in rows)
        if not (isinstance(grid, DelimitedGrid) and is_regular and not grid.is_padded):
            self.normalize_csv()
        elif header.number == 1:
            self._reader = self._build_reader(grid.source.path, grid.delimiter)
        else:
            grid.copy_lines(header.number, without_titles := workspace.create_path())
            self._reader = self._build_reader(without_titles, grid.delimiter)

    def format_row_location(self, row_index: int, database: Database) -> str:
        row = next(islice(self._iterate_body(), row_index, None))
        return f"row {row.number} of {self._grid.name}"

    def normalize_csv(self) -> bool:
        if self._is_normalized:
            return False
        path = self._workspace.create_path()
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, quoting=csv.QUOTE_ALL)
            writer.writerow(range(len(self.columns)))
            writer.writerows(map(self._pad_row, self._iterate_body()))
        self._reader, self._is_normalized = self._build_reader(path, ","), True
        return True

    def _iterate_body(self) -> Iterator[Row]:
        return (row for row in self._grid.iterate_rows() if row.number > self._header.number)

    def _pad_row(self, row: Row) -> list[str]:
        cells = row.cells[self._span]
        if len(cells) == len(row.cells) == len(self.columns):
            return cells
        if "".join(row.cells[: self._span.start] + row.cells[self._span.stop :]).strip():
            raise InputError(
                f"Row {row.number} of {self._grid.name} has more cells than the header in row "
                f"{self._header.number}: {format_values(row.cells)}. Name every column, and quote "
                "any cell that holds the delimiter."
            )
        return cells + [""] * (len(self.columns) - len(cells))

    def _build_reader(self, path: Path, delimiter: str) -> str:
        columns = ", ".join(f"{column.expression}: 'VARCHAR'" for column in self.columns)
        return (
            f"read_csv({quote_path(path)}, auto_detect = false, header = true, strict_mode = true, "
            f"{READER_OPTIONS}, buffer_size = {_BUFFER_BYTES}, delim = {quote_literal(delimiter)}, "
            f"""quote = '"', escape = '"', columns = {{{columns}}})"""
        )
