"""The stochastic predictor: fresh weights for every example, by the fastest exact method."""

import warnings
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from riskcert.errors import InputError, format_values
from riskcert.sampling.seeds import SeedStream
from riskcert.torch.inputs import Inputs, choose_batch_size, count_rows, map_tensors, take_rows
from riskcert.torch.noise import sample_exact_noise
from riskcert.torch.posterior import Posterior
from riskcert.torch.preactivations import find_local_names, run_sampled
from riskcert.torch.state import create_generator

SamplingMethod = Literal["local", "vectorized", "sequential"]


class Sampler:
    """Runs a posterior with an independent draw of all its weights for each example.

    `local_names` lists the tensors for which tracing `probe` showed local reparameterization to be
    exact. If that is all of them, a batch takes one ordinary pass. The others are sampled whole
    for each example, under `vmap` if the model supports it.
    """

    @torch.no_grad()
    def __init__(self, posterior: Posterior, probe: Inputs, stream: SeedStream) -> None:
        self._model, self._gaussians = posterior.model, posterior.compute_gaussians()
        self._sample_noise = partial(sample_exact_noise, create_generator(stream, posterior.device))
        self.local_names = find_local_names(self._model, self._gaussians, probe, self._sample_noise)
        weight_count = sum(
            gaussian.shift.numel()
            for name, gaussian in self._gaussians.items()
            if name not in self.local_names
        )
        self.batch_size = choose_batch_size(self._model, probe, weight_count)
        self.method: SamplingMethod = "vectorized" if weight_count else "local"
        try:
            self(take_rows(probe, [0, -1]))
        except RuntimeError:  # vmap supports neither recurrent layers nor data-dependent branches
            self.method = "sequential"

    @torch.no_grad()
    def __call__(self, inputs: Inputs) -> Tensor:
        if self.method == "local":
            return self._run_batch(inputs)
        if self.method == "sequential":
            rows = range(count_rows(inputs))
            return torch.stack([self._run_example(take_rows(inputs, row)) for row in rows])
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "There is a performance drop")
            outputs: Tensor = torch.vmap(self._run_example, randomness="different")(inputs)
        return outputs

    def _run_example(self, example: Inputs) -> Tensor:
        return self._run_batch(map_tensors(lambda tensor: tensor[None], example))[0]

    def _run_batch(self, inputs: Inputs) -> Tensor:
        outputs, ineligible, _ = run_sampled(
            self._model, inputs, self._gaussians, self.local_names, self._sample_noise
        )
        if ineligible:
            # Switching method now would make the counted draws depend on those already seen.
            raise InputError(
                f"The model uses {format_values(sorted(ineligible))} in a different way for some "
                "inputs, so sampling it is not exact. Leave it out of random=, or use "
                "stochastic=False."
            )
        return outputs
