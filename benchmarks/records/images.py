"""Reading, splitting and augmenting 28 x 28 images."""

import gzip
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_TUNING_FRACTION = 5 / 12  # 25,000 of 60,000
_TUNING_SEED = 20_000


class Images(NamedTuple):
    """Pixels in [0, 1], of shape (n, 1, 28, 28), or their features; and labels."""

    x: Tensor
    y: Tensor

    def select_rows(self, rows) -> "Images":
        return Images(self.x[rows], self.y[rows])

    @torch.no_grad()
    def transform(self, function: Callable[[Tensor], Tensor]) -> "Images":
        return Images(torch.cat([function(x) for x in self.x.split(100)]), self.y)


def read_images(directory: Path, part: str) -> Images:
    def read_idx(name: str, header_size: int) -> Tensor:
        content = gzip.decompress((directory / f"{part}-{name}-ubyte.gz").read_bytes())
        return torch.tensor(np.frombuffer(content, np.uint8, offset=header_size))

    pixels = read_idx("images-idx3", 16).view(-1, 1, 28, 28) / 255
    return Images(pixels, read_idx("labels-idx1", 8).long())


def split_tuning_images(images: Images, tune: bool) -> tuple[Images, Images]:
    """The fixed tuning images and the rest or, with `tune`, 4/5 and 1/5 of the tuning images."""
    order = np.random.default_rng(_TUNING_SEED).permutation(len(images.y))
    tuning, rest = np.split(order, [round(_TUNING_FRACTION * len(order))])
    first, second = np.split(tuning, [len(tuning) * 4 // 5]) if tune else (tuning, rest)
    return images.select_rows(first), images.select_rows(second)


@dataclass(frozen=True)
class RandomAffine:
    """`shift` is in pixels, and `strain` bounds each entry of the linear part minus identity."""

    shift: float
    strain: float

    def __call__(self, x: Tensor) -> Tensor:
        maps = x.new_empty(len(x), 2, 3).uniform_(-1, 1)
        maps[..., :2] = torch.eye(2, device=x.device) + self.strain * maps[..., :2]
        maps[..., 2] *= self.shift / 14
        grid = functional.affine_grid(maps, list(x.shape), align_corners=False)
        return functional.grid_sample(x, grid, align_corners=False)


@dataclass(frozen=True)
class FlipShiftErase:
    """Flips, shifts by whole pixels and erases a square. No interpolation blurs a texture."""

    shift: int
    erase_size: int

    def __call__(self, x: Tensor) -> Tensor:
        count = len(x)
        crops = functional.pad(x[:, 0], [self.shift] * 4).unfold(1, 28, 1).unfold(2, 28, 1)
        with torch.device(x.device):
            x = crops[torch.arange(count), *torch.randint(2 * self.shift + 1, (2, count))]
            x = torch.where(torch.rand(count, 1, 1) < 0.5, x, x.flip(2))
            distances = (torch.arange(28) - 28 * torch.rand(2, count, 1)).abs()
        rows, columns = distances < self.erase_size / 2
        return x.masked_fill(rows[:, :, None] & columns[:, None], 0)[:, None]
