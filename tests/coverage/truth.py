"""True metrics from their textbook definitions. Nothing here imports the product.

Each function takes true distributions with any leading axes. An undefined metric is NaN, which no
comparison counts as missed.
"""

import numpy as np


def ratio(top, bottom):
    return np.divide(top, bottom, out=np.full(np.shape(top), np.nan), where=bottom > 0)


def compute_class_truths(p, costs=None):
    """Every metric of confusion matrices, keyed by the query that asks for it."""
    classes = range(p.shape[-1])
    others = 1 - np.eye(p.shape[-1])  # sums over the other classes, so that nothing cancels
    true, predicted, right = p.sum(-1), p.sum(-2), np.einsum("...kk->...k", p)
    error = (p * others).sum((-2, -1))

    def disagreement(a, b):
        return (a @ others * b).sum(-1)

    by_chance = disagreement(true, predicted)
    spread = np.sqrt(disagreement(true, true) * disagreement(predicted, predicted))
    per_class = {
        "recall": ratio(right, true),
        "precision": ratio(right, predicted),
        "specificity": ratio(np.einsum("kj,...jl,lk->...k", others, p, others), true @ others),
        "f1": ratio(2 * right, true + predicted),
        "npv": ratio(np.einsum("kj,...jl,lk->...k", others, p, others), predicted @ others),
        "selection_rate": predicted,
    }
    metrics = {
        ("error",): error,
        ("accuracy",): right.sum(-1),
        ("balanced_accuracy",): per_class["recall"].mean(-1),
        ("macro_f1",): per_class["f1"].mean(-1),
        ("kappa",): ratio(by_chance - error, by_chance),
        ("mcc",): ratio(by_chance - error, spread),
    }
    metrics |= {(name, k): values[..., k] for name, values in per_class.items() for k in classes}
    metrics |= {("cell", j, k): p[..., j, k] for j in classes for k in classes}
    if costs is not None:
        metrics["risk",] = (p * np.asarray(costs)).sum((-2, -1))
    return metrics


def compute_type_truths(p, costs=None):
    metrics = {("rate", k): p[..., k] for k in range(p.shape[-1])}
    if costs is not None:
        metrics["risk",] = p @ np.asarray(costs, float)
    return metrics


def compute_error_truths(p, errors, edges, cap):
    """For a regression whose error takes the increasing values `errors` with probabilities `p`."""
    metrics = {("exceedance", edge): p @ (errors > edge) for edge in edges}
    for level in (0.25, 0.5, 0.8):
        metrics["quantile", level] = errors[(p.cumsum(-1) >= level).argmax(-1)]
    metrics["mean_error", cap] = p @ errors.clip(-cap, cap)
    return metrics


def select_metrics(metrics, *names):
    return {query: value for query, value in metrics.items() if query[0] in names}
