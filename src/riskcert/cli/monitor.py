"""`riskcert monitor`."""

import csv
import io
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from riskcert.api.monitoring import Monitor
from riskcert.certificate.schema.monitor import MonitorFile
from riskcert.cli.common import (
    Html,
    Json,
    build_probability_option,
    check_outputs,
    print_json,
    split_list,
    write_outputs,
)
from riskcert.cli.inputs import Inputs, expand_input_options
from riskcert.errors import InputError
from riskcert.gate.monitoring import get_fixed_labels

_PER_BATCH_OPTIONS = ("join", "on")


@expand_input_options
def monitor(
    state: Annotated[
        Path, typer.Argument(metavar="STATE", help="The state file. The first batch creates it.")
    ],
    batch: Annotated[
        str | None,
        typer.Argument(metavar="[BATCH]", help="New labelled examples. Omit it for the status."),
    ] = None,
    require: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help="Such as 'error <= 0.1'. Fixed by the first batch."),
    ] = None,
    batch_id: Annotated[
        str | None,
        typer.Option(
            metavar="TEXT", help="Refused if already recorded. [default: the file's name]"
        ),
    ] = None,
    groups: Annotated[
        str | None, typer.Option(metavar="A,B", help="Every group of --by that can occur.")
    ] = None,
    delta: Annotated[
        float | None,
        build_probability_option("The probability of ever raising a false alarm. [default: 0.05]"),
    ] = None,
    html: Html = None,
    as_json: Json = False,
    *,
    inputs: Inputs,
) -> None:
    """Watch a deployed model: exit 1 once a requirement is shown to have stopped holding."""
    check_outputs([state, html], [*([batch] if batch else []), *inputs.list_files()])
    if inputs.candidates != 1:
        raise InputError("A monitor watches one model, so drop --candidates.")
    if batch is None and not state.exists():
        raise InputError(f"{state} does not exist. To create it, give a first batch after it.")
    if batch == "-" and batch_id is None:
        raise InputError("Standard input has no file name, so name the batch with --batch-id.")
    result = Monitor(require or None, delta=delta, groups=split_list(groups), state_file=state)
    if batch is not None:
        completed = inputs if result.state is None else _complete_inputs(inputs, result.state)
        result.add_certificate(
            completed.certify(batch, 0.05),
            batch_id=Path(batch).absolute().name if batch_id is None else batch_id,
            options=_encode_options(inputs),
        )
    write_outputs({html: lambda: result.to_html().encode()})
    if as_json:
        print_json(result.to_dict())
    else:
        print(result)
    raise typer.Exit(int(result.has_alarm))


def _list_changed_options(inputs: Inputs) -> dict[str, Any]:
    defaults = asdict(Inputs())
    return {name: value for name, value in asdict(inputs).items() if value != defaults[name]}


def _encode_options(inputs: Inputs) -> dict[str, Any]:
    options = _list_changed_options(inputs)
    kept = {name: value for name, value in options.items() if name not in _PER_BATCH_OPTIONS}
    encoded: dict[str, Any] = msgspec.to_builtins(kept, enc_hook=str)
    return encoded


def _complete_inputs(inputs: Inputs, state: MonitorFile) -> Inputs:
    """An option that is not given is the first batch's, and so are the classes."""
    try:
        stored = msgspec.convert(state.options, Inputs, dec_hook=lambda _, path: Path(path))
    except msgspec.ValidationError as error:
        raise InputError(f"The state file's options are damaged: {error}.") from error
    if labels := get_fixed_labels(state):
        text = io.StringIO()
        csv.writer(text, lineterminator="").writerow(labels)
        stored = replace(stored, labels=text.getvalue())
    return replace(stored, **_list_changed_options(inputs))
