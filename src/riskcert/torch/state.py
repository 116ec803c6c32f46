"""Isolation from torch's global state: generators, autocast, inference mode and TF32."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

import torch

from riskcert.sampling.seeds import SeedStream

_AUTOCAST_DEVICE_TYPES = ("cpu", "cuda", "mps", "xpu")


def create_generator(stream: SeedStream, device: torch.device) -> torch.Generator:
    return torch.Generator(device).manual_seed(_derive_seed(stream))


@contextmanager
def seed_torch(stream: SeedStream, device: torch.device) -> Iterator[None]:
    """Seed torch's default generators from `stream`, and restore their state on exit."""
    seed = _derive_seed(stream)
    cuda_devices = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(cuda_devices):
        torch.default_generator.manual_seed(seed)
        if cuda_devices:
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        elif device.type != "cpu":
            torch.get_device_module(device).manual_seed(seed)
        yield


def _derive_seed(stream: SeedStream) -> int:
    return int(stream.branch("torch").create_generator().integers(2**63))


@contextmanager
def isolate_numerics(*, is_training: bool = False) -> Iterator[None]:
    """Compute in the tensors' own precision, whatever the caller has enabled.

    With `is_training`, cuDNN may use TF32, which is torch's default. Outputs that are counted or
    returned to the user are never computed that way.
    """
    with ExitStack() as stack:
        if torch.is_inference_mode_enabled():
            stack.enter_context(torch.inference_mode(False))
        for device_type in _AUTOCAST_DEVICE_TYPES:
            if torch.is_autocast_enabled(device_type):
                stack.enter_context(torch.autocast(device_type, enabled=False))
        stack.enter_context(_PRECISION_OVERRIDE.apply(cudnn_tf32=is_training))
        yield


class _Precision(NamedTuple):
    """Torch's float32 settings. `backends` has the per-operation ones of torch 2.9 and later."""

    matmul: str
    cudnn_tf32: bool
    backends: tuple[str, ...]


class _PrecisionOverride:
    """The settings are process-wide, so overlapping calls from any threads share one override."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._requests: list[bool] = []
        self._saved: _Precision | None = None

    @contextmanager
    def apply(self, cudnn_tf32: bool) -> Iterator[None]:
        with self._lock:
            self._saved = self._saved or _read_precision()
            self._requests.append(cudnn_tf32)
            self._update_settings()
        try:
            yield
        finally:
            with self._lock:
                self._requests.remove(cudnn_tf32)
                self._update_settings()

    def _update_settings(self) -> None:
        assert self._saved is not None
        if not self._requests:
            _write_precision(self._saved)
            self._saved = None
            return
        cudnn_tf32 = all(self._requests)
        cudnn = "tf32" if cudnn_tf32 else "ieee"
        _write_precision(_Precision("highest", cudnn_tf32, (cudnn, cudnn, *["ieee"] * 4)))


_PRECISION_OVERRIDE = _PrecisionOverride()


def _list_backends() -> list[Any]:
    backends: Any = torch.backends
    if not hasattr(backends, "fp32_precision"):
        return []
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    return [cudnn.conv, cudnn.rnn, backends.cuda.matmul, mkldnn.matmul, mkldnn.conv, mkldnn.rnn]


def _read_precision() -> _Precision:
    # The older getters raise once a per-operation setting contradicts them.
    matmul, cudnn_tf32 = "highest", True
    with suppress(RuntimeError):
        matmul = torch.get_float32_matmul_precision()
    with suppress(RuntimeError):
        cudnn_tf32 = torch.backends.cudnn.allow_tf32
    return _Precision(matmul, cudnn_tf32, tuple(each.fp32_precision for each in _list_backends()))


def _write_precision(precision: _Precision) -> None:
    torch.set_float32_matmul_precision(precision.matmul)
    torch.backends.cudnn.allow_tf32 = precision.cudnn_tf32
    for backend, value in zip(_list_backends(), precision.backends, strict=False):
        backend.fp32_precision = "none"  # inherits the global setting, where that gives `value`
        if backend.fp32_precision != value:
            backend.fp32_precision = value
