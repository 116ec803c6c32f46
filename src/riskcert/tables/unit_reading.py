"""Each unit's counts by outcome, read from a dataset in batches of whole units."""

import numpy as np

from riskcert.tables.dataset import Dataset, LazyRows
from riskcert.tables.readers import OutcomeReader
from riskcert.tables.tally import Tally, collect_units
from riskcert.tables.unit_batches import MAX_BATCH_ROWS, index_batch_groups, iterate_unit_batches
from riskcert.tables.unit_counts import MAX_SOFT_ENTRIES, PROBABILITY_SCALE, UnitCounts


def read_unit_counts(
    dataset: Dataset, reader: OutcomeReader, keys: dict[str, str], unit: str | None, tally: Tally
) -> UnitCounts | None:
    """A second pass over the rows that `tally` counted, whose labels and groups it keeps.

    Without `unit`, each soft prediction is a unit. None: the tally is all the evidence.
    """
    labels, names = tally.labels or None, list(tally.sparse_groups)
    if unit is None:
        if (
            not tally.soft
            or round(tally.sparse_counts.total) * len(tally.labels) > MAX_SOFT_ENTRIES
        ):
            return None
        rows = dataset.aggregate(
            keys=keys,
            numbers=reader.numbers,
            query=reader.classify_rows,
            widen_float32=reader.widen_float32,
        )
        outcomes, groups = reader.decode_outcomes(rows, labels), index_batch_groups(rows, names)
        return collect_units(outcomes, None, groups, names)

    def classify_rows(rows: LazyRows) -> LazyRows:
        import narwhals as nw

        rows = reader.classify_rows(rows)
        if not tally.soft:
            return rows
        return rows.with_columns((nw.col(list(reader.numbers)) * PROBABILITY_SCALE + 0.5).floor())

    counts = UnitCounts(names, soft=tally.soft)
    sums = [*reader.numbers, "is_invalid"] if tally.soft else []
    batches = iterate_unit_batches(
        dataset,
        unit,
        keys,
        reader.numbers,
        classify_rows,
        sums=sums,
        widen_float32=reader.widen_float32,
        max_rows=MAX_BATCH_ROWS // max(1, len(sums)),
    )
    for result, units in batches:
        outcomes, groups = reader.decode_outcomes(result, labels), index_batch_groups(result, names)
        if outcomes.probabilities is None:
            counts.add(units, groups, outcomes.cells, result.values["n"].astype(np.int64))
        else:
            counts.add_soft(units, groups, outcomes.cells, outcomes.probabilities.astype(np.int64))
    return counts
