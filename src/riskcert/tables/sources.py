"""One input file, decompressed into a temporary workspace if necessary, and its format."""

import codecs
import gzip
import re
import shutil
import tempfile
import weakref
import zipfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Literal

from riskcert.errors import InputError, format_values
from riskcert.output import PathLike

MAX_UNPACKED_BYTES = 20 * 2**30

_ZIP_SIGNATURE = b"PK\x03\x04"
_JSON_START = re.compile(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*["}]')
_WORKBOOK_MEMBERS = {"[Content_Types].xml", "xl/workbook.xml", "content.xml"}
_UNSUPPORTED_SIGNATURES = {
    b"ARROW1": "an Arrow file",
    b"%PDF-": "a PDF document",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ": "compressed with xz",
}

Format = Literal["text", "workbook", "parquet", "json", "numpy"]


class TemporaryWorkspace:
    """A temporary directory, removed when it is closed or collected, or when Python exits."""

    def __init__(self) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="riskcert-"))
        self.close = weakref.finalize(self, shutil.rmtree, self.directory, ignore_errors=True)
        self._path_count = 0

    def create_path(self) -> Path:
        self._path_count += 1
        return self.directory / str(self._path_count)

    def copy_stream(self, stream: IO[bytes] | gzip.GzipFile, path: Path | None = None) -> Path:
        """Appends `stream` to `path`, by default a new file, and returns that path."""
        path = path or self.create_path()
        with path.open("ab") as file:
            while block := stream.read(1 << 20):
                file.write(block)
                if file.tell() > MAX_UNPACKED_BYTES:
                    raise InputError(
                        f"The input exceeds {MAX_UNPACKED_BYTES >> 30} GiB. "
                        "Save it as an uncompressed file first."
                    )
        return path


@dataclass(frozen=True)
class Source:
    """One uncompressed file that can be read more than once."""

    name: str
    """The file's name in messages."""
    path: Path
    format: Format
    partition: dict[str, str]
    """The columns that directories named `column=value` add."""


def build_read_error(name: PathLike, error: Exception) -> InputError:
    reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
    return InputError(f"Cannot read {name}: {reason.rstrip('. ')[:300]}.")


def open_source(
    name: str, path: Path, partition: dict[str, str], workspace: TemporaryWorkspace
) -> Source:
    # DuckDB can neither reread a pipe nor name a file whose path is not valid UTF-8.
    if not path.is_file() or re.search("[\ud800-\udfff]", str(path.resolve())):
        with path.open("rb") as stream:
            path = workspace.copy_stream(stream)
    if _read_start(path).startswith(b"\x1f\x8b"):
        # Decompressed here, where a truncated archive is an error and not a shorter table.
        with gzip.open(path) as compressed:
            path = workspace.copy_stream(compressed)
    file_format = _detect_format(name, _read_start(path))
    if _read_start(path).startswith(_ZIP_SIGNATURE):
        path, file_format = _open_archive(name, path, workspace)
    if file_format == "json" and _read_start(path).startswith(codecs.BOM_UTF8):
        with path.open("rb") as file:  # DuckDB's JSON reader rejects a byte order mark.
            file.seek(len(codecs.BOM_UTF8))
            path = workspace.copy_stream(file)
    return Source(name, path.resolve(), file_format, partition)


def _open_archive(name: str, path: Path, workspace: TemporaryWorkspace) -> tuple[Path, Format]:
    """A workbook or .npz file as it is, an Inspect log's samples, or a zip file's one member."""
    with zipfile.ZipFile(path) as archive:
        members = [
            member
            for member in archive.namelist()
            if not member.endswith("/") and not PurePosixPath(member).name.startswith(".")
        ]
        if _WORKBOOK_MEMBERS.intersection(members):
            return path, "workbook"
        if members and all(member.endswith(".npy") for member in members):
            return path, "numpy"
        samples = {member for member in members if re.fullmatch(r"samples/.*\.json", member)}
        is_inspect_log = bool(samples) and "header.json" in members
        if not is_inspect_log and len(members) != 1:
            raise InputError(
                f"{name} is a zip archive of {len(members):,} files: {format_values(members)}. "
                "Extract it, and give the file or directory that holds the examples."
            )
        extracted = workspace.create_path()
        for member in sorted(samples) if is_inspect_log else members:
            with archive.open(member) as stream:
                workspace.copy_stream(stream, extracted)
    return extracted, _detect_format(f"{name}/{members[0]}", _read_start(extracted))


def _read_start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(256)


def _detect_format(name: str, start: bytes) -> Format:
    for signature, description in _UNSUPPORTED_SIGNATURES.items():
        if start.startswith(signature):
            raise InputError(f"{name} is {description}. Save it as CSV, Parquet, JSON or xlsx.")
    if start.startswith(b"PAR1\x15"):
        return "parquet"
    if start.startswith(b"\x93NUMPY"):
        return "numpy"
    if start.startswith((_ZIP_SIGNATURE, b"\xd0\xcf\x11\xe0")):
        return "workbook"
    has_json_suffix = name.lower().endswith((".jsonl", ".ndjson"))
    return "json" if has_json_suffix or _JSON_START.match(start) else "text"
