"""Which columns of a dataset are counted, and how."""

from collections.abc import Collection, Sequence
from typing import Literal

import msgspec
from msgspec.structs import replace

from riskcert.error_types.labels import Label
from riskcert.errors import InputError, format_value, format_values
from riskcert.numerics.checks import validate_real
from riskcert.tables.dataset import Dataset
from riskcert.tables.groups import list_group_columns, resolve_group_columns
from riskcert.tables.header import ExpectedColumns, normalize_column_name

Conventions = tuple[frozenset[str], ...]
"""Column names in tiers. A later tier applies only if no column has a name in an earlier one."""

Orientation = Literal["true", "predicted"]


def _parse_tiers(*tiers: str) -> Conventions:
    return tuple(frozenset(tier.split()) for tier in tiers)


TRUE_NAMES = _parse_tiers(
    "y_true true truth true_label true_class ground_truth actual actual_label actual_class gold",
    "label labels obs observed target y_test",
    "y class reference outcome",
    "targets true_labels test_labels",
)
PREDICTED_NAMES = _parse_tiers(
    "prediction predictions y_pred pred preds predicted predicted_label pred_label "
    "predicted_class pred_class .pred_class y_hat yhat",
    "predict estimate .pred",
)
SCORE_NAMES = _parse_tiers("score y_score probability prob proba y_prob y_proba") + PREDICTED_NAMES
WEIGHT_NAMES = _parse_tiers("sample_weight sample_weights case_weight case_weights")

_PROBABILITY_PREFIXES = (
    "probability_",
    "proba_",
    "prob_",
    "p_",
    ".pred_",
    "probabilities_",
    "probs_",
)
_INCOMPATIBLE_OPTIONS = {
    "matrix": {"unit", "probabilities", "soft", "threshold", "bands", "join"},
    "rows": {"true", "pred", "by", "unit", "probabilities", "soft", "threshold", "bands", "join"},
    "bands": {"labels", "probabilities", "soft", "threshold"},
    "threshold": {"probabilities", "soft"},
    "probabilities": {"pred"},
    "soft": {"pred"},
    "abstain": {"matrix", "rows", "bands", "probabilities", "soft", "threshold"},
}


class Selection(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """How rows become counts. A certificate stores it, so that `verify` can recount."""

    true: str | None = None
    pred: str | None = None
    """The column of predicted classes or, with `threshold`, of scores."""
    labels: tuple[Label, ...] | None = None
    by: str | tuple[str, ...] | None = None
    """The group column, or several whose combinations are the groups."""
    unit: str | None = None
    probabilities: tuple[str, ...] | None = None
    """One column for each class, or the one prefix that those columns share."""
    soft: bool = False
    threshold: float | None = None
    """A score of at least this predicts `positive`."""
    positive: Label | None = None
    matrix: bool | None = None
    """Whether the file holds counts, and not examples. None leaves it to detection."""
    rows: Orientation | None = None
    """The classes in the rows of a matrix."""
    join: str | None = None
    """A second file. With `join_sha256`, the path is relative to the first file's directory."""
    on: str | None = None
    """The ID column that both files have."""
    join_sha256: str | None = None
    assume_independent: bool = False
    abstain: Label | None = None
    """A prediction that is an abstention, and not a class."""


def list_given_options(selection: Selection) -> set[str]:
    values = msgspec.structs.asdict(selection)
    given = {name for name, value in values.items() if value is not None and value is not False}
    return given - {"assume_independent"} - (set() if selection.by else {"by"})


def check_options(selection: Selection, has_bands: bool, prefix: str = "--") -> None:
    given = list_given_options(selection) | ({"bands"} if has_bands else set())
    for option, incompatible in _INCOMPATIBLE_OPTIONS.items():
        if option in given and given & incompatible:
            raise InputError(
                f"{prefix}{option} and {prefix}{min(given & incompatible)} are incompatible. "
                "Drop one."
            )
    if selection.rows not in (None, "true", "predicted") or (
        selection.rows and selection.matrix is False
    ):
        raise InputError("--rows is for a matrix of counts, and must be true or predicted.")
    if selection.on is not None and selection.join is None:
        raise InputError("--on names the ID column of two files. Give the second file as --join.")
    if selection.threshold is not None:
        validate_real(selection.threshold, f"{prefix}threshold")
    elif selection.positive is not None:
        raise InputError(
            f"{prefix}positive names the class that a high score predicts. Add {prefix}threshold."
        )


def list_expected_columns(selection: Selection) -> ExpectedColumns:
    named = [selection.unit, *(selection.probabilities or ())]
    groups = list_group_columns(selection.by)
    return [
        [selection.true] if selection.true else frozenset().union(*TRUE_NAMES),
        [selection.pred] if selection.pred else frozenset().union(*SCORE_NAMES),
        *([name, *name.split(",")] for name in groups),
        *([name] for name in named if name),
    ]


def find_conventional_columns(columns: Sequence[str], conventions: Conventions) -> list[str]:
    """The columns whose names are in the first tier that has any."""
    keys = {column: normalize_column_name(column) for column in columns}
    if "false" in keys.values():  # Then "true" is a class.
        keys = {column: key for column, key in keys.items() if key != "true"}
    tiers = ([column for column, key in keys.items() if key in tier] for tier in conventions)
    return next(filter(None, tiers), [])


def resolve_columns(dataset: Dataset, selection: Selection) -> Selection:
    """The selection with each column named exactly as the dataset names it."""
    given = {option: getattr(selection, option) for option in ("true", "pred", "unit")}
    named = {key: dataset.find_column(name) for key, name in given.items() if name is not None}
    by = resolve_group_columns(dataset, selection.by)

    def list_used_columns() -> list[str]:
        return [*named.values(), *list_group_columns(by)]

    if "true" not in named:
        named["true"] = infer_column(
            dataset, TRUE_NAMES, list_used_columns(), "--true", "true values"
        )
    probabilities = _resolve_probability_columns(dataset, selection, list_used_columns())
    if probabilities is None and "pred" not in named:
        names = PREDICTED_NAMES if selection.threshold is None else SCORE_NAMES
        named["pred"] = infer_column(dataset, names, list_used_columns(), "--pred", "predictions")
    if named["true"] == named.get("pred") or named["true"] in (probabilities or ()):
        raise InputError(
            f"Column {format_value(named['true'])} is given as both the truth and the prediction. "
            "Give different columns."
        )
    weights = find_conventional_columns(dataset.columns, WEIGHT_NAMES)
    if weights and selection.true is None:
        raise InputError(
            f"{dataset.name} has a column {format_value(weights[0])}, but sample weights break the "
            f"guarantee. To count each row once, {_format_naming_remedy(dataset)}."
        )
    return replace(selection, probabilities=probabilities, by=by, **named)


def infer_column(
    dataset: Dataset, conventions: Conventions, used: Collection[str], option: str, role: str
) -> str:
    """The one column, outside `used`, that has a conventional name for `role`."""
    unused = [name for name in dataset.columns if name not in used]
    matches = find_conventional_columns(unused, conventions)
    if len(matches) == 1:
        return dataset.find_column(matches[0])
    remedy = _format_naming_remedy(dataset)
    if matches:
        remedy = f"name it with {option}" if dataset.in_file else remedy
        raise InputError(f"Any of {format_values(matches)} could hold the {role}: {remedy}.")
    file_hints = (
        " For scores give --threshold or --probabilities, for a table of counts --matrix, and for "
        "a second file --join. If the file has no header, add one."
    )
    raise InputError(
        f"{dataset.name} has no conventional name for the column that holds the {role}. Its "
        f"columns are {format_values(dataset.columns)}: {remedy}.{file_hints * dataset.in_file}"
    )


def find_probability_columns(
    dataset: Dataset, names: Sequence[str] | None, used: Collection[str] = ()
) -> tuple[str, ...] | None:
    """The columns `names`, or those with the prefix `names[0]`, or with a conventional prefix."""
    if names is not None and len(names) != 1:
        return tuple(dataset.find_column(name) for name in names)
    unused = [
        name
        for name in dataset.columns
        if name not in used and normalize_column_name(name) not in PREDICTED_NAMES[0]
    ]
    for prefix in [names[0].removesuffix("*")] if names else _PROBABILITY_PREFIXES:
        matches = tuple(name for name in unused if name.casefold().startswith(prefix.casefold()))
        if len(matches) > 1:
            return matches
    return None


def _resolve_probability_columns(
    dataset: Dataset, selection: Selection, used: list[str]
) -> tuple[str, ...] | None:
    is_required = selection.probabilities is not None or selection.soft
    unused = [name for name in dataset.columns if name not in used]
    has_classes = selection.pred is not None or find_conventional_columns(unused, PREDICTED_NAMES)
    if not is_required and (selection.threshold is not None or has_classes):
        return None
    columns = find_probability_columns(dataset, selection.probabilities, used)
    if columns is None and is_required:
        remedy = (
            "Give --probabilities one column for each class, or the prefix that those columns "
            "share. For one score, give --threshold."
            if dataset.in_file
            else "Give columns=(true, [one probability column for each class])."
        )
        raise InputError(f"{remedy} The columns are {format_values(dataset.columns)}.")
    return columns


def _format_naming_remedy(dataset: Dataset) -> str:
    if dataset.in_file:
        return "name the columns with --true and --pred"
    return "give columns=(true, predicted)"
