"""Writing files so that a failed or interrupted run leaves existing output as it was."""

import os
import secrets
from pathlib import Path

from riskcert.errors import InputError

PathLike = str | os.PathLike[str]


def write_atomically(path: PathLike, content: bytes) -> None:
    """Replace the file at `path` with `content`, atomically."""
    target = Path(path).resolve()
    temporary_path = target.with_name(f".riskcert-{secrets.token_hex(6)}.tmp")
    try:
        with temporary_path.open("xb") as file:
            if target.is_file():
                temporary_path.chmod(target.stat().st_mode)
            elif target.exists():
                raise InputError(f"Cannot write {path}: it is not a file. Give a file name.")
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        if temporary_path.exists():
            temporary_path.unlink()
