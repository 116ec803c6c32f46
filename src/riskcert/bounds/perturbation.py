"""The effect of Gaussian weight noise on a model's margins, for every input of a given norm.

Theorem 2.7 (Liao) compares a model with its perturbed copies. A copy has a loss of 1 wherever its
margin is at most gamma / 2. For each (gamma, sigma) these classes bound that loss from above on
the sample. They also bound from below the detection probability: the probability that a copy has
that loss on an input that the unperturbed model misclassifies.
"""

import math
from abc import ABC, abstractmethod

import numpy as np
from scipy import special

from riskcert.bounds.networks import Network
from riskcert.errors import InputError
from riskcert.numerics.arrays import Floats, Integers
from riskcert.numerics.rounding import round_down, round_up

_FLOAT32_ROUNDING, _FLOAT32_UNDERFLOW, _FLOAT32_MAX = 2.0**-24, 1e-30, 1e38
# Covers float64 error in norms, singular values, normal tails and sums of non-negative terms.
_SAFETY_FACTOR = 1 + 1e-7
_SEARCH_EXAMPLE_COUNT, _SEARCH_CLASS_COUNT = 512, 4


class Perturbation(ABC):
    def __init__(self, network: Network, inputs: Floats, targets: Integers, norm: float) -> None:
        self.layers, self.norm = network.layers, norm
        self.spectral_norms = [
            _SAFETY_FACTOR * float(np.linalg.norm(layer[:, :-1], 2)) for layer in self.layers
        ]
        # Rounding acts like a small change of the weights. The allowance is for float32, so it
        # covers both the float64 margins below and the model as it is deployed.
        self.rounding_norms = [
            math.expm1((layer.shape[1] + 4) * _FLOAT32_ROUNDING) * float(np.linalg.norm(layer))
            + _FLOAT32_UNDERFLOW
            for layer in self.layers
        ]
        self.rounding_norms[-1] += network.tie_tolerance
        # A margin is a single score, or else the difference of two.
        self.noise_factor = 1.0 if len(self.layers[-1]) == 1 else math.sqrt(2)
        self.input_norms = self._bound_input_norms()
        self.class_margins = _compute_class_margins(network.compute_scores(inputs), targets)
        self.margins = self.class_margins.min(-1)

    @abstractmethod
    def bound_losses(
        self, gammas: Floats, sigma: float, is_approximate: bool = False
    ) -> tuple[Floats, Floats]:
        """For each gamma: the copies' mean loss on the sample, and the detection probability.

        With `is_approximate`, the result is faster and serves only to select gamma and sigma.
        """

    def _bound_input_norms(self) -> list[float]:
        """An upper bound on the norm of each layer's input."""
        input_norms = [self.norm]
        for layer, spectral_norm in zip(self.layers, self.spectral_norms, strict=True):
            if float(np.linalg.norm(layer)) * math.hypot(input_norms[-1], 1) > _FLOAT32_MAX:
                raise InputError(
                    "On inputs of this norm the model's activations cannot be shown to fit in "
                    "float32. Rescale the inputs, or certify held-out predictions instead."
                )
            input_norms.append(
                spectral_norm * input_norms[-1] + float(np.linalg.norm(layer[:, -1]))
            )
        return input_norms[:-1]


class LinearPerturbation(Perturbation):
    """The noise on each class margin is exactly Gaussian, whatever the number of features.

    That noise scales with |(x, 1)|, and so does the margin threshold of x: gamma is the one
    at the stated norm.
    """

    def __init__(self, network: Network, inputs: Floats, targets: Integers, norm: float) -> None:
        super().__init__(network, inputs, targets, norm)
        row_norms = self.noise_factor * np.hypot(compute_row_norms(inputs), 1)
        class_margins = self.class_margins / row_norms[:, None]
        self._scaled_margins = (
            class_margins - (_SAFETY_FACTOR - 1) * abs(class_margins) - self.rounding_norms[0]
        )
        order = np.argsort(class_margins.min(-1))
        stride = len(order) // _SEARCH_EXAMPLE_COUNT
        sampled_rows = order[stride // 2 :: stride + 1]
        self._sampled_margins = np.sort(self._scaled_margins[sampled_rows])[:, :_SEARCH_CLASS_COUNT]

    def bound_losses(
        self, gammas: Floats, sigma: float, is_approximate: bool = False
    ) -> tuple[Floats, Floats]:
        thresholds = gammas / (2 * self.noise_factor * math.hypot(self.norm, 1))
        class_margins = self._sampled_margins if is_approximate else self._scaled_margins
        violations = special.ndtr((thresholds[:, None, None] - class_margins) / sigma).sum(-1)
        margin_losses = np.minimum(violations, 1).mean(-1)
        detection_probabilities = special.ndtr((thresholds - self.rounding_norms[0]) / sigma)
        return _SAFETY_FACTOR * margin_losses, detection_probabilities / _SAFETY_FACTOR


class NetworkPerturbation(Perturbation):
    """With probability 1/2, no layer's noise has a spectral norm above its entry in `noise_norms`.

    The posterior is truncated to that event. It is symmetric, so it adds at most ln 2 to KL.
    """

    def bound_losses(
        self, gammas: Floats, sigma: float, is_approximate: bool = False
    ) -> tuple[Floats, Floats]:
        excess = math.sqrt(2 * math.log(2 * len(self.layers)))
        noise_norms = [sigma * (sum(map(math.sqrt, layer.shape)) + excess) for layer in self.layers]
        output_shift = sum(map(self._bound_output_shift, (noise_norms, self.rounding_norms)))
        shift = _SAFETY_FACTOR * self.noise_factor * output_shift
        margin_losses = (self.margins <= round_up(gammas / 2 + shift)[:, None]).mean(-1)
        return round_up(margin_losses), (shift < round_down(gammas / 2)).astype(np.float64)

    def _bound_output_shift(self, change_norms: list[float]) -> float:
        """How far the scores can move when each layer changes by at most this spectral norm."""
        shift = 0.0
        for input_norm, spectral_norm, change_norm in zip(
            self.input_norms, self.spectral_norms, change_norms, strict=True
        ):
            shift = spectral_norm * shift + change_norm * math.hypot(input_norm + shift, 1)
        return shift


def compute_row_norms(inputs: Floats) -> Floats:
    """Euclidean norms, for dense and SciPy sparse arrays."""
    row_norms: Floats = np.sqrt((inputs * inputs).sum(axis=1))
    return row_norms


def _compute_class_margins(scores: Floats, targets: Integers) -> Floats:
    """The true class's score minus that of each other class."""
    if scores.shape[1] == 1:
        scores = np.column_stack([np.zeros(len(scores)), scores])
    is_true_class = targets[:, None] == np.arange(scores.shape[1])
    class_margins: Floats = scores[is_true_class][:, None] - scores[~is_true_class].reshape(
        len(scores), -1
    )
    return class_margins
