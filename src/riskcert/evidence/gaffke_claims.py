"""The claims that rest on Gaffke's bound, and the histograms that they are computed from."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

import numpy as np

from riskcert.bounds.gaffke import bound_histogram
from riskcert.certificate.schema import GroupRecord
from riskcert.certificate.schema import means as records
from riskcert.certificate.schema.witness import GaffkeBound
from riskcert.errors import InputError
from riskcert.evidence.analyzer import Sample
from riskcert.numerics.arrays import Floats
from riskcert.numerics.histogram import Histograms
from riskcert.numerics.interval import Tails

THEOREM = "Gaffke"

_MAX_CACHED_BINS = 8
_MAX_CACHED_CLAIMS = 1 << 14


@dataclass(frozen=True, eq=False)
class GaffkeClaim:
    """Limits on one mean or ratio."""

    bounds: records.WitnessPair
    theorem: str = THEOREM

    @classmethod
    def compute(cls, histogram: Histograms, value_range: tuple[float, float], tails: Tails) -> Self:
        lower, upper = map(GaffkeBound, value_range)
        if tails.lower:
            lower = bound_histogram(histogram, value_range, tails.lower, "lower")
        if tails.upper:
            upper = bound_histogram(histogram, value_range, tails.upper, "upper")
        return cls((lower, upper))

    @property
    def lower(self) -> float:
        return self.bounds[0].value

    @property
    def upper(self) -> float:
        return self.bounds[1].value

    def encode(self, delta: float) -> records.GaffkeRecord:
        return records.GaffkeRecord(delta, self.bounds)


@dataclass(frozen=True, eq=False)
class GaffkeFamilyClaim:
    """Limits on each member of a family, in the row-major order of `shape`."""

    bounds: Sequence[records.WitnessPair]
    shape: tuple[int, ...]
    theorem: str = THEOREM

    @classmethod
    def compute(cls, histograms: Histograms, tails: Tails, fallback: Sequence[Floats]) -> Self:
        """`fallback` holds the lower and the upper kl limits on the members' sums.

        Those are never inside Gaffke's limits on the unrounded observations, so the better of the
        two costs no delta. They are the better only where the bins are coarse.
        """
        bounds, claims = [], _get_claim_cache(tails)
        for member, (lower, upper) in enumerate(
            zip(*(x.ravel().tolist() for x in fallback), strict=True)
        ):
            own = histograms.select(member)
            key = own.lower.tobytes(), own.upper.tobytes(), own.counts.tobytes()
            claim = claims.get(key) or GaffkeClaim.compute(own, (0.0, 1.0), tails)
            if len(claims) >= _MAX_CACHED_CLAIMS:
                claims.clear()
            if len(own.counts) <= _MAX_CACHED_BINS:
                claims[key] = claim
            low = GaffkeBound(lower) if lower > claim.lower else claim.bounds[0]
            bounds.append((low, GaffkeBound(upper) if upper < claim.upper else claim.bounds[1]))
        return cls(bounds, fallback[0].shape)

    @cached_property
    def lower(self) -> Floats:
        return np.reshape([lower.value for lower, _ in self.bounds], self.shape)

    @cached_property
    def upper(self) -> Floats:
        return np.reshape([upper.value for _, upper in self.bounds], self.shape)

    def encode(self, delta: float) -> records.GaffkeFamilyRecord:
        return records.GaffkeFamilyRecord(delta, list(self.bounds))


@lru_cache(maxsize=32)
def _get_claim_cache(tails: Tails) -> dict[tuple[bytes, ...], GaffkeClaim]:
    """Rare cells and small groups repeat the same few histograms."""
    return {}


def decode_histograms(record: GroupRecord) -> dict[str, Histograms]:
    if not isinstance(record.statistics, records.HistogramsRecord):
        raise InputError("It has no histograms.")
    return {name: Histograms.decode(own) for name, own in record.statistics.histograms.items()}


def build_sample(histogram: Histograms, low: float = 0.0, high: float = 1.0) -> Sample:
    """The observations at the worst corner of each bin: for an upper limit, and for a lower."""
    pairs: list[tuple[Floats, Floats]] = []
    for outer, inner in ((histogram.upper, histogram.lower), (histogram.lower, histogram.upper)):
        numerators = (outer[:, 0] - low) / ((high - low) or 1.0)
        is_mean = outer.shape[1] == 1
        denominators = np.ones(len(outer)) if is_mean else np.maximum(inner[:, 1], numerators)
        pairs.append((numerators, denominators))
    return Sample(*pairs[0], histogram.counts.astype(np.float64), low, high, lower_pairs=pairs[1])
