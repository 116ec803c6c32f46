"""Error types of the user's own, for structured, multi-label and multi-task outputs."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from riskcert.certificate.schema.counts import TypesRecord
from riskcert.error_types.labels import LabelIndex, validate_labels
from riskcert.error_types.space import OutcomeSpace
from riskcert.errors import InputError
from riskcert.numerics.arrays import Integers


class NamedOutcomes(OutcomeSpace):
    """A flat list of outcomes, each of which is one error type."""

    def __init__(self, names: Iterable[Any], noun: str) -> None:
        self.names = validate_labels(names)
        self.index = LabelIndex(self.names, noun)
        self.shape = (len(self.names),)

    def __len__(self) -> int:
        return len(self.names)


class Types(NamedOutcomes):
    """Every type that can occur, and a function from one (true, predicted) pair to its type.

    The names are listed in advance because the guarantee also covers types that were never seen.
    A saved certificate keeps the names, not the function.
    """

    kind = "types"

    def __init__(
        self, names: Iterable[Any], function: Callable[[Any, Any], Any] | None = None
    ) -> None:
        super().__init__(names, "type")
        self.function = function

    def __repr__(self) -> str:
        return f"Types({list(self.names)})"

    def encode(self) -> TypesRecord:
        return TypesRecord(list(self.names))

    def assign(self, true: Any, predicted: Any) -> Integers:
        """The index of each example's type."""
        if self.function is None:
            raise InputError("Give Types a function from (true, predicted) to a type's name.")
        true, predicted = _list_examples(true), _list_examples(predicted)
        if len(true) != len(predicted):
            raise InputError(f"There are {len(true)} targets but {len(predicted)} predictions.")
        names = map(self.function, true, predicted)
        return np.fromiter(map(self.index.find, names), np.int64, len(true))


def _list_examples(values: Any) -> list[Any]:
    """One item per example. Iterating over a frame would give its columns."""
    if not np.iterable(values):
        raise InputError("Targets and predictions must be sequences, with one item per example.")
    return list(np.asarray(values) if hasattr(values, "columns") else values)
