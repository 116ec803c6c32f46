"""Converting arrays to and from their stored form."""

import math

import numpy as np
from numpy.typing import NDArray

from riskcert.certificate.schema.records import Numbers

_MAX_DENSE_SIZE = 100


def encode_array(array: NDArray[np.float64]) -> Numbers:
    """A mostly constant array is stored as its exceptions."""
    flat = array.ravel()
    fill = float(np.median(flat))
    indices = np.flatnonzero(flat != fill)
    return encode_sparse_array(len(flat), indices, flat[indices], fill)


def encode_sparse_array(
    size: int, indices: NDArray[np.int64], values: NDArray[np.float64], fill: float = 0.0
) -> Numbers:
    is_sparse = size > _MAX_DENSE_SIZE and len(indices) < size / 4
    if not is_sparse:
        values, exceptions = np.full(size, fill), values
        values[indices] = exceptions
    is_integral = (values == np.rint(values)).all() and (abs(values) < 2**53).all()
    items = (values.astype(np.int64) if is_integral else values).tolist()
    return Numbers(items, indices.tolist(), fill) if is_sparse else Numbers(items)


def decode_array(numbers: Numbers, shape: tuple[int, ...]) -> NDArray[np.float64]:
    flat = np.full(math.prod(shape), numbers.fill)
    flat[slice(None) if numbers.at is None else numbers.at] = numbers.values
    return flat.reshape(shape)


def decode_sparse_array(
    numbers: Numbers, shape: tuple[int, ...]
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """The increasing row-major indices of the nonzero entries, and those entries."""
    if numbers.at is None or numbers.fill:
        values = decode_array(numbers, shape).ravel()
        return np.flatnonzero(values), values[values != 0]
    indices, values = np.array(numbers.at, np.int64), np.array(numbers.values, np.float64)
    order = np.argsort(indices)
    order = order[values[order] != 0]
    return indices[order], values[order]
