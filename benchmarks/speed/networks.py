"""Training and certifying networks on 30,000 image-sized inputs, on the CPU."""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise

import torch
from timing import Row, time_side_by_side
from torch import nn
from torch.nn.functional import cross_entropy

import riskcert as rc
from riskcert.torch import BoundLoss, Posterior, certify

ROW_COUNT, BATCH_SIZE, CUSTOMARY_PASSES = 30_000, 250, 150_000
DELTA, SAMPLING_DELTA = 0.025, 0.01
EPOCH_PARTS = 10  # one part is timed, since a short run is less likely to be interrupted


def build_dense() -> nn.Module:
    layers = [nn.Linear(*sizes) for sizes in pairwise((784, 600, 600, 600, 10))]
    return nn.Sequential(nn.Flatten(), *(m for layer in layers for m in (layer, nn.ReLU())))[:-1]


def build_small_cnn() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 8, 5, stride=2), nn.ReLU(), nn.Conv2d(8, 16, 5, stride=2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(256, 10)),
    )


@torch.no_grad()
def make_examples(model: nn.Module):
    """Random images with the model's own labels, 2% of them changed, for an error like MNIST's."""
    X = torch.rand(ROW_COUNT, 1, 28, 28)
    y = model(X).argmax(1)
    return X, torch.where(torch.rand(ROW_COUNT) < 0.02, (y + 1) % 10, y)


def certify_stochastic(model: nn.Module, X, y) -> int:
    """Certify with the Monte Carlo slack of the customary protocol, and return the draw count."""
    sampled = rc.kl_inverse([0.98, 0.02], math.log(2 / SAMPLING_DELTA) / CUSTOMARY_PASSES, [0, 1])
    bounds = [rc.bounds.maurer(risk, 0, ROW_COUNT, DELTA) for risk in (sampled, 0.02)]
    certificate = certify(
        Posterior(model, 1e-6),
        (X, y),
        stochastic=True,
        slack=bounds[0] - bounds[1],
        labels=range(10),
        only=["error"],
        delta=DELTA + SAMPLING_DELTA,
    ).certificate
    certificate.error()
    return certificate.evidence.source.draws


def time_monte_carlo(name: str, model: nn.Module) -> Row:
    X, y = make_examples(model)
    draw_counts = []

    @torch.no_grad()
    def run_whole_pass():
        return sum((model(batch).argmax(1) != 0).sum() for batch in X.split(1000))

    seconds, pass_seconds = time_side_by_side(
        lambda: draw_counts.append(certify_stochastic(model, X, y)), run_whole_pass, repeats=1
    )
    note = f"{draw_counts[-1]:,} draws; one pass timed"
    job = f"Certify a stochastic {name}"
    return Row(job, seconds, "150,000 whole passes", pass_seconds * CUSTOMARY_PASSES, note)


def build_epoch(module: nn.Module, loss, X, y) -> Callable[[], None]:
    weights = [weight for weight in module.parameters() if weight.requires_grad]
    optimizer = torch.optim.Adam(weights, 1e-4, fused=True)

    def run_epoch():
        for inputs, targets in zip(X.split(BATCH_SIZE), y.split(BATCH_SIZE), strict=True):
            optimizer.zero_grad()
            loss(module(inputs), targets).backward()
            optimizer.step()
        if X.is_cuda:
            torch.cuda.synchronize()

    return run_epoch


def time_epochs() -> Iterator[Row]:
    row_count = ROW_COUNT // EPOCH_PARTS
    X, y = torch.rand(row_count, 1, 28, 28), torch.randint(10, (row_count,))
    posteriors = {unit: Posterior(build_dense(), scale_per=unit) for unit in ("layer", "weight")}
    plain_seconds, *seconds = time_side_by_side(
        build_epoch(build_dense(), cross_entropy, X, y),
        *(build_epoch(p, BoundLoss(p, ROW_COUNT), X, y) for p in posteriors.values()),
        repeats=15,
    )
    for unit, elapsed in zip(posteriors, seconds, strict=True):
        job = f"Posterior epoch, a scale per {unit}"
        yield Row(job, elapsed * EPOCH_PARTS, "a plain epoch", plain_seconds * EPOCH_PARTS)


def generate_rows() -> Iterator[Row]:
    torch.manual_seed(0)
    yield time_monte_carlo("784-600-600-600-10 network", build_dense())
    yield time_monte_carlo("CNN of 6,000 weights", build_small_cnn())
    yield from time_epochs()
