"""Small models and synthetic data that the training tests share."""

import numpy as np
import torch
from torch import nn

from riskcert.torch import Training

SHORT_TRAINING = Training(prior_epochs=25, epochs=3)
MINIMAL_TRAINING = Training(prior_epochs=1, epochs=1)


def make_blobs(n, seed=0, width=3, gap=1.0):
    """Two equally likely unit Gaussians, at -gap and +gap on the first axis."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=n)
    x = rng.normal(size=(n, width))
    x[:, 0] += gap * (2 * y - 1)
    return x, y


def build_mlp(width=3, hidden=8, outputs=2):
    return nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


class FunctionModel(nn.Module):
    """A model whose forward is `function(self, x)`, with the given submodules."""

    def __init__(self, function, **modules):
        super().__init__()
        self.function = function
        for name, module in modules.items():
            self.add_module(name, module)

    def forward(self, x):
        return self.function(self, x)


def build_reused():
    return FunctionModel(
        lambda m, x: m.head(m.twice(m.twice(x))), twice=nn.Linear(3, 3), head=nn.Linear(3, 2)
    )


def build_tied():
    model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3), nn.Linear(3, 2))
    model[1].weight = model[0].weight
    return model


def build_shared_block():
    block = nn.Linear(3, 3)
    return nn.Sequential(block, nn.Tanh(), block, nn.Linear(3, 2))


def build_convolutional():
    return nn.Sequential(
        nn.Conv2d(1, 2, (5, 1)),
        nn.BatchNorm2d(2),
        nn.Conv2d(2, 4, 2, groups=2),
        nn.ReLU(),
        nn.Dropout(0.2),
        nn.Flatten(),
        nn.Linear(8, 2),
    )


def build_attention():
    return FunctionModel(
        lambda m, x: m.head(m.encoder(m.words(x)).mean(1)),
        words=nn.Embedding(7, 4, padding_idx=0),
        encoder=nn.TransformerEncoderLayer(4, 2, 8, batch_first=True),
        head=nn.Linear(4, 2),
    )


def build_recurrent():
    return FunctionModel(
        lambda m, x: m.head(m.lstm(m.words(x))[0][:, -1]),
        words=nn.Embedding(7, 4),
        lstm=nn.LSTM(4, 4, batch_first=True),
        head=nn.Linear(4, 2),
    )


def make_inputs(build, n):
    generator = torch.Generator().manual_seed(n)
    if build in (build_attention, build_recurrent):
        return torch.randint(7, (n, 3), generator=generator)
    return torch.randn(
        (n, 1, 6, 3) if build is build_convolutional else (n, 3), generator=generator
    )


ARCHITECTURES = [
    build_mlp,
    build_reused,
    build_tied,
    build_shared_block,
    build_convolutional,
    build_attention,
    build_recurrent,
]


def contains_value(interval, value):
    return interval.lower <= value <= interval.upper
