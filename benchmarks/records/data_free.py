"""Rows whose prior uses no training image, so that all of them certify."""

from dataclasses import dataclass

from torch import nn

from benchmarks.records.features import FeatureConfig
from benchmarks.records.images import Images
from benchmarks.records.report import DELTA
from riskcert.torch import Result, Training, fit

# Each has `draws` draws. They cover every prior and draw that was tried on the training images.
_CANDIDATE_COUNT = 4


@dataclass(frozen=True)
class DataFreeRow:
    """A linear model on fixed features, with a correlated posterior and the best of `draws`."""

    features: FeatureConfig
    synthetic_image_count: int = 6000
    epochs: int = 100
    draws: int = 1000

    def run(
        self, train: Images, test: Images, seed: int, device: str, tune: bool
    ) -> tuple[Result, Images]:
        """The result, and the test set as its `predict` takes it."""
        extract_features = self.features.build_extractor(self.synthetic_image_count)
        test = test.transform(extract_features)
        result = fit(
            nn.Linear(self.features.dimension, 10, bias=False),
            tuple(test if tune else train.transform(extract_features)),
            prior_fraction=0,
            delta=DELTA,
            seed=seed,
            labels=range(10),
            only=["error"],
            training=Training(correlated=True, batch_size=1000, epochs=self.epochs),
            draws=self.draws,
            candidates=_CANDIDATE_COUNT,
            device=device,
        )
        return result, test
