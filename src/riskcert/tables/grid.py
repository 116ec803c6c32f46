"""Delimited text as numbered rows of text cells."""

import csv
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from riskcert.errors import InputError
from riskcert.tables.numbers import detect_decimal_mark
from riskcert.tables.sources import Source

_HEAD_ROW_COUNT = 100
_HEAD_CELL_COUNT = 20_000
_MAX_LINE_LENGTH = 2**21
_DELIMITERS = "\t;|,"  # The comma is last because it is also a decimal mark.


class Row(NamedTuple):
    number: int
    """The one-based row number that an editor or a spreadsheet shows."""
    cells: list[str]

    @property
    def extent(self) -> int:
        """The number of cells up to the last non-empty one."""
        return next(end for end in range(len(self.cells), 0, -1) if self.cells[end - 1].strip())


class Grid(ABC):
    """The non-empty rows of a worksheet, or of a text file split at one delimiter."""

    source: Source
    name: str

    @abstractmethod
    def iterate_rows(self, strict: bool = True) -> Iterator[Row]:
        """The rows. If `strict`, malformed quoting raises `InputError`."""

    @property
    def decimal_mark(self) -> str | None:
        """None if the cells do not determine it."""
        return "."

    @cached_property
    def head(self) -> list[Row]:
        return list(islice(self.iterate_rows(strict=False), _HEAD_ROW_COUNT))

    @cached_property
    def width(self) -> int:
        """The most common extent of a row."""
        extents = Counter(row.extent for row in self.head)
        return max(extents, key=lambda extent: (extents[extent], extent), default=0)


class DelimitedGrid(Grid):
    def __init__(self, source: Source, delimiter: str) -> None:
        self.source, self.name, self.delimiter = source, source.name, delimiter

    def iterate_rows(self, strict: bool = True) -> Iterator[Row]:
        csv.field_size_limit(max(csv.field_size_limit(), _MAX_LINE_LENGTH))  # For whole documents.
        reader = csv.reader(
            self._iterate_lines(),
            delimiter=self.delimiter,
            strict=strict,
            skipinitialspace=self.is_padded,
        )
        row_number = 1
        try:
            for cells in reader:
                if "".join(cells).strip():
                    yield Row(row_number, cells)
                row_number = reader.line_num + 1
        except csv.Error as error:
            if strict:
                raise InputError(
                    f"Cannot read row {row_number} of {self.name}: {error}. Look for a quote that "
                    'is never closed; a quote inside a quoted cell is written twice ("").'
                ) from error

    def read_line(self, row_number: int) -> str:
        return next(islice(self._iterate_lines(), row_number - 1, None))

    def copy_lines(self, first_row_number: int, path: Path) -> None:
        with path.open("w", encoding="utf-8", newline="") as file:
            file.writelines(islice(self._iterate_lines(), first_row_number - 1, None))

    @cached_property
    def is_padded(self) -> bool:
        """Whether the spaces after a delimiter are padding, as in `1, "a, b"`."""
        opening_quote = re.compile(rf'(^|{re.escape(self.delimiter)}) +"')
        lines = islice(self._iterate_lines(), _HEAD_ROW_COUNT)
        return self.delimiter == " " or any(map(opening_quote.search, lines))

    @cached_property
    def decimal_mark(self) -> str | None:
        if self.delimiter == ",":
            return "."
        cells = islice((cell for row in self.head for cell in row.cells), _HEAD_CELL_COUNT)
        return detect_decimal_mark(cells, None if self.delimiter == ";" else ".")

    def _iterate_lines(self) -> Iterator[str]:
        try:
            with self.source.path.open(encoding="utf-8-sig", newline="") as file:
                while line := file.readline(_MAX_LINE_LENGTH):
                    if len(line) == _MAX_LINE_LENGTH:
                        raise InputError(f"{self.name} has a line of over 2 MB. Is it a table?")
                    if "\0" in line:
                        raise UnicodeError
                    yield line
        except UnicodeError as error:
            raise InputError(
                f'{self.name} is not UTF-8 text. Save it as UTF-8 (in Excel, as "CSV UTF-8").'
            ) from error


def split_text(source: Source, allow_spaces: bool = False) -> list[Grid]:
    """One grid for each delimiter, the most likely first. There are none for an empty file."""
    grids = [DelimitedGrid(source, delimiter) for delimiter in _DELIMITERS + " " * allow_spaces]
    return [grid for grid in sorted(grids, key=_rank_delimiter) if grid.head]


def _rank_delimiter(grid: DelimitedGrid) -> tuple[bool, bool, bool]:
    split_row_count = sum(len(row.cells) > 1 for row in grid.head)
    if 2 * split_row_count > len(grid.head):
        return False, False, False
    return True, grid.delimiter == " " or not split_row_count, grid.delimiter != ","
