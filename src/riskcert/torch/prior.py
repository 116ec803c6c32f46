"""Training the prior's mean. Everything here receives the prior's examples, and no others."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import Dataset

from riskcert.errors import InputError
from riskcert.torch import distributed
from riskcert.torch.checkpoint import StageCheckpoint
from riskcert.torch.examples import Examples
from riskcert.torch.inputs import (
    Inputs,
    build_input_transfer,
    compute_rms,
    iterate_named_tensors,
    list_tensors,
    run_model,
)
from riskcert.torch.readout import RegressionValue
from riskcert.torch.settings import Training
from riskcert.torch.state import seed_torch
from riskcert.torch.tasks import Task
from riskcert.torch.training_loop import TrainingLoop

_MIN_STEPS, _MIN_EPOCHS = 400, 20
_MAX_MATRIX_RATE, _VECTOR_RATE = 0.06, 0.01
_FINE_TUNING_FACTOR = 1 / 20


def train_prior(
    model: nn.Module, task: Task, loop: TrainingLoop, training: Training, pretrained: bool
) -> None:
    """Train every unfrozen parameter in place on the task's surrogate loss."""
    head, transfer = loop.examples.extract_head(model), build_input_transfer(model)
    epoch_count = training.prior_epochs
    if epoch_count is None:
        epoch_count = loop.choose_epoch_count(_MIN_STEPS, _MIN_EPOCHS)
    groups = _build_parameter_groups(model, task, loop.examples, training, pretrained)
    if not (epoch_count and groups):
        return

    def compute_loss(inputs: Inputs, targets: Tensor) -> Tensor:
        inputs = training.augment(transfer(inputs)) if training.augment else transfer(inputs)
        return task.compute_surrogate_loss(run_model(head, inputs), targets).mean()

    for layer in model.train().modules():
        is_frozen = [not weight.requires_grad for weight in layer.parameters()]
        if is_frozen and all(is_frozen):
            layer.eval()
    loop.run(model, groups, compute_loss, epoch_count)
    model.eval()


def run_custom_training(
    function: Callable[[nn.Module, Any, Tensor], object],
    model: nn.Module,
    task: Task,
    inputs: Any,
    loop: TrainingLoop,
) -> None:
    """Call `Training.train_prior`, unless a checkpoint already holds its result."""
    device = next(model.parameters()).device
    if StageCheckpoint(loop.checkpoint_path, dict(iterate_named_tensors(model))).restore():
        return
    if not isinstance(inputs, Dataset):
        inputs = build_input_transfer(model)(inputs)
    targets = loop.examples.targets.to(device, copy=True)
    if isinstance(task.readout, RegressionValue):
        dtype = next(model.parameters()).dtype
        targets = ((targets - task.readout.centre) / task.readout.spread).to(dtype)
    is_trainable = {name: weight.requires_grad for name, weight in model.named_parameters()}
    with seed_torch(loop.stream, device), torch.enable_grad():
        returned = function(model.train(), inputs, targets)
    if isinstance(returned, nn.Module) and returned is not model:
        raise InputError("train_prior must train the given model in place, not return another.")
    model.to(device).eval().zero_grad()
    for name, weight in model.named_parameters():
        weight.requires_grad_(is_trainable.get(name, weight.requires_grad))
    state = dict(iterate_named_tensors(model))
    distributed.broadcast_tensors(state.values())
    StageCheckpoint(loop.checkpoint_path, state).save(1, is_final=True)


def _build_parameter_groups(
    model: nn.Module, task: Task, examples: Examples, training: Training, pretrained: bool
) -> list[dict[str, Any]]:
    """A step moves a layer's outputs in proportion to its fan-in, so the rate is the inverse."""
    trainable = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    last_layer = next(reversed(trainable), "").rpartition(".")[0]
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for index, (name, weight) in enumerate(trainable.items()):
        layer = name.rpartition(".")[0]
        matrix = weight if weight.ndim > 1 else trainable.get(f"{layer}.weight".lstrip("."), weight)
        rate = min(_MAX_MATRIX_RATE, 1 / matrix[0].numel()) if matrix.ndim > 1 else _VECTOR_RATE
        decay = task.weight_decay_factor / len(examples)
        if pretrained and layer != last_layer:
            rate, decay = rate * _FINE_TUNING_FACTOR, 0.0
        elif index == 0 and weight.ndim > 1:
            # Small inputs, such as unit-norm embeddings, need large weights.
            input_rms = min(1.0, max(1e-3, _measure_input_rms(model, layer, examples)))
            rate, decay = rate / input_rms, decay * input_rms**2
        rate = rate if training.prior_learning_rate is None else training.prior_learning_rate
        decay = decay if training.weight_decay is None else training.weight_decay
        groups.setdefault((rate, decay if weight.ndim > 1 else 0.0), []).append(weight)
    return [
        {"params": weights, "lr": rate, "weight_decay": decay}
        for (rate, decay), weights in groups.items()
    ]


@torch.no_grad()
def _measure_input_rms(model: nn.Module, layer: str, examples: Examples) -> float:
    """The root mean square of the layer's first float input, or 1 if it has none."""
    arguments: list[Tensor] = []
    with model.get_submodule(layer).register_forward_pre_hook(
        lambda _, args: arguments.extend(list_tensors(args))
    ):
        run_model(examples.extract_head(model), examples.fetch_probe(model))
    floats = [tensor for tensor in arguments if tensor.is_floating_point()]
    return compute_rms(floats[0]) or 1.0 if floats else 1.0
