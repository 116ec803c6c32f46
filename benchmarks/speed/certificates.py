"""Whole certificates, through the functions and the commands."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.stats import bootstrap
from sklearn.metrics import confusion_matrix, f1_score
from timing import RISKCERT, Row, time_best, time_command, time_processes, time_side_by_side

import riskcert as rc

_DELTAS = (0.05 - 1e-9 * step for step in itertools.count())


def simulate_predictions(n: int, n_classes: int, error: float = 0.1):
    rng = np.random.default_rng(n)
    true = rng.integers(n_classes, size=n)
    mistaken = (true + rng.geometric(0.2, n)) % n_classes
    return true, np.where(rng.random(n) < error, mistaken, true)


def build_full_certificate(true, predicted):
    """Every stated number. A new delta each time keeps the tuned constants out of any cache."""
    cert = rc.certify(true, predicted, delta=next(_DELTAS))
    cert.to_dict()
    return cert


def write_csv(path: str, true, predicted) -> None:
    np.savetxt(path, np.c_[true, predicted], "%d", ",", header="label,prediction", comments="")


def time_many_rows() -> Row:
    pair = simulate_predictions(10**7, 10)
    ours, theirs = time_side_by_side(
        lambda: build_full_certificate(*pair), lambda: confusion_matrix(*pair)
    )
    return Row("Certificate from 10⁷ integer labels", ours, "`confusion_matrix`", theirs)


def time_usual_size() -> Iterator[Row]:
    pair = simulate_predictions(10_000, 10)

    def macro_f1(true, predicted):
        return f1_score(true, predicted, average="macro")

    def resample():
        bootstrap(pair, macro_f1, paired=True, n_resamples=1000, method="percentile")

    ours, theirs = time_best(lambda: build_full_certificate(*pair), 20), time_best(resample, 2)
    yield Row("Certificate, 10,000 rows, 10 classes", ours, "`bootstrap` of macro-F1", theirs)

    write_csv("usual.csv", *pair)
    ours, theirs = time_processes(
        [*RISKCERT, "certify", "usual.csv"], ["-c", "import sklearn.metrics"]
    )
    job = "`riskcert certify` on that file"
    yield Row(job, ours.seconds, "`import sklearn.metrics`", theirs.seconds)
    gate = time_command("check", "usual.csv", "--require", "recall[*] >= 0.5")
    yield Row("`riskcert check` on it", gate.seconds)
    page = time_command("certify", "usual.csv", "--html", "usual.html", "--out", "usual.json")
    yield Row("Its HTML report", page.seconds)
    yield Row("`riskcert verify` on it", time_command("verify", "usual.json").seconds)


def time_many_classes() -> Iterator[Row]:
    pair = simulate_predictions(50_000, 1000, error=0.25)
    costs = np.random.default_rng(0).choice([1, 2, 5, 10], (1000, 1000)) * (1 - np.eye(1000))
    yield Row(
        "Certificate, 50,000 rows, 1,000 classes", time_best(lambda: build_full_certificate(*pair))
    )
    cert = build_full_certificate(*pair)
    yield Row("A new cost matrix for it", time_best(lambda: cert.risk(costs)))
    cert.save("large.json")
    page = time_command("query", "large.json", "--html", "large.html", repeats=1)
    yield Row("Its HTML report", page.seconds, note=_format_size("large.html"))
    checked = time_command("verify", "large.json", repeats=1)
    yield Row("`riskcert verify` on it", checked.seconds, note=_format_size("large.json"))


def _format_size(path: str) -> str:
    return f"a file of {Path(path).stat().st_size / 1e6:.1f} MB"


def generate_rows() -> Iterator[Row]:
    yield time_many_rows()
    yield from time_usual_size()
    yield from time_many_classes()
