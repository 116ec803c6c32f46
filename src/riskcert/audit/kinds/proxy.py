"""A fixed model, with a proxy's label on every example and reference labels on a random subset."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from flint import arb

from riskcert.audit.base import EvidenceChecker, InconsistentCertificateError, require
from riskcert.audit.exact import Floats, round_ball_down, round_ball_up
from riskcert.audit.families import compute_weights
from riskcert.audit.proxy import Pairs, confirm_proxy_bound
from riskcert.audit.results import SupportedInterval, name_intervals
from riskcert.audit.samples import evaluate_metric
from riskcert.certificate import schema
from riskcert.certificate.schema import proxy as records
from riskcert.certificate.schema.counts import ClassesRecord
from riskcert.certificate.schema.means import ValuesRecord
from riskcert.certificate.schema.records import MAX_EXAMPLES, Focus
from riskcert.output import PathLike

Samples = tuple[Pairs, Pairs, Pairs]
Query = tuple[str, tuple[Any, ...]]
"""A metric and its arguments."""

_SIDES: tuple[Literal["lower", "upper"], ...] = ("lower", "upper")
_CLASS_RATIOS = ("recall", "precision")
# Relative to the ends of the range: the rounding of each scaled value, and of a unit's average.
_SCALING_ERROR, _UNIT_AVERAGE_ERROR = 2.0**-50, 2.0**-29


class ProxyChecker(EvidenceChecker):
    supports_groups = True

    @cached_property
    def rows(self) -> tuple[Floats, Floats]:
        """The labelled rows and the unlabelled ones."""
        statistics, outcomes = self.record.statistics, self.terms.outcomes
        if not isinstance(statistics, records.ProxyCounts):
            raise InconsistentCertificateError(f"{self.path}.statistics has no proxy counts.")
        labelled = np.array(statistics.labelled, np.float64).reshape(-1, 3)
        unlabelled = np.array(statistics.unlabelled, np.float64).reshape(-1, 2)
        observed = np.append(labelled[:, :2], unlabelled[:, 0])
        if isinstance(outcomes, ValuesRecord):
            is_valid = (outcomes.lower <= observed) & (observed <= outcomes.upper)
        else:
            require(isinstance(outcomes, ClassesRecord), "terms.outcomes does not suit the source.")
            size = math.prod(outcomes.get_shape())
            is_valid = (observed >= 0) & (observed < size) & (observed % 1 == 0)
        require(is_valid.all(), f"{self.path}.statistics has an impossible outcome.")
        return labelled, unlabelled

    @property
    def m(self) -> int:
        size = int(sum(rows[:, -1].sum() for rows in self.rows))
        require(0 < size <= MAX_EXAMPLES, f"{self.path}.statistics has {size} examples.")
        return size

    @cached_property
    def queries(self) -> dict[str, list[Query]]:
        """The members of every claim that this evidence could make."""
        if isinstance(self.terms.outcomes, ValuesRecord):
            return {"mean": [("mean", ())]}
        labels = self.terms.outcomes.get_labels()
        queries: dict[str, list[Query]] = {"error": [("error", ())]}
        queries |= {f"risk[{name}]": [("risk", (name,))] for name in self.terms.costs}
        return queries | {name: [(name, (label,)) for label in labels] for name in _CLASS_RATIOS}

    def list_weights(self) -> Mapping[str, Fraction]:
        claims = {members[0][0]: [members[0][0]] for members in self.queries.values()}
        aliases = {"accuracy": ["error"]} if "error" in claims else {}
        return compute_weights(self.terms, claims | aliases, {})

    def select_focus(self, metric: str, side: Literal["lower", "upper"]) -> Focus | None:
        if metric == "accuracy":
            side = "upper" if side == "lower" else "lower"
        return Focus(side, metric in _CLASS_RATIOS)

    def check_groups(self, groups: Sequence[Self]) -> Iterator[str]:
        if not isinstance(self.source, records.UnitsWithProxy):
            if _count_outcomes(groups) != _count_outcomes([self]):
                yield "The groups' counts do not add up to the overall counts."
            return
        for index in range(len(self.rows)):  # a unit may have rows in several groups
            size, *sizes = (checker.rows[index][:, -1].sum() for checker in (self, *groups))
            if not max(sizes) <= size <= sum(sizes):
                yield "The groups' sample sizes do not fit the overall sample size."

    def check_claims(self) -> Iterator[str]:
        for name in self.record.claims:
            for index, ends in enumerate(self._confirmed_ends[name]):
                for side in (side for side, end in zip(_SIDES, ends, strict=True) if end is None):
                    yield (
                        f"{self.path}.claims.{name}.witnesses[{index}] has a {side} end tighter "
                        "than its evidence supports."
                    )

    def derive_results(self) -> dict[str, Any]:
        intervals = {name: self._derive_intervals(name) for name in self.queries}
        claims: Any = [claim for _, claim in sorted(self.record.claims.items())]
        equivalents = (own.equivalent_labels for own in claims if own.equivalent_labels is not None)
        counts = {
            "reference_labels": int(self.rows[0][:, 2].sum()),
            "equivalent_labels": next(equivalents, None),
        }
        if "mean" in intervals:
            return {"mean": intervals["mean"][0], "proxy": counts}
        error, labels = intervals["error"][0], self.terms.outcomes.get_labels()
        lower, upper = (
            max(round_ball_down(1 - arb(error.upper)), 0.0),
            min(round_ball_up(1 - arb(error.lower)), 1.0),
        )
        risks = {name: intervals[f"risk[{name}]"][0] for name in self.terms.costs}
        return {
            "error": error,
            "accuracy": SupportedInterval(lower, 1 - error.estimate, upper, error.tolerance),
            "risk": next(iter(risks.values()), None),
            "risks": risks,
            "proxy": counts,
            **{name: name_intervals(labels, intervals[name]) for name in _CLASS_RATIOS},
        }

    def select_gap_results(self, results: dict[str, Any]) -> dict[str, Any]:
        return {k: v for k, v in super().select_gap_results(results).items() if k != "proxy"}

    def list_trusted(self, file: schema.CertificateFile, model: PathLike | None) -> list[str]:
        return ["The number of equivalent labels is an estimate, on which no bound rests."]

    def recount(
        self,
        file: schema.CertificateFile,
        groups: Mapping[str, Self],
        data: PathLike,
        model: PathLike | None,
    ) -> Iterator[str]:
        from riskcert.tables.proxy import recount_proxy_file

        outcomes = file.terms.outcomes
        value_range = (outcomes.lower, outcomes.upper) if "mean" in self.queries else None  # type: ignore[union-attr]
        tally = recount_proxy_file(data, file.provenance.selection, value_range)
        require(list(tally.labels) == outcomes.get_labels(), f"The labels do not match {data}.")
        require(tally.groups.keys() == groups.keys(), f"The groups do not match {data}.")
        has_units = isinstance(self.source, records.UnitsWithProxy)
        require(tally.has_units == has_units, f"The source does not match {data}.")
        for checker, counts in [
            (self, tally.overall),
            *((groups[k], tally.groups[k]) for k in groups),
        ]:
            if checker.record.statistics != counts:
                yield f"{checker.path}.statistics does not match {data}."

    @cached_property
    def _confirmed_ends(self) -> dict[str, list[list[float | None]]]:
        """Each claimed member's ends, on the scale [0, 1]. None: its witness fails."""
        confirmed = {}
        for name, claim in self.record.claims.items():
            queries = self.queries.get(name, [])
            if not (
                isinstance(claim, records.ProxyRecord) and len(claim.witnesses) == len(queries)
            ):
                raise InconsistentCertificateError(f"{self.path}.claims.{name} is malformed.")
            tails = self.split_delta(claim.delta, len(queries))
            confirmed[name] = [
                [
                    confirm_proxy_bound(samples, tail, side, witness.reference, witness.steps)
                    for tail, side, witness in zip(tails, _SIDES, witnesses, strict=True)
                ]
                for (samples, *_), witnesses in zip(
                    self._samples.get(name, []), claim.witnesses, strict=True
                )
            ]
        return confirmed

    def _derive_intervals(self, name: str) -> list[SupportedInterval]:
        queries, intervals = self.queries[name], []
        ends: Sequence[Any] = self._confirmed_ends.get(name, [(None, None)] * len(queries))
        has_units = isinstance(self.source, records.UnitsWithProxy)
        for (samples, low, high), (lower, upper) in zip(self._samples[name], ends, strict=True):
            scale, width = abs(low) + abs(high), arb(high) - low
            error = (_SCALING_ERROR + _UNIT_AVERAGE_ERROR * has_units) * scale
            intervals.append(
                SupportedInterval(
                    max(
                        round_ball_down(low + width * (0 if lower is None else lower) - error), low
                    ),
                    low + (high - low) * _estimate_ratio(*samples),
                    min(round_ball_up(low + width * (1 if upper is None else upper) + error), high),
                    1e-9 * scale,
                )
            )
        return intervals

    @cached_property
    def _samples(self) -> dict[str, list[tuple[Samples, float, float]]]:
        return {name: list(map(self._derive_samples, own)) for name, own in self.queries.items()}

    def _derive_samples(self, query: Query) -> tuple[Samples, float, float]:
        (labelled, unlabelled), outcomes = self.rows, self.terms.outcomes
        observed = np.concatenate([labelled[:, 0], labelled[:, 1], unlabelled[:, 0]])
        if isinstance(outcomes, ValuesRecord):
            low, high = outcomes.lower, outcomes.upper
            a, d = (observed - low) / (high - low), np.ones(len(observed))
        else:
            a, d, low, high = evaluate_metric(self.terms, *query, observed.astype(np.int64))
        distinct, codes = np.unique(a + 1j * d, return_inverse=True)
        reference, proxy, rest = np.split(codes, [len(labelled), 2 * len(labelled)])
        rows, indices = np.unique(reference * len(distinct) + proxy, return_inverse=True)
        counts = np.bincount(indices, labelled[:, 2]).astype(np.float64)
        first, second = (distinct[own] for own in np.divmod(rows, len(distinct)))
        rest_counts = np.bincount(rest, unlabelled[:, 1], len(distinct)).astype(np.float64)
        samples = (
            Pairs(first.real, first.imag, counts),
            Pairs(second.real, second.imag, counts),
            Pairs(distinct.real, distinct.imag, rest_counts),
        )
        return samples, low, high


def _count_outcomes(checkers: Sequence[ProxyChecker]) -> Counter[tuple[float, ...]]:
    counts: Counter[tuple[float, ...]] = Counter()
    for rows in (rows for checker in checkers for rows in checker.rows):
        for *outcomes, count in rows.tolist():
            counts[tuple(outcomes)] += int(count)
    return counts


def _estimate_ratio(reference: Pairs, proxy: Pairs, unlabelled: Pairs) -> float:
    """The labelled rows' ratio, less a regression on how far their proxy's is from the rest's."""
    counts = reference.counts
    ratio, proxy_ratio = (
        (own.counts @ own.numerators) / (own.counts @ own.denominators)
        for own in (reference, unlabelled)
    )
    if math.isnan(ratio) or math.isnan(proxy_ratio):
        return float(ratio)
    x = reference.numerators - ratio * reference.denominators
    g = proxy.numerators - proxy_ratio * proxy.denominators
    slope = min(max((counts @ (x * g)) / (counts @ (g * g) + 1e-3), 0), 1)
    slope /= 1 + counts.sum() / unlabelled.counts.sum()
    return float(min(max(ratio - slope * (counts @ g) / (counts @ reference.denominators), 0), 1))
