"""Options and output that the commands share."""

import csv
import json
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatch
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from riskcert.error_types.bands import Bands, Measure
from riskcert.errors import InputError, escape_control_characters, format_value
from riskcert.output import write_atomically
from riskcert.tables.paths import list_input_files


def build_probability_option(help: str) -> Any:
    """An option that takes 0.05 or 5%."""

    def parse_probability(text: str) -> float:
        try:
            return parse_number(str(text), "It")
        except InputError as error:
            raise typer.BadParameter(
                f"write it like 0.05 or 5%, not {format_value(text)}."
            ) from error

    return typer.Option(metavar="P", parser=parse_probability, help=help)


File = Annotated[
    str, typer.Argument(metavar="FILE", help="CSV, TSV, Parquet, JSON, xlsx or .npy; - for stdin.")
]
Delta = Annotated[float, build_probability_option("The probability that the guarantee is wrong.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, with no rounding.")]
Html = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write the report as one HTML page.")
]


def print_json(value: Any) -> None:
    # Given `indent`, json.dumps leaves its C encoder and is several times slower.
    print(msgspec.json.format(json.dumps(value, allow_nan=False), indent=2))


def print_message(message: str) -> None:
    """Print to standard error, with control characters escaped."""
    print("\n".join(map(escape_control_characters, message.split("\n"))), file=sys.stderr)


def write_outputs(outputs: Mapping[Path | None, Callable[[], bytes]]) -> None:
    """Write each requested file. All are rendered first, so that a failure writes none."""
    contents = {path: render() for path, render in outputs.items() if path is not None}
    for path, content in contents.items():
        write_atomically(path, content)
        print_message(f"Wrote {path}.")


def split_list(text: str | None) -> tuple[str, ...] | None:
    """`a,b` as its items. An item that holds a comma goes in double quotes."""
    if text is None:
        return None
    try:
        return tuple(item.strip() for item in next(csv.reader([text], skipinitialspace=True)))
    except csv.Error as error:
        raise InputError(
            f"Cannot read {format_value(text)} as a list separated by commas."
        ) from error


def parse_number(text: str, option: str) -> float:
    """A number or a percentage."""
    text = text.strip()
    try:
        return float(f"{text[:-1].strip()}e-2" if text.endswith("%") else text)
    except ValueError as error:
        raise InputError(f"{option} needs numbers, and {format_value(text)} is not one.") from error


def parse_bands(edges: str | None, measure: Measure) -> Bands | None:
    if edges is None:
        if measure != "absolute":
            raise InputError("--measure says what the bands cut, so it needs --bands.")
        return None
    if "%" in edges and measure != "relative":
        raise InputError(
            "For --bands in percent of the true value, add --measure relative. Otherwise write "
            "the edges as plain numbers, in the units of the values."
        )
    return Bands([parse_number(edge, "--bands") for edge in split_list(edges) or ()], measure)


def check_outputs(
    outputs: Iterable[Path | None], inputs: Iterable[Path | str], *, writes_table: bool = False
) -> None:
    """Refuse, before any work, outputs that cannot be written or would overwrite another file.

    `inputs` may be directories and patterns. With `writes_table`, an output that one of them would
    match on the next run is refused too.
    """
    sources = list(map(str, inputs))
    targets: set[Path] = set()
    for output in filter(None, outputs):
        if str(output) == "-":
            raise InputError("Give a file name for the output, not -.")
        target = Path(os.path.realpath(output))
        if target.is_dir() or not target.parent.is_dir():
            raise InputError(f"Cannot write {output}. Name a file in a directory that exists.")
        if target in targets or any(_is_read_from(target, source) for source in sources):
            raise InputError(f"{output} is also another file of this command. Choose another name.")
        for source in sources if writes_table else ():
            if _would_match(source, target):
                raise InputError(
                    f"The next run would read {output} as part of {source}. Write it elsewhere."
                )
        targets.add(target)


def _is_read_from(target: Path, source: str) -> bool:
    if source == "-" or not target.exists():
        return False
    files = [Path(source)] if Path(source).is_file() else list_input_files(source)
    return any(map(target.samefile, files))


def _would_match(source: str, target: Path) -> bool:
    pattern = Path(os.path.realpath(source))
    paths = [target, *target.parents]
    return pattern in paths or any(
        len(path.parts) == len(pattern.parts) or "**" in pattern.parts
        for path in paths
        if fnmatch(str(path), str(pattern).replace(f"**{os.sep}", "*"))
    )
