"""Assembling the report of a certificate or of a verdict."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from hashlib import sha256

import msgspec

from riskcert.assumptions import Assumption, format_assumption
from riskcert.certificate.statement import Statement
from riskcert.errors import escape_control_characters
from riskcert.gate.verdict import Verdict
from riskcert.numerics.rounding import format_upper
from riskcert.report.document import Outcome, Report, ReportOptions, Section, Table
from riskcert.report.measures import get_confusion_counts
from riskcert.report.sections import BUILDERS, confusion
from riskcert.report.text import NO_ESTIMATE

_LEGEND = "An estimate is the value in the sample, and the true value lies between the two limits."
_NOTICE_KEYS = ("equal-class-counts", "asserted-independence")


def build_report(statement: Statement, options: ReportOptions) -> Report:
    sections = [section for build in BUILDERS for section in build(statement, options)]
    report = _build_frame(statement, statement.list_assumptions(), options)
    evidence = f"{report.evidence} {_LEGEND}"
    return replace(
        report, evidence=evidence, sections=sections, claims=_build_claim_table(statement)
    )


def build_verdict_report(verdict: Verdict, options: ReportOptions) -> Report:
    """The certificate's intervals are shown only if they decided the verdict.

    Beside one-sided tests they would be a second statement, which could contradict the first.
    """
    statement = verdict.statement
    if verdict.mode == "certificate":
        report = build_report(statement, options)
    else:
        report = _build_frame(statement, statement.list_assumptions(verdict.mode), options)
        if get_confusion_counts(statement) is not None:
            matrix = confusion.build_matrix(statement, options, with_intervals=False)
            report = replace(report, sections=[Section(matrix)])
    is_pending = {finding.outcome for finding in verdict.findings} - {"certified"} == {"continue"}
    is_pass = None if is_pending else bool(verdict)
    outcome = Outcome(verdict.summary, is_pass, _build_finding_table(verdict))
    return replace(report, title="Release verdict", guarantee=verdict.guarantee, outcome=outcome)


def _build_frame(
    statement: Statement, assumptions: Sequence[Assumption | str], options: ReportOptions
) -> Report:
    """A report without sections."""
    notices = [own for own in assumptions if getattr(own, "key", None) in _NOTICE_KEYS]
    return Report(
        title="Risk certificate",
        subject=_list_subject_facts(statement),
        guarantee=statement.guarantee,
        evidence=escape_control_characters(statement.analyzer.describe_evidence()),
        notices=[escape_control_characters(format_assumption(own)) for own in notices],
        assumptions=[escape_control_characters(format_assumption(own)) for own in assumptions],
        provenance={} if options.is_terminal else _list_provenance_facts(statement),
    )


def _list_subject_facts(statement: Statement) -> dict[str, str]:
    provenance, selection = statement.provenance, statement.provenance.selection or {}
    facts = {
        "Model": provenance.model_name,
        "Version": provenance.model_version,
        "Intended use": provenance.intended_use,
    }
    if selection.get("threshold") is not None:
        column, threshold, positive = map(selection.get, ("pred", "threshold", "positive"))
        facts["Threshold"] = f"{column or 'score'} >= {threshold} predicts {positive}"
    source = statement.evidence.source
    if (threshold := getattr(source, "threshold", None)) is not None:
        facts["Confidence cut-off" if source.kind == "cutoff" else "Threshold"] = repr(threshold)
    return _format_facts(facts)


def _list_provenance_facts(statement: Statement) -> dict[str, str]:
    from importlib.metadata import version

    provenance, spec = statement.provenance, statement.spec
    evidence = next(iter(statement.analyzer.encode_evidence().values()), statement.evidence.source)
    facts: dict[str, object] = {
        "Data, SHA-256": provenance.data_sha256,
        "Model, SHA-256": provenance.model_sha256,
        "Evidence, SHA-256": sha256(msgspec.json.encode(evidence)).hexdigest(),
    }
    if provenance.selection:
        options = {key: value for key, value in provenance.selection.items() if value is not None}
        facts["Data read with"] = json.dumps(options, ensure_ascii=False, default=str)
    if spec.frequencies is not None:
        pairs = zip(statement.labels, spec.frequencies, strict=True)
        facts["Class frequencies given"] = ", ".join(f"{name}: {p:.6g}" for name, p in pairs)
    facts["Delta"] = statement.delta
    facts["Delta spent only on"] = ", ".join(spec.only or ())
    facts["Report made by"] = f"riskcert {version('riskcert')}"
    return _format_facts(facts)


def _format_facts(facts: Mapping[str, object]) -> dict[str, str]:
    return {name: escape_control_characters(value) for name, value in facts.items() if value}


def _build_claim_table(statement: Statement) -> Table:
    rows = [
        [
            escape_control_characters(name),
            share.definition.description,
            statement.analyzer.get_claim(name).theorem,
            format_upper(share.delta),
        ]
        for name, share in statement.allocation.items()
    ]
    groups = statement.groups.values()
    if groups and statement.analyzer.split_among_groups(len(groups))[0] < 1:
        total = sum(sum(group.shares.values()) for group in groups)
        rows.append(["groups", f"{len(groups):,} groups, equally", "as above", format_upper(total)])
    candidate_count = statement.spec.candidates
    division = f" divided among {candidate_count:,} candidates" * (candidate_count > 1)
    note = (
        "A claim's share is the probability that it is wrong. Before rounding, the shares add up "
        f"to at most delta = {statement.delta}{division}."
    )
    return Table("Claims", ["Claim", "Covers", "Method", "Share"], rows, note, name_count=3)


def _build_finding_table(verdict: Verdict) -> Table:
    rows = [
        [
            escape_control_characters(finding.requirement),
            finding.outcome,
            finding.format_bound(),
            NO_ESTIMATE if finding.estimate is None else f"{finding.estimate:.4g}",
        ]
        for finding in verdict.findings
    ]
    headers, note = ["Requirement", "Outcome", "Bound", "Estimate"], ""
    remaining_counts = [finding.remaining_count for finding in verdict.findings]
    if any(remaining_counts):
        headers.append("More examples, about")
        for row, count in zip(rows, remaining_counts, strict=True):
            row.append(NO_ESTIMATE if count is None else f"{count:,}")
    if verdict.mode != "certificate":
        note = "Each bound is one-sided, and holds on its own rather than together with the others."
    return Table("Requirements", headers, rows, note, 2)
