"""The records that certificates of every kind share."""

import math
from typing import Annotated, Any, ClassVar, Literal

import msgspec
from msgspec import Meta

from riskcert.assumptions import Assumption

MAX_EXAMPLES = 10**12
MAX_CLASSES = 5_000

Delta = Annotated[float, Meta(gt=0, lt=1)]
ExampleCount = Annotated[int, Meta(ge=1, le=MAX_EXAMPLES)]
Name = str | int | float | bool


class Record(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Plain data, written to the file as it is."""


class Numbers(Record, frozen=True):
    """An array in row-major order: `values` at the indices `at`, and `fill` everywhere else.

    Without `at`, `values` is the whole array.
    """

    values: list[Annotated[int, Meta(ge=-(2**53), le=2**53)] | float]
    at: list[Annotated[int, Meta(ge=0)]] | None = None
    fill: float = 0.0

    def validate_shape(self, shape: tuple[int, ...]) -> None:
        size, length = math.prod(shape), len(self.values)
        if self.at is None:
            is_valid = length == size
        else:
            is_valid = len(set(self.at)) == len(self.at) == length and max([-1, *self.at]) < size
        if not is_valid:
            raise ValueError(f"An array does not fit its shape, {shape}")


class OutcomesRecord(Record, frozen=True):
    """What can be observed of one example. Its tag is the `kind` of the certificate."""

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)

    def get_labels(self) -> list[Name]:
        """The names along each axis of the counts and costs."""
        return []

    def get_shape(self) -> tuple[int, ...]:
        return (len(self.get_labels()),)

    def list_assumptions(self, *, by_class: bool) -> list[Assumption]:
        return []


class SourceRecord(Record, frozen=True):
    """How the evidence was obtained. Its class selects the analyzer and the checker."""

    observations: ClassVar[str] = "examples"
    """What the sample size `m` counts."""
    kind: ClassVar[str | None] = None
    """Selects further metrics and a certificate class, beside those of the outcomes' kind."""
    is_by_class: ClassVar[bool] = False
    """Whether each true class was sampled by itself. `terms.by_class` must agree."""

    def list_assumptions(self, candidate_count: int) -> list[Assumption]:
        """What must be true of the sampling and of the model."""
        return [Assumption("independent-examples"), Assumption("held-out")]


class Provenance(Record, frozen=True):
    """Where the evidence came from, for the reader and the auditor. It changes no number."""

    data_sha256: str | None = None
    selection: dict[str, Any] | None = None
    model_sha256: str | None = None
    assumptions: tuple[Assumption | str, ...] = ()
    positive: Name | None = None
    """The class whose sensitivity, specificity, PPV and NPV lead a report."""
    model_name: str | None = None
    model_version: str | None = None
    intended_use: str | None = None


def validate_names(names: list[Name]) -> None:
    """Names are keys of the results, so they must differ as values and as text."""
    if not 1 <= len(names) <= MAX_CLASSES:
        raise ValueError(f"It has {len(names):,} labels, and needs 1 to {MAX_CLASSES:,}")
    if min(len(set(names)), len(set(map(str, names)))) < len(names):
        raise ValueError("A label is listed twice")


class Focus(Record, frozen=True):
    """A gate's test needs one end of its claims and, if `per_member`, of one member of a family.

    Each such end then takes the claim's whole delta, and they hold one at a time.
    """

    side: Literal["lower", "upper"]
    per_member: bool = False
