"""What the checker of one kind of evidence must provide."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

from flint import arb

from riskcert.audit.exact import Floats
from riskcert.audit.results import SupportedInterval
from riskcert.audit.rule_prior import compute_prior_weight
from riskcert.certificate import schema
from riskcert.certificate.schema.records import Focus
from riskcert.output import PathLike

Step = tuple[str, Iterable[str]]
"""A statement to be checked, and every failure of it."""

_WITHOUT_GAPS = {"m", "risk", "cells", "other_cells", "quantiles"}
_RESULT_KEYS = {"risk": "risks", "rate": "rates", "cell": "cells", "quantile": "quantiles"}


class InconsistentCertificateError(Exception):
    """The fields of the file contradict each other, so that checking cannot continue."""


def require(condition: object, failure: str) -> None:
    if not condition:
        raise InconsistentCertificateError(failure)


def get_available_delta(terms: schema.TermsRecord) -> Fraction:
    """What the claims may share once the choice of model is paid for."""
    weight = compute_prior_weight(terms.rule, terms.outcomes.get_shape()[0]) if terms.rule else 1
    require(weight > 0, "terms.rule is outside the class of rules, so it has no prior weight.")
    return Fraction(terms.delta) * Fraction(terms.delta_share) * weight / terms.candidates


@dataclass(frozen=True, eq=False)
class EvidenceChecker(ABC):
    """Checks the record of all the examples, or of one group. `path` locates it in the file."""

    supports_groups: ClassVar[bool] = False

    path: str
    record: schema.GroupRecord
    terms: schema.TermsRecord
    source: Any
    focus: Focus | None = None

    @property
    @abstractmethod
    def m(self) -> int:
        """The number of independent observations. It fails if the evidence is malformed."""

    @abstractmethod
    def list_weights(self) -> Mapping[str, Fraction]:
        """Each claim's weight in the allocation of delta, from the terms and the source alone."""

    @abstractmethod
    def check_claims(self) -> Iterator[str]:
        """A failure for each claimed number that the evidence does not support at its delta."""

    @abstractmethod
    def derive_results(self) -> dict[str, Any]:
        """The `SupportedInterval`s that the claims give, laid out as the file's results are."""

    def split_among_groups(self, group_count: int) -> tuple[Fraction, Fraction]:
        """The fractions of delta for all the examples and for each group."""
        return Fraction(1, 2), Fraction(1, 2 * group_count)

    def select_gap_results(self, results: dict[str, Any]) -> dict[str, Any]:
        """The results whose gaps between groups a file states."""
        return {name: value for name, value in results.items() if name not in _WITHOUT_GAPS}

    def check_source(self, file: schema.CertificateFile) -> Iterator[str]:
        """A failure for each parameter of the source that no honest run produces."""
        return iter(())

    def check_groups(self, groups: Sequence[Self]) -> Iterator[str]:
        """A failure if the groups' evidence contradicts this, the evidence of all the examples."""
        return iter(())

    @cached_property
    def results(self) -> dict[str, Any]:
        return self.derive_results()

    def derive_interval(self, metric: str, arguments: Sequence[Any]) -> SupportedInterval:
        """One metric, for a verdict. By default it is looked up in the results."""
        result = self.results.get(_RESULT_KEYS.get(metric, metric) if arguments else metric)
        for argument in arguments:
            result = result.get(str(argument)) if isinstance(result, dict) else None
        if not isinstance(result, SupportedInterval):
            raise InconsistentCertificateError(
                f"{self.path} does not bound {metric}{list(arguments)}."
            )
        return result

    def derive_sample(
        self, metric: str, arguments: Sequence[Any], side: Literal["lower", "upper"]
    ) -> tuple[Floats, Floats, Floats, float, float]:
        """(a, d, counts, low, high): a fixed model's independent observations, rounded for `side`.

        The metric is low + (high - low) E[a] / E[d], with 0 <= a <= d <= 1.
        """
        raise InconsistentCertificateError(f"{self.path} has no sequential test of {metric}.")

    def select_focus(self, metric: str, side: Literal["lower", "upper"]) -> Focus | None:
        """How a test of one side of `metric`, which has all of these claims, narrows them."""
        return None

    def get_recount_obstacle(
        self, file: schema.CertificateFile, data: PathLike | None, model: PathLike | None
    ) -> str | None:
        """Why the evidence cannot be computed again from these files, or None if it can."""
        if file.provenance.selection is None:
            return "They did not come from a file."
        return "To count them again, give the data." if data is None else None

    def recount(
        self,
        file: schema.CertificateFile,
        groups: Mapping[str, Self],
        data: PathLike,
        model: PathLike | None,
    ) -> Iterator[str]:
        """A failure for each difference between the stored evidence and that of `data`."""
        yield "This kind of evidence is never read from a file, but provenance.selection is set."

    def list_trusted(self, file: schema.CertificateFile, model: PathLike | None) -> list[str]:
        """What only this kind takes on trust, in sentences."""
        return []

    @property
    def has_equal_classes(self) -> bool:
        return False

    def split_delta(
        self, delta: float, member_count: int = 1, upper_share: float = 1 / 2
    ) -> tuple[arb, arb]:
        """A claim's delta as the lower and the upper tail of each of its members."""
        each = arb(delta) if self.focus and self.focus.per_member else arb(delta) / member_count
        if self.focus:
            upper_share = float(self.focus.side == "upper")
        return each * (1 - upper_share), each * upper_share


def check_shares(checkers: Sequence[EvidenceChecker], delta: Fraction) -> Iterator[str]:
    """Each of `checkers`, which have the same terms, shares `delta` by the claims' weights."""
    weights = checkers[0].list_weights()
    limits = {name: delta * weight / sum(weights.values()) for name, weight in weights.items()}
    for checker in checkers:
        claims = checker.record.claims
        require(claims.keys() == limits.keys(), f"{checker.path}.claims do not match the terms.")
        for name, claim in claims.items():
            if claim.delta > limits[name]:
                yield (
                    f"{checker.path}.claims.{name}.delta is {claim.delta!r}, more than terms.delta "
                    f"allows it: {float(limits[name])!r}."
                )
