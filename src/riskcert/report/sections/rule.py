"""The decision rule that was tuned on the certified examples."""

from collections.abc import Iterator

import numpy as np

from riskcert.bounds.rule_prior import compute_prior_weight
from riskcert.certificate.statement import Statement
from riskcert.errors import escape_control_characters, format_value
from riskcert.numerics.rounding import format_lower
from riskcert.report.document import ReportOptions, Section, Table


def build_sections(statement: Statement, options: ReportOptions) -> Iterator[Section]:
    rule, labels = statement.spec.rule, statement.labels
    if rule is None:
        return
    shown, hidden = options.split_rows(
        np.argsort([-abs(b) for _, b in rule.offsets], kind="stable")
    )
    rows = [["Exponent of each probability", f"{rule.exponent:g}"]]
    rows += [
        [f"Factor in favour of {escape_control_characters(labels[index])}", f"{2 ** (b / 2):.3g}"]
        for index, b in (rule.offsets[position] for position in shown)
    ]
    criterion = "the most probable class"
    if rule.costs is not None:
        criterion = f"the class of least expected cost under {format_value(rule.costs)}"
    weight = format_lower(compute_prior_weight(rule, len(labels)))
    note = (
        f"The rule predicts {criterion}, after these adjustments. Its prior weight is {weight}, "
        "and its claims share that fraction of delta, which pays for tuning it on these examples."
    )
    yield Section(Table("Decision rule", ["", "Value"], rows, note, 1, len(hidden)))
