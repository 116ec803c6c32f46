"""Certifying the mean and the quantiles of a bounded value."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, cast

import msgspec

from riskcert.api.certificates import Certificate, build_certificate
from riskcert.api.proxy import ProxyCertificate, certify_proxy_values
from riskcert.certificate.schema import Provenance
from riskcert.certificate.schema.means import HeldOutValues, UnitValues
from riskcert.error_types.values import Values
from riskcert.errors import InputError, format_value
from riskcert.evidence.spec import CertificateSpec
from riskcert.numerics.checks import validate_real
from riskcert.numerics.interval import Interval
from riskcert.output import PathLike
from riskcert.tables import values as readers
from riskcert.tables.dataset import Dataset
from riskcert.tables.dependence import check_independence
from riskcert.tables.frames import FrameDataset


class MeanCertificate(Certificate, kind="values"):
    """Bounds on the mean and the quantiles of a bounded value."""

    def mean(self) -> Interval:
        """The mean value. With units, the mean of the units' averages."""
        return self.get_interval("mean")

    def quantile(self, level: float) -> Interval:
        """The least value that a share `level` of the examples, or units, does not exceed."""
        return self.get_interval("quantile", level)


def certify_mean(
    values: Any,
    lower: float = 0,
    upper: float = 1,
    *,
    units: Any = None,
    groups: Any = None,
    proxy: Any = None,
    delta: float = 0.05,
    only: Iterable[str] | None = None,
    candidates: int = 1,
    column: str | None = None,
    assume_independent: bool = False,
) -> MeanCertificate | ProxyCertificate:
    """Certify the mean of any bounded value of a fixed model, on examples that it has never seen.

    Args:
        values: One number for each row: right or wrong, partial credit, a rating, a capped error.
            With `column`, a whole data frame, which is summarized by its own engine.
        lower: The least value that could ever occur. It must not be taken from the data.
        upper: The greatest value that could ever occur.
        units: Each row's prompt, patient or customer. Each unit's rows are averaged.
        groups: Each row's group, such as its task.
        proxy: A judge's value for every row. `values` is then NaN, except on a uniformly random
            subset of rows or units, and the result is a `ProxyCertificate`.
        delta: The probability that anything the certificate says is wrong.
        only: `["mean"]` or `["quantile"]`, to spend all of delta on that.
        candidates: How many models or prompts were tried on these examples.
        column: The column of values in a whole frame. `units` and `groups` then name columns too.
        assume_independent: Skip the check of a whole frame for repeating identifiers.
    """
    spec = CertificateSpec.declare(
        Values.declare(lower, upper), only=only, delta=delta, candidates=candidates
    )
    if proxy is not None:
        if column is not None:
            raise InputError("With proxy=, give values and proxy as columns, not a whole frame.")
        return certify_proxy_values(spec, values, proxy, units, groups)
    if column is None:
        value_range = cast(Values, spec.space).value_range
        return _certify_tally(spec, readers.summarize_array(values, value_range, units, groups))
    by = tuple(groups) if isinstance(groups, list) else groups
    selection = readers.ValueSelection(
        column, by=by, unit=units, assume_independent=assume_independent
    )
    return _certify_dataset(FrameDataset(values), selection, spec)


def certify_value_file(
    path: PathLike,
    *,
    value: str,
    range: tuple[float, float] = (0.0, 1.0),
    by: str | tuple[str, ...] | None = None,
    unit: str | None = None,
    assume_independent: bool = False,
    only: Iterable[str] | None = None,
    delta: float = 0.05,
    candidates: int = 1,
) -> MeanCertificate:
    """Certify a column of values. The keywords are the options of the command."""
    space = Values.declare(*range)
    spec = CertificateSpec.declare(space, only=only, delta=delta, candidates=candidates)
    selection = readers.ValueSelection(
        value, by=by, unit=unit, assume_independent=assume_independent
    )
    with readers.open_value_table(path, selection) as table:
        return _certify_dataset(table, selection, spec)


def certify_capped_error_file(
    path: PathLike,
    *,
    cap: float,
    true: str | None = None,
    pred: str | None = None,
    measure: Any = "absolute",
    by: str | tuple[str, ...] | None = None,
    unit: str | None = None,
    assume_independent: bool = False,
    only: Iterable[str] | None = None,
    delta: float = 0.05,
    candidates: int = 1,
) -> MeanCertificate:
    """Certify a regression's error, with any error larger in size than `cap` counted as `cap`."""
    cap = validate_real(cap, "--cap")
    if cap <= 0:
        raise InputError(f"--cap must be above 0, not {format_value(cap)}.")
    space = Values.declare(-cap if measure == "signed" else 0, cap)
    spec = CertificateSpec.declare(space, only=only, delta=delta, candidates=candidates)
    selection = readers.ValueSelection(None, true, pred, cap, measure, by, unit, assume_independent)
    with readers.open_value_table(path, selection) as table:
        return _certify_dataset(table, selection, spec)


def _certify_dataset(
    dataset: Dataset, selection: readers.ValueSelection, spec: CertificateSpec
) -> MeanCertificate:
    selection = readers.resolve_value_columns(dataset, selection)
    assumptions = check_independence(
        dataset,
        used_columns=[selection.value, selection.true, selection.pred],
        unit=selection.unit,
        assume_independent=selection.assume_independent,
    )
    tally = readers.summarize_dataset(dataset, selection, cast(Values, spec.space).value_range)
    stored_selection = msgspec.to_builtins(selection) if dataset.in_file else None
    tally = replace(tally, assumptions=(*tally.assumptions, *assumptions))
    return _certify_tally(spec, tally, stored_selection)


def _certify_tally(
    spec: CertificateSpec, tally: readers.ValueTally, selection: dict[str, Any] | None = None
) -> MeanCertificate:
    spec = replace(spec, space=replace(cast(Values, spec.space), name=tally.name))
    source = UnitValues() if tally.has_units else HeldOutValues()
    provenance = Provenance(selection=selection, assumptions=tally.assumptions)
    certificate = build_certificate(spec, tally.overall, source, provenance, tally.groups)
    return cast(MeanCertificate, certificate)
