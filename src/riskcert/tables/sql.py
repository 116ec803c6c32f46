"""SQL expressions that read a cell of any DuckDB type as text or as a number."""

import glob
import re
from pathlib import Path

from riskcert.tables.numbers import BOOLEAN_VALUES, GROUPING_SPACES, MISSING_VALUES

_WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))
_FRACTIONAL_TYPE = re.compile(r"FLOAT|DOUBLE|DECIMAL\(\d+, ?\d+\)")
_INTEGER_TYPE = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER")


def quote_literal(text: str) -> str:
    """`text` as an SQL string. Binding it as a parameter would import pandas."""
    return "'" + text.replace("'", "''") + "'"


def quote_path(path: Path) -> str:
    return quote_literal(glob.escape(str(path)))


def is_integer_type(sql_type: str) -> bool:
    return bool(_INTEGER_TYPE.fullmatch(sql_type))


def is_number_type(sql_type: str) -> bool:
    return bool(_FRACTIONAL_TYPE.fullmatch(sql_type)) or is_integer_type(sql_type)


def cast_to_text(cell: str, sql_type: str) -> str:
    """The cell's text, with numbers in their shortest form; NULL for a missing value."""
    if sql_type == "JSON":
        number = cast_to_text(f"TRY_CAST({cell} AS DOUBLE)", "DOUBLE")
        other = cast_to_text(f"({cell} ->> '$')", "VARCHAR")
        return f"CASE WHEN json_type({cell}) = 'DOUBLE' THEN {number} ELSE {other} END"
    if sql_type == "VARCHAR":
        # With OR, DuckDB would strip every cell, which takes longer than reading it.
        is_printable, is_nonblank = f"ascii({cell}) BETWEEN 33 AND 126", f"{_strip(cell)} <> ''"
        return f"CASE WHEN {is_printable} THEN {cell} WHEN {is_nonblank} THEN {cell} END"
    text = f"CAST({cell} AS VARCHAR)"
    if _FRACTIONAL_TYPE.fullmatch(sql_type):
        shortest = rf"regexp_replace({text}, '\.0+$|(\.\d*[1-9])0+$', '\1')"
        return f"CASE WHEN {cell} = 0 THEN '0' WHEN NOT isnan({cell}) THEN {shortest} END"
    return text


def build_missing_condition(cell: str, sql_type: str) -> str:
    """The condition that the cell is NULL, NaN or blank."""
    if sql_type in ("FLOAT", "DOUBLE"):
        return f"coalesce(isnan({cell}), true)"
    return f"({cell if is_number_type(sql_type) else cast_to_text(cell, sql_type)} IS NULL)"


def cast_plain_number(cell: str, sql_type: str, decimal_mark: str | None) -> str:
    """The cell as a DOUBLE: NaN if it is empty, and NULL if it needs `cast_formatted_number`."""
    if is_number_type(sql_type):
        # A float32 goes through text, so that a score of 0.7 reaches a threshold of 0.7.
        number = f"CAST({cell} AS VARCHAR)" if sql_type == "FLOAT" else cell
        return f"coalesce(CAST({number} AS DOUBLE), 'nan'::DOUBLE)"
    text = cell if sql_type == "VARCHAR" else cast_to_text(cell, sql_type)
    # DuckDB accepts 1_000, and rejects a comma.
    signs = "_" if decimal_mark == "." else "_."
    is_ambiguous = " OR ".join(f"contains({text}, '{sign}')" for sign in signs)
    with_point = f"replace({text}, ',', '.')" if decimal_mark == "," else text
    when_missing = f"CASE WHEN {build_missing_condition(cell, sql_type)} THEN 'nan'::DOUBLE END"
    return (
        f"CASE WHEN {is_ambiguous} THEN NULL "
        f"ELSE coalesce(TRY_CAST({with_point} AS DOUBLE), {when_missing}) END"
    )


def cast_formatted_number(cell: str, sql_type: str, decimal_mark: str) -> str:
    """The cell as a DOUBLE, or NaN if it is missing. `resolve_decimal_mark` must accept it."""
    text = f"lower({_strip(cast_to_text(cell, sql_type))})"
    missing = ", ".join(map(quote_literal, sorted(MISSING_VALUES)))
    booleans = " ".join(f"WHEN {text} = '{word}' THEN {n}" for word, n in BOOLEAN_VALUES.items())
    # translate() deletes the characters that have no replacement: the digit grouping.
    replaced = decimal_mark + "\u2212" + ".,".replace(decimal_mark, "") + GROUPING_SPACES
    return (
        f"CASE WHEN coalesce({text} IN ({missing}), true) THEN 'nan'::DOUBLE {booleans} "
        f"ELSE TRY_CAST(translate({text}, {quote_literal(replaced)}, '.-') AS DOUBLE) END"
    )


def _strip(text: str) -> str:
    return f"trim({text}, {quote_literal(_WHITESPACE)})"
