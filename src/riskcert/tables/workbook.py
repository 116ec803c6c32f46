"""Worksheets as numbered rows of text cells."""

import io
import re
import zipfile
from collections.abc import Iterator
from typing import IO, Any

from riskcert.errors import InputError
from riskcert.tables.grid import Grid, Row
from riskcert.tables.numbers import normalize_number
from riskcert.tables.sources import Source, build_read_error

MAX_SHEET_CELLS = 50_000_000
UNCALCULATED_FORMULA = "#FORMULA WITH NO SAVED VALUE"
"""The text of a formula cell that no spreadsheet program has calculated."""

_DIMENSION = re.compile(rb'dimension ref="(?:\w+:)?([A-Z]+)(\d+)"')
# An empty value is a real result only if the formula returns text (t="str").
_FORMULA_WITHOUT_VALUE = re.compile(
    rb'<c\b(?![^>]*t="str"[^>]*><f[^<]*(?:</f>)?<v)(?:[^>]*?( r="\w+"))?[^>]*>'
    rb"<f\b[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>"
)


class Sheet(Grid):
    def __init__(self, source: Source, title: str, values: list[list[Any]]) -> None:
        self.source, self.title, self._values = source, title, values
        self.name = f"{source.name} (sheet {title!r})"

    def iterate_rows(self, strict: bool = True) -> Iterator[Row]:
        for row_number, values in enumerate(self._values, 1):
            cells = [_format_cell(value) for value in values]
            if "".join(cells).strip():
                yield Row(row_number, cells)


def read_sheets(source: Source, preserve_errors: bool = True) -> list[Grid]:
    """The visible, non-empty worksheets, those with several columns first.

    Without `preserve_errors`, error cells and uncalculated formulas are empty.
    """
    import python_calamine as calamine

    try:
        _check_sheet_sizes(source)
        marked = _mark_uncalculated_formulas(source) if preserve_errors else None
        with source.path.open("rb") as file, calamine.load_workbook(marked or file) as workbook:
            sheets: list[Grid] = [
                Sheet(
                    source,
                    sheet.name,
                    workbook.get_sheet_by_name(sheet.name, load_merged_cells=False).to_python(
                        skip_empty_area=False, preserve_errors=preserve_errors
                    ),
                )
                for sheet in workbook.sheets_metadata
                if sheet.visible == calamine.SheetVisibleEnum.Visible
                and sheet.typ == calamine.SheetTypeEnum.WorkSheet
            ]
    except (InputError, MemoryError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # A panic in the Rust reader is not an Exception.
        raise build_read_error(f"{source.name} as a workbook", Exception(error)) from error
    return sorted((sheet for sheet in sheets if sheet.head), key=lambda sheet: sheet.width < 2)


def _mark_uncalculated_formulas(source: Source) -> IO[bytes] | None:
    """A copy in which such formulas hold `UNCALCULATED_FORMULA`, or None if there are none.

    calamine returns them as empty cells, and a row of empty cells would be skipped.
    """
    if not zipfile.is_zipfile(source.path):
        return None
    marker = rb'<c\1 t="inlineStr"><is><t>%s</t></is></c>' % UNCALCULATED_FORMULA.encode()
    with zipfile.ZipFile(source.path) as archive:
        sheets = (name for name in archive.namelist() if name.startswith("xl/worksheets/"))
        affected = {name for name in sheets if _FORMULA_WITHOUT_VALUE.search(archive.read(name))}
        if not affected:
            return None
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as copy:
            for name in archive.namelist():
                content = archive.read(name)
                if name in affected:
                    content = _FORMULA_WITHOUT_VALUE.sub(marker, content)
                copy.writestr(name, content)
    buffer.seek(0)
    return buffer


def _check_sheet_sizes(source: Source) -> None:
    """A sheet is loaded as a full rectangle, so one distant cell could exhaust the memory."""
    if not zipfile.is_zipfile(source.path):
        return
    with zipfile.ZipFile(source.path) as archive:
        for member in archive.infolist():
            with archive.open(member) as file:
                dimension = _DIMENSION.search(file.read(2048))
            if dimension is None:
                continue
            letters, digits = dimension.groups()
            column_count = sum((code - 64) * 26**power for power, code in enumerate(letters[::-1]))
            if column_count * int(digits) > MAX_SHEET_CELLS:
                raise InputError(
                    f"A sheet of {source.name} extends to cell {(letters + digits).decode()}, over "
                    f"the limit of {MAX_SHEET_CELLS:,} cells. Delete distant cells, or use CSV."
                )


def _format_cell(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return normalize_number(value)
    return str(getattr(value, "value", value))  # A CellError holds its text in `value`.
