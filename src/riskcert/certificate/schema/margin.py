"""The records of a margin certificate, which bounds a model's error from its training data."""

from typing import Annotated, ClassVar

from msgspec import Meta

from riskcert.assumptions import Assumption
from riskcert.certificate.schema.records import (
    Delta,
    ExampleCount,
    Name,
    OutcomesRecord,
    Record,
    SourceRecord,
    validate_names,
)

Probability = Annotated[float, Meta(ge=0, le=1)]
Positive = Annotated[float, Meta(gt=0)]


class MarginOutcomesRecord(OutcomesRecord, frozen=True, tag="margin"):
    """An outcome is whether a classifier of these `labels` is wrong."""

    labels: list[Name]
    inferred: bool

    def __post_init__(self) -> None:
        validate_names(self.labels)

    def get_labels(self) -> list[Name]:
        return self.labels

    def list_assumptions(self, *, by_class: bool) -> list[Assumption]:
        keys = "class-shares", *["inferred-labels-by-class"] * self.inferred
        return list(map(Assumption, keys))


class TrainingMargins(SourceRecord, frozen=True, tag="training-margins"):
    """A model's copies under Gaussian weight noise `sigma`, on its `m` training examples.

    A copy has a loss of 1 where its margin is at most `gamma` / 2. `margin_loss` bounds the copies'
    mean loss from above, and `detection_probability` bounds from below the probability of that loss
    where the model is wrong. (`gamma`, `sigma`) is one of `pair_count` pairs fixed in advance.
    """

    observations: ClassVar[str] = "training examples"

    m: ExampleCount
    margin_loss: Probability
    detection_probability: Probability
    kl: Annotated[float, Meta(ge=0, le=1e300)]
    is_truncated: bool
    pair_count: ExampleCount
    gamma: Positive
    sigma: Positive
    norm: Positive
    training_error: Probability

    def list_assumptions(self, candidate_count: int) -> list[Assumption]:
        return list(map(Assumption, ("independent-examples", "margin-settings", "full-precision")))


class MarginClaimRecord(Record, frozen=True, tag="margin"):
    """The model's error is at most `upper`."""

    delta: Delta
    upper: Probability
