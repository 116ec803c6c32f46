"""The networks of the learnt priors, and their training loop."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.records.images import Images


def build_perceptron(*widths: int, dropout: float = 0.0) -> nn.Sequential:
    layers: list[nn.Module] = [nn.Flatten()]
    for pair in pairwise((784, *widths)):
        layers += [nn.Dropout(dropout), nn.Linear(*pair), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


class ConvolutionalBackbone(nn.Module):
    """Six batch-norm convolutions. With `mirror`, it predicts from an image and its reflection."""

    def __init__(self, width: int, mirror: bool) -> None:
        super().__init__()

        def build_block(
            inputs: int, outputs: int, size: int = 3, stride: int = 1, padding: int = 1
        ):
            convolution = nn.Conv2d(inputs, outputs, size, stride, padding, bias=False)
            return convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)

        self.mirror = mirror
        self.layers = nn.Sequential(
            *build_block(1, width, 4, 2),
            *build_block(width, width),
            nn.MaxPool2d(2),
            *build_block(width, 2 * width),
            *build_block(2 * width, 2 * width),
            nn.MaxPool2d(3, 2),
            *build_block(2 * width, 3 * width),
            *build_block(3 * width, 4 * width, padding=0),
            nn.Flatten(),
        ).to(memory_format=torch.channels_last)

    def forward(self, x: Tensor) -> Tensor:
        if self.mirror and not self.training:
            return (self.layers(x) + self.layers(x.flip(3))) / 2
        return self.layers(x)


def build_cnn(width: int, mirror: bool = False) -> nn.Sequential:
    return nn.Sequential(ConvolutionalBackbone(width, mirror), nn.Linear(4 * width, 10))


@dataclass(frozen=True)
class PriorTrainer:
    """Orthogonalised momentum (Muon) for the hidden matrices and Adam for the rest, in bfloat16."""

    epochs: int
    learning_rate: float
    weight_decay: float
    batch_size: int = 256
    label_smoothing: float = 0.1
    augment: Callable[[Tensor], Tensor] = torch.clone

    def train(self, model: nn.Sequential, images: Images) -> None:
        hidden = [weight for weight in model[:-1].parameters() if weight.ndim > 1]
        others = [weight for weight in model.parameters() if all(weight is not h for h in hidden)]
        adam = torch.optim.Adam(others, fused=True)
        momenta = [torch.zeros_like(weight) for weight in hidden]
        batches = math.ceil(len(images.y) / self.batch_size)
        for epoch in range(self.epochs):
            order = torch.randperm(len(images.y), device=images.y.device)
            for step, rows in enumerate(order.tensor_split(batches)):
                fraction = (epoch + (step + 0.5) / batches) / self.epochs
                rate_factor = min(fraction / 0.03, 1 - fraction)
                x = self.augment(images.x[rows])
                with torch.autocast(x.device.type, torch.bfloat16):
                    scores = model(x).float()
                model.zero_grad()
                loss = functional.cross_entropy(
                    scores, images.y[rows], label_smoothing=self.label_smoothing
                )
                loss.backward()
                adam.param_groups[0]["lr"] = 0.003 * rate_factor
                adam.step()
                for weight, momentum in zip(hidden, momenta, strict=True):
                    direction = weight.grad.lerp_(momentum.lerp_(weight.grad, 0.1), 0.9)
                    weight.data.mul_(1 - rate_factor * self.learning_rate * self.weight_decay)
                    weight.data.sub_(
                        _orthogonalize(direction), alpha=rate_factor * self.learning_rate
                    )


def _orthogonalize(gradient: Tensor) -> Tensor:
    """Newton-Schulz steps that bring every singular value near 1."""
    matrix = gradient.flatten(1)
    matrix = (matrix / (matrix.norm() + 1e-12)).bfloat16()
    for _ in range(4):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=3.4445)
    return matrix.view(gradient.shape)
