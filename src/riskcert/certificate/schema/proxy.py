"""The records of evidence with a proxy's label on every example and reference labels on some."""

from typing import Annotated, ClassVar

from msgspec import Meta

from riskcert.assumptions import Assumption
from riskcert.certificate.schema.records import Delta, ExampleCount, Record, SourceRecord
from riskcert.certificate.schema.witness import GaffkeBound

MAX_LABELLED_ROWS = 100_000


class WithProxy(SourceRecord, frozen=True, tag="proxy"):
    """A fixed model on held-out examples, of which a random subset has reference labels."""

    kind: ClassVar[str] = "proxy"

    def list_assumptions(self, candidate_count: int) -> list[Assumption]:
        keys = "independent-examples", "held-out", "random-reference-subset", "fixed-proxy"
        return [Assumption(key) for key in keys]


class UnitsWithProxy(WithProxy, frozen=True, tag="unit-proxy"):
    """The same for each unit's average values. A unit has reference labels on all rows or none."""

    observations: ClassVar[str] = "units"

    def list_assumptions(self, candidate_count: int) -> list[Assumption]:
        keys = "independent-units", "unit-averages", "held-out", "random-reference-subset"
        return [Assumption(key) for key in (*keys, "fixed-proxy")]


class ProxyCounts(Record, frozen=True, tag="proxy-counts"):
    """Rows of (reference outcome, proxy outcome, count), and of (proxy outcome, count).

    An outcome is a value or, for classes, the row-major index of the cell (label, prediction).
    """

    labelled: Annotated[list[tuple[float, float, ExampleCount]], Meta(max_length=MAX_LABELLED_ROWS)]
    unlabelled: list[tuple[float, ExampleCount]]


class ProxyWitness(Record, frozen=True):
    """One end of a ratio in [0, 1]: the bound from the reference labels alone, or else `steps`.

    Each step is a bound on the proxy's ratio, and then one on the reference's.
    """

    reference: GaffkeBound
    steps: tuple[tuple[GaffkeBound, GaffkeBound], ...] = ()


class ProxyRecord(Record, frozen=True, tag="proxy"):
    """The lower and the upper end of one metric, or of each class's. Members share `delta`.

    `equivalent_labels` estimates how many reference labels alone would give as narrow an interval.
    """

    delta: Delta
    witnesses: list[tuple[ProxyWitness, ProxyWitness]]
    equivalent_labels: int | None = None
