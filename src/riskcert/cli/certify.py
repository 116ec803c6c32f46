"""`riskcert certify` and `query`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from riskcert import tables
from riskcert.api.certificates import Certificate, encode_certificate, load
from riskcert.api.scores import ScoreCertificate
from riskcert.certificate.results import build_results
from riskcert.certificate.schema import is_certificate, read_file
from riskcert.certificate.schema.monitor import is_monitor_file
from riskcert.cli.common import (
    Delta,
    File,
    Html,
    Json,
    check_outputs,
    print_json,
    split_list,
    write_outputs,
)
from riskcert.cli.inputs import (
    CostFiles,
    Description,
    Inputs,
    Positive,
    S,
    expand_input_options,
    read_cost_files,
)
from riskcert.errors import InputError
from riskcert.gate import Verdict, load_verdict

Explain = Annotated[bool, typer.Option("--explain", help="Show the claim behind each number.")]
Full = Annotated[bool, typer.Option("--full", help="Show every class, however many there are.")]


@expand_input_options
def certify(
    file: File,
    inputs: Inputs,
    only: Annotated[
        str | None, typer.Option(metavar="error,recall", help="Spend all of delta on these.")
    ] = None,
    delta: Delta = 0.05,
    out: Annotated[Path | None, typer.Option(metavar="CERT", help="Save the certificate.")] = None,
    html: Html = None,
    as_json: Json = False,
    explain: Explain = False,
    full: Full = False,
    *,
    description: Description,
) -> None:
    """Certify a model from a file of true values and predictions."""
    check_outputs([out, html], [file, *inputs.list_files()])
    reject_monitor_state(Path(file))
    if is_certificate(file):
        raise InputError(f"{file} is already a certificate. To show it, use `riskcert query`.")
    certificate = description.apply(inputs.certify(file, delta, split_list(only)))
    if out or html:
        certificate = record_data_hash(certificate, file)
    emit_certificate(certificate, as_json, html, out=out, explain=explain, full=full)


@expand_input_options
def query(
    cert: Annotated[
        Path, typer.Argument(metavar="CERT", help="A certificate, a model directory or a verdict.")
    ],
    costs: CostFiles = None,
    threshold: Annotated[
        float | None, typer.Option(metavar="T", help="For scores: the results at this threshold.")
    ] = None,
    positive: Positive = None,
    html: Html = None,
    as_json: Json = False,
    explain: Explain = False,
    full: Full = False,
    *,
    description: Description,
) -> None:
    """Show a saved certificate, and price new costs with it."""
    check_outputs([html], [*list_certificate_files(cert), *(costs or ())])
    reject_monitor_state(cert)
    if is_verdict(cert):
        if (
            costs
            or threshold is not None
            or positive
            or explain
            or full
            or description != Description()
        ):
            raise InputError(f"{cert} is a verdict, which takes only --html and --json.")
        emit_verdict(load_verdict(cert), as_json, html=html)
        return
    certificate = description.apply(load(cert)).annotate(positive=positive)
    certificate = apply_threshold(certificate, threshold)
    later_costs = {
        f"{name} (new)" if name in certificate.spec.costs else name: value
        for name, value in read_cost_files(costs).items()
    }
    emit_certificate(
        certificate, as_json, html, later_costs=later_costs, explain=explain, full=full
    )


def apply_threshold(certificate: Certificate, threshold: float | None) -> Certificate:
    if threshold is None:
        return certificate
    if not isinstance(certificate, ScoreCertificate):
        raise InputError(
            "--threshold applies to a saved certificate only if it was made with --score."
        )
    return certificate.apply_threshold(threshold)


def emit_certificate(
    certificate: Certificate,
    as_json: bool,
    html: Path | None = None,
    *,
    out: Path | None = None,
    later_costs: Mapping[str, Any] | None = None,
    explain: bool = False,
    full: bool = False,
) -> None:
    """Write the requested files and print the report, or fail before doing either."""

    def render_page() -> bytes:
        from riskcert.report.html import page

        return page(certificate, later_costs=later_costs).encode()

    results = certificate.to_dict(later_costs) if as_json else None
    write_outputs({out: lambda: encode_certificate(certificate), html: render_page})
    if results is not None:
        print_json(results)
    else:
        from riskcert.report.terminal import print_report

        print_report(certificate, later_costs=later_costs, explain=explain, full=full)


def emit_verdict(
    verdict: Verdict, as_json: bool, out: Path | None = None, html: Path | None = None
) -> None:
    """Write the requested files and print the verdict, or fail before doing either."""

    def render_page() -> bytes:
        from riskcert.report.html import render_verdict

        return render_verdict(verdict).encode()

    results = None
    if as_json:
        results = {"m": verdict.statement.m, "delta": verdict.delta}
        if verdict.mode != "sequential":  # Fixed-size intervals do not survive repeated looks.
            results = build_results(verdict.statement)
    write_outputs({out: verdict.encode, html: render_page})
    if results is None:
        print(verdict)
    else:
        print_json(verdict.to_dict() | results)


def record_data_hash(certificate: S, path: str) -> S:
    """The certificate with the SHA-256 of its data file, which `verify --data` compares."""
    sha256 = tables.compute_sha256(path)
    provenance = msgspec.structs.replace(certificate.provenance, data_sha256=sha256)
    return replace(certificate, provenance=provenance)


def list_certificate_files(path: Path) -> list[Path]:
    """The file or, of a model directory, every file but the reports."""
    if not path.is_dir():
        return [path]
    return [file for file in path.iterdir() if file.is_file() and file.suffix != ".html"]


def reject_monitor_state(path: Path) -> None:
    if is_monitor_file(path):
        raise InputError(f"{path} is a monitor's state. Show it with `riskcert monitor {path}`.")


def is_verdict(path: Path) -> bool:
    return is_certificate(path) and read_file(path).verdict is not None
