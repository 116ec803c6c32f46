"""Sharing delta over the claims that a certificate's metrics need. No observation is an input."""

from collections.abc import Sequence
from dataclasses import replace

from riskcert.certificate.schema import Source
from riskcert.errors import InputError, format_values
from riskcert.evidence.analyzer import Allocation, ClaimDefinition
from riskcert.evidence.registry import apply_sampling_design, get_analyzer_type
from riskcert.evidence.spec import CertificateSpec
from riskcert.metrics.base import Metric
from riskcert.metrics.registry import get_metrics, normalize_metric_name


def list_supported_metrics(
    spec: CertificateSpec, source: Source
) -> dict[Metric, Sequence[ClaimDefinition]]:
    """Each metric that this evidence supports, with the claims that answer it."""
    select_claims = get_analyzer_type(source).select_claims
    metrics = (get_metrics(spec.space.kind) | get_metrics(source.kind)).values()
    selections = {metric: select_claims(spec, metric.list_claims(spec)) for metric in metrics}
    return {metric: claims for metric, claims in selections.items() if claims is not None}


def build_allocation(spec: CertificateSpec, source: Source, fraction: float = 1.0) -> Allocation:
    """Share `fraction` of the available delta."""
    claims = {metric.name: own for metric, own in list_supported_metrics(spec, source).items()}
    names = list(claims) if spec.only is None else list(map(normalize_metric_name, spec.only))
    if not names or not set(names) <= set(claims):
        raise InputError(f"only must list some of {', '.join(claims)}, not {format_values(names)}.")
    definitions = [
        definition
        for name in claims
        for definition in claims[name]
        if name in names and (spec.only or not definition.is_optional)
    ]
    return get_analyzer_type(source).allocate_delta(spec, definitions, fraction)


def add_companions(spec: CertificateSpec) -> CertificateSpec:
    """`spec` with `only` extended by the metrics that tighten those it lists."""
    metrics = get_metrics(spec.space.kind)
    listed = filter(None, (metrics.get(normalize_metric_name(name)) for name in spec.only or ()))
    companions = [name for metric in listed for name in metric.companions]
    if not companions:
        return spec
    return replace(spec, only=tuple(dict.fromkeys([*(spec.only or ()), *companions])))


def allocate_delta(spec: CertificateSpec, source: Source) -> dict[str, float]:
    """Each claim's delta in a certificate that has no groups."""
    allocation = build_allocation(add_companions(spec), apply_sampling_design(spec, source))
    return {name: share.delta for name, share in allocation.items()}
