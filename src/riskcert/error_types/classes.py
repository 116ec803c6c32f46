"""The cells of a confusion matrix, and the named types into which a user may group them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from riskcert.certificate.schema.arrays import decode_array, encode_array
from riskcert.certificate.schema.counts import ClassesRecord
from riskcert.error_types.costs import build_cost_matrix, build_cost_vector, get_nesting_depth
from riskcert.error_types.labels import Label, LabelIndex, as_label, validate_labels
from riskcert.error_types.space import OutcomeSpace
from riskcert.errors import InputError, format_value
from riskcert.numerics.arrays import Floats, Integers

_REMAINDER_NAMES = ("right", "other mistakes")


@dataclass(eq=False)
class Classes(OutcomeSpace):
    """Outcomes are pairs of labels: rows are true and columns are predicted.

    Each cell is its own error type, unless `partition` maps cells to indices of `names`.
    """

    kind: ClassVar[str] = "classes"

    labels: tuple[Label, ...]
    inferred: bool = False
    names: tuple[Label, ...] = ()
    partition: Integers | None = field(default=None, repr=False)

    @classmethod
    def from_types(cls, labels: tuple[Label, ...], types: Any, *, inferred: bool) -> "Classes":
        """`types` is None, "right_wrong", {name: [(true, predicted), ...]} or a function."""
        if types is None:
            return cls(labels, inferred)
        if isinstance(types, str) and types == "right_wrong":
            names, partition = ["right", "wrong"], 1 - np.eye(len(labels), dtype=np.int64)
            return cls(labels, inferred, tuple(names), partition)
        if isinstance(types, Mapping):
            return cls(labels, inferred, *_parse_type_mapping(types, LabelIndex(labels)))
        if callable(types):
            return cls(labels, inferred, *_apply_type_function(types, labels))
        raise InputError(
            'types must be "right_wrong", {name: [(true, predicted), ...]}, a function of '
            f"(true, predicted), riskcert.Bands or riskcert.Types, not {format_value(types)}."
        )

    def __post_init__(self) -> None:
        self.index, self.shape = LabelIndex(self.labels), (len(self.labels), len(self.labels))

    @classmethod
    def decode(cls, record: ClassesRecord) -> "Classes":
        indices = None
        if record.partition is not None:
            indices = decode_array(record.partition, record.get_shape()).astype(np.int64)
        return cls(tuple(record.labels), record.inferred, tuple(record.names or ()), indices)

    def encode(self) -> ClassesRecord:
        if self.partition is None:
            return ClassesRecord(list(self.labels), self.inferred)
        partition = encode_array(self.partition.astype(np.float64))
        return ClassesRecord(list(self.labels), self.inferred, list(self.names), partition)

    def build_loss(self, costs: Any) -> Floats:
        """One loss per cell, from a matrix of costs or from one cost per named type."""
        if self.partition is not None and get_nesting_depth(costs) == 1:
            return build_cost_vector(costs, LabelIndex(self.names, "type"))[self.partition]
        return build_cost_matrix(costs, self.index)

    def has_named_costs(self, costs: Mapping[Any, Any]) -> bool:
        """Whether `costs` maps names to whole sets of costs."""
        if get_nesting_depth(costs) == 2 and self.names:
            first = next(iter(costs.values()))
            return isinstance(first, Mapping) and set(first) == set(self.names)
        return get_nesting_depth(costs) == 3


def _parse_type_mapping(
    types: Mapping[Any, Any], index: LabelIndex
) -> tuple[tuple[Label, ...], Integers]:
    names = list(validate_labels(list(types)))
    partition = np.full((len(index), len(index)), -1, dtype=np.int64)
    for type_index, (name, cells) in enumerate(types.items()):
        for cell in cells if np.iterable(cells) else [cells]:
            if not isinstance(cell, tuple | list) or len(cell) != 2:
                raise InputError(
                    f"The type {format_value(name)} must list (true, predicted) pairs."
                )
            cell_index = index.find(cell[0]), index.find(cell[1])
            if partition[cell_index] not in (-1, type_index):
                raise InputError(f"The cell {format_value(cell)} is in two types. Keep it in one.")
            partition[cell_index] = type_index
    right = np.eye(len(index), dtype=bool)
    for name, cells in zip(_REMAINDER_NAMES, (right, ~right), strict=True):
        remainder = cells & (partition < 0)
        if remainder.any():
            if name in names:
                raise InputError(f"{name!r} names the cells that are in no type. Rename that type.")
            partition[remainder] = len(names)
            names.append(name)
    return tuple(names), partition


def _apply_type_function(
    get_type: Callable[[Label, Label], Any], labels: tuple[Label, ...]
) -> tuple[tuple[Label, ...], Integers]:
    type_indices: dict[Label, int] = {}
    partition = [
        [
            type_indices.setdefault(as_label(get_type(true, predicted)), len(type_indices))
            for predicted in labels
        ]
        for true in labels
    ]
    return validate_labels(list(type_indices)), np.array(partition, dtype=np.int64)
