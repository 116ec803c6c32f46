"""Building a `Task` from a user's arguments and targets, before any training."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from riskcert.assumptions import Assumption
from riskcert.error_types import Bands, Types, build_space
from riskcert.errors import InputError
from riskcert.evidence.spec import CertificateSpec
from riskcert.numerics.arrays import Floats, Integers, to_numpy
from riskcert.tables import encode_labels
from riskcert.torch.loss import get_objective_delta
from riskcert.torch.readout import ClassScores, Decoded, RegressionValue
from riskcert.torch.tasks import Classification, Regression, Structured, SurrogateLoss, Task


class EncodedTask(NamedTuple):
    task: Task
    targets: Tensor
    assumptions: tuple[Assumption, ...] = ()


@dataclass(frozen=True, kw_only=True)
class TaskConfig:
    """What is to be certified. The fields are arguments of `fit`."""

    costs: Any
    types: Any
    labels: Iterable[object] | None
    only: Iterable[str] | None
    delta: float
    candidates: int
    soft: bool
    decode: Callable[[Tensor], Any] | None
    stand_in: SurrogateLoss | None

    def build_task(
        self, y: Any, outputs: Tensor, prior_rows: Integers, rescale: bool
    ) -> EncodedTask:
        """The task for targets `y` and a model that returned `outputs`.

        Only the targets in `prior_rows` may influence the predictor. With `rescale`, a
        regression's outputs are mapped to the scale of those targets.
        """
        has_callbacks = bool(self.decode or self.stand_in)
        if has_callbacks and not isinstance(self.types, Types):
            raise InputError("decode= and stand_in= need types=riskcert.Types(...).")
        is_structured = isinstance(self.types, Types) and (has_callbacks or np.ndim(y) > 1)
        if (is_structured or isinstance(self.types, Bands)) and (
            self.soft or self.labels is not None
        ):
            raise InputError("soft= and labels= need one class label per example.")

        if is_structured:
            targets = _convert_targets(y)
            task = Structured(self._declare_spec(), self.types, Decoded(self.decode), self.stand_in)
            return EncodedTask(task, targets)
        if isinstance(self.types, Bands):
            values = to_numpy(y, "y")
            self.types.assign(values, values)  # refuses missing values and multiple targets
            readout = _fit_scale(values[prior_rows], self.types) if rescale else RegressionValue()
            regression = Regression(self._declare_spec(), self.types, readout)
            return EncodedTask(regression, torch.tensor(values))
        return self._build_classification(y, max(2, outputs[0].numel()), prior_rows)

    def _build_classification(self, y: Any, output_count: int, prior_rows: Integers) -> EncodedTask:
        labels, (codes,) = encode_labels({"y": y}, self.labels)
        assumptions: tuple[Assumption, ...] = ()
        if self.labels is None and set(labels) <= set(range(output_count)):
            # Output k is label k whichever labels occur, so no certifying example affects that.
            codes = np.array(labels, dtype=np.int64)[codes]
            labels = labels if len(labels) == output_count else tuple(range(output_count))
        elif self.labels is None and len(np.unique(codes[prior_rows])) < len(labels):
            assumptions = (Assumption("inferred-output-labels"),)
        task = Classification(self._declare_spec(labels), ClassScores(labels, bool(self.soft)))
        return EncodedTask(task, torch.tensor(codes, dtype=torch.int64), assumptions)

    def _declare_spec(self, labels: Iterable[Any] = ()) -> CertificateSpec:
        spec = CertificateSpec.declare(
            build_space(self.types, labels, inferred=self.labels is None),
            costs=self.costs,
            only=self.only,
            delta=self.delta,
            candidates=self.candidates,
        )
        get_objective_delta(spec)  # refuses an invalid `only` before any training
        return spec


def _fit_scale(values: Floats, bands: Bands) -> RegressionValue:
    """With no `values`, the edges of the bands give the scale."""
    if len(values):
        return RegressionValue(float(values.mean()), float(values.std()) or 1.0)
    max_edge = max(map(abs, bands.edges)) if bands.measure != "relative" else 0.0
    return RegressionValue(0.0, max_edge or 1.0)


def _convert_targets(y: Any) -> Tensor:
    values = to_numpy(y, "y")
    if not np.isfinite(values).all():
        row = np.argwhere(~np.isfinite(values))[0, 0]
        raise InputError(f"Row {row} of y (counting from 0) holds NaN or infinity. Fill it in.")
    return torch.tensor(np.asarray(y) if np.asarray(y).dtype.kind in "biu" else values)
