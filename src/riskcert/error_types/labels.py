"""Class labels: their normal form, their order, and looking one up."""

import math
import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import numpy as np

from riskcert.errors import InputError, format_value, format_values

Label = str | int | float | bool

MAX_CLASSES = 5_000

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,3})?", re.ASCII)
_FULL_WIDTH_TO_ASCII = {0xFEE0 + code: code for code in range(0x21, 0x7F)}
_WIDTH_VARIANTS = re.compile("[\uff01-\uffee]+")  # NFKC on all text would also make 2² into 22
_FULL_STOP = re.compile(r"(?<=[^\W\d])[.\u3002]$")


def to_python_scalar(value: Any) -> Any:
    """The item of a NumPy scalar or one-element tensor. A float32 0.1 becomes 0.1."""
    item = value.item()
    if isinstance(item, float) and value.itemsize < 8:
        return float(str(np.float16(item) if isinstance(value, np.float16) else np.float32(item)))
    return item


def as_label(value: object) -> Label:
    """A NumPy scalar, tensor or Python value as a label that a JSON file can hold."""
    if getattr(value, "ndim", None) == 0:
        value = to_python_scalar(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bool):
        return value
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float) and math.isfinite(value):
        return value
    raise InputError(f"{format_value(value)} cannot be a label. Use text, integers or booleans.")


def fold_text(text: str) -> str:
    """`text` in NFC and lower case, with full-width ASCII narrowed and whitespace collapsed."""
    intersect = unicodedata.normalize("NFC", text).translate(_FULL_WIDTH_TO_ASCII)
    return " ".join(intersect.casefold().split())


def normalize_label(label: Label) -> Decimal | str:
    """The form in which labels are compared: `1`, `1.0` and `" 1"` have the same one."""
    text = str(int(label) if isinstance(label, bool) else label)
    text = _WIDTH_VARIANTS.sub(lambda run: unicodedata.normalize("NFKC", run[0]), text)
    text = _FULL_STOP.sub("", fold_text(text))
    text = {"true": "1", "false": "0"}.get(text, text)
    return Decimal(text) if _NUMBER.fullmatch(text) else text


def sort_labels(labels: Iterable[Label]) -> tuple[Label, ...]:
    """Numbers in numerical order, then text in alphabetical order."""

    def build_sort_key(label: Label) -> tuple[bool, Any, str]:
        normalized = normalize_label(label)
        return isinstance(normalized, str), normalized, str(label)

    return tuple(sorted(labels, key=build_sort_key))


def validate_labels(labels: Iterable[object]) -> tuple[Label, ...]:
    """The declared labels, in their declared order."""
    if isinstance(labels, str | bytes) or not np.iterable(labels):
        raise InputError(
            f"labels must be a list, such as ['cat', 'dog'], not {format_value(labels)}."
        )
    # Iterating over a pandas or Polars column would widen float32 values.
    is_float32 = str(getattr(labels, "dtype", "")).lower() == "float32"
    values = list(np.asarray(labels) if is_float32 else labels)
    if not 1 <= len(values) <= MAX_CLASSES:
        raise InputError(f"Give between 1 and {MAX_CLASSES:,} labels, not {len(values):,}.")
    validated = tuple(as_label(value) for value in values)
    seen: set[Label] = set()
    for label in validated:
        if label in seen or str(label) in seen:
            raise InputError(
                f"The label {format_value(label)} is listed twice. List each label once."
            )
        seen |= {label, str(label)}
    return sort_labels(validated) if isinstance(labels, set | frozenset) else validated


class LabelIndex:
    """Finds a label's index: by its exact text or else, if that is unique, by its normal form."""

    def __init__(self, labels: Iterable[Label], noun: str = "label") -> None:
        self.labels = tuple(labels)
        self.noun = noun
        self._index_by_text = {str(label): index for index, label in enumerate(self.labels)}
        self._indices_by_normal_form: dict[Decimal | str, list[int]] = {}
        for index, label in enumerate(self.labels):
            self._indices_by_normal_form.setdefault(normalize_label(label), []).append(index)

    def __len__(self) -> int:
        return len(self.labels)

    def find(self, name: object) -> int:
        """The index of `name`, or an `InputError` that lists the choices."""
        label = as_label(name)
        index = self._index_by_text.get(str(label))
        if index is not None:
            return index
        indices = self._indices_by_normal_form.get(normalize_label(label), [])
        if len(indices) == 1:
            return indices[0]
        if indices:
            matches = format_values(self.labels[index] for index in indices)
            raise InputError(
                f"{format_value(label)} could mean any of {matches}. Spell it exactly."
            )
        raise InputError(
            f"There is no {self.noun} {format_value(label)}. "
            f"The {self.noun}s are {format_values(self.labels)}."
        )
