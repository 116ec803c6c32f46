"""The PAC-Bayes method: a posterior over a small network, trained by `riskcert.torch.fit`."""

from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from riskcert.assumptions import Assumption
from riskcert.errors import InputError
from riskcert.numerics.arrays import Floats
from riskcert.tabular.config import (
    DEFAULT_PRIOR_FRACTION,
    AutomaticBands,
    Encoder,
    TrainingConfig,
    TrainingData,
    TrainingResult,
)
from riskcert.tabular.features import Features
from riskcert.tabular.hidden_size import select_hidden_size
from riskcert.torch import FromPrior, Training, fit
from riskcert.torch.data import Data
from riskcert.torch.table_network import Network

_MAX_SINGLE_BATCH_ROWS = 300


def train_pac_bayes(data: TrainingData, config: TrainingConfig, seed: int) -> TrainingResult:
    if data.groups is not None or config.by_class or config.frequencies is not None:
        raise InputError(
            "Groups, class frequencies and class-by-class sampling need the method 'holdout', "
            "which takes no stochastic model and no prior fraction of 0."
        )
    fraction = DEFAULT_PRIOR_FRACTION if config.prior_fraction is None else config.prior_fraction
    inputs, is_data_free = data.inputs, fraction == 0
    encoders: list[Encoder] = []
    if is_data_free:
        if data.fit_transform is not None:
            raise InputError("A preprocessor is fitted on the prior's rows. Raise prior_fraction.")
        encoders.append(Encoder(Features.from_column_names(inputs)))
        inputs = encoders[0](inputs)

    def fit_encoder(prior_inputs: Any, prior_targets: Any) -> Encoder:
        encoders.append(data.fit_encoder(prior_inputs, prior_targets))
        return encoders[0]

    def build_network(prior_inputs: Floats, prior_targets: Any) -> Network:
        features = encoders[0].features
        hidden_size = select_hidden_size(prior_inputs, prior_targets, not data.labels)
        return Network(features.width, hidden_size, len(data.labels) or 1, features.to_bytes())

    bands = config.bands
    result = fit(
        FromPrior(build_network),
        Data(inputs, data.decode_targets(slice(None)), is_dependence_checked=True),
        types=FromPrior(lambda _, targets: config.select_bands(targets))
        if isinstance(bands, AutomaticBands)
        else bands,
        prior_fraction=fraction,
        labels=None if config.labels is None else data.labels,
        preprocess=None if is_data_free else fit_encoder,
        training=_select_training(data, is_data_free),
        units=data.units,
        costs=config.costs,
        only=config.only,
        stochastic=config.stochastic,
        delta=config.delta,
        candidates=config.candidates,
        seed=seed,
    )
    provenance = result.certificate.provenance
    assumptions = (*provenance.assumptions, *data.assumptions)
    # `fit` takes labels 0, 1, ... to be fixed by the model's outputs. Here it is the reverse.
    is_numbered = config.labels is None and set(data.labels) == set(range(len(data.labels)))
    if is_numbered and len(np.unique(data.targets[result.split.prior])) < len(data.labels):
        assumptions += (Assumption("label-unseen-by-prior"),)
    provenance = msgspec.structs.replace(provenance, assumptions=assumptions)
    return TrainingResult(
        certificate=replace(result.certificate, provenance=provenance),
        split=result.split,
        prior_fraction=float(fraction),
        seed=seed,
        encoder=encoders[0],
        predictor=replace(result, transform=None),
        weights=result.to_bytes(),
    )


def _select_training(data: TrainingData, is_data_free: bool) -> Training:
    """A small table is one batch, which allows few and large steps."""
    # The number of rows in a certifying unit is data, so it must not steer the prior.
    count = len(data.targets if data.unit_codes is None else np.unique(data.unit_codes))
    if is_data_free or count > _MAX_SINGLE_BATCH_ROWS:
        return Training()
    return Training(
        prior_epochs=20 + count // 2,
        epochs=5,
        batch_size=_MAX_SINGLE_BATCH_ROWS,
        prior_learning_rate=0.15,
    )
