"""Detecting unescaped quotes that merge several CSV rows into one cell."""

import re
from collections.abc import Sequence
from pathlib import Path

from riskcert.errors import InputError
from riskcert.tables.grid import DelimitedGrid, Row
from riskcert.tables.numbers import is_number

_BLOCK_BYTES = 1 << 17
_MAX_LINE_BYTES = 1 << 21
_OTHER_BYTES = bytes(set(range(256)) - set(b'"\r\n'))
_LINE_BREAK = re.compile(r"\r\n?|\n")


def check_stray_quotes(grid: DelimitedGrid, header: Row) -> None:
    """Refuses a multi-line cell whose lines resemble the file's rows.

    Two stray quotes are valid CSV, so no parser reports that the rows between them are lost.
    """
    if not _has_unbalanced_line(grid.source.path):
        return
    known_values: list[set[str]] = [set() for _ in header.cells]
    for row in grid.head:
        if row.number > header.number:
            for values, cell in zip(known_values, row.cells, strict=False):
                values.add(_generalize_cell(cell))
    for row in grid.iterate_rows():
        text = "".join(row.cells)
        if row.number <= header.number or not ("\n" in text or "\r" in text):
            continue
        if any(
            _holds_rows(cell, index, grid.delimiter, known_values)
            for index, cell in enumerate(row.cells)
        ):
            last_number = row.number + len(_LINE_BREAK.findall(text))
            raise InputError(
                f"Rows {row.number} to {last_number} of {grid.name} look like separate examples, "
                'but a stray quote (") in the first and in the last makes them one row. Delete '
                "both quotes. If this is one multi-line cell, save the file as Parquet or JSON."
            )


def _holds_rows(cell: str, index: int, delimiter: str, known_values: list[set[str]]) -> bool:
    """Whether the lines of `cell`, which is in column `index`, resemble rows."""
    lines = [line.split(delimiter) for line in _LINE_BREAK.split(cell)]
    rows = [cells for cells in lines[1:-1] if "".join(cells).strip()]
    if not rows and len(lines) > 1 and len(lines[-1]) == index + 1:
        # Two adjacent rows leave the end of the first and the start of the second.
        rows = [[*lines[-1][:index], "", *lines[0][1:]]]
    return 2 * sum(_resembles_row(cells, known_values) for cells in rows) > len(rows)


def _has_unbalanced_line(path: Path) -> bool:
    """Whether any line has an odd number of quotes."""
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            if b'"' not in block:
                continue
            lines = block + file.readline(_MAX_LINE_BYTES)
            if b'"' in lines.translate(None, _OTHER_BYTES).replace(b'""', b""):
                return True
    return False


def _resembles_row(cells: Sequence[str], known_values: list[set[str]]) -> bool:
    """Whether `cells` has a row's width, give or take one, and values that its columns hold."""
    if len(cells) < max(2, len(known_values) - 1) or any(cells[len(known_values) + 1 :]):
        return False
    pairs = zip(map(_generalize_cell, cells), known_values, strict=False)
    match_count = sum(cell != "" and cell in values for cell, values in pairs)
    return match_count >= max(min(2, len(known_values) - 1), len(known_values) / 3)


def _generalize_cell(cell: str) -> str:
    """The cell with each number as 0, so that `id17` resembles `id4`, and `0.5` resembles `12`."""
    return "0" if is_number(cell) else re.sub(r"\d+", "0", cell.strip())
