"""Each metric of counted outcomes as one mean or ratio, for the theorems that take any."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riskcert.audit.base import InconsistentCertificateError, require
from riskcert.audit.exact import Floats
from riskcert.audit.families import CLASS_RATIOS
from riskcert.audit.outcomes import OutcomeCounts
from riskcert.certificate.schema import TermsRecord
from riskcert.certificate.schema.arrays import decode_array


def derive_count_sample(
    checker: OutcomeCounts, metric: str, arguments: Sequence[Any]
) -> tuple[Floats, Floats, Floats, float, float]:
    """`EvidenceChecker.derive_sample` for a fixed model's whole counts."""
    require(checker.has_integer_counts, f"{checker.path} has only sums of its observations.")
    is_within_class = metric == "recall" or (metric == "specificity" and checker.shape == (2, 2))
    require(is_within_class or not checker.terms.by_class, f"{metric} needs i.i.d. examples.")
    indices, counts = checker.observed
    numerators, denominators, low, high = evaluate_metric(checker.terms, metric, arguments, indices)
    return numerators, denominators, counts, low, high


def evaluate_metric(
    terms: TermsRecord, metric: str, arguments: Sequence[Any], indices: NDArray[np.int64]
) -> tuple[Floats, Floats, float, float]:
    """(a, d, low, high) at each row-major outcome: the metric is low + (high - low) E[a] / E[d]."""
    outcomes, ones = terms.outcomes, np.ones(len(indices))
    shape, labels = outcomes.get_shape(), outcomes.get_labels()
    true, predicted = np.divmod(indices, shape[-1])
    match metric, len(shape), arguments:
        case "error" | "accuracy", 2, []:
            return ones * ((true == predicted) == (metric == "accuracy")), ones, 0.0, 1.0
        case _, 2, [label] if metric in CLASS_RATIOS:
            is_true, is_predicted = (
                axis == _find_index(labels, label) for axis in (true, predicted)
            )
            quadrants = (t & p for t in (is_true, ~is_true) for p in (is_predicted, ~is_predicted))
            hits, misses = CLASS_RATIOS[metric](*(ones * quadrant for quadrant in quadrants))
            return hits, hits + (misses / 2 if metric == "f1" else misses), 0.0, 1.0
        case "cell", 2, [row, column]:
            is_cell = (true == _find_index(labels, row)) & (
                predicted == _find_index(labels, column)
            )
            return ones * is_cell, ones, 0.0, 1.0
        case "rate", _, [name]:
            partition = getattr(outcomes, "partition", None)
            types = indices if partition is None else decode_array(partition, shape).flat[indices]
            names = labels if len(shape) == 1 else getattr(outcomes, "names", None) or []
            return ones * (types == _find_index(names, name)), ones, 0.0, 1.0
        case "exceedance", 1, [edge]:
            return ones * (indices > _find_index(getattr(outcomes, "edges", []), edge)), ones, 0, 1
        case "risk", _, [] | [_] if terms.costs:
            costs = list(terms.costs.values())
            index = _find_index(list(terms.costs), *arguments) if arguments else 0
            loss = decode_array(costs[index], shape)
            low, high = float(loss.min()), float(loss.max())
            return (loss.flat[indices] - low) / ((high - low) or 1.0), ones, low, high
    raise InconsistentCertificateError(f"{metric}{list(arguments)} is not a mean or a ratio here.")


def _find_index(names: Sequence[Any], name: Any) -> int:
    require(name in names, f"{name!r} is not a name in the terms.")
    return names.index(name)
