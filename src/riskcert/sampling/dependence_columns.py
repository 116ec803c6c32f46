"""The rules that classify a column as an identifier or as cross-validation folds."""

import re
from dataclasses import dataclass
from typing import Literal

from riskcert.errors import format_value

MAX_DESIGN_EFFECT = 1.02
"""Repeats are tolerated while they could widen an interval by at most 1%."""
MAX_CATEGORY_COUNT = 20
MAX_FOLD_COUNT = 100
EXAMPLE_COUNT = 20
MISSING_VALUES = ("", "na", "n/a", "nan", "nat", "<na>", "none", "null", "unknown", "-", "?")

ColumnRole = Literal["identifier", "entity", "possible_identifier", "counter", "fold"]


def _parse_words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# An entity can name an identifier alone (`patient`), whereas a record needs a suffix (`visit_id`).
_ENTITIES = _parse_words(
    "patient subject participant respondent person individual user customer client student "
    "employee member donor speaker author writer item prompt question query problem doc document "
    "conversation dialogue subj"
)
_SUFFIXED_ENTITIES = _ENTITIES | _parse_words(
    "pat pt sub cust account household family animal mouse player driver borrower applicant"
)
_RECORDS = _parse_words(
    "case record sample example instance task row session visit encounter admission stay episode "
    "lesion slide scan image video recording device vehicle article passage thread unit cluster"
)
_ID_WORDS = _parse_words("id ids uid uuid guid identifier")
_KEY_WORDS = _ID_WORDS | _parse_words("key hash ref")
_NUMBER_WORDS = _parse_words("no nr nbr num number idx index")
_NAME_WORDS = _parse_words("name code")
_IDENTIFIERS = _ID_WORDS | _parse_words(
    "mrn ssn pid qid eid ptid usubjid username email nhsnumber medicalrecordnumber"
)
_CATEGORIES = _parse_words(
    "site center centre hospital clinic class label target true gold pred predicted prediction "
    "answer choice option category cat type kind status level grade source model run experiment "
    "version seed split region country state city zone location language lang topic domain "
    "department channel gender sex race arm treatment dataset batch shard token"
)
_COMPOUND_NAMES: tuple[tuple[frozenset[str], frozenset[str], ColumnRole], ...] = (
    (_SUFFIXED_ENTITIES, _KEY_WORDS | _NUMBER_WORDS, "identifier"),
    (_SUFFIXED_ENTITIES, _NAME_WORDS, "entity"),
    (_parse_words("sample rollout trial repeat attempt epoch"), _ID_WORDS, "counter"),
    (_RECORDS, _NUMBER_WORDS, "counter"),
    (_RECORDS, _KEY_WORDS, "possible_identifier"),
)
_FOLD_NAME = re.compile(
    r"(cv|k|test|outer|val|validation)?(folds?|resample|split)(id|idx|index|no|nr|num|number)?|cv"
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_a-zA-Z]+")
_SMALL_INTEGER = re.compile(r"\d{1,3}(\.0)?")
_FRACTION = re.compile(r"-?\d*[.,]\d*[1-9]\d*(e[-+]?\d+)?")


@dataclass(frozen=True)
class ColumnSummary:
    """How a column's values repeat, missing values aside. With units, a row is a unit."""

    name: str
    row_count: int
    distinct_count: int
    squared_count_sum: float
    """The sum over distinct values of the squared number of rows that hold the value."""
    examples: tuple[str, ...]
    """Up to `EXAMPLE_COUNT` distinct values, as text."""
    is_sample: bool = False

    @property
    def design_effect(self) -> float:
        """The factor by which the variance of a mean grows if rows that share a value agree."""
        return self.squared_count_sum / max(self.row_count, 1)


def split_words(name: str) -> list[str]:
    """The lower-case words of a name in snake case, camel case or prose."""
    return [word.casefold() for word in _WORD.findall(re.sub("IDs", "ID", name))]


def classify_column_name(name: str) -> ColumnRole | None:
    """The role that a name suggests. Only columns with a role need to be read."""
    words = split_words(name)
    if not words:
        return None
    joined, field = "".join(words), "".join(split_words(name.rpartition(".")[2]))
    if _FOLD_NAME.fullmatch(joined) or _FOLD_NAME.fullmatch(field):
        return "fold"
    if len(words) > 1 and words[0] in _ID_WORDS:
        words = [*words[1:], words[0]]
    if joined in _IDENTIFIERS:
        return "identifier"
    for stems, suffixes, role in _COMPOUND_NAMES:
        for ending in (words[-1], "".join(words[-2:])):
            if any(ending.endswith(own) and ending.removesuffix(own) in stems for own in suffixes):
                return role
    if words[-1] in _ID_WORDS:
        return None if words[-2] in _CATEGORIES else "possible_identifier"
    return "entity" if field in _ENTITIES or words[-1] in _IDENTIFIERS else None


def is_identifier(column: ColumnSummary) -> bool:
    """Whether the column identifies entities, whether or not its values repeat."""
    role = classify_column_name(column.name)
    if role == "identifier":
        return column.distinct_count > 1
    if role is None or role == "fold" or any(map(_FRACTION.fullmatch, column.examples)):
        return False
    if role == "entity" and _has_numbered_values(column):
        return column.distinct_count > 2
    # In benchmarks, a `subject` that is a word is a topic.
    is_topic = role == "entity" and "subject" in split_words(column.name)
    return column.distinct_count > MAX_CATEGORY_COUNT and not is_topic


def is_fold_column(column: ColumnSummary) -> bool:
    if not 1 < column.distinct_count <= MAX_FOLD_COUNT or not _has_numbered_values(column):
        return False
    is_named = classify_column_name(column.name) == "fold"
    return is_named or all("fold" in value.casefold() for value in column.examples)


def has_repeated_identifiers(column: ColumnSummary, has_units: bool) -> bool:
    is_counter = has_units and classify_column_name(column.name) == "counter"
    if is_counter and all(map(_SMALL_INTEGER.fullmatch, column.examples)):
        return False  # It numbers the rows within each unit.
    return column.design_effect > MAX_DESIGN_EFFECT and is_identifier(column)


def format_repeats(column: ColumnSummary, counted: str) -> str:
    scope = "a sample of " if column.is_sample else ""
    return (
        f"Column {format_value(column.name)} is an identifier whose values repeat: "
        f"{column.distinct_count:,} distinct values in {scope}{column.row_count:,} {counted}."
    )


def _has_numbered_values(column: ColumnSummary) -> bool:
    return all(re.search(r"\d", value) for value in column.examples)
