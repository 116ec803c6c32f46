"""The guarantee and the assumptions that follow from a certificate's terms and source."""

from decimal import ROUND_FLOOR, Context, Decimal

from riskcert.assumptions import Assumption
from riskcert.certificate.schema.records import OutcomesRecord, SourceRecord
from riskcert.certificate.schema.verdict import Mode


def format_confidence(delta: float) -> str:
    """1 - delta as a percentage, never rounded up."""
    percent = Context(16, ROUND_FLOOR).subtract(100, Decimal(repr(delta)) * 100)
    return f"{percent.normalize():f}%"


def format_guarantee(delta: float, m: int, source: SourceRecord, mode: Mode = "certificate") -> str:
    if mode != "certificate":
        looks = ", at however many looks" * (mode == "sequential")
        return (
            f"A model that misses any requirement passes with probability at most {delta}{looks}. "
            f"The requirements are about new data from the same source as these {m:,} "
            f"{source.observations}."
        )
    return (
        f"With {format_confidence(delta)} confidence, every interval here holds, all at once, on "
        f"new data from the same source as these {m:,} {source.observations}."
    )


def list_assumptions(
    outcomes: OutcomesRecord,
    source: SourceRecord,
    *,
    candidate_count: int,
    by_class: bool,
    has_frequencies: bool,
    has_groups: bool,
    has_declarations: bool,
    has_equal_classes: bool,
    mode: Mode,
) -> list[Assumption]:
    """Everything that a certificate assumes, apart from what its provenance adds."""
    conditions = {
        Assumption("true-frequencies"): has_frequencies,
        Assumption("inferred-groups"): has_groups,
        Assumption("declared-in-advance"): has_declarations,
        Assumption("fixed-requirements"): mode != "certificate",
        Assumption("candidates", (candidate_count,)): candidate_count > 1,
    }
    return [
        *[Assumption("equal-class-counts")] * (has_equal_classes and not by_class),
        *source.list_assumptions(candidate_count),
        Assumption("one-growing-sample" if mode == "sequential" else "fixed-sample-size"),
        *[Assumption("whole-units")]
        * (mode == "sequential" and source.observations.endswith("units")),
        *outcomes.list_assumptions(by_class=by_class),
        *(assumption for assumption, applies in conditions.items() if applies),
    ]
