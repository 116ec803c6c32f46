"""The records of a certificate file. They hold no arithmetic, so the checker may import them."""

from typing import Any

import msgspec

from riskcert.certificate.schema.counts import FromPosterior, HeldOut, SingleDraw, Stratified
from riskcert.certificate.schema.kinds import ClaimRecord, Source
from riskcert.certificate.schema.layout import CertificateFile, GroupRecord, TermsRecord
from riskcert.certificate.schema.reading import (
    FILE_NAME,
    decode_versioned,
    get_certificate_path,
    is_certificate,
    read_file,
)
from riskcert.certificate.schema.records import Numbers, Provenance, Record

__all__ = [
    "FILE_NAME",
    "CertificateFile",
    "ClaimRecord",
    "FromPosterior",
    "GroupRecord",
    "HeldOut",
    "Numbers",
    "Provenance",
    "Record",
    "SingleDraw",
    "Source",
    "Stratified",
    "TermsRecord",
    "decode_versioned",
    "get_certificate_path",
    "is_certificate",
    "json_schema",
    "read_file",
]


class IntervalRecord(Record, frozen=True):
    """An interval. An end is null if it is unbounded, and the estimate if there is none."""

    lower: float | None
    estimate: float | None
    upper: float | None


def json_schema() -> dict[str, Any]:
    """The JSON Schema of the file, as published in docs/certificate.schema.json."""
    (file, interval), definitions = msgspec.json.schema_components(
        [CertificateFile, IntervalRecord]
    )
    result = {"$ref": "#/$defs/Result"}
    definitions["Result"] = {
        "description": "A metric's interval, its intervals by name, or null if it is not answered.",
        "anyOf": [interval, {"type": "null"}, {"type": "object", "additionalProperties": result}],
    }
    group = {"properties": {"m": {"type": "integer"}}, "additionalProperties": result}
    definitions["CertificateFile"]["properties"]["results"] = {
        "type": "object",
        "required": ["kind", "delta", "labels", "m"],
        "properties": {
            "kind": {"type": "string"},
            "delta": {"type": "number"},
            "labels": {"type": "array"},
            "m": {"type": "integer"},
            "groups": {"type": "object", "additionalProperties": group},
        },
        "additionalProperties": result,
    }
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **file, "$defs": definitions}
