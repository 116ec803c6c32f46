"""The interface between evidence and everything that is built on it.

*Evidence* records what was observed. A *claim* is one probabilistic statement about it, with its
own share of delta. An *analyzer* is the only code that knows which theorems suit its evidence.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from riskcert.certificate.schema import ClaimRecord, GroupRecord, Source
from riskcert.certificate.schema.kinds import Outcomes
from riskcert.certificate.schema.records import Focus
from riskcert.error_types import OutcomeSpace, decode_space
from riskcert.errors import InputError
from riskcert.evidence.spec import CertificateSpec
from riskcert.numerics.arrays import Floats
from riskcert.numerics.interval import Tails
from riskcert.numerics.rounding import round_down


@dataclass(frozen=True, eq=False)
class Evidence:
    """How `m` independent observations were obtained. A subclass adds sufficient statistics."""

    source: Source
    m: int


class Claim(Protocol):
    @property
    def theorem(self) -> str: ...

    def encode(self, delta: float) -> ClaimRecord: ...


@dataclass(frozen=True, eq=False)
class ClaimDefinition(ABC):
    """What a claim is about. Its share of delta is proportional to its `weight`.

    An interval widens with the root of ln(1/share), so the exact weights matter little. They are
    part of the file format. An optional claim gets a share only when `only` asks for its metric.
    """

    name: str
    weight: float
    description: str
    is_optional: bool = field(default=False, kw_only=True)

    @abstractmethod
    def build(self, analyzer: Any, delta: float) -> Claim:
        """Ask `analyzer` for a claim that fails with probability at most `delta`."""

    def get_equivalent(self, spec: CertificateSpec) -> "ClaimDefinition":
        """The claim that makes this one redundant under `spec`, or else this one."""
        return self


class Share(NamedTuple):
    definition: ClaimDefinition
    delta: float


Allocation = Mapping[str, Share]
"""Each claim's share, by the claim's name."""


class Sample(NamedTuple):
    """A fixed model's independent observations of a metric, for theorems outside the analyzer.

    The metric is `low + (high - low) * E[numerator] / E[denominator]`, where each observation has
    0 <= numerator <= denominator <= 1. Row i was observed `counts[i]` times.
    """

    numerators: Floats
    denominators: Floats
    counts: Floats
    low: float = 0.0
    high: float = 1.0
    lower_pairs: tuple[Floats, Floats] | None = None
    """If the observations were rounded for an upper bound: the same, rounded for a lower one."""


E = TypeVar("E", bound=Evidence)


@dataclass(frozen=True, eq=False)
class EvidenceAnalyzer(ABC, Generic[E]):
    """The claims about one piece of evidence, built on first use.

    The class methods see no observation, so no share of delta can depend on one.
    """

    supports_groups: ClassVar[bool] = False
    supports_focus: ClassVar[bool] = True
    """Whether a gate may spend delta afresh on this evidence."""

    spec: CertificateSpec
    evidence: E
    allocation: Allocation
    focus: Focus | None = None
    cache: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)
    """Claims by name, and whatever a metric keeps under its own identity."""

    @classmethod
    @abstractmethod
    def build_evidence(cls, spec: CertificateSpec, source: Any, statistics: Any) -> E:
        """Validate what `build_certificate` was given."""

    @classmethod
    @abstractmethod
    def decode_evidence(cls, spec: CertificateSpec, source: Any, record: GroupRecord) -> E:
        """Validate what a file holds."""

    @abstractmethod
    def encode_evidence(self) -> dict[str, Any]:
        """The `counts` or the `statistics` of a `GroupRecord`, as keyword arguments."""

    @abstractmethod
    def describe_evidence(self) -> str:
        """How the evidence was obtained, in a sentence or two for a report."""

    @classmethod
    def decode_space(cls, record: Outcomes) -> OutcomeSpace:
        return decode_space(record)

    @classmethod
    def select_claims(
        cls, spec: CertificateSpec, definitions: Sequence[ClaimDefinition]
    ) -> Sequence[ClaimDefinition] | None:
        """The claims that answer a metric which asks for `definitions`. None: it is unsupported."""
        return definitions

    @classmethod
    def redirect_claim(cls, spec: CertificateSpec, definition: ClaimDefinition) -> ClaimDefinition:
        """The claim on which `definition`'s weight is best spent."""
        return definition.get_equivalent(spec)

    @classmethod
    def allocate_delta(
        cls, spec: CertificateSpec, definitions: Iterable[ClaimDefinition], fraction: float = 1.0
    ) -> Allocation:
        """Share `fraction` of the available delta in proportion to the weights."""
        distinct = {definition.name: definition for definition in definitions}.values()
        # The total is taken first, so that the error's share never depends on the labels.
        total_weight = math.fsum(definition.weight for definition in distinct)
        unit = round_down(spec.available_delta * fraction / total_weight, 16)
        targets: dict[str, tuple[ClaimDefinition, float]] = {}
        for definition in distinct:
            target = cls.redirect_claim(spec, definition)
            _, weight = targets.get(target.name, (target, 0.0))
            targets[target.name] = target, weight + definition.weight
        return {name: Share(target, weight * unit) for name, (target, weight) in targets.items()}

    @classmethod
    def split_among_groups(cls, group_count: int) -> tuple[float, float]:
        """The fractions of delta for all the examples and for each group.

        Given which example is in which group, each group is a sample of its own.
        """
        return 1 / 2, 1 / 2 / group_count

    def supports_metric(self, name: str) -> bool:
        """Whether this piece of evidence answers a metric that its kind supports."""
        return True

    def serialize(self) -> dict[str, Any]:
        """Results that belong to no metric."""
        return {}

    def get_claim(self, name: str) -> Any:
        """The claim of that name, or None if it has no share of delta."""
        if name in self.allocation and name not in self.cache:
            definition, delta = self.allocation[name]
            self.cache[name] = definition.build(self, delta)
        return self.cache.get(name)

    def split_delta(self, delta: float, member_count: int = 1, upper_share: float = 1 / 2) -> Tails:
        """A claim's delta as the tails of each of its members. Every claim goes through this."""
        if member_count > 1 and not (self.focus and self.focus.per_member):
            delta = round_down(delta / member_count)
        if self.focus:
            upper_share = float(self.focus.side == "upper")
        return Tails(delta * (1 - upper_share), delta * upper_share)

    def simulate_evidence(self, size: int, generator: np.random.Generator) -> Evidence:
        """A new sample of `size` observations, with this evidence taken as the truth."""
        raise InputError("This kind of evidence cannot serve as a pilot.")

    @property
    def has_equal_classes(self) -> bool:
        """Whether the sample looks balanced by design."""
        return False

    def encode(self) -> GroupRecord:
        shares = self.allocation.items()
        claims = {name: self.get_claim(name).encode(share.delta) for name, share in shares}
        return GroupRecord(**self.encode_evidence(), claims=claims, witnesses={})
