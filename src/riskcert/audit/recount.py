"""Counting the certified file again, with the readers that counted it first."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from riskcert.audit.base import require
from riskcert.audit.outcomes import OutcomeCounts
from riskcert.audit.table_model import is_table_model, recount_table_model
from riskcert.certificate import schema
from riskcert.certificate.schema.counts import BandsRecord, ClassesRecord
from riskcert.errors import InputError
from riskcert.output import PathLike

if TYPE_CHECKING:
    from riskcert.tables import Tally


def recount_tally(file: schema.CertificateFile, data: PathLike, model: PathLike | None) -> "Tally":
    """The outcomes in `data`. It fails unless they have the labels and the groups of `file`."""
    if model is not None and is_table_model(file):
        tally = recount_table_model(file, data, model)
    elif file.terms.rule is not None:
        from riskcert.tables.probability_rows import recount_rule

        tally = recount_rule(data, file, file.terms.rule)
    else:
        tally = _recount_predictions(file, data)
    outcomes = file.terms.outcomes
    if isinstance(outcomes, ClassesRecord):
        matches = (
            list(tally.labels) == outcomes.labels and tally.labels_inferred == outcomes.inferred
        )
        require(matches, f"The labels in terms.outcomes do not match {data}.")
    require(tally.sparse_groups.keys() == file.groups.keys(), f"The groups do not match {data}.")
    return tally


def compare_counts(
    file: schema.CertificateFile,
    overall: OutcomeCounts,
    groups: Mapping[str, OutcomeCounts],
    data: PathLike,
    model: PathLike | None,
) -> Iterator[str]:
    tally = recount_tally(file, data, model)
    recounted = [tally.sparse_counts, *(tally.sparse_groups[name] for name in file.groups)]
    tolerance = 0 if overall.has_integer_counts else 1e-12 * overall.total
    for checker, counts in zip([overall, *groups.values()], recounted, strict=True):
        if counts.shape != checker.shape or compute_distance(checker, counts) > tolerance:
            yield f"{checker.path}.counts does not match {data}."


def compute_distance(checker: OutcomeCounts, counts: Any) -> float:
    """The largest difference from `counts`, which are dense or sparse."""
    is_dense = isinstance(counts, np.ndarray)
    indices = np.flatnonzero(counts) if is_dense else counts.indices
    values = counts.ravel()[indices] if is_dense else counts.values
    _, keys = np.unique(np.append(indices, checker.observed[0]), return_inverse=True)
    return float(abs(np.bincount(keys, np.append(values, -checker.observed[1]))).max())


def _recount_predictions(file: schema.CertificateFile, data: PathLike) -> "Tally":
    from riskcert import tables
    from riskcert.error_types import Bands

    try:
        selection = msgspec.convert(file.provenance.selection, tables.Selection)
    except msgspec.ValidationError as error:
        raise InputError(f"The certificate's provenance.selection is damaged: {error}.") from error
    outcomes = file.terms.outcomes
    bands = Bands(outcomes.edges, outcomes.measure) if isinstance(outcomes, BandsRecord) else None
    # A format 1 file that was saved again still counts one row of each unit.
    counts_rows = isinstance(file.source, schema.HeldOut | schema.Stratified)
    is_format_1 = file.version == 1 or (counts_rows and selection.unit is not None)
    return tables.count_file(data, selection, bands, is_format_1=is_format_1)[0]
