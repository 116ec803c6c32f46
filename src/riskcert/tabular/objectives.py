"""What the blend and its decision rule minimise: an estimate of the certified cost.

These estimates only steer training on the prior's rows. No certified number depends on them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from riskcert.error_types import Bands
from riskcert.error_types.labels import Label
from riskcert.numerics.arrays import Floats, Integers
from riskcert.tabular.ensemble import ClassRule, DecisionRule, ValueRule
from riskcert.tabular.features import compute_centre_and_spread

_MAX_STANDARD_SCORE = 8.0  # a typing error in the target must not dominate the squared error


class Blend(NamedTuple):
    """Fitted on out-of-fold scores, where `mean` and `variance` describe the cost of its rule.

    `smooth_loss` is a less noisy measure of the same quality, for learning curves.
    """

    weights: Floats
    bias: Floats
    rule: DecisionRule
    mean: float
    variance: float
    smooth_loss: float


@dataclass(frozen=True)
class BoundEstimate:
    """The normal approximation of an upper bound at `delta` on a cost in [0, 1]."""

    delta: float

    @property
    def quantile(self) -> float:
        return -NormalDist().inv_cdf(self.delta)

    def evaluate(self, mean: float, variance: float, example_count: float) -> float:
        skew_term = (self.quantile**2 + 2) / 3 / example_count
        return float(mean + self.quantile * (variance / example_count) ** 0.5 + skew_term)


@dataclass(frozen=True, eq=False)
class ClassObjective:
    """Costs over `labels`, for a prior whose rows show the classes at `class_indices`.

    `costs` is None for the error. `frequencies` are the real class shares, if they are declared.
    """

    labels: tuple[Label, ...]
    class_indices: Integers
    costs: Floats | None
    frequencies: Floats | None

    @property
    def score_count(self) -> int:
        return len(self.class_indices)

    def encode_targets(self, targets: Integers) -> Integers:
        return np.searchsorted(self.class_indices, targets)

    def fit_blend(
        self, scores: Sequence[Floats], targets: Integers, weights: Floats, slack_rate: float
    ) -> Blend:
        """`slack_rate` is what the bound adds to the mean per standard deviation of the cost."""
        classes, weights = self.encode_targets(targets), weights / weights.mean()
        mixture, bias = _fit_softmax(np.array(scores), classes, weights)
        blended = np.tensordot(mixture, scores, 1) + bias
        residuals = special.softmax(blended, axis=1)
        residuals[np.arange(len(classes)), classes] -= 1
        brier_score = float(np.average(np.square(residuals).sum(axis=1), weights=weights))
        if self.costs is None and self.frequencies is None:
            rule = ClassRule(tuple(self.labels[index] for index in self.class_indices))
            moments = _compute_moments(rule.select_indices(blended) != classes, weights)
            return Blend(mixture, bias, rule, *moments, brier_score)

        costs = 1 - np.eye(len(self.labels)) if self.costs is None else self.costs
        costs = _rescale_costs(costs)[self.class_indices]
        if self.frequencies is not None:
            shares = (np.bincount(classes, weights, self.score_count) + 0.5) / len(classes)
            costs = _rescale_costs(costs * (self.frequencies[self.class_indices] / shares)[:, None])
        adjusted = costs
        for _ in range(2):
            rule = ClassRule(self.labels, adjusted.tolist())
            mean, variance = _compute_moments(costs[classes, rule.select_indices(blended)], weights)
            # The bound's gradient in the cell probabilities: it also charges for variance.
            curvature = min(0.5, slack_rate / (2 * variance**0.5 + 1e-9))
            adjusted = costs + curvature * np.square(costs - mean)
        return Blend(mixture, bias, rule, mean, variance, brier_score)


def _fit_softmax(scores: Floats, classes: Integers, weights: Floats) -> tuple[Floats, Floats]:
    """Non-negative weights and class biases of least log loss: this blends and calibrates."""
    model_count, row_count, class_count = scores.shape
    scores = scores - scores.mean(axis=2, keepdims=True)
    # Scores come in different units, so the penalty pulls towards equal shares of their spread.
    spreads = np.sqrt(np.square(scores).mean(axis=(1, 2))) + 1e-6
    scores = scores / spreads[:, None, None]
    one_hot = classes[:, None] == np.arange(class_count)

    def compute_loss(parameters: Floats) -> tuple[float, Floats]:
        mixture, bias = parameters[:model_count], parameters[model_count:]
        logs = special.log_softmax(np.tensordot(mixture, scores, 1) + bias, axis=1)
        residuals = (np.exp(logs) - one_hot) * weights[:, None]
        excess = mixture - mixture.mean()
        penalty = 10 * excess @ excess + 0.05 * mixture @ mixture + 2 * bias @ bias
        gradient = np.r_[
            np.tensordot(scores, residuals, 2) + 20 * excess + 0.1 * mixture,
            residuals.sum(axis=0) + 4 * bias,
        ]
        return (penalty - weights @ logs[one_hot]) / row_count, gradient / row_count

    start = np.r_[spreads / model_count, np.zeros(class_count)]
    bounds = [(0.0, np.inf)] * model_count + [(-np.inf, np.inf)] * class_count
    best = optimize.minimize(compute_loss, start, jac=True, method="L-BFGS-B", bounds=bounds).x
    return best[:model_count] / spreads, best[model_count:]


@dataclass(frozen=True, eq=False)
class BandObjective:
    """A cost for each band of regression error. `rule` maps scores back to the target's scale."""

    bands: Bands
    costs: Floats
    rule: ValueRule
    score_count = 1

    def encode_targets(self, targets: Floats) -> Floats:
        values = _compress_values(targets, self.rule.log_scale)
        with np.errstate(over="ignore"):
            scores = (values - self.rule.centre) / self.rule.spread
        return np.clip(scores, -_MAX_STANDARD_SCORE, _MAX_STANDARD_SCORE)

    def fit_blend(
        self, scores: Sequence[Floats], targets: Floats, weights: Floats, slack_rate: float
    ) -> Blend:
        """Least squares, refined for the cost of the bands with their edges smoothed."""
        design, encoded = np.column_stack(scores), self.encode_targets(targets)
        costs, roots = _rescale_costs(self.costs), np.sqrt(weights)
        start = np.r_[optimize.nnls(design * roots[:, None], encoded * roots)[0], 0.0]

        def predict_values(parameters: Floats) -> Floats:
            return self.rule.decode_scores((design @ parameters[:-1] + parameters[-1])[:, None])

        def compute_errors(parameters: Floats) -> Floats:
            with np.errstate(all="ignore"):
                errors = predict_values(parameters) - targets
                errors = errors / targets if self.bands.measure == "relative" else errors
            return np.nan_to_num(errors if self.bands.measure == "signed" else abs(errors))

        typical_error = float(np.median(abs(compute_errors(start)))) or 1.0
        edges = np.array(self.bands.edges)
        bandwidths = 0.25 * np.maximum(abs(edges), typical_error)

        def compute_loss(parameters: Floats) -> float:
            with np.errstate(over="ignore"):
                exceedances = special.expit(
                    (compute_errors(parameters)[:, None] - edges) / bandwidths
                )
            loss = costs[0] + np.average(exceedances @ np.diff(costs), weights=weights)
            return float(loss + 5 * np.square(parameters - start).sum() / len(targets))

        bounds = [(0.0, 2.0)] * len(scores) + [(-3.0, 3.0)]
        best = optimize.minimize(
            compute_loss, start, method="L-BFGS-B", bounds=bounds, options={"maxiter": 25}
        )
        moments = _compute_moments(
            costs[self.bands.assign(targets, predict_values(best.x))], weights
        )
        return Blend(best.x[:-1], best.x[-1:], self.rule, *moments, float(best.fun))


def list_value_rules(targets: Floats) -> list[ValueRule]:
    """Scales on which to learn the target: its own and, if it is skewed, its logarithm."""
    rules = [ValueRule(*compute_centre_and_spread(targets))]
    low, middle, high = np.quantile(targets, [0.02, 0.5, 0.98], method="nearest")
    if targets.min() >= 0 and high - middle > 1.5 * (middle - low):
        log_scale = float(np.quantile(targets[targets > 0], 0.05, method="nearest"))
        logs = _compress_values(targets, log_scale)
        rules.append(ValueRule(*compute_centre_and_spread(logs), log_scale))
    return rules


def _compress_values(values: Floats, log_scale: float | None) -> Floats:
    with np.errstate(over="ignore"):
        return values if log_scale is None else np.arcsinh(np.nan_to_num(values / log_scale))


def _rescale_costs(costs: Floats) -> Floats:
    return (costs - costs.min()) / (np.ptp(costs) or 1.0)  # type: ignore[no-any-return]


def _compute_moments(losses: NDArray[Any], weights: Floats) -> tuple[float, float]:
    mean = float(np.average(losses, weights=weights))
    return mean, float(np.average(np.square(losses - mean), weights=weights))


Objective = ClassObjective | BandObjective
