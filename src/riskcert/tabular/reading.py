"""Reading a file's columns, where `1,234` and `01/02/2024` can each mean two things.

A model must read a cell as it did when it was certified. So it stores its training file's
conventions, and only a file that clearly follows others is parsed differently. A few outlying cells
never change how the others are parsed: the file is refused.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TypeVar

import msgspec
import numpy as np

from riskcert.errors import InputError, format_value
from riskcert.tables import Table
from riskcert.tables.numbers import CURRENCY, detect_decimal_mark, normalize_number
from riskcert.tabular import dates
from riskcert.tabular.cells import Cells, Frame
from riskcert.tabular.encodings import Date
from riskcert.tabular.features import Features

Convention = TypeVar("Convention", bound=str)

_AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_OTHER_MARK = {".": ",", ",": "."}


def read_frame(table: Table, names: Iterable[str], features: Features | None = None) -> Frame:
    """The named columns, parsed by default as in the file that `features` were fitted on."""
    known = {} if features is None else features.groups_digits
    return Frame(
        {name: _read_cells(table, name, known.get(name, {})) for name in names}, len(table)
    )


def read_ignored_frame(table: Table, names: Iterable[str]) -> Frame:
    """Columns that only the checks for dependent rows read. No cell in them is refused."""
    return Frame({name: Cells.from_text(table.read_text(name)) for name in names}, len(table))


def adapt_date_order(frame: Frame, features: Features) -> Features:
    """The same features, for a file whose dates are clearly in another order."""
    columns = list(features.columns)
    for index, column in enumerate(columns):
        if isinstance(column, Date):
            words, rows = frame.columns[column.name].list_distinct_values()
            cells = Counter(dict(zip(words, np.bincount(rows).tolist(), strict=True)))
            evident = {word: order for word in cells for order in dates.list_evident_orders([word])}
            ambiguous = [word for word in cells if dates.is_ambiguous(word)]
            remedy = "Write the dates as 2024-12-31."
            order = _detect_convention(
                column.name, cells, evident, dict.fromkeys(ambiguous, column.order), remedy
            )
            columns[index] = msgspec.structs.replace(column, order=order or column.order)
    return msgspec.structs.replace(features, columns=tuple(columns))


def _read_cells(table: Table, name: str, known: Mapping[str, bool]) -> Cells:
    plain = None if any(known.values()) else table.read_plain_numbers(name)
    if plain is not None:
        seen = {",": False} if table.decimal_mark == "," else {}
        return replace(Cells.from_numbers(plain), groups_digits=seen)

    texts = table.read_text(name)
    cells: Counter[str] = Counter()
    for text, count in Counter(filter(None, texts)).items():
        cells[CURRENCY.sub("", text).strip("%()- ")] += count
    groups = {
        sign: known.get(sign, table.decimal_mark == other) for sign, other in _OTHER_MARK.items()
    }
    signs = {cell: found[1] for cell in cells if (found := _AMBIGUOUS_NUMBER.fullmatch(cell))}
    evident = {cell: mark for cell in cells if (mark := detect_decimal_mark([cell], None))}
    defaults = {cell: _OTHER_MARK[sign] if groups[sign] else sign for cell, sign in signs.items()}
    remedy = "Correct it, or save the file without thousands separators."
    if mark := _detect_convention(name, cells, evident, defaults, remedy):
        groups = {sign: sign != mark for sign in groups}

    thousands = "".join(sign for sign in groups if groups[sign])
    guess = None
    for cell, sign in signs.items():
        if not (evident or sign in known or sign == table.decimal_mark):
            number = float(Cells.from_text([cell], thousands).numbers[0])
            guess = f"{cell!r} as {normalize_number(number)}"
            break
    seen = {sign: groups[sign] for sign in sorted(set(signs.values()))}
    return replace(Cells.from_text(texts, thousands), groups_digits=seen, guess=guess)


def _detect_convention(
    name: str,
    cells: Counter[str],
    evident: Mapping[str, Convention],
    defaults: Mapping[str, Convention | None],
    remedy: str,
) -> Convention | None:
    """The convention that most cells show, unless it would change others on too little evidence.

    `evident` has the cells that fit only one convention, and `defaults` those that fit two, with
    the one that they get by default.
    """
    votes: Counter[Convention] = Counter()
    for cell, convention in evident.items():
        votes[convention] += cells[cell]
    if not votes:
        return None
    ((convention, support),) = votes.most_common(1)
    changed = [cell for cell, default in defaults.items() if default != convention]
    changed_count, against = sum(cells[cell] for cell in changed), votes.total() - support
    if not changed or support >= max(5, changed_count / 25, 10 * against):
        return convention
    witness = next(cell for cell in evident if evident[cell] == convention)
    raise InputError(
        f"In column {format_value(name)}, {format_value(changed[0])} can be read in two ways, and "
        f"{format_value(witness)} suggests a format that too few other cells confirm. {remedy}"
    )
