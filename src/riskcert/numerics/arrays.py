"""One namespace for NumPy arrays and torch tensors, so that each formula is written once."""

from importlib import import_module
from typing import Any, TypeAlias

import numpy as np
from array_api_compat import is_torch_array
from numpy.typing import NDArray

from riskcert.errors import InputError

Array: TypeAlias = Any
"""A NumPy array or a torch tensor."""

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.int64]

# Up to this size, one copy to the host costs less than a solver's kernel launches.
MAX_HOST_COPY_SIZE = 1 << 14


def get_namespace(array: Array) -> Any:
    return import_module("array_api_compat.torch") if is_torch_array(array) else np


def detach_array(array: Array) -> Array:
    return array.detach() if is_torch_array(array) else array


def as_float64(**values: Any) -> list[Array]:
    """The values as float64 without NaN: tensors if any of them is one, or else arrays."""
    arrays = _convert_to_float64(values)
    for name, array in zip(values, arrays, strict=True):
        if (array != array).any():
            raise InputError(f"{name} contains NaN, from which no bound follows.")
    return arrays


def as_constants(**values: Any) -> list[Array]:
    """The values as detached float64, with NaN unchecked. CPU and small tensors become arrays."""
    for name, value in values.items():
        if is_torch_array(value):
            is_on_host = value.is_cpu or value.numel() <= MAX_HOST_COPY_SIZE
            values[name] = value.double().numpy(force=True) if is_on_host else value.detach()
    return _convert_to_float64(values)


def as_tensor_if_given(result: Array, *arguments: Any) -> Array:
    """`result`, as a tensor on the device of the first of `arguments` that is one."""
    tensor = next(filter(is_torch_array, arguments), None)
    return (
        result if tensor is None or is_torch_array(result) else _convert_to_tensor(result, tensor)
    )


def to_numpy(value: Any, name: str) -> Floats:
    """Numbers in any container as a float64 array on the CPU."""
    if is_torch_array(value):
        value = value.detach().double().cpu()
    try:
        array = np.asarray(value)
        casting: Any = "same_kind" if array.dtype.kind == "c" else "unsafe"
        return array.astype(np.float64, casting=casting, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must hold only real numbers, in rows of equal length.") from error


def _convert_to_float64(values: dict[str, Any]) -> list[Array]:
    tensor = next(filter(is_torch_array, values.values()), None)
    if tensor is None:
        return [to_numpy(value, name) for name, value in values.items()]
    return [
        value.double()
        if is_torch_array(value)
        else _convert_to_tensor(to_numpy(value, name), tensor)
        for name, value in values.items()
    ]


def _convert_to_tensor(array: Floats, reference: Array) -> Array:
    tensor = get_namespace(reference).from_numpy(np.array(array))
    return tensor if reference.is_cpu else tensor.to(reference.device)
