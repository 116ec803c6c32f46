"""`riskcert threshold`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from riskcert.api.certificates import encode_certificate
from riskcert.api.thresholds import select_from_rows
from riskcert.certificate.schema import is_certificate
from riskcert.cli.certify import record_data_hash
from riskcert.cli.common import (
    Delta,
    File,
    Html,
    Json,
    check_outputs,
    print_json,
    print_message,
    split_list,
    write_outputs,
)
from riskcert.cli.inputs import (
    AssumeIndependent,
    Description,
    Labels,
    Positive,
    TrueColumn,
    Unit,
    expand_input_options,
    read_cost_files,
)
from riskcert.errors import InputError
from riskcert.tables.scores import ScoreSelection, read_score_file


def _build_option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, show_default=False)


@expand_input_options
def threshold(
    file: File,
    require: Annotated[
        list[str], _build_option("TEXT", "Such as 'recall >= 0.9'. Repeat it for several.")
    ],
    maximize: Annotated[
        str | None, _build_option("METRIC", "Picks among the thresholds that pass.")
    ] = None,
    minimize: Annotated[str | None, _build_option("METRIC", "The same, for cost or error.")] = None,
    true: TrueColumn = None,
    score: Annotated[str | None, _build_option("COL", "The column of scores.")] = None,
    positive: Positive = None,
    labels: Labels = None,
    costs: Annotated[
        list[Path] | None, _build_option("FILE", "The costs behind a requirement on cost.")
    ] = None,
    by: Annotated[
        list[str] | None, _build_option("COL", "The groups, for 'recall@* >= 0.9'.")
    ] = None,
    unit: Unit = None,
    confidence: Annotated[
        str | None, _build_option("COL", "Choose a cut-off below which the model abstains.")
    ] = None,
    pred: Annotated[
        str | None, _build_option("COL", "The predicted classes that --confidence is about.")
    ] = None,
    probabilities: Annotated[
        str | None, _build_option("COLS", "A cut-off on the largest of these columns, or prefix.")
    ] = None,
    join: Annotated[Path | None, _build_option("FILE", "A second file with more columns.")] = None,
    on: Annotated[str | None, _build_option("COL", "The ID column that both files have.")] = None,
    by_class: Annotated[
        bool, typer.Option("--by-class", help="The test set was drawn class by class.")
    ] = False,
    candidates: Annotated[
        int, _build_option("N", "How many models or sets of requirements were tried on this file.")
    ] = 1,
    assume_independent: AssumeIndependent = False,
    delta: Delta = 0.05,
    out: Annotated[Path | None, typer.Option(metavar="CERT", help="Save the certificate.")] = None,
    html: Html = None,
    as_json: Json = False,
    *,
    description: Description,
) -> None:
    """Choose the best threshold at which requirements are certified. Exit 1 if there is none."""
    check_outputs([out, html], [file, *(costs or ()), *filter(None, [join])])
    if is_certificate(file):
        raise InputError(f"{file} is a certificate. Give the file of labels and scores.")
    if score is not None and (pred or confidence or probabilities):
        raise InputError("--score is for two classes. For a confidence cut-off, drop it.")
    if probabilities and (pred or confidence):
        raise InputError(
            "--probabilities gives the prediction and its confidence. Drop the others."
        )
    if positive is not None and (confidence or probabilities):
        raise InputError(
            "--positive does not apply to a confidence cut-off. For a score, use --score."
        )
    columns = ScoreSelection(
        true=true,
        pred=score or pred,
        labels=split_list(labels),
        by=tuple(by) if by else None,
        unit=unit,
        probabilities=split_list(probabilities),
        positive=positive,
        join=None if join is None else str(join),
        on=on,
        assume_independent=assume_independent,
        confidence=confidence,
    )
    selection = select_from_rows(
        *read_score_file(file, columns),
        require,
        maximize,
        minimize,
        costs=read_cost_files(costs) or None,
        delta=delta,
        by_class=by_class,
        candidates=candidates,
    )
    if selection.certificate is None:
        print_json(selection.to_dict()) if as_json else print(selection)
        for path in filter(None, (out, html)):
            print_message(f"Did not write {path}: there is no certificate.")
        raise typer.Exit(1)
    certificate = description.apply(selection.certificate)
    if out or html:
        certificate = record_data_hash(certificate, file)
    write_outputs(
        {out: lambda: encode_certificate(certificate), html: lambda: certificate.to_html().encode()}
    )
    print_json(selection.to_dict()) if as_json else print(selection)
