"""Tests for autocorrelation along a date, and for exact copies that chance does not explain."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riskcert.numerics.arrays import Floats, Integers
from riskcert.sampling.dependence_columns import MAX_CATEGORY_COUNT

MIN_AUTOCORRELATION = 0.2
MIN_STANDARD_ERRORS = 4.5
MIN_COPY_SHARE = 0.05
MIN_CLASS_COPY_SHARE = 0.2
MIN_COPY_COUNT = 10
_CHANCE_MARGIN = 3
_MAX_RARE_ROW_COUNT = 0.05
_POINT_MASS_COUNT = 1
_MAX_BLOCK_COUNT = 32
_MAX_BOUNDARY_COUNT = 128
_BLOCK_WIDTHS = (*range(1, 9), 12, 16, 32, 64)
_MAX_SAMPLE_SIZE = 10_000
_MIN_REPLICATED_ROW_COUNT = 30

Hashes = NDArray[np.uint64]


@dataclass(frozen=True)
class Copies:
    """`copy_count` of `row_count` rows repeat an earlier row, in one class or (None) overall."""

    copy_count: int
    row_count: int
    class_code: int | None


def find_autocorrelation(dates: Floats, target: NDArray[Any], is_class: bool) -> float | None:
    """The target's lag-1 autocorrelation in date order, if it is both large and significant."""
    # Ties are shuffled, because the file may be sorted by the target.
    rows = np.random.default_rng(0).permutation(np.flatnonzero(np.isfinite(dates)))
    _, codes, counts = np.unique(
        target[rows[np.argsort(dates[rows], kind="stable")]],
        return_inverse=True,
        return_counts=True,
    )
    if len(counts) < 2:
        return None
    shares = counts / len(rows)
    if is_class:
        # Cohen's kappa between neighbours. With a rare class, one adjacent pair is no evidence.
        chance = float(shares @ shares)
        correlation = (float(np.mean(codes[1:] == codes[:-1])) - chance) / (1 - chance)
    else:
        ranks = (np.cumsum(shares) - shares / 2 - 0.5)[codes]
        correlation = float(ranks[1:] @ ranks[:-1] / (ranks @ ranks))
    minority_count = len(rows) - counts.max()
    threshold = max(MIN_AUTOCORRELATION, MIN_STANDARD_ERRORS / len(rows) ** 0.5, 3 / minority_count)
    return correlation if correlation >= threshold else None


def hash_array_blocks(array: NDArray[Any]) -> list[Hashes]:
    """One code per row for each of up to `_MAX_BLOCK_COUNT` blocks of an array's columns."""
    matrix = array.reshape(len(array), -1)
    blocks = np.array_split(matrix, min(_MAX_BLOCK_COUNT, matrix.shape[1]), axis=1)
    return [hash_array_rows(block) for block in blocks]


def hash_array_rows(array: NDArray[Any]) -> Hashes:
    return np.fromiter((zlib.crc32(row.tobytes()) for row in array), np.uint64, len(array))


def combine_codes(columns: Sequence[NDArray[Any]]) -> Hashes:
    """A 64-bit hash of each row, from one integer code per column."""
    return reduce(np.add, (_hash_codes(codes, seed) for seed, codes in enumerate(columns)))


def find_unexplained_copies(
    columns: Sequence[NDArray[Any]], target: Integers, is_class: bool
) -> Copies | None:
    """Material copies of whole rows, target included. `columns` holds integer codes."""
    row_hashes = combine_codes([*columns, target])
    subsets: list[tuple[int | None, Integers]] = [(None, np.arange(len(target)))]
    if _count_copies(row_hashes) < MIN_COPY_COUNT:
        return None
    if is_class:
        boundaries = np.cumsum(np.bincount(target))[:-1]
        subsets += enumerate(np.split(np.argsort(target, kind="stable"), boundaries))
    for class_code, rows in subsets:
        share = MIN_COPY_SHARE if class_code is None else MIN_CLASS_COPY_SHARE
        min_count = max(MIN_COPY_COUNT, share * len(rows))
        copy_count = _count_copies(row_hashes[rows])
        if copy_count >= min_count and (
            _is_replicated(row_hashes[rows])
            or _exceeds_chance([codes[rows] for codes in columns], target[rows], min_count)
        ):
            return Copies(copy_count, len(rows), class_code)
    return None


def _exceeds_chance(features: Sequence[NDArray[Any]], target: Integers, min_count: float) -> bool:
    """Whether at least `min_count` copies remain after each allowance for chance."""
    _, distinct, counts = np.unique(
        combine_codes([*features, target]), return_index=True, return_counts=True
    )
    features = [codes[distinct] for codes in features]
    # Chance repeats the rows that have common values, whereas copying repeats rare rows as often.
    log_counts = np.log(len(target)) + sum(map(_get_log_frequencies, features))
    rare = np.argsort(log_counts, kind="stable")[: len(distinct) // 2]
    rare = rare[log_counts[rare] < np.log(_MAX_RARE_ROW_COUNT)]
    copy_count = 2 * (np.sort(counts[rare])[:-_POINT_MASS_COUNT] - 1).sum()
    # A target that is a function of a few categories matches whenever they do.
    is_categorical = all(len(np.unique(codes)) <= MAX_CATEGORY_COUNT for codes in features)
    is_deterministic = len(np.unique(combine_codes(features))) == len(distinct)
    columns = features if is_categorical and is_deterministic else [*features, target[distinct]]
    pair_count = len(target) * (len(target) - 1) / 2
    return copy_count >= min_count and all(
        copy_count - _CHANCE_MARGIN * pair_count * match_rate >= min_count
        for match_rate in _estimate_match_rates(columns)
    )


def _is_replicated(row_hashes: Hashes) -> bool:
    """Whether many distinct rows all occur a multiple of k > 1 times, as chance never has it."""
    counts = np.unique(row_hashes, return_counts=True)[1]
    return len(counts) >= _MIN_REPLICATED_ROW_COUNT and np.gcd.reduce(counts) > 1


def _estimate_match_rates(columns: Sequence[NDArray[Any]]) -> Iterator[float]:
    """The probability that two rows are equal if one block of columns is independent of the rest.

    Blocks allow for correlated columns. The rows are distinct, so that copies cannot raise the
    rates, and in hash order, so that the first rows are a random sample.
    """
    hashes = [_hash_codes(codes[:_MAX_SAMPLE_SIZE], seed) for seed, codes in enumerate(columns)]
    sums = np.cumsum([np.zeros_like(hashes[0]), *hashes], axis=0)
    sums = sums[
        np.linspace(0, len(columns), min(len(columns), _MAX_BOUNDARY_COUNT) + 1).round().astype(int)
    ]
    for width in _BLOCK_WIDTHS:
        for start in range(len(sums) - width):
            block = sums[start + width] - sums[start]
            yield _get_match_rate(block) * _get_match_rate(sums[-1] - block)


def _hash_codes(codes: NDArray[Any], seed: int) -> Hashes:
    distinct, inverse = np.unique(codes, return_inverse=True)
    return np.random.default_rng(seed).integers(2**64, size=len(distinct), dtype=np.uint64)[inverse]


def _get_log_frequencies(codes: NDArray[Any]) -> Floats:
    _, inverse, counts = np.unique(codes, return_inverse=True, return_counts=True)
    log_frequencies: Floats = np.log(counts / len(codes))
    return log_frequencies[inverse]


def _get_match_rate(codes: NDArray[Any]) -> float:
    """The share of pairs of rows that have the same code."""
    counts = np.unique(codes, return_counts=True)[1].astype(np.float64)
    return float(counts @ (counts - 1)) / max(len(codes) * (len(codes) - 1), 1)


def _count_copies(hashes: Hashes) -> int:
    return len(hashes) - len(np.unique(hashes))
