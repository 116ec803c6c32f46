"""Hand-built features. Their parameters are fitted on unlabelled synthetic images only."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.functional import normalize

Extractor = Callable[[Tensor], Tensor]

_ORIENTATION_COUNT = 8


@dataclass(frozen=True)
class FeatureConfig:
    """Pooled gradients and pooled patterns of gradients, in the synthetic images' principal axes.

    Attributes:
        generate_images: Returns the given number of synthetic images.
        contrast: Pixels are raised to this power first.
        gradient_weight: The weight of the gradient features relative to the pattern features.
        pattern_count: The number of k-means centroids.
        pooling: The width of the patterns' pooling, in units of two pixels.
        dimension: The number of principal axes kept.
        whitening: From 0, which keeps each axis's spread, to 1, which makes them all equal. An
            isotropic prior on the result is a correlated prior on the pooled responses.
    """

    generate_images: Callable[[int], Tensor]
    contrast: float
    gradient_weight: float
    pattern_count: int
    pooling: float
    dimension: int
    whitening: float

    def build_extractor(self, image_count: int) -> Extractor:
        images = self.generate_images(image_count)
        match_patterns = _fit_patterns(
            _compute_oriented_gradients(images[: image_count // 12] ** self.contrast),
            self.pattern_count,
        )

        def compute_pooled(x: Tensor) -> Tensor:
            edges = _compute_oriented_gradients(x**self.contrast)
            first = normalize(_pool(edges, 7, 2.0).pow(0.35).flatten(1))
            second = normalize(_pool(match_patterns(edges), 5, self.pooling).sqrt().flatten(1))
            return torch.cat([self.gradient_weight * first, second], 1)

        sample = torch.cat([compute_pooled(x) for x in images.split(100)])
        centre = sample.mean(0)
        _, singular_values, axes = torch.svd_lowrank(sample - centre, self.dimension + 20)
        projection = (axes / singular_values**self.whitening)[:, : self.dimension]
        return lambda x: normalize((compute_pooled(x) - centre) @ projection)


def _compute_oriented_gradients(x: Tensor) -> Tensor:
    """The gradient magnitude at each pixel, in soft orientation bins."""
    x = functional.pad(x, [1] * 4)
    dx, dy = x[..., 1:-1, 2:] - x[..., 1:-1, :-2], x[..., 2:, 1:-1] - x[..., :-2, 1:-1]
    magnitude = (dx**2 + dy**2 + 1e-8).sqrt()
    angles = torch.arange(_ORIENTATION_COUNT)[:, None, None] * 2 * math.pi / _ORIENTATION_COUNT
    return (
        (dx * angles.cos() + dy * angles.sin()) / magnitude
    ).relu().square().square() * magnitude


def _pool(maps: Tensor, cells: int, width: float) -> Tensor:
    """Gaussian-weighted sums on a square grid."""
    side = maps.shape[-1]
    centres = (torch.arange(cells) + 0.5) * side / cells - 0.5
    distances = (centres[:, None] - torch.arange(side)) / width
    weights = (-distances.square().clamp(max=40) / 2).exp()
    return weights @ maps @ weights.T


def _fit_patterns(edges: Tensor, count: int) -> Extractor:
    """Spherical k-means on whitened patches. Returns the centroids' response maps."""

    def extract_patches(edges: Tensor) -> Tensor:
        return functional.unfold(_pool(edges, 14, 1.0).sqrt(), 3, dilation=2, padding=2).mT

    sample = extract_patches(edges).flatten(0, 1)
    norms = sample.norm(dim=1)
    sample = normalize(sample[norms > 0.7 * norms.median()])
    centre = sample.mean(0)
    variances, axes = torch.linalg.eigh(sample.T.cov())
    whiten = axes / (variances + variances.mean()).sqrt()
    sample = normalize((sample - centre) @ whiten)[torch.randperm(len(sample))[:20_000]]
    means = sample[:count]
    for _ in range(6):
        means = normalize((0.01 * means).index_add(0, (sample @ means.T).argmax(1), sample))

    def match_patterns(edges: Tensor) -> Tensor:
        patches = extract_patches(edges)
        whitened = normalize((normalize(patches, dim=2) - centre) @ whiten, dim=2)
        responses = (means @ whitened.mT).relu_().square_().mul_(patches.norm(dim=2)[:, None])
        return responses.unflatten(2, (14, 14))

    return match_patterns
