"""The prior's rows: all that the held-out method may learn from."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riskcert.error_types import Bands, build_space
from riskcert.error_types.labels import Label
from riskcert.evidence.spec import CertificateSpec
from riskcert.numerics.arrays import Floats, Integers
from riskcert.sampling.split import UnitPermutation, compute_prior_size
from riskcert.tabular.config import TrainingConfig, TrainingData
from riskcert.tabular.learners import TrainingSample
from riskcert.tabular.objectives import (
    BandObjective,
    BoundEstimate,
    ClassObjective,
    Objective,
    list_value_rules,
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Prior:
    """A prefix of the permutation of the units, in that order. It holds no other row."""

    inputs: Any
    targets: NDArray[Any]
    decoded_targets: NDArray[Any]
    ranks: Integers
    labels: tuple[Label, ...]
    spec: CertificateSpec
    total_unit_count: int
    seed: int

    @classmethod
    def select(
        cls,
        data: TrainingData,
        config: TrainingConfig,
        permutation: UnitPermutation,
        fraction: float,
        seed: int,
    ) -> "Prior":
        size = compute_prior_size(permutation.unit_count, fraction)
        rows = np.flatnonzero(permutation.ranks < size)
        rows = rows[np.argsort(permutation.ranks[rows], kind="stable")]
        bands = config.select_bands(data.targets[rows])
        space = build_space(bands, data.labels, inferred=config.labels is None)
        return cls(
            inputs=data.inputs[rows],
            targets=data.targets[rows],
            decoded_targets=data.decode_targets(rows),
            ranks=permutation.ranks[rows],
            labels=data.labels,
            spec=CertificateSpec.declare(space, **get_spec_arguments(config)),
            total_unit_count=permutation.unit_count,
            seed=seed,
        )

    @property
    def unit_count(self) -> int:
        return int(self.ranks[-1]) + 1

    @property
    def weights(self) -> Floats:
        """Every unit weighs the same, as in the certificate. The mean weight is 1."""
        return len(self.ranks) / self.unit_count / np.bincount(self.ranks)[self.ranks]

    @property
    def bands(self) -> Bands | None:
        return self.spec.space if isinstance(self.spec.space, Bands) else None

    @property
    def bound_estimate(self) -> BoundEstimate:
        share = 1 / 2 if self.spec.only else 1 / 6  # roughly the main bound's share of delta
        return BoundEstimate(share * self.spec.delta / self.spec.candidates)

    @property
    def slack_rate(self) -> float:
        """What the bound adds to the mean, per standard deviation of the cost."""
        certifying_count = self.total_unit_count - self.unit_count
        return float(self.bound_estimate.quantile / certifying_count**0.5)

    def list_objectives(self) -> list[Objective]:
        """Ways to pose the task. All aim at the first declared costs."""
        costs: Any = next(iter(self.spec.costs.values()), None)
        if self.bands is None:
            classes, frequencies = np.unique(self.targets), self.spec.frequencies
            if self.spec.by_class and frequencies is None:  # aim at balanced accuracy
                frequencies = np.ones(len(self.labels))
            return [ClassObjective(self.labels, classes, costs, frequencies)]
        if costs is None:  # aim at the mean of the exceedances
            is_signed = self.bands.measure == "signed"
            centre = np.searchsorted(self.bands.edges, 0.0) if is_signed else 0
            offset = 0.5 if is_signed and 0.0 in self.bands.edges else 0.0
            costs = abs(np.arange(len(self.bands)) - centre - offset)
        return [BandObjective(self.bands, costs, rule) for rule in list_value_rules(self.targets)]

    def build_sample(self, inputs: Floats, objective: Objective) -> TrainingSample:
        targets, score_count = objective.encode_targets(self.targets), objective.score_count
        return TrainingSample(inputs, targets, self.weights, self.ranks, score_count, self.seed)


def get_spec_arguments(config: TrainingConfig) -> dict[str, Any]:
    names = ("costs", "only", "delta", "candidates", "by_class", "frequencies")
    return {name: getattr(config, name) for name in names}
