"""Training the posterior on the bound. It may use the certifying examples, at a cost in KL."""

import math
from typing import Any

import torch
from torch import Tensor

from riskcert.torch import distributed
from riskcert.torch.counting import estimate_frequencies
from riskcert.torch.divergence import MAX_GRID_STEP
from riskcert.torch.inputs import Inputs, build_input_transfer
from riskcert.torch.loss import BoundObjective, estimate_bound, get_objective_delta
from riskcert.torch.posterior import Posterior
from riskcert.torch.settings import Training
from riskcert.torch.state import seed_torch
from riskcert.torch.tasks import Classification, Task
from riskcert.torch.training_loop import TrainingLoop

# The default minimum numbers of steps and of epochs.
_DATA_FREE_MINIMUMS = 1000, 20
_LEARNT_PRIOR_MINIMUMS = 250, 2
_LEARNT_PRIOR_INITIAL_STEP = 8  # its calibrated scale is too small to learn anything in
_MIN_INITIAL_OUTPUT_NOISE = 0.5
_SURROGATE_END_FRACTION = 0.4  # the surrogate loss's weight falls to zero here
_GRID_FREEZE_FRACTION = 0.7


def train_posterior(
    posterior: Posterior, task: Task, loop: TrainingLoop, training: Training, is_data_free: bool
) -> None:
    """Minimize the bound in place, and revert to the prior if the result is no better."""
    minimums = _DATA_FREE_MINIMUMS if is_data_free else _LEARNT_PRIOR_MINIMUMS
    epoch_count = loop.choose_epoch_count(*minimums) if training.epochs is None else training.epochs
    if not epoch_count:
        return

    def estimate_current_bound() -> float:
        stream, kl = loop.stream.branch("check"), posterior.compute_certified_kl()
        frequencies = estimate_frequencies(posterior, task, loop.examples, stream)
        return estimate_bound(task, frequencies, kl, len(loop.examples))

    initial_bound = estimate_current_bound()
    if posterior.learns_prior_scale:
        step = _find_initial_step(posterior, loop) if is_data_free else _LEARNT_PRIOR_INITIAL_STEP
        posterior.grid_position.data.fill_(step)
    objective = PosteriorObjective(posterior, task, len(loop.examples), is_data_free)
    groups = build_parameter_groups(posterior, training)
    loop.run(posterior.train(), groups, objective, epoch_count, objective.schedule_phase)
    distributed.broadcast_tensors(posterior.list_variables())
    if estimate_current_bound() >= initial_bound:
        with torch.no_grad():
            for parameter in posterior.list_variables():
                parameter.zero_()


@torch.no_grad()
def _find_initial_step(posterior: Posterior, loop: TrainingLoop) -> int:
    """The lowest grid step at which the prior's noise moves the outputs appreciably.

    Below it, a shift costs more in KL than it gains, and training stays at the prior.
    """
    transfer, probe = (
        build_input_transfer(posterior.model),
        loop.examples.fetch_probe(posterior.model),
    )
    with seed_torch(loop.stream.branch("initial step"), posterior.device):
        for step in range(0, MAX_GRID_STEP + 1, 2):
            posterior.grid_position.fill_(step)
            outputs = torch.stack([posterior(transfer(probe)) for _ in range(4)]).float()
            if outputs.var(0).mean().sqrt() >= _MIN_INITIAL_OUTPUT_NOISE:
                return distributed.broadcast_integer(step)
    return distributed.broadcast_integer(0)


class PosteriorObjective:
    """The bound on a batch. With a data-free prior, the surrogate loss is added at first.

    From chance level, the bound alone has local minima in which a hard class is never predicted.
    """

    def __init__(self, posterior: Posterior, task: Task, m: int, is_data_free: bool) -> None:
        self._posterior, self._task, self._is_data_free = posterior, task, is_data_free
        self._bound = BoundObjective(task, m, get_objective_delta(task.spec), posterior.device)
        self._transfer = build_input_transfer(posterior.model)
        self._surrogate_weight = 0.0

    def schedule_phase(self, fraction: float) -> None:
        learns_scale = self._posterior.learns_prior_scale and fraction < _GRID_FREEZE_FRACTION
        self._posterior.grid_position.requires_grad_(learns_scale)
        if self._is_data_free:
            self._surrogate_weight = max(0.0, 1 - fraction / _SURROGATE_END_FRACTION) / 2

    def __call__(self, inputs: Inputs, targets: Tensor) -> Tensor:
        posterior, task = self._posterior, self._task
        posterior.grid_position.data.clamp_(-MAX_GRID_STEP, MAX_GRID_STEP)
        needs_moments = self._is_data_free and isinstance(task, Classification) and not task.is_soft
        outputs, _, moments = posterior.sample_pass(self._transfer(inputs), needs_moments)
        if moments and isinstance(task, Classification):
            frequencies = task.integrate_frequencies(outputs, *moments, targets)
        else:
            frequencies = task.compute_soft_frequencies(outputs, targets)
        bound = self._bound(frequencies, posterior.compute_penalized_kl(outputs))
        if not self._surrogate_weight:
            return bound
        return bound + self._surrogate_weight * task.compute_surrogate_loss(outputs, targets).mean()


def build_parameter_groups(posterior: Posterior, training: Training) -> list[dict[str, Any]]:
    """Adam perturbs every weight by about its learning rate, and KL sums that over all weights."""
    weight_count = sum(shift.numel() for shift in posterior.shift)
    rate = min(0.1, 10 / math.sqrt(weight_count))
    rate = rate if training.learning_rate is None else training.learning_rate
    groups = [
        {"params": list(posterior.shift), "lr": rate},
        {"params": list(posterior.log_scale), "lr": rate / 4},
    ]
    if posterior.learns_prior_scale:
        groups.append({"params": [posterior.grid_position], "lr": 0.1})
    return groups
