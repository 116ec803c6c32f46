"""Times each job beside its baseline. Name some of PARTS as arguments to run only those."""

import compileall
import contextlib
import importlib
import sys
import tempfile
from pathlib import Path

from timing import Row

import riskcert

PARTS = sorted({path.stem for path in Path(__file__).parent.glob("*.py")} - {"__main__", "timing"})


def format_duration(seconds: float) -> str:
    unit, size = ("h", 3600) if seconds >= 3600 else ("s", 1) if seconds >= 1 else ("ms", 1e-3)
    return f"{float(f'{seconds / size:.3g}'):g} {unit}"


def format_row(row: Row) -> str:
    baseline = ratio = ""
    if row.baseline_seconds is not None:
        baseline = f"{row.baseline}: {format_duration(row.baseline_seconds)}"
        gain = row.baseline_seconds / row.seconds
        ratio = f"{float(f'{gain:.3g}'):,g}x faster" if gain > 1 else f"{1 / gain:.2f}x as long"
    return f"| {row.job} | {format_duration(row.seconds)} | {baseline} | {ratio} | {row.note} |"


compileall.compile_dir(riskcert.__path__[0], quiet=1)  # as pip does for an installed package
sys.path[0] = str(Path(__file__).resolve().parent)
print("| Job | Time | Baseline | Ratio | Notes |\n| --- | --- | --- | --- | --- |")
with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
    for part in sys.argv[1:] or PARTS:
        for row in importlib.import_module(part).generate_rows():
            print(format_row(row), flush=True)
