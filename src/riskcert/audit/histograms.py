"""What the checkers of histograms share."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from flint import arb
from msgspec import msgpack

from riskcert.audit.base import EvidenceChecker, InconsistentCertificateError
from riskcert.audit.exact import Floats, round_ball_down
from riskcert.audit.gaffke import confirm_histogram
from riskcert.certificate.schema.means import HistogramsRecord, WitnessPair
from riskcert.certificate.schema.witness import HistogramRecord, Side
from riskcert.output import PathLike

Sample = tuple[Floats, Floats, Floats, float, float]
"""Numerators, denominators, counts, and the ends of the range that the ratio is mapped to."""

SIDES: tuple[Side, Side] = ("lower", "upper")

_MAX_CACHED_BINS = 8


def get_histograms(checker: EvidenceChecker) -> dict[str, HistogramRecord]:
    statistics = checker.record.statistics
    if not isinstance(statistics, HistogramsRecord):
        raise InconsistentCertificateError(f"{checker.path}.statistics has no histograms.")
    return statistics.histograms


def check_bounds(
    histogram: HistogramRecord,
    value_range: tuple[float, float],
    tails: tuple[arb, arb],
    bounds: WitnessPair,
) -> Iterator[tuple[str, object, bool]]:
    """The field of each end, its value, and whether Gaffke's bound supports it."""
    for index, (side, tail, bound) in enumerate(zip(SIDES, tails, bounds, strict=True)):
        holds = confirm_histogram(histogram, value_range, tail, side, bound)
        yield f"bounds[{index}].value", bound.value, holds


def check_proportion_bounds(
    histogram: HistogramRecord, tails: tuple[arb, arb], bounds: WitnessPair
) -> list[tuple[str, object, bool]]:
    """`check_bounds` on [0, 1]. Rare cells and small groups repeat the same few histograms."""
    if len(histogram.counts) > _MAX_CACHED_BINS:
        return list(check_bounds(histogram, (0.0, 1.0), tails, bounds))
    lower_tail, upper_tail = (round_ball_down(tail) for tail in tails)
    return _check_encoded_bounds(msgpack.encode(histogram), lower_tail, upper_tail, bounds)


@lru_cache(maxsize=1 << 15)
def _check_encoded_bounds(
    encoded: bytes, lower_tail: float, upper_tail: float, bounds: WitnessPair
) -> list[tuple[str, object, bool]]:
    histogram = msgpack.decode(encoded, type=HistogramRecord)
    return list(check_bounds(histogram, (0.0, 1.0), (arb(lower_tail), arb(upper_tail)), bounds))


def derive_sample(
    histogram: HistogramRecord, value_range: tuple[float, float], side: str
) -> Sample:
    """The observations at the corner of each bin that is worst for a limit on `side`."""
    lower, upper = np.array(histogram.lower), np.array(histogram.upper or histogram.lower)
    outer, inner = (upper, lower) if side == "upper" else (lower, upper)
    low, high = value_range
    numerators = (outer[0] - low) / ((high - low) or 1.0)
    denominators = np.maximum(inner[1], numerators) if len(inner) > 1 else np.ones(len(numerators))
    return numerators, denominators, np.array(histogram.counts, float), low, high


def compare_histograms(
    checker: EvidenceChecker, recounted: Mapping[str, Any], data: PathLike
) -> Iterator[str]:
    """Histograms are independent of row order and platform, so they must be equal."""
    if get_histograms(checker) != {name: own.encode() for name, own in recounted.items()}:
        yield f"{checker.path}.statistics does not match {data}."
