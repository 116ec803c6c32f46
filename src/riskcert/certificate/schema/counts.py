"""The records of evidence that is counted by outcome: its outcomes, sources and claims."""

from itertools import pairwise
from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from riskcert.assumptions import Assumption
from riskcert.certificate.schema.records import (
    Delta,
    ExampleCount,
    Name,
    Numbers,
    OutcomesRecord,
    Record,
    SourceRecord,
    validate_names,
)

MAX_EDGES = 1_000
MAX_DIVERGENCE = 1e300  # a larger one overflows the radius


class ClassesRecord(OutcomesRecord, frozen=True, tag="classes"):
    """Outcomes are the cells of a matrix: rows true, columns predicted."""

    labels: list[Name]
    inferred: bool
    names: list[Name] | None = None
    partition: Numbers | None = None

    def __post_init__(self) -> None:
        validate_names(self.labels)
        if self.partition is not None or self.names is not None:
            validate_names(self.names or [])
            partition = self.partition or Numbers([])
            partition.validate_shape(self.get_shape())
            if not {*partition.values, partition.fill} <= set(range(len(self.names or []))):
                raise ValueError("A cell belongs to a type that is not listed")

    def get_labels(self) -> list[Name]:
        return self.labels

    def get_shape(self) -> tuple[int, ...]:
        return len(self.labels), len(self.labels)

    def list_assumptions(self, *, by_class: bool) -> list[Assumption]:
        keys = ["declared-types"] * bool(self.names) + ["class-shares"] * (not by_class)
        if self.inferred:
            keys.append("inferred-labels-by-class" if by_class else "inferred-labels")
        return [Assumption(key) for key in keys]


class BandsRecord(OutcomesRecord, frozen=True, tag="bands"):
    """Outcomes are bands of regression error."""

    edges: Annotated[list[float], Meta(min_length=1, max_length=MAX_EDGES)]
    measure: Literal["absolute", "signed", "relative"]

    def __post_init__(self) -> None:
        is_increasing = all(low < high for low, high in pairwise(self.edges))
        if not is_increasing or (self.edges[0] < 0 and self.measure != "signed"):
            raise ValueError("Band edges must increase, and only signed ones may be negative")

    def get_labels(self) -> list[Name]:
        edges = [format_edge(edge) for edge in self.edges]
        inner_bands = [f"{low} to {high}" for low, high in pairwise(edges)]
        return [f"up to {edges[0]}", *inner_bands, f"over {edges[-1]}"]

    def list_assumptions(self, *, by_class: bool) -> list[Assumption]:
        return [Assumption("declared-types")]


class TypesRecord(OutcomesRecord, frozen=True, tag="types"):
    """Outcomes are types that the user named."""

    names: list[Name]

    def __post_init__(self) -> None:
        validate_names(self.names)

    def get_labels(self) -> list[Name]:
        return self.names

    def list_assumptions(self, *, by_class: bool) -> list[Assumption]:
        return [Assumption("declared-types")]


def format_edge(edge: float) -> str:
    """The shortest text that parses back to `edge`."""
    return repr(edge).removesuffix(".0")


class HeldOut(SourceRecord, frozen=True, tag="held-out"):
    """A fixed model, counted on examples that played no part in making it."""

    soft: bool = False

    def list_assumptions(self, candidate_count: int) -> list[Assumption]:
        return _list_assumptions("independent-examples", "held-out", soft=self.soft)


class Stratified(SourceRecord, frozen=True, tag="class-by-class"):
    """A fixed model, counted on a held-out sample of each true class."""

    is_by_class: ClassVar[bool] = True

    soft: bool = False

    def list_assumptions(self, candidate_count: int) -> list[Assumption]:
        return _list_assumptions("independent-within-class", "held-out", soft=self.soft)


class SingleDraw(SourceRecord, frozen=True, tag="single-draw"):
    """One model h drawn from a posterior Q, with `log_ratio` = ln dQ/dP(h)."""

    log_ratio: Annotated[float, Meta(ge=-MAX_DIVERGENCE, le=MAX_DIVERGENCE)]
    soft: bool = False

    def list_assumptions(self, candidate_count: int) -> list[Assumption]:
        draw = "one-draw-per-candidate" if candidate_count > 1 else "one-draw"
        return _list_assumptions("independent-examples", "fixed-prior", draw, soft=self.soft)


class FromPosterior(SourceRecord, frozen=True, tag="posterior"):
    """The randomised predictor of a posterior Q, with `kl` = KL(Q||P), on `m` examples.

    The counts are exactly m R_S(Q) or, given `draws`, the tally of that many independent draws of
    an example, with replacement, and fresh weights.
    """

    kl: Annotated[float, Meta(ge=0, le=MAX_DIVERGENCE)]
    m: ExampleCount
    draws: ExampleCount | None = None
    soft: bool = False

    def list_assumptions(self, candidate_count: int) -> list[Assumption]:
        keys = "independent-examples", "fixed-prior", "fresh-weights"
        return _list_assumptions(*keys, soft=self.soft)


def _list_assumptions(*keys: str, soft: bool) -> list[Assumption]:
    return [Assumption(key) for key in (*keys, *["soft-predictions"] * soft)]


class DualWitness(Record, frozen=True):
    """The dual variables from which a checker recomputes a bound on a mean loss with no search.

    `inner_nu` is measured from the largest loss, so `top` records how far that was rounded up.
    """

    region: str
    nu: tuple[float, ...]
    inner_nu: float | None = None
    anchor: str | None = None
    theta: float = 0.0
    top: float | None = None


class RadiusRecord(Record, frozen=True):
    """A kl radius, and the lam at which its constant is taken."""

    value: Annotated[float, Meta(ge=0)]
    lam: Annotated[float, Meta(gt=0, le=1)]


class ProportionsRecord(Record, frozen=True, tag="proportions"):
    """A family of proportions whose members share `delta` equally.

    `table` has a row for each distinct pair of counts: hits, trials, lower, upper. After Monte
    Carlo, three more: limits on the sample's ratio, and its least share of trials.
    """

    delta: Delta
    table: list[list[float]]


class BallRecord(Record, frozen=True, tag="ball"):
    """The true distribution is within `radius` of the sample's, itself within `sampling`."""

    delta: Delta
    radius: RadiusRecord
    sampling: RadiusRecord | None = None


class LossRecord(Record, frozen=True, tag="loss"):
    """Limits on one declared loss. Each pair is for the negated loss, and then the loss."""

    delta: Delta
    lower: float
    upper: float
    radii: tuple[float, float]
    witnesses: tuple[DualWitness, DualWitness]
    sampling: RadiusRecord | None = None


class PooledRecord(Record, frozen=True, tag="pooled"):
    """Limits on a weighted mean over the true classes."""

    delta: Delta
    lower: float
    upper: float
