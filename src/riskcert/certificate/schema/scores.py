"""The records of scores: bands at every threshold, and a threshold chosen to meet requirements."""

from decimal import Decimal
from itertools import pairwise
from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from riskcert.assumptions import Assumption
from riskcert.certificate.schema.means import UnitAverages
from riskcert.certificate.schema.records import MAX_EXAMPLES, Delta, Record, SourceRecord
from riskcert.certificate.schema.witness import GaffkeBound

BAND_LIMIT_SCALE = 2**40
CALIBRATION_BIN_COUNT = 10
CALIBRATION_BINS = tuple(f"{i / 10:g}-{(i + 1) / 10:g}" for i in range(CALIBRATION_BIN_COUNT))
HISTOGRAM_BIN_COUNT = 512
MAX_REQUIREMENTS = 20

MIN_TWO_STEP_RATIO = 10
"""From this ratio of the class sizes on, AUC is bounded through the smaller class's placements."""

CUTOFF_OUTCOMES = ("abstained, wrong", "answered, wrong", "abstained, right", "answered, right")

Count = Annotated[int, Meta(ge=0, le=MAX_EXAMPLES)]
Histogram = Annotated[
    list[Count], Meta(min_length=HISTOGRAM_BIN_COUNT, max_length=HISTOGRAM_BIN_COUNT)
]


class Scores(SourceRecord, frozen=True, tag="scores"):
    """A fixed model's scores on held-out examples. High scores predict label number `positive`.

    `threshold` is the operating point of the class metrics. It may be chosen after the data.
    Scores and thresholds are stored as the shortest decimal forms of their values in `dtype`.
    """

    kind: ClassVar[str] = "scores"

    positive: Literal[0, 1]
    is_probability: bool = False
    threshold: float | None = None
    by_class: bool = False
    dtype: Literal["float16", "float32", "float64"] = "float64"

    @property
    def is_by_class(self) -> bool:  # type: ignore[override]
        return self.by_class

    def list_assumptions(self, candidate_count: int) -> list[Assumption]:
        sampling = "independent-within-class" if self.by_class else "independent-examples"
        keys = [sampling, "held-out-scores", "two-classes"]
        keys += ["probability-scores"] * self.is_probability
        narrow = [] if self.dtype == "float64" else [Assumption("score-dtype", (self.dtype,))]
        return [*map(Assumption, keys), *narrow]


class ScoreCounts(Record, frozen=True):
    """For each of the increasing `thresholds`, how many of a class's scores reach and exceed it.

    The first threshold is at most the least score, so `reaching[0]` is the size of the class.
    """

    thresholds: Annotated[list[float], Meta(max_length=1024)]
    reaching: list[Count]
    exceeding: list[Count]

    def __post_init__(self) -> None:
        counts = [
            count for pair in zip(self.reaching, self.exceeding, strict=True) for count in pair
        ]
        if (
            len(self.thresholds) != len(self.reaching)
            or any(low >= high for low, high in pairwise(self.thresholds))
            or any(first < second for first, second in pairwise(counts))
        ):
            raise ValueError("Score counts must fall as their thresholds increase")

    @property
    def size(self) -> int:
        return self.reaching[0] if self.reaching else 0


class ProbabilityStatistics(Record, frozen=True):
    """`errors` counts |score - label| in closed bins of equal width. The sums give estimates."""

    errors: Histogram
    squared_error_sum: Annotated[float, Meta(ge=0)]
    bin_score_sums: Annotated[
        list[float], Meta(min_length=CALIBRATION_BIN_COUNT, max_length=CALIBRATION_BIN_COUNT)
    ]


class ScoreStatistics(Record, frozen=True, tag="scores"):
    """`half_wins` counts the (positive, negative) pairs: 2 if in order, and 1 if tied.

    `placements` counts, in closed bins of equal width, the share of its pairs that each example of
    the smaller class has in order.
    """

    negative: ScoreCounts
    positive: ScoreCounts
    half_wins: Annotated[int, Meta(ge=0)]
    placements: Histogram | None = None
    probabilities: ProbabilityStatistics | None = None

    def __post_init__(self) -> None:
        small, large = sorted((self.negative.size, self.positive.size))
        if not large or self.half_wins > 2 * small * large:
            raise ValueError("half_wins does not fit the sizes of the classes")
        has_placements = 0 < small * MIN_TWO_STEP_RATIO <= large
        if sum(self.placements or ()) != small * has_placements:
            raise ValueError("The placements do not fit the sizes of the classes")
        if self.probabilities and sum(self.probabilities.errors) != small + large:
            raise ValueError("The errors do not fit the sizes of the classes")


class BandRecord(Record, frozen=True):
    """Lower limits on uniform order statistics, in units of 1 / `BAND_LIMIT_SCALE`.

    The upper limits mirror them. Each alone fails with probability at most `local_level`.
    """

    local_level: float
    lower: list[Annotated[int, Meta(ge=0, lt=BAND_LIMIT_SCALE)]]


class RocRecord(Record, frozen=True, tag="roc"):
    """A two-sided band for the negative and for the positive class, each at half of `delta`."""

    delta: Delta
    bands: tuple[BandRecord, BandRecord]


class BinomialRecord(Record, frozen=True, tag="binomial"):
    """Clopper-Pearson limits on proportions that share `delta` equally."""

    delta: Delta
    lower: list[float]
    upper: list[float]


class AucLimit(Record, frozen=True):
    """A lower limit on AUC, or on 1 - AUC, with the hinge of its convex-order bound.

    `placements` is the first of two steps: a limit on the mean of the smaller class's placements.
    """

    value: float
    hinge: Count = 0
    placements: GaffkeBound | None = None


class AucRecord(Record, frozen=True, tag="auc"):
    delta: Delta
    limits: tuple[AucLimit, AucLimit]


class BrierRecord(Record, frozen=True, tag="brier"):
    """A lower and an upper bound on the mean squared error."""

    delta: Delta
    bounds: tuple[GaffkeBound, GaffkeBound]


class ThresholdRequirement(Record, frozen=True):
    """`metric[argument]@group comparison level`. The argument is a label or the name of costs."""

    metric: Literal[
        "recall",
        "specificity",
        "precision",
        "npv",
        "f1",
        "selection_rate",
        "error",
        "accuracy",
        "risk",
        "answered",
    ]
    comparison: Literal[">=", ">", "<=", "<"]
    level: Decimal
    argument: str | None = None
    group: str | None = None
    for_every_group: bool = False

    def __post_init__(self) -> None:
        if not (self.level.is_finite() and abs(self.level.adjusted()) < 200):
            raise ValueError("The level of a requirement is out of range")

    def applies_to(self, group: str | None) -> bool:
        return group is not None if self.for_every_group else group == self.group

    def __str__(self) -> str:
        argument = "" if self.argument is None else f"[{self.argument}]"
        group = "@*" if self.for_every_group else "" if self.group is None else f"@{self.group}"
        return f"{self.metric}{argument}{group} {self.comparison} {self.level:f}"


class _Selection(SourceRecord, frozen=True):
    """A threshold that was chosen, on the same rows, among those that pass `requirements`."""

    threshold: float
    requirements: Annotated[
        tuple[ThresholdRequirement, ...], Meta(min_length=1, max_length=MAX_REQUIREMENTS)
    ]
    has_units: bool = False
    group_count: Count = 0

    @property
    def observations(self) -> str:  # type: ignore[override]
        return "units" if self.has_units else "examples"

    def list_assumptions(self, candidate_count: int) -> list[Assumption]:
        sampling = "independent-within-class" if self.is_by_class else "independent-examples"
        keys = ["independent-units", "unit-averages"] if self.has_units else [sampling]
        return [Assumption(key) for key in (*keys, "held-out-scores", "declared-requirements")]


class SelectedThreshold(_Selection, frozen=True, tag="threshold"):
    """A score of at least `threshold` predicts label number `positive`."""

    kind: ClassVar[str] = "threshold"

    positive: Literal[0, 1] = 1
    by_class: bool = False

    @property
    def is_by_class(self) -> bool:  # type: ignore[override]
        return self.by_class

    def list_assumptions(self, candidate_count: int) -> list[Assumption]:
        return [*super().list_assumptions(candidate_count), Assumption("two-classes")]


class SelectedCutoff(_Selection, frozen=True, tag="cutoff"):
    """The model answers if its confidence is at least `threshold`, and otherwise abstains."""

    kind: ClassVar[str] = "cutoff"

    def list_assumptions(self, candidate_count: int) -> list[Assumption]:
        return [*super().list_assumptions(candidate_count), Assumption("answered-only")]


class Abstaining(SourceRecord, frozen=True, tag="abstaining"):
    """A fixed model that may abstain. The counts are of the held-out examples that it answered."""

    kind: ClassVar[str] = "abstaining"
    observations: ClassVar[str] = "answered examples"
    soft: ClassVar[bool] = False

    def list_assumptions(self, candidate_count: int) -> list[Assumption]:
        return [*super().list_assumptions(candidate_count), Assumption("answered-only")]


class AbstainingUnits(Abstaining, frozen=True, tag="abstaining-units"):
    """The counts are the averages of each unit's answered rows."""

    observations: ClassVar[str] = "answered units"

    def list_assumptions(self, candidate_count: int) -> list[Assumption]:
        return [*UnitAverages().list_assumptions(candidate_count), Assumption("answered-only")]


class PatternStatistics(Record, frozen=True, tag="patterns"):
    """`repeats[i]` units have `patterns[i]` true negatives, false positives, false negatives and
    true positives. Without units, each row is a unit. `group` is None for all the rows.
    """

    patterns: Annotated[list[tuple[Count, Count, Count, Count]], Meta(min_length=1)]
    repeats: list[Annotated[int, Meta(ge=1, le=MAX_EXAMPLES)]]
    group: str | None = None

    def __post_init__(self) -> None:
        if len(self.patterns) != len(self.repeats) or not all(map(any, self.patterns)):
            raise ValueError("Each pattern needs a row and a number of repeats")
        if sum(sum(p) * n for p, n in zip(self.patterns, self.repeats, strict=True)) > MAX_EXAMPLES:
            raise ValueError(f"It has more than {MAX_EXAMPLES:,} rows")


class RequirementsRecord(Record, frozen=True, tag="requirements"):
    """Tests that hold at every threshold. `delta` is that of all the groups' tests together.

    Each requirement on these rows has a witness: Gaffke's bound, or a boundary's local level.
    `answered` is the bound behind a cut-off's lower limit on the share answered.
    """

    delta: Delta
    witnesses: list[GaffkeBound | float]
    answered: GaffkeBound | None = None
