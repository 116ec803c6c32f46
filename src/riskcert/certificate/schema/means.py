"""The records of evidence that Gaffke's bound analyses: values, unit averages, soft predictions."""

from typing import Annotated, ClassVar

from msgspec import Meta

from riskcert.assumptions import Assumption
from riskcert.certificate.schema.counts import format_edge
from riskcert.certificate.schema.records import Delta, OutcomesRecord, Record, SourceRecord
from riskcert.certificate.schema.witness import GaffkeBound, HistogramRecord

MAX_VALUE = 1e100
MIN_RANGE_WIDTH = 1e-100

QUANTILE_LEVELS = (0.001, 0.01, 0.025, *(step / 20 for step in range(1, 20)), 0.975, 0.99, 0.999)
"""The quantiles that have their own limits. Any other lies between two of these."""

LISTED_QUANTILE_LEVELS = (0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95)

Value = Annotated[float, Meta(ge=-MAX_VALUE, le=MAX_VALUE)]
WitnessPair = tuple[GaffkeBound, GaffkeBound]
"""The lower end, and then the upper."""


class ValuesRecord(OutcomesRecord, frozen=True, tag="values"):
    """An outcome is a number from `lower` to `upper`. `name` is for the reader."""

    lower: Value
    upper: Value
    name: str | None = None

    def __post_init__(self) -> None:
        if not self.upper - self.lower >= MIN_RANGE_WIDTH:
            raise ValueError("The range of its values is empty")

    def list_assumptions(self, *, by_class: bool) -> list[Assumption]:
        return [Assumption("value-range", (format_edge(self.lower), format_edge(self.upper)))]


def _list_assumptions(*keys: str, soft: bool = False) -> list[Assumption]:
    return [Assumption(key) for key in (*keys, "held-out", *["soft-predictions"] * soft)]


class HeldOutValues(SourceRecord, frozen=True, tag="held-out-values"):
    """One value of a fixed model for each held-out example."""


class UnitValues(SourceRecord, frozen=True, tag="unit-values"):
    """A fixed model's average value over the rows of each held-out unit."""

    observations: ClassVar[str] = "units"

    def list_assumptions(self, candidate_count: int) -> list[Assumption]:
        return _list_assumptions("independent-units", "unit-averages")


class SoftPredictions(SourceRecord, frozen=True, tag="soft-predictions"):
    """A fixed model's probabilities for each held-out example, and not only their sums."""

    soft: ClassVar[bool] = True

    def list_assumptions(self, candidate_count: int) -> list[Assumption]:
        return _list_assumptions("independent-examples", soft=True)


class UnitAverages(SourceRecord, frozen=True, tag="unit-averages"):
    """A fixed model's share of each outcome among the rows of each held-out unit."""

    observations: ClassVar[str] = "units"

    soft: bool = False

    def list_assumptions(self, candidate_count: int) -> list[Assumption]:
        return _list_assumptions("independent-units", "unit-averages", soft=self.soft)


class StratifiedUnits(UnitAverages, frozen=True, tag="unit-averages-by-class"):
    """Unit averages, where each unit has one true class and each class was sampled by itself."""

    is_by_class: ClassVar[bool] = True

    def list_assumptions(self, candidate_count: int) -> list[Assumption]:
        return _list_assumptions("independent-units-within-class", "unit-averages", soft=self.soft)


class HistogramsRecord(Record, frozen=True, tag="histograms"):
    """The observations behind each claim, by the claim's name. Each member has m of them."""

    histograms: dict[str, HistogramRecord]


class GaffkeRecord(Record, frozen=True, tag="gaffke"):
    """Limits on one mean that was declared in advance."""

    delta: Delta
    bounds: WitnessPair

    @property
    def lower(self) -> float:
        return self.bounds[0].value

    @property
    def upper(self) -> float:
        return self.bounds[1].value


class GaffkeFamilyRecord(Record, frozen=True, tag="gaffke-family"):
    """Limits on each member of a family of means or ratios. The members share `delta` equally."""

    delta: Delta
    bounds: list[WitnessPair]


class QuantilesRecord(Record, frozen=True, tag="quantiles"):
    """For each of `QUANTILE_LEVELS`, the ranks of the order statistics that enclose it.

    Rank 1 is the least observation. Ranks 0 and m + 1 are the ends of the range.
    """

    delta: Delta
    lower_ranks: list[int]
    upper_ranks: list[int]
