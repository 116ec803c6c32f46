"""The claims that each metric of counts rests on, their weights, and the ratios of each class.

All of this is part of the file format. A file that chose it could choose after seeing the counts.
"""

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

from riskcert.audit.base import require
from riskcert.certificate.schema import TermsRecord

CLASS_RATIOS: dict[str, Callable[[Any, Any, Any, Any], tuple[Any, Any]]] = {
    "recall": lambda tp, fn, fp, tn: (tp, fn),
    "precision": lambda tp, fn, fp, tn: (tp, fp),
    "specificity": lambda tp, fn, fp, tn: (tn, fp),
    "f1": lambda tp, fn, fp, tn: (tp, fn + fp),  # Jaccard's index J, and F1 = 2J / (1 + J)
    "npv": lambda tp, fn, fp, tn: (tn, fn),
    "selection_rate": lambda tp, fn, fp, tn: (tp + fp, tn + fn),
}
"""Each class's hits and misses."""

BINARY_EQUIVALENTS = {"specificity": "recall", "npv": "precision"}
"""With two classes, each class's key is the other class's value."""

COMPANIONS = dict.fromkeys(("kappa", "mcc"), ("recall", "precision"))
"""The further metrics on which a gate's test of each key spends delta."""

_DEFAULT_WEIGHT = 1.5
_WEIGHTS = {"error": 4, "risk": 4, "specificity": 1, "balanced": 1, "ball": 1, "margins": 0.5}
_OPTIONAL_CLAIMS = {"npv", "selection_rate"}
_ALIASES = {"sensitivity": "recall", "ppv": "precision", "cost": "risk"}

_TYPE_CLAIMS = {"rate": ["rates"], "later_costs": ["rates", "ball"]}
_METRIC_CLAIMS = {
    "types": _TYPE_CLAIMS,
    "bands": _TYPE_CLAIMS
    | {"exceedance": ["exceedance"], "quantile": ["exceedance"], "mean_error": ["rates", "ball"]},
    "classes": {name: [name] for name in CLASS_RATIOS}
    | {
        "error": ["error"],
        "accuracy": ["error"],
        "macro_f1": ["f1"],
        "balanced_accuracy": ["balanced", "recall"],
        "kappa": ["error", "margins"],
        "mcc": ["error", "margins"],
        "cell": ["rates"],
        "rate": ["rates"],
        "later_costs": ["error", "rates", "ball"],
    },
}


def normalize_metric_name(name: str) -> str:
    name = name.lower().replace("-", "_")
    return _ALIASES.get(name, name)


def list_metric_claims(terms: TermsRecord) -> dict[str, list[str]]:
    claims = _METRIC_CLAIMS[terms.outcomes.kind]
    return claims | {"risk": ["risk"] if terms.costs else claims["later_costs"]}


def compute_weights(
    terms: TermsRecord, metric_claims: dict[str, list[str]], redirects: dict[str, str]
) -> dict[str, Fraction]:
    """`redirects` maps a claim to the one that takes its weight."""
    metrics: Sequence[str] = list(metric_claims)
    if terms.only:
        metrics = list(map(normalize_metric_name, terms.only))
    require(set(metrics) <= set(metric_claims), "terms.only names an unknown metric.")
    claims = {claim for metric in metrics for claim in metric_claims[metric]}
    weights: dict[str, Fraction] = {}
    for claim in claims if terms.only else claims - _OPTIONAL_CLAIMS:
        targets = [f"risk[{name}]" for name in terms.costs] if claim == "risk" else [claim]
        for target in (redirects.get(target, target) for target in targets):
            weight = Fraction(_WEIGHTS.get(claim, _DEFAULT_WEIGHT)) / len(targets)
            weights[target] = weights.get(target, 0) + weight
    return weights
