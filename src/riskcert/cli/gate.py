"""`riskcert check` and `plan`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from riskcert import gate
from riskcert.api.certificates import Certificate, load
from riskcert.certificate.schema import is_certificate
from riskcert.certificate.schema.wording import format_confidence
from riskcert.cli.certify import (
    apply_threshold,
    emit_verdict,
    list_certificate_files,
    record_data_hash,
    reject_monitor_state,
)
from riskcert.cli.common import (
    Delta,
    Html,
    Json,
    build_probability_option,
    check_outputs,
    parse_number,
    print_json,
    split_list,
)
from riskcert.cli.inputs import Description, Inputs, expand_input_options, read_cost_files
from riskcert.errors import InputError
from riskcert.gate.requirement import parse_requirements
from riskcert.numerics.checks import validate_certificate_delta
from riskcert.numerics.rounding import format_lower

Require = Annotated[
    list[str],
    typer.Option(metavar="TEXT", help="Such as 'recall[malignant] >= 0.9'. Repeat it for several."),
]
Groups = Annotated[
    str | None,
    typer.Option(metavar="A,B", help="With --sequential: every group of --by that can occur."),
]

_TYPICAL_PLAN_STEP_COUNT = 16


@expand_input_options
def check(
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="Predictions, a certificate or a model directory.")
    ],
    require: Require,
    inputs: Inputs,
    delta: Annotated[
        float | None,
        build_probability_option("The probability of passing a model that fails. [default: 0.05]"),
    ] = None,
    sequential: Annotated[
        bool,
        typer.Option(
            "--sequential",
            help="Stay valid however often this is rerun on one growing sample. Choose it before "
            "the first look.",
        ),
    ] = False,
    groups: Groups = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the verdict.")] = None,
    html: Html = None,
    as_json: Json = False,
    *,
    description: Description,
) -> None:
    """A release gate: exit 0 only if every requirement is certified."""
    parse_requirements(require)
    reject_monitor_state(Path(file))
    is_saved, later_costs = is_certificate(file), None
    sources = list_certificate_files(Path(file)) if is_saved else [file]
    check_outputs([out, html], [*sources, *inputs.list_files()])
    if is_saved:
        certificate = _load_certificate(file, inputs, "--costs", "--positive", "--threshold")
        certificate = apply_threshold(certificate, inputs.threshold)
        certificate = certificate.annotate(positive=inputs.positive)
        if delta is not None and validate_certificate_delta(delta) < certificate.delta:
            raise InputError(
                f"{file} holds at delta {certificate.delta}, not {delta}. Certify again."
            )
        later_costs = _read_single_costs(inputs.costs)
    else:
        certificate = inputs.certify(file, 0.05 if delta is None else delta)
        if out or html:
            certificate = record_data_hash(certificate, file)
    verdict = gate.check(
        description.apply(certificate),
        require,
        afresh=not is_saved and certificate.analyzer.supports_focus,
        sequential=sequential,
        groups=split_list(groups),
        costs=later_costs,
    )
    emit_verdict(verdict, as_json, out, html)
    raise typer.Exit(0 if verdict else 1)


@expand_input_options
def plan(
    require: Require,
    expect: Annotated[
        str,
        typer.Option(
            metavar="VALUE|FILE",
            help="The value that you expect, or a pilot: predictions, counts or a certificate.",
        ),
    ],
    inputs: Inputs,
    chance: Annotated[
        float, build_probability_option("The required probability of passing.")
    ] = 0.8,
    delta: Delta = 0.05,
    as_json: Json = False,
) -> None:
    """Say how many examples it takes to pass `riskcert check`."""
    from riskcert.progress import track_progress

    expected: float | Certificate
    if is_certificate(expect):
        expected = _load_certificate(expect, inputs, "--candidates")
    elif expect == "-" or Path(expect).exists():
        expected = inputs.certify(expect, delta)
    else:
        expected = parse_number(expect, "--expect, unless it names a file,")
        _reject_unused_options(inputs, "--expect is a number and not a pilot file", "--candidates")
    with track_progress("Simulating test sets", _TYPICAL_PLAN_STEP_COUNT) as advance:
        result = gate.plan(
            require,
            expected,
            chance,
            delta,
            candidates=inputs.candidates,
            on_progress=lambda _: advance(1),
        )
    if as_json:
        print_json({"delta": delta, **asdict(result)})
        return
    print(f"You need {result.size:,} {result.counted}.")
    power = f"{format_lower(100 * result.chance)}%"
    if result.mistakes is None:
        print(f"The gate then passed in {power} of simulated test sets like the pilot.")
    else:
        print(
            f"The gate then allows {result.mistakes:,} to go wrong, and passes {power} of the time."
        )
    print(f"A pass certifies the requirement with {format_confidence(delta)} confidence.")
    if result.sequential_size is not None:
        print(f"With check --sequential, expect to stop after about {result.sequential_size:,}.")


def _load_certificate(path: str, inputs: Inputs, *allowed: str) -> Certificate:
    certificate = load(path)
    _reject_unused_options(inputs, f"{path} is already a certificate", *allowed)
    return certificate


def _reject_unused_options(inputs: Inputs, reason: str, *allowed: str) -> None:
    unused = [option for option in inputs.list_given_options() if option not in allowed]
    if unused:
        raise InputError(f"{reason}, so drop {', '.join(unused)}.")


def _read_single_costs(paths: list[Path] | None) -> object:
    if paths and len(paths) > 1:
        raise InputError("With a saved certificate, give --costs once.")
    return next(iter(read_cost_files(paths).values()), None)
