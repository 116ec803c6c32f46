"""What is fixed before the examples are seen."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from riskcert.bounds.rule_prior import compute_prior_weight
from riskcert.certificate.schema import TermsRecord
from riskcert.certificate.schema.arrays import decode_array, encode_array
from riskcert.certificate.schema.layout import MAX_DECLARED_COSTS, MIN_LARGEST_COST
from riskcert.certificate.schema.rule import DecisionRuleRecord
from riskcert.error_types import OutcomeSpace
from riskcert.error_types.costs import build_cost_vector
from riskcert.errors import InputError, format_value
from riskcert.numerics.arrays import Floats
from riskcert.numerics.checks import validate_certificate_delta, validate_integer

DEFAULT_COSTS = "costs"


@dataclass(frozen=True, eq=False)
class CertificateSpec:
    """The outcomes, the declared costs, and the failure probability that the user accepts.

    `by_class` says that the test set was drawn class by class, and `frequencies` gives each
    class's real share. `candidates` is how many models were tried on the same examples, and
    `delta_share` is the part of delta that they were given, where other models had the rest.
    `rule` is a decision rule that was tuned on the examples: delta is scaled by its prior weight.
    """

    space: OutcomeSpace
    costs: Mapping[str, Floats]
    delta: float
    only: tuple[str, ...] | None = None
    candidates: int = 1
    by_class: bool = False
    frequencies: Floats | None = None
    delta_share: float = 1.0
    rule: DecisionRuleRecord | None = None

    @classmethod
    def declare(
        cls,
        space: OutcomeSpace,
        *,
        costs: Any = None,
        only: Iterable[str] | None = None,
        delta: float = 0.05,
        candidates: int = 1,
        by_class: bool = False,
        frequencies: Any = None,
    ) -> Self:
        """Validate a user's arguments. Each declared cost becomes one loss per outcome."""
        if isinstance(only, str) or not (only is None or np.iterable(only)):
            only = [str(only)]
        return cls(
            space,
            _build_losses(space, costs),
            validate_certificate_delta(delta),
            None if only is None else tuple(map(str, only)),
            validate_integer(candidates, "candidates"),
            bool(by_class) or frequencies is not None,
            None if frequencies is None else _normalize_frequencies(space, frequencies),
        )

    def __post_init__(self) -> None:
        if self.by_class and (self.space.kind != "classes" or self.space.names):
            raise InputError("A test set drawn class by class needs classes, and no named types.")
        if self.by_class and self.frequencies is None and self.costs:
            raise InputError(
                "The cost of a model depends on how common each class is, which a test set drawn "
                "class by class does not show. Give the real class frequencies."
            )

    @classmethod
    def decode(cls, record: TermsRecord, space: OutcomeSpace) -> Self:
        frequencies = record.frequencies
        return cls(
            space,
            {name: decode_array(loss, space.shape) for name, loss in record.costs.items()},
            record.delta,
            None if record.only is None else tuple(record.only),
            record.candidates,
            record.by_class,
            None if frequencies is None else _normalize_frequencies(space, frequencies),
            record.delta_share,
            record.rule,
        )

    def encode(self) -> TermsRecord:
        return TermsRecord(
            outcomes=self.space.encode(),
            delta=self.delta,
            candidates=self.candidates,
            costs={name: encode_array(loss) for name, loss in self.costs.items()},
            only=None if self.only is None else list(self.only),
            by_class=self.by_class,
            frequencies=None if self.frequencies is None else self.frequencies.tolist(),
            delta_share=self.delta_share,
            rule=self.rule,
        )

    @property
    def available_delta(self) -> float:
        """What the claims may share once the choice of model is paid for. Not yet rounded down."""
        rule_weight = compute_prior_weight(self.rule, len(self.space.index)) if self.rule else 1
        return self.delta * self.delta_share * rule_weight / self.candidates

    def drop_model_selection(self) -> Self:
        """The same terms for one model that is fixed before a new sample is drawn."""
        return replace(self, candidates=1, delta_share=1.0, rule=None)

    def restrict_to_group(self) -> Self:
        """Class frequencies describe the whole population, so a group has to do without them."""
        if self.frequencies is None:
            return self
        return replace(self, costs={}, only=None, frequencies=None)


def get_risk_claim_name(costs_name: str) -> str:
    return f"risk[{costs_name}]"


def _build_losses(space: OutcomeSpace, costs: Any) -> dict[str, Floats]:
    if costs is None:
        return {}
    if not (isinstance(costs, Mapping) and space.has_named_costs(costs)):
        costs = {DEFAULT_COSTS: costs}
    if len(costs) > MAX_DECLARED_COSTS:
        raise InputError(
            f"Declare at most {MAX_DECLARED_COSTS} sets of costs. Any others can be priced later."
        )
    losses = {}
    for name, value in costs.items():
        if not isinstance(name, str) or not name:
            raise InputError(f"Name each set of costs with text, not {format_value(name)}.")
        losses[name] = space.build_loss(value)
        if 0 < abs(losses[name]).max() < MIN_LARGEST_COST:
            raise InputError(
                f"Every cost is below {MIN_LARGEST_COST} in size. Give them in a smaller unit."
            )
        losses[name].flags.writeable = False
    return losses


def _normalize_frequencies(space: OutcomeSpace, frequencies: Any) -> Floats:
    shares = build_cost_vector(frequencies, space.index, "class frequencies")
    if (shares < 0).any() or abs(shares.sum() - 1) > 1e-6:
        raise InputError(
            f"Class frequencies must not be negative and must add up to 1, not {shares.sum():.7g}."
        )
    # On this grid every sum is exact, so that they can be made to add up to exactly 1.
    shares[:] = np.rint(shares / shares.sum() * 2**52) / 2**52
    shares[shares.argmax()] += 1 - shares.sum()
    shares.flags.writeable = False
    return shares
