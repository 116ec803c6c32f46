"""Finding a table model's certifying rows in its training file, and counting them again.

The checker calls this, so it reads the certificate file's records and computes no bound.
"""

from dataclasses import replace

import numpy as np

from riskcert.certificate import schema
from riskcert.certificate.schema.counts import BandsRecord, ClassesRecord
from riskcert.error_types import Bands
from riskcert.errors import InputError
from riskcert.numerics.arrays import Floats, Integers
from riskcert.output import PathLike
from riskcert.sampling.seeds import SeedStream
from riskcert.sampling.split import UnitPermutation, compute_prior_size
from riskcert.tables import Tally, select_one_row_per_unit
from riskcert.tables.units import encode_units
from riskcert.tabular.config import TrainingData
from riskcert.tabular.counting import count_outcomes
from riskcert.tabular.directory import load_predictor
from riskcert.tabular.selection import SplitConfig, read_model_inputs


def recount(directory: PathLike, data: PathLike) -> Floats:
    """The model's counts on the certifying rows of the file that it was trained on."""
    counts = recount_tally(schema.read_file(directory), directory, data).counts
    return np.asarray(counts, np.float64)


def recount_tally(file: schema.CertificateFile, directory: PathLike, path: PathLike) -> Tally:
    """Run the model in `directory` on the rows that `file` says it was certified on."""
    if isinstance(file.source, schema.FromPosterior):
        raise InputError("This model draws fresh weights every time, so its counts do not repeat.")
    selection, outcomes = SplitConfig.from_provenance(file.provenance), file.terms.outcomes
    features, predictor, _ = load_predictor(directory, file.provenance.model_sha256)
    bands = Bands(outcomes.edges, outcomes.measure) if isinstance(outcomes, BandsRecord) else None
    with selection.open_table(path) as table:
        data = selection.read_targets(table, bands is not None, outcomes.get_labels())
        frame = read_model_inputs(table, features)
    rows = _find_certifying_rows(selection, data, isinstance(file.source, schema.SingleDraw))
    if isinstance(file.source, schema.SingleDraw):
        data = replace(data, units=None)
    is_inferred = isinstance(outcomes, ClassesRecord) and outcomes.inferred
    return count_outcomes(data, rows, predictor.predict(features(frame[rows])), bands, is_inferred)


def count_certifying_units(provenance: schema.Provenance, path: PathLike) -> int:
    """The m that the recorded split leaves of the file at `path`."""
    selection = SplitConfig.from_provenance(provenance)
    with selection.open_table(path) as table:
        if selection.unit is None:
            unit_count = len(table)
        else:
            unit_count = len(np.unique(encode_units(table.read_column(selection.unit))))
    return unit_count - compute_prior_size(unit_count, selection.prior_fraction)


def _find_certifying_rows(selection: SplitConfig, data: TrainingData, is_draw: bool) -> Integers:
    """A draw from a posterior is certified on one row of each unit."""
    stream = SeedStream.from_seed(selection.seed).branch("split")
    if selection.is_format_1 and data.units is not None:
        rows = select_one_row_per_unit(data.units)
        permutation = UnitPermutation.draw(len(rows), None, stream)
        return rows[permutation.split_at(selection.prior_fraction).certifying]
    permutation = UnitPermutation.draw(len(data.targets), data.unit_codes, stream)
    rows = permutation.split_at(selection.prior_fraction).certifying
    return permutation.sample_one_row_per_unit(rows, stream) if is_draw else rows
