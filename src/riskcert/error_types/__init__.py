"""What can happen to one example: a pair of labels, a band of error, or a type of the user's own.

A space lists the outcomes that are counted, and turns a user's costs into one loss per outcome.
"""

from collections.abc import Iterable
from typing import Any

from riskcert.certificate.schema.counts import BandsRecord, ClassesRecord, TypesRecord
from riskcert.certificate.schema.kinds import Outcomes
from riskcert.error_types.bands import Bands
from riskcert.error_types.classes import Classes
from riskcert.error_types.custom import Types
from riskcert.error_types.labels import Label
from riskcert.error_types.space import OutcomeSpace
from riskcert.errors import InputError

__all__ = ["Bands", "Classes", "OutcomeSpace", "Types", "build_space", "decode_space"]


def build_space(
    types: Any, labels: Iterable[Label] = (), *, inferred: bool = False
) -> Classes | Bands | Types:
    """The space that a `types=` argument asks for. `Bands` and `Types` need no labels."""
    if isinstance(types, Bands | Types):
        return types
    return Classes.from_types(tuple(labels), types, inferred=inferred)


def decode_space(record: Outcomes) -> Classes | Bands | Types:
    if isinstance(record, ClassesRecord):
        return Classes.decode(record)
    if isinstance(record, BandsRecord):
        return Bands(record.edges, record.measure)
    if isinstance(record, TypesRecord):
        return Types(record.names)
    raise InputError("Its source needs outcomes that are classes, bands or types.")
