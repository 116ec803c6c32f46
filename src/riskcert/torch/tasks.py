"""For each kind of error type, the exact outcomes to certify and the surrogate losses to train."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from riskcert.error_types import Bands, Types
from riskcert.errors import InputError
from riskcert.evidence.spec import CertificateSpec
from riskcert.numerics.arrays import Floats, Integers
from riskcert.torch.readout import ClassScores, CostRule, Decoded, Readout, RegressionValue

SurrogateLoss = Callable[[Tensor, Tensor], Tensor]
"""Maps a batch's outputs and targets to a non-negative loss for each example."""

_MAX_LEVEL_COUNT = 256
_LOGISTIC_VARIANCE = 1.7**2  # the normal distribution closest to the standard logistic
_RULE_TEMPERATURES = tuple(2 ** (step / 2) for step in sorted(range(-4, 12), key=abs))


class Task(ABC):
    """The training objective: the first declared costs, or else the zero-one loss.

    Rescaled to [0, 1], those costs take a few distinct values, the `levels`. A bound on the mean
    cost needs only the frequency of each level. An outcome is a flat index into the spec's space.
    """

    readout: Readout
    weight_decay_factor = 1.0
    """The prior's default weight decay, times its number of examples."""

    def __init__(self, spec: CertificateSpec, default_costs: Floats) -> None:
        self.spec = spec
        declared = next(iter(spec.costs.values()), default_costs)
        costs = declared if np.ptp(declared) or not np.ptp(default_costs) else default_costs
        self.min_cost, self.cost_range = float(costs.min()), float(np.ptp(costs)) or 1.0
        scaled = (costs.ravel() - self.min_cost) / self.cost_range
        if len(np.unique(scaled)) > _MAX_LEVEL_COUNT:
            scaled = np.ceil(scaled * (_MAX_LEVEL_COUNT - 1)) / (_MAX_LEVEL_COUNT - 1)
        self.levels = np.union1d(scaled, [0.0, 1.0])
        self.level_indices: Integers = np.searchsorted(self.levels, scaled)
        self._constants: dict[tuple[str, torch.device], Tensor] = {}

    @abstractmethod
    def assign_outcomes(self, outputs: Tensor, targets: Tensor) -> Integers:
        """Each example's outcome under hard predictions."""

    @abstractmethod
    def compute_soft_frequencies(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """A differentiable surrogate for the frequency of each level in a batch."""

    @abstractmethod
    def compute_surrogate_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """A loss per example whose gradient does not vanish on confident errors."""

    @property
    def is_soft(self) -> bool:
        return isinstance(self.readout, ClassScores) and self.readout.soft

    def list_rule_variants(self) -> list["Task"]:
        """This task under each cost-sensitive decision rule. They depend on no example."""
        return []

    def add_counts(self, counts: Floats, outputs: Tensor, targets: Tensor) -> None:
        """Add a batch's outcomes to the flat `counts`."""
        np.add.at(counts, self.assign_outcomes(outputs, targets), 1.0)

    def validate_outputs(self, outputs: Tensor, targets: Tensor) -> None:
        """Raise, before training, whatever outputs of this shape would raise after it."""
        self.compute_surrogate_loss(outputs, targets)
        self.add_counts(np.zeros(len(self.level_indices)), outputs, targets)

    def compute_frequencies(self, counts: Floats) -> Floats:
        """The frequency of each level in flat `counts`."""
        totals = np.bincount(self.level_indices, counts, len(self.levels))
        return totals / float(counts.sum())

    def get_constant(self, name: str, device: torch.device) -> Tensor:
        """The array attribute `name` on `device`, cached so that no step waits for a transfer."""
        if (name, device) not in self._constants:
            self._constants[name, device] = torch.tensor(getattr(self, name), device=device)
        return self._constants[name, device]

    def _sum_by_level(self, level_indices: Tensor, probabilities: Tensor) -> Tensor:
        totals = probabilities.new_zeros(len(self.levels))
        return totals.scatter_add(0, level_indices.flatten(), probabilities.flatten())


class Classification(Task):
    """Targets are label indices. With `Types`, each (true, predicted) pair has one of them."""

    readout: ClassScores

    def __init__(self, spec: CertificateSpec, readout: ClassScores) -> None:
        self.readout = readout
        labels, space = readout.labels, spec.space
        if isinstance(space, Types):
            pairs = [(true, predicted) for true in labels for predicted in labels]
            outcomes = space.assign(*zip(*pairs, strict=True))
        else:
            outcomes = np.arange(len(labels) ** 2)
        self._cell_outcomes: Integers = outcomes.reshape(len(labels), -1)
        zero_one = np.ones(space.shape)
        zero_one.flat[self._cell_outcomes.diagonal()] = 0.0
        super().__init__(spec, zero_one)
        self._cell_levels = self.level_indices[self._cell_outcomes]

    def assign_outcomes(self, outputs: Tensor, targets: Tensor) -> Integers:
        cells = targets.cpu().numpy(), self.readout.select_indices(outputs)
        outcomes: Integers = self._cell_outcomes[cells]
        return outcomes

    def add_counts(self, counts: Floats, outputs: Tensor, targets: Tensor) -> None:
        if self.is_soft:
            np.add.at(counts, self._cell_outcomes[targets.cpu().numpy()], self.readout(outputs))
        else:
            super().add_counts(counts, outputs, targets)

    def list_rule_variants(self) -> list[Task]:
        costs = self.levels[self._cell_levels]
        if self.is_soft or np.array_equal(costs, 1 - np.eye(len(costs))):
            return []
        variants: list[Task] = [copy.copy(self) for _ in _RULE_TEMPERATURES]
        for variant, temperature in zip(variants, _RULE_TEMPERATURES, strict=True):
            rule = CostRule(torch.from_numpy(costs), temperature)
            variant.readout = replace(self.readout, rule=rule)
        return variants

    def compute_soft_frequencies(self, outputs: Tensor, targets: Tensor) -> Tensor:
        probabilities = self.readout.extract_scores(outputs).float().softmax(1)
        return self._average_by_level(probabilities, targets)

    def integrate_frequencies(
        self, outputs: Tensor, mean: Tensor, variance: Tensor, targets: Tensor
    ) -> Tensor:
        """`compute_soft_frequencies` for independent Gaussian outputs, with less gradient noise.

        Only the true label's score is sampled (Rao-Blackwellization). The probability of an error
        is divided among the other labels in proportion to their chances of exceeding that score.
        """
        scores, mean, variance = (
            self.readout.extract_scores(tensor).float()
            for tensor in (outputs, mean, variance.expand(mean.shape))
        )
        true = targets.to(scores.device)[:, None]
        margins = (scores.gather(1, true) - mean) * (variance + _LOGISTIC_VARIANCE).rsqrt()
        losing = torch.special.ndtr(margins).clamp(min=1e-4).scatter(1, true, 1.0)
        correct = losing.log().sum(1, keepdim=True).exp()
        exceeding = (1 - losing + 1e-6).scatter(1, true, 0.0)
        incorrect = (1 - correct) * exceeding / exceeding.sum(1, keepdim=True)
        return self._average_by_level(incorrect.scatter(1, true, correct), targets)

    def compute_surrogate_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Cost-sensitive cross-entropy. With equal costs it is the ordinary one."""
        scores = self.readout.extract_scores(outputs).float()
        targets = targets.to(scores.device)
        best, weights, offsets = (
            self.get_constant(name, scores.device).index_select(0, targets)
            for name in ("_best_predictions", "_class_weights", "_logit_offsets")
        )
        return weights * functional.cross_entropy(scores + offsets, best, reduction="none")

    def _average_by_level(self, probabilities: Tensor, targets: Tensor) -> Tensor:
        cell_levels = self.get_constant("_cell_levels", probabilities.device)
        level_indices = cell_levels.index_select(0, targets.to(probabilities.device))
        return self._sum_by_level(level_indices, probabilities) / len(targets)

    @cached_property
    def _regrets(self) -> Floats:
        """Each cell's cost above the least in its row. Zero-cost errors get a small one."""
        costs = self.levels[self._cell_levels] + 1e-3 * (1 - np.eye(len(self._cell_levels)))
        regrets: Floats = np.maximum(costs - costs.min(1, keepdims=True), 1e-3)
        regrets[np.arange(len(costs)), costs.argmin(1)] = 0.0
        return regrets

    @property
    def _best_predictions(self) -> Any:
        return self._regrets.argmin(1)

    @property
    def _class_weights(self) -> Any:
        totals = self._regrets.sum(1) + 1e-9
        return (totals / totals.mean()).astype(np.float32)

    @property
    def _logit_offsets(self) -> Any:
        regrets = self._regrets
        means = regrets.sum(1, keepdims=True) / max(1, len(regrets) - 1) + 1e-9
        return np.log(np.where(regrets > 0, regrets / means, 1.0)).astype(np.float32)


class Regression(Task):
    """For training, each edge between bands is smoothed into a logistic step."""

    readout: RegressionValue
    weight_decay_factor = 30.0  # unit-scale values need much smaller weights than logits do

    def __init__(self, spec: CertificateSpec, bands: Bands, readout: RegressionValue) -> None:
        self.readout, self._bands = readout, bands
        distances = abs(np.arange(len(bands)) - np.searchsorted(bands.edges, 0.0))
        super().__init__(spec, distances.astype(np.float64))
        widths = np.diff(np.union1d(bands.edges, [0.0]))
        self._band_width = float(np.median(widths)) if len(widths) else readout.spread
        self._scaled_edges = np.asarray(bands.edges, np.float64) / self._band_width
        self._band_costs = self.levels[self.level_indices]

    def assign_outcomes(self, outputs: Tensor, targets: Tensor) -> Integers:
        return self._bands.assign(targets.cpu(), self.readout(outputs))

    def compute_soft_frequencies(self, outputs: Tensor, targets: Tensor) -> Tensor:
        memberships = self._compute_memberships(self._compute_errors(outputs, targets))
        level_indices = self.get_constant("level_indices", outputs.device)
        return self._sum_by_level(level_indices, memberships.mean(0))

    def compute_surrogate_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Huber's loss, plus the smoothed cost, which carries any asymmetry in the costs."""
        errors = self._compute_errors(outputs, targets)
        costs = self._compute_memberships(errors) @ self.get_constant("_band_costs", errors.device)
        return functional.huber_loss(errors, torch.zeros_like(errors), reduction="none") + 4 * costs

    def _compute_memberships(self, errors: Tensor) -> Tensor:
        edges = self.get_constant("_scaled_edges", errors.device)
        above = torch.sigmoid(4 * (errors[:, None] - edges))
        return (functional.pad(above, (1, 0), value=1.0) - functional.pad(above, (0, 1))).relu()

    def _compute_errors(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """In units of the median band width."""
        true = targets.to(outputs.device).reshape(-1)
        errors = self.readout.compute_values(outputs) - true
        if self._bands.measure == "relative":
            errors = errors / true.abs().clamp(min=1e-3 * self.readout.spread)
        return (errors if self._bands.measure == "signed" else errors.abs()) / self._band_width


class Structured(Task):
    """User-defined types. Without costs, the first type counts as the correct prediction."""

    readout: Decoded

    def __init__(
        self, spec: CertificateSpec, types: Types, readout: Decoded, loss: SurrogateLoss | None
    ) -> None:
        self.readout, self._types, self._loss = readout, types, loss or _compute_multi_label_loss
        super().__init__(spec, np.minimum(np.arange(len(types), dtype=np.float64), 1))

    def assign_outcomes(self, outputs: Tensor, targets: Tensor) -> Integers:
        return self._types.assign(targets.cpu().numpy(), self.readout(outputs))

    def compute_soft_frequencies(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The loss is read as the negative log-probability of a correct prediction."""
        correct = torch.exp(-self.compute_surrogate_loss(outputs, targets)).mean()[None]
        return torch.cat([correct, correct.new_zeros(len(self.levels) - 2), 1 - correct])

    def compute_surrogate_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        dtype = outputs.dtype if targets.is_floating_point() else targets.dtype
        losses = self._loss(outputs, targets.to(outputs.device, dtype))
        if losses.shape != outputs.shape[:1] or (losses.is_cpu and (losses < 0).any()):
            raise InputError(
                "stand_in must return one loss, at least 0, for each example. With torch's own "
                "losses pass reduction='none', and sum over every axis but the first."
            )
        return losses


def _compute_multi_label_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    if outputs.shape != targets.shape or (
        targets.is_cpu and (targets * (1 - targets.float())).any()
    ):
        raise InputError(
            "These targets are neither class labels nor a 0/1 matrix shaped like the outputs. Pass "
            "decode=, from outputs to predictions, and stand_in=, from outputs and targets to a "
            "loss per example."
        )
    losses = functional.binary_cross_entropy_with_logits(
        outputs, targets.to(outputs.dtype), reduction="none"
    )
    return losses.reshape(len(losses), -1).sum(1)
