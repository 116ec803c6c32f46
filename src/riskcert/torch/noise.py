"""Standard normal noise: reproducible for a single draw, and cheap for training."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from riskcert.numerics.arrays import Floats

NoiseSource = Callable[[Sequence[int], Tensor], Tensor]
"""Maps a shape and a tensor to noise of that shape, with the tensor's dtype and device."""

_TABLE_SIZE = 1 << 22
_MIN_TABLE_READ = 1 << 13


@dataclass(frozen=True)
class NoiseKey:
    """Identifies draw number `index` of `count`. It determines the draw's noise."""

    seed: int
    index: int = 0
    count: int = 1

    def generate_noise(self, name: str, shape: tuple[int, ...]) -> Floats:
        """Box-Muller on SHAKE-128, so that a checker gets the same noise from any library."""
        message = f"{self.seed}/{self.index}/{name}".encode()
        words = np.frombuffer(hashlib.shake_128(message).digest(16 * math.prod(shape)), "<u8")
        uniform = ((words >> 12) + 0.5) * 2.0**-52
        noise: Floats = np.sqrt(-2 * np.log(uniform[::2])) * np.cos(2 * np.pi * uniform[1::2])
        return noise.reshape(shape)


def sample_exact_noise(generator: torch.Generator, shape: Sequence[int], like: Tensor) -> Tensor:
    return torch.randn(shape, generator=generator, dtype=like.dtype, device=like.device)


def sample_training_noise(shape: Sequence[int], like: Tensor) -> Tensor:
    """On the CPU, a random window of a fixed table, since `randn` is serial and slow there.

    Windows may overlap, so this is never used for a count or a prediction.
    """
    size = math.prod(shape)
    if not like.is_cpu or size < _MIN_TABLE_READ:
        return torch.randn(shape, dtype=like.dtype, device=like.device)
    length = min(size, _TABLE_SIZE // 2)
    starts = torch.randint(_TABLE_SIZE - length, (math.ceil(size / length),)).tolist()
    windows = [_create_table(like.dtype)[start : start + length] for start in starts]
    return (windows[0] if len(windows) == 1 else torch.cat(windows)[:size]).view(shape)


@cache
@torch.inference_mode(False)
def _create_table(dtype: torch.dtype) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.randn(_TABLE_SIZE, generator=generator, device="cpu").to(dtype)
