"""A model's inputs and outputs, and running it on a batch."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from riskcert.errors import InputError, NumericalError

Inputs: TypeAlias = Any
"""A tensor with one row per example, a tuple of them (arguments) or a dict of them (keywords)."""

_FLOAT_INPUT_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.BatchNorm1d, nn.BatchNorm2d)
# The most elements in one activation, and the most examples, of an evaluation batch.
_CPU_BATCH_LIMITS = 1 << 21, 1 << 13
_ACCELERATOR_BATCH_LIMITS = 1 << 26, 1 << 17


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    """Apply `function` to each tensor in nested tuples, lists and dicts."""
    if isinstance(value, Tensor):
        return function(value)
    if type(value) in (tuple, list):
        return type(value)(map_tensors(function, item) for item in value)
    if isinstance(value, Mapping):
        return {key: map_tensors(function, item) for key, item in value.items()}
    return value


def list_tensors(value: Any) -> list[Tensor]:
    tensors: list[Tensor] = []
    map_tensors(tensors.append, value)
    return tensors


def count_rows(inputs: Inputs) -> int:
    return len(list_tensors(inputs)[0])


def take_rows(inputs: Inputs, rows: Any) -> Inputs:
    return map_tensors(lambda tensor: tensor[rows], inputs)


def compute_rms(tensor: Tensor) -> float:
    return float(tensor.detach().float().square().mean().sqrt())


def convert_inputs(value: Any, rows: Sequence[int] | None = None) -> Inputs:
    """Arrays, frames or tensors as finite tensors of equal length. `rows` is for error messages."""
    inputs: Inputs
    if isinstance(value, Mapping):
        inputs = {key: _convert_tensor(item, rows) for key, item in value.items()}
    elif isinstance(value, tuple):
        inputs = tuple(_convert_tensor(item, rows) for item in value)
    else:
        inputs = _convert_tensor(value, rows)
    lengths = sorted({len(tensor) for tensor in list_tensors(inputs)})
    if len(lengths) != 1:
        raise InputError(f"Every input needs one row per example, but they have {lengths} rows.")
    return inputs


def _convert_tensor(value: Any, rows: Sequence[int] | None) -> Tensor:
    if not isinstance(value, Tensor):
        try:
            array = np.asarray(value.toarray() if hasattr(value, "toarray") else value)
            array = array.astype(np.float64) if array.dtype == object else array
            value = torch.from_numpy(np.require(array, requirements=["C", "W"]))
        except (TypeError, ValueError) as error:
            raise InputError(
                "X must hold only numbers, in rows of equal shape. Encode text and categories "
                "with preprocess=, or use `riskcert train` on the table."
            ) from error
    tensor: Tensor = value.detach()
    if tensor.ndim == 0:
        raise InputError("X must have one row per example, but it is a scalar.")
    # A finite sum settles the usual case in one pass.
    if tensor.is_floating_point() and not (tensor.sum().isfinite() or tensor.isfinite().all()):
        row = int((~tensor.isfinite()).nonzero()[0, 0])
        raise InputError(
            f"Row {rows[row] if rows else row} of X (counting from 0) holds NaN or infinity. "
            "Impute missing values with preprocess=; dropping the rows would bias the bound."
        )
    return tensor


def iterate_named_tensors(model: nn.Module) -> Iterator[tuple[str, Tensor]]:
    """Every parameter and buffer once, under its first name."""
    return chain(model.named_parameters(), model.named_buffers())


def build_input_transfer(model: nn.Module) -> Callable[[Inputs], Inputs]:
    """A function that copies inputs to the model's device, and floats to its dtype.

    Integers may be tokens, so they are cast only if the first layer needs floats. The function
    always copies, since a model or an augmentation may work in place.
    """
    reference = next(weight for weight in model.parameters() if weight.is_floating_point())
    device, dtype, first = reference.device, reference.dtype, model
    while type(first) is nn.Sequential:
        first = next((layer for layer in first if type(layer) is not nn.Flatten), nn.Identity())
    needs_floats = isinstance(first, _FLOAT_INPUT_LAYERS)

    def transfer_tensor(tensor: Tensor) -> Tensor:
        is_cast = needs_floats or tensor.is_floating_point()
        return tensor.to(device, dtype if is_cast else tensor.dtype, copy=True)

    return lambda inputs: map_tensors(transfer_tensor, inputs)


def run_model(
    model: nn.Module, inputs: Inputs, weights: Mapping[str, Tensor] | None = None
) -> Tensor:
    """The model's outputs, with `weights` substituted for its parameters of the same names."""
    args = () if isinstance(inputs, Mapping) else inputs if type(inputs) is tuple else (inputs,)
    kwargs = dict(inputs) if isinstance(inputs, Mapping) else {}
    if weights is None:
        returned = model(*args, **kwargs)
    else:
        substitutions = _expand_tied_weights(model, weights)
        returned = torch.func.functional_call(model, substitutions, args, kwargs, tie_weights=False)
    outputs = returned if isinstance(returned, Tensor) else getattr(returned, "logits", None)
    if not isinstance(outputs, Tensor):
        raise InputError(
            f"The model returns a {type(returned).__name__}. Make its forward return one tensor "
            "with a row per example, or an object with that tensor as .logits."
        )
    is_batch_axis_squeezed = count_rows(inputs) == 1 and outputs.shape[:1] != (1,)
    return outputs[None] if is_batch_axis_squeezed else outputs


def _expand_tied_weights(model: nn.Module, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """`weights` under every alias. `tie_weights=True` never restores a module registered twice."""
    aliases = {
        f"{prefix}.{name}" if prefix else name: id(parameter)
        for prefix, layer in model.named_modules()
        for name, parameter in layer._parameters.items()
    }
    by_id = {aliases[name]: weight for name, weight in weights.items()}
    return {name: by_id[identity] for name, identity in aliases.items() if identity in by_id}


def require_finite(outputs: Tensor) -> Tensor:
    if not outputs.isfinite().all():
        raise NumericalError(
            "The model returned NaN or infinity, so it has no prediction. Scale the inputs to "
            "about unit size with preprocess=, or lower the learning rate."
        )
    return outputs


@torch.no_grad()
def choose_batch_size(model: nn.Module, inputs: Inputs, extra_elements: int = 0) -> int:
    """The evaluation batch size, from the largest activation of the first example.

    `extra_elements` counts any other elements that each example needs.
    """
    sizes, thread = [1], threading.get_ident()

    def record_sizes(_: nn.Module, args: Any, outputs: Any) -> None:
        if threading.get_ident() == thread:  # other threads may be running the same model
            sizes.extend(tensor.numel() for tensor in list_tensors((args, outputs)))

    layers = [layer for layer in model.modules() if not isinstance(layer, torch.jit.ScriptModule)]
    hooks = [layer.register_forward_hook(record_sizes) for layer in layers]
    try:
        outputs = run_model(model, inputs := take_rows(inputs, [0]))
        record_sizes(model, inputs, outputs)
    finally:
        for hook in hooks:
            hook.remove()
    max_elements, max_rows = _CPU_BATCH_LIMITS if outputs.is_cpu else _ACCELERATOR_BATCH_LIMITS
    return max(1, min(max_rows, max_elements // (max(sizes) + extra_elements)))
