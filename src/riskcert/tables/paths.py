"""Resolving a path, directory or glob pattern to input files."""

import glob
import hashlib
import os
import re
import sys
import zipfile
import zlib
from pathlib import Path
from urllib.parse import unquote

from riskcert.certificate.schema import is_certificate
from riskcert.errors import InputError, format_value
from riskcert.output import PathLike
from riskcert.tables.sources import Source, TemporaryWorkspace, build_read_error, open_source

MAX_FILES = 10_000

_TABLE_NAME = re.compile(
    r"[^.]*|.*\.(csv|tsv|tab|txt|parquet|pq|jsonl?|ndjson|eval|xlsx|np[yz])(\.gz|\.zip)?", re.I
)
_MARKER_NAME = re.compile(
    r"(\.|~\$|_SUCCESS|_temporary).*|_(common_)?metadata|_(started|committed)_\d+", re.S
)
# zipfile raises RuntimeError for an encrypted member or an unknown compression method.
_READ_ERRORS = (OSError, EOFError, RuntimeError, zlib.error, zipfile.BadZipFile)


def compute_sha256(path: PathLike) -> str | None:
    """The SHA-256 of a single local file. None for a pipe, a glob pattern or a directory."""
    try:
        if os.fspath(path) == "-" or not Path(path).is_file():
            return None
        with Path(path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise build_read_error(path, error) from error


def list_input_files(path: PathLike) -> list[Path]:
    """The files that `path` stands for, sorted by name. There are none for standard input."""
    try:
        return [] if os.fspath(path) == "-" else _match_files(os.fspath(path))[1]
    except _READ_ERRORS as error:
        raise build_read_error(path, error) from error


def find_sources(path: PathLike, workspace: TemporaryWorkspace) -> list[Source]:
    """The files that `path` stands for, sorted by name and ready to read."""
    pattern = os.fspath(path)
    try:
        if pattern == "-":
            copy = workspace.copy_stream(sys.stdin.buffer)
            return [open_source("standard input", copy, {}, workspace)]
        root, files = _match_files(pattern)
        if len(files) > MAX_FILES:
            raise InputError(f"{pattern} has {len(files):,} files; the limit is {MAX_FILES:,}.")
        sources = [
            open_source(str(file), file, _parse_partition(root, file), workspace) for file in files
        ]
    except _READ_ERRORS as error:
        raise build_read_error(pattern, error) from error
    if len({source.format for source in sources}) > 1:
        raise InputError(f"{pattern} has files in several formats. Use a pattern such as '*.csv'.")
    return sources


def check_distinct_files(sources: list[Source]) -> None:
    """Refuses a file that is listed under two names, because its rows would count twice."""
    names: dict[Path, str] = {}
    for source in sources:
        if (other := names.setdefault(source.path, source.name)) != source.name:
            raise InputError(
                f"{other} and {source.name} are the same file, through a symbolic link, so its "
                "rows would count twice. Use a pattern that matches only one of them."
            )


def _match_files(pattern: str) -> tuple[Path, list[Path]]:
    """The longest prefix of `pattern` that has no wildcard, and the matching files."""
    if re.match(r"\w{2,}://", pattern):
        raise InputError(f"{format_value(pattern)} is a URL. Download the file and give its path.")
    if not pattern or "\0" in pattern:
        raise InputError(
            f"{format_value(pattern)} is not a file name. Give a path, or - for stdin."
        )
    root = Path(pattern)
    if root.is_dir():
        files = _list_directory(root)
    elif root.exists() or root.is_symlink():
        return root, [root]
    else:
        matches = [Path(match) for match in glob.glob(pattern, recursive=True)]  # noqa: PTH207
        nested = (_list_directory(match) if match.is_dir() else [match] for match in matches)
        files = sorted({file for group in nested for file in group if not _is_ignored(file)})
        while glob.escape(str(root)) != str(root):
            root = root.parent
    if not files:
        raise InputError(f"There is no file at {pattern}. Check the path.")
    return root, files


def _is_ignored(path: Path) -> bool:
    """True for hidden files, Spark's markers, Excel's lock files, reports and certificates."""
    if _MARKER_NAME.fullmatch(path.name):
        return True
    return path.is_file() and (path.suffix.lower() in (".html", ".htm") or is_certificate(path))


def _list_directory(directory: Path, ancestors: tuple[Path, ...] = ()) -> list[Path]:
    if directory.resolve() in ancestors:
        raise InputError(f"{directory} is a symbolic link loop. Remove it, or use a pattern.")
    files = []
    for entry in sorted(directory.iterdir()):
        if _is_ignored(entry):
            continue
        if entry.is_dir():
            files += _list_directory(entry, (*ancestors, directory.resolve()))
        elif _TABLE_NAME.fullmatch(entry.name):
            files.append(entry)
        else:
            raise InputError(
                f"{entry} may not be a table. Use a pattern such as '{directory}/*.csv'."
            )
    return files


def _parse_partition(root: Path, file: Path) -> dict[str, str]:
    """The Hive partition values in the directories between `root` and `file`."""
    pairs = (name.partition("=") for name in file.parent.parts[len(root.parts) :] if "=" in name)
    missing = "__HIVE_DEFAULT_PARTITION__"
    return {unquote(key): "" if value == missing else unquote(value) for key, _, value in pairs}
