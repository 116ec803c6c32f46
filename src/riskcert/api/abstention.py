"""The certificate of a model that may abstain."""

from dataclasses import replace
from typing import Any

from riskcert.api.certificates import Certificate, ConfusionCertificate, build_certificate
from riskcert.api.units import build_unit_certificate
from riskcert.certificate.schema import Provenance
from riskcert.certificate.schema.scores import Abstaining, AbstainingUnits
from riskcert.errors import InputError
from riskcert.evidence.abstention import ANSWERED
from riskcert.evidence.spec import CertificateSpec
from riskcert.numerics.interval import Interval
from riskcert.tables import Tally


class AbstentionCertificate(ConfusionCertificate, kind="abstaining"):
    """Bounds on the answers of a model that may abstain, and on the share that it answers."""

    def answered(self) -> Interval:
        """The probability that the model does not abstain."""
        return self.get_interval("answered")


def build_abstention_certificate(
    spec: CertificateSpec, tally: Tally, provenance: Provenance
) -> Certificate:
    """`tally` counts the answered rows, and has `answers`."""
    if spec.by_class:
        raise InputError(
            "An abstain label needs a test set that was drawn regardless of class: abstentions "
            "change the classes' shares among the answers."
        )
    parts: dict[str | None, Any] = {None: (tally.sparse_counts, {})}
    parts |= {name: (counts, {}) for name, counts in tally.sparse_groups.items()}
    if tally.units is not None:
        # Its claims are never built: it only summarises the units.
        averaged: Any = build_unit_certificate(replace(spec, only=None), tally.units)
        for name, part in [(None, averaged), *averaged.groups.items()]:
            parts[name] = part.evidence.counts, part.evidence.histograms
    statistics: dict[Any, Any] = {
        name: (counts, histograms | {ANSWERED.name: tally.answers[name]})
        for name, (counts, histograms) in parts.items()
    }
    source = Abstaining() if tally.units is None else AbstainingUnits()
    return build_certificate(spec, statistics.pop(None), source, provenance, statistics)
