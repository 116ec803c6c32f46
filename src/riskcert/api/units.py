"""Certificates from each unit's counts, or from each example's soft prediction."""

from collections.abc import Iterable

import numpy as np

from riskcert.api.certificates import Certificate, build_certificate
from riskcert.certificate.allocation import list_supported_metrics
from riskcert.certificate.schema import Provenance, Source
from riskcert.certificate.schema.means import SoftPredictions, StratifiedUnits, UnitAverages
from riskcert.evidence.analyzer import ClaimDefinition
from riskcert.evidence.families import ERROR, RATES, RECALL, DeclaredLoss, RatioFamily
from riskcert.evidence.spec import CertificateSpec
from riskcert.numerics.arrays import Integers
from riskcert.numerics.sparse import SparseCounts
from riskcert.tables.unit_counts import UnitCounts
from riskcert.tables.unit_statistics import UnitQueries, summarize_units


def build_unit_certificate(
    spec: CertificateSpec, units: UnitCounts, provenance: Provenance | None = None
) -> Certificate:
    """Certify a fixed model on held-out units, every one of which weighs the same."""
    source: Source = StratifiedUnits(units.soft)
    definitions: list[ClaimDefinition] = [RECALL]
    if not spec.by_class:
        source = SoftPredictions() if units.per_example else UnitAverages(units.soft)
        # Every histogram is kept whatever `only` says, so that a gate can test any metric afresh.
        claims = list_supported_metrics(spec, source).values()
        definitions = [definition.get_equivalent(spec) for own in claims for definition in own]
    overall, groups = summarize_units(units, _build_queries(spec, definitions))
    return build_certificate(spec, overall, source, provenance, groups)


def _build_queries(spec: CertificateSpec, definitions: Iterable[ClaimDefinition]) -> UnitQueries:
    space, proportions, class_ratios, losses = spec.space, [], {}, {}
    for name, definition in {definition.name: definition for definition in definitions}.items():
        if isinstance(definition, DeclaredLoss):
            losses[name] = definition.loss
        elif isinstance(definition, RatioFamily):
            if len(space.shape) == 1 or definition in (ERROR, RATES):
                proportions.append(name)
            else:
                class_ratios[name] = _find_coefficients(spec, definition)
    type_count = len(space.names) or int(np.prod(space.shape))
    return UnitQueries(
        space.shape, space.partition, type_count, tuple(proportions), class_ratios, losses
    )


def _find_coefficients(spec: CertificateSpec, family: RatioFamily) -> Integers:
    """A family is linear, so its first class on the four unit 2x2 matrices determines it."""
    counts = family.count(SparseCounts.from_dense(np.eye(4).reshape(4, 2, 2)), spec.space)
    columns = [array[..., 0].reshape(4, -1).T for array in counts if array is not None]
    return np.stack(columns, axis=1).astype(np.int64)
