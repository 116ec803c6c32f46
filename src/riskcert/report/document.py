"""The content of a report, independent of its medium."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from riskcert.errors import escape_control_characters
from riskcert.numerics.arrays import Integers
from riskcert.numerics.interval import Interval
from riskcert.report.text import FormattedInterval

if TYPE_CHECKING:
    from matplotlib.figure import FigureBase

Cell = str | FormattedInterval
LaterCosts = Mapping[str, Any] | None


@dataclass(frozen=True)
class ReportOptions:
    """`later_costs` are priced beside the declared ones, and `full` lifts the limits on rows."""

    medium: Literal["terminal", "page", "notebook"]
    later_costs: LaterCosts = None
    full: bool = False

    @property
    def is_terminal(self) -> bool:
        return self.medium == "terminal"

    @property
    def max_rows(self) -> int | None:
        return None if self.full else 10 if self.is_terminal else 20

    def split_rows(self, order: Integers) -> tuple[Integers, Integers]:
        """The indices to show and the rest. A list up to 1.5 times the limit is shown whole."""
        max_rows = self.max_rows
        count = len(order) if max_rows is None or len(order) <= 1.5 * max_rows else max_rows
        return order[:count], order[count:]


class Measure(NamedTuple):
    """One named interval. For a loss, the upper end is the one to act on."""

    name: str
    interval: Interval
    is_loss: bool


@dataclass(frozen=True)
class Table:
    """Rows of text and intervals, whose first `name_count` columns are names.

    Any other text is a number, which a renderer must not break. An interval column with an empty
    header is rendered as three columns. A summary row is the last, and describes other rows.
    """

    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""
    name_count: int = 1
    hidden_row_count: int = 0
    has_summary_row: bool = False

    @classmethod
    def from_measures(cls, title: str, measures: Iterable[Measure], note: str = "") -> Self:
        rows: list[list[Cell]] = [
            [name, FormattedInterval.from_interval(interval)] for name, interval, _ in measures
        ]
        return cls(title, ["", ""], rows, note)

    @property
    def interval_columns(self) -> list[int]:
        cells = enumerate(self.rows[0])
        return [index for index, cell in cells if isinstance(cell, FormattedInterval)]

    def get_row_name(self, row: Sequence[Cell]) -> str:
        return " / ".join(map(str, row[: self.name_count]))

    def get_intervals(self, column: int) -> list[FormattedInterval]:
        return [cell for row in self.rows if isinstance(cell := row[column], FormattedInterval)]

    def select_columns(self, columns: Iterable[int]) -> Self:
        """The name columns, and `columns`."""
        indices = [*range(self.name_count), *columns]
        rows = [[row[index] for index in indices] for row in self.rows]
        return replace(self, headers=[self.headers[index] for index in indices], rows=rows)

    def list_sources(self) -> dict[str, str]:
        """Each claim behind the table, with the names of the intervals that it produced."""
        names_by_claim = defaultdict(list)
        for column in self.interval_columns:
            header = self.headers[column]
            claims = list(map(_format_claims, self.get_intervals(column)))
            modal_claim, count = Counter(claims).most_common(1)[0]
            names_column = bool(header) or count == len(claims)
            if names_column:
                names_by_claim[modal_claim].append(header or "All")
            for row, claim in zip(self.rows, claims, strict=True):
                if not names_column or claim != modal_claim:
                    names_row = not header or (self.has_summary_row and row is self.rows[-1])
                    name = self.get_row_name(row)
                    names_by_claim[claim].append(name if names_row else f"{header} ({name})")
        return {
            escape_control_characters(claim): ", ".join(dict.fromkeys(names))
            for claim, names in names_by_claim.items()
        }


class Chart(NamedTuple):
    """`description` is the alternative text, and `height` is in inches."""

    description: str
    height: float
    draw: Callable[["FigureBase"], None]


class MatrixCell(NamedTuple):
    count_text: str
    share: FormattedInterval | None
    color: str


@dataclass(frozen=True)
class Matrix:
    """A confusion matrix with true classes in rows, or a `subtitle` and some of its classes."""

    labels: Sequence[str]
    rows: Sequence[Sequence[MatrixCell]]
    note: str
    subtitle: str = ""
    title: str = "Confusion matrix"

    def list_sources(self) -> dict[str, str]:
        share = self.rows[0][0].share
        return {} if share is None else {_format_claims(share): "All"}


@dataclass(frozen=True)
class Section:
    """A table or matrix, and a chart of its numbers. `headlines` are shown at the top of a page."""

    table: Table | Matrix
    chart: Chart | None = None
    in_terminal: bool = True
    headlines: Sequence[Measure] = ()
    build_full_table: Callable[[], Table] | None = field(default=None, repr=False)
    """For a table with hidden rows, the version that a page lists in a collapsed element."""


class Outcome(NamedTuple):
    """What leads a page, and the table that decided it. `is_pass` is None while undecided."""

    summary: str
    is_pass: bool | None
    table: Table


@dataclass(frozen=True)
class Report:
    """`subject` and `provenance` are facts by name. `notices` are assumptions to show first."""

    title: str
    guarantee: str
    evidence: str
    assumptions: Sequence[str]
    sections: Sequence[Section] = ()
    subject: Mapping[str, str] = field(default_factory=dict)
    notices: Sequence[str] = ()
    outcome: Outcome | None = None
    claims: Table | None = None
    provenance: Mapping[str, str] = field(default_factory=dict)


def _format_claims(number: FormattedInterval) -> str:
    lower, upper = number.interval.claims
    return lower if lower == upper else f"lower from {lower}; upper from {upper}"
