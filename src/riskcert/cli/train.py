"""`riskcert train` and `predict`."""

import csv
import io
import json
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from riskcert.certificate.schema import is_certificate, read_file
from riskcert.cli.certify import emit_certificate
from riskcert.cli.common import (
    Delta,
    Html,
    Json,
    build_probability_option,
    check_outputs,
    parse_bands,
    print_message,
    split_list,
)
from riskcert.cli.inputs import (
    AssumeIndependent,
    By,
    Candidates,
    CostFiles,
    Inputs,
    Labels,
    Unit,
)
from riskcert.error_types.bands import Measure
from riskcert.errors import InputError
from riskcert.output import write_atomically
from riskcert.sampling.seeds import DEFAULT_SEED
from riskcert.tables import open_table
from riskcert.tables.numbers import is_number

if TYPE_CHECKING:
    from riskcert.tabular import Model

Data = Annotated[
    str, typer.Argument(metavar="DATA", help="CSV, TSV, Parquet, JSON Lines or xlsx; - for stdin.")
]
Seed = Annotated[
    int, typer.Option(metavar="N", help="Seeds the split. Fix it before seeing any result.")
]


def train(
    data: Data,
    target: Annotated[str, typer.Option(metavar="COL", help="The column to predict.")],
    costs: CostFiles = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The model directory.")] = Path(
        "riskcert-model"
    ),
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="COLS", help="Columns not to learn from.")
    ] = None,
    labels: Labels = None,
    by: By = None,
    unit: Unit = None,
    by_class: Annotated[
        bool, typer.Option("--by-class", help="The rows were drawn class by class.")
    ] = False,
    frequencies: Annotated[
        str | None,
        typer.Option(metavar="A=0.9,B=0.1", help="The real class frequencies, for such rows."),
    ] = None,
    bands: Annotated[
        str | None, typer.Option(metavar="1,5,10", help="Regression: the edges of bands, or auto.")
    ] = None,
    measure: Annotated[Measure, typer.Option(help="The error that the bands cut.")] = "absolute",
    method: Annotated[
        Literal["holdout", "pac-bayes"] | None,
        typer.Option(help="holdout, unless --stochastic or --prior-fraction 0 needs pac-bayes."),
    ] = None,
    stochastic: Annotated[
        bool, typer.Option("--stochastic", help="Draw fresh weights for every prediction.")
    ] = False,
    prior_fraction: Annotated[
        float | None,
        build_probability_option(
            "The share of the rows that trains the prior. By default a pilot chooses it."
        ),
    ] = None,
    only: Annotated[
        str | None, typer.Option(metavar="error,recall", help="Spend all of delta on these.")
    ] = None,
    candidates: Candidates = 1,
    assume_independent: AssumeIndependent = False,
    seed: Seed = DEFAULT_SEED,
    delta: Delta = 0.05,
    html: Html = None,
    as_json: Json = False,
) -> None:
    """Train a model on a table, and certify it on rows that it has not seen."""
    from riskcert.tabular import directory, train_file
    from riskcert.tabular.config import AutomaticBands
    from riskcert.tabular.extras import require_extra

    require_extra("tables", "`riskcert train`")
    directory.check_writable(out)
    model_files = [out / name for name in directory.FILES]
    is_in_new_directory = html and not out.exists() and html.parent.resolve() == out.resolve()
    if not is_in_new_directory or (html and html.name in directory.FILES):
        if html and html.resolve() in [path.resolve() for path in (out, *model_files)]:
            raise InputError(f"{html} is also another file of this command. Choose another name.")
        check_outputs([html], [data, *(costs or ())])
    shared = Inputs(labels=labels, costs=costs, by=by, unit=unit, frequencies=frequencies)
    model = train_file(
        data,
        target,
        ignore=_parse_names(ignore),
        by_class=by_class,
        bands=AutomaticBands(measure) if bands == "auto" else parse_bands(bands, measure),
        method=method,
        stochastic=stochastic,
        prior_fraction=prior_fraction,
        only=split_list(only),
        candidates=candidates,
        assume_independent=assume_independent,
        seed=seed,
        delta=delta,
        **shared.parse_arguments(),
    )
    model.save(out)
    emit_certificate(model.certificate, as_json, html)
    print_message("\n".join([*model.notes, f"Wrote {out}. {format_training_summary(model)}"]))


def predict(
    model: Annotated[
        Path,
        typer.Argument(
            metavar="MODEL", help="The directory that train wrote, or the rule that tune wrote."
        ),
    ],
    data: Data,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write here, not to standard output.")
    ] = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COLS", help="Columns to copy, such as an ID.")
    ] = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="Repeat a stochastic model's draws.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Predict for new rows with exactly the model that was certified."""
    from riskcert.tabular import load, predict_file
    from riskcert.tabular.directory import FILES

    check_outputs([out], [data], writes_table=True)
    check_outputs([out], [path for path in (model, *(model / n for n in FILES)) if path.is_file()])
    if out is not None and out.suffix.lower() in (".xlsx", ".parquet", ".gz", ".tsv"):
        raise InputError(f"The predictions are written as CSV, so {out} needs another extension.")
    if model.is_file():
        columns, notes = _apply_decision_rule(model, data, _parse_names(keep)), list[str]()
    else:
        columns, notes = predict_file(load(model), data, seed, _parse_names(keep))
    text = _format_json(columns) if as_json else _format_csv(columns)
    if out is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")  # as in a file, whatever the locale
        sys.stdout.write(text)
    else:
        write_atomically(out, text.encode())
        notes.append(f"Wrote {out}.")
    for note in notes:
        print_message(note)


def format_training_summary(model: "Model") -> str:
    selection = model.certificate.provenance.selection or {}
    return (
        f"The model is {model.describe_predictor()}. The prior had "
        f"{selection['prior_fraction']:.0%} of the {'units' if selection['unit'] else 'rows'}, "
        f"and the seed was {selection['seed']}."
    )


def _apply_decision_rule(path: Path, data: str, keep: list[str]) -> dict[str, list[Any]]:
    from riskcert.api.tuning import load_decision_rule
    from riskcert.tabular.files import read_kept_columns

    if not is_certificate(path) or read_file(path).terms.rule is None:
        raise InputError(
            f"{path} is a file, but not a decision rule. Give the directory that `riskcert train` "
            "wrote, or the file that `riskcert tune` wrote."
        )
    tuned = load_decision_rule(path)
    with open_table(data, [*(name for name, _ in tuned.rule.columns), *keep]) as table:
        return {**read_kept_columns(table, keep), "prediction": tuned.predict_table(table).tolist()}


def _parse_names(lists: list[str] | None) -> list[str]:
    return [name for text in lists or () for name in split_list(text) or () if name]


def _format_json(columns: dict[str, list[Any]]) -> str:
    kept = {name: cells for name, cells in columns.items() if name != "prediction"}
    document = {"predictions": columns["prediction"]} | ({"kept": kept} if kept else {})
    return json.dumps(document, indent=2) + "\n"


def _format_csv(columns: dict[str, list[Any]]) -> str:
    lines: list[str] = []
    rows = zip(*([name, *cells] for name, cells in columns.items()), strict=True)
    # The writer quotes only the line breaks that its terminator holds, so that must hold both.
    writer = csv.writer(SimpleNamespace(write=lines.append), lineterminator="\r\n")
    writer.writerows(map(_escape_csv_formula, row) for row in rows)
    return "".join(line.removesuffix("\r\n") + "\n" for line in lines)


def _escape_csv_formula(cell: Any) -> Any:
    """An apostrophe stops a spreadsheet from running text. A number or lone sign needs none."""
    is_formula = isinstance(cell, str) and len(cell) > 1 and cell[0] in "=+-@\t\r"
    return f"'{cell}" if is_formula and not is_number(cell) else cell
