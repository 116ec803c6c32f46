"""A fixed model's bounded values: their mean and their quantiles."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any, Self

import numpy as np
from flint import arb

from riskcert.audit import exact
from riskcert.audit.base import EvidenceChecker, InconsistentCertificateError, require
from riskcert.audit.histograms import (
    Sample,
    check_bounds,
    compare_histograms,
    derive_sample,
    get_histograms,
)
from riskcert.audit.results import SupportedInterval
from riskcert.certificate import schema
from riskcert.certificate.schema import means as records
from riskcert.certificate.schema.means import LISTED_QUANTILE_LEVELS, QUANTILE_LEVELS
from riskcert.certificate.schema.records import MAX_EXAMPLES, Focus
from riskcert.certificate.schema.witness import HistogramRecord, Side
from riskcert.output import PathLike

_CLAIMS = {"mean": ("mean", Fraction(31)), "quantile": ("quantiles", Fraction(1))}


class ValueChecker(EvidenceChecker):
    supports_groups = True

    @cached_property
    def value_range(self) -> tuple[float, float]:
        outcomes = self.terms.outcomes
        if not isinstance(outcomes, records.ValuesRecord) or self.terms.costs:
            raise InconsistentCertificateError("terms do not suit the source.")
        return outcomes.lower, outcomes.upper

    @cached_property
    def histogram(self) -> HistogramRecord:
        histograms, path = get_histograms(self), f"{self.path}.statistics"
        require(list(histograms) == ["values"], f"{path} needs one histogram, named values.")
        own, (lower, upper) = histograms["values"], self.value_range
        is_valid = (
            len(own.lower) == 1 and own.members is None and 0 < sum(own.counts) <= MAX_EXAMPLES
        )
        require(is_valid and self.record.counts is None, f"{path} is not one sample of values.")
        is_inside = lower <= min(own.lower[0]) and max((own.upper or own.lower)[0]) <= upper
        require(is_inside, f"{path} has a value outside the range in terms.outcomes.")
        return own

    @cached_property
    def m(self) -> int:
        return sum(self.histogram.counts)

    def list_weights(self) -> Mapping[str, Fraction]:
        metrics = [name.lower() for name in self.terms.only or _CLAIMS]
        require(set(metrics) <= set(_CLAIMS), "terms.only names an unknown metric.")
        return dict(_CLAIMS[metric] for metric in metrics)

    def select_focus(self, metric: str, side: Side) -> Focus:
        return Focus(side, per_member=metric == "quantile")

    def check_groups(self, groups: Sequence[Self]) -> Iterator[str]:
        sizes = [group.m for group in groups]
        may_span_groups = isinstance(self.source, records.UnitValues)
        if not (max(sizes) <= self.m <= sum(sizes) and (may_span_groups or self.m == sum(sizes))):
            yield "The groups' sample sizes do not fit the overall sample size."

    def check_claims(self) -> Iterator[str]:
        for name, claim in self.record.claims.items():
            path = f"{self.path}.claims.{name}"
            if name == "mean" and isinstance(claim, records.GaffkeRecord):
                tails = self.split_delta(claim.delta)
                checks = check_bounds(self.histogram, self.value_range, tails, claim.bounds)
            elif name == "quantiles" and isinstance(claim, records.QuantilesRecord):
                checks = self._check_ranks(claim, path)
            else:
                raise InconsistentCertificateError(f"{path} is not a claim about values.")
            for field, value, holds in checks:
                if not holds:
                    yield f"{path}.{field} is {value!r}, tighter than its evidence supports."

    def _check_ranks(
        self, claim: records.QuantilesRecord, path: str
    ) -> Iterator[tuple[str, object, bool]]:
        tails = map(exact.round_ball_down, self.split_delta(claim.delta, len(QUANTILE_LEVELS)))
        sides = zip(("lower", "upper"), (claim.lower_ranks, claim.upper_ranks), tails, strict=True)
        for side, ranks, tail in sides:
            require(len(ranks) == len(QUANTILE_LEVELS), f"{path} needs one rank for each level.")
            for index, (rank, level) in enumerate(zip(ranks, QUANTILE_LEVELS, strict=True)):
                holds = _confirm_rank(self.m, rank, level, tail, side == "upper")
                yield f"{side}_ranks[{index}]", rank, holds

    def derive_results(self) -> dict[str, Any]:
        mean, (lower, upper) = self.record.claims.get("mean"), self.value_range
        tolerance = 1e-11 * max(-lower, upper)
        if isinstance(mean, records.GaffkeRecord):
            lower, upper = mean.lower, mean.upper
        estimate = float(np.average(self._columns[1], weights=self.histogram.counts))
        return {
            "mean": SupportedInterval(lower, estimate, upper, tolerance),
            "quantiles": {str(q): self._derive_quantile(q) for q in LISTED_QUANTILE_LEVELS},
        }

    def derive_interval(self, metric: str, arguments: Sequence[Any]) -> SupportedInterval:
        if metric != "quantile":
            return super().derive_interval(metric, arguments)
        is_valid = [type(level) for level in arguments] == [float] and 0 < arguments[0] < 1
        require(is_valid, "A quantile needs one level between 0 and 1.")
        return self._derive_quantile(arguments[0])

    def derive_sample(self, metric: str, arguments: Sequence[Any], side: Side) -> Sample:
        require(metric == "mean", f"{metric} is not a single mean or ratio.")
        return derive_sample(self.histogram, self.value_range, side)

    def _derive_quantile(self, level: float) -> SupportedInterval:
        """Quantiles increase with their level, so the nearest level on each side gives that end."""
        claim, ranks = (
            self.record.claims.get("quantiles"),
            [0, math.ceil(level * self.m), self.m + 1],
        )
        if isinstance(claim, records.QuantilesRecord):
            rows = list(zip(QUANTILE_LEVELS, claim.lower_ranks, claim.upper_ranks, strict=True))
            ranks[0] = next((rank for q, rank, _ in reversed(rows) if q <= level), 0)
            ranks[2] = next((rank for q, _, rank in rows if q >= level), self.m + 1)
        ends = zip(self._order_statistics, ranks, strict=True)
        return SupportedInterval(
            *(values[bisect_left(last, rank)] for (last, values), rank in ends)
        )

    @cached_property
    def _columns(self) -> tuple[list[float], list[float], list[float]]:
        """Each bin's lower end, centre and upper end."""
        (lows,), (highs,) = self.histogram.lower, self.histogram.upper or self.histogram.lower
        return lows, [(low + high) / 2 for low, high in zip(lows, highs, strict=True)], highs

    @cached_property
    def _order_statistics(self) -> list[tuple[list[int], list[float]]]:
        """For each column, its sorted values between the range's ends, and their last ranks."""
        (lower, upper), tables = self.value_range, []
        for column in self._columns:
            values, counts = zip(
                *sorted(zip(column, self.histogram.counts, strict=True)), strict=True
            )
            tables.append((list(accumulate(counts, initial=0)), [lower, *values, upper]))
        return tables

    def recount(
        self,
        file: schema.CertificateFile,
        groups: Mapping[str, Self],
        data: PathLike,
        model: PathLike | None,
    ) -> Iterator[str]:
        from riskcert.tables.values import recount_values

        outcomes: Any = file.terms.outcomes
        summary = recount_values(data, file.provenance.selection, self.value_range)
        is_same_source = summary.has_units == isinstance(self.source, records.UnitValues)
        require(is_same_source, "source does not match provenance.selection.")
        require(outcomes.name == summary.name, f"terms.outcomes.name does not match {data}.")
        require(summary.groups.keys() == groups.keys(), f"The groups do not match {data}.")
        yield from compare_histograms(self, {"values": summary.overall}, data)
        for name, group in groups.items():
            yield from compare_histograms(group, {"values": summary.groups[name]}, data)


@lru_cache(maxsize=2**16)
def _confirm_rank(size: int, rank: int, level: float, tail: float, is_upper: bool) -> bool:
    """An order statistic passes a quantile only if a binomial count is as extreme as its rank."""
    hits, p = (rank, arb(level)) if is_upper else (size + 1 - rank, 1 - arb(level))
    return hits > size or exact.is_binomial_tail_within(hits, size, p, 1 - p, arb(tail))
