"""The certified predictor, and its file. docs/training.md specifies the layout."""

import copy
import hashlib
import threading
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Any, Literal

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from riskcert.errors import InputError, format_values
from riskcert.numerics.arrays import to_numpy
from riskcert.output import PathLike, write_atomically
from riskcert.sampling.seeds import SeedStream
from riskcert.torch.copying import copy_model
from riskcert.torch.data import Fetch, Transform, build_fetch, get_column_names, hash_tensors
from riskcert.torch.distributed import get_rank
from riskcert.torch.inputs import (
    Inputs,
    build_input_transfer,
    choose_batch_size,
    iterate_named_tensors,
    list_tensors,
    run_model,
)
from riskcert.torch.noise import NoiseKey
from riskcert.torch.posterior import Draw, Posterior
from riskcert.torch.readout import ClassScores, CostRule, Decoded, Readout, RegressionValue
from riskcert.torch.sampling import Sampler
from riskcert.torch.state import isolate_numerics
from riskcert.torch.storage import encode_tensors, read_tensors
from riskcert.torch.validation import compute_probe_outputs

PredictorKind = Literal["prior-mean", "single-draw", "stochastic"]

_FORMATS = (1, 2)
# Sampling swaps the parameters of `posterior.model`. A lock per predictor could not be pickled.
_SAMPLING_LOCK = threading.RLock()


@dataclass(frozen=True, eq=False, repr=False)
class Predictor:
    """The prior's mean, one `draw` from the posterior, or fresh weights for every prediction.

    `transform` is the fitted preprocessing, and `readout` maps outputs to predictions. `columns`
    lists the columns of a frame that the model received without preprocessing.
    """

    posterior: Posterior
    kind: PredictorKind
    draw: Draw | None
    readout: Readout
    transform: Transform | None = None
    columns: list[str] | None = None
    rule: CostRule | None = None

    @cached_property
    @isolate_numerics()
    def model(self) -> nn.Module | None:
        """The certified network, of the class that was passed in; `None` if it is stochastic.

        With a decision `rule`, a forward hook makes its outputs the negated expected costs.
        """
        if self.kind == "prior-mean":
            model = copy.deepcopy(self.posterior.model).eval()
            if self.rule:
                model.register_forward_hook(self.rule.rescore_forward, with_kwargs=True)
            return model
        return None if self.draw is None else self.posterior.build_model(self.draw)

    @property
    def kl(self) -> float:
        """KL(posterior || prior) plus the penalty for a learnt prior scale, rounded up."""
        return self.posterior.compute_certified_kl()

    @property
    def log_ratio(self) -> float | None:
        """ln dQ/dP at the single draw, plus the same penalty, rounded up."""
        return None if self.draw is None else self.posterior.compute_certified_log_ratio(self.draw)

    @isolate_numerics()
    def predict(self, X: Any, seed: int | None = None) -> NDArray[Any]:
        """The certified predictions. `seed` makes a stochastic predictor repeatable for this X."""
        return self.readout(self.compute_outputs(X, seed))

    @isolate_numerics()
    @torch.no_grad()
    def compute_outputs(self, X: Any, seed: int | None = None) -> Tensor:
        """The network's raw outputs, on the CPU."""
        if self.columns and get_column_names(X) not in (None, self.columns):
            raise InputError(
                f"X must have the columns {format_values(self.columns)}, in that order."
            )
        row_count, fetch = build_fetch(X, self.transform)
        if row_count == 0:
            raise InputError("X has no rows to predict.")
        stream = SeedStream.from_seed(seed)
        if self.model is not None:
            return self._run_batches(self.model.eval(), fetch, row_count, stream)
        with _SAMPLING_LOCK:
            return self._run_batches(self.posterior.model, fetch, row_count, stream)

    def _run_batches(
        self, model: nn.Module, fetch: Fetch, row_count: int, stream: SeedStream
    ) -> Tensor:
        transfer = build_input_transfer(model)
        probe = transfer(fetch(torch.tensor([0, row_count - 1])))
        compute_probe_outputs(model, probe)
        forward: Callable[[Inputs], Tensor]
        if self.kind == "stochastic":
            # Otherwise one seed for every request would be one fixed, uncertified model.
            stream = stream.branch("predict", int(hash_tensors(list_tensors(probe))[:8], 16))
            forward = sampler = Sampler(self.posterior, probe, stream)
            batch_size = sampler.batch_size
        else:
            forward, batch_size = partial(run_model, model), choose_batch_size(model, probe)
        batches = torch.split(torch.arange(row_count), batch_size)
        return torch.cat([forward(transfer(fetch(rows))).cpu() for rows in batches])

    def to_bytes(self) -> bytes:
        """The prior, the posterior and the draw, as safetensors."""
        posterior = self.posterior
        with _SAMPLING_LOCK:
            tensors = {f"prior/{name}": t for name, t in iterate_named_tensors(posterior.model)}
        for index, (name, pair) in enumerate(posterior.standardize_parameters().items()):
            tensors[f"base_scale/{name}"] = posterior.base_scale[index]
            tensors[f"shift/{name}"], tensors[f"log_scale/{name}"] = pair
            if self.draw is not None:
                tensors[f"draw/{name}"] = torch.from_numpy(self.draw.values[name])
        tensors |= {f"axes/{name}": axes for name, axes in posterior.get_axes().items()}
        if self.rule:
            tensors["rule/costs"] = self.rule.costs
        extensions = {
            "prior_mean": self.kind == "prior-mean",
            "noise": self.draw and self.draw.key and asdict(self.draw.key),
            "shared_grid_step": posterior.shares_grid_step,
            "correlated": bool(posterior.get_axes()),
            "temperature": self.rule and self.rule.temperature,
        }
        extensions = {key: value for key, value in extensions.items() if value}
        metadata = {
            # The lowest format that can hold the predictor, so a loaded file keeps its fingerprint.
            "format": 2 if extensions else 1,
            "grid_steps": posterior.grid_steps if posterior.learns_prior_scale else None,
            "readout": _encode_readout(self.readout),
            "columns": self.columns,
            "preprocessed": self.transform is not None,
        }
        return encode_tensors(tensors, metadata | extensions)

    @property
    def fingerprint(self) -> str:
        """The SHA-256 of the saved file, which the certificate records."""
        return hashlib.sha256(self.to_bytes()).hexdigest()

    def save(self, path: PathLike) -> None:
        """Write `to_bytes()`. Under torchrun, only rank 0 writes."""
        if get_rank() == 0:
            write_atomically(path, self.to_bytes())


@isolate_numerics()
def load(
    model: nn.Module,
    source: PathLike | bytes,
    *,
    transform: Transform | None = None,
    decode: Callable[[Tensor], Any] | None = None,
) -> Predictor:
    """The predictor in a saved file, given a `model` of the same architecture, which is copied.

    The predictor runs on the device of `model`. A file holds no code, so a fitted `transform` or
    a `decode` must be passed again.
    """
    tensors, metadata = read_tensors(source)
    if not isinstance(metadata, dict) or metadata.get("format") not in _FORMATS:
        raise InputError("This is not a model file that this version of riskcert can read.")
    try:
        readout = _decode_readout(metadata["readout"], decode)
        temperature = metadata.get("temperature")
        rule = CostRule(tensors["rule/costs"], temperature) if temperature else None
        if metadata["preprocessed"] and transform is None:
            raise InputError("This model was fitted with preprocess=. Pass its fitted transform=.")
        posterior = _decode_posterior(_decode_prior(model, tensors), tensors, metadata)
        kind: PredictorKind = "prior-mean" if metadata.get("prior_mean") else "stochastic"
        draw = None
        if any(key.startswith("draw/") for key in tensors):
            values = {
                name: to_numpy(tensors[f"draw/{name}"].view(shift.shape), name)
                for name, shift in zip(posterior.names, posterior.shift, strict=True)
            }
            key = NoiseKey(**metadata["noise"]) if "noise" in metadata else None
            kind, draw = "single-draw", Draw(values, key)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"The model file is damaged: {error!r}.") from error
    return Predictor(posterior, kind, draw, readout, transform, metadata.get("columns"), rule)


def _encode_readout(readout: Readout) -> dict[str, Any]:
    if isinstance(readout, ClassScores):
        return {"labels": readout.labels, "soft": readout.soft}
    return {"decode": bool(readout.decode)} if isinstance(readout, Decoded) else asdict(readout)


def _decode_readout(fields: dict[str, Any], decode: Callable[[Tensor], Any] | None) -> Readout:
    if "labels" in fields:
        return ClassScores(tuple(fields["labels"]), fields["soft"])
    if "decode" not in fields:
        return RegressionValue(**fields)
    if fields["decode"] and decode is None:
        raise InputError("This model was fitted with decode=. Pass the same function.")
    return Decoded(decode)


def _select_prefixed(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): t for key, t in tensors.items() if key.startswith(prefix)}


@torch.no_grad()
def _decode_prior(model: nn.Module, tensors: dict[str, Tensor]) -> nn.Module:
    prior = copy_model(model)
    state, saved = dict(iterate_named_tensors(prior)), _select_prefixed(tensors, "prior/")
    for name in state.keys() & saved.keys():
        if nn.parameter.is_lazy(state[name]):
            state[name].materialize(saved[name].shape)  # type: ignore[attr-defined]
    shapes = [{(name, t.shape) for name, t in side.items()} for side in (state, saved)]
    if mismatched := sorted({name for name, _ in shapes[0] ^ shapes[1]}):
        raise InputError(
            f"The model and the file differ in {format_values(mismatched)}. Build the model as it "
            "was built for training."
        )
    for name, tensor in state.items():
        tensor.data = saved[name].to(tensor.device, copy=True)
    return prior


@torch.no_grad()
def _decode_posterior(
    prior: nn.Module, tensors: dict[str, Tensor], metadata: dict[str, Any]
) -> Posterior:
    log_scales, grid_steps = _select_prefixed(tensors, "log_scale/"), metadata["grid_steps"]
    posterior = Posterior(
        prior,
        random=list(log_scales),
        scale_per="weight" if any(tensor.ndim for tensor in log_scales.values()) else "layer",
        learn_prior_scale=grid_steps is not None,
        shared_grid_step=metadata.get("shared_grid_step", False),
    )
    if grid_steps:  # a shared step has one position, which the first layer sets
        for position, layer in zip(posterior.grid_position, posterior.grid_steps, strict=False):
            position.fill_(grid_steps[layer])
    for index, name in enumerate(posterior.names):
        posterior.base_scale[index] = tensors[f"base_scale/{name}"]
        posterior.shift[index].copy_(tensors[f"shift/{name}"])
        posterior.log_scale[index].copy_(log_scales[name])
    for name, axes in _select_prefixed(tensors, "axes/").items():
        posterior.set_axes(name, axes)
    return posterior.requires_grad_(False)
