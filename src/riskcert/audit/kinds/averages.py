"""A fixed model on independent points of the simplex: unit averages, or soft predictions."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, Self

import numpy as np
from flint import arb

from riskcert.audit import exact, recount
from riskcert.audit.base import InconsistentCertificateError, require
from riskcert.audit.claims import Checks
from riskcert.audit.exact import Floats
from riskcert.audit.families import BINARY_EQUIVALENTS, CLASS_RATIOS
from riskcert.audit.histograms import (
    SIDES,
    Sample,
    check_proportion_bounds,
    compare_histograms,
    derive_sample,
    get_histograms,
)
from riskcert.audit.kinds.held_out import HeldOutChecker
from riskcert.audit.kinds.stratified import StratifiedChecker
from riskcert.certificate import schema
from riskcert.certificate.schema import means as records
from riskcert.certificate.schema.witness import HistogramRecord
from riskcert.output import PathLike

_TP, _FN, _FP, _TN = np.eye(4, dtype=np.int64)
_COEFFICIENTS = {"margins": np.array([[_TP + _FN], [_TP + _FP]])} | {
    name: np.cumsum([ratio(_TP, _FN, _FP, _TN)], axis=1) for name, ratio in CLASS_RATIOS.items()
}
"""Each class's numerators and denominators, as linear functions of its quadrants."""


class SoftChecker(HeldOutChecker):
    """Each point is one example's probabilities."""

    @property
    def has_integer_counts(self) -> bool:
        return False

    @property
    def has_whole_rows(self) -> bool:
        return True

    def check_claim(self, name: str, claim: schema.ClaimRecord, path: str) -> Checks:
        if isinstance(claim, records.GaffkeFamilyRecord) and name in self.families:
            return self._check_family(name, claim, path)
        if name in self.families:
            raise InconsistentCertificateError(
                f"{path} is not a claim that this evidence can make."
            )
        return super().check_claim(name, claim, path)

    def get_loss_histogram(self, name: str) -> HistogramRecord:
        terms = self.get_loss(name).ravel()[self.observed[0]] * self.observed[1]
        tolerance = 1e-9 * float(abs(terms).sum()) + 1e-12 * self.m * abs(self.get_loss(name)).max()
        return self._split_members(name, np.array([[terms.sum()]]), tolerance)[0]

    def get_family_limits(self, name: str) -> tuple[Floats, Floats]:
        claim = self.record.claims.get(name)
        if not isinstance(claim, records.GaffkeFamilyRecord):
            return super().get_family_limits(name)
        lower, upper = np.array([[low.value, high.value] for low, high in claim.bounds]).T
        shape = self.families[name][0].shape
        return lower.reshape(shape), upper.reshape(shape)

    def get_type_limits(self) -> tuple[Floats, Floats]:
        if self.type_names:
            return self.get_family_limits("rates")
        indices = np.arange(self.type_count).reshape(self.shape)
        return self.get_cell_limits(self.counts, indices)[::2]

    def get_cell_limits(self, counts: Floats, indices: np.ndarray) -> tuple[Floats, Floats, Floats]:
        """The family lists the observed cells, and then one member for all the others."""
        members = np.where(counts > 0, np.searchsorted(self.observed[0], indices), -1)
        lower, upper = self.get_family_limits("rates")
        return lower[members], counts / self.total, upper[members]

    def derive_sample(self, metric: str, arguments: Sequence[Any], side: str) -> Sample:
        is_recall = BINARY_EQUIVALENTS.get(metric) == "recall" and self.shape == (2, 2)
        require(
            metric == "recall" or is_recall or not self.terms.by_class,
            f"{metric} needs i.i.d. units.",
        )
        if metric == "accuracy":
            a, d, counts, low, high = self.derive_sample("error", arguments, SIDES[side == "lower"])
            return d - a, d, counts, low, high
        if metric == "risk":
            name = f"risk[{next(iter([*arguments, *self.terms.costs]), '')}]"
            require(name in self.loss_names, f"{name} was not declared.")
            loss = self.get_loss(name)
            return derive_sample(self.get_loss_histogram(name), (loss.min(), loss.max()), side)
        family, index = self._find_member(metric, arguments)
        a, d, counts, low, high = derive_sample(self._split_family(family)[index], (0.0, 1.0), side)
        return a, (a + d) / 2 if metric == "f1" else d, counts, low, high

    def recount(
        self,
        file: schema.CertificateFile,
        groups: Mapping[str, Self],
        data: PathLike,
        model: PathLike | None,
    ) -> Iterator[str]:
        from riskcert.tables.unit_statistics import UnitQueries, summarize_units

        units = recount.recount_tally(file, data, model).units
        is_per_example = isinstance(self.source, records.SoftPredictions)
        if units is None or (units.soft, units.per_example) != (self.source.soft, is_per_example):
            raise InconsistentCertificateError("source does not match provenance.selection.")
        names = list(get_histograms(self))
        queries = UnitQueries(
            self.shape,
            None if self.partition is None else self.partition.astype(np.int64),
            self.type_count,
            tuple(name for name in names if name in self.families and name not in _COEFFICIENTS),
            {
                name: _COEFFICIENTS[name]
                for name in names
                if name in _COEFFICIENTS.keys() & self.families
            },
            {
                name: self.get_loss(name)
                for name in names
                if name != "error" and name in self.loss_names
            },
        )
        overall, by_group = summarize_units(units, queries)
        recounted = [overall, *(by_group[name] for name in groups)]
        for checker, (counts, histograms) in zip([self, *groups.values()], recounted, strict=True):
            if recount.compute_distance(checker, counts) > 1e-9 * checker.total:
                yield f"{checker.path}.counts does not match {data}."
            yield from compare_histograms(checker, histograms, data)

    def _check_family(self, name: str, claim: records.GaffkeFamilyRecord, path: str) -> Checks:
        hits, trials = self.families[name]
        require(len(claim.bounds) == hits.size, f"{path} needs bounds for each member.")
        members = self._split_family(name)
        tails = self.split_delta(claim.delta, self.type_count if name == "rates" else hits.size)
        for index, (histogram, bounds) in enumerate(zip(members, claim.bounds, strict=True)):
            limits = [bound.value for bound in bounds]
            require(0 <= min(limits) <= max(limits) <= 1, f"{path}.bounds must be probabilities.")
            verdicts = check_proportion_bounds(histogram, tails, bounds)
            if not all(holds for *_, holds in verdicts):
                # The kl limits on the sums are never inside Gaffke's, so they need no more delta.
                count = self.total if trials is None else trials.flat[index]
                radii = [-tail.log() / count for tail in tails]
                hit_count = arb(hits.flat[index])
                on_sums = exact.check_kl_limits(hit_count, count - hit_count, limits, radii)
                for (field, value, holds), is_implied in zip(verdicts, on_sums, strict=True):
                    yield (
                        f"bounds[{index}]{field.removeprefix('bounds')}",
                        value,
                        holds or is_implied,
                    )

    def _find_member(self, metric: str, arguments: Sequence[Any]) -> tuple[str, int]:
        """The family, and the index in it, of the ratio that a metric is."""
        family = "rates" if metric in ("cell", "rate") else metric
        names = {"rate": self.type_names, "exceedance": getattr(self.terms.outcomes, "edges", [])}
        known = names.get(metric, self.terms.outcomes.get_labels())
        is_valid = len(arguments) == {"error": 0, "cell": 2}.get(metric, 1)
        is_valid &= family in self.families and not (metric == "cell" and self.type_names)
        require(is_valid and all(x in known for x in arguments), f"{metric} is not one ratio here.")
        index = int(np.polyval([0, *map(known.index, arguments)], self.shape[0]))
        if metric == "cell":
            return family, int(np.append(np.flatnonzero(self.observed[0] == index), -1)[0])
        if metric in BINARY_EQUIVALENTS and self.shape == (2, 2):
            return BINARY_EQUIVALENTS[metric], 1 - index
        return family, index

    def _split_family(self, name: str) -> list[HistogramRecord]:
        sums = np.array([array.ravel() for array in self.families[name] if array is not None])
        return self._split_members(name, sums, 1e-9 * self.m)

    def _split_members(self, name: str, sums: Floats, tolerance: float) -> list[HistogramRecord]:
        """Each member's histogram, which must hold m points that add up to its column of `sums`."""
        own, path = get_histograms(self).get(name), f"{self.path}.statistics.histograms.{name}"
        if own is None or len(own.lower) != len(sums):
            raise InconsistentCertificateError(f"{path} is missing, or has the wrong columns.")
        members, member_count = np.array(own.members or [0] * len(own.counts)), sums.shape[1]
        require(len(members) and members[-1] < member_count, f"{path} has the wrong members.")
        sizes = np.bincount(members, own.counts, member_count)
        require((sizes == self.m).all(), f"{path} does not hold {self.m:,} points for each member.")
        upper = own.upper or own.lower
        for sign, columns in ((-1, own.lower), (1, upper)):
            totals = [np.bincount(members, np.multiply(x, own.counts)) for x in columns]
            require((sign * (totals - sums) >= -tolerance).all(), f"{path} contradicts the counts.")
        edges = np.searchsorted(members, np.arange(member_count + 1)).tolist()
        return [
            HistogramRecord(own.counts[i:j], [x[i:j] for x in own.lower], [x[i:j] for x in upper])
            for i, j in pairwise(edges)
        ]


class UnitChecker(SoftChecker):
    """Each point is the average of one unit's rows, which may have several true classes."""

    @property
    def has_whole_rows(self) -> bool:
        return False

    def list_redirects(self) -> dict[str, str]:
        return {**super().list_redirects(), "balanced": "recall"}

    def check_groups(self, groups: Sequence[Self]) -> Iterator[str]:
        """A unit with rows in several groups counts in each."""
        sizes = [group.m for group in groups]
        if not max(sizes) <= self.m <= sum(sizes):
            yield "The groups' sample sizes do not fit the overall sample size."


class StratifiedUnitChecker(StratifiedChecker, UnitChecker):
    """Recall rests on its histogram, and every other claim on the sums within each class."""

    @property
    def has_whole_rows(self) -> bool:
        return True

    def check_claim(self, name: str, claim: schema.ClaimRecord, path: str) -> Checks:
        if name == "rates":
            return HeldOutChecker.check_claim(self, name, claim, path)
        return super().check_claim(name, claim, path)

    def check_claims(self) -> Iterator[str]:
        recall = get_histograms(self).get("recall")
        shares = recall and {*recall.lower[-1], *(recall.upper or recall.lower)[-1]}
        require(shares and shares <= {0, 1}, f"{self.path} has a unit with several true classes.")
        return super().check_claims()
