"""Behavioural checks that a model is a deterministic, stateless function of one example.

No layer is accepted or refused by its class, so custom layers get the same checks as torch's.
"""

import copy
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from riskcert.errors import InputError, format_values
from riskcert.torch.inputs import (
    Inputs,
    compute_rms,
    count_rows,
    iterate_named_tensors,
    run_model,
    take_rows,
)
from riskcert.torch.readout import ClassScores, Decoded, Readout
from riskcert.torch.state import isolate_numerics

PROBE_SIZE = 16

_RESHAPES = ("Squeeze", "Unsqueeze", "View", "Reshape", "Select", "Slice", "Clone", "ToCopy")


def raise_model_errors(errors: list[str]) -> None:
    if errors:
        lines = "".join(f"\n  - {error}" for error in errors)
        raise InputError(f"This model cannot be certified:{lines}")


@torch.no_grad()
def compute_probe_outputs(model: nn.Module, probe: Inputs) -> Tensor:
    """The outputs in evaluation mode on a copy of `probe`. A failure becomes an `InputError`."""
    try:
        return run_model(model.eval(), take_rows(probe, torch.arange(count_rows(probe))))
    except InputError:
        raise
    except (RuntimeError, TypeError, ValueError, IndexError, AssertionError) as error:
        raise InputError(
            f"The model cannot run on these inputs: {error}. Check the shape and dtype of X; "
            "floats are cast to the model's dtype, but integers may be passed unchanged."
        ) from error


@isolate_numerics()
@torch.no_grad()
def find_behavior_errors(model: nn.Module, probe: Inputs, perturb: bool = True) -> list[str]:
    """Every reason that `model` cannot be certified, each with its remedy.

    `perturb` adds noise to the weights first, which exposes branches that are initialized to zero.
    """
    model = copy.deepcopy(model).eval()
    for weight in model.parameters():
        if perturb and weight.is_floating_point():
            weight.add_(torch.randn_like(weight), alpha=(compute_rms(weight) or 0.1) / 10)
    replica = copy.deepcopy(model)
    state = {name: tensor.clone() for name, tensor in iterate_named_tensors(model)}
    generator_states = _get_generator_states()
    outputs, row_count = compute_probe_outputs(model, probe), count_rows(probe)
    if outputs.ndim == 0 or len(outputs) != row_count or not outputs.is_floating_point():
        return [
            f"It returns {outputs.dtype} of shape {tuple(outputs.shape)} for {row_count} "
            "examples. Return real-valued scores, one row per example."
        ]

    errors = []
    if not outputs.isfinite().all():
        errors.append("It returns NaN or infinity. Scale the inputs, and guard any log or ratio.")
    uses_generators = generator_states != _get_generator_states()
    depends_on_batch = _depends_on_batch(model, probe, outputs)
    # The replica runs on other inputs first, which exposes state that a first call caches.
    compute_probe_outputs(replica, take_rows(probe, [-1] * row_count))
    is_repeatable = all(
        is_close(compute_probe_outputs(module, probe), outputs) for module in (model, replica)
    )
    mutated = [
        name
        for name, tensor in iterate_named_tensors(model)
        if not is_identical(tensor, state.get(name))
    ]
    if mutated:
        errors.append(
            f"Running it changes {format_values(mutated)}, even in evaluation mode, so the "
            "certifying examples would leak into the model. Update state only when self.training "
            "is true, and give embeddings no max_norm."
        )
    if uses_generators or not (is_repeatable or mutated):
        errors.append(
            "It is random, or keeps state between calls, in evaluation mode. Pass "
            "training=self.training to dropout, and add noise or keep state only in training."
        )
    elif depends_on_batch and is_repeatable:
        errors.append(
            "Its output for an example depends on the rest of the batch, or it cannot run on one "
            "example. Give batch norm track_running_stats=True, give attention and recurrent "
            "layers batch_first=True, and never reduce over the first axis."
        )
    return errors


def find_output_activation_errors(model: nn.Module, probe: Inputs, readout: Readout) -> list[str]:
    """A final sigmoid or softmax whose probabilities `readout` would misread as logits."""
    if isinstance(readout, ClassScores):
        has_one_score = compute_probe_outputs(model, probe)[0].numel() == 1
        is_invalid = {"Sigmoid": has_one_score or readout.soft, "Softmax": readout.soft}
    else:
        is_invalid = {"Sigmoid": readout == Decoded()}
    if not any(is_invalid.values()):
        return []
    operation = _find_final_operation(model, probe)
    if not is_invalid.get(operation):
        return []
    return [
        f"It ends in a {operation.lower()}, but its outputs are read as logits. Remove that "
        "activation, as for BCEWithLogitsLoss or CrossEntropyLoss."
    ]


@torch.enable_grad()
def _find_final_operation(model: nn.Module, probe: Inputs) -> str:
    """The name of the last autograd node that changes the outputs' values."""
    model = copy.deepcopy(model).eval()
    for weight in model.parameters():
        weight.requires_grad_(weight.is_floating_point())
    node = run_model(model, take_rows(probe, [0, -1])).grad_fn
    while node is not None and node.name().startswith(_RESHAPES):
        node = node.next_functions[0][0]
    return "" if node is None else node.name().partition("Backward")[0]


def _depends_on_batch(model: nn.Module, probe: Inputs, outputs: Tensor) -> bool:
    for rows in _iterate_rebatchings(count_rows(probe)):
        try:
            rebatched = run_model(model, take_rows(probe, rows))
        except (RuntimeError, ValueError, IndexError):
            return True
        if not is_close(rebatched, outputs[rows], outputs):
            return True
    return False


def _iterate_rebatchings(row_count: int) -> Iterator[list[int]]:
    """Row indices that put the same examples in another order, in other batches, and alone."""
    last = row_count - 1
    yield list(reversed(range(row_count)))
    yield [0] + [last] * last
    yield list(range(row_count // 2, row_count))
    yield [0]
    yield [last]


def is_close(actual: Tensor, expected: Tensor, scale_reference: Tensor | None = None) -> bool:
    """Whether two outputs differ by no more than a change in the order of summation would."""
    if actual.shape != expected.shape:
        return False
    reference = expected if scale_reference is None else scale_reference
    magnitude = float(reference.nan_to_num().abs().max())
    # cuDNN chooses an algorithm by batch size, and its transform-based ones are less accurate.
    tolerance = max(1e-4 if actual.is_cpu else 1e-3, 8 * torch.finfo(actual.dtype).eps) * magnitude
    return torch.allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=True)


def is_identical(tensor: Tensor, other: Tensor | None) -> bool:
    """Elementwise equality in which NaN equals NaN."""
    if other is None or tensor.shape != other.shape:
        return False
    return bool(((tensor == other) | ((tensor != tensor) & (other != other))).all())


def _get_generator_states() -> list[Any]:
    states = [torch.get_rng_state()]
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        states += torch.cuda.get_rng_state_all()
    legacy: Any = np.random.get_state()  # noqa: NPY002
    return [random.getstate(), legacy[1].tobytes(), legacy[2], *(s.tolist() for s in states)]
