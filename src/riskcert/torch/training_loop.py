"""The training loop of both the prior and the posterior."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from riskcert.errors import NumericalError
from riskcert.sampling.seeds import SeedStream
from riskcert.torch import distributed
from riskcert.torch.checkpoint import StageCheckpoint
from riskcert.torch.examples import Examples
from riskcert.torch.inputs import Inputs
from riskcert.torch.state import seed_torch

Objective = Callable[[Inputs, Tensor], Tensor]
"""Maps a batch's inputs and targets to its mean loss."""

_WARM_UP_FRACTION = 0.03


@dataclass(frozen=True)
class TrainingLoop:
    """Adam with a cosine schedule. It synchronizes with the device once per epoch.

    Each epoch has its own seed, so a resumed run repeats an uninterrupted one.
    """

    name: str
    examples: Examples
    batch_size: int
    stream: SeedStream
    checkpoint_path: Path | None

    @property
    def batch_count(self) -> int:
        """Batch sizes differ by at most one, so that examples have equal weight."""
        return max(1, min(math.ceil(len(self.examples) / self.batch_size), len(self.examples) // 2))

    def choose_epoch_count(self, min_steps: int, min_epochs: int) -> int:
        return max(min_epochs, math.ceil(min_steps / self.batch_count))

    def run(
        self,
        module: nn.Module,
        groups: list[dict[str, Any]],
        objective: Objective,
        epoch_count: int,
        schedule_phase: Callable[[float], None] | None = None,
    ) -> None:
        """`schedule_phase` is called before each step with the fraction of training done."""
        parameters = [weight for group in groups for weight in group["params"]]
        device, rates = parameters[0].device, [group["lr"] for group in groups]
        world_size, examples = distributed.get_world_size(), self.examples
        optimizer = torch.optim.Adam(groups, betas=(0.9, 0.99), eps=1e-12, fused=True)
        state = {name: w for name, w in module.named_parameters() if w.requires_grad}
        checkpoint = StageCheckpoint(
            self.checkpoint_path, state | dict(module.named_buffers()), optimizer
        )
        first_epoch = checkpoint.restore()
        total_loss = torch.zeros((), dtype=torch.float64, device=device)

        def run_step(inputs: Inputs, targets: Tensor) -> None:
            optimizer.zero_grad()
            loss = objective(inputs, targets)
            loss.backward()  # type: ignore[no-untyped-call]
            total_loss.add_(loss.detach())
            _reduce_gradients(parameters)
            optimizer.step()

        step_count = (epoch_count - first_epoch) * self.batch_count
        with distributed.track_progress(f"Training the {self.name}", step_count) as advance:
            for epoch in range(first_epoch, epoch_count):
                stream = self.stream.branch("epoch", epoch)
                order = torch.from_numpy(stream.create_generator().permutation(len(examples)))
                batches = order.to(examples.targets.device).tensor_split(self.batch_count)
                rank_stream = stream.branch("rank", distributed.get_rank())
                with seed_torch(rank_stream, device), torch.enable_grad():
                    for index, batch in enumerate(batches):
                        fraction = (epoch + (index + 0.5) / self.batch_count) / epoch_count
                        _set_learning_rates(optimizer, rates, fraction)
                        if schedule_phase:
                            schedule_phase(fraction)
                        is_sharded = world_size > 1 and len(batch) >= 2 * world_size
                        rows = distributed.shard_rows(batch) if is_sharded else batch
                        run_step(examples.fetch(rows), examples.targets[rows])
                        advance(1)
                _require_finite_loss(total_loss)
                distributed.broadcast_tensors(module.buffers())
                checkpoint.save(epoch + 1, is_final=epoch + 1 == epoch_count)
        optimizer.zero_grad()


def _set_learning_rates(
    optimizer: torch.optim.Optimizer, peak_rates: list[float], fraction: float
) -> None:
    factor = min(fraction / _WARM_UP_FRACTION, (1 + math.cos(math.pi * fraction)) / 2)
    for group, rate in zip(optimizer.param_groups, peak_rates, strict=True):
        group["lr"] = rate * factor


def _require_finite_loss(total_loss: Tensor) -> None:
    if not distributed.reduce_sum(total_loss).isfinite():
        raise NumericalError(
            "The training loss reached NaN or infinity. Scale the inputs to about unit size with "
            "preprocess=, or lower the learning rate."
        )


def _reduce_gradients(parameters: list[Tensor]) -> None:
    """Make the gradients dense, and average them over ranks."""
    for weight in parameters:
        if weight.grad is not None and weight.grad.is_sparse:
            weight.grad = weight.grad.to_dense()
    if distributed.get_world_size() == 1:
        return
    gradients = [torch.zeros_like(w) if w.grad is None else w.grad for w in parameters]
    total = distributed.reduce_sum(torch.cat([gradient.flatten() for gradient in gradients]))
    means = torch.split(total / distributed.get_world_size(), [w.numel() for w in parameters])
    for weight, mean in zip(parameters, means, strict=True):
        if weight.requires_grad:
            weight.grad = torch.empty_like(weight).copy_(mean.view(weight.shape))
