"""`riskcert compare`."""

from pathlib import Path
from typing import Annotated

import typer

from riskcert import gate, tables
from riskcert.api.comparing import compare_file
from riskcert.cli.certify import Explain, Full, emit_certificate, emit_verdict, record_data_hash
from riskcert.cli.common import Delta, File, Html, Json, check_outputs, parse_number, split_list
from riskcert.cli.gate import Groups
from riskcert.cli.inputs import (
    AssumeIndependent,
    By,
    Candidates,
    Description,
    Labels,
    TrueColumn,
    Unit,
    expand_input_options,
    parse_range,
)
from riskcert.errors import InputError
from riskcert.tables.paired import PairedSelection


@expand_input_options
def compare(
    file: File,
    models: Annotated[
        list[str], typer.Argument(metavar="FIRST SECOND [MORE...]", help="Each model's column.")
    ],
    true: TrueColumn = None,
    labels: Labels = None,
    costs: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Compare costs, not errors.")
    ] = None,
    only: Annotated[
        str | None, typer.Option(metavar="error,risk,recall[cat]", help="The metrics to compare.")
    ] = None,
    values: Annotated[
        bool, typer.Option("--values", help="The columns hold each example's value, not a class.")
    ] = False,
    value_range: Annotated[
        str | None,
        typer.Option("--range", metavar="LOW,HIGH", help="The values' scale. [default: 0,1]"),
    ] = None,
    lower_is_better: Annotated[
        bool, typer.Option("--lower-is-better", help="The values are losses.")
    ] = False,
    margin: Annotated[
        str | None,
        typer.Option(
            metavar="M", help="A gate: exit 0 only if FIRST is shown to be at most M worse."
        ),
    ] = None,
    sequential: Annotated[
        bool,
        typer.Option("--sequential", help="With --margin: stay valid as one sample grows."),
    ] = False,
    groups: Groups = None,
    by: By = None,
    unit: Unit = None,
    assume_independent: AssumeIndependent = False,
    candidates: Candidates = 1,
    delta: Delta = 0.05,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save the certificate or the verdict.")
    ] = None,
    html: Html = None,
    as_json: Json = False,
    explain: Explain = False,
    full: Full = False,
    *,
    description: Description,
) -> None:
    """Bound the differences between models on one test set."""
    check_outputs([out, html], [file, *filter(None, [costs])])
    has_values = values or value_range is not None or lower_is_better
    if has_values and (true or labels or costs or only):
        raise InputError("--true, --labels, --costs and --only are for classes, not for --values.")
    if margin is None and (sequential or groups):
        raise InputError("--sequential and --groups are for the gate. Add --margin.")
    max_deficit = None if margin is None else parse_number(margin, "--margin")
    group_columns = tuple(by) if by else None
    selection = PairedSelection(
        tuple(models), true, split_list(labels), group_columns, unit, assume_independent
    )
    certificate = compare_file(
        file,
        selection,
        costs=None if costs is None else tables.read_costs(costs),
        only=split_list(only),
        value_range=parse_range(value_range or "0,1") if has_values else None,
        lower_is_better=lower_is_better,
        delta=delta,
        candidates=candidates,
    )
    certificate = description.apply(certificate)
    if out or html:
        certificate = record_data_hash(certificate, file)
    if max_deficit is None:
        emit_certificate(certificate, as_json, html, out=out, explain=explain, full=full)
        return
    requirements = certificate.list_requirements(max_deficit)
    verdict = gate.check(
        certificate, requirements, afresh=True, sequential=sequential, groups=split_list(groups)
    )
    emit_verdict(verdict, as_json, out, html)
    raise typer.Exit(0 if verdict else 1)
