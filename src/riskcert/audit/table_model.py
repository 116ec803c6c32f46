"""Checking a model from `riskcert train` against the file that it was trained on."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from riskcert.audit.base import Step, require
from riskcert.certificate import schema
from riskcert.output import PathLike

if TYPE_CHECKING:
    from riskcert.tables import Tally


def is_table_model(file: schema.CertificateFile) -> bool:
    return "target" in (file.provenance.selection or {})


def get_model_obstacle(
    file: schema.CertificateFile, data: PathLike | None, model: PathLike | None
) -> str | None:
    """Why the model cannot be run again on its certifying rows, or None if it can."""
    if data is None or model is None or not Path(model).is_dir():
        return "To count them again, give the data and the model's directory."
    is_holdout = (file.provenance.selection or {}).get("method") == "holdout"
    extra, modules = ("tables", []) if is_holdout else ("train", ["torch"])
    if not all(map(find_spec, ["safetensors", *modules])):
        return f"To count them again, run `pip install '.[{extra}]'` in a clone of riskcert."
    return None


def check_example_count(file: schema.CertificateFile, m: int, data: PathLike) -> Iterator[Step]:
    """This holds for a stochastic model too, whose counts cannot be repeated."""
    from riskcert import tabular

    expected = tabular.count_certifying_units(file.provenance, data)
    failure = f"The certificate has m = {m:,}, but the recorded split of {data} gives {expected:,}."
    yield f"The recorded split of {data} gives m = {m:,}.", [failure] * (m != expected)


def recount_table_model(file: schema.CertificateFile, data: PathLike, model: PathLike) -> "Tally":
    from riskcert import tabular

    own = schema.read_file(model)
    require(
        (own.provenance.selection, own.terms.outcomes)
        == (file.provenance.selection, file.terms.outcomes),
        f"provenance.selection or terms.outcomes does not match the certificate in {model}.",
    )
    return tabular.recount_tally(file, model, data)
