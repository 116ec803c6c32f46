"""The steps of a verification, in order."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from flint import ctx
from msgspec.structs import replace

from riskcert.assumptions import Assumption, format_assumption
from riskcert.audit import exact
from riskcert.audit.base import (
    EvidenceChecker,
    InconsistentCertificateError,
    Step,
    check_shares,
    get_available_delta,
    require,
)
from riskcert.audit.data import check_data
from riskcert.audit.model import check_model
from riskcert.audit.registry import CHECKERS
from riskcert.audit.results import compare_results, derive_gaps
from riskcert.audit.verdict import VerdictChecker
from riskcert.certificate import schema
from riskcert.certificate.schema import migration, wording
from riskcert.certificate.schema.layout import COMMON_RESULTS
from riskcert.certificate.schema.verdict import Mode
from riskcert.output import PathLike

Sentences = tuple[str, ...]
Groups = Mapping[str, EvidenceChecker]


def check_file(
    path: PathLike, data: PathLike | None, model: PathLike | None
) -> tuple[Sentences, Sentences, Sentences]:
    """What failed, what passed, and what was not checked."""
    file = schema.read_file(path)
    if model is None and Path(path).is_dir() and file.provenance.model_sha256:
        model = path
    overall, groups = _create_checkers(file)
    failures: list[str] = []
    checked: list[str] = []
    trusted: Sentences = ()
    with ctx.workprec(exact.PRECISION), np.errstate(all="ignore"):
        try:
            trusted = _list_trusted(file, overall, data, model)
            for statement, step_failures in _generate_steps(file, overall, groups, data, model):
                failure_count = len(failures)
                failures += step_failures
                checked += [statement] * (len(failures) == failure_count)
        except InconsistentCertificateError as error:
            failures.append(str(error))
    return tuple(failures), tuple(checked), trusted


def _create_checkers(file: schema.CertificateFile) -> tuple[EvidenceChecker, Groups]:
    checker_type, terms = CHECKERS[type(file.source)], file.terms
    group_terms = terms
    if terms.frequencies is not None:  # they describe the whole population, and so no group
        group_terms = replace(terms, costs={}, only=None, frequencies=None)
    groups = {
        name: checker_type(f"groups.{name}", record, group_terms, file.source)
        for name, record in file.groups.items()
    }
    return checker_type("overall", file.overall, terms, file.source), groups


def _generate_steps(
    file: schema.CertificateFile,
    overall: EvidenceChecker,
    groups: Groups,
    data: PathLike | None,
    model: PathLike | None,
) -> Iterator[Step]:
    require(file.terms.by_class == file.source.is_by_class, "source contradicts terms.by_class.")
    require(overall.supports_groups or not groups, "This source cannot have groups.")
    for failure in overall.check_source(file):
        raise InconsistentCertificateError(failure)
    if groups:
        failures = overall.check_groups(list(groups.values()))
        yield "The groups' evidence adds up to the overall evidence.", failures
    if _get_mode(file) == "certificate":
        yield from _check_statement(file, overall, groups)
    else:
        records = [file.overall, *file.groups.values()]
        is_bare = not (file.results or any(record.claims for record in records))
        require(is_bare, "A verdict that was tested afresh cannot also state results.")
    if file.verdict is not None:
        checker = VerdictChecker(file.verdict, overall, groups)
        yield "Each test of the verdict follows from the evidence.", checker.check_tests()
        yield "Each requirement's outcome follows from its tests.", checker.check_findings()
    yield "The guarantee and the assumptions match the evidence.", _check_wording(file, overall)
    if model is not None:
        yield from check_model(file, model)
    if data is not None:
        yield from check_data(file, overall, groups, data, model)


def _get_mode(file: schema.CertificateFile) -> Mode:
    return "certificate" if file.verdict is None else file.verdict.mode


def _check_statement(
    file: schema.CertificateFile, overall: EvidenceChecker, groups: Groups
) -> Iterator[Step]:
    yield (
        f"Each claim keeps to the share of delta, {file.terms.delta}, that the terms give it.",
        _check_allocation(overall, groups),
    )
    checkers = [overall, *groups.values()]
    yield "Each claim follows from the evidence.", (f for c in checkers for f in c.check_claims())
    results = _derive_results(file, overall, groups)
    yield "Each result follows from the claims.", compare_results("results", file.results, results)


def _check_allocation(overall: EvidenceChecker, groups: Groups) -> Iterator[str]:
    available = get_available_delta(overall.terms)
    if not groups:
        yield from check_shares([overall], available)
        return
    overall_fraction, group_fraction = overall.split_among_groups(len(groups))
    yield from check_shares([overall], available * overall_fraction)
    yield from check_shares(list(groups.values()), available * group_fraction)


def _derive_results(
    file: schema.CertificateFile, overall: EvidenceChecker, groups: Groups
) -> dict[str, Any]:
    def derive(checker: EvidenceChecker) -> dict[str, Any]:
        results: dict[str, Any] = {"m": checker.m, "risks": {}, **dict.fromkeys(COMMON_RESULTS)}
        results |= checker.results
        absent = migration.RESULTS_SINCE_FORMAT_2 if file.version == 1 else ()
        return {name: value for name, value in results.items() if name not in absent}

    outcomes = file.terms.outcomes
    results = {"kind": outcomes.kind, "delta": file.terms.delta, "labels": outcomes.get_labels()}
    results |= derive(overall)
    group_results = {name: derive(group) for name, group in groups.items()}
    if groups:
        results["groups"] = group_results
    if len(groups) > 1:
        results["gaps"] = derive_gaps(list(map(overall.select_gap_results, group_results.values())))
    return results


def _list_assumptions(
    file: schema.CertificateFile, overall: EvidenceChecker
) -> list[Assumption | str]:
    terms = file.terms
    assumptions = wording.list_assumptions(
        terms.outcomes,
        file.source,
        candidate_count=terms.candidates,
        by_class=terms.by_class,
        has_frequencies=terms.frequencies is not None,
        has_groups=bool(file.groups),
        has_declarations=bool(terms.costs or terms.only),
        has_equal_classes=overall.has_equal_classes,
        mode=_get_mode(file),
    )
    return [*assumptions, *file.provenance.assumptions]


def _check_wording(file: schema.CertificateFile, overall: EvidenceChecker) -> Iterator[str]:
    guarantee = wording.format_guarantee(file.terms.delta, overall.m, file.source, _get_mode(file))
    yield from compare_results("guarantee", file.guarantee, guarantee)
    assumptions = _list_assumptions(file, overall)
    if file.version == 1:
        assumptions = [*migration.list_format_1_assumptions(file), *file.provenance.assumptions]
    yield from compare_results("assumptions", file.assumptions, assumptions)


def _list_trusted(
    file: schema.CertificateFile,
    overall: EvidenceChecker,
    data: PathLike | None,
    model: PathLike | None,
) -> Sentences:
    sentences = [
        *map(format_assumption, _list_assumptions(file, overall)),
        "Delta was fixed before seeing the results, and every attempt is counted in candidates.",
    ]
    if obstacle := overall.get_recount_obstacle(file, data, model):
        sentences.append(f"The counts are those of the model in question. {obstacle}")
    elif model is None:
        sentences.append("The predictions in the data are those of the model in question.")
    return *sentences, *overall.list_trusted(file, model)
