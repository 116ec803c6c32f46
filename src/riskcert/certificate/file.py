"""Statements to and from the records of a file. Decoding computes every number again."""

import hashlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from riskcert.certificate.results import build_results
from riskcert.certificate.schema import CertificateFile, GroupRecord, Source, reading
from riskcert.certificate.schema.layout import VERSION
from riskcert.certificate.schema.verdict import Mode
from riskcert.certificate.schema.wording import format_guarantee
from riskcert.certificate.statement import Statement
from riskcert.errors import InputError
from riskcert.evidence.registry import apply_sampling_design, get_analyzer_type
from riskcert.evidence.spec import CertificateSpec
from riskcert.output import PathLike

_MAX_INDENTED_BYTES = 2**16

S = TypeVar("S", bound=Statement)


def encode_statement(statement: Statement) -> CertificateFile:
    records = (part.analyzer.encode() for part in _list_parts(statement))
    return _build_file(statement, "certificate", records, build_results(statement))


def encode_evidence(statement: Statement, mode: Mode) -> CertificateFile:
    """The terms and the evidence alone, for a verdict that makes claims of its own."""
    records = (
        GroupRecord(**part.analyzer.encode_evidence(), claims={}, witnesses={})
        for part in _list_parts(statement)
    )
    return _build_file(statement, mode, records, {})


def _list_parts(statement: Statement) -> list[Statement]:
    return [statement, *statement.groups.values()]


def _build_file(
    statement: Statement, mode: Mode, records: Iterable[GroupRecord], results: dict[str, Any]
) -> CertificateFile:
    (overall, *groups), source = records, statement.evidence.source
    return CertificateFile(
        format="riskcert certificate",
        version=VERSION,
        guarantee=format_guarantee(statement.delta, statement.m, source, mode),
        assumptions=statement.list_assumptions(mode),
        terms=statement.spec.encode(),
        source=source,
        provenance=statement.provenance,
        overall=overall,
        groups=dict(zip(statement.groups, groups, strict=True)),
        results=results,
    )


def serialize_file(file: CertificateFile) -> bytes:
    content = msgspec.json.encode(file)
    if len(content) >= reading.MAX_BYTES:
        raise InputError("The certificate is too large to save. Use fewer groups or classes.")
    if len(content) < _MAX_INDENTED_BYTES:
        content = msgspec.json.format(content, indent=1)
    return content + b"\n"


def load_statement(path: PathLike, get_type: Callable[[Source, str], type[S]]) -> S:
    """`get_type` gives the class for a source and a kind of outcome."""
    file = reading.read_file(path)
    if file.verdict is not None and file.verdict.mode != "certificate":
        raise InputError(
            f"{path} is a gate's verdict, which states its own requirements and nothing else. Show "
            "it with `riskcert query` or riskcert.load_verdict."
        )
    if Path(path).is_dir() and file.provenance.model_sha256:
        _validate_model(Path(path, reading.MODEL_FILE_NAME), file.provenance.model_sha256)
    try:
        return decode_statement(file, get_type(file.source, file.terms.outcomes.kind))
    except InputError as error:
        raise InputError(f"{path} is not a valid certificate. {error}") from error


def _validate_model(path: Path, expected_sha256: str) -> None:
    """A directory's certificate speaks only of the weights that it was made for."""
    try:
        with path.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if sha256 != expected_sha256:
        raise InputError(
            f"{path} is not the model that the certificate beside it is about. Restore the "
            "directory, or train again."
        )


def decode_statement(file: CertificateFile, statement_type: type[S]) -> S:
    """Only the terms and the evidence are read. The shares of delta follow from the terms."""
    analyzer_type = get_analyzer_type(file.source)
    spec = CertificateSpec.decode(file.terms, analyzer_type.decode_space(file.terms.outcomes))
    if apply_sampling_design(spec, file.source) != file.source:
        raise InputError("Its source does not match terms.by_class.")
    group_spec = spec.restrict_to_group()
    groups = {
        name: analyzer_type.decode_evidence(group_spec, file.source, record)
        for name, record in file.groups.items()
    }
    evidence = analyzer_type.decode_evidence(spec, file.source, file.overall)
    return statement_type.from_evidence(spec, evidence, file.provenance, groups)
