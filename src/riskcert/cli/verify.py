"""`riskcert verify`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from riskcert import audit
from riskcert.certificate.schema import read_file
from riskcert.certificate.schema.monitor import is_monitor_file
from riskcert.cli.common import Json, print_json
from riskcert.errors import escape_control_characters

_MAX_LINE_COUNT = 20


def verify(
    certificate: Annotated[
        Path, typer.Argument(metavar="CERT", help="A certificate file, or a model directory.")
    ],
    data: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also count the certified file again.")
    ] = None,
    model: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also recompute this model's divergence.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Check every number in a certificate, with independent and rigorous arithmetic."""
    result = audit.verify(certificate, data=data, model=model)
    if as_json:
        results = (
            read_file(certificate).results if result and not is_monitor_file(certificate) else {}
        )
        print_json({"verified": bool(result), **asdict(result), **results})
    else:
        status = "Verified" if result else "NOT verified"
        print(f"{status}: {escape_control_characters(certificate)}")
        _print_list("Failed", result.failures)
        _print_list("Checked", result.checked)
        _print_list("Taken on trust", result.unchecked)
    raise typer.Exit(0 if result else 1)


def _print_list(title: str, sentences: tuple[str, ...]) -> None:
    if sentences:
        print(f"\n{title}:")
    for sentence in sentences[:_MAX_LINE_COUNT]:
        print(f"  - {escape_control_characters(sentence)}")
    if len(sentences) > _MAX_LINE_COUNT:
        print(f"  and {len(sentences) - _MAX_LINE_COUNT:,} more, which --json lists")
