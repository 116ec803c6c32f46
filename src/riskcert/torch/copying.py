"""Copying a user's model, and checking that the copy is independent of the original."""

import copy
import sys
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from riskcert.errors import InputError, format_value, format_values
from riskcert.torch.inputs import Inputs, iterate_named_tensors, list_tensors
from riskcert.torch.validation import compute_probe_outputs

_REMEDY = (
    "A function that closes over a module is not copied with the model: register every layer as "
    "a submodule, and do not assign to forward. Pass torch.compile(model), or the plain model."
)


def copy_model(model: nn.Module) -> nn.Module:
    """A deep copy without `torch.compile` wrappers, whose graphs hide the uses of a weight."""
    if not isinstance(model, nn.Module):
        raise InputError(f"model must be a torch.nn.Module, not {format_value(model)}.")
    try:
        return _unwrap_compiled(copy.deepcopy(model))
    except (RuntimeError, TypeError) as error:
        raise InputError(f"The model cannot be copied: {error}") from error


def _unwrap_compiled(module: nn.Module) -> nn.Module:
    module = getattr(module, "_orig_mod", module)
    for name, child in list(module._modules.items()):
        if child is not None and (unwrapped := _unwrap_compiled(child)) is not child:
            setattr(module, name, unwrapped)
    return module


def collect_state(model: nn.Module) -> dict[str, Tensor]:
    """Parameters, buffers, and tensors held in plain attributes, each under one name."""
    state = dict(iterate_named_tensors(model))
    known_ids = set(map(id, state.values()))
    for prefix, layer in model.named_modules():
        for name, value in vars(layer).items():
            for index, tensor in enumerate(list_tensors(value)):
                if id(tensor) not in known_ids:
                    known_ids.add(id(tensor))
                    suffix = "" if tensor is value else f"[{index}]"
                    state[f"{prefix}.{name}{suffix}".lstrip(".")] = tensor
    return state


def find_external_tensor_errors(
    model: nn.Module, probe: Inputs, original: nn.Module | None, *, allow_frozen: bool
) -> list[str]:
    """Trace a forward pass for tensors that `model` reads but does not own.

    Those of `original` are always errors. So is any other unregistered parameter, unless it is
    frozen and `allow_frozen` is set.
    """
    # A cached compiled graph could read a tensor without dispatching an operation.
    can_force_eager = "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance")
    with (
        torch.compiler.set_stance("force_eager") if can_force_eager else nullcontext(),
        _OperandTracer() as tracer,
    ):
        compute_probe_outputs(model, probe)

    state = {} if original is None else collect_state(original)
    shared = [name for name, tensor in state.items() if _get_address(tensor) in tracer.addresses]
    if shared:
        return [
            f"Its copy still reads the original's {format_values(shared)}, so the certified "
            f"weights would not be the ones in use. {_REMEDY}"
        ]
    registered_ids = set(map(id, model.parameters()))
    shapes = [
        tuple(parameter.shape)
        for identity, parameter in tracer.parameters.items()
        if identity not in registered_ids and (parameter.requires_grad or not allow_frozen)
    ]
    if shapes:
        return [
            f"It reads unregistered parameters, of shapes {format_values(shapes)}, which cannot "
            f"be reset, sampled or saved. {_REMEDY}"
        ]
    return []


class _OperandTracer(TorchDispatchMode):
    """Records the storage address of every operand, and every operand that is a parameter."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.addresses: set[int] = set()
        self.parameters: dict[int, Tensor] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for tensor in list_tensors((args, kwargs)):
            if address := _get_address(tensor):
                self.addresses.add(address)
            if isinstance(tensor, nn.Parameter):
                self.parameters[id(tensor)] = tensor
        return func(*args, **(kwargs or {}))


def _get_address(tensor: Tensor) -> int:
    """The address of the tensor's storage, or 0 if it has none."""
    if nn.parameter.is_lazy(tensor) or tensor.layout != torch.strided:
        return 0
    return tensor.untyped_storage().data_ptr()
