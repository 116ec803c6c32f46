"""The errors that riskcert raises on purpose, and users' values as messages show them."""

import unicodedata
from collections.abc import Iterable
from itertools import islice

_MAX_VALUE_COUNT = 12
_MAX_VALUE_LENGTH = 60
_JOINERS = "\u200c\u200d"  # part of ordinary spelling in Persian and the Indic scripts


class InputError(ValueError):
    """The input cannot be certified. The message names the cause and the remedy."""


class DependentRowsError(InputError):
    """The rows show signs of dependence, which the guarantee does not cover."""


class NumericalError(ArithmeticError):
    """A computation could not be shown to be on the safe side, so it gives no number."""


def format_value(value: object) -> str:
    """A user's value as it should appear in a message: escaped, and short."""
    text = repr(value)
    return text if len(text) <= _MAX_VALUE_LENGTH else f"{text[: _MAX_VALUE_LENGTH - 3]}..."


def format_values(values: Iterable[object]) -> str:
    """The first few of a user's values, for a message."""
    rest = iter(values)
    shown = ", ".join(format_value(value) for value in islice(rest, _MAX_VALUE_COUNT))
    hidden = sum(1 for _ in rest)
    return f"{shown} and {hidden:,} more" if hidden else shown or "none"


def escape_control_characters(text: object) -> str:
    """A user's text, with control, bidi and other invisible characters spelled out as escapes."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(c if _is_printable(c) else ascii(c)[1:-1] for c in text)


def _is_printable(character: str) -> bool:
    spacing = character in _JOINERS or unicodedata.category(character) == "Zs"
    return spacing or character.isprintable()
