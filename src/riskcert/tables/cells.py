"""Converting the cells of a scan to keys and numbers, and locating the invalid ones."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from riskcert.errors import InputError, format_value
from riskcert.numerics.arrays import Integers
from riskcert.tables import sql
from riskcert.tables.column import MissingValueError, read_column
from riskcert.tables.database import RAISE_INVALID_CELL, Database
from riskcert.tables.dataset import Projection
from riskcert.tables.numbers import BOOLEAN_VALUES, resolve_decimal_mark
from riskcert.tables.scan import Scan
from riskcert.tables.workbook import UNCALCULATED_FORMULA

_MAX_PYTHON_ROWS = 30_000  # Below this, Python factorizes faster than DuckDB plans a join.
_NUMPY_INTEGER_TYPES = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT")
_MAX_NUMBER_PATTERNS = 100_000
_MAX_COMPARED_HEADER_CELLS = 8


class CellReader:
    """Builds SQL over the columns of `scan`. A parameter `index` is a column's index."""

    def __init__(self, scan: Scan, database: Database) -> None:
        self._scan, self._database = scan, database
        self._decimal_marks: dict[int, str] = {}  # of the columns that need the slower parser

    def select_validated_rows(
        self,
        keys: Mapping[str, int],
        numbers: Mapping[str, int],
        projection: Projection,
        guarded_keys: Collection[str],
        skip_empty_rows: bool,
    ) -> str:
        """A query that raises `InvalidCellError` at a non-finite number or missing guarded key."""
        cells = {alias: self.cast_key(index) for alias, index in keys.items()}
        outputs = {alias: f'"{alias}"' for alias in (*keys, *numbers)}
        conditions = [
            f"NOT {sql.build_missing_condition(outputs[alias], self._get_key_type(keys[alias]))}"
            for alias in guarded_keys
            if alias not in projection.nullable
        ]
        for alias, index in numbers.items():
            sql_type, number = self._scan.get_type(index), outputs[alias]
            cells[alias] = self.cast_number(index, projection.widen_float32)
            if alias in projection.nullable:
                conditions.append(f"NOT isinf({number})")
                outputs[alias] = f"nullif({number}, 'nan'::DOUBLE) AS {number}"
            else:
                conditions.append(f"isfinite({number})")
                if sql_type == "DOUBLE" or (sql_type == "FLOAT" and projection.widen_float32):
                    cells[alias] = f"CAST(c{index} AS DOUBLE)"  # NULL fails the condition too.
        aliased = ", ".join(f'{cell} AS "{alias}"' for alias, cell in cells.items())
        rows = self._scan.select_rows([*keys.values(), *numbers.values()], skip_empty_rows)
        is_valid = " AND ".join(conditions)
        guard = f" WHERE CASE WHEN {is_valid} THEN true ELSE {RAISE_INVALID_CELL} END"
        query = f"SELECT {', '.join(outputs.values())} FROM (SELECT {aliased} FROM ({rows}))"
        return query + guard if conditions else query

    def cast_key(self, index: int) -> str:
        """The stored value, which is the fastest to group by. JSON becomes text."""
        cell, sql_type = f"c{index}", self._scan.get_type(index)
        return sql.cast_to_text(cell, sql_type) if sql_type == "JSON" else cell

    def cast_plain_number(self, index: int) -> str:
        sql_type = self._scan.get_type(index)
        return sql.cast_plain_number(f"c{index}", sql_type, self._get_file_mark(index))

    def cast_number(self, index: int, widen_float32: bool = False) -> str:
        """NaN for a missing value. NULL for other text, until `resolve_number_format` has run."""
        sql_type = self._scan.get_type(index)
        if sql_type == "BOOLEAN" or (sql_type == "FLOAT" and widen_float32):
            return sql.cast_plain_number(f"c{index}", "DOUBLE", ".")
        if index not in self._decimal_marks:
            return self.cast_plain_number(index)
        formatted = sql.cast_formatted_number(f"c{index}", sql_type, self._decimal_marks[index])
        # The plain parser is valid, and much faster, where the file has the same decimal mark.
        if self._decimal_marks[index] != self._get_file_mark(index):
            return formatted
        return f"coalesce({self.cast_plain_number(index)}, {formatted})"

    def factorize_column(
        self, index: int, table: str, cell: str, sql_type: str
    ) -> tuple[list[Any], Integers]:
        """The sorted distinct texts of `cell` in `table`, and each row's code (-1 if missing)."""
        database = self._database
        if sql_type in _NUMPY_INTEGER_TYPES:
            integers = database.fetch_array(f"SELECT {cell} FROM {table}")
            if not np.ma.is_masked(integers):
                column = read_column(np.asarray(integers), cell)
                digits = np.array(column.values).astype(str)
                return np.sort(digits).tolist(), digits.argsort().argsort()[column.codes]
        text = sql.cast_to_text(cell, sql_type)
        if database.fetch_value(f"SELECT count(*) FROM {table}") <= _MAX_PYTHON_ROWS:
            rows = database.fetch_rows(f"SELECT {text} FROM {table}")
            values = sorted({value for (value,) in rows} - {None})
            code_by_value = {value: code for code, value in enumerate(values)}
            codes = np.array([code_by_value.get(value, -1) for (value,) in rows], np.int64)
        else:
            distinct = f"SELECT DISTINCT {cell} FROM {table}"
            texts = f"SELECT {cell} AS stored, {text} AS text FROM ({distinct})"
            database.fetch_rows(
                "CREATE OR REPLACE TEMP TABLE dictionary AS SELECT *, dense_rank() OVER (ORDER BY "
                f"text) - 1 AS code FROM ({texts}) WHERE text IS NOT NULL"
            )
            values = database.fetch_array(
                "SELECT any_value(text) FROM dictionary GROUP BY code ORDER BY code"
            ).tolist()
            codes = database.fetch_array(
                f"SELECT coalesce(dictionary.code, -1) FROM {table} "
                f"LEFT JOIN dictionary ON {table}.{cell} = dictionary.stored ORDER BY {table}.rowid"
            )
        self._check_formulas_are_calculated(index, values)
        return values, codes

    def diagnose_columns(
        self, keys: Mapping[str, int], numbers: Mapping[str, int], nullable: Collection[str]
    ) -> None:
        """Raises for the first invalid cell, or else resolves the format of each number column."""
        self.check_header_is_not_repeated([*keys.values(), *numbers.values()])
        for alias, index in keys.items():
            if alias not in nullable:
                self.check_no_missing_key(index)
        invalid = [
            f"NOT coalesce(isfinite({self.cast_number(i)}), false)" for i in numbers.values()
        ]
        if not invalid:
            return
        has_invalid_cell = self._database.fetch_rows(
            f"SELECT {', '.join(f'bool_or({condition})' for condition in invalid)} "
            f"FROM ({self._scan.select_rows(numbers.values(), True)})"
        )[0]
        for (alias, index), is_suspect in zip(numbers.items(), has_invalid_cell, strict=True):
            if is_suspect:
                self.resolve_number_format(index)
                if alias not in nullable:
                    self._check_not_missing(index, f"isnan({self.cast_number(index)})")

    def resolve_number_format(self, index: int, table: str | None = None) -> None:
        """Determines the column's decimal mark, or refuses a cell that is not a finite number.

        Texts that differ only in their digits parse alike, so one of each pattern is enough.
        """
        sql_type, name = self._scan.get_type(index), self._scan.columns[index]
        text = sql.cast_to_text(f"c{index}", sql_type)
        rows = table or f"({self._scan.select_rows([index], True)})"
        numbered = f"SELECT row_number() OVER () - 1 AS n, {text} AS text FROM {rows}"
        pattern = (
            "regexp_replace(text, '[0-9]', '1', 'g'), regexp_matches(text, '^[^0-9]*0'), "
            "isinf(TRY_CAST(replace(replace(text, ',', '.'), '\u2212', '-') AS DOUBLE))"
        )
        examples = self._database.fetch_rows(
            f"SELECT min(n), arg_min(text, n) FROM ({numbered}) WHERE text IS NOT NULL "
            f"GROUP BY {pattern} ORDER BY 1 LIMIT {_MAX_NUMBER_PATTERNS}"
        )
        texts = ["" if text.strip().lower() in BOOLEAN_VALUES else text for _, text in examples]
        self._check_formulas_are_calculated(index, texts)

        def locate(position: int) -> str:
            location = self._scan.format_row_location(examples[position][0])
            return f"column {format_value(name)}, {location},"

        self._decimal_marks[index] = resolve_decimal_mark(texts, self._scan.decimal_mark, locate)

    def check_no_missing_key(self, index: int) -> None:
        sql_type = self._scan.get_type(index)
        self._check_not_missing(index, sql.build_missing_condition(f"c{index}", sql_type))

    def check_no_containers(self, index: int, values: list[str]) -> None:
        sql_type = self._scan.get_type(index)
        if sql_type == "VARCHAR" or not any(text[0] + text[-1] in ("[]", "{}") for text in values):
            return
        is_container = (
            f"json_type(c{index}) IN ('ARRAY', 'OBJECT')" if sql_type == "JSON" else "true"
        )
        if location := self._locate_first_row(is_container, [index]):
            raise InputError(
                f"Column {format_value(self._scan.columns[index])} holds lists or objects, as in "
                f"{location}. Give one example in each row, with one value in each cell."
            )

    def check_header_is_not_repeated(
        self, indices: Sequence[int], table: str | None = None
    ) -> None:
        """Concatenated files repeat their header, whose names would be read as classes."""
        stored = {column.name for column in self._scan.parts[0].columns}
        indices = [index for index in indices if self._scan.columns[index] in stored]
        names = {
            index: sql.quote_literal(self._scan.columns[index])
            for index in indices[:_MAX_COMPARED_HEADER_CELLS]
        }
        if not (self._scan.has_text_header and names):
            return
        rows = table or f"({self._scan.select_rows(names)})"
        contains_all = " AND ".join(f"contains(c{index}, {name})" for index, name in names.items())
        if not self._database.fetch_rows(f"FROM {rows} WHERE {contains_all} LIMIT 1"):
            return
        matches = [f"trim(c{index}, ' \ufeff\"') = {name}" for index, name in names.items()]
        matches_all, matches_any = " AND ".join(matches), " OR ".join(matches)
        # If a name also occurs without the others, the columns are named after classes.
        if self._database.fetch_value(
            f"SELECT bool_and(coalesce({matches_all}, false)) FROM {rows} WHERE {matches_any}"
        ):
            raise InputError(
                f"The header is repeated in {self._locate_first_row(matches_all, list(names))}. "
                "Delete it or, for several files, give a directory or a pattern such as '*.csv'."
            )

    def _get_key_type(self, index: int) -> str:
        return self._scan.get_type(index).replace("JSON", "VARCHAR")

    def _get_file_mark(self, index: int) -> str | None:
        return self._scan.decimal_mark if self._scan.get_type(index) == "VARCHAR" else "."

    def _check_not_missing(self, index: int, is_missing: str) -> None:
        if location := self._locate_first_row(is_missing, [index]):
            raise MissingValueError(f"Column {format_value(self._scan.columns[index])}", location)

    def _check_formulas_are_calculated(self, index: int, texts: list[str]) -> None:
        if UNCALCULATED_FORMULA in texts:
            location = self._locate_first_row(f"c{index} = '{UNCALCULATED_FORMULA}'", [index])
            raise InputError(
                f"Column {format_value(self._scan.columns[index])} has a formula with no saved "
                f"value in {location}. Open the workbook in a spreadsheet program and save it."
            )

    def _locate_first_row(self, condition: str, indices: Sequence[int]) -> str | None:
        rows = self._scan.select_rows(indices, skip_empty_rows=True)
        numbered = f"SELECT row_number() OVER () - 1 AS n, * FROM ({rows})"
        row_index = self._database.fetch_value(
            f"SELECT n FROM ({numbered}) WHERE {condition} LIMIT 1"
        )
        return None if row_index is None else self._scan.format_row_location(row_index)
