"""Tuning a fixed model's decision rule on the bound, and certifying it on the same rows."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

import msgspec
import numpy as np
from numpy.typing import NDArray

from riskcert.api.certificates import Certificate, ConfusionCertificate, build_certificate, load
from riskcert.api.units import build_unit_certificate
from riskcert.assumptions import Assumption
from riskcert.certificate.allocation import allocate_delta
from riskcert.certificate.schema import HeldOut, Provenance
from riskcert.certificate.schema.rule import DecisionRuleRecord
from riskcert.decision_rules.scoring import apply_rule
from riskcert.decision_rules.search import SearchProblem, search_rules
from riskcert.error_types import Classes
from riskcert.errors import InputError
from riskcert.evidence.spec import CertificateSpec, get_risk_claim_name
from riskcert.metrics.costs import find_declared_costs
from riskcert.numerics.arrays import Floats
from riskcert.output import PathLike
from riskcert.tables import compute_sha256, probability_rows
from riskcert.tables.probability_rows import ProbabilityRows
from riskcert.tables.selection import Selection
from riskcert.tables.table import Table
from riskcert.tables.units import encode_units

_FINALIST_COUNT = 4
_LATER_COST_NATS = (8.0, 30.0)
"""The claims that price later costs are looser than one declared claim, as if at these nats."""


@dataclass(frozen=True, eq=False)
class TunedRule:
    """A deterministic rule from class probabilities to a class, and its `certificate`.

    Every rule that descends from one `tune_decision_rule` call is inside one statement: with
    probability 1 - delta, all their certificates hold at once.
    """

    certificate: ConfusionCertificate
    _rows: ProbabilityRows | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.certificate.spec.rule is None:
            raise InputError("This certificate has no decision rule. `riskcert tune` makes one.")

    @property
    def rule(self) -> DecisionRuleRecord:
        return cast(DecisionRuleRecord, self.certificate.spec.rule)

    def predict(self, probabilities: Any) -> NDArray[Any]:
        """The class of each row. The columns are named or ordered as they were for tuning."""
        labels = self.certificate.labels
        return self._apply(
            probability_rows.read_new_probabilities(probabilities, self.rule, labels)
        )

    def predict_table(self, table: Table) -> NDArray[Any]:
        labels = self.certificate.labels
        return self._apply(probability_rows.read_new_probability_table(table, self.rule, labels))

    def retune_rule(self, later_costs: Any) -> Self:
        """The best rule for other costs, under the same delta. Its `certificate.risk` prices them.

        `later_costs` is a cost matrix, or the name of declared costs. They are not declared, since
        that would make a separate statement.
        """
        if later_costs is None:
            raise InputError("later_costs must be a cost matrix or the name of declared costs.")
        if self._rows is None:
            raise InputError("To tune again, give load_decision_rule the rows of the first tuning.")
        spec, provenance = self.certificate.spec, self.certificate.provenance
        certificate = _find_best_certificate(self._rows, spec, provenance, later_costs)
        return replace(self, certificate=certificate)

    def save(self, path: PathLike) -> None:
        """Write the certificate, which holds the rule."""
        self.certificate.save(path)

    def __str__(self) -> str:
        return str(self.certificate)

    def _apply(self, probabilities: Floats) -> NDArray[Any]:
        labels = self.certificate.labels
        is_one_type = len(set(map(type, labels))) == 1
        indices = apply_rule(self.rule, probabilities, self.certificate.spec.costs)
        return np.array(labels, None if is_one_type else object)[indices]


def tune_decision_rule(
    y_true: Any,
    probabilities: Any,
    *,
    labels: Iterable[Any] | None = None,
    costs: Any = None,
    only: Iterable[str] | None = None,
    delta: float = 0.05,
    groups: Any = None,
    units: Any = None,
    candidates: int = 1,
) -> TunedRule:
    """Find the decision rule with the lowest certified cost, and certify it on the same rows.

    Args:
        y_true: The true classes of examples that the model has never seen.
        probabilities: The model's class probabilities. A frame's columns are named after the
            classes, and an array's follow `labels`.
        labels: Every class, in order. By default they are taken from the data.
        costs: The costs to minimise; or several by name, of which the first is minimised. Without
            them, the error is minimised.
        only: The queries on which to spend all of delta. `["risk"]` is tightest, and
            `["risk", "later_costs"]` keeps what `retune_rule` needs.
        delta: The probability that anything the certificate says is wrong.
        groups: Each row's group, such as its site.
        units: Each row's patient or customer. Each unit's rows are averaged.
        candidates: How many models were tuned on these examples.
    """
    rows = probability_rows.read_probability_arrays(y_true, probabilities, labels, groups, units)
    return _tune_rows(rows, costs=costs, only=only, delta=delta, candidates=candidates)


def tune_file(path: PathLike, selection: Selection, **spec_arguments: Any) -> TunedRule:
    """`tune_decision_rule` for a file. `spec_arguments` go to `CertificateSpec.declare`."""
    return _tune_rows(probability_rows.read_probability_file(path, selection), **spec_arguments)


def load_decision_rule(
    path: PathLike,
    y_true: Any = None,
    probabilities: Any = None,
    *,
    groups: Any = None,
    units: Any = None,
) -> TunedRule:
    """Open a saved rule. To call `retune_rule`, also give the rows that it was tuned on."""
    tuned = TunedRule(cast(ConfusionCertificate, load(path)))
    if y_true is None and probabilities is None:
        return tuned
    labels = tuned.certificate.labels
    aligned = probability_rows.read_new_probabilities(probabilities, tuned.rule, labels)
    rows = probability_rows.read_probability_arrays(y_true, aligned, labels, groups, units)
    return _attach_rows(tuned, rows)


def load_rule_with_file(path: PathLike, data: PathLike) -> TunedRule:
    """A saved rule, with the rows of the file `data` that it was tuned on."""
    tuned = load_decision_rule(path)
    provenance = tuned.certificate.provenance
    if provenance.selection is None:
        raise InputError(f"{path} was tuned in Python. Tune it again with load_decision_rule.")
    if provenance.data_sha256 not in (None, compute_sha256(data)):
        raise InputError(_DIFFERENT_ROWS)
    selection = probability_rows.decode_selection(provenance.selection)
    return _attach_rows(tuned, probability_rows.read_probability_file(data, selection))


_DIFFERENT_ROWS = (
    "These are not the rows that the rule was tuned on, and the guarantee extends only to those. "
    "Give the same rows, groups and units, or tune from the start."
)


def _attach_rows(tuned: TunedRule, rows: ProbabilityRows) -> TunedRule:
    def list_evidence(certificate: Certificate) -> list[Any]:
        groups = {name: own.analyzer.encode_evidence() for name, own in certificate.groups.items()}
        return [certificate.analyzer.encode_evidence(), groups]

    saved = tuned.certificate
    if rows.classes.labels != saved.labels:
        raise InputError(_DIFFERENT_ROWS)
    recounted = _certify_rule(rows, saved.spec, saved.provenance, tuned.rule)
    if list_evidence(recounted) != list_evidence(saved):
        raise InputError(_DIFFERENT_ROWS)
    return TunedRule(saved, rows)


def _tune_rows(rows: ProbabilityRows, **spec_arguments: Any) -> TunedRule:
    space = Classes(rows.classes.labels, rows.classes.labels_inferred)
    spec = CertificateSpec.declare(space, **spec_arguments)
    target = next(iter(spec.costs), None)
    if _get_claim_name(target) not in allocate_delta(spec, HeldOut()):
        raise InputError(f"only must include {'risk' if target else 'error'}, which is minimised.")
    argmax_rule = DecisionRuleRecord(cost_count=len(spec.costs), columns=rows.list_columns())
    provenance = Provenance(
        selection=None if rows.selection is None else msgspec.to_builtins(rows.selection),
        assumptions=(Assumption("tuned-rule"), *rows.assumptions),
    )
    spec = replace(spec, rule=argmax_rule)
    return TunedRule(_find_best_certificate(rows, spec, provenance, target), rows)


def _find_best_certificate(
    rows: ProbabilityRows, spec: CertificateSpec, provenance: Provenance, target: Any
) -> ConfusionCertificate:
    """The search's finalists and `spec.rule`, ranked by their exact bounds on `target`.

    `target` is the name of declared costs, later costs, or None for the error.
    """

    def bound_target(certificate: Certificate) -> float:
        return (certificate.error() if target is None else certificate.risk(target)).upper

    current = cast(DecisionRuleRecord, spec.rule)
    rules = [current]
    for problem in _build_problems(rows, spec, target):
        rules += [result.rule for result in search_rules(problem)[:_FINALIST_COUNT]]
    rules += [
        DecisionRuleRecord(name, cost_count=current.cost_count) for name in (None, *spec.costs)
    ]
    distinct = dict.fromkeys(msgspec.structs.replace(x, columns=current.columns) for x in rules)
    return min((_certify_rule(rows, spec, provenance, x) for x in distinct), key=bound_target)


def _build_problems(
    rows: ProbabilityRows, spec: CertificateSpec, target: Any
) -> list[SearchProblem]:
    shares = allocate_delta(replace(spec, rule=None), HeldOut())
    if target is None or isinstance(target, str):
        costs = 1 - np.eye(len(spec.space.index))
        if target is not None:
            costs = spec.costs[find_declared_costs(spec, target)]
        confidence_nats = [-math.log(shares.get(_get_claim_name(target), spec.delta))]
    else:
        costs = spec.space.build_loss(target)
        confidence_nats = [nats - math.log(spec.delta) for nats in _LATER_COST_NATS]
    true_indices = rows.classes.true_indices
    units = np.arange(len(true_indices)) if rows.units is None else encode_units(rows.units)
    sizes = np.bincount(units)
    weights = 1 / sizes[units]
    return [
        SearchProblem(
            true_indices, rows.probabilities, weights, len(sizes), spec.costs, costs, nats
        )
        for nats in confidence_nats
    ]


def _certify_rule(
    rows: ProbabilityRows, spec: CertificateSpec, provenance: Provenance, rule: DecisionRuleRecord
) -> ConfusionCertificate:
    tally = rows.count_outcomes(rule, spec.costs)
    spec = replace(spec, rule=rule)
    if tally.units is None:
        certificate = build_certificate(
            spec, tally.sparse_counts, HeldOut(), provenance, tally.sparse_groups
        )
    else:
        certificate = build_unit_certificate(spec, tally.units, provenance)
    return cast(ConfusionCertificate, certificate)


def _get_claim_name(costs_name: str | None) -> str:
    return "error" if costs_name is None else get_risk_claim_name(costs_name)
