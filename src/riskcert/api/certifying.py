"""Certifying a model from its predictions, or from counts of them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypedDict, Unpack, overload

import msgspec
import numpy as np
from numpy.typing import NDArray

from riskcert import tables
from riskcert.api.abstention import build_abstention_certificate
from riskcert.api.certificates import (
    BandCertificate,
    Certificate,
    ConfusionCertificate,
    build_certificate,
)
from riskcert.api.given_counts import build_source, convert_to_tally
from riskcert.api.proxy import certify_proxy_classes
from riskcert.api.units import build_unit_certificate
from riskcert.certificate.schema import HeldOut, Provenance
from riskcert.error_types import Bands, Types, build_space
from riskcert.error_types.costs import extend_labels, get_nesting_depth
from riskcert.error_types.labels import Label
from riskcert.errors import InputError, format_value
from riskcert.evidence.spec import CertificateSpec
from riskcert.sampling.dependence import ASSERTED_INDEPENDENCE
from riskcert.tables import Tally
from riskcert.tables.abstention import count_answers

Labels = Iterable[Any] | None
Only = Iterable[str] | None
Grouping = Mapping[Any, Any] | Callable[..., Any] | Sequence[Any] | NDArray[Any] | None


class _Options(TypedDict, total=False):
    """The keyword-only arguments that `certify` and `certify_counts` share."""

    soft: bool
    by_class: bool
    frequencies: Any
    candidates: int


class _RowOptions(_Options, total=False):
    groups: Any
    units: Any
    proxy: Any
    abstain: Label | None
    columns: tuple[str, str | Sequence[str]] | None
    threshold: float | None
    positive: Label | None
    assume_independent: bool
    sample_weight: None


class _CountOptions(_Options, total=False):
    m: int | None
    draws: int | None
    log_ratio: float | None


# fmt: off
@overload
def certify(
    y_true: Any, y_pred: Any = ..., *, types: Bands, costs: Any = ..., only: Only = ...,
    delta: float = ..., **options: Unpack[_RowOptions],
) -> BandCertificate: ...
@overload
def certify(
    y_true: Any, y_pred: Any = ..., labels: Labels = ..., types: Grouping = ..., costs: Any = ...,
    only: Only = ..., delta: float = ..., **options: Unpack[_RowOptions],
) -> ConfusionCertificate: ...
@overload
def certify(
    y_true: Any, y_pred: Any = ..., labels: Labels = ..., types: Bands | Types = ...,
    costs: Any = ..., only: Only = ..., delta: float = ..., **options: Unpack[_RowOptions],
) -> Certificate: ...
# fmt: on
def certify(
    y_true: Any,
    y_pred: Any = None,
    labels: Labels = None,
    types: Any = None,
    costs: Any = None,
    only: Only = None,
    delta: float = 0.05,
    *,
    groups: Any = None,
    units: Any = None,
    proxy: Any = None,
    abstain: Label | None = None,
    soft: bool = False,
    by_class: bool = False,
    frequencies: Any = None,
    candidates: int = 1,
    columns: tuple[str, str | Sequence[str]] | None = None,
    threshold: float | None = None,
    positive: Label | None = None,
    assume_independent: bool = False,
    sample_weight: None = None,
) -> Certificate:
    """Certify a fixed model from its predictions on examples that it has never seen.

    Args:
        y_true: The true classes or values. Without `y_pred`, a whole data frame.
        y_pred: The predictions, or one column of probabilities per class.
        labels: Every class that can occur, in order. By default they are taken from the data.
        types: `Bands` for regression, `Types` for structured outputs, or a grouping of cells.
        costs: Costs known in advance, which get tighter bounds; or several, by name.
        only: The queries on which to spend all of delta, such as `["error"]`.
        delta: The probability that anything the certificate says is wrong.
        groups: Each example's group, such as its site, or several such columns to cross. With a
            whole frame, column names.
        units: Each example's patient or customer. Each unit's rows are averaged.
        proxy: A judge's label for every example. `y_true` is then None or NaN, except on a
            uniformly random subset, and the result is a `ProxyCertificate`.
        abstain: A prediction that is an abstention, and not a class. The metrics then describe
            the answered examples, and `answered` bounds their share.
        soft: Certify the probability put on each class, not the most likely class.
        by_class: The test set was drawn class by class.
        frequencies: The real share of each class, for such a test set.
        candidates: How many models or thresholds were tried on these examples.
        columns: The true and the predicted column of a frame, which is counted in its own engine.
            The second may be a list of probability columns.
            Conventional names, such as `label` and `prediction`, are found without it.
        threshold: With a whole frame, the predicted column holds scores, and a score of at least
            this predicts `positive`. It must be fixed before seeing these examples.
        positive: The class that a high score predicts. Among 0 and 1, or -1 and 1, it is 1.
        assume_independent: Skip the checks of a frame for dependent rows. The certificate
            records the assertion.
        sample_weight: Refused, because weights break the guarantee.

    Returns:
        A `ConfusionCertificate` for classes, a `BandCertificate` for `Bands`, or else a
        `Certificate`.
    """
    _reject_model_and_weights(y_true, sample_weight)
    if y_pred is not None and (threshold is not None or positive is not None):
        raise InputError(
            "threshold= and positive= are for a whole frame. With arrays, give the predicted "
            "classes as y_pred, or the scores to certify_scores."
        )
    if proxy is not None:
        if (
            y_pred is None
            or soft
            or by_class
            or any(x is not None for x in (types, units, frequencies, abstain))
        ):
            raise InputError(
                "proxy= needs y_true and y_pred as columns of classes, without types, units, soft, "
                "abstain, by_class or frequencies. For units, give certify_mean a 0/1 value."
            )
        options = {"costs": costs, "only": only, "delta": delta, "candidates": candidates}
        return certify_proxy_classes(y_true, y_pred, proxy, labels, groups, **options)
    if abstain is not None and (soft or isinstance(types, Bands | Types)):
        raise InputError("abstain= needs predicted classes, without soft, Bands or Types.")
    if columns is None and y_pred is not None and abstain is not None:
        count = partial(count_answers, y_true, y_pred, abstain, groups=groups, units=units)
    elif columns is None and y_pred is not None:
        count = partial(_count_arrays, y_true, y_pred, types, groups, units, soft)
    else:
        count = partial(
            tables.count_frame,
            y_true,
            *_parse_columns(y_pred, columns, types),
            by=groups,
            unit=units,
            bands=types if isinstance(types, Bands) else None,
            threshold=threshold,
            positive=positive,
            soft=soft,
            assume_independent=assume_independent,
            abstain=abstain,
        )
    tally = count(labels)
    if types is None and (cost_labels := extend_tally_labels(tally, costs)):
        tally = count(cost_labels)
    if assume_independent and ASSERTED_INDEPENDENCE not in tally.assumptions:
        tally = replace(tally, assumptions=(*tally.assumptions, ASSERTED_INDEPENDENCE))
    certificate = certify_tally(
        tally,
        types,
        Provenance(),
        costs=costs,
        only=only,
        delta=delta,
        by_class=by_class,
        frequencies=frequencies,
        candidates=candidates,
    )
    return certificate.annotate(positive=positive)


# fmt: off
@overload
def certify_counts(
    matrix: Any, labels: Labels = ..., costs: Any = ..., only: Only = ..., delta: float = ...,
    kl: float | None = ..., *, types: Bands, **options: Unpack[_CountOptions],
) -> BandCertificate: ...
@overload
def certify_counts(
    matrix: Any, labels: Labels = ..., costs: Any = ..., only: Only = ..., delta: float = ...,
    kl: float | None = ..., *, types: Types, **options: Unpack[_CountOptions],
) -> Certificate: ...
@overload
def certify_counts(
    matrix: Any, labels: Labels = ..., costs: Any = ..., only: Only = ..., delta: float = ...,
    kl: float | None = ..., *, types: Grouping = ..., **options: Unpack[_CountOptions],
) -> ConfusionCertificate: ...
# fmt: on
def certify_counts(
    matrix: Any,
    labels: Labels = None,
    costs: Any = None,
    only: Only = None,
    delta: float = 0.05,
    kl: float | None = None,
    *,
    m: int | None = None,
    draws: int | None = None,
    log_ratio: float | None = None,
    types: Any = None,
    soft: bool = False,
    by_class: bool = False,
    frequencies: Any = None,
    candidates: int = 1,
) -> Certificate:
    """Certify a confusion matrix, with true classes in rows and predictions in columns.

    `matrix` may also be a `Counter`, or a list with one count per error type. Without `kl` or
    `log_ratio` the counts are a fixed model's, on held-out examples.

    Args:
        kl: KL(Q||P) of your own posterior. The matrix is then exactly m R_S(Q), fractions allowed.
        m: With `draws`, the number of examples that the prior never saw.
        draws: The matrix is instead a tally of this many independent draws, each of one example,
            with replacement, and fresh weights.
        log_ratio: ln dQ/dP(h) of one model h drawn from your posterior, whose counts these are.

    The other arguments are those of `certify`.
    """
    tally = convert_to_tally(matrix, labels, types)
    if len(tally.sparse_counts.shape) == 1 and types is None:
        types = Types(range(tally.sparse_counts.size) if labels is None else labels)
    spec = CertificateSpec.declare(
        build_space(types, tally.labels, inferred=tally.labels_inferred),
        costs=costs,
        only=only,
        delta=delta,
        by_class=by_class,
        frequencies=frequencies,
        candidates=candidates,
    )
    source = build_source(tally, kl, m, draws, log_ratio, soft)
    provenance = Provenance(assumptions=tally.assumptions)
    return build_certificate(spec, tally.sparse_counts, source, provenance)


def certify_tally(
    tally: Tally, types: Any, provenance: Provenance, **spec_arguments: Any
) -> Certificate:
    """Certify held-out counts. `spec_arguments` go to `CertificateSpec.declare`."""
    space = build_space(types, tally.labels, inferred=tally.labels_inferred)
    spec = CertificateSpec.declare(space, **spec_arguments)
    assumptions = (*provenance.assumptions, *tally.assumptions)
    provenance = msgspec.structs.replace(provenance, assumptions=assumptions)
    if tally.answers:
        return build_abstention_certificate(spec, tally, provenance)
    # Class by class, soft predictions are bounded from their sums.
    if tally.units is not None and not (tally.units.per_example and spec.by_class):
        return build_unit_certificate(spec, tally.units, provenance)
    source = HeldOut(tally.soft)
    return build_certificate(spec, tally.sparse_counts, source, provenance, tally.sparse_groups)


def extend_tally_labels(tally: Tally, costs: Any) -> tuple[Label, ...] | None:
    return extend_labels(tally.labels, costs) if tally.labels_inferred else None


def _reject_model_and_weights(y_true: Any, sample_weight: Any) -> None:
    if hasattr(type(y_true), "predict") or callable(y_true):
        raise InputError(
            f"certify takes labels and predictions, not a model ({type(y_true).__name__}). Call "
            "certify(y_test, model.predict(X_test)) on rows that the model never saw, or train and "
            "certify together with riskcert.sklearn.CertifiedClassifier."
        )
    if sample_weight is not None:
        raise InputError(
            "Sample weights break the guarantee. If the test set was drawn class by class, give "
            "the real class frequencies instead."
        )


def _parse_columns(y_pred: Any, columns: Any, types: Any) -> tuple[Any, Any]:
    """The true column, and the predicted column or the probability columns, of a whole frame."""
    if y_pred is not None:
        raise InputError("Give either y_true and y_pred, or a whole frame and columns, not both.")
    if isinstance(types, Types):
        raise InputError("Types needs y_true and y_pred, each as one column, not a whole frame.")
    if columns is not None and not (isinstance(columns, tuple | list) and len(columns) == 2):
        raise InputError(f"columns must be (true, predicted), not {format_value(columns)}.")
    true, pred = columns or (None, None)
    return true, pred


def _count_arrays(
    y_true: Any, y_pred: Any, types: Any, groups: Any, units: Any, soft: bool, labels: Labels
) -> Tally:
    if isinstance(y_pred, str) or any(map(_is_lazy_frame, (y_true, y_pred))):
        raise InputError(
            "To name the columns of a frame, call certify(frame, columns=(true, predicted))."
        )
    if isinstance(types, Bands | Types):
        if soft or labels is not None:
            raise InputError("labels and soft are for classes, not for Bands or Types.")
        type_of_row = types.assign(y_true, y_pred)
        return tables.count_types(type_of_row, len(types), groups=groups, units=units)
    if soft or (get_nesting_depth(y_pred) == 2 and np.shape(y_pred[:1])[-1] > 1):
        return tables.count_probabilities(
            y_true, y_pred, labels, soft=soft, groups=groups, units=units
        )
    return tables.count_pairs(y_true, y_pred, labels, groups=groups, units=units)


def _is_lazy_frame(data: Any) -> bool:
    """Its rows have no fixed order, so they cannot be paired with another's."""
    return hasattr(type(data), "columns") and hasattr(type(data), "explain")
