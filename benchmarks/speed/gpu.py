"""Training and Monte Carlo on a CUDA device. Without one, it yields no rows."""

import statistics
import time
from collections.abc import Callable, Iterator
from itertools import pairwise

import torch
from networks import (
    BATCH_SIZE,
    ROW_COUNT,
    build_dense,
    build_epoch,
    certify_stochastic,
    make_examples,
)
from timing import Row, time_side_by_side
from torch import nn
from torch.nn.functional import cross_entropy

from riskcert.torch import BoundLoss, Posterior, Training, fit
from riskcert.torch.posterior_training import PosteriorObjective

FIT_EPOCHS = 6


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.body = nn.Sequential(
            *build_convolution(inputs, outputs, 3, stride),
            nn.ReLU(inplace=True),
            *build_convolution(outputs, outputs, 3, 1),
        )
        self.shortcut = nn.Sequential(*build_convolution(inputs, outputs, 1, 2) * (stride > 1))

    def forward(self, x):
        return (self.body(x) + self.shortcut(x)).relu_()


def build_convolution(inputs: int, outputs: int, size: int, stride: int) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return [convolution, nn.BatchNorm2d(outputs)]


def build_resnet18() -> nn.Module:
    """The variant for 32 x 32 images."""
    return nn.Sequential(
        *build_convolution(3, 64, 3, 1),
        nn.ReLU(inplace=True),
        *(ResidualBlock(*pair) for pair in pairwise((64, 64, 64, 128, 128, 256, 256, 512, 512))),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 10)),
    )


def time_fit_epoch(model: nn.Module, X, y, scale_per: str) -> float:
    """The median epoch inside `fit` while it learns the prior's scale."""
    schedule_phase, epoch_starts = PosteriorObjective.schedule_phase, {}

    def record_epoch_start(objective, fraction):
        epoch_starts.setdefault(int(fraction * FIT_EPOCHS), time.perf_counter())
        return schedule_phase(objective, fraction)

    training = Training(
        prior_epochs=0, epochs=FIT_EPOCHS, batch_size=BATCH_SIZE, scale_per=scale_per
    )
    data = torch.cat([X, X[:BATCH_SIZE] / 2]), torch.cat([y, y[:BATCH_SIZE]])
    PosteriorObjective.schedule_phase = record_epoch_start
    try:
        fit(model, data, prior_fraction=BATCH_SIZE / len(data[1]), training=training)
    finally:
        PosteriorObjective.schedule_phase = schedule_phase
    return statistics.median(epoch_starts[epoch + 1] - epoch_starts[epoch] for epoch in (1, 2, 3))


def time_epochs(name: str, build: Callable[[], nn.Module], shape: tuple[int, ...]) -> Iterator[Row]:
    X, y = torch.rand(ROW_COUNT, *shape).cuda(), torch.randint(10, (ROW_COUNT,)).cuda()
    posterior = Posterior(build().cuda())
    plain_seconds, loop_seconds = time_side_by_side(
        build_epoch(build().cuda(), cross_entropy, X, y),
        build_epoch(posterior, BoundLoss(posterior, ROW_COUNT), X, y),
        repeats=3,
    )
    baseline = "a plain eager epoch", plain_seconds
    for unit in ("layer", "weight"):
        seconds = time_fit_epoch(build().cuda(), X, y, unit)
        yield Row(f"CUDA, {name}: posterior epoch in `fit`, a scale per {unit}", seconds, *baseline)
    yield Row(f"CUDA, {name}: posterior epoch in an eager loop", loop_seconds, *baseline)


def time_monte_carlo() -> Row:
    model = build_dense()
    X, y = make_examples(model)
    thread_count = torch.get_num_threads()
    torch.set_num_threads(2)
    (cpu_seconds,) = time_side_by_side(lambda: certify_stochastic(model, X, y), repeats=1)
    model.cuda()
    draw_count = certify_stochastic(model, X, y)
    (seconds,) = time_side_by_side(lambda: certify_stochastic(model, X, y), repeats=3)
    torch.set_num_threads(thread_count)
    job = "CUDA, dense: certify the stochastic predictor"
    return Row(job, seconds, "two CPU threads", cpu_seconds, f"{draw_count:,} draws")


def generate_rows() -> Iterator[Row]:
    if not torch.cuda.is_available():
        return
    torch.manual_seed(0)
    yield time_monte_carlo()
    yield from time_epochs("dense", build_dense, (1, 28, 28))
    yield from time_epochs("ResNet-18", build_resnet18, (3, 32, 32))
