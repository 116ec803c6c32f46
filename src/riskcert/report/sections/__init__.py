"""The sections of a report, in order. A builder yields nothing where it does not apply."""

from collections.abc import Callable, Iterable

from riskcert.certificate.statement import Statement
from riskcert.report.document import ReportOptions, Section
from riskcert.report.sections import (
    baseline,
    classes,
    comparison,
    confusion,
    costs,
    groups,
    overall,
    proxy,
    rule,
    scores,
    types,
    values,
)

BUILDERS: list[Callable[[Statement, ReportOptions], Iterable[Section]]] = [
    scores.build_operating_sections,
    classes.build_positive_sections,
    overall.build_sections,
    comparison.build_sections,
    rule.build_sections,
    scores.build_sections,
    baseline.build_sections,
    confusion.build_sections,
    types.build_sections,
    values.build_sections,
    classes.build_sections,
    proxy.build_sections,
    groups.build_sections,
    costs.build_sections,
]
