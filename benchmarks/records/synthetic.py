"""Images made from random numbers alone. They have no labels and no templates."""

import torch
from torch import Tensor
from torch.nn import functional

_PIXELS = torch.arange(28) - 13.5
_KNOTS, _POINTS = 7, 56


def generate_curves(count: int) -> Tensor:
    """Random curves, each about 20 pixels across and centred."""
    knots = torch.rand(count, 2, 1, _KNOTS)
    curve = functional.interpolate(knots, (1, 2 * _POINTS), mode="bicubic", align_corners=True)
    # Only the start of a curve is drawn, so that some are simple and some are not.
    positions = (0.2 + 0.8 * torch.rand(count, 1, 1)) * torch.linspace(0, 2 * _POINTS - 1, _POINTS)
    curve = curve[:, :, 0].gather(2, positions.long().expand(-1, 2, -1))
    curve = (torch.eye(2) + 0.2 * torch.randn(count, 2, 2)) @ curve
    extent = (curve.amax(2) - curve.amin(2)).amax(1)[:, None, None]
    curve = (curve - curve.mean(2, keepdim=True)) * 17.5 / extent + 0.5 * torch.randn(count, 2, 1)
    stroke_width = 0.6 + 0.7 * torch.rand(count, 1, 1)
    distances = (curve[..., 1:, None] - _PIXELS) / stroke_width[..., None]
    vertical, horizontal = (-distances.square().clamp(max=40) / 2).exp().unbind(1)
    rate_factor = curve.diff(dim=2).norm(dim=1, keepdim=True) / stroke_width
    return ((vertical.mT * rate_factor) @ horizontal - 0.4).clamp(0, 1)[:, None]


def _generate_smooth_noise(count: int, rows: int, columns: int) -> Tensor:
    return functional.interpolate(torch.randn(count, 1, rows, columns), (28, 28), mode="bicubic")


def generate_shapes(count: int) -> Tensor:
    """Shaded, speckled shapes on black, half of them symmetric."""

    def sample_per_image(low: float, high: float) -> Tensor:
        return low + (high - low) * torch.rand(count, 1, 1, 1)

    height, width = _PIXELS[:, None] / sample_per_image(6, 18), _PIXELS / sample_per_image(6, 18)
    field = 1 - height**4 - width**4 + 0.5 * _generate_smooth_noise(count, 4, 5)
    shade = (
        1
        + sample_per_image(0, 0.3) * _generate_smooth_noise(count, 4, 4)
        + sample_per_image(0, 0.3) * _generate_smooth_noise(count, 10, 14)
    )
    x = (6 * field).clamp(0, 1) * shade
    x = torch.where((sample_per_image(0, 1) < 0.5) & (_PIXELS > 0), x.flip(3), x)
    return (
        x * sample_per_image(0.3, 0.9) * (1 + sample_per_image(0, 0.2) * torch.randn_like(x))
    ).clamp(0, 1)
