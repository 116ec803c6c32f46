"""One model with one choice of settings, from its initial weights to its evaluations."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from riskcert.numerics.arrays import Integers
from riskcert.sampling.seeds import SeedStream
from riskcert.sampling.split import Split
from riskcert.torch import distributed
from riskcert.torch.calibration import calibrate_scale, fit_axes
from riskcert.torch.copying import copy_model, find_external_tensor_errors
from riskcert.torch.counting import assign_outcomes
from riskcert.torch.data import hash_tensors
from riskcert.torch.evaluation import (
    Evaluation,
    SamplingConfig,
    evaluate_posterior,
    evaluate_prior_mean,
)
from riskcert.torch.examples import Examples
from riskcert.torch.initialization import reset_model
from riskcert.torch.inputs import (
    Inputs,
    build_input_transfer,
    iterate_named_tensors,
    map_tensors,
    take_rows,
)
from riskcert.torch.posterior import Posterior
from riskcert.torch.posterior_training import train_posterior
from riskcert.torch.prior import run_custom_training, train_prior
from riskcert.torch.random_names import select_random_names
from riskcert.torch.settings import Training
from riskcert.torch.state import seed_torch
from riskcert.torch.tasks import Task
from riskcert.torch.training_loop import TrainingLoop
from riskcert.torch.validation import (
    compute_probe_outputs,
    find_behavior_errors,
    raise_model_errors,
)

# In a larger model, a scale per weight adds more KL than it saves.
_MAX_PER_WEIGHT_COUNT = 1 << 16
_UNCALIBRATED_PRETRAINED_FACTOR = 1 / 16

# A share s costs ln(1 / s) nats: 2% of a held-out bound at worst, and little beside a KL.
_PRIOR_MEAN_SHARE, _OTHER_RULES_SHARE, _POSTERIOR_SHARE = 15 / 16, 1 / 32, 1 / 32


@dataclass(frozen=True, eq=False)
class Problem:
    """What every candidate shares.

    Attributes:
        split: All rows of whole units.
        independent_rows: One random row of each certifying unit, for the PAC-Bayes theorem.
        unit_codes: Each row's unit, or `None` if every row is its own.
        get_prior_inputs: Returns the `X` of `Training.train_prior`.
        has_held_out_candidate: Whether the prior's mean competes with the posterior.
    """

    task: Task
    examples: Examples
    split: Split
    independent_rows: Integers
    unit_codes: Integers | None
    get_prior_inputs: Callable[[], Any]
    sampling: SamplingConfig
    has_held_out_candidate: bool

    def get_counted_rows(self, evaluation: Evaluation) -> Integers:
        return self.independent_rows if evaluation.units is None else self.split.certifying


class CandidateResult(NamedTuple):
    """The best predictor, at its share of delta, and the prior's mean, at the whole of it."""

    best: Evaluation
    prior_mean: Evaluation


@dataclass(frozen=True, eq=False)
class Candidate:
    """`probe_outputs` is what a copy of `model` returned on the probe."""

    model: nn.Module
    training: Training
    pretrained: bool
    stream: SeedStream
    probe_outputs: Tensor

    @classmethod
    def prepare(
        cls,
        original: nn.Module,
        training: Training,
        pretrained: bool,
        probe: Inputs,
        device: torch.device,
        stream: SeedStream,
    ) -> "Candidate":
        """A validated copy of the user's model, with its initial weights, on `device`."""
        model = copy_model(original).cpu()
        select_random_names(model, training.random)
        if any(nn.parameter.is_lazy(tensor) for _, tensor in iterate_named_tensors(model)):
            zeros = build_input_transfer(model)(map_tensors(torch.zeros_like, probe))
            with seed_torch(stream.branch("lazy layers"), torch.device("cpu")):
                compute_probe_outputs(model, zeros)
        errors = [] if pretrained else reset_model(model, stream.branch("fresh weights"))
        model.to(device).eval().zero_grad()
        distributed.broadcast_tensors(tensor for _, tensor in iterate_named_tensors(model))
        probe = build_input_transfer(model)(probe)
        with seed_torch(stream.branch("validation"), device):
            # The probe includes certifying examples, so only copies of the model may run on it.
            replica = copy_model(model)
            external = find_external_tensor_errors(
                replica, probe, original, allow_frozen=pretrained
            )
            raise_model_errors(errors + (external or find_behavior_errors(model, probe)))
            trial = _build_posterior(model, training, is_data_free=False)
            raise_model_errors(_find_training_errors(trial, probe))
        return cls(model, training, pretrained, stream, compute_probe_outputs(trial.model, probe))

    def run(self, problem: Problem, checkpoint_prefix: Path | None) -> CandidateResult:
        """Train the prior and the posterior, and evaluate both."""
        training, task, split = self.training, problem.task, problem.split
        posterior, rule_tasks = self._learn_prior(problem, checkpoint_prefix)

        # The certifying examples are used from here on, so the prior must not change.
        prior_hash = _hash_prior(posterior)
        certifying = problem.examples.select_rows(split.certifying)
        cached = certifying.cache_backbone(posterior.model, posterior.names).upload(
            posterior.device
        )
        positions = np.searchsorted(split.certifying, problem.independent_rows)
        independent = cached.select_rows(positions)
        view = posterior.create_view(cached.extract_head(posterior.model))
        if training.correlated:
            fit_axes(view, independent.fetch, len(independent))
        loop = self._create_loop("posterior", independent, checkpoint_prefix)
        train_posterior(view, task, loop, training, is_data_free=not len(split.prior))
        uncached = certifying.select_rows(positions)
        best = evaluate_posterior(
            posterior, task, uncached, independent, problem.sampling, self.stream
        )
        if problem.unit_codes is None or task.is_soft:
            fixed = evaluate_prior_mean(posterior, rule_tasks, independent, None)
        else:
            unit_codes = problem.unit_codes[split.certifying]
            fixed = evaluate_prior_mean(posterior, rule_tasks, cached, unit_codes)
        if _hash_prior(posterior) != prior_hash:
            raise_model_errors(["It changed its weights or buffers on the certifying examples."])
        if problem.has_held_out_candidate:
            best = _select_predictor(best, *fixed)
        return CandidateResult(best, fixed[0])

    def _learn_prior(
        self, problem: Problem, checkpoint_prefix: Path | None
    ) -> tuple[Posterior, list[Task]]:
        """A posterior equal to the prior, and the prior mean's decision rules, preferred first."""
        model, training, task = self.model, self.training, problem.task
        examples = problem.examples.select_rows(problem.split.prior)
        rule_tasks = [task, *task.list_rule_variants()]
        if not len(examples):
            posterior = _build_posterior(model, training, is_data_free=True)
            if training.prior_scale is None and self.pretrained:
                posterior.base_scale *= _UNCALIBRATED_PRETRAINED_FACTOR
            return posterior, rule_tasks

        if training.train_prior:
            loop = self._create_loop("prior", examples, checkpoint_prefix)
            run_custom_training(training.train_prior, model, task, problem.get_prior_inputs(), loop)
            # A custom loop is usually not cost-sensitive, so on a tie a cost rule is preferred.
            rule_tasks = [*rule_tasks[1:], task]
        else:
            if training.augment is None:
                trainable = [name for name, w in model.named_parameters() if w.requires_grad]
                random_names = select_random_names(model, training.random)
                examples = examples.cache_backbone(model, [*trainable, *random_names])
            examples = examples.upload(next(model.parameters()).device)
            loop = self._create_loop("prior", examples, checkpoint_prefix)
            train_prior(model, task, loop, training, self.pretrained)

        posterior = _build_posterior(model, training, is_data_free=False)
        head = examples.extract_head(posterior.model)
        if training.prior_scale is None:
            stream = self.stream.branch("prior scale")
            calibrate_scale(posterior.create_view(head), examples.fetch, len(examples), stream)
        if len(rule_tasks) > 1:
            costs = task.levels[task.level_indices][assign_outcomes(head, rule_tasks, examples)]
            rule_tasks.insert(0, rule_tasks.pop(int(costs.sum(1).argmin())))
        return posterior, rule_tasks

    def _create_loop(self, stage: str, examples: Examples, prefix: Path | None) -> TrainingLoop:
        path = prefix and prefix.with_name(f"{prefix.name}-{stage}.safetensors")
        stream = self.stream.branch(stage)
        return TrainingLoop(stage, examples, self.training.batch_size, stream, path)


def _select_predictor(draw: Evaluation, prior_mean: Evaluation, *others: Evaluation) -> Evaluation:
    """The lowest bound, under a union bound whose shares are fixed in advance.

    The decision rule of `prior_mean` was chosen on the prior's examples; `others` has the rest.
    """
    options = [
        replace(prior_mean, delta_share=_PRIOR_MEAN_SHARE),
        replace(draw, delta_share=_POSTERIOR_SHARE),
    ]
    if others:
        costs = prior_mean.task.levels[prior_mean.task.level_indices]
        cheapest = min(others, key=lambda other: float(other.counts @ costs))
        share, count = _OTHER_RULES_SHARE, len(others)
        options.append(replace(cheapest, delta_share=share, alternative_count=count))
    return min(options, key=Evaluation.compute_score)


def _build_posterior(model: nn.Module, training: Training, is_data_free: bool) -> Posterior:
    weights = map(model.get_parameter, select_random_names(model, training.random))
    is_small = sum(weight.numel() for weight in weights) <= _MAX_PER_WEIGHT_COUNT
    is_per_weight = training.correlated or (is_data_free and is_small)
    return Posterior(
        model,
        training.prior_scale,
        random=training.random,
        scale_per=training.scale_per or ("weight" if is_per_weight else "layer"),
        learn_prior_scale=training.prior_scale is None,
        shared_grid_step=training.shared_grid_step,
    )


@torch.enable_grad()
def _find_training_errors(posterior: Posterior, probe: Inputs) -> list[str]:
    try:
        posterior(take_rows(probe, [0, -1])).sum().backward()
    except RuntimeError as error:
        return [
            f"It cannot be trained with sampled weights: {error}. Pass the plain module, not a "
            "scripted or parallel one, and let gradients reach the random parameters."
        ]
    return []


def _hash_prior(posterior: Posterior) -> str:
    tensors = [tensor for _, tensor in iterate_named_tensors(posterior.model)]
    return hash_tensors([*tensors, posterior.base_scale])
