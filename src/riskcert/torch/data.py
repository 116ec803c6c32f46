"""A user's arrays, frame or `Dataset`, behind one interface."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import (
    DataLoader,
    Dataset,
    IterableDataset,
    Subset,
    TensorDataset,
    default_collate,
)

from riskcert.assumptions import Assumption
from riskcert.errors import InputError, format_value
from riskcert.numerics.arrays import Integers
from riskcert.sampling.dependence import check_training_data, list_identifier_columns
from riskcert.sampling.dependence_frames import extract_index_columns, find_numeric_dates
from riskcert.sampling.dependence_statistics import hash_array_blocks
from riskcert.torch.distributed import track_progress
from riskcert.torch.inputs import Inputs, convert_inputs, count_rows, list_tensors, take_rows
from riskcert.torch.state import isolate_numerics
from riskcert.torch.validation import PROBE_SIZE, is_close, is_identical

Fetch = Callable[[Tensor], Inputs]
"""Maps row indices to those rows' inputs."""

Transform = Callable[[Any], Any]
Preprocess = Callable[[Any, Any], Transform]

READ_BATCH_SIZE = 64


@dataclass(frozen=True)
class Data:
    """`x` is a `Dataset` of pairs, or the inputs in the user's container; `y` is the targets.

    `is_dependence_checked` is for callers that ran `check_training_data` on the raw table.
    """

    x: Any
    y: Any
    is_dependence_checked: bool = False

    @classmethod
    def read(cls, data: Any) -> "Data":
        if isinstance(data, cls):
            return data
        if type(data) is TensorDataset and len(data.tensors) == 2:
            data = data.tensors
        if isinstance(data, Dataset):
            return cls(data, _read_targets(data))
        if not (isinstance(data, tuple | list) and len(data) == 2):
            raise InputError(
                "data must be a pair (X, y), or a Dataset of (input, target) pairs, not a "
                f"{type(data).__name__}. For a DataLoader, pass its .dataset. Sample weights break "
                "the guarantee."
            )
        x, y = data
        if _get_length(x, "X") != _get_length(y, "y"):
            raise InputError(f"X has {_get_length(x, 'X'):,} rows but y has {len(y):,}.")
        return cls(x, y.detach().cpu().numpy() if isinstance(y, Tensor) else y)

    def __len__(self) -> int:
        return len(self.y)

    def select_pair(self, rows: Integers, transform: Transform | None = None) -> tuple[Any, Any]:
        """`(X, y)` of `rows`, in the user's containers."""
        is_dataset = isinstance(self.x, Dataset)
        x = Subset(self.x, rows.tolist()) if is_dataset else _select_rows(self.x, rows)
        return x if transform is None else transform(x), _select_rows(self.y, rows)

    def fit_transform(self, preprocess: Preprocess, rows: Integers) -> Transform:
        """Fit `preprocess` on `rows` only."""
        if isinstance(self.x, Dataset):
            raise InputError(
                "preprocess= needs (X, y). With a Dataset, use fixed transforms in the Dataset, "
                "and put anything that is fitted in the model, as batch norm does."
            )
        if not len(rows):
            raise InputError(
                "preprocess= is fitted on the prior's examples, and there are none. Raise "
                "prior_fraction, or transform X beforehand in a way that does not depend on it."
            )
        transform = preprocess(*self.select_pair(rows)) if callable(preprocess) else 0
        if not callable(transform):
            raise InputError(
                "preprocess must take the prior's (X, y) and return a function of X, such as "
                "lambda X, y: StandardScaler().fit(X).transform."
            )
        return transform

    @isolate_numerics()
    def build_fetch(self, transform: Transform | None = None) -> Fetch:
        row_count, fetch = build_fetch(self.x, transform)
        if transform is not None:
            rows = np.arange(min(len(self), PROBE_SIZE))
            separate = list_tensors(convert_inputs(transform(_select_rows(self.x, rows))))
            if row_count != len(self) or not all(
                is_close(actual.double(), expected.double())
                for actual, expected in zip(
                    separate, list_tensors(fetch(torch.tensor(rows))), strict=True
                )
            ):
                raise InputError(
                    "The function that preprocess returns must treat each row on its own, and "
                    "keep every row. Return the fitted transform, not fit_transform."
                )
        return fetch

    def check_independence(
        self, fetch: Fetch, is_classification: bool, units: Any, assume_independent: bool
    ) -> tuple[Assumption, ...]:
        """Refuse dependent rows. A frame is checked by column, and any other input for copies."""
        if self.is_dependence_checked:
            return ()
        features = {} if assume_independent else self._extract_features(fetch)
        return check_training_data(
            features,
            np.asarray(self.y),
            is_classification=is_classification,
            dates=find_numeric_dates(features) if isinstance(features, Mapping) else None,
            units=units,
            assume_independent=bool(assume_independent),
        )

    def _extract_features(self, fetch: Fetch) -> Any:
        if (names := get_column_names(self.x)) is not None:
            if hasattr(self.x, "iloc"):  # pandas allows duplicate and non-string names
                levels = extract_index_columns(self.x)
                kept = list_identifier_columns(levels)
                kept += [name for name, values in levels.items() if values.dtype.kind == "M"]
                columns = {name: self.x.iloc[:, i].to_numpy() for i, name in enumerate(names)}
                return {name: levels[name] for name in kept} | columns
            return {name: np.asarray(self.x[name]) for name in names}
        if isinstance(self.x, np.ndarray) and self.x.dtype.kind in "biuf":
            return self.x
        if isinstance(self.x, Tensor):
            return _convert_to_matrix(self.x)
        # Hashes stand in for the values, which may not fit in memory.
        batches = map(fetch, torch.split(torch.arange(len(self)), READ_BATCH_SIZE))
        matrices = (np.hstack([*map(_convert_to_matrix, list_tensors(batch))]) for batch in batches)
        return np.vstack([np.column_stack(hash_array_blocks(matrix)) for matrix in matrices])


def build_fetch(x: Any, transform: Transform | None = None) -> tuple[int, Fetch]:
    """The row count of `x`, and its `Fetch`."""
    if isinstance(x, DataLoader):
        raise InputError(
            "X cannot be a DataLoader, which may shuffle or drop rows. Pass its .dataset, or one "
            "batch of inputs at a time."
        )
    if isinstance(x, Dataset):
        return _get_dataset_length(x), lambda rows: _collate_inputs(x, rows.tolist())
    inputs = convert_inputs(x if transform is None else transform(x))
    return count_rows(inputs), partial(take_rows, inputs)


def get_column_names(x: Any) -> list[str] | None:
    names = getattr(x, "column_names", getattr(x, "columns", None))  # PyArrow; other frames
    return None if names is None or isinstance(x, Dataset) else [str(name) for name in names]


def hash_tensors(tensors: Iterable[Tensor]) -> str:
    """The SHA-256 of the tensors' dtypes, shapes and values."""
    sha = hashlib.sha256()
    for tensor in tensors:
        sha.update(f"{tensor.dtype}{tuple(tensor.shape)}".encode())
        flat = tensor.detach().cpu().reshape(-1).clone(memory_format=torch.contiguous_format)
        sha.update(flat.view(torch.uint8).numpy().data)
    return sha.hexdigest()


def _convert_to_matrix(tensor: Tensor) -> Any:
    tensor = tensor.detach().cpu().reshape(len(tensor), -1)
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()


def _select_rows(table: Any, rows: Integers) -> Any:
    """`rows` of an array, a frame or a list, in the same type of container."""
    if isinstance(table, Mapping):
        return {key: _select_rows(column, rows) for key, column in table.items()}
    if isinstance(table, tuple) and np.ndim(table[0]):
        return tuple(_select_rows(column, rows) for column in table)
    if isinstance(table, list | tuple | range):
        return [table[row] for row in rows]
    return getattr(table, "iloc", table)[rows]


def _get_length(table: Any, name: str) -> int:
    if isinstance(table, Mapping | tuple) and name == "X" and table:
        columns = table.values() if isinstance(table, Mapping) else table
        return min(_get_length(column, "Each part of X") for column in columns)
    try:
        return int(table.shape[0] if hasattr(table, "shape") else len(table))
    except (TypeError, IndexError) as error:
        raise InputError(
            f"{name} must have one row per example, not {format_value(table)}."
        ) from error


def _get_dataset_length(dataset: Dataset[Any]) -> int:
    if isinstance(dataset, IterableDataset):
        raise InputError("An IterableDataset has no row indices. Give a Dataset with __getitem__.")
    return _get_length(dataset, "The Dataset")


def _read_targets(dataset: Dataset[Any]) -> list[Any]:
    """Read every example once, to validate it and to collect its target."""
    row_count = _get_dataset_length(dataset)
    targets: list[Any] = []
    with track_progress("Reading the examples", row_count) as advance:
        for start in range(0, row_count, READ_BATCH_SIZE):
            rows = range(start, min(row_count, start + READ_BATCH_SIZE))
            items = [dataset[row] for row in rows]
            if not all(isinstance(item, tuple | list) and len(item) == 2 for item in items):
                raise InputError("Each item of the Dataset must be a pair: (input, target).")
            tensors = list_tensors(_stack_inputs(items, rows))
            if start == 0 and not all(
                map(is_identical, tensors, list_tensors(_collate_inputs(dataset, rows)))
            ):
                raise InputError(
                    "The Dataset gives a different input each time that an example is read, so "
                    "the certificate would not describe real inputs. Move random transforms to "
                    "Training(augment=...)."
                )
            targets += [y.tolist() if hasattr(y, "tolist") else y for _, y in items]
            advance(len(rows))
    return targets


def _collate_inputs(dataset: Dataset[Any], rows: Sequence[int]) -> Inputs:
    return _stack_inputs([dataset[row] for row in rows], rows)


def _stack_inputs(items: list[Any], rows: Sequence[int]) -> Inputs:
    """An item is `(input, target)` or, for prediction, also `(input,)` or the bare input."""
    if any(isinstance(item, tuple | list) and len(item) not in (1, 2) for item in items):
        raise InputError("Each item of the Dataset must be an input, or a pair: (input, target).")
    try:
        inputs = default_collate([x[0] if isinstance(x, tuple | list) else x for x in items])
    except (TypeError, RuntimeError) as error:
        raise InputError(
            f"The Dataset's inputs cannot be stacked: {error}. Give tensors of one shape; pad "
            "sequences to a fixed length."
        ) from error
    return convert_inputs(tuple(inputs) if isinstance(inputs, list) else inputs, rows)
