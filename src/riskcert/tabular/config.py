"""The inputs and the result of training on a table, whichever method trains."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Protocol, get_args

import numpy as np
from numpy.typing import NDArray

from riskcert.assumptions import Assumption
from riskcert.error_types import Bands
from riskcert.error_types.bands import Measure
from riskcert.error_types.labels import Label
from riskcert.errors import InputError, format_value
from riskcert.numerics.arrays import Floats, Integers
from riskcert.sampling.seeds import DEFAULT_SEED
from riskcert.sampling.split import Split
from riskcert.tables.units import encode_units
from riskcert.tabular.cells import Frame
from riskcert.tabular.features import Features, compute_centre_and_spread

Method = Literal["holdout", "pac-bayes"]
Transform = Callable[[Any], Frame]

DEFAULT_PRIOR_FRACTION = 0.5

_EDGES = (0.05, 0.1, 0.25, 0.5, 1.0, 2.0)  # in standard deviations of the target
_RELATIVE_EDGES = (0.05, 0.1, 0.2, 0.5, 1.0)


class Predictor(Protocol):
    def predict(self, inputs: Any, /, seed: int | None = None) -> NDArray[Any]: ...


@dataclass(frozen=True)
class AutomaticBands:
    """Bands at round numbers, chosen from the spread of the prior's targets."""

    measure: Measure = "absolute"

    def select_bands(self, targets: Floats) -> Bands:
        if self.measure == "relative":
            return Bands(_RELATIVE_EDGES, self.measure)
        if not len(targets):
            raise InputError(
                "Bands are chosen from the prior's rows, and there are none. Give their edges, or "
                "a prior fraction above 0."
            )
        _, spread = compute_centre_and_spread(targets)
        edges = [float(f"{spread * edge:.1g}") for edge in _EDGES]
        signed = [0.0, *edges[2:5], *(-edge for edge in edges[2:5])]
        return Bands(np.unique(signed if self.measure == "signed" else edges), self.measure)


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """The options of `riskcert train`. With `bands` the task is regression."""

    method: Method | None = None
    prior_fraction: float | None = None
    stochastic: bool = False
    labels: Iterable[object] | None = None
    bands: Bands | AutomaticBands | None = None
    costs: Any = None
    only: Iterable[str] | None = None
    by_class: bool = False
    frequencies: Any = None
    delta: float = 0.05
    candidates: int = 1
    seed: int | None = DEFAULT_SEED

    def resolve_method(self) -> Method:
        if self.method not in (None, *get_args(Method)):
            raise InputError(
                f"method must be 'holdout' or 'pac-bayes', not {format_value(self.method)}."
            )
        needs_posterior = self.stochastic or self.prior_fraction == 0
        if needs_posterior and self.method == "holdout":
            raise InputError(
                "A stochastic model, or a prior fraction of 0, needs the method 'pac-bayes', not "
                "'holdout'."
            )
        return self.method or ("pac-bayes" if needs_posterior else "holdout")

    def select_bands(self, prior_targets: Floats) -> Bands | None:
        if isinstance(self.bands, AutomaticBands):
            return self.bands.select_bands(prior_targets)
        return self.bands


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainingData:
    """`inputs[rows]` selects rows. It is a `Frame`, or what a fitted transform makes one of.

    `targets` are values or else indices into `labels`. `fit_transform` takes the prior's inputs
    and targets.
    """

    inputs: Any
    targets: NDArray[Any]
    labels: tuple[Label, ...] = ()
    units: Any = None
    groups: Any = None
    fit_transform: Callable[[Any, NDArray[Any]], Transform] | None = None
    assumptions: tuple[Assumption, ...] = ()

    @cached_property
    def unit_codes(self) -> Integers | None:
        return None if self.units is None else encode_units(self.units)

    def decode_targets(self, rows: Any) -> NDArray[Any]:
        targets: NDArray[Any] = self.targets[rows]
        return np.array(self.labels, dtype=object)[targets] if self.labels else targets

    def fit_encoder(self, prior_inputs: Any, prior_targets: NDArray[Any]) -> "Encoder":
        if self.fit_transform is None:
            return Encoder(Features.fit(prior_inputs))
        transform = self.fit_transform(prior_inputs, prior_targets)
        return Encoder(Features.fit(transform(prior_inputs)), transform)


@dataclass(frozen=True)
class Encoder:
    """From the caller's rows to a model's inputs: `transform`, if any, and then `features`."""

    features: Features
    transform: Transform | None = None

    def __call__(self, rows: Any) -> Floats:
        return self.features(rows if self.transform is None else self.transform(rows))


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainingResult:
    """A certified model.

    Attributes:
        certificate: The guarantee for `predict`.
        split: The rows that trained the prior, and those that certify.
        prior_fraction: The share of the units that trained the prior.
        seed: Repeats this run.
        encoder: From rows to the inputs of `predictor`. None if it takes the rows as they are.
        weights: The content of the model file. None for the caller's own estimator.
    """

    certificate: Any
    split: Split
    prior_fraction: float
    seed: int
    encoder: Encoder | None
    predictor: Predictor
    weights: bytes | None

    def predict(self, rows: Any, seed: int | None = None) -> NDArray[Any]:
        return self.predictor.predict(rows if self.encoder is None else self.encoder(rows), seed)
