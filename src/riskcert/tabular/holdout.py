"""The held-out method: train on the prior's rows, and certify on all the others."""

import hashlib
from collections.abc import Callable
from functools import partial

import numpy as np

from riskcert.api.certifying import certify_tally
from riskcert.assumptions import Assumption
from riskcert.certificate.schema import Provenance
from riskcert.progress import track_progress
from riskcert.sampling.seeds import SeedStream
from riskcert.sampling.split import UnitPermutation
from riskcert.tabular.blending import fit_ensemble
from riskcert.tabular.config import (
    DEFAULT_PRIOR_FRACTION,
    Predictor,
    TrainingConfig,
    TrainingData,
    TrainingResult,
)
from riskcert.tabular.counting import count_outcomes
from riskcert.tabular.pilot import select_prior_fraction
from riskcert.tabular.prior import Prior, get_spec_arguments

_PILOT_WORK, _ENSEMBLE_WORK = 0.15, 0.75  # shares of the progress bar


def train_holdout(
    data: TrainingData,
    config: TrainingConfig,
    seed: int,
    fit_predictor: Callable[[Prior], Predictor] | None = None,
) -> TrainingResult:
    """`fit_predictor` replaces the encoder and the blend of learners."""
    stream = SeedStream.from_seed(seed)
    permutation = UnitPermutation.draw(len(data.targets), data.unit_codes, stream.branch("split"))
    learner_seed = int(stream.branch("learners").create_generator().integers(2**31))
    select_prior = partial(Prior.select, data, config, permutation, seed=learner_seed)
    with track_progress("Training", 1) as advance:
        fraction = config.prior_fraction
        if fraction is None and (fit_predictor or data.fit_transform):
            fraction = DEFAULT_PRIOR_FRACTION  # the pilot knows only the default learners' curve
        elif fraction is None:
            fraction = select_prior_fraction(
                select_prior, permutation.unit_count, lambda share: advance(_PILOT_WORK * share)
            )
        prior, split = select_prior(fraction), permutation.split_at(fraction)
        certifying_inputs = data.inputs[split.certifying]
        predictor: Predictor
        if fit_predictor is None:
            encoder = data.fit_encoder(data.inputs[split.prior], data.decode_targets(split.prior))
            predictor = ensemble = fit_ensemble(
                prior, encoder(prior.inputs), lambda share: advance(_ENSEMBLE_WORK * share)
            )
            weights = ensemble.serialize(encoder.features.to_bytes())
            certifying_inputs = encoder(certifying_inputs)
        else:
            encoder, predictor, weights = None, fit_predictor(prior), None
        predictions = predictor.predict(certifying_inputs)

    assumptions = (
        Assumption("trained-on-prior-rows"),
        Assumption("unfitted-inputs"),
        *data.assumptions,
    )
    if _depends_on_unseen_label(prior, config):
        assumptions += (Assumption("label-unseen-by-prior"),)
    tally = count_outcomes(data, split.certifying, predictions, prior.bands, config.labels is None)
    provenance = Provenance(
        model_sha256=None if weights is None else hashlib.sha256(weights).hexdigest(),
        assumptions=assumptions,
    )
    return TrainingResult(
        certificate=certify_tally(tally, prior.bands, provenance, **get_spec_arguments(config)),
        split=split,
        prior_fraction=float(fraction),
        seed=seed,
        encoder=encoder,
        predictor=predictor,
        weights=weights,
    )


def _depends_on_unseen_label(prior: Prior, config: TrainingConfig) -> bool:
    """Without costs, the model knows only the prior's labels. A rule for costs weighs them all."""
    has_rule = bool(prior.spec.costs) or prior.spec.by_class
    is_incomplete = len(np.unique(prior.targets)) < len(prior.labels)
    return config.labels is None and has_rule and is_incomplete
