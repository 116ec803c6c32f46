"""Comparing models on one test set."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, cast

import msgspec

from riskcert.api.certificates import Certificate, build_certificate
from riskcert.certificate.schema import Provenance
from riskcert.certificate.schema.comparison import PairedExamples, PairedUnits
from riskcert.error_types.comparison import Comparison
from riskcert.error_types.costs import extend_labels
from riskcert.error_types.labels import Label, validate_labels
from riskcert.error_types.values import Values
from riskcert.errors import InputError, format_value
from riskcert.evidence.paired import Superiority
from riskcert.evidence.spec import CertificateSpec
from riskcert.metrics.base import serialize_interval
from riskcert.numerics.checks import validate_real
from riskcert.numerics.interval import Interval
from riskcert.output import PathLike
from riskcert.tables import paired
from riskcert.tables.dataset import Dataset
from riskcert.tables.dependence import check_independence
from riskcert.tables.frames import FrameDataset


class ComparisonCertificate(Certificate, kind="comparison"):
    """Bounds on the differences between every pair of models.

    It also serves as its main `interval`: it unpacks, indexes and prints as that interval does.
    """

    @property
    def models(self) -> tuple[str, ...]:
        return tuple(self._space.record.models)

    @property
    def interval(self) -> Interval:
        """The first model minus the second, in the first compared of cost, error and recall."""
        metric = self._space.record.metrics[0]
        interval: Interval = self.analyzer.get_difference(
            metric, self._space.list_members(metric)[0]
        )
        return interval

    @property
    def lower(self) -> float:
        return self.interval.lower

    @property
    def estimate(self) -> float | None:
        return self.interval.estimate

    @property
    def upper(self) -> float:
        return self.interval.upper

    @property
    def claims(self) -> tuple[str, str]:  # type: ignore[override]
        """The claim behind each end of `interval`."""
        return self.interval.claims

    @property
    def better(self) -> str | None:
        """The model that is shown to be better than every other in the metric of `interval`."""
        metric = self._space.record.metrics[0]
        key = metric, self._space.list_members(metric)[0].label
        winners = [
            own.better for own in self.list_superiorities() if (own.metric, own.label) == key
        ]
        return next((x for x in self.models if winners.count(x) == len(self.models) - 1), None)

    def list_superiorities(self) -> list[Superiority]:
        """Which model is shown to be better than which, and in what metric."""
        return list(self.analyzer.list_superiorities())

    def list_requirements(self, margin: float) -> list[str]:
        """For `check`: the first model is at most `margin` worse than each other, in every metric.

        That applies overall and within every group. A positive `margin` tests non-inferiority, and
        a negative one superiority by that much.
        """
        margin, space = validate_real(margin, "margin"), self._space
        record = space.record
        labels = ["*"] if record.recall_labels == record.labels else record.recall_labels
        return [
            f"{metric}_difference[{prefix}{self.models[0]},{other}]{scope} "
            + (f"<= {margin}" if space.is_loss(metric) else f">= {0.0 - margin}")
            for metric in record.metrics
            for prefix in ([f"{label}," for label in labels] if metric == "recall" else [""])
            for other in self.models[1:]
            for scope in (["", "@*"] if self.groups else [""])
        ]

    def to_dict(self, later_costs: Mapping[str, Any] | None = None) -> dict[str, Any]:
        metric = self._space.record.metrics[0]
        return super().to_dict(later_costs) | {
            "models": list(self.models),
            "of": "cost" if metric == "risk" else metric,
            "difference": serialize_interval(self.interval),
            "better": self.better,
            "superiorities": [own._asdict() for own in self.list_superiorities()],
        }

    @property
    def _space(self) -> Comparison:
        return cast(Comparison, self.spec.space)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.interval)

    def __len__(self) -> int:
        return len(self.interval)

    def __getitem__(self, index: Any) -> Any:
        return self.interval[index]

    def __eq__(self, other: object) -> bool:
        return self.interval == other

    def __hash__(self) -> int:
        return hash(self.interval)

    def __str__(self) -> str:
        return str(self.interval)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.models[0]!r} - {self.models[1]!r} in {self}>"


class _Terms(NamedTuple):
    """What is compared. Classes have `costs` and `only`, and values have `values`."""

    delta: float
    candidates: int
    costs: Any = None
    only: Iterable[str] | None = None
    values: Values | None = None
    lower_is_better: bool = False

    def bind_models(self, models: Sequence[str], labels: Any) -> paired.DeclareSpace:
        def declare_space(observed: tuple[Label, ...]) -> Comparison:
            extended = extend_labels(observed, self.costs) if labels is None else None
            inferred = labels is None and extended is None
            return Comparison.declare_classes(
                models, extended or observed, inferred=inferred, costs=self.costs, only=self.only
            )

        return declare_space


def compare(
    y_true: Any,
    first: Any = None,
    second: Any = None,
    labels: Iterable[Any] | None = None,
    costs: Any = None,
    delta: float = 0.05,
    *,
    units: Any = None,
    groups: Any = None,
    only: Iterable[str] | None = None,
    candidates: int = 1,
    columns: Sequence[str] | None = None,
    assume_independent: bool = False,
) -> ComparisonCertificate:
    """Bound the first model's error, or mean cost, minus the second's.

    Below zero, the first is better. Examples on which the models agree cancel, so this is far
    tighter than the difference of two certificates.

    Args:
        y_true: The true classes. With `columns`, a whole data frame, which its own engine counts.
        first: One model's predictions or, without `second`, a dict or frame of several models'.
        second: The other model's predictions.
        labels: Every class that can occur, in order. By default they are taken from the data.
        costs: A cost matrix. The models are then compared on their mean cost.
        delta: The probability that anything the certificate says is wrong.
        units: Each row's patient or customer. Each unit's rows are averaged.
        groups: Each row's group. The models are also compared within each.
        only: The metrics to compare, from "error", "risk", "recall" and "recall[LABEL]".
        candidates: How many such comparisons were tried on these examples.
        columns: The frame's true column, then one for each model. `units` and `groups` then name
            columns too.
        assume_independent: Skip the check of a whole frame for dependent rows.
    """
    terms = _Terms(delta, candidates, costs, only)
    declared = None if labels is None else validate_labels(labels)
    if columns is not None:
        true, *models = _validate_columns(columns, first, second)
        selection = _select_columns(models, true, declared, groups, units, assume_independent)
        return _compare_dataset(FrameDataset(y_true), selection, terms)
    predictions = _name_models(first, second)
    declare_space = terms.bind_models(list(predictions), declared)
    tally = paired.compare_class_arrays(y_true, predictions, declared, declare_space, units, groups)
    return _certify_tally(tally, terms, Provenance())


def compare_means(
    first: Any,
    second: Any = None,
    lower: float = 0,
    upper: float = 1,
    *,
    lower_is_better: bool = False,
    units: Any = None,
    groups: Any = None,
    delta: float = 0.05,
    candidates: int = 1,
    columns: Sequence[str] | None = None,
    assume_independent: bool = False,
) -> ComparisonCertificate:
    """Bound the first model's mean value minus the second's, on the same examples.

    Args:
        first: One model's value for each row or, without `second`, a dict or frame of several
            models'. With `columns`, a whole data frame.
        second: The other model's values.
        lower: The least value that could ever occur. It must not be taken from the data.
        upper: The greatest value that could ever occur.
        lower_is_better: The values are losses. It changes which model is called better.
        columns: The frame's column for each model.

    The other arguments are those of `compare`.
    """
    values = Values.declare(lower, upper)
    terms = _Terms(delta, candidates, values=values, lower_is_better=lower_is_better)
    if columns is not None:
        models = _validate_columns(columns, second)
        selection = _select_columns(models, None, None, groups, units, assume_independent)
        return _compare_dataset(FrameDataset(first), selection, terms)
    arrays = _name_models(first, second)
    space = Comparison.declare_values(list(arrays), values, lower_is_better)
    tally = paired.compare_value_arrays(space, list(arrays.values()), units, groups)
    return _certify_tally(tally, terms, Provenance())


def compare_file(
    path: PathLike,
    selection: paired.PairedSelection,
    *,
    costs: Any = None,
    only: Iterable[str] | None = None,
    value_range: Sequence[float] | None = None,
    lower_is_better: bool = False,
    delta: float = 0.05,
    candidates: int = 1,
) -> ComparisonCertificate:
    """Compare a file's columns of classes or, given `value_range`, of values."""
    values = None if value_range is None else Values.declare(value_range[0], value_range[1])
    terms = _Terms(delta, candidates, costs, only, values, lower_is_better)
    with paired.open_paired_table(path, selection) as table:
        return _compare_dataset(table, selection, terms)


def _compare_dataset(
    dataset: Dataset, selection: paired.PairedSelection, terms: _Terms
) -> ComparisonCertificate:
    selection = paired.resolve_paired_columns(dataset, selection, has_classes=terms.values is None)
    assumptions = check_independence(
        dataset,
        used_columns=[selection.true, *selection.models],
        unit=selection.unit,
        assume_independent=selection.assume_independent,
    )
    if terms.values is None:
        declare_space = terms.bind_models(selection.models, selection.labels)
        tally = paired.compare_class_columns(dataset, selection, declare_space)
    else:
        space = Comparison.declare_values(selection.models, terms.values, terms.lower_is_better)
        tally = paired.compare_value_columns(dataset, selection, space)
    stored = msgspec.to_builtins(selection) if dataset.in_file else None
    provenance = Provenance(selection=stored, assumptions=(*tally.assumptions, *assumptions))
    return _certify_tally(tally, terms, provenance)


def _certify_tally(
    tally: paired.PairedTally, terms: _Terms, provenance: Provenance
) -> ComparisonCertificate:
    spec = CertificateSpec.declare(tally.space, delta=terms.delta, candidates=terms.candidates)
    source = PairedUnits() if tally.has_units else PairedExamples()
    certificate = build_certificate(spec, tally.overall, source, provenance, tally.groups)
    return cast(ComparisonCertificate, certificate)


def _name_models(first: Any, second: Any) -> dict[str, Any]:
    """Each model's column by name. Two series keep their names, if those differ."""
    if second is not None:
        names = [getattr(column, "name", None) for column in (first, second)]
        is_named = all(isinstance(name, str) and name for name in names) and names[0] != names[1]
        keys = map(str, names) if is_named else ("first", "second")
        return dict(zip(keys, (first, second), strict=True))
    frame_columns = getattr(first, "column_names", getattr(first, "columns", None))
    models = first if isinstance(first, Mapping) else frame_columns
    if models is None:
        raise InputError(
            "Give first and second, or one dict or frame with a column for each model. For a whole "
            "frame, name its columns with columns=."
        )
    return {str(name): first[name] for name in models}


def _validate_columns(columns: Any, *arrays: Any) -> list[str]:
    if isinstance(columns, str) or len(columns) < 2 or any(x is not None for x in arrays):
        raise InputError(
            f"columns must list the columns of a whole frame, with no other data beside it, not "
            f"{format_value(columns)}."
        )
    return list(map(str, columns))


def _select_columns(
    models: Sequence[str],
    true: str | None,
    labels: tuple[Label, ...] | None,
    groups: Any,
    units: Any,
    assume_independent: bool,
) -> paired.PairedSelection:
    by = tuple(groups) if isinstance(groups, list) else groups
    if not (isinstance(by, str | tuple | None) and isinstance(units, str | None)):
        raise InputError("With a whole frame, give groups= and units= by column name.")
    return paired.PairedSelection(tuple(models), true, labels, by, units, assume_independent)
