"""Clocks for functions and for whole processes."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

RISKCERT = "-m", "riskcert"


class Row(NamedTuple):
    job: str
    seconds: float
    baseline: str = ""
    baseline_seconds: float | None = None
    note: str = ""


class Usage(NamedTuple):
    seconds: float
    megabytes: float


def time_best(job: Callable[[], object], repeats: int = 5) -> float:
    """The shortest of a few runs: noise only ever adds time."""
    return time_side_by_side(job, repeats=repeats)[0]


def time_side_by_side(*jobs: Callable[[], object], repeats: int = 5, calls: int = 1) -> list[float]:
    """Each job's shortest time. They take turns of a few calls, so a slow spell hits them alike."""
    times = [[min(_time_once(job) for _ in range(calls)) for job in jobs] for _ in range(repeats)]
    return [min(column) for column in zip(*times, strict=True)]


def time_processes(*commands: Sequence[object], repeats: int = 7) -> list[Usage]:
    """The shortest time and the peak memory of each `python COMMAND`. They too take turns."""
    usages = [[_run_process(command) for command in commands] for _ in range(repeats)]
    return [min(column) for column in zip(*usages, strict=True)]


def time_command(*arguments: object, repeats: int = 3) -> Usage:
    return time_processes([*RISKCERT, *arguments], repeats=repeats)[0]


def _time_once(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def _run_process(arguments: Sequence[object]) -> Usage:
    command = [sys.executable, *map(str, arguments)]
    # A child's peak memory starts from its parent's, so a small process in between measures it.
    report = subprocess.check_output([sys.executable, Path(__file__), *command], text=True)
    return Usage(*map(float, report.split()))


if __name__ == "__main__":
    start = time.perf_counter()
    child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    print(time.perf_counter() - start, usage.ru_maxrss / 1024)
    sys.exit(os.waitstatus_to_exitcode(status))
