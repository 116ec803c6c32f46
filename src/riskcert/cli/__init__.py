"""The `riskcert` command. Exit status: 0 done, 1 not certified or not verified, 2 an error.

This module imports only the standard library, so that signals are handled from the start.
"""

import atexit
import gc
import io
import os
import signal
import sys
from typing import NoReturn

from riskcert.errors import InputError, NumericalError, escape_control_characters

ERROR_STATUS = 2
_TERMINATION_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")


def main(arguments: list[str] | None = None) -> None:
    """Run one command and exit. Without `arguments`, it is this process's command line."""
    received_signals = _set_up_process() if arguments is None else []
    try:
        from riskcert.cli.application import run_application

        run_application(sys.argv[1:] if arguments is None else arguments)
    except Exception as error:
        if not received_signals:
            _exit_with_error(error)
    finally:
        # DuckDB and extension modules turn an interruption into exceptions of their own.
        if received_signals:
            sys.exit(128 + received_signals[0])


def _set_up_process() -> list[int]:
    """Configure the interpreter, and return the list that collects termination signals."""
    received_signals: list[int] = []

    def handle_signal(number: int, _: object) -> None:
        received_signals.append(number)
        database = sys.modules.get("riskcert.tables.database")
        if interrupt_queries := getattr(database, "interrupt_queries", None):
            interrupt_queries()
        raise SystemExit(128 + number)  # Unwinding removes the temporary files.

    for name in _TERMINATION_SIGNALS:
        number = getattr(signal, name, None)
        if number is not None and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handle_signal)
    # Neither a closed pipe nor a label that the terminal lacks may look like a failed gate.
    if hasattr(signal, "SIGPIPE"):
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Garbage collection over imported modules would take a fifth of a short run.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    return received_signals


def _exit_with_error(error: Exception) -> NoReturn:
    if os.environ.get("RISKCERT_TRACEBACK"):
        sys.excepthook(type(error), error, error.__traceback__)
    if isinstance(error, InputError | NumericalError | OSError):
        message = str(error)
    elif isinstance(error, MemoryError):
        message = "Out of memory."
    else:
        reason = str(error).partition("\n")[0][:300].rstrip(". ")
        message = (
            f"Unexpected {type(error).__name__}: {reason}. Set RISKCERT_TRACEBACK=1 for details."
        )
    lines = map(escape_control_characters, f"Error: {message}".split("\n"))
    print(*lines, sep="\n", file=sys.stderr)
    sys.exit(ERROR_STATUS)
