"""Counting outcomes: exactly for a deterministic model, by Monte Carlo for a posterior."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from riskcert.bounds.radii import SAMPLING_SHARE, compute_held_out_radius, compute_loss_radius
from riskcert.numerics.arrays import Floats, Integers
from riskcert.numerics.inverse import kl_inverse, solve_nested_inverse
from riskcert.sampling.seeds import SeedStream
from riskcert.torch import distributed
from riskcert.torch.examples import Examples
from riskcert.torch.inputs import (
    Inputs,
    build_input_transfer,
    choose_batch_size,
    list_tensors,
    run_model,
    take_rows,
)
from riskcert.torch.loss import get_objective_delta
from riskcert.torch.posterior import Posterior
from riskcert.torch.sampling import Sampler
from riskcert.torch.state import isolate_numerics, seed_torch
from riskcert.torch.tasks import Task

_PILOT_DRAW_COUNT = 8192
_PILOT_BATCH_COUNT = 32  # a batch may share one draw of the weights
_MIN_DRAW_COUNT = 1000

Batches = Iterator[tuple[Tensor, Tensor]]
"""Row indices, and the outputs for those rows."""


@isolate_numerics()
@torch.no_grad()
def count_outcomes(head: nn.Module, task: Task, examples: Examples) -> Floats:
    """The flat counts of a deterministic `head`, which takes the inputs of `examples`."""
    return _accumulate_counts(_run_once_per_row(head, examples), task, examples)


@isolate_numerics()
@torch.no_grad()
def assign_outcomes(head: nn.Module, tasks: Sequence[Task], examples: Examples) -> Integers:
    """The outcome of every example, with one row for each of `tasks`, from a single pass."""
    outcomes = np.zeros((len(tasks), len(examples)), np.int64)
    for rows, outputs in _run_once_per_row(head, examples):
        targets = examples.targets[rows]
        outcomes[:, rows.cpu().numpy()] = [task.assign_outcomes(outputs, targets) for task in tasks]
    return distributed.reduce_sum(torch.from_numpy(outcomes)).numpy()


@isolate_numerics()
@torch.no_grad()
def count_draws(
    posterior: Posterior, task: Task, examples: Examples, draw_count: int, stream: SeedStream
) -> Floats:
    """The flat counts of independent draws of an example, with replacement, and fresh weights.

    Counts do not depend on the order of the draws. So each example's multiplicity is sampled
    first, and each example is fetched at most once.
    """
    probabilities = np.full(len(examples), 1 / len(examples))
    repeats = stream.branch("examples").create_generator().multinomial(draw_count, probabilities)
    noise_stream = stream.branch("weights", distributed.get_rank())
    sampler = Sampler(posterior, examples.fetch_probe(posterior.model), noise_stream)
    batches = _run_batches(sampler, posterior.model, examples, repeats, sampler.batch_size)
    return _accumulate_counts(batches, task, examples)


@torch.no_grad()
def estimate_frequencies(
    posterior: Posterior, task: Task, examples: Examples, stream: SeedStream
) -> Floats:
    """A fast estimate of the posterior's level frequencies. No certificate may rest on it."""
    model = posterior.model
    repeats = np.full(len(examples), math.ceil(_PILOT_DRAW_COUNT / len(examples)))
    with seed_torch(stream.branch("weights", distributed.get_rank()), posterior.device):
        max_size = choose_batch_size(model, examples.fetch_probe(model, 1))
        batch_size = min(int(repeats.sum()) // _PILOT_BATCH_COUNT, max_size)
        batches = _run_batches(posterior, model, examples, repeats, batch_size)
        return task.compute_frequencies(_accumulate_counts(batches, task, examples))


def choose_draw_count(slack: float, task: Task, frequencies: Floats, kl: float, m: int) -> int:
    """The number of draws at which Monte Carlo adds about `slack` to the bound."""
    delta, levels = get_objective_delta(task.spec), task.levels
    radius = compute_loss_radius(kl, m, delta * (1 - SAMPLING_SHARE))
    exact = kl_inverse(frequencies, radius, levels)

    def compute_excess(draw_count: int) -> float:
        sampling = compute_held_out_radius(draw_count, len(levels), delta * SAMPLING_SHARE).value
        return float(solve_nested_inverse(frequencies, sampling, radius, levels).value - exact)

    draw_count = _MIN_DRAW_COUNT
    # The excess falls no faster than about 1 / draw_count, so this does not overshoot.
    while (ratio := compute_excess(draw_count) / slack) > 1:
        draw_count = math.ceil(draw_count * max(1.05, ratio))
    return draw_count


def _accumulate_counts(batches: Batches, task: Task, examples: Examples) -> Floats:
    counts = np.zeros(len(task.level_indices))
    for rows, outputs in batches:
        task.add_counts(counts, outputs, examples.targets[rows])
    return distributed.reduce_sum(torch.from_numpy(counts)).numpy()


def _run_once_per_row(head: nn.Module, examples: Examples) -> Batches:
    batch_size = choose_batch_size(head, examples.fetch_probe(head, 1))
    repeats = np.ones(len(examples), np.int64)
    return _run_batches(partial(run_model, head), head, examples, repeats, batch_size)


def _run_batches(
    forward: Callable[[Inputs], Tensor],
    module: nn.Module,
    examples: Examples,
    repeats: Integers,
    batch_size: int,
) -> Batches:
    """Run `forward` `repeats[row]` times on each row of this rank's shard."""
    transfer = build_input_transfer(module)
    shard = distributed.shard_rows(torch.from_numpy(np.flatnonzero(repeats)))
    total = int(repeats[shard.numpy()].sum())
    with distributed.track_progress("Counting outcomes", total) as advance:
        for rows in torch.split(shard, batch_size) if len(shard) else ():
            ends = torch.from_numpy(repeats[rows.numpy()].cumsum())
            draw_count, rows = int(ends[-1]), rows.to(examples.targets.device)
            inputs = transfer(examples.fetch(rows))
            if draw_count == len(rows):
                yield rows, forward(inputs)
                advance(draw_count)
                continue
            ends = ends.to(list_tensors(inputs)[0].device)
            for start in range(0, draw_count, batch_size):
                draws = torch.arange(start, min(start + batch_size, draw_count), device=ends.device)
                indices = torch.searchsorted(ends, draws, right=True)
                yield rows[indices.to(rows.device)], forward(take_rows(inputs, indices))
                advance(len(indices))
