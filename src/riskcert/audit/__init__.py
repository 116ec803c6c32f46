"""The independent check of a certificate file. It shares no arithmetic with the rest of riskcert.

Read `checker` first. Each module of `kinds` checks the claims of one kind of evidence and derives
its results. `data` and `model` go back to the files behind the evidence.
"""

from dataclasses import dataclass

from riskcert.errors import InputError
from riskcert.output import PathLike


@dataclass(frozen=True)
class Verification:
    """True if nothing failed. `checked` is what passed, and `unchecked` what is taken on trust."""

    failures: tuple[str, ...]
    checked: tuple[str, ...]
    unchecked: tuple[str, ...]

    def __bool__(self) -> bool:
        return not self.failures


def verify(
    path: PathLike, *, data: PathLike | None = None, model: PathLike | None = None
) -> Verification:
    """Derive every number in a saved certificate again, in rigorous ball arithmetic.

    Args:
        path: A certificate, a verdict, a monitor's state, or a model directory, whose model is
            then checked too.
        data: The file that was certified, to compare its hash and count it again.
        model: The model's directory or file, to compare its hash and recompute its divergence.

    Raises:
        InputError: If a file cannot be read, or is not what it should be.
    """
    from riskcert.audit.checker import check_file
    from riskcert.audit.monitor import check_monitor_file
    from riskcert.certificate.schema.monitor import is_monitor_file

    if is_monitor_file(path):
        if data or model:
            raise InputError("A monitor's state is verified alone, without data or a model.")
        return Verification(*check_monitor_file(path))
    return Verification(*check_file(path, data, model))
