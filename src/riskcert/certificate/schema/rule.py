"""The stored form of a decision rule that was tuned on the certified examples."""

from collections.abc import Collection
from typing import Annotated

from msgspec import Meta

from riskcert.certificate.schema.records import OutcomesRecord, Record


class DecisionRuleRecord(Record, frozen=True):
    """A map from a model's class probabilities p to a class.

    Class k has the weight p[k] ** `exponent`. The rule predicts the class of least expected cost
    under those weights and the declared costs named `costs` (null: the 0-1 loss), after dividing
    each class's expected cost by 2 ** (offset / 2). `offsets` lists the (class index, offset) pairs
    whose offset is not zero, by increasing index.

    `cost_count` is the number of declared cost matrices, on which the prior weight depends. A gate
    may narrow the terms to one of them, and that must not raise the weight.

    `columns` maps the name of each probability column, in input order, to its class index. It is
    empty if the columns had no names, and it does not affect the rule's prior weight.
    """

    costs: str | None = None
    exponent: float = 1.0
    offsets: tuple[tuple[int, int], ...] = ()
    cost_count: Annotated[int, Meta(ge=0)] = 0
    columns: tuple[tuple[str, int], ...] = ()

    def validate_terms(self, outcomes: OutcomesRecord, cost_names: Collection[str]) -> None:
        if outcomes.kind != "classes":
            raise ValueError("A decision rule needs outcomes that are classes")
        if self.cost_count != len(cost_names) or self.costs not in (None, *cost_names):
            raise ValueError("The decision rule does not match the declared costs")
        indices = {index for _, index in self.columns}
        if len(indices & set(range(len(outcomes.get_labels())))) != len(self.columns):
            raise ValueError("Each column of the decision rule needs a class of its own")
