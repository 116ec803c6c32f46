"""The base of every outcome space: what can be observed of one example."""

from collections.abc import Mapping
from typing import Any, ClassVar

from riskcert.certificate.schema.kinds import Outcomes
from riskcert.error_types.costs import build_cost_vector, get_nesting_depth
from riskcert.error_types.labels import Label, LabelIndex
from riskcert.numerics.arrays import Floats, Integers


class OutcomeSpace:
    """`kind` selects the metrics that apply. `index` has the labels along each axis of `shape`.

    `names` are the named error types, and `partition` maps outcomes to them where the two differ.
    """

    kind: ClassVar[str]

    index: LabelIndex
    shape: tuple[int, ...]
    names: tuple[Label, ...] = ()
    partition: Integers | None = None
    inferred: bool = False
    """Whether the labels were taken from the data."""

    def encode(self) -> Outcomes:
        raise NotImplementedError

    def build_loss(self, costs: Any) -> Floats:
        """One loss per outcome, from a list in the outcomes' order or a mapping from names."""
        return build_cost_vector(costs, self.index)

    def has_named_costs(self, costs: Mapping[Any, Any]) -> bool:
        """Whether `costs` maps names to whole sets of costs."""
        return get_nesting_depth(costs) == 2
