"""Certifying a file of predictions or counts, for the commands."""

import os
from pathlib import Path
from typing import Any

import msgspec

from riskcert import tables
from riskcert.api.certificates import (
    Certificate,
)
from riskcert.api.certifying import Only, certify_tally, extend_tally_labels
from riskcert.certificate.schema import Provenance
from riskcert.error_types import Bands
from riskcert.output import PathLike
from riskcert.tables.selection import Orientation


def certify_prediction_file(
    path: PathLike,
    *,
    true: str | None = None,
    pred: str | None = None,
    labels: tuple[str, ...] | None = None,
    by: str | tuple[str, ...] | None = None,
    unit: str | None = None,
    probabilities: tuple[str, ...] | None = None,
    soft: bool = False,
    threshold: float | None = None,
    positive: str | None = None,
    matrix: bool | None = None,
    rows: Orientation | None = None,
    join: str | None = None,
    on: str | None = None,
    abstain: str | None = None,
    bands: Bands | None = None,
    assume_independent: bool = False,
    costs: Any = None,
    only: Only = None,
    delta: float = 0.05,
    by_class: bool = False,
    frequencies: Any = None,
    candidates: int = 1,
) -> Certificate:
    """Certify a file of predictions or counts. The keywords are the options of the command."""
    selection = tables.Selection(
        true=true,
        pred=pred,
        labels=labels,
        by=by,
        unit=unit,
        probabilities=probabilities,
        soft=soft,
        threshold=threshold,
        positive=None if threshold is None else positive,
        matrix=matrix,
        rows=rows,
        join=join,
        on=on,
        abstain=abstain,
        assume_independent=assume_independent,
    )
    tally, resolved = tables.count_file(path, selection, bands)
    is_stream = os.fspath(path) == "-" or Path(path).is_fifo()
    if not is_stream and (cost_labels := extend_tally_labels(tally, costs)):
        selection = msgspec.structs.replace(selection, labels=cost_labels)
        tally, resolved = tables.count_file(path, selection, bands)
    provenance = Provenance(selection=msgspec.to_builtins(resolved))
    certificate = certify_tally(
        tally,
        bands,
        provenance,
        costs=costs,
        only=only,
        delta=delta,
        by_class=by_class,
        frequencies=frequencies,
        candidates=candidates,
    )
    return certificate.annotate(positive=positive)
