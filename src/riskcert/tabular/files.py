"""Training on a file, and predicting for one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec

from riskcert.errors import InputError, format_value
from riskcert.output import PathLike
from riskcert.tables import Table, compute_sha256, open_table
from riskcert.tables.groups import list_group_columns, resolve_group_columns
from riskcert.tables.header import normalize_column_name
from riskcert.tabular import diagnostics
from riskcert.tabular.cells import Frame
from riskcert.tabular.config import TrainingConfig, TrainingData
from riskcert.tabular.directory import Model
from riskcert.tabular.independence import check_independence
from riskcert.tabular.reading import adapt_date_order, read_frame, read_ignored_frame
from riskcert.tabular.selection import SplitConfig, read_model_inputs
from riskcert.tabular.training import check_class_count, train_model


def train_file(
    path: PathLike,
    target: str,
    *,
    ignore: Sequence[str] = (),
    unit: str | None = None,
    by: str | Sequence[str] | None = None,
    assume_independent: bool = False,
    **options: Any,
) -> Model:
    """A certified model of column `target`: `riskcert train` as a function.

    `options` are the command's others: `method`, `prior_fraction`, `stochastic`, `labels`, `bands`,
    `costs`, `only`, `by_class`, `frequencies`, `delta`, `candidates` and `seed`.
    """
    config = TrainingConfig(**options)
    if config.bands is not None and config.labels is not None:
        raise InputError("--bands and --labels do not go together. Drop one.")
    selection = SplitConfig(target, unit, 0.0, 0, config.resolve_method())
    data_sha256 = compute_sha256(path)
    with selection.open_table(path) as table:
        selection = _resolve_columns(table, selection, by)
        data = _read_training_data(table, selection, config, ignore, assume_independent)
    result = train_model(data, config)
    assert result.encoder is not None
    assert result.weights is not None
    selection = msgspec.structs.replace(
        selection, prior_fraction=result.prior_fraction, seed=int(result.seed)
    )
    provenance = msgspec.structs.replace(
        result.certificate.provenance,
        data_sha256=data_sha256,
        selection=msgspec.json.decode(msgspec.json.encode(selection)),
    )
    features = result.encoder.features
    notes = (
        *diagnostics.describe_dropped_columns(features),
        *diagnostics.describe_ambiguous_numbers(features, data.inputs),
    )
    certificate = replace(result.certificate, provenance=provenance)
    return Model(features, result.predictor, certificate, result.weights, notes)


def predict_file(
    model: Model, path: PathLike, seed: int | None = None, keep: Sequence[str] = ()
) -> tuple[dict[str, list[Any]], list[str]]:
    """The columns in `keep` and then "prediction", and notes on cells that counted as missing."""
    names = [*(column.name for column in model.features.columns), *keep]
    is_format_1 = SplitConfig.from_provenance(model.certificate.provenance).is_format_1
    with open_table(path, names, is_format_1=is_format_1) as table:
        frame = read_model_inputs(table, model.features)
        model = replace(model, features=adapt_date_order(frame, model.features))
        kept = read_kept_columns(table, keep)
        notes = [
            *diagnostics.describe_ambiguous_numbers(model.features, frame),
            *diagnostics.describe_missing_values(model.features, frame, table),
        ]
    return {**kept, "prediction": model.predict(frame, seed).tolist()}, notes


def read_kept_columns(table: Table, keep: Sequence[str]) -> dict[str, list[Any]]:
    if any(normalize_column_name(name) == "prediction" for name in keep):
        raise InputError("The output has its own column 'prediction'. Leave it out of --keep.")
    return {table.find_column(name): table.read_text(name).tolist() for name in keep}


def _resolve_columns(table: Table, selection: SplitConfig, by: Any) -> SplitConfig:
    target = table.find_column(selection.target)
    unit = None if selection.unit is None else table.find_column(selection.unit)
    if target == unit:
        raise InputError("Give --target and --unit different columns.")
    by = list_group_columns(resolve_group_columns(table, by))
    return msgspec.structs.replace(selection, target=target, unit=unit, by=by)


def _read_training_data(
    table: Table,
    selection: SplitConfig,
    config: TrainingConfig,
    ignore: Sequence[str],
    assume_independent: bool,
) -> TrainingData:
    ignored = {column for name in ignore for column in table.find_columns(name)}
    others = [name for name in table.columns if name not in (selection.target, selection.unit)]
    names = [name for name in others if name not in ignored]
    if not names:
        raise InputError(
            f"{table.name} has no column left to predict {format_value(selection.target)} from."
        )
    data = selection.read_targets(table, config.bands is not None, config.labels)
    check_class_count(data.labels)
    frame = read_frame(table, names)
    ignored_frame = read_ignored_frame(
        table, [name for name in others if name in ignored and others.count(name) == 1]
    )
    assumptions = check_independence(
        Frame({**frame.columns, **ignored_frame.columns}, len(frame)),
        table.read_text,
        data,
        ignored=ignored,
        assume_independent=assume_independent,
        command_line=True,
    )
    return replace(data, inputs=frame, assumptions=assumptions)
