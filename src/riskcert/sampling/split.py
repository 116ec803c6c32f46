"""Splitting examples between the prior and the certificate."""

from dataclasses import dataclass

import numpy as np

from riskcert.errors import InputError, format_value
from riskcert.numerics.arrays import Integers
from riskcert.numerics.checks import validate_real
from riskcert.sampling.seeds import SeedStream


@dataclass(frozen=True, eq=False)
class Split:
    """Sorted row indices. The split is uniform: a stratified one is outside the theorem."""

    prior: Integers
    certifying: Integers


@dataclass(frozen=True, eq=False)
class UnitPermutation:
    """One uniform permutation of the units. Every split is a prefix of it, so splits are nested.

    Without units, each row is a unit.
    """

    ranks: Integers
    """The position of each row's unit in the permutation."""
    unit_count: int

    @classmethod
    def draw(
        cls, row_count: int, unit_codes: Integers | None, stream: SeedStream
    ) -> "UnitPermutation":
        """`unit_codes` is what `tables.units.encode_units` gives."""
        codes = np.arange(row_count) if unit_codes is None else unit_codes
        if len(codes) != row_count:
            raise InputError(
                f"There are {row_count:,} examples but {len(codes):,} entries in units."
            )
        # Numbered by first row, so that the split does not depend on how a reader sorts the IDs.
        _, first_rows, codes = np.unique(codes, return_index=True, return_inverse=True)
        shuffled = stream.create_generator().permutation(np.argsort(first_rows))
        return cls(np.argsort(shuffled)[codes], len(first_rows))

    def split_at(self, prior_fraction: float) -> Split:
        is_prior = self.ranks < compute_prior_size(self.unit_count, prior_fraction)
        return Split(np.flatnonzero(is_prior), np.flatnonzero(~is_prior))

    def sample_one_row_per_unit(self, rows: Integers, stream: SeedStream) -> Integers:
        """A uniformly random one of `rows` from each of their units, sorted."""
        shuffled = stream.branch("unit rows").create_generator().permutation(rows)
        return np.sort(shuffled[np.unique(self.ranks[shuffled], return_index=True)[1]])


def compute_prior_size(example_count: int, prior_fraction: float) -> int:
    fraction = validate_real(prior_fraction, "prior_fraction")
    if not 0 <= fraction < 1:
        raise InputError(
            f"prior_fraction must be at least 0 and below 1, not {format_value(prior_fraction)}."
        )
    prior_size = int(fraction * example_count + 1e-9)
    if example_count - prior_size < 2 or (fraction > 0 and prior_size < 2):
        raise InputError(
            f"prior_fraction={fraction:g} leaves {prior_size} examples for the prior and "
            f"{example_count - prior_size} to certify on. Each needs at least 2: give more "
            "examples, or change prior_fraction."
        )
    return prior_size
