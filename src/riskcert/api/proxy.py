"""Certifying from a few reference labels and a proxy's labels on every row."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, cast

import msgspec

from riskcert.api.certificates import Certificate, build_certificate
from riskcert.certificate.schema import Provenance
from riskcert.certificate.schema.proxy import UnitsWithProxy, WithProxy
from riskcert.error_types import build_space
from riskcert.error_types.labels import Label
from riskcert.error_types.values import Values
from riskcert.errors import InputError
from riskcert.evidence.spec import CertificateSpec
from riskcert.numerics.interval import Interval
from riskcert.output import PathLike
from riskcert.tables import proxy as readers
from riskcert.tables.dependence import check_independence
from riskcert.tables.groups import list_group_columns
from riskcert.tables.plausibility import check_no_count_column


class ProxyCertificate(Certificate, kind="proxy"):
    """Bounds on what the reference labels would show, whatever the proxy's accuracy."""

    @property
    def equivalent_labels(self) -> int | None:
        """About how many reference labels alone would bound the mean or the error as tightly."""
        return cast(int | None, self.analyzer.get_equivalent_labels())

    def mean(self) -> Interval:
        """The mean reference value. With units, the mean of the units' averages."""
        return self.get_interval("mean")

    def accuracy(self) -> Interval:
        """The probability that a prediction equals the reference label."""
        return self.get_interval("accuracy")

    def recall(self, label: Label) -> Interval:
        """The share of a reference class's examples that are predicted as that class."""
        return self.get_interval("recall", label)

    def precision(self, label: Label) -> Interval:
        """The share of a class's predictions that equal the reference label."""
        return self.get_interval("precision", label)


def certify_proxy_classes(
    y_true: Any, y_pred: Any, proxy: Any, labels: Any, groups: Any, **spec_arguments: Any
) -> ProxyCertificate:
    """`certify` with `proxy=`. `spec_arguments` go to `CertificateSpec.declare`."""
    tally = readers.tally_class_arrays(y_true, y_pred, proxy, labels, groups)
    space = build_space(None, tally.labels, inferred=labels is None)
    return _certify_tally(CertificateSpec.declare(space, **spec_arguments), tally, Provenance())


def certify_proxy_values(
    spec: CertificateSpec, values: Any, proxy: Any, units: Any, groups: Any
) -> ProxyCertificate:
    """`certify_mean` with `proxy=`."""
    value_range = cast(Values, spec.space).value_range
    tally = readers.tally_value_arrays(values, proxy, value_range, units, groups)
    return _certify_tally(spec, tally, Provenance())


def certify_proxy_file(
    path: PathLike,
    *,
    proxy: str,
    value: str | None = None,
    range: tuple[float, float] | None = None,
    true: str | None = None,
    pred: str | None = None,
    labels: tuple[str, ...] | None = None,
    by: str | tuple[str, ...] | None = None,
    unit: str | None = None,
    assume_independent: bool = False,
    costs: Any = None,
    only: Iterable[str] | None = None,
    delta: float = 0.05,
    candidates: int = 1,
) -> ProxyCertificate:
    """Certify a partly labelled file. The keywords are the options of the command."""
    if value is not None and (true or pred or labels or costs):
        raise InputError("--true, --pred, --labels and --costs do not apply with --value.")
    if value is None and (unit or range):
        raise InputError(
            "With --proxy, --unit and --range need --value. For the error of units, give a column "
            "that is 1 for a wrong prediction, and the same from the proxy."
        )
    values = None if value is None else Values.declare(*range or (0, 1))
    selection = readers.ProxySelection(
        proxy, value, true, pred, labels, by, unit, assume_independent
    )
    with readers.open_proxy_table(path, selection) as table:
        selection = readers.resolve_proxy_columns(table, selection)
        numbers = [] if values is None else selection.list_outcome_columns()
        keys = [
            *selection.list_outcome_columns(),
            *list_group_columns(selection.by),
            selection.unit,
        ]
        check_no_count_column(table, [key for key in keys if key and key not in numbers], numbers)
        assumptions = check_independence(
            table,
            used_columns=selection.list_outcome_columns(),
            unit=selection.unit,
            assume_independent=assume_independent,
        )
        value_range = None if values is None else values.value_range
        tally = readers.tally_proxy_dataset(table, selection, value_range)
    space = (
        build_space(None, tally.labels, inferred=labels is None)
        if values is None
        else replace(values, name=selection.value)
    )
    spec = CertificateSpec.declare(
        space, costs=costs, only=only, delta=delta, candidates=candidates
    )
    provenance = Provenance(selection=msgspec.to_builtins(selection), assumptions=assumptions)
    return _certify_tally(spec, tally, provenance)


def _certify_tally(
    spec: CertificateSpec, tally: readers.ProxyTally, provenance: Provenance
) -> ProxyCertificate:
    source = UnitsWithProxy() if tally.has_units else WithProxy()
    certificate = build_certificate(spec, tally.overall, source, provenance, tally.groups)
    return cast(ProxyCertificate, certificate)
