"""Verifying a run, and formatting its row of results."""

import math
import statistics
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import riskcert
from benchmarks.records.images import Images
from riskcert.torch import Result

DELTA = 0.035
HEADER = (
    "| seed | predictor | certified | empirical | test | KL | held-out | seconds |\n"
    + "| --- " * 8
    + "|"
)


class Record(NamedTuple):
    """Error rates, or mean costs if the row declares costs."""

    certified: float
    empirical: float
    test: float
    kl: float
    held_out: float
    seconds: float


def verify_result(result: Result, test: Images, seconds: float) -> Record:
    """The figures of a result that passes `riskcert verify --model`."""
    with tempfile.TemporaryDirectory() as directory:
        certificate_path, model_path = Path(directory, "certificate"), Path(directory, "model")
        result.certificate.save(certificate_path)
        result.save(model_path)
        if failures := riskcert.verify(certificate_path, model=model_path).failures:
            raise SystemExit("\n".join(failures))
    declared = result.certificate.spec.costs
    costs = next(iter(declared.values()), 1 - np.eye(10))
    interval, held_out = (
        certificate.risk() if declared else certificate.error()
        for certificate in (result.certificate, result.prior_certificate)
    )
    test_risk = costs[test.y, result.predict(test.x, seed=0)].mean()
    return Record(interval.upper, interval.estimate, test_risk, result.kl, held_out.upper, seconds)


def format_row(name: object, kind: str, record: Record) -> str:
    def format_bound(bound: float) -> str:
        return f"{math.ceil(bound * 1e4) / 1e4:.4f}"

    cells = [
        str(name),
        kind,
        format_bound(record.certified),
        f"{record.empirical:.4f}",
        f"{record.test:.4f}",
        f"{record.kl:.0f}",
        format_bound(record.held_out),
        f"{record.seconds:.0f}",
    ]
    return f"| {' | '.join(cells)} |"


def compute_medians(records: list[Record]) -> Record:
    return Record(*map(statistics.median, zip(*records, strict=True)))
