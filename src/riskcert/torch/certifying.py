"""Certifying a posterior that the user trained."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor

from riskcert.assumptions import Assumption
from riskcert.errors import InputError, format_value
from riskcert.sampling.seeds import DEFAULT_SEED, SeedStream
from riskcert.sampling.split import Split, UnitPermutation
from riskcert.tables.units import encode_units
from riskcert.torch import distributed
from riskcert.torch.copying import copy_model, find_external_tensor_errors
from riskcert.torch.data import Data
from riskcert.torch.evaluation import DEFAULT_SLACK, Result, SamplingConfig, evaluate_posterior
from riskcert.torch.examples import Examples, select_probe_rows
from riskcert.torch.inputs import build_input_transfer, iterate_named_tensors
from riskcert.torch.posterior import Posterior
from riskcert.torch.state import isolate_numerics, seed_torch
from riskcert.torch.task_config import TaskConfig
from riskcert.torch.tasks import Classification, SurrogateLoss
from riskcert.torch.validation import (
    compute_probe_outputs,
    find_behavior_errors,
    find_output_activation_errors,
    raise_model_errors,
)


@isolate_numerics()
def certify(
    posterior: Posterior,
    data: Any,
    costs: Any = None,
    types: Any = None,
    stochastic: bool = False,
    delta: float = 0.05,
    seed: int | None = DEFAULT_SEED,
    *,
    labels: Iterable[object] | None = None,
    only: Iterable[str] | None = None,
    units: Any = None,
    assume_independent: bool = False,
    soft: bool = False,
    slack: float = DEFAULT_SLACK,
    draws: int = 1,
    candidates: int = 1,
    decode: Callable[[Tensor], Any] | None = None,
    stand_in: SurrogateLoss | None = None,
) -> Result:
    """Certify a posterior that you trained yourself, on `data` that its prior never saw.

    The arguments are those of `fit`. Calling this again and keeping the better result is model
    selection: pass the total number of calls as `candidates`. With `units`, one random row of each
    unit is counted.
    """
    if not isinstance(posterior, Posterior):
        raise InputError(
            f"certify needs a Posterior, not {format_value(posterior)}. To train a model use fit; "
            "for a trained one, pass its predictions to riskcert.certify."
        )
    if any(weight.requires_grad for weight in posterior.model.parameters()):
        raise InputError(
            "posterior.model was unfrozen, so training may have changed the prior. Build a new "
            "Posterior, and choose what it learns with random=."
        )
    sampling = SamplingConfig(stochastic, slack, draws)
    distributed.join_process_group(posterior.device)
    stream = SeedStream(distributed.broadcast_integer(SeedStream.from_seed(seed).entropy))
    original, posterior = posterior.model, copy.deepcopy(posterior)
    model = posterior.model
    distributed.broadcast_tensors(tensor for _, tensor in iterate_named_tensors(posterior))
    dataset = Data.read(data)
    units = None if units is None else encode_units(units)
    permutation = UnitPermutation.draw(len(dataset), units, stream.branch("split"))
    split, fetch = permutation.split_at(0), dataset.build_fetch()
    rows = permutation.sample_one_row_per_unit(split.certifying, stream.branch("split"))
    probe = build_input_transfer(model)(fetch(select_probe_rows(len(dataset))))
    with seed_torch(stream.branch("validation"), posterior.device):
        errors = find_external_tensor_errors(copy_model(model), probe, original, allow_frozen=True)
        raise_model_errors(errors or find_behavior_errors(model, probe))
    config = TaskConfig(
        costs=costs,
        types=types,
        labels=labels,
        only=only,
        delta=delta,
        candidates=candidates,
        soft=soft,
        decode=decode,
        stand_in=stand_in,
    )
    outputs = compute_probe_outputs(model, probe)
    task, targets, assumptions = config.build_task(dataset.y, outputs, split.prior, rescale=False)
    raise_model_errors(find_output_activation_errors(model, probe, task.readout))
    is_classification = isinstance(task, Classification)
    assumptions += dataset.check_independence(fetch, is_classification, units, assume_independent)
    assumptions += (Assumption("asserted-prior"),)
    if units is not None:
        assumptions += (Assumption("one-random-row-per-unit"),)

    examples = Examples(fetch, targets).select_rows(rows)
    cached = examples.cache_backbone(model, posterior.names).upload(posterior.device)
    evaluation = evaluate_posterior(posterior, task, examples, cached, sampling, stream)
    return evaluation.build_result(
        dataset, None, assumptions, split=Split(split.prior, rows), seed=stream.entropy
    )
