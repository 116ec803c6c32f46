"""`verify --data`: the file's SHA-256, and then its evidence."""

from collections.abc import Iterator, Mapping

from riskcert.audit import table_model
from riskcert.audit.base import EvidenceChecker, Step, require
from riskcert.certificate import schema
from riskcert.errors import InputError
from riskcert.output import PathLike


def check_data(
    file: schema.CertificateFile,
    overall: EvidenceChecker,
    groups: Mapping[str, EvidenceChecker],
    data: PathLike,
    model: PathLike | None,
) -> Iterator[Step]:
    from riskcert.tables import compute_sha256

    provenance = file.provenance
    if provenance.data_sha256 is None and provenance.selection is None:
        raise InputError("This certificate was not made from a file, so there is no data to check.")
    if provenance.data_sha256 is not None:
        sha256 = compute_sha256(data)
        if sha256 is None:
            raise InputError(f"{data} is not a file. Give the one file that was certified.")
        require(sha256 == provenance.data_sha256, f"{data} does not match provenance.data_sha256.")
        yield f"{data} has the fingerprint that the certificate records.", []
    if table_model.is_table_model(file):
        yield from table_model.check_example_count(file, overall.m, data)
    if not overall.get_recount_obstacle(file, data, model):
        failures = overall.recount(file, groups, data, model)
        yield f"Counting {data} again gives the same counts.", failures
