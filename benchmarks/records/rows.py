"""Every row's settings. docs/records.md says which data chose them."""

from functools import partial

from benchmarks.records.data_free import DataFreeRow
from benchmarks.records.features import FeatureConfig
from benchmarks.records.images import FlipShiftErase, RandomAffine
from benchmarks.records.learnt_prior import LearntPriorRow
from benchmarks.records.networks import PriorTrainer, build_cnn, build_perceptron
from benchmarks.records.synthetic import generate_curves, generate_shapes

ROWS = {
    "mnist-perceptron": LearntPriorRow(
        partial(build_perceptron, 600, 600, 600, 10, dropout=0.2),
        PriorTrainer(epochs=60, learning_rate=0.02, weight_decay=0.03, batch_size=1000),
        prior_fraction=0.5,
        slack=0.0005,
    ),
    "mnist-cnn": LearntPriorRow(
        partial(build_cnn, 48),
        PriorTrainer(
            epochs=40,
            learning_rate=0.03,
            weight_decay=0.015,
            augment=RandomAffine(shift=2, strain=0.2),
        ),
        prior_fraction=0.5,
    ),
    "fashion-cnn": LearntPriorRow(
        partial(build_cnn, 64, mirror=True),
        PriorTrainer(
            epochs=34,
            learning_rate=0.03,
            weight_decay=0.03,
            augment=FlipShiftErase(shift=1, erase_size=8),
        ),
        prior_fraction=0.7,
    ),
    "mnist-data-free": DataFreeRow(
        FeatureConfig(
            generate_curves,
            contrast=1,
            gradient_weight=0,
            pattern_count=128,
            pooling=2,
            dimension=256,
            whitening=0.4,
        )
    ),
    "fashion-data-free": DataFreeRow(
        FeatureConfig(
            generate_shapes,
            contrast=0.5,
            gradient_weight=1.2,
            pattern_count=128,
            pooling=1.5,
            dimension=400,
            whitening=0.4,
        )
    ),
    "mnist-costs": LearntPriorRow(
        partial(build_perceptron, 100, 2),
        PriorTrainer(
            150,
            learning_rate=0.03,
            weight_decay=0.01,
            batch_size=500,
            label_smoothing=0.02,
            augment=RandomAffine(1, 0.1),
        ),
        prior_fraction=0.5,
        slack=0.0001,
        costs=((0, 3), (1, 0)),
        logit_offset=1.0,
    ),
}
