"""Finding and parsing certificate files."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec

from riskcert.certificate.schema.layout import VERSION, CertificateFile
from riskcert.certificate.schema.migration import migrate_format_1
from riskcert.errors import InputError, format_value
from riskcert.output import PathLike

FILE_NAME = "certificate.json"
MODEL_FILE_NAME = "model.safetensors"
MAX_BYTES = 256 * 2**20

_FORMAT = re.compile(rb'"format"\s*:\s*"riskcert (certificate|monitor)"')
# Tools that store JSON may reorder its keys, and so put a long field before the format.
_LONG_FIELD = re.compile(rb'"(results|groups|overall|terms)"\s*:\s*\{')

Layout = TypeVar("Layout")


class _Versioned(msgspec.Struct):
    version: int


def get_certificate_path(path: PathLike) -> Path:
    """The certificate file at `path`, which may be a model directory."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must name a saved certificate, not {format_value(path)}.")
    return Path(path, FILE_NAME) if Path(path).is_dir() else Path(path)


def is_certificate(path: PathLike) -> bool:
    """Whether `path` is meant as a certificate, complete or not, and not as a table."""
    return find_format(path) == "certificate"


def find_format(path: PathLike) -> str | None:
    """The word after "riskcert" in the file's format field, whatever else the file holds."""
    try:
        if not get_certificate_path(path).is_file():  # a pipe can be read only once
            return None
        with get_certificate_path(path).open("rb") as file:
            content = file.read(2**14)
            if not _FORMAT.search(content) and _LONG_FIELD.search(content):
                content += file.read(MAX_BYTES)
    except OSError:
        return None
    return match[1].decode() if (match := _FORMAT.search(content)) else None


def read_file(path: PathLike) -> CertificateFile:
    """Parse and migrate a certificate file, or say why it cannot be one."""
    with translate_decoding_errors(path, "certificate"):
        file = read_versioned(get_certificate_path(path), CertificateFile, VERSION)
        return migrate_format_1(file) if file.version == 1 else file


@contextmanager
def translate_decoding_errors(path: PathLike, noun: str, remedy: str = "") -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a whole riskcert {noun}: {error}.{remedy}") from error


def read_versioned(path: Path, layout: type[Layout], max_version: int) -> Layout:
    with path.open("rb") as stream:
        content = stream.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES >> 20} MiB, too large for a riskcert file.")
    return decode_versioned(content.decode("utf-8-sig"), layout, max_version, path)


def decode_versioned(
    text: str | bytes, layout: type[Layout], max_version: int, path: PathLike
) -> Layout:
    """The version is read first, so that a later layout is not mistaken for corruption."""
    version = msgspec.json.decode(text, type=_Versioned).version
    if version > max_version:
        raise InputError(
            f"{path} has format version {version}, and this riskcert reads up to {max_version}. "
            "Upgrade riskcert."
        )
    return msgspec.json.decode(text, type=layout)
