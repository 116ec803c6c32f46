"""Outcomes that are bounded numbers: a score, a rating, a capped error."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

from riskcert.certificate.schema.means import MAX_VALUE, MIN_RANGE_WIDTH, ValuesRecord
from riskcert.error_types.labels import LabelIndex
from riskcert.error_types.space import OutcomeSpace
from riskcert.errors import InputError
from riskcert.numerics.checks import validate_real


@dataclass(frozen=True)
class Values(OutcomeSpace):
    """Every value lies in [`lower`, `upper`], which is fixed before the data."""

    kind: ClassVar[str] = "values"
    index = LabelIndex(())
    shape = (0,)

    lower: float
    upper: float
    name: str | None = None

    @classmethod
    def declare(cls, lower: Any, upper: Any, name: str | None = None) -> Self:
        lower, upper = (validate_real(end, "Each end of the range") + 0.0 for end in (lower, upper))
        if not (upper - lower >= MIN_RANGE_WIDTH and max(-lower, upper) <= MAX_VALUE):
            raise InputError(
                f"The range needs lower < upper, both within ±{MAX_VALUE}, not [{lower}, {upper}]."
            )
        return cls(lower, upper, name)

    @property
    def value_range(self) -> tuple[float, float]:
        return self.lower, self.upper

    def encode(self) -> ValuesRecord:
        return ValuesRecord(self.lower, self.upper, self.name)
