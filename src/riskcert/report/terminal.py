"""Reports as text, laid out by Rich. This module loads neither Matplotlib nor Jinja2."""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple

import rich.table
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from riskcert.certificate.statement import Statement
from riskcert.report.content import build_report
from riskcert.report.document import LaterCosts, Matrix, Report, ReportOptions, Table
from riskcert.report.measures import list_later_cost_measures
from riskcert.report.text import format_interval

__all__ = ["create_console", "format_interval", "format_report", "print_report", "print_risks"]

_PADDING = 2
_MIN_NAME_WIDTH, _MAX_NAME_WIDTH = 12, 36
_MIN_PROSE_WIDTH, _MAX_PROSE_WIDTH = 24, 100


class _NumberColumn(NamedTuple):
    """Its header may wrap between words, but its cells never do."""

    header: str
    cells: Sequence[str]
    justify: Any = "right"

    @property
    def width(self) -> int:
        words = (word[: 2 * _MIN_NAME_WIDTH] for word in self.header.split())
        lines = (line for cell in self.cells for line in cell.split("\n"))
        return max(1, *map(cell_len, lines), *map(cell_len, words), min(len(self.header), 8))


def create_console(file: IO[str] | None = None, width: int | None = None) -> Console:
    """A console on which a string is plain text: no markup, emoji codes or highlighting."""
    return Console(
        file=file, width=width, markup=False, emoji=False, highlight=False, force_jupyter=False
    )


def print_report(
    certificate: Statement,
    *,
    later_costs: LaterCosts = None,
    explain: bool = False,
    full: bool = False,
) -> None:
    """Print the guarantee, the tables and the assumptions.

    `later_costs` are priced beside the declared ones, by name. `explain` adds the claim behind
    each number, and `full` lists every class, mistake and group.
    """
    console = create_console()
    report = build_report(certificate, ReportOptions("terminal", later_costs, full))
    _print_lines(console, _render_report(console, report, explain))


def print_risks(certificate: Statement, costs: Mapping[str, Any]) -> None:
    """Print one line for each named set of costs."""
    console = create_console()
    table = Table.from_measures("", list_later_cost_measures(certificate, costs))
    if table.rows:
        _print_lines(console, _render_table(console, table))


def format_report(certificate: Statement) -> str:
    """The report at 80 columns, with no color."""
    report = build_report(certificate, ReportOptions("terminal"))
    lines = _render_report(create_console(io.StringIO(), 80), report, explain=False)
    return "\n".join(line.plain for line in lines)


def _print_lines(console: Console, lines: Iterable[Text]) -> None:
    # Joined first, so that a failure prints nothing.
    console.print(Text("\n").join(lines), soft_wrap=True)


def _render_report(console: Console, report: Report, explain: bool) -> Iterator[Text]:
    for name, value in report.subject.items():
        yield from _wrap_text(console, value, prefix=f"{name}: ")
    yield from _wrap_text(console, report.guarantee, "bold")
    yield from _wrap_text(console, report.evidence)
    for notice in report.notices:
        yield from _wrap_text(console, notice, "bold yellow", "Note: ")
    tables = [section.table for section in report.sections if section.in_terminal]
    tables += [report.claims] if explain and report.claims else []
    for table in tables:
        render = _render_matrix if isinstance(table, Matrix) else _render_table
        if lines := list(render(console, table)):  # type: ignore[arg-type]
            yield from [Text(), *_wrap_text(console, table.title, "bold"), *lines]
            yield from _wrap_text(console, table.note, "dim", "  ")
            for claim, names in table.list_sources().items() if explain else ():
                yield from _wrap_text(console, f"{names}: {claim}", "cyan", "  * ")
    if any(getattr(table, "hidden_row_count", 0) for table in tables):
        yield Text()
        yield from _wrap_text(console, "Some rows are left out. --full lists them all.", "dim")
    yield from [Text(), Text("Assumptions", "bold")]
    for assumption in report.assumptions:
        yield from _wrap_text(console, assumption, prefix="  - ")


def _wrap_text(console: Console, text: str, style: str = "", prefix: str = "") -> Iterator[Text]:
    """A paragraph whose later lines are indented by the width of `prefix`."""
    width = min(max(console.width, _MIN_PROSE_WIDTH), _MAX_PROSE_WIDTH) - len(prefix)
    for line in Text(_encode_text(console, text)).wrap(console, width) if text else ():
        yield Text(prefix + line.plain.rstrip(), style)
        prefix = " " * len(prefix)


def _render_table(console: Console, table: Table) -> Iterator[Text]:
    names = [
        [table.headers[index], *(str(row[index]) for row in table.rows)]
        for index in range(table.name_count)
    ]
    blocks = [_build_columns(table, index) for index in range(len(names), len(table.headers))]
    parts = _partition_columns(console, names, blocks)
    for part in parts:
        yield from [Text()] * (part is not parts[0])
        yield from _render_grid(console, names, part)


def _render_matrix(console: Console, matrix: Matrix) -> Iterator[Text]:
    """Nothing for a matrix of counts alone that is wider than the terminal."""
    blocks = [
        [_NumberColumn(label, [n + (f"\n{p.limits}" if p else "") for n, p, _ in cells])]
        for label, cells in zip(matrix.labels, zip(*matrix.rows, strict=True), strict=True)
    ]
    names = [["true", *matrix.labels]]
    parts = _partition_columns(console, names, blocks)
    for part in parts if len(parts) == 1 or len(blocks) <= 4 else ():
        header, *lines = _render_grid(console, names, part)
        width = max(line.cell_len for line in [header, *lines])
        yield Text("predicted".center(_measure_columns(part)).rjust(width).rstrip(), "dim")
        yield from [header, *lines]


def _build_columns(table: Table, index: int) -> list[_NumberColumn]:
    """One column of a table, or three for intervals that have no header."""
    header = table.headers[index]
    if index not in table.interval_columns:
        return [_NumberColumn(header, [str(row[index]) for row in table.rows])]
    numbers = table.get_intervals(index)
    estimates = [number.estimate for number in numbers]
    if header:
        width = max(map(len, estimates))
        return [
            _NumberColumn(header, [f"{n.estimate:{width}} {n.limits}" for n in numbers], "left")
        ]
    columns = {"Estimate": estimates} if any(estimates) else {}
    columns["At least"] = [number.lower for number in numbers]
    columns["At most"] = [number.upper for number in numbers]
    return [
        _NumberColumn(name, _align_decimals(own, len(name)), "left")
        for name, own in columns.items()
    ]


def _align_decimals(numbers: Sequence[str], min_width: int) -> list[str]:
    """Right-aligned numbers of one width, with decimal points in line if all have one."""
    if all("." in number for number in numbers):
        decimals = [len(number.partition(".")[2]) for number in numbers]
        numbers = [
            n + " " * (max(decimals) - own) for n, own in zip(numbers, decimals, strict=True)
        ]
    return [number.rjust(max(min_width, *map(len, numbers))) for number in numbers]


def _partition_columns(
    console: Console, names: Sequence[Sequence[str]], blocks: Sequence[Sequence[_NumberColumn]]
) -> list[list[_NumberColumn]]:
    """The blocks of columns in as many tables as it takes to fit, because Rich would crop them."""
    available_width = console.width - _measure_names(names, _MIN_NAME_WIDTH)
    parts: list[list[_NumberColumn]] = [[]]
    for block in blocks:
        if parts[-1] and _measure_columns([*parts[-1], *block]) > available_width:
            parts.append([])
        parts[-1] += block
    return parts


def _render_grid(
    console: Console,
    names: Sequence[Sequence[str]],
    columns: Sequence[_NumberColumn],
) -> Iterator[Text]:
    """Each list of `names` starts with its header."""
    grid = rich.table.Table(box=None, padding=(0, 0, 0, _PADDING), header_style="dim")
    grid.show_header = any([*(own[0] for own in names), *(own.header for own in columns)])
    for header, *_ in names:
        grid.add_column(_encode_text(console, header), overflow="fold", max_width=_MAX_NAME_WIDTH)
    for column in columns:
        header = _encode_text(console, column.header)
        grid.add_column(header, justify=column.justify, overflow="fold", width=column.width)
    for row in zip(*(own[1:] for own in names), *(column.cells for column in columns), strict=True):
        grid.add_row(*(Text(_encode_text(console, cell)) for cell in row))
    width = max(console.width, _measure_names(names, _MIN_NAME_WIDTH) + _measure_columns(columns))
    for segments in console.render_lines(grid, console.options.update_width(width), pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        yield line


def _measure_names(names: Sequence[Sequence[str]], max_width: int) -> int:
    return sum(min(max(map(cell_len, column)), max_width) + _PADDING for column in names)


def _measure_columns(columns: Sequence[_NumberColumn]) -> int:
    return sum(column.width + _PADDING for column in columns)


def _encode_text(console: Console, text: str) -> str:
    """Characters that the terminal lacks become escapes before layout, so that columns align."""
    return text.encode(console.encoding, "backslashreplace").decode(console.encoding)
