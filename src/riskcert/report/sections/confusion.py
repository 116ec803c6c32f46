"""The confusion matrix and its largest mistakes, from the observed cells alone."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from riskcert.certificate.statement import Statement
from riskcert.errors import escape_control_characters
from riskcert.numerics.arrays import Floats, Integers
from riskcert.numerics.interval import divide_or_default
from riskcert.numerics.rounding import format_upper
from riskcert.numerics.sparse import SparseCounts
from riskcert.report.charts import GREY, INK, TEXT_STYLE, truncate_text
from riskcert.report.document import Cell, Chart, Matrix, MatrixCell, ReportOptions, Section, Table
from riskcert.report.measures import find_positive_index, get_confusion_counts
from riskcert.report.text import FormattedInterval, format_count

if TYPE_CHECKING:
    from matplotlib.figure import FigureBase

_MAX_SMALL_CLASS_COUNT = 4
_MAX_TERMINAL_CLASS_COUNT = 40
_MAX_PAGE_CLASS_COUNT = 12
_MAX_ANNOTATED_CLASS_COUNT = 5
_MAX_IMAGE_SIZE = 125
_MAX_TICK_COUNT = 30
_SHADING = " Darker is a larger part of the true class: blue where right, orange where wrong."
# The darkest colors on which black text is still legible.
_CORRECT_COLOR = np.array([0.50, 0.69, 0.88])
_MISTAKE_COLOR = np.array([0.93, 0.52, 0.20])


def build_sections(statement: Statement, options: ReportOptions) -> Iterator[Section]:
    counts = get_confusion_counts(statement)
    if counts is None:
        return
    class_count = len(statement.labels)
    is_small = class_count <= _MAX_SMALL_CLASS_COUNT
    if not options.is_terminal or class_count <= _MAX_TERMINAL_CLASS_COUNT:
        matrix = build_matrix(
            statement, options, with_intervals=is_small or not options.is_terminal
        )
        description = "A heat map of the whole matrix. The next tables give its largest mistakes."
        height = min(2.0 + 0.45 * class_count, 5.5)
        yield Section(matrix, Chart(description, height, partial(_draw_matrix, statement, matrix)))
    if not is_small and len(mistakes := _sort_mistakes(counts)):
        yield Section(_build_mistake_table(statement, mistakes, options))


def build_matrix(statement: Statement, options: ReportOptions, *, with_intervals: bool) -> Matrix:
    """The whole of a small matrix. Of a large one, the classes in the most frequent mistakes."""
    analyzer, class_count = statement.analyzer, len(statement.labels)
    classes, subtitle = list(range(class_count)), ""
    if class_count > (_MAX_TERMINAL_CLASS_COUNT if options.is_terminal else _MAX_PAGE_CLASS_COUNT):
        mistakes = _sort_mistakes(analyzer.counts)[: _MAX_PAGE_CLASS_COUNT**2]
        confused = np.column_stack(np.divmod(mistakes, class_count)).ravel().tolist()
        classes = list(dict.fromkeys(confused + classes))[: _MAX_PAGE_CLASS_COUNT - 2]
        subtitle = "The most confused classes"
    elif (positive_index := find_positive_index(statement)) is not None:
        classes.insert(0, classes.pop(positive_index))

    indices = np.add.outer(np.multiply(classes, class_count), classes)
    counts = analyzer.counts.get_values(indices)
    intervals = analyzer.cells.select(indices) if with_intervals and analyzer.cells else None
    shares = divide_or_default(counts, analyzer.class_sizes[classes, None], 0.0)
    colors = (255 * _compute_colors(shares, np.eye(len(classes), dtype=bool))).round()
    rows = [
        [
            MatrixCell(
                format_count(counts[row, column]),
                intervals and FormattedInterval.from_interval(intervals.get_interval(row, column)),
                "#" + colors[row, column].astype(np.uint8).tobytes().hex(),
            )
            for column in range(len(classes))
        ]
        for row in range(len(classes))
    ]
    note = f"Counts of {analyzer.count_noun.lower()}."
    if intervals:
        weighting = ", at the given class frequencies" * statement.spec.by_class
        note += f" In brackets, limits on each cell's share of all new examples{weighting}."
    labels = [escape_control_characters(statement.labels[index]) for index in classes]
    return Matrix(labels, rows, note + _SHADING * (not options.is_terminal), subtitle)


def _sort_mistakes(counts: SparseCounts) -> Integers:
    """The row-major indices of the observed cells off the diagonal, most frequent first."""
    true, predicted = counts.coordinates
    is_mistake = true != predicted
    return np.take(
        counts.indices[is_mistake], np.argsort(-counts.values[is_mistake], kind="stable")
    )


def _build_mistake_table(statement: Statement, mistakes: Integers, options: ReportOptions) -> Table:
    analyzer, labels = statement.analyzer, statement.labels
    shown, hidden = options.split_rows(mistakes)
    rows: list[list[Cell]] = [
        [*(escape_control_characters(labels[own]) for own in divmod(index, len(labels))), count]
        for index, count in zip(
            shown, map(format_count, analyzer.counts.get_values(shown)), strict=True
        )
    ]
    headers, note = ["True", "Predicted", analyzer.count_noun], ""
    if cells := analyzer.cells:
        intervals = cells.select(shown)
        for index, row in enumerate(rows):
            row.append(FormattedInterval.from_interval(intervals.get_interval(index)))
        headers.append("")
        note = "Each is a share of all new examples."
        has_unobserved = len(mistakes) < len(labels) * (len(labels) - 1)
        if has_unobserved or len(hidden):
            upper = cells.select(hidden).upper.max(initial=has_unobserved * cells.max_unobserved)
            note += f" No other is above {format_upper(upper)}."
    return Table("Most frequent mistakes", headers, rows, note, 2, hidden_row_count=len(hidden))


def _draw_matrix(statement: Statement, matrix: Matrix, canvas: "FigureBase") -> None:
    axes, class_count = canvas.subplots(), len(statement.labels)
    if matrix.subtitle:
        colors, block_size = _compute_image(statement)
        labels = [escape_control_characters(label) for label in statement.labels]
    else:
        pixels = [[list(bytes.fromhex(cell.color[1:])) for cell in row] for row in matrix.rows]
        colors, block_size, labels = np.divide(pixels, 255), 1, list(matrix.labels)
        for row, column in np.ndindex(class_count, class_count):
            text, share, _ = matrix.rows[row][column]
            if share and class_count <= _MAX_ANNOTATED_CLASS_COUNT:
                text += f"\n{share.limits}"
            axes.text(column, row, text, ha="center", va="center", color=INK, **TEXT_STYLE)
    end = block_size * len(colors) - 0.5
    aspect: Any = "equal" if matrix.subtitle else "auto"
    axes.imshow(colors, extent=(-0.5, end, end, -0.5), interpolation="none", aspect=aspect)
    ticks = range(0, class_count, 1 if class_count <= _MAX_TICK_COUNT else -(-class_count // 10))
    names = [truncate_text(labels[index]) for index in ticks]
    is_crowded = max(map(len, names)) * len(names) > (45 if matrix.subtitle else 90)
    rotation: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(ticks, names, **TEXT_STYLE | (rotation if is_crowded else {}))
    axes.set_yticks(ticks, names, **TEXT_STYLE)
    axes.set_xlabel("Predicted", **TEXT_STYLE)
    axes.set_ylabel("True", **TEXT_STYLE)
    axes.tick_params(length=0)
    axes.spines[:].set_color(GREY)
    if block_size > 1:
        title = f"Mistakes only: the largest in each {block_size} by {block_size} block"
        axes.set_title(title, **TEXT_STYLE)


def _compute_image(statement: Statement) -> tuple[Floats, int]:
    """Each pixel's color, and the classes per pixel. A block shows its largest mistake."""
    counts, class_count = statement.analyzer.counts, len(statement.labels)
    true, predicted = counts.coordinates
    block_size = -(-class_count // _MAX_IMAGE_SIZE)
    shares = counts.values / statement.analyzer.class_sizes[true]
    image = np.zeros((-(-class_count // block_size),) * 2)
    is_drawn = (true != predicted) | (block_size == 1)
    np.maximum.at(image, (true // block_size, predicted // block_size), shares * is_drawn)
    return _compute_colors(image, np.eye(len(image), dtype=bool) & (block_size == 1)), block_size


def _compute_colors(shares: Floats, is_correct: Any) -> Floats:
    # Mistakes are mostly rare, and the square root keeps them visible.
    intensity = np.where(is_correct, shares, np.sqrt(shares))[..., None]
    darkest = np.where(is_correct[..., None], _CORRECT_COLOR, _MISTAKE_COLOR)
    colors: Floats = 1 - intensity * (1 - darkest)
    return colors
