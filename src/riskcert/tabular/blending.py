"""Cross-validating the learners on the prior's rows, and blending them."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from joblib import Parallel, cpu_count, delayed
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import ThreadpoolController

from riskcert.numerics.arrays import Floats
from riskcert.tabular import learners
from riskcert.tabular.boosting import list_boosters
from riskcert.tabular.ensemble import Ensemble
from riskcert.tabular.learners import Candidate, Learner, TrainingSample
from riskcert.tabular.objectives import Blend, ClassObjective, Objective
from riskcert.tabular.prior import Prior

Result = TypeVar("Result")

_MIN_THREADED_ROWS = 200
_LEARNERS = (learners.validate_forest, learners.validate_kernel, learners.validate_linear)
_PROBES: tuple[Learner, ...] = (
    partial(learners.validate_forest, max_fold_trees=10),
    partial(learners.validate_linear, penalties=(3.0,)),
)


def fit_ensemble(prior: Prior, inputs: Floats, advance: Callable[[float], None]) -> Ensemble:
    """The blend of all the learners. `advance` is given shares of the work that add up to 1."""
    objective, *others = prior.list_objectives()
    if others:
        objective, _ = select_objective(prior, inputs)
    if _is_constant(objective):
        rule = _blend_constant(prior, objective).rule
        return Ensemble((), np.zeros(0), np.zeros(1), rule)
    sample = prior.build_sample(inputs, objective)
    validations = [partial(learner, sample) for learner in (*list_boosters(sample), *_LEARNERS)]
    candidates = _run_tasks(validations, len(sample), lambda share: advance(0.65 * share))
    blend = _blend_candidates(prior, sample, objective, candidates)
    used = np.flatnonzero(blend.weights > 0)
    fits = [candidates[index].fit for index in used]
    components = _run_tasks(fits, len(sample), lambda share: advance(0.35 * share))
    return Ensemble(tuple(components), blend.weights[used], blend.bias, blend.rule)


def select_objective(prior: Prior, inputs: Floats) -> tuple[Objective, Blend]:
    """The objective under which quick learners do best, with their blend."""
    probed = [(each, probe_objective(prior, inputs, each)) for each in prior.list_objectives()]
    return min(probed, key=lambda pair: pair[1].mean)


def probe_objective(prior: Prior, inputs: Floats, objective: Objective, share: float = 1) -> Blend:
    """The blend of quick learners, each trained on `share` of its folds' units."""
    if _is_constant(objective):
        return _blend_constant(prior, objective)
    sample = prior.build_sample(inputs, objective)
    sample = replace(sample, max_training_rank=share * prior.unit_count, validation_size=900)
    candidates = _run_tasks([partial(probe, sample) for probe in _PROBES], len(sample))
    return _blend_candidates(prior, sample, objective, candidates)


def _is_constant(objective: Objective) -> bool:
    return isinstance(objective, ClassObjective) and objective.score_count == 1


def _blend_constant(prior: Prior, objective: Objective) -> Blend:
    scores = [np.zeros((len(prior.targets), 1))]
    return objective.fit_blend(scores, prior.targets, prior.weights, prior.slack_rate)


def _blend_candidates(
    prior: Prior, sample: TrainingSample, objective: Objective, candidates: Sequence[Candidate]
) -> Blend:
    rows, scores = sample.validation_rows, [candidate.scores for candidate in candidates]
    return objective.fit_blend(scores, prior.targets[rows], sample.weights[rows], prior.slack_rate)


def _run_tasks(
    tasks: Sequence[Callable[[], Result]],
    row_count: int,
    advance: Callable[[float], Any] = lambda share: None,
) -> list[Result]:
    """Run the tasks in parallel, each with one BLAS thread, so the core count changes no result."""

    def run_task(task: Callable[[], Result]) -> Result:
        with config_context(assume_finite=True, skip_parameter_validation=True):
            result = task()
        advance(1 / len(tasks))
        return result

    thread_count = cpu_count() if row_count >= _MIN_THREADED_ROWS else 1
    # Rough fits are enough to blend, and many classes with few rows each are no mistake.
    with warnings.catch_warnings(), _THREAD_POOLS.limit(limits=1, user_api="blas"):
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        parallel = Parallel(thread_count, backend="threading", batch_size=1)
        return list(parallel(delayed(run_task)(task) for task in tasks))


_THREAD_POOLS = ThreadpoolController()
