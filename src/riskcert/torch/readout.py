"""Mapping a model's outputs to predictions. Certification and prediction share this code."""

from collections.abc import Callable
from dataclasses import dataclass, is_dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from riskcert.error_types.labels import Label
from riskcert.errors import InputError, format_values
from riskcert.torch.inputs import count_rows, require_finite


@dataclass(frozen=True, eq=False)
class CostRule:
    """Predict the label of least expected cost under `softmax(scores / temperature)`.

    `costs` is a float64 matrix whose rows are true labels and whose columns are predicted.
    """

    costs: Tensor
    temperature: float

    def rescore(self, outputs: Tensor) -> Tensor:
        """Negated expected costs, in float64 and in the layout of `outputs`."""
        is_single_score = outputs.numel() == len(outputs)
        scores = _pad_single_score(outputs) if is_single_score else outputs
        probabilities = (scores.double() / self.temperature).softmax(1)
        rescored = -(probabilities @ self.costs.to(outputs.device))
        return rescored.diff().reshape(outputs.shape) if is_single_score else rescored

    def rescore_forward(self, module: nn.Module, args: Any, kwargs: Any, returned: Any) -> Any:
        """A forward hook after which the model's argmax is this rule's prediction."""
        outputs = returned if isinstance(returned, Tensor) else returned.logits
        # A model that calls squeeze() drops the batch axis of a single example.
        is_one_row = outputs.ndim == 0 or (
            outputs.shape == (len(self.costs),) and count_rows((args, kwargs)) == 1
        )
        rescored = self.rescore(outputs[None] if is_one_row else outputs).reshape(outputs.shape)
        rescored = rescored.where(outputs.isfinite(), torch.nan)
        if isinstance(returned, Tensor):
            return rescored
        if isinstance(returned, tuple):
            return returned._replace(logits=rescored)  # type: ignore[attr-defined]
        if is_dataclass(returned) and not isinstance(returned, type):
            return replace(returned, logits=rescored)
        returned.logits = rescored
        return returned


def _pad_single_score(outputs: Tensor) -> Tensor:
    return torch.nn.functional.pad(outputs.reshape(-1, 1), (1, 0))


@dataclass(frozen=True)
class ClassScores:
    """The label with the highest score, or the one that `rule` selects; if `soft`, the softmax.

    A tie goes to the first label. `rule` is for comparing rules on one pass of outputs: a
    `Predictor` has the selected rule in its model instead.
    """

    labels: tuple[Label, ...]
    soft: bool = False
    rule: CostRule | None = None

    def extract_scores(self, outputs: Tensor) -> Tensor:
        """One score per label. A single output is the second label's score minus the first's."""
        if len(self.labels) == 2 and outputs.numel() == len(outputs):
            return _pad_single_score(outputs)
        if outputs.shape[1:] != (len(self.labels),):
            raise InputError(
                f"The model gives each example outputs of shape {tuple(outputs.shape[1:])}, but "
                f"there are {len(self.labels)} labels ({format_values(self.labels)}). Give it one "
                "output per label, list every label in labels=, or for regression pass "
                "types=riskcert.Bands(...)."
            )
        return outputs

    def select_indices(self, outputs: Tensor) -> NDArray[Any]:
        """The index of each example's predicted label."""
        scores = self.extract_scores(require_finite(outputs))
        return (self.rule.rescore(scores) if self.rule else scores).argmax(1).cpu().numpy()

    def __call__(self, outputs: Tensor) -> NDArray[Any]:
        if self.soft:
            return self.extract_scores(require_finite(outputs)).double().softmax(1).cpu().numpy()
        has_mixed_types = len({type(label) for label in self.labels}) > 1
        labels = np.array(self.labels, dtype=object if has_mixed_types else None)
        return labels.take(self.select_indices(outputs))


@dataclass(frozen=True)
class RegressionValue:
    """`centre + spread * output`, so that the model's outputs can have unit scale."""

    centre: float = 0.0
    spread: float = 1.0

    def compute_values(self, outputs: Tensor) -> Tensor:
        if outputs.numel() != len(outputs):
            raise InputError(
                "Bands need one output per example, but the model gives outputs of shape "
                f"{tuple(outputs.shape[1:])}. For several outputs use riskcert.Types."
            )
        return self.centre + self.spread * outputs.reshape(-1).double()

    def __call__(self, outputs: Tensor) -> NDArray[Any]:
        return self.compute_values(require_finite(outputs).cpu()).numpy()


@dataclass(frozen=True)
class Decoded:
    """The user's `decode` or, for multi-label outputs, 1 wherever a score is positive."""

    decode: Callable[[Tensor], Any] | None = None

    def __call__(self, outputs: Tensor) -> NDArray[Any]:
        outputs = require_finite(outputs).cpu()
        decoded = np.asarray(self.decode(outputs) if self.decode else (outputs > 0).long())
        if decoded.shape[:1] != outputs.shape[:1]:
            raise InputError("decode must return one prediction for each row of the outputs.")
        return decoded


Readout = ClassScores | RegressionValue | Decoded
