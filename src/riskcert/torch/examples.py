"""Examples ready for a model, with a cache of a frozen backbone's outputs."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from riskcert.torch.data import Fetch
from riskcert.torch.distributed import track_progress
from riskcert.torch.inputs import (
    Inputs,
    build_input_transfer,
    choose_batch_size,
    count_rows,
    list_tensors,
    map_tensors,
    run_model,
    take_rows,
)
from riskcert.torch.state import isolate_numerics
from riskcert.torch.validation import PROBE_SIZE, is_close

_MAX_CACHE_BYTES = 2 << 30
_MAX_DEVICE_MEMORY_FRACTION = 1 / 8
_UPLOAD_BYTES = 1 << 24


class HeadPath(NamedTuple):
    """Locates a model's head: a submodule or, with `start`, a `Sequential` from that index on."""

    module_name: str
    start: int | None = None

    def extract(self, model: nn.Module) -> nn.Sequential:
        module: Any = model.get_submodule(self.module_name)
        return nn.Sequential(*([module] if self.start is None else list(module)[self.start :]))


@dataclass(frozen=True)
class Examples:
    """Lazily fetched inputs, and targets. With `head_paths`, the inputs are the head's.

    `fetch` takes indices on the CPU or on the device of `targets`.
    """

    fetch: Fetch
    targets: Tensor
    head_paths: tuple[HeadPath, ...] = ()

    def __len__(self) -> int:
        return len(self.targets)

    def select_rows(self, rows: Any) -> "Examples":
        """`rows` must be sorted and distinct."""
        if len(rows) == len(self):
            return self
        rows = torch.as_tensor(rows, device=self.targets.device)
        return replace(self, fetch=lambda some: self.fetch(rows[some]), targets=self.targets[rows])

    def extract_head(self, model: nn.Module) -> nn.Module:
        """The part of `model`, or of a copy of it, that takes these inputs."""
        for path in self.head_paths:
            model = path.extract(model)
        return model

    def fetch_probe(self, model: nn.Module, max_count: int = PROBE_SIZE) -> Inputs:
        """Evenly spaced inputs, on the model's device."""
        return build_input_transfer(model)(self.fetch(select_probe_rows(len(self), max_count)))

    def upload(self, device: torch.device) -> "Examples":
        """These examples in CUDA memory if they fit, so that a batch needs no transfer."""
        if device.type != "cuda" or self.targets.device == device or not len(self):
            return self
        first = self.fetch(torch.tensor([0]))
        row_bytes = max(1, sum(tensor.nbytes for tensor in list_tensors(first)))
        if row_bytes * len(self) > _MAX_DEVICE_MEMORY_FRACTION * torch.cuda.mem_get_info(device)[0]:
            return self
        inputs = map_tensors(
            lambda row: row.new_empty(len(self), *row.shape[1:], device=device), first
        )
        for rows in torch.split(torch.arange(len(self)), max(1, _UPLOAD_BYTES // row_bytes)):
            batch = take_rows(inputs, slice(int(rows[0]), int(rows[-1]) + 1))
            pairs = zip(list_tensors(batch), list_tensors(self.fetch(rows)), strict=True)
            for destination, source in pairs:
                destination.copy_(source)
        return replace(self, fetch=partial(take_rows, inputs), targets=self.targets.to(device))

    @isolate_numerics()
    @torch.no_grad()
    def cache_backbone(self, model: nn.Module, variable_names: Collection[str]) -> "Examples":
        """These examples after the layers that precede the parameters in `variable_names`.

        They are returned unchanged if the model cannot be shown to end in such a head, or if the
        cache would exceed `_MAX_CACHE_BYTES`.
        """
        module, probe = self.extract_head(model.eval()), self.fetch_probe(model)
        variable_ids = {id(model.get_parameter(name)) for name in variable_names}
        for path in _iterate_head_paths(module, variable_ids):
            compute_features = partial(_capture_head_input, module, path, variable_ids)
            features = compute_features(probe)
            if features is None or not _reproduces_outputs(
                path.extract(module), features, run_model(module, probe)
            ):
                continue
            if len(self) * features[0].nbytes > _MAX_CACHE_BYTES:
                break
            cache = self._fill_cache(module, compute_features, features)
            if cache is not None:
                return Examples(cache.__getitem__, self.targets, (*self.head_paths, path))
        return self

    def _fill_cache(
        self, module: nn.Module, compute_features: Callable[[Inputs], Tensor | None], like: Tensor
    ) -> Tensor | None:
        cache = like.new_empty(len(self), *like.shape[1:], device=self.targets.device)
        transfer = build_input_transfer(module)
        batch_size = choose_batch_size(module, self.fetch_probe(module, 1))
        with track_progress("Running the frozen layers", len(self)) as advance:
            for rows in torch.split(torch.arange(len(self)), batch_size):
                features = compute_features(transfer(self.fetch(rows)))
                if features is None or features.shape[1:] != like.shape[1:]:
                    return None
                cache[rows] = features.to(cache.device)
                advance(len(rows))
        return cache


def select_probe_rows(row_count: int, max_count: int = PROBE_SIZE) -> Tensor:
    return torch.linspace(0, row_count - 1, min(max_count, row_count), dtype=torch.float64).long()


def _iterate_head_paths(model: nn.Module, variable_ids: set[int]) -> Iterator[HeadPath]:
    """Every candidate head that holds all the parameters in `variable_ids`, smallest first."""

    def find_variables(module: nn.Module) -> set[int]:
        return variable_ids & set(map(id, module.parameters()))

    for name, module in reversed(list(model.named_modules())):
        if find_variables(module) != variable_ids or isinstance(module, torch.jit.ScriptModule):
            continue
        if type(module).forward is nn.Sequential.forward:
            layers: Any = module
            start = next((index for index, layer in enumerate(layers) if find_variables(layer)), 0)
            if start:
                yield HeadPath(name, start)
        if name and not (isinstance(model, nn.Sequential) and module is model[0]):
            yield HeadPath(name)


def _capture_head_input(
    model: nn.Module, path: HeadPath, variable_ids: set[int], inputs: Inputs
) -> Tensor | None:
    """The head's input, if this pass calls the head once and returns its output unchanged.

    The variable parameters are NaN for the pass, so features that depend on them are not finite.
    """
    head_inputs: list[Any] = []
    head_outputs: list[Any] = []

    def record_input(_: nn.Module, args: Any, kwargs: Any) -> None:
        head_inputs.append(None if kwargs else map_tensors(Tensor.clone, args))

    def record_output(_: nn.Module, args: Any, outputs: Any) -> None:
        head_outputs.append((outputs, getattr(outputs, "_version", None)))

    nan_weights = {
        name: torch.full_like(weight, torch.nan)
        for name, weight in model.named_parameters()
        if id(weight) in variable_ids
    }
    try:
        with (
            path.extract(model)[0].register_forward_pre_hook(record_input, with_kwargs=True),
            model.get_submodule(path.module_name).register_forward_hook(record_output),
        ):
            outputs = run_model(model, inputs, nan_weights)
    except (RuntimeError, ValueError, IndexError, AssertionError):
        return None
    if len(head_inputs) != 1 or len(head_outputs) != 1:
        return None
    if not _is_head_output(outputs, *head_outputs[0]):
        return None
    if len(list_tensors(head_inputs[0])) != 1 or len(head_inputs[0]) != 1:
        return None
    features = head_inputs[0][0]
    is_batch = isinstance(features, Tensor) and features.shape[:1] == (count_rows(inputs),)
    return features if is_batch and features.isfinite().all() else None


def _is_head_output(outputs: Tensor, head_output: Any, version: int | None) -> bool:
    """Whether `outputs` is `head_output` itself or a squeezed view of it, and is unmodified."""
    if not isinstance(head_output, Tensor) or head_output._version != version:
        return False
    return outputs is head_output or (
        outputs.data_ptr() == head_output.data_ptr()
        and outputs.shape == head_output.shape[:1] == (head_output.numel(),)
        and outputs.is_contiguous()
    )


def _reproduces_outputs(head: nn.Module, features: Tensor, outputs: Tensor) -> bool:
    rows = [len(features) - 1, 0]
    actual = run_model(head, take_rows(features, rows))
    return is_close(actual.reshape(2, -1), outputs[rows].reshape(2, -1), outputs)
