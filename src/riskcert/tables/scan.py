"""The files of a table as one DuckDB relation, whose columns are named c0, c1 and so on."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from riskcert.errors import InputError, format_values
from riskcert.tables import sql
from riskcert.tables.binary_files import open_numpy, open_parquet
from riskcert.tables.database import Database
from riskcert.tables.grid import DelimitedGrid, split_text
from riskcert.tables.header import ExpectedColumns, check_header_is_present, find_header
from riskcert.tables.json_files import extract_examples, open_json
from riskcert.tables.parts import Field, GridPart, Part
from riskcert.tables.quotes import check_stray_quotes
from riskcert.tables.sources import Source, TemporaryWorkspace
from riskcert.tables.workbook import read_sheets

T = TypeVar("T")


def open_part(
    source: Source,
    expected_columns: ExpectedColumns,
    database: Database,
    workspace: TemporaryWorkspace,
    is_format_1: bool,
) -> Part | None:
    """The file as a part of a table, or None if it is empty."""
    if source.format == "parquet":
        return open_parquet(source, database, is_format_1)
    if source.format == "numpy":
        return open_numpy(source, database)
    if source.format == "json":
        records = source if is_format_1 else extract_examples(source, expected_columns, workspace)
        return open_json(records, database, is_format_1)
    grids = split_text(source) if source.format == "text" else read_sheets(source, not is_format_1)
    if not grids:
        return None
    grid, header = find_header(grids, expected_columns)
    if not is_format_1:
        check_header_is_present(grid, header, expected_columns)
        if isinstance(grid, DelimitedGrid):
            check_stray_quotes(grid, header)
    return GridPart(grid, header, workspace)


class Scan:
    """The rows of several parts, in order, with their columns matched by name."""

    def __init__(self, parts: list[Part], database: Database, is_format_1: bool) -> None:
        self.parts, self._database, self._is_format_1 = parts, database, is_format_1
        _check_same_columns(parts)
        self._fields = [{field.name: field for field in part.fields} for part in parts]
        # A nested field may be absent from some files, where it counts as missing.
        other_names = dict.fromkeys(name for fields in self._fields[1:] for name in fields)
        self.columns = (
            *(field.name for field in parts[0].fields),
            *(name for name in other_names if name not in self._fields[0]),
        )
        marks = {part.decimal_mark for part in parts}
        self.decimal_mark = marks.pop() if len(marks) == 1 else None
        self.has_text_header = isinstance(parts[0], GridPart)
        self._sql_types: dict[int, str] = {}

    def get_type(self, index: int) -> str:
        """The SQL type of a column in the result of `select_rows`."""
        if index not in self._sql_types:
            sql_types = {field.sql_type for field in self._list_fields(index)}
            if len(sql_types) > 1:
                description = self._database.fetch_rows(f"DESCRIBE {self.select_rows([index])}")
                sql_types = {description[0][1]}
            self._sql_types[index] = sql_types.pop()
        return self._sql_types[index]

    def select_rows(self, indices: Iterable[int], skip_empty_rows: bool = False) -> str:
        """The query for some columns. Recognizing an empty row takes a scan of every column."""
        cells = {index: self._list_expressions(index) for index in sorted(set(indices))}
        return " UNION ALL ".join(
            f"SELECT {', '.join(f'{cell[position]} AS c{index}' for index, cell in cells.items())} "
            f"FROM {part.scan} WHERE {part.nonempty_condition if skip_empty_rows else 'true'}"
            for position, part in enumerate(self.parts)
        )

    def retry_with_normalized_csv(self, run_query: Callable[[], T]) -> T:
        """Calls `run_query`, again after rewriting the files if DuckDB rejects them."""
        try:
            return run_query()
        except InputError:
            if not sum(part.normalize_csv() for part in self.parts):
                raise
        return run_query()

    def format_row_location(self, row_index: int) -> str:
        for part in self.parts[:-1]:
            row_count = self._database.fetch_value(
                f"SELECT count(*) FROM {part.scan} WHERE {part.nonempty_condition}"
            )
            if row_index < row_count:
                return part.format_row_location(row_index, self._database)
            row_index -= row_count
        return self.parts[-1].format_row_location(row_index, self._database)

    def _list_fields(self, index: int) -> list[Field]:
        name = self.columns[index]
        absent = Field(name, "CAST(NULL AS VARCHAR)", "VARCHAR")
        return [fields.get(name, absent) for fields in self._fields]

    def _list_expressions(self, index: int) -> list[str]:
        """The column in each part. A union's implicit cast would change float32 0.7 to 0.69999."""
        fields = self._list_fields(index)
        sql_types = {field.sql_type for field in fields}
        if len(sql_types) == 1 or self._is_format_1 or all(map(sql.is_integer_type, sql_types)):
            return [field.expression for field in fields]
        return [sql.cast_to_text(field.expression, field.sql_type) for field in fields]


def _check_same_columns(parts: list[Part]) -> None:
    first, *others = (
        {field.name for field in (*part.columns, *part.partition_fields)} for part in parts
    )
    for part, names in zip(parts[1:], others, strict=True):
        if names != first:
            raise InputError(
                f"{part.source.name} and {parts[0].source.name} differ in the columns "
                f"{format_values(sorted(names ^ first))}. Give files that have the same columns "
                "or, for labels and predictions in separate files, give the second as --join."
            )
