"""The certificate's bound on the mean cost, as a training objective."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from riskcert.bounds.radii import compute_loss_radius
from riskcert.certificate.allocation import allocate_delta
from riskcert.certificate.schema import FromPosterior
from riskcert.error_types import Bands, Types, build_space
from riskcert.error_types.labels import validate_labels
from riskcert.errors import InputError
from riskcert.evidence.spec import CertificateSpec, get_risk_claim_name
from riskcert.numerics.arrays import Floats
from riskcert.numerics.checks import validate_delta, validate_integer
from riskcert.numerics.inverse import kl_inverse
from riskcert.torch.inputs import require_finite
from riskcert.torch.posterior import Posterior
from riskcert.torch.readout import ClassScores, Decoded, RegressionValue
from riskcert.torch.tasks import Classification, Regression, Structured, SurrogateLoss, Task

_MAX_LOG_OFFSET = 14.0
_MAX_GRID_SIZE = 1 << 12
_MAX_TABLE_SIZE = 1 << 18


class BoundLoss:
    """A differentiable estimate of the bound on the mean cost, for a custom training loop.

    Call it with `posterior(inputs)` and the targets. It evaluates the bound at the batch's soft
    type frequencies, the posterior's current KL and the full `m`. It is a surrogate: `certify`
    gives the guarantee. On an accelerator only the first batch is validated, so that later steps
    do not synchronize.

    Args:
        posterior: Supplies the KL.
        m: The number of certifying examples, not the batch size.
        costs: As for `fit`. The default is the error rate.
        types: As for `fit`.
        labels: The labels in the order of the model's outputs, to match named costs. Targets are
            always indices: 0, 1, ...
        delta: The failure probability of the bound.
        bound: A function of `(risk, kl, m, delta)` from `riskcert.bounds`, in place of the kl
            inverse over the types. It receives the mean cost, rescaled to [0, 1].
        stand_in: As for `fit`.
    """

    def __init__(
        self,
        posterior: Posterior,
        m: int,
        *,
        costs: Any = None,
        types: Any = None,
        labels: Iterable[object] | None = None,
        delta: float = 0.05,
        bound: Callable[..., Any] | None = None,
        stand_in: SurrogateLoss | None = None,
    ) -> None:
        if not isinstance(posterior, Posterior):
            raise InputError("BoundLoss needs a Posterior. Wrap your model: Posterior(model).")
        self.posterior, self.bound = posterior, bound
        self.m, self.delta = validate_integer(m, "m"), validate_delta(delta)
        self._costs, self._types, self._stand_in = costs, types, stand_in
        self._labels = None if labels is None else validate_labels(labels)
        self._objective: BoundObjective | None = None

    def __call__(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if len(targets) != len(outputs):
            raise InputError(f"There are {len(outputs)} outputs but {len(targets)} targets.")
        objective = self._objective or BoundObjective(
            self._build_task(outputs, targets), self.m, self.delta, outputs.device
        )
        task = objective.task
        if outputs.is_cpu or self._objective is None:
            require_finite(outputs)
            if isinstance(task, Classification):
                _validate_indices(targets, len(task.readout.labels))
        self._objective = objective
        if isinstance(task, Classification):
            targets = targets.reshape(-1).long()
        frequencies = task.compute_soft_frequencies(outputs, targets).double()
        kl = self.posterior.compute_penalized_kl(outputs)
        if self.bound is None:
            scaled = objective(frequencies, kl)
        else:
            risk = (frequencies @ task.get_constant("levels", outputs.device)).clamp(0, 1)
            scaled = self.bound(risk, kl, self.m, self.delta)
        return task.min_cost + task.cost_range * scaled

    def _build_task(self, outputs: Tensor, targets: Tensor) -> Task:
        """The number of classes is known only once there are outputs."""
        labels = self._labels or tuple(range(max(2, outputs[0].numel())))
        spec = CertificateSpec.declare(
            build_space(self._types, labels), costs=self._costs, delta=self.delta
        )
        if isinstance(spec.space, Bands):
            return Regression(spec, spec.space, RegressionValue())
        if isinstance(spec.space, Types) and (self._stand_in or targets.ndim > 1):
            return Structured(spec, spec.space, Decoded(), self._stand_in)
        return Classification(spec, ClassScores(labels))


class BoundObjective:
    """`estimate_bound` for tensors, with no root finder and so no synchronization.

    It minimizes the dual of the kl inverse over a fixed grid of the dual variable, nu = 1 + offset.
    Every grid point gives an upper bound, and the best is within 2e-4 of the bound's slack.
    """

    def __init__(self, task: Task, m: int, delta: float, device: torch.device) -> None:
        self.task, self._m = task, m
        self._base_radius = float(compute_loss_radius(0.0, m, delta))
        point_count = min(_MAX_GRID_SIZE, _MAX_TABLE_SIZE // len(task.levels))
        limits = -_MAX_LOG_OFFSET, _MAX_LOG_OFFSET
        self._offsets = torch.logspace(
            *limits, point_count, base=math.e, dtype=torch.float64, device=device
        )
        self._logs = ((1 - task.get_constant("levels", device)) / self._offsets[:, None]).log1p()

    def __call__(self, frequencies: Tensor, kl: Tensor) -> Tensor:
        frequencies = frequencies.double()
        frequencies = frequencies / frequencies.sum()
        radius = kl / self._m + self._base_radius
        return 1 - (self._offsets * (self._logs @ frequencies - radius).expm1()).max(0).values


def estimate_bound(task: Task, frequencies: Floats, divergence: float, m: int) -> float:
    """The PAC-Bayes bound on the task's costs, rescaled to [0, 1], for comparing candidates."""
    radius = compute_loss_radius(divergence, m, get_objective_delta(task.spec))
    return float(kl_inverse(frequencies, radius, task.levels))


def get_objective_delta(spec: CertificateSpec) -> float:
    """The delta of the claim that training minimizes."""
    deltas = allocate_delta(spec, FromPosterior(0.0, 1))
    names = [*map(get_risk_claim_name, spec.costs), "error"]
    return next((deltas[name] for name in names if name in deltas), min(deltas.values()))


def _validate_indices(targets: Tensor, label_count: int) -> None:
    flat = targets.reshape(-1)
    if len(flat) != len(targets) or not flat.long().clamp(0, label_count - 1).eq(flat).all():
        raise InputError(
            f"Each target must be a class index, from 0 to {label_count - 1}. For regression "
            "pass types=riskcert.Bands(...)."
        )
