"""Setting a posterior's prior scale and covariance axes from unlabelled inputs."""

from collections import defaultdict
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from riskcert.errors import InputError
from riskcert.sampling.seeds import DEFAULT_SEED, SeedStream
from riskcert.torch import distributed
from riskcert.torch.data import Fetch, build_fetch
from riskcert.torch.examples import select_probe_rows
from riskcert.torch.inputs import (
    build_input_transfer,
    choose_batch_size,
    list_tensors,
    require_finite,
    run_model,
    take_rows,
)
from riskcert.torch.posterior import Posterior
from riskcert.torch.state import isolate_numerics, seed_torch
from riskcert.torch.validation import compute_probe_outputs

_RELATIVE_OUTPUT_NOISE = 0.01
_CALIBRATION_ROW_COUNT = 256
_CALIBRATION_DRAW_COUNT = 8
_MAX_AXES_ROW_COUNT = 1 << 16
_MAX_AXES_DIMENSION = 4096


def calibrate_prior_scale(posterior: Posterior, X: Any, seed: int | None = DEFAULT_SEED) -> None:
    """Rescale the prior until its noise moves the outputs on `X` by 1% of their spread.

    `fit` does this after training the prior's mean. Call it before training the posterior. It
    changes the prior, so `X` must hold none of the certifying examples.
    """
    row_count, fetch = _read_inputs(posterior, X)
    if posterior.get_axes() or any(tensor.any() for tensor in posterior.list_variables()):
        raise InputError(
            "Call calibrate_prior_scale before set_principal_axes and before training. After "
            "either, the prior's scale would depend on the certifying examples."
        )
    calibrate_scale(posterior, fetch, row_count, SeedStream.from_seed(seed))


def set_principal_axes(posterior: Posterior, X: Any) -> None:
    """Correlate the weights of each random `nn.Linear`, along the principal axes of its inputs.

    The posterior can then be narrow in the few directions in which the inputs vary, and equal to
    the prior in the others, which lowers its KL. The prior is isotropic and does not change, so
    `X` may be the certifying examples. Call it before training, with `scale_per="weight"`.
    """
    row_count, fetch = _read_inputs(posterior, X)
    if posterior.scale_per != "weight":
        raise InputError("set_principal_axes needs a Posterior with scale_per='weight'.")
    fit_axes(posterior, fetch, row_count)


@isolate_numerics()
@torch.no_grad()
def calibrate_scale(posterior: Posterior, fetch: Fetch, row_count: int, stream: SeedStream) -> None:
    model, transfer = posterior.model, build_input_transfer(posterior.model)
    inputs = transfer(fetch(select_probe_rows(row_count, _CALIBRATION_ROW_COUNT)))
    inputs = take_rows(inputs, slice(max(2, choose_batch_size(model, inputs))))
    noiseless = require_finite(run_model(model, transfer(inputs))).double()
    posterior.base_scale *= _RELATIVE_OUTPUT_NOISE
    with seed_torch(stream, posterior.device):
        noisy = torch.stack([posterior(transfer(inputs)) for _ in range(_CALIBRATION_DRAW_COUNT)])
    expected = _RELATIVE_OUTPUT_NOISE * float(noiseless.var(0, correction=0).mean().sqrt())
    actual = float((require_finite(noisy) - noiseless).square().mean().sqrt())
    if expected and actual:
        posterior.base_scale *= min(max(expected / actual, 1e-3), 1 / _RELATIVE_OUTPUT_NOISE)
    distributed.broadcast_tensors([posterior.base_scale])


@isolate_numerics()
@torch.no_grad()
def fit_axes(posterior: Posterior, fetch: Fetch, row_count: int) -> None:
    model, transfer = posterior.model, build_input_transfer(posterior.model)
    second_moments: dict[str, Any] = defaultdict(float)

    def accumulate_moments(name: str, layer: nn.Module, args: Any, kwargs: Any) -> None:
        vectors = list_tensors((args, kwargs))[0].flatten(0, -2).double()
        second_moments[name] += vectors.T @ vectors

    rows = select_probe_rows(row_count, _MAX_AXES_ROW_COUNT)
    batch_size = choose_batch_size(model, transfer(fetch(rows[:1])))
    hooks = [
        layer.register_forward_pre_hook(partial(accumulate_moments, name), with_kwargs=True)
        for name, layer in _find_linear_layers(posterior).items()
    ]
    try:
        for batch in torch.split(rows, batch_size):
            run_model(model, transfer(fetch(batch)))
    finally:
        for hook in hooks:
            hook.remove()
    if not second_moments:
        raise InputError(
            "A correlated posterior needs a random nn.Linear weight with at most "
            f"{_MAX_AXES_DIMENSION:,} inputs, and the model calls none."
        )
    for name, moments in second_moments.items():
        axes: Tensor = torch.linalg.eigh(require_finite(moments).cpu()).eigenvectors
        distributed.broadcast_tensors([axes])
        posterior.set_axes(name, axes)


def _find_linear_layers(posterior: Posterior) -> dict[str, nn.Module]:
    """The layer of each random weight that can be rotated."""
    layers = {
        name: posterior.model.get_submodule(name.rpartition(".")[0]) for name in posterior.names
    }
    return {
        name: layer
        for name, layer in layers.items()
        if isinstance(layer, nn.Linear)
        and layer.weight is posterior.model.get_parameter(name)
        and layer.in_features <= _MAX_AXES_DIMENSION
    }


def _read_inputs(posterior: Posterior, X: Any) -> tuple[int, Fetch]:
    if not isinstance(posterior, Posterior):
        raise InputError("posterior must be a Posterior. Wrap your model: Posterior(model).")
    row_count, fetch = build_fetch(X)
    if row_count < 2:
        raise InputError(f"X needs at least 2 rows, but it has {row_count}.")
    probe = build_input_transfer(posterior.model)(fetch(select_probe_rows(row_count)))
    compute_probe_outputs(posterior.model, probe)
    return row_count, fetch
