"""The options that turn a file of predictions into a certificate."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, fields, is_dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from riskcert import tables
from riskcert.api.certificates import Certificate
from riskcert.api.means import certify_capped_error_file, certify_value_file
from riskcert.api.prediction_files import certify_prediction_file
from riskcert.api.proxy import certify_proxy_file
from riskcert.api.scores import certify_score_file
from riskcert.certificate.statement import Statement
from riskcert.cli.common import parse_bands, parse_number, split_list
from riskcert.error_types.bands import Measure
from riskcert.errors import InputError, format_value
from riskcert.tables.selection import Orientation

S = TypeVar("S", bound=Statement)


def _build_option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, show_default=False)


Labels = Annotated[str | None, _build_option("A,B", "Every class that can occur, in order.")]
TrueColumn = Annotated[str | None, _build_option("COL", "The column of true values.")]
Unit = Annotated[
    str | None, _build_option("COL", "Average the rows of each patient, prompt or other unit.")
]
Candidates = Annotated[
    int, _build_option("N", "How many models or thresholds were tried on this file.")
]
CostFiles = Annotated[
    list[Path] | None, _build_option("FILE", "Costs to price. Repeat it for several.")
]
By = Annotated[
    list[str] | None,
    _build_option("COL", "Also certify each group, and the gaps. Repeat it to cross columns."),
]
Positive = Annotated[
    str | None, _build_option("LABEL", "The positive class, which a high score predicts.")
]
AssumeIndependent = Annotated[
    bool,
    typer.Option(
        "--assume-independent",
        help="Skip the checks for dependent rows. The certificate records the assertion.",
    ),
]

_CERTIFIERS: dict[str | None, Callable[..., Certificate]] = {
    "proxy": certify_proxy_file,
    "score": certify_score_file,
    None: certify_prediction_file,
    "value": certify_value_file,
    "cap": certify_capped_error_file,
}
"""The option that selects each way to certify a file. A function's keywords are its options."""


@dataclass(frozen=True)
class Inputs:
    true: TrueColumn = None
    pred: Annotated[str | None, _build_option("COL", "The column of predictions or scores.")] = None
    proxy: Annotated[
        str | None,
        _build_option(
            "COL", "A judge's label or value on every row, if only some have references."
        ),
    ] = None
    score: Annotated[
        str | None, _build_option("COL", "Certify these scores at every threshold at once.")
    ] = None
    labels: Labels = None
    abstain: Annotated[
        str | None, _build_option("LABEL", "This prediction is an abstention, and not a class.")
    ] = None
    costs: CostFiles = None
    by: By = None
    unit: Unit = None
    candidates: Candidates = 1
    threshold: Annotated[float | None, _build_option("T", "A score of at least T is positive.")] = (
        None
    )
    positive: Positive = None
    probabilities: Annotated[
        str | None, _build_option("COLS", "One column per class, or the prefix that they share.")
    ] = None
    soft: Annotated[
        bool, typer.Option("--soft", help="Certify the probabilities, not the likeliest class.")
    ] = False
    matrix: Annotated[
        bool | None,
        typer.Option("--matrix/--no-matrix", help="The file holds counts, or one example per row."),
    ] = None
    rows: Annotated[
        Orientation | None, typer.Option(help="The classes that a matrix has in its rows.")
    ] = None
    join: Annotated[
        str | None, _build_option("FILE", "A second file, matched to the first on an ID column.")
    ] = None
    on: Annotated[str | None, _build_option("COL", "The ID column for --join.")] = None
    bands: Annotated[
        str | None, _build_option("1,5,10", "Regression: the edges of error bands.")
    ] = None
    measure: Annotated[Measure, typer.Option(help="The error for --bands or --cap.")] = "absolute"
    cap: Annotated[
        float | None, _build_option("C", "Regression: the mean error, counting any larger as C.")
    ] = None
    value: Annotated[
        str | None, _build_option("COL", "Certify the mean of this column of scores.")
    ] = None
    range: Annotated[
        str | None,
        _build_option("LOW,HIGH", "The least and greatest possible --value; 0,1 by default."),
    ] = None
    by_class: Annotated[
        bool, typer.Option("--by-class", help="The test set was drawn class by class.")
    ] = False
    frequencies: Annotated[
        str | None, _build_option("A=0.9,B=0.1", "The real class frequencies, for such a test set.")
    ] = None
    assume_independent: AssumeIndependent = False

    def certify(self, path: str, delta: float, only: Iterable[str] | None = None) -> Certificate:
        """Certify the file with the function that the options select."""
        arguments = self.parse_arguments()
        selector = next((name for name in _CERTIFIERS if name in arguments), None)
        certifier = _CERTIFIERS[selector]
        if only is not None:
            arguments["only"] = only
        parameters = inspect.signature(certifier).parameters
        if unused := [name for name in arguments if name not in parameters]:
            raise InputError(_format_conflict(unused[0], selector))
        return certifier(path, delta=delta, **arguments)

    def parse_arguments(self) -> dict[str, Any]:
        """The options that are not at their defaults, as keyword arguments."""
        arguments = {
            name: _PARSERS[name](value) if name in _PARSERS else value
            for name, value in self._given.items()
        }
        if "cap" in arguments:
            return arguments
        if bands := parse_bands(arguments.pop("bands", None), arguments.pop("measure", "absolute")):
            arguments["bands"] = bands
        return arguments

    def list_given_options(self) -> list[str]:
        return [_format_option(name) for name in self._given]

    def list_files(self) -> list[Path | str]:
        """The files that the options name, which no output may overwrite."""
        return [*(self.costs or ()), *filter(None, [self.join])]

    @property
    def _given(self) -> dict[str, Any]:
        values = {field: getattr(self, field.name) for field in fields(self)}
        return {field.name: value for field, value in values.items() if value != field.default}


@dataclass(frozen=True)
class Description:
    """What a report says about the model. A saved file records it."""

    model_name: Annotated[str | None, _build_option("TEXT", "The model's name.")] = None
    model_version: Annotated[str | None, _build_option("TEXT", "The model's version.")] = None
    intended_use: Annotated[str | None, _build_option("TEXT", "What the model is for.")] = None

    def apply(self, certificate: S) -> S:
        return certificate.annotate(**asdict(self))


def expand_input_options(command: Callable[..., None]) -> Callable[..., None]:
    """Expand each dataclass parameter of a command into one option per field."""
    declared = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: own.annotation for name, own in declared.items() if is_dataclass(own.annotation)
    }
    parameters = [
        parameter.replace(kind=parameter.KEYWORD_ONLY)
        for name, own in declared.items()
        for parameter in (
            inspect.signature(groups[name]).parameters.values() if name in groups else [own]
        )
    ]

    def run_command(**arguments: Any) -> None:
        for name, group in groups.items():
            arguments[name] = group(**{own.name: arguments.pop(own.name) for own in fields(group)})
        command(**arguments)

    run_command.__name__, run_command.__doc__ = command.__name__, command.__doc__
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run_command


def read_cost_files(paths: list[Path] | None) -> dict[str, Any]:
    """Each file's costs, named after the file."""
    costs = {path.stem: tables.read_costs(path) for path in paths or ()}
    if len(costs) < len(paths or ()):
        raise InputError("Costs are named after their files, so give the files different names.")
    return costs


def _parse_frequencies(text: str) -> dict[str, float]:
    pairs = [item.rpartition("=") for item in split_list(text) or ()]
    named = {label.strip(): parse_number(value, "--frequencies") for label, _, value in pairs}
    if "" in named or len(named) < len(pairs):
        raise InputError(f"Write --frequencies like a=0.9,b=0.1, not {format_value(text)}.")
    return named


def parse_range(text: str) -> tuple[float, ...]:
    ends = tuple(parse_number(item, "--range") for item in split_list(text) or ())
    if len(ends) != 2:
        raise InputError(f"Write --range like 0,10, not {format_value(text)}.")
    return ends


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "labels": split_list,
    "by": lambda names: names[0] if len(names) == 1 else tuple(names),
    "probabilities": split_list,
    "costs": read_cost_files,
    "frequencies": _parse_frequencies,
    "range": parse_range,
}


def _format_option(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _format_conflict(name: str, selector: str | None) -> str:
    if selector is not None:
        return f"{_format_option(name)} does not apply with {_format_option(selector)}. Drop one."
    selectors = [
        _format_option(option)
        for option, certifier in _CERTIFIERS.items()
        if option and name in inspect.signature(certifier).parameters
    ]
    return f"{_format_option(name)} needs {' or '.join(selectors)}."
