"""Rows whose prior is a network trained on part of the training images."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from benchmarks.records.images import Images, split_tuning_images
from benchmarks.records.networks import PriorTrainer
from benchmarks.records.report import DELTA
from riskcert.torch import Result, Training, fit

_PRIOR_SCALE = 1e-4  # about a thousandth of a typical weight


@dataclass(frozen=True)
class LearntPriorRow:
    """The posterior is not trained, so it equals the prior and its KL is 0.

    The tuning images are never passed to `fit`, so they cannot certify. `train_prior` adds them to
    the prior's images.

    Attributes:
        prior_fraction: Of all training images, the tuning images included.
        slack: If given, every weight is random and the stochastic predictor is certified.
        costs: If given, the task is 0-4 against 5-9, and the mean cost is certified.
        logit_offset: Added to the score of 0-4, which is the cheaper false prediction.
    """

    network: Callable[[], nn.Sequential]
    trainer: PriorTrainer
    prior_fraction: float
    slack: float | None = None
    costs: tuple[tuple[int, int], tuple[int, int]] | None = None
    logit_offset: float = 0.0

    def run(
        self, train: Images, test: Images, seed: int, device: str, tune: bool
    ) -> tuple[Result, Images]:
        """The result, and the test set as its `predict` takes it."""
        if self.costs:
            train, test = (Images(x, (y >= 5).long()) for x, y in (train, test))
        tuning, data = split_tuning_images(train, tune)
        prior_count = 2 if tune else round(self.prior_fraction * len(train.y)) - len(tuning.y)

        def train_prior(model: nn.Sequential, x: Tensor, y: Tensor) -> None:
            pairs = zip(tuning, (x, y), strict=True)
            self.trainer.train(model, Images(*(torch.cat([a.to(b), b]) for a, b in pairs)))
            model[-1].bias.data[0] += self.logit_offset

        model, is_stochastic = self.network(), self.slack is not None
        random = None if is_stochastic else str(len(model) - 1)
        result = fit(
            model,
            tuple(data),
            self.costs,
            prior_fraction=prior_count / len(data.y),
            delta=DELTA,
            seed=seed,
            labels=range(2 if self.costs else 10),
            only=["risk" if self.costs else "error"],
            training=Training(
                train_prior=train_prior, epochs=0, prior_scale=_PRIOR_SCALE, random=random
            ),
            device=device,
            **({"stochastic": True, "slack": self.slack} if is_stochastic else {}),
        )
        return result, test
