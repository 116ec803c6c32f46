"""Reinitializing a model, and checking that no earlier value survives."""

import copy

import torch
from torch import nn

from riskcert.errors import format_values
from riskcert.sampling.seeds import SeedStream
from riskcert.torch.copying import collect_state
from riskcert.torch.state import seed_torch
from riskcert.torch.validation import is_identical

_REMEDY = "If they never saw these examples, say so with pretrained=True."


@torch.no_grad()
def reset_model(model: nn.Module, stream: SeedStream) -> list[str]:
    """Reinitialize a CPU model in place, and return an error for each kind of surviving tensor.

    A copy with perturbed values is reinitialized from the same seed. A tensor that then differs
    between the two depends on its earlier value, which may have seen the certifying examples.
    """
    perturbed = copy.deepcopy(model)
    for tensor in collect_state(perturbed).values():
        tensor.data = ~tensor if tensor.dtype == torch.bool else tensor * 2 + 3
    for module in (model, perturbed):
        with seed_torch(stream, torch.device("cpu")):
            module.apply(_reset_layer)

    errors = []
    frozen = [name for name, weight in model.named_parameters() if not weight.requires_grad]
    if frozen:
        errors.append(
            f"{format_values(frozen)} are frozen, so they may have been fitted on this data. "
            f"{_REMEDY} Otherwise unfreeze them."
        )
    expected = collect_state(perturbed)
    surviving = [
        name
        for name, tensor in collect_state(model).items()
        if name not in frozen
        and not (is_identical(tensor, expected.get(name)) and tensor.isfinite().all())
    ]
    if surviving:
        errors.append(
            f"{format_values(surviving)} cannot be reset, and may have been fitted on this data. "
            f"{_REMEDY} Otherwise set them in a reset_parameters method of their module."
        )
    return errors


def _reset_layer(layer: nn.Module) -> None:
    # torch's attention layers keep this method private.
    method = getattr(layer, "reset_parameters", None) or getattr(layer, "_reset_parameters", None)
    if method:
        method()
