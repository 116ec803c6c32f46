"""The columns and the split that a table model's certificate records, and reading by them."""

from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from riskcert.certificate.schema import Provenance
from riskcert.errors import InputError, format_value, format_values
from riskcert.output import PathLike
from riskcert.tables import Table, encode_labels, open_table
from riskcert.tables.column import Column
from riskcert.tables.groups import read_groups
from riskcert.tables.header import normalize_column_name
from riskcert.tables.outcomes import check_not_empty, clean_class_column, parse_measurements
from riskcert.tabular.cells import Cells, Frame, normalize_word
from riskcert.tabular.config import Method, TrainingData
from riskcert.tabular.features import Features
from riskcert.tabular.reading import read_frame

MAX_NUMBERED_CLASSES = 20


class SplitConfig(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A certificate's `provenance.selection`: with the file, it determines the certifying rows."""

    target: str
    unit: str | None
    prior_fraction: float
    seed: int
    method: Method | None = None
    """Format 1 has none."""
    by: tuple[str, ...] = ()

    @classmethod
    def from_provenance(cls, provenance: Provenance) -> "SplitConfig":
        try:
            return msgspec.convert(provenance.selection, cls)
        except msgspec.ValidationError as error:
            raise InputError(
                f"The certificate does not say which rows it used: {error}."
            ) from error

    @property
    def is_format_1(self) -> bool:
        return self.method is None

    def open_table(self, path: PathLike) -> Table:
        names = [self.target, *filter(None, [self.unit]), *self.by]
        return open_table(path, names, is_format_1=self.is_format_1)

    def read_targets(self, table: Table, is_regression: bool, labels: Any) -> TrainingData:
        """Everything but the inputs."""
        check_not_empty(table, len(table))
        units = None if self.unit is None else table.read_column(self.unit)
        groups = (
            read_groups({name: table.read_column(name) for name in self.by}) if self.by else None
        )
        targets: NDArray[Any]
        if is_regression:
            labels, targets = (), parse_measurements(table, self.target)
        else:
            column = table.read_column(self.target)
            if labels is None:
                _check_classes(column)
            labels, (targets,) = encode_labels({"": clean_class_column(labels, column)}, labels)
        return TrainingData(inputs=None, targets=targets, labels=labels, units=units, groups=groups)


def read_model_inputs(table: Table, features: Features) -> Frame:
    names = [column.name for column in features.columns]
    present = set(map(normalize_column_name, table.columns))
    if missing := [name for name in names if normalize_column_name(name) not in present]:
        raise InputError(
            f"{table.name} lacks {format_values(missing)}, which the model needs. Its columns are "
            f"{format_values(table.columns)}."
        )
    check_not_empty(table, len(table))
    return read_frame(table, names, features)


def _check_classes(column: Column) -> None:
    numbers = Cells.from_text(column.values, "").numbers
    numbers, has_many = numbers[~np.isnan(numbers)], len(column.values) > MAX_NUMBERED_CLASSES
    if 2 * len(numbers) > len(column.values) and (has_many or (numbers % 1).any()):
        raise InputError(
            f"{column.name} holds {len(numbers):,} different numbers, such as "
            f"{format_values(column.values[:3])}. For regression, say which errors matter with "
            "--bands 1,5,10, or give --bands auto. If these are classes, list them in --labels."
        )
    if has_many and 2 * len(column.values) > len(column):
        raise InputError(
            f"{column.name} holds {len(column.values):,} different values in {len(column):,} rows. "
            "Is it an ID? Give --target the column of classes, or list them in --labels."
        )
    seen: dict[str, str] = {}
    for value in column.values:
        if (word := normalize_word(value)) and (other := seen.setdefault(word, value)) != value:
            raise InputError(
                f"{column.name} holds both {format_value(other)} and {format_value(value)}. Spell "
                "them in one way, or list every class in --labels if they are different."
            )
