"""A fixed model's scores: the bands, AUC and calibration, and the results at a threshold."""

import math
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from functools import cached_property
from itertools import pairwise, product
from typing import Any, Literal, Self

import numpy as np
from flint import arb

from riskcert.audit import gaffke
from riskcert.audit.agreement import derive_agreement
from riskcert.audit.base import InconsistentCertificateError, require
from riskcert.audit.exact import Floats, round_ball_down, round_ball_up
from riskcert.audit.families import CLASS_RATIOS, normalize_metric_name
from riskcert.audit.kinds.held_out import check_clopper_pearson
from riskcert.audit.order_statistics import ConfirmedBand, confirm_band, confirm_dominated_mean
from riskcert.audit.polytope import EVERY_CELL, PolytopeChecker, get_ratio_weights
from riskcert.audit.results import SupportedInterval, name_intervals
from riskcert.certificate import schema
from riskcert.certificate.schema import scores as records
from riskcert.certificate.schema.records import Focus
from riskcert.output import PathLike

_WEIGHTS = {"roc": 6, "prevalence": 1, "auc": 2, "calibration": 0.5, "brier": 0.5}
_RECORD_TYPES = {
    "roc": records.RocRecord,
    "prevalence": records.BinomialRecord,
    "auc": records.AucRecord,
    "calibration": records.BinomialRecord,
    "brier": records.BrierRecord,
}
_CLASS_CONDITIONAL = ("roc", "recall", "specificity", "balanced_accuracy")
_AGREEMENT = ("kappa", "mcc")
_OTHER_CLASS_METRICS = ("error", "accuracy", "macro_f1", "cell", "rate", "risk", "later_costs")


class ScoreChecker(PolytopeChecker):
    @cached_property
    def statistics(self) -> records.ScoreStatistics:
        statistics = self.record.statistics
        if not isinstance(statistics, records.ScoreStatistics):
            raise InconsistentCertificateError(f"{self.path}.statistics are not those of scores.")
        matches = (statistics.probabilities is not None) == self.source.is_probability
        require(matches, f"{self.path}.statistics contradict source.is_probability.")
        return statistics

    @property
    def classes(self) -> tuple[records.ScoreCounts, records.ScoreCounts]:
        return self.statistics.negative, self.statistics.positive

    @property
    def class_sizes(self) -> Sequence[int]:
        return [counts.size for counts in self.classes]

    @property
    def m(self) -> int:
        return sum(self.class_sizes)

    def list_weights(self) -> Mapping[str, Fraction]:
        claims = {name: ["roc"] for name in _CLASS_CONDITIONAL} | {"auc": ["auc"]}
        others = {*CLASS_RATIOS, *_OTHER_CLASS_METRICS} - claims.keys()
        if not self.terms.by_class:
            claims |= {name: ["roc", "prevalence"] for name in (*others, *_AGREEMENT)}
            claims |= {name: [name] for name in ("prevalence", "calibration", "brier")}
        elif self.has_class_shares:
            claims |= {name: ["roc"] for name in others}
        metrics = set(map(normalize_metric_name, self.terms.only or claims))
        require(metrics <= claims.keys(), "terms.only names an unknown metric.")
        return {claim: Fraction(_WEIGHTS[claim]) for metric in metrics for claim in claims[metric]}

    def select_focus(self, metric: str, side: Literal["lower", "upper"]) -> Focus | None:
        return Focus(side) if metric in ("auc", "brier") else None

    def check_source(self, file: schema.CertificateFile) -> Iterator[str]:
        shares = self.terms.frequencies
        if shares is not None and not (min(shares) >= 0 and math.fsum([*shares, -1]) == 0):
            yield "terms.frequencies do not add up to exactly 1."
        if self.source.threshold is not None:
            with np.errstate(over="ignore"):
                rounded = float(str(np.dtype(self.source.dtype).type(self.source.threshold)))
            if math.isfinite(rounded) and rounded != self.source.threshold:
                yield f"source.threshold is not the shortest decimal form of a {self.source.dtype}."
        mode = "certificate" if file.verdict is None else file.verdict.mode
        if mode != "certificate" and self.source.threshold is not None:
            yield "A threshold that may have been chosen on the rows cannot be tested afresh."

    def check_groups(self, groups: Sequence[Self]) -> Iterator[str]:
        if np.sum([group.class_sizes for group in groups], axis=0).tolist() != self.class_sizes:
            yield "The groups' classes do not add up to the overall ones."

    # Claims

    def get_claim(self, name: str) -> Any:
        claim = self.record.claims.get(name)
        is_valid = claim is None or isinstance(claim, _RECORD_TYPES[name])
        require(is_valid, f"{self.path}.claims.{name} is not a claim that this evidence can make.")
        return claim

    def check_claims(self) -> Iterator[str]:
        confirmations = {
            "roc": lambda _: None not in self.bands,
            "prevalence": lambda claim: self._confirm_binomials(claim, [self.prevalence_counts]),
            "calibration": lambda claim: self._confirm_binomials(claim, self.calibration_counts),
            "auc": self._confirm_auc,
            "brier": self._confirm_brier,
        }
        for name, confirm in confirmations.items():
            if (claim := self.get_claim(name)) and not confirm(claim):
                yield f"{self.path}.claims.{name} is tighter than its evidence supports."

    @cached_property
    def bands(self) -> Sequence[ConfirmedBand | None]:
        claim = self.get_claim("roc")
        if claim is None:
            return [None, None]
        pairs = zip(self.class_sizes, claim.bands, strict=True)
        return [confirm_band(size, band, arb(claim.delta) / 2) for size, band in pairs]

    @property
    def prevalence_counts(self) -> tuple[int, int]:
        return self.statistics.positive.size, self.m

    @cached_property
    def calibration_counts(self) -> list[tuple[int, int]]:
        """The positives and the examples in each bin."""
        if not self.source.is_probability:
            return []
        edges = [
            index / records.CALIBRATION_BIN_COUNT for index in range(records.CALIBRATION_BIN_COUNT)
        ]
        bins = []
        for counts in self.classes:
            reaching = dict(zip(counts.thresholds, counts.reaching, strict=True))
            require(reaching.keys() >= set(edges), f"{self.path}.statistics lack a bin's edge.")
            bins.append([a - b for a, b in pairwise([*(reaching[edge] for edge in edges), 0])])
        return [
            (positives, negatives + positives) for negatives, positives in zip(*bins, strict=True)
        ]

    def _confirm_binomials(self, claim: Any, counts: Sequence[tuple[int, int]]) -> bool:
        is_whole = len(claim.lower) == len(claim.upper) == len(counts)
        is_whole = is_whole and all(0 <= end <= 1 for end in (*claim.lower, *claim.upper))
        require(is_whole, f"{self.path}.claims need two probabilities for each proportion.")
        tails = list(map(round_ball_down, self.split_delta(claim.delta, max(len(counts), 1))))
        members = zip(counts, claim.lower, claim.upper, strict=True)
        return all(all(check_clopper_pearson(*pair, *ends, *tails)) for pair, *ends in members)

    def _confirm_auc(self, claim: records.AucRecord) -> bool:
        """The upper limit is one minus the lower limit of the reversed scores."""
        (small, large), placements = sorted(self.class_sizes), self.statistics.placements
        half_wins = self.statistics.half_wins, 2 * small * large - self.statistics.half_wins
        ends = zip(claim.limits, self.split_delta(claim.delta), half_wins, (1, -1), strict=True)
        for limit, tail, wins, step in ends:
            if limit.value <= 0:
                continue
            if placements is None:
                total = arb(wins) / (2 * large)
                holds = confirm_dominated_mean(limit.value, total, small, limit.hinge, tail)
            else:
                mean, edges = limit.placements, np.arange(len(placements)) / len(placements)
                holds = (
                    mean is not None
                    and gaffke.confirm_mean(
                        edges, placements[::step], (0, 1), tail / 2, "lower", mean
                    )
                    and confirm_dominated_mean(
                        limit.value, arb(mean.value) * large, large, limit.hinge, tail / 2
                    )
                )
            if not holds:
                return False
        return True

    def _confirm_brier(self, claim: records.BrierRecord) -> bool:
        (lower, upper), tails = claim.bounds, self.split_delta(claim.delta)
        if self.statistics.probabilities is None:
            return lower.value <= 0 and upper.value >= 1
        counts = self.statistics.probabilities.errors
        squares = np.arange(len(counts) + 1) ** 2 / len(counts) ** 2
        return gaffke.confirm_mean(
            squares[:-1], counts, (0, 1), tails[0], "lower", lower
        ) and gaffke.confirm_mean(squares[1:], counts, (0, 1), tails[1], "upper", upper)

    # Results

    @cached_property
    def reaching_counts(self) -> list[tuple[int, int, int]]:
        """For each class: the fewest, the interpolated and the most scores at the threshold."""
        threshold, result = Fraction(self.source.threshold), []
        for counts in self.classes:
            rows = list(zip(counts.thresholds, counts.reaching, counts.exceeding, strict=True))
            higher = next((row for row in rows if row[0] >= threshold), None)
            lower = next((row for row in reversed(rows) if row[0] < threshold), None)
            fewest = most = seen = higher[1] if higher else 0
            if lower and not (higher and higher[0] == threshold):
                most = lower[2]
                if higher:
                    low, high = Fraction(lower[0]), Fraction(higher[0])
                    seen += round((most - fewest) * (high - threshold) / (high - low))
            result.append((fewest, seen, most))
        return result

    @cached_property
    def vertices(self) -> Sequence[Sequence[Fraction]]:
        rates = [
            band.get_limits(fewest, most) if band else (0.0, 1.0)
            for band, (fewest, _, most) in zip(self.bands, self.reaching_counts, strict=True)
        ]
        shares = self._derive_binomials("prevalence", [self.prevalence_counts])[0][:3:2]
        if self.terms.frequencies is not None:
            shares = (self.terms.frequencies[self.source.positive],)
        corners = (map(Fraction, corner) for corner in product(*rates, shares))
        return [self._build_cells(*corner) for corner in corners]

    @cached_property
    def estimate(self) -> Sequence[float]:
        pairs = zip(self.reaching_counts, self.class_sizes, strict=True)
        rates = [seen / size if size else math.nan for (_, seen, _), size in pairs]
        share = self.class_sizes[1] / self.m
        if self.terms.frequencies is not None:
            share = self.terms.frequencies[self.source.positive]
        return self._build_cells(rates[0] if share < 1 else 0, rates[1] if share else 0, share)

    def _build_cells(self, false_rate: Any, true_rate: Any, share: Any) -> Sequence[Any]:
        false_positive, true_positive = (1 - share) * false_rate, share * true_rate
        cells = [1 - share - false_positive, false_positive, share - true_positive, true_positive]
        return cells if self.source.positive else cells[::-1]

    def derive_results(self) -> dict[str, Any]:
        source, statistics = self.source, self.statistics
        results = {"positive": self.labels[source.positive], "threshold": source.threshold}
        pair_count, auc = math.prod(self.class_sizes), self.get_claim("auc")
        lower, complement = (limit.value for limit in auc.limits) if auc else (0.0, 0.0)
        estimate = statistics.half_wins / (2 * pair_count) if pair_count else math.nan
        results["auc"] = SupportedInterval(lower, estimate, round_ball_up(1 - arb(complement)))
        if not self.terms.by_class:
            results["prevalence"] = self._derive_binomials("prevalence", [self.prevalence_counts])[
                0
            ]
        if not self.terms.by_class and statistics.probabilities:
            brier, estimate = (
                self.get_claim("brier"),
                statistics.probabilities.squared_error_sum / self.m,
            )
            lower, upper = (bound.value for bound in brier.bounds) if brier else (0.0, 1.0)
            results["brier"] = SupportedInterval(lower, estimate, upper)
            bins = self._derive_binomials("calibration", self.calibration_counts)
            results["calibration"] = name_intervals(records.CALIBRATION_BINS, bins)
        if source.threshold is not None:
            results |= self.derive_class_results()
            if not self.terms.by_class:
                margins: Any = _MarginView(self)
                results |= derive_agreement(margins, results["error"])
        return results

    def _derive_binomials(self, name: str, counts: Sequence[tuple[int, int]]) -> list[Any]:
        claim = self.get_claim(name)
        limits = zip(claim.lower, claim.upper, strict=True) if claim else [(0.0, 1.0)] * len(counts)
        return [
            SupportedInterval(lower, hits / trials if trials else math.nan, upper)
            for (hits, trials), (lower, upper) in zip(counts, limits, strict=True)
        ]

    def recount(
        self,
        file: schema.CertificateFile,
        groups: Mapping[str, Self],
        data: PathLike,
        model: PathLike | None,
    ) -> Iterator[str]:
        from riskcert.tables.score_statistics import summarize_rows

        rows, selection = self.read_rows(file, data)
        require(rows.scores.dtype == self.source.dtype, f"source.dtype does not match {data}.")
        overall, by_group = summarize_rows(rows, selection.exact_threshold)
        for checker, statistics in zip(
            [self, *groups.values()], [overall, *by_group.values()], strict=True
        ):
            if checker.statistics != statistics:
                yield f"{checker.path}.statistics do not match {data}."


class _MarginView:
    """What `derive_agreement` reads from a checker of counts."""

    shape, has_cell_limits = (2, 2), True

    def __init__(self, checker: ScoreChecker) -> None:
        self._checker, self.total = checker, float(checker.m)
        self.counts = np.rint(np.reshape(checker.estimate, self.shape) * self.total)
        self.families = {"margins": (np.array([self.counts.sum(1), self.counts.sum(0)]), None)}

    def get_family_limits(self, name: str) -> Floats:
        if name == "margins":
            margins = (1, 1, 0, 0), (0, 0, 1, 1), (1, 0, 1, 0), (0, 1, 0, 1)
            return self._bound_ratios([(cells, EVERY_CELL) for cells in margins]).reshape(2, 2, 2)
        weights = [get_ratio_weights(name, index) for index in (0, 1)]
        if name == "f1":  # the family is Jaccard's index
            weights = [(np.sign(a).tolist(), np.sign(d).tolist()) for a, d in weights]
        return self._bound_ratios(weights)

    def get_cell_limits(self, _: Floats, indices: Any) -> tuple[Floats, None, Floats]:
        cells = np.eye(4, dtype=int)[indices].tolist()
        lower, upper = self._bound_ratios([(cell, EVERY_CELL) for cell in cells])
        return lower, None, upper

    def _bound_ratios(self, weights: Sequence[Any]) -> Floats:
        return np.array([self._checker.derive_ratio(*pair)[:3:2] for pair in weights]).T
