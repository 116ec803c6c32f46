"""The network of `riskcert train --method pac-bayes`: linear, or with one hidden layer."""

import hashlib
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from riskcert.torch.predictor import Predictor, load


class Network(nn.Module):
    """It holds the SHA-256 of its preprocessing, so that one fingerprint covers both.

    It works in float64, where the order of a sum all but never changes a prediction.
    """

    preprocessing_sha256: Tensor

    def __init__(self, inputs: int, hidden: int, outputs: int, preprocessing: bytes) -> None:
        super().__init__()
        self._digest = list(hashlib.sha256(preprocessing).digest())
        self.register_buffer("preprocessing_sha256", torch.tensor(self._digest, dtype=torch.uint8))
        with torch.random.fork_rng([]):
            self.hidden = nn.Linear(inputs, hidden, dtype=torch.float64) if hidden else None
            self.output = nn.Linear(hidden or inputs, outputs, dtype=torch.float64)

    def reset_parameters(self) -> None:
        self.preprocessing_sha256.copy_(torch.tensor(self._digest))

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.output(inputs if self.hidden is None else self.hidden(inputs).relu())
        return outputs


def load_network(
    content: bytes, tensors: Mapping[str, Any], input_size: int, preprocessing: bytes
) -> Predictor:
    """The predictor in a model file, whose arrays are `tensors`."""
    hidden, outputs = (len(tensors.get(f"prior/{name}.bias", ())) for name in ("hidden", "output"))
    network = Network(input_size, hidden, outputs, preprocessing)
    return load(network, content, transform=lambda inputs: inputs)
