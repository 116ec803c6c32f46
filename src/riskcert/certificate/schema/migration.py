"""Format 1 files. Format 2 extends the layout, so only the source and the wording differ."""

from msgspec.structs import replace

from riskcert.certificate.schema.counts import (
    ClassesRecord,
    FromPosterior,
    HeldOut,
    SingleDraw,
    Stratified,
)
from riskcert.certificate.schema.layout import CertificateFile

RESULTS_SINCE_FORMAT_2 = frozenset({"npv", "selection_rate"})

_HELD_OUT = "The examples played no part in training or tuning the model."
_PRIOR = "The prior was fixed without seeing these examples."


def migrate_format_1(file: CertificateFile) -> CertificateFile:
    """Format 1 recorded class-by-class sampling in the terms alone. `version` stays 1."""
    if file.verdict or not isinstance(file.source, HeldOut | SingleDraw | FromPosterior):
        raise ValueError("Format 1 has no such source or verdict")
    if file.terms.by_class and isinstance(file.source, HeldOut):
        return replace(file, source=Stratified(file.source.soft))
    return file


def list_format_1_assumptions(file: CertificateFile) -> list[str]:
    """The sentences that format 1 stored in place of keys. They must never be reworded."""
    terms, source = file.terms, file.source
    classes = terms.outcomes if isinstance(terms.outcomes, ClassesRecord) else None
    is_draw, is_posterior = isinstance(source, SingleDraw), isinstance(source, FromPosterior)
    subject = "Every number" if terms.by_class else "Every number but the error and accuracy"
    conditions = {
        "The examples are independent draws from the data that the model will meet.": (
            not terms.by_class
        ),
        "Each class's examples are independent draws from that class.": terms.by_class,
        "The class frequencies that were given are the real ones.": terms.frequencies is not None,
        _PRIOR if is_draw or is_posterior else _HELD_OUT: True,
        "The model draws fresh weights from its posterior for every prediction.": is_posterior,
        "Each candidate was drawn once from its posterior.": is_draw and terms.candidates > 1,
        "The model was drawn once from its posterior, not picked among several draws.": (
            is_draw and terms.candidates == 1
        ),
        "The numbers describe the probability that the model puts on each class, not its most "
        "likely class.": getattr(source, "soft", False),
        f"The labels were taken from the data. {subject} assumes no others exist.": (
            classes and classes.inferred
        ),
        "The groups were taken from the data. Gaps cover only the groups listed.": file.groups,
        "Declared costs, types and queries were fixed before seeing the results.": (
            terms.costs or terms.only or (classes is None or classes.names)
        ),
        f"At most {terms.candidates:,} models or settings, all fixed in advance, were tried on "
        "these examples.": terms.candidates > 1,
    }
    return [sentence for sentence, applies in conditions.items() if applies]
