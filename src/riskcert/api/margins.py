"""Certifying a linear model or ReLU network from its own training data."""

from typing import Any

import numpy as np

from riskcert.api.certificates import Certificate, build_certificate
from riskcert.bounds.margins import margin, resolve_labels
from riskcert.bounds.networks import read_network
from riskcert.certificate.schema import Provenance
from riskcert.certificate.schema.margin import MarginOutcomesRecord, TrainingMargins
from riskcert.evidence.margin import MarginOutcomes
from riskcert.evidence.spec import CertificateSpec
from riskcert.numerics.arrays import Floats, to_numpy
from riskcert.sampling.dependence import check_training_data

_SPARSE_BLOCK_COUNT = 64


def certify_margin(
    model: Any,
    X: Any,
    y: Any,
    *,
    norm: float,
    prior: Any = None,
    labels: Any = None,
    gammas: Any = None,
    sigmas: Any = None,
    delta: float = 0.05,
    candidates: int = 1,
    assume_independent: bool = False,
) -> Certificate:
    """`riskcert.bounds.margin` as a certificate, which can be saved, verified, gated and reported.

    `candidates` is how many choices of architecture, preprocessing, `norm`, `prior` and grids were
    tried on these examples. `assume_independent` skips the check for copied rows, and the
    certificate records that. The other arguments are those of `riskcert.bounds.margin`.
    """
    network = read_network(model)
    outcomes = MarginOutcomesRecord([*resolve_labels(network, labels)], network.classes is not None)
    spec = CertificateSpec.declare(MarginOutcomes(outcomes), delta=delta, candidates=candidates)
    result = margin(
        model,
        X,
        y,
        norm=norm,
        prior=prior,
        labels=labels,
        gammas=gammas,
        sigmas=sigmas,
        delta=delta,
    )
    source = TrainingMargins(
        m=result.m,
        margin_loss=result.margin_loss,
        detection_probability=result.detection_probability,
        kl=result.kl,
        is_truncated=result.is_truncated,
        pair_count=result.pairs,
        gamma=result.gamma,
        sigma=result.sigma,
        norm=result.norm,
        training_error=result.training_error,
    )
    assumptions = check_training_data(
        _build_dense_features(X),
        np.ravel(y),
        is_classification=True,
        assume_independent=assume_independent,
    )
    return build_certificate(spec, None, source, Provenance(assumptions=assumptions))


def _build_dense_features(X: Any) -> Floats:
    """X or, if it is sparse, random sums of blocks of its columns, which keep its copies."""
    if not hasattr(X, "tocsr"):
        return to_numpy(X, "X")
    from scipy import sparse

    columns = np.arange(X.shape[1])
    weights = np.random.default_rng(0).uniform(1, 2, len(columns))
    projection = sparse.csr_array((weights, (columns, columns % _SPARSE_BLOCK_COUNT)))
    return to_numpy((sparse.csr_array(X).sorted_indices() @ projection).toarray(), "X")
