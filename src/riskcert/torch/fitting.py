"""Train a model and certify it on the same data."""

import hashlib
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import Dataset

from riskcert.assumptions import Assumption
from riskcert.errors import InputError, format_value
from riskcert.numerics.arrays import Integers
from riskcert.numerics.checks import validate_integer
from riskcert.output import PathLike
from riskcert.sampling.seeds import DEFAULT_SEED, SeedStream
from riskcert.sampling.split import Split, UnitPermutation
from riskcert.tables.units import encode_units
from riskcert.torch import distributed
from riskcert.torch.candidate import Candidate, CandidateResult, Problem
from riskcert.torch.checkpoint import CheckpointDirectory
from riskcert.torch.data import READ_BATCH_SIZE, Data, Fetch, Preprocess, hash_tensors
from riskcert.torch.evaluation import DEFAULT_SLACK, Evaluation, Result, SamplingConfig
from riskcert.torch.examples import Examples, select_probe_rows
from riskcert.torch.inputs import build_input_transfer, iterate_named_tensors, list_tensors
from riskcert.torch.readout import Decoded
from riskcert.torch.settings import Training
from riskcert.torch.state import isolate_numerics
from riskcert.torch.task_config import TaskConfig
from riskcert.torch.tasks import Classification, SurrogateLoss
from riskcert.torch.validation import find_output_activation_errors, raise_model_errors


@dataclass(frozen=True)
class FromPrior:
    """A model, types or costs that `choose(X, y)` selects from the prior's examples only.

    `X` has been through `preprocess`. With a `Dataset` it is a `Subset`.
    """

    choose: Callable[[Any, Any], Any]


@isolate_numerics(is_training=True)
def fit(
    model: nn.Module | Sequence[nn.Module] | FromPrior,
    data: Any,
    costs: Any = None,
    types: Any = None,
    prior_fraction: float = 0.5,
    pretrained: bool = False,
    stochastic: bool = False,
    delta: float = 0.05,
    seed: int | None = DEFAULT_SEED,
    *,
    labels: Iterable[object] | None = None,
    only: Iterable[str] | None = None,
    units: Any = None,
    assume_independent: bool = False,
    preprocess: Preprocess | None = None,
    training: Training | Sequence[Training] | None = None,
    held_out_candidate: bool = True,
    draws: int = 1,
    candidates: int | None = None,
    soft: bool = False,
    slack: float = DEFAULT_SLACK,
    decode: Callable[[Tensor], Any] | None = None,
    stand_in: SurrogateLoss | None = None,
    device: str | torch.device | None = None,
    checkpoint: PathLike | None = None,
) -> Result:
    """Split the data, learn a prior on one part, minimize the bound on the other, and certify.

    The result is the prior's mean or a draw from the posterior, whichever has the lower bound;
    `Result.kind` says which. The model is copied and, unless `pretrained`, reinitialized.

    Args:
        model: Any module with one output per label (or one in all, for two labels or regression).
            Given several, the best is kept.
        data: `(X, y)`, or a `Dataset` of `(input, target)` pairs.
        costs: The cost of each error; rows are true and columns predicted. Training minimizes it.
        types: Named groups of cells, `riskcert.Bands` or `riskcert.Types`.
        prior_fraction: The fraction of the examples that trains the prior. It may be 0.
        pretrained: Keeps the model's weights, and asserts that they never saw these examples.
        stochastic: Always certify the predictor that draws fresh weights for every prediction.
        delta: The probability that any number in the certificate is wrong.
        seed: Fix it before you look at any result. `None` takes one from the operating system.
        labels: Every label, in the order of the model's outputs. The default is sorted order.
        only: Spend all of delta on these queries, such as `["error"]`.
        units: Each row's patient, customer or other unit. Units are split whole.
        assume_independent: Skip the checks for dependent rows, and record that assertion.
        preprocess: Takes the prior's `(X, y)` and returns a function that transforms any `X`.
        training: Settings. Given several, each is tried with each model.
        held_out_candidate: Whether the prior's mean may be returned. If not, the posterior has
            the whole of delta.
        draws: Keep the best of this many draws from the posterior, which share its delta.
        candidates: How many models and settings share delta, if more are tried than in this call.
        soft: Certify and predict the softmax probabilities, not the most likely label.
        slack: Roughly how much Monte Carlo may add to the bound, as a fraction of the costs' range.
        decode: With your own `Types`, maps a batch of outputs to predictions.
        stand_in: With your own `Types`, maps outputs and targets to a surrogate loss per example.
        device: Where to train and predict. The default is the model's device.
        checkpoint: A directory. The same call resumes an interrupted run from it.
    """
    sampling = SamplingConfig(stochastic, slack, draws)
    trainings = _list_instances(Training() if training is None else training, Training, "training")
    device = _resolve_device(device, model)
    distributed.join_process_group(device)
    checkpoints = None if checkpoint is None else CheckpointDirectory(Path(checkpoint))
    seed = checkpoints.read_seed() if checkpoints and seed is None else seed
    stream = SeedStream(distributed.broadcast_integer(SeedStream.from_seed(seed).entropy))

    dataset = Data.read(data)
    units = None if units is None else encode_units(units)
    permutation = UnitPermutation.draw(len(dataset), units, stream.branch("split"))
    split = permutation.split_at(prior_fraction)
    if not len(split.prior) and any(settings.train_prior for settings in trainings):
        raise InputError("train_prior needs examples for the prior, but prior_fraction is 0.")
    transform = None if preprocess is None else dataset.fit_transform(preprocess, split.prior)
    fetch = dataset.build_fetch(transform)
    model, types, costs = (
        value.choose(*dataset.select_pair(split.prior, transform))
        if isinstance(value, FromPrior)
        else value
        for value in (model, types, costs)
    )

    probe = fetch(probe_rows := select_probe_rows(len(dataset)))
    pairs = product(_list_instances(model, nn.Module, "model"), trainings)
    prepared = [
        Candidate.prepare(*pair, bool(pretrained), probe, device, stream.branch("candidate", index))
        for index, pair in enumerate(pairs)
    ]
    candidates = len(prepared) if candidates is None else candidates
    config = TaskConfig(
        costs=costs,
        types=types,
        labels=labels,
        only=only,
        delta=delta,
        candidates=validate_integer(candidates, "candidates", len(prepared)),
        soft=soft,
        decode=decode,
        stand_in=stand_in,
    )
    outputs = prepared[0].probe_outputs
    task, targets, assumptions = config.build_task(dataset.y, outputs, split.prior, not pretrained)
    for candidate in prepared:
        task.validate_outputs(candidate.probe_outputs.cpu(), targets[probe_rows])
        inputs = build_input_transfer(candidate.model)(probe)
        raise_model_errors(find_output_activation_errors(candidate.model, inputs, task.readout))
    is_classification = isinstance(task, Classification)
    assumptions += dataset.check_independence(fetch, is_classification, units, assume_independent)

    has_informative_prior = bool(len(split.prior) or pretrained)
    problem = Problem(
        task,
        Examples(fetch, targets),
        split,
        permutation.sample_one_row_per_unit(split.certifying, stream.branch("split")),
        None if units is None else permutation.ranks,
        partial(_get_prior_inputs, dataset, fetch, split.prior),
        sampling,
        bool(held_out_candidate) and has_informative_prior and not stochastic,
    )
    index, (best, prior_mean) = _run_candidates(prepared, problem, checkpoints, stream)
    prior_assumptions = _list_assumptions(prepared[index], problem, prior_mean)
    assumptions_of_best = _list_assumptions(prepared[index], problem, best)
    if problem.has_held_out_candidate:
        assumptions_of_best += (Assumption(f"selected-{best.kind}"),)
    return best.build_result(
        dataset,
        transform,
        (*assumptions, *assumptions_of_best),
        prior_certificate=prior_mean.attach_provenance(
            (*assumptions, *prior_assumptions, Assumption("separate-prior-certificate"))
        ),
        split=Split(split.prior, problem.get_counted_rows(best)),
        seed=stream.entropy,
        candidate=index,
    )


def _run_candidates(
    candidates: list[Candidate],
    problem: Problem,
    checkpoints: CheckpointDirectory | None,
    stream: SeedStream,
) -> tuple[int, CandidateResult]:
    """The index and the result of the candidate with the lowest bound."""
    if checkpoints or distributed.get_world_size() > 1:
        identity = _hash_run(candidates, problem)
        distributed.require_equal_hashes(identity)
        if checkpoints:
            checkpoints.register_run(stream.entropy, identity)
    results = (
        candidate.run(problem, checkpoints.path / f"candidate{index}" if checkpoints else None)
        for index, candidate in enumerate(candidates)
    )
    if len(candidates) == 1:
        return 0, next(results)
    return min(enumerate(results), key=lambda pair: pair[1].best.compute_score())


def _list_assumptions(
    candidate: Candidate, problem: Problem, evaluation: Evaluation
) -> tuple[Assumption, ...]:
    keys = ["asserted-pretrained-weights" if candidate.pretrained else "reinitialized-weights"]
    keys.append("unfitted-inputs")
    if candidate.training.train_prior:
        keys.append("custom-prior-training")
    if problem.unit_codes is not None and evaluation.units is None:
        keys.append("one-random-row-per-unit")
    return tuple(map(Assumption, keys))


def _get_prior_inputs(dataset: Data, fetch: Fetch, rows: Integers) -> Any:
    if isinstance(dataset.x, Dataset):
        return dataset.select_pair(rows)[0]
    return fetch(torch.from_numpy(rows))


def _list_instances(value: Any, expected_type: type, name: str) -> list[Any]:
    items = list(value) if isinstance(value, list | tuple) else [value]
    if not items or not all(isinstance(item, expected_type) for item in items):
        raise InputError(
            f"{name} must be a {expected_type.__name__} or a list of them, not "
            f"{format_value(value)}."
        )
    return items


def _resolve_device(device: str | torch.device | None, model: Any) -> torch.device:
    first = model[0] if isinstance(model, list | tuple) and model else model
    if device is None:
        weights = first.parameters() if isinstance(first, nn.Module) else ()
        return next((weight.device for weight in weights), torch.device("cpu"))
    try:
        if device == "cuda" and "LOCAL_RANK" in os.environ:
            device = f"cuda:{os.environ['LOCAL_RANK']}"
        return torch.empty(0, dtype=torch.float64, device=device).device
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise InputError(f"device={format_value(device)} cannot be used: {error}") from error


def _hash_run(candidates: list[Candidate], problem: Problem) -> str:
    """A hash of everything that training depends on, except the user's functions."""
    task, examples, split = problem.task, problem.examples, problem.split
    parts = ["" if isinstance(task.readout, Decoded) else repr(task.readout), repr(task.spec.delta)]
    for candidate in candidates:
        settings = vars(candidate.training).values()
        parts += ["function" if callable(value) else repr(value) for value in settings]
        parts.append(hash_tensors(tensor for _, tensor in iterate_named_tensors(candidate.model)))
    batches = map(examples.fetch, torch.split(torch.arange(len(examples)), READ_BATCH_SIZE))
    parts.append(hash_tensors(tensor for batch in batches for tensor in list_tensors(batch)))
    arrays = split.prior, problem.independent_rows, task.levels, task.level_indices
    parts.append(hash_tensors([examples.targets, *map(torch.tensor, arrays)]))
    return hashlib.sha256(repr(parts).encode()).hexdigest()
