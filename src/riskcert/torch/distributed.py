"""Collective operations between torchrun's processes. In a single process, each is a no-op."""

import atexit
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager

import torch
import torch.distributed as dist
from torch import Tensor

from riskcert import progress
from riskcert.errors import InputError


def join_process_group(device: torch.device) -> None:
    """Under torchrun, initialize the process group unless the caller already has."""
    if dist.is_available() and dist.is_torchelastic_launched() and not dist.is_initialized():
        if device.type == "cuda" and device.index is not None:
            torch.cuda.set_device(device)
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
        atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())


def get_world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def get_rank() -> int:
    return dist.get_rank() if get_world_size() > 1 else 0


def shard_rows(rows: Tensor) -> Tensor:
    """This rank's shard of `rows`. Shards are disjoint and never padded."""
    return rows[get_rank() :: get_world_size()]


def reduce_sum(tensor: Tensor) -> Tensor:
    if get_world_size() == 1:
        return tensor
    total = _copy_to_backend(tensor)
    dist.all_reduce(total)
    return total.to(tensor.device)


def broadcast_integer(value: int) -> int:
    """Rank 0's `value`."""
    return int(reduce_sum(torch.tensor(value if get_rank() == 0 else 0)))


@torch.no_grad()
def broadcast_tensors(tensors: Iterable[Tensor]) -> None:
    """Overwrite `tensors` with rank 0's."""
    for tensor in tensors if get_world_size() > 1 else ():
        received = _copy_to_backend(tensor)
        dist.broadcast(received, 0)
        tensor.copy_(received)


def require_equal_hashes(sha256: str) -> None:
    """Raise on every rank unless all ranks have the same `sha256`."""
    prefix = int(sha256[:15], 16)
    if reduce_sum(torch.tensor(int(broadcast_integer(prefix) != prefix))):
        raise InputError("Every process must be given the same data and settings, unsharded.")


def track_progress(description: str, total: int) -> AbstractContextManager[Callable[[float], None]]:
    """A progress bar on rank 0 only."""
    return progress.track_progress(description, total, enabled=get_rank() == 0)


def _copy_to_backend(tensor: Tensor) -> Tensor:
    device = "cuda" if dist.get_backend() == "nccl" else "cpu"
    return tensor.detach().to(device, copy=True).contiguous()
