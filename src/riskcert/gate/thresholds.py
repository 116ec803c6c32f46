"""Choosing the best threshold at which requirements are certified, on the same rows."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import msgspec
import numpy as np

from riskcert.bounds.polytope import round_fraction
from riskcert.bounds.thresholds import FN, FP, TN, TP, CellRequirement
from riskcert.certificate.schema.scores import (
    MAX_REQUIREMENTS,
    SelectedCutoff,
    ThresholdRequirement,
)
from riskcert.error_types.labels import LabelIndex
from riskcert.errors import InputError, format_value
from riskcert.evidence.spec import CertificateSpec
from riskcert.evidence.thresholds import (
    CLASS_RATIOS,
    CUTOFF_RATIOS,
    REQUIREMENTS,
    THRESHOLD_RATIOS,
    Selected,
    ThresholdAnalyzer,
    build_cell_requirement,
    build_tests,
    get_weights,
)
from riskcert.gate import threshold_search as search
from riskcert.gate.requirement import Requirement, parse_argument, parse_requirements
from riskcert.gate.threshold_search import BoundTest, RankedRows
from riskcert.gate.verdict import Finding
from riskcert.metrics.costs import find_declared_costs
from riskcert.numerics.arrays import Floats, Integers
from riskcert.numerics.interval import divide_or_default
from riskcert.tables.scores import ScoreRows

_BALANCED_ACCURACY = "balanced_accuracy"
_CLASS_CONDITIONAL = ("recall", "specificity")


class Objective(NamedTuple):
    """The sample's value of `metric` times `sign` is maximised."""

    metric: str
    argument: str | None
    sign: int


class Choice(NamedTuple):
    """`source.threshold` passes, or else comes closest. `findings` are at that threshold."""

    source: Selected
    findings: tuple[Finding, ...]


def choose_threshold(
    spec: CertificateSpec,
    source: Selected,
    rows: ScoreRows,
    requirements: str | Iterable[str],
    maximize: str | None,
    minimize: str | None,
) -> Choice:
    """`source` has placeholders for its threshold and its requirements."""
    resolved = _resolve_requirements(
        spec, source, parse_requirements(requirements), rows.group_names
    )
    source = msgspec.structs.replace(source, requirements=resolved)
    objective = _resolve_objective(spec, source, maximize, minimize)

    scores, ranks = np.unique(-rows.scores, return_inverse=True)
    overall = RankedRows(rows.is_positive, ranks, rows.units)
    parts: dict[str | None, RankedRows] = {None: overall}
    for name, part in rows.split_groups():
        parts[name] = RankedRows(
            part.is_positive, np.searchsorted(scores, -part.scores), part.units
        )
    delta = ThresholdAnalyzer.allocate_delta(spec, [REQUIREMENTS])[REQUIREMENTS.name].delta
    tests = {
        (requirement, name): BoundTest(test, part)
        for name, part in parts.items()
        for requirement, test in build_tests(spec, source, delta, name, part.size).items()
    }

    candidates = search.filter_candidates(list(tests.values()), len(scores) + 1)
    candidates, prefers_low = _order_candidates(spec, source, objective, overall, candidates)
    best = search.find_first_passing(list(tests.values()), candidates)
    if best is None:
        best = search.find_closest_candidate(list(tests.values()), len(scores) + 1)
    threshold = search.place_threshold(-scores, best, prefers_low) + 0.0
    findings = tuple(_build_finding(*key, test, best) for key, test in tests.items())
    return Choice(msgspec.structs.replace(source, threshold=threshold), findings)


def _resolve_requirements(
    spec: CertificateSpec, source: Selected, parsed: Sequence[Requirement], groups: Sequence[str]
) -> tuple[ThresholdRequirement, ...]:
    resolved: dict[ThresholdRequirement, None] = {}
    for requirement in parsed:
        text = format_value(str(requirement))
        if requirement.gap:
            raise InputError(f"{text}: a threshold cannot be chosen for a gap. Require a level @*.")
        if requirement.group is not None and not groups:
            raise InputError(f"{text} needs groups. Give --by or groups=.")
        for_every_group = (requirement.group or "").strip() == "*" and "*" not in groups
        group = None
        if requirement.group is not None and not for_every_group:
            group = str(parse_argument(requirement.group, LabelIndex(groups, "group"))[0])
        for argument in _resolve_arguments(spec, source, requirement):
            record = ThresholdRequirement(
                requirement.metric,  # type: ignore[arg-type]
                requirement.comparison,  # type: ignore[arg-type]
                requirement.threshold,
                argument,
                group,
                for_every_group,
            )
            _validate_requirement(spec, source, record)
            resolved[record] = None
    if len(resolved) > MAX_REQUIREMENTS:
        raise InputError(f"Give at most {MAX_REQUIREMENTS} requirements. @* counts as one.")
    return tuple(resolved)


def _resolve_arguments(
    spec: CertificateSpec, source: Selected, requirement: Requirement
) -> Iterator[str | None]:
    """A class metric without a class is about the positive one."""
    metric, text = requirement.metric, next(iter(requirement.arguments), None)
    is_cutoff = isinstance(source, SelectedCutoff)
    supported = [*CUTOFF_RATIOS] if is_cutoff else [*THRESHOLD_RATIOS, "risk"]
    if metric not in supported:
        raise InputError(
            f"A {'cut-off' if is_cutoff else 'threshold'} can be chosen by {', '.join(supported)}, "
            f"not by {format_value(metric)}."
        )
    if metric in CLASS_RATIOS:
        index = spec.space.index
        positive = index.labels[getattr(source, "positive", 1)]
        yield from map(str, [positive] if text is None else parse_argument(text, index))
    elif metric == "risk":
        default = find_declared_costs(spec)
        index = LabelIndex(spec.costs, "declared cost")
        yield from map(str, [default] if text is None else parse_argument(text, index))
    elif text is None:
        yield None
    else:
        raise InputError(f"{metric} takes no name in brackets here.")


def _validate_requirement(
    spec: CertificateSpec, source: Selected, requirement: ThresholdRequirement
) -> None:
    text, cells = format_value(str(requirement)), build_cell_requirement(spec, source, requirement)
    _validate_design(spec, requirement.metric, text)
    if max(replace(cells, level=Fraction(requirement.level)).loss) <= 0:
        raise InputError(f"{text} restricts no threshold. Give a level that the metric can miss.")
    if cells.select_method(source.has_units) is None:
        raise InputError(f"{text} rewards both kinds of error. Reverse its comparison.")


def _validate_design(spec: CertificateSpec, metric: str, text: str) -> None:
    if spec.by_class and metric not in _CLASS_CONDITIONAL:
        raise InputError(
            f"{text} depends on how common each class is, which a test set drawn class by class "
            "does not show. Use recall and specificity, or `certify --score` with --frequencies."
        )


def _resolve_objective(
    spec: CertificateSpec, source: Selected, maximize: str | None, minimize: str | None
) -> Objective:
    if maximize is not None and minimize is not None:
        raise InputError("Give one metric, either to maximize or to minimize.")
    text = minimize if maximize is None else maximize
    if text is None:
        return _get_default_objective(spec, source)
    try:
        subject = Requirement.parse(f"{text} >= 0")
    except InputError as error:
        raise InputError(
            f"Name a metric, such as f1 or recall[cat], not {format_value(text)}."
        ) from error
    if subject.is_about_groups:
        raise InputError(f"The objective {format_value(text)} must be about all the rows.")
    sign = -1 if maximize is None else 1
    if (subject.metric in ("error", "risk")) == (sign > 0) and subject.metric != "selection_rate":
        opposite = "minimize" if sign > 0 else "maximize"
        raise InputError(
            f"That asks for the worst {subject.metric}. To get the best, {opposite} it."
        )
    if subject.metric == _BALANCED_ACCURACY and not isinstance(source, SelectedCutoff):
        return Objective(_BALANCED_ACCURACY, None, sign)
    _validate_design(spec, subject.metric, format_value(text))
    argument, *others = _resolve_arguments(spec, source, subject)
    if others:
        raise InputError(f"The objective {format_value(text)} must be one number.")
    return Objective(subject.metric, argument, sign)


def _get_default_objective(spec: CertificateSpec, source: Selected) -> Objective:
    """The least cost if there are costs, and otherwise whatever the requirements trade away."""
    if spec.costs:
        return Objective("risk", find_declared_costs(spec), -1)
    cells = [build_cell_requirement(spec, source, own) for own in source.requirements]
    directions = set(map(_get_preferred_direction, cells))
    if isinstance(source, SelectedCutoff):
        return Objective("answered", None, -1 if directions == {"low"} else 1)
    if directions in ({"low"}, {"high"}):
        positive = str(spec.space.index.labels[source.positive])
        return Objective("specificity" if "low" in directions else "recall", positive, 1)
    for requirement in source.requirements:
        if requirement.metric in ("f1", "error", "accuracy"):
            sign = -1 if requirement.metric == "error" else 1
            return Objective(requirement.metric, requirement.argument, sign)
    return Objective(_BALANCED_ACCURACY, None, 1)


def _get_preferred_direction(cells: CellRequirement) -> str | None:
    method = cells.select_method(has_units=False)
    if method == "boundary":
        return "high" if cells.loss[TN] == 0 else "low"
    return method


def _order_candidates(
    spec: CertificateSpec,
    source: Selected,
    objective: Objective,
    rows: RankedRows,
    candidates: Integers,
) -> tuple[Integers, bool]:
    """The best first, and whether the objective improves as the threshold falls."""
    if objective.metric == _BALANCED_ACCURACY:
        cells = rows.count_cells(candidates)
        recalls = divide_or_default(cells[[TN, TP]], cells[[TN, TP]] + cells[[FP, FN]], 0.0)
        values = recalls.sum(axis=0)
    else:
        numerator, denominator = get_weights(spec, source, objective.metric, objective.argument)
        if objective.metric in (*_CLASS_CONDITIONAL, "selection_rate", "answered"):
            # The truth is monotone, so the extreme threshold is best even where the sample is flat.
            prefers_low = objective.sign * (numerator[FP] + numerator[TP]) > objective.sign * (
                numerator[TN] + numerator[FN]
            )
            return candidates[::-1] if prefers_low else candidates, prefers_low
        cells = rows.count_cells(candidates)
        values = _estimate_ratio(numerator, denominator, cells)
    keys = np.nan_to_num(-objective.sign * values, nan=np.inf)
    # Among equals, the most correct predictions.
    return candidates[np.lexsort((-cells[TN] - cells[TP], keys))], False


def _estimate_ratio(
    numerator: Sequence[object], denominator: Sequence[object], cells: Floats
) -> Floats:
    return divide_or_default(
        np.array(numerator, float) @ cells, np.array(denominator, float) @ cells
    )


def _build_finding(
    record: ThresholdRequirement, group: str | None, test: BoundTest, candidate: int
) -> Finding:
    arguments = () if record.argument is None else (record.argument,)
    requirement = Requirement(record.metric, arguments, record.comparison, record.level, group)
    cells, counts = test.test.requirement, test.rows.count_cells(np.array([candidate]))
    value = float(_estimate_ratio(cells.numerator, cells.denominator, counts)[0])
    estimate = None if math.isnan(value) else value
    if test.passes_at(candidate):
        bound = round_fraction(cells.level, cells.sign * math.inf)
        return Finding(requirement, "certified", bound, estimate)
    return Finding(requirement, "not enough data", test.find_certified_level(candidate), estimate)
