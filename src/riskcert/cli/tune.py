"""`riskcert tune`."""

from pathlib import Path
from typing import Annotated

import typer

from riskcert.api.tuning import load_rule_with_file, tune_file
from riskcert.cli.certify import Explain, Full, emit_certificate, record_data_hash
from riskcert.cli.common import (
    File,
    Html,
    Json,
    build_probability_option,
    check_outputs,
    print_message,
    split_list,
)
from riskcert.cli.inputs import (
    AssumeIndependent,
    By,
    Candidates,
    Description,
    Labels,
    TrueColumn,
    Unit,
    expand_input_options,
    read_cost_files,
)
from riskcert.errors import InputError
from riskcert.tables.selection import Selection


@expand_input_options
def tune(
    file: File,
    probabilities: Annotated[
        str | None,
        typer.Option(metavar="COLS", help="One column per class, or the prefix that they share."),
    ] = None,
    costs: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="The costs to minimise. Repeat it to declare others."),
    ] = None,
    saved_rule: Annotated[
        Path | None,
        typer.Option("--from", metavar="RULE", help="Tune again for new costs, under its delta."),
    ] = None,
    true: TrueColumn = None,
    labels: Labels = None,
    by: By = None,
    unit: Unit = None,
    assume_independent: AssumeIndependent = False,
    candidates: Candidates = 1,
    only: Annotated[
        str | None, typer.Option(metavar="risk,later_costs", help="Spend all of delta on these.")
    ] = None,
    delta: Annotated[
        float | None,
        build_probability_option("The probability that the guarantee is wrong. [default: 0.05]"),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="RULE", help="Save the rule with its certificate.")
    ] = None,
    html: Html = None,
    as_json: Json = False,
    explain: Explain = False,
    full: Full = False,
    *,
    description: Description,
) -> None:
    """Find the decision rule with the lowest certified cost, from class probabilities."""
    check_outputs([out, html], [file, *(costs or ()), *filter(None, [saved_rule])])
    named_costs, later_costs = read_cost_files(costs), None
    selection = Selection(
        true=true,
        labels=split_list(labels),
        by=tuple(by) if by else None,
        unit=unit,
        probabilities=split_list(probabilities),
        assume_independent=assume_independent,
    )
    if saved_rule is None:
        tuned = tune_file(
            file,
            selection,
            costs=named_costs or None,
            only=split_list(only),
            delta=0.05 if delta is None else delta,
            candidates=candidates,
        )
        certificate = record_data_hash(tuned.certificate, file)
    else:
        if len(named_costs) != 1:
            raise InputError("--from tunes again for one set of new costs. Give --costs once.")
        if (selection, only, delta, candidates) != (Selection(), None, None, 1):
            raise InputError(
                f"The columns, delta and its shares stay as in {saved_rule}. With --from, give "
                "only --costs and the outputs."
            )
        ((name, matrix),) = named_costs.items()
        certificate = load_rule_with_file(saved_rule, file).retune_rule(matrix).certificate
        later_costs = {f"{name} (new)" if name in certificate.spec.costs else name: matrix}
    certificate = description.apply(certificate)
    emit_certificate(
        certificate, as_json, html, out=out, later_costs=later_costs, explain=explain, full=full
    )
    if out is None:
        print_message("To keep the rule for `riskcert predict` and `tune --from`, add --out RULE.")
