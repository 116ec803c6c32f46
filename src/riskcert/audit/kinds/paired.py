"""Differences between fixed models on the same examples or units."""

import math
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from functools import cached_property
from itertools import groupby
from typing import Any, Self

import numpy as np
from flint import arb

from riskcert.audit.base import EvidenceChecker, InconsistentCertificateError, require
from riskcert.audit.exact import Floats, round_ball_down, round_ball_up
from riskcert.audit.histograms import check_bounds, compare_histograms, get_histograms
from riskcert.audit.results import SupportedInterval
from riskcert.certificate import schema
from riskcert.certificate.schema.arrays import decode_array
from riskcert.certificate.schema.comparison import ComparisonRecord, PairedUnits
from riskcert.certificate.schema.means import GaffkeFamilyRecord
from riskcert.certificate.schema.records import MAX_EXAMPLES, Focus
from riskcert.certificate.schema.witness import HistogramRecord, Side
from riskcert.output import PathLike

_SUFFIX = "_difference"

Key = tuple[str, ...]
"""A difference's class, for recall, and then its two models."""


class PairedChecker(EvidenceChecker):
    supports_groups = True

    @cached_property
    def outcomes(self) -> ComparisonRecord:
        if not isinstance(self.terms.outcomes, ComparisonRecord) or self.terms.costs:
            raise InconsistentCertificateError("terms do not suit the source.")
        return self.terms.outcomes

    @cached_property
    def limits(self) -> dict[str, float]:
        """For each metric, the least float that no example's difference exceeds in size."""
        limits, outcomes = {"error": 1.0, "recall": 1.0}, self.outcomes
        if outcomes.values is not None:
            limits["mean"] = _subtract_upward(outcomes.values.upper, outcomes.values.lower)
        if outcomes.costs is not None:
            costs = decode_array(outcomes.costs, (len(outcomes.labels),) * 2)
            limits["risk"] = max(_subtract_upward(row.max(), row.min()) for row in costs) or 1.0
        return limits

    @cached_property
    def histograms(self) -> dict[str, dict[Key, HistogramRecord]]:
        stored, models = get_histograms(self), self.outcomes.models
        failure = f"{self.path}.statistics does not fit terms.outcomes."
        require(stored.keys() == set(self.outcomes.metrics) and self.record.counts is None, failure)
        pairs = [(a, b) for index, a in enumerate(models) for b in models[index + 1 :]]
        recall_keys = [(str(k), *pair) for k in self.outcomes.recall_labels for pair in pairs]
        histograms = {}
        for metric, record in stored.items():
            keys: Sequence[Key] = recall_keys if metric == "recall" else pairs
            members = _split_members(record)
            require(list(members) == list(range(len(keys))), failure)
            require(len(record.lower) == 1 + (metric == "recall"), failure)
            low, high = self._get_range(metric)
            values = np.array([record.lower, record.upper or record.lower])
            require(low <= values.min() and values.max() <= high, failure)
            histograms[metric] = dict(zip(keys, members.values(), strict=True))
        return histograms

    @cached_property
    def m(self) -> int:
        sizes = {sum(own.counts) for family in self.histograms.values() for own in family.values()}
        is_valid = len(sizes) == 1 and max(sizes) <= MAX_EXAMPLES
        require(is_valid, f"{self.path}.statistics needs one sample size for every difference.")
        return sizes.pop()

    def list_weights(self) -> Mapping[str, Fraction]:
        only = self.terms.only
        metrics = self.outcomes.metrics if only is None else map(self._parse_metric, only)
        return dict.fromkeys(metrics, Fraction(1))

    def select_focus(self, metric: str, side: Side) -> Focus:
        return Focus(side, per_member=True)

    def check_groups(self, groups: Sequence[Self]) -> Iterator[str]:
        sizes = [group.m for group in groups]
        may_span_groups = isinstance(self.source, PairedUnits)
        if not (max(sizes) <= self.m <= sum(sizes) and (may_span_groups or self.m == sum(sizes))):
            yield "The groups' sample sizes do not fit the overall sample size."

    def check_claims(self) -> Iterator[str]:
        for metric in self.record.claims:
            claim, members = self._get_claim(metric), self.histograms[metric].values()
            tails = self.split_delta(claim.delta, len(members))
            if self.focus:  # a test reads one end of one pair, in an order fixed in advance
                tails = (tails[0] + tails[1],) * 2
            for index, (histogram, bounds) in enumerate(zip(members, claim.bounds, strict=True)):
                checks = check_bounds(histogram, self._get_range(metric), tails, bounds)
                for side, (_, value, holds) in enumerate(checks):
                    if not holds:
                        yield (
                            f"{self.path}.claims.{metric}.bounds[{index}][{side}].value is "
                            f"{value!r}, which is tighter than its evidence supports."
                        )

    @cached_property
    def intervals(self) -> dict[str, dict[Key, SupportedInterval]]:
        intervals: dict[str, dict[Key, SupportedInterval]] = {}
        for metric in self.record.claims:
            limit, members = self.limits[metric], self.histograms[metric].items()
            scale, shift = (2, -1) if metric == "recall" else (1, 0)
            rounding = arb(limit) * 2.0**-52  # of each example's difference
            intervals[metric] = {
                key: SupportedInterval(
                    max(round_ball_down(scale * arb(lower.value) + shift - rounding), -limit),
                    scale * _compute_estimate(histogram) + shift,
                    min(round_ball_up(scale * arb(upper.value) + shift + rounding), limit),
                    1e-11 * limit,
                )
                for (key, histogram), (lower, upper) in zip(
                    members, self._get_claim(metric).bounds, strict=True
                )
            }
        return intervals

    def derive_results(self) -> dict[str, Any]:
        results: dict[str, Any] = {}
        for metric, intervals in self.intervals.items():
            for key, interval in intervals.items():
                table = results
                for name in (metric + _SUFFIX, *key[:-1]):
                    table = table.setdefault(name, {})
                table[key[-1]] = interval
        return results

    def derive_interval(self, metric: str, arguments: Sequence[Any]) -> SupportedInterval:
        metric = self._parse_metric(metric)
        key, is_reversed = self._find_key(metric, arguments)
        if key[-1] == key[-2]:
            return SupportedInterval(0.0, 0.0, 0.0)
        require(key in self.intervals.get(metric, ()), f"{self.path} does not bound {metric}{key}.")
        lower, estimate, upper, tolerance = interval = self.intervals[metric][key]
        return SupportedInterval(-upper, -estimate, -lower, tolerance) if is_reversed else interval

    def derive_sample(
        self, metric: str, arguments: Sequence[Any], side: Side
    ) -> tuple[Floats, Floats, Floats, float, float]:
        metric = self._parse_metric(metric)
        key, is_reversed = self._find_key(metric, arguments)
        require(key in self.histograms[metric], f"{self.path} has no sample of {metric}{key}.")
        record, (low, high) = self.histograms[metric][key], self._get_range(metric)
        corners = [np.array(record.upper or record.lower), np.array(record.lower)]
        outer, inner = corners if (side == "upper") != is_reversed else corners[::-1]
        a = (outer[0] - low) / (high - low)
        d = np.maximum(inner[1], a) if metric == "recall" else np.ones(len(a))
        limit = self.limits[metric]
        return d - a if is_reversed else a, d, np.array(record.counts, float), -limit, limit

    def recount(
        self,
        file: schema.CertificateFile,
        groups: Mapping[str, Self],
        data: PathLike,
        model: PathLike | None,
    ) -> Iterator[str]:
        from riskcert.tables.paired import recount_comparison

        tally = recount_comparison(data, file.provenance.selection, self.outcomes)
        is_same_source = tally.has_units == isinstance(self.source, PairedUnits)
        require(is_same_source, "source does not match provenance.selection.")
        require(tally.groups.keys() == groups.keys(), f"The groups do not match {data}.")
        yield from compare_histograms(self, tally.overall, data)
        for name, group in groups.items():
            yield from compare_histograms(group, tally.groups[name], data)

    def _get_range(self, metric: str) -> tuple[float, float]:
        return (0.0, 1.0) if metric == "recall" else (-self.limits[metric], self.limits[metric])

    def _get_claim(self, metric: str) -> GaffkeFamilyRecord:
        claim, member_count = self.record.claims[metric], len(self.histograms.get(metric, ()))
        if not isinstance(claim, GaffkeFamilyRecord) or len(claim.bounds) != member_count:
            raise InconsistentCertificateError(
                f"{self.path}.claims.{metric} needs limits on each of {member_count} differences."
            )
        return claim

    def _parse_metric(self, name: str) -> str:
        metric = name.removesuffix(_SUFFIX)
        require(metric != name and metric in self.outcomes.metrics, f"{name} is not compared.")
        return metric

    def _find_key(self, metric: str, arguments: Sequence[Any]) -> tuple[Key, bool]:
        """The stored difference that `arguments` name, and whether they name it in reverse."""
        models, label_count = self.outcomes.models, metric == "recall"
        labels, names = [*map(str, arguments[:label_count])], [*arguments[label_count:]]
        if len(models) == 2 and len(names) < 2:
            names += [name for name in models if name not in names]
        require(len(names) == 2 and set(names) <= set(models), f"{names} are not two models.")
        ordered = sorted(names, key=models.index)
        return (*labels, *ordered), ordered != names


def _subtract_upward(high: float, low: float) -> float:
    difference = Fraction(high) - Fraction(low)
    nearest = float(difference)
    return nearest if nearest >= difference else math.nextafter(nearest, math.inf)


def _split_members(record: HistogramRecord) -> dict[int, HistogramRecord]:
    members, start = {}, 0
    for member, bins in groupby(record.members or [0] * len(record.counts)):
        rows = slice(start, start + len(list(bins)))
        lower = [column[rows] for column in record.lower]
        upper = record.upper and [column[rows] for column in record.upper]
        members[member], start = HistogramRecord(record.counts[rows], lower, upper), rows.stop
    return members


def _compute_estimate(histogram: HistogramRecord) -> float:
    """The mean, or the ratio of the two columns' means, at the centres of the bins."""
    totals = np.add(histogram.lower, histogram.upper or histogram.lower) @ histogram.counts / 2
    denominator = totals[1] if len(totals) > 1 else sum(histogram.counts)
    return float(totals[0] / denominator) if denominator else math.nan
