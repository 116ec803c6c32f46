"""`riskcert demo`."""

import csv
import tempfile
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import typer

from riskcert.api.certificates import Certificate
from riskcert.api.certifying import certify
from riskcert.api.tuning import tune_decision_rule
from riskcert.cli.common import Delta, Json, print_json, print_message
from riskcert.cli.train import Seed, format_training_summary
from riskcert.metrics.base import serialize_interval
from riskcert.numerics.interval import Interval
from riskcert.numerics.rounding import format_upper
from riskcert.output import write_atomically

_DATA_FILE = "breast_cancer.csv"
_LABELS = ("benign", "malignant")
_DECLARED_MISS_COST, _LATER_MISS_COSTS = 5, (2, 20)
_TUNED_MISS_COST, _RETUNED_MISS_COST = 20, 2
_MODEL_FRACTION = 0.2


class _TuningResult(NamedTuple):
    """The cost before and after tuning for one cost of a missed cancer."""

    miss_cost: int
    before: Interval
    after: Interval

    def serialize(self) -> dict[str, Any]:
        intervals = {name: serialize_interval(getattr(self, name)) for name in ("before", "after")}
        return {"miss_cost": self.miss_cost, **intervals}


def demo(
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the model and its data here.")
    ] = None,
    seed: Seed = 0,
    delta: Delta = 0.05,
    as_json: Json = False,
) -> None:
    """Certify a breast cancer classifier, then train a decision rule on the bound."""
    from riskcert.tabular import directory, train_file
    from riskcert.tabular.extras import require_extra

    require_extra("tables", "`riskcert demo`")
    from sklearn.datasets import load_breast_cancer

    print_message("Training on the Wisconsin breast cancer data. This takes a few seconds.\n")
    if out is not None:
        directory.check_writable(out)
    dataset = load_breast_cancer()
    features, diagnoses = dataset.data, dataset.target_names[dataset.target]
    with tempfile.TemporaryDirectory() as temporary_directory:
        path = Path(temporary_directory, _DATA_FILE)
        with path.open("w", newline="") as file:
            rows = ([*row, label] for row, label in zip(features.tolist(), diagnoses, strict=True))
            csv.writer(file).writerows([[*dataset.feature_names, "diagnosis"], *rows])
        costs = _build_named_costs(_DECLARED_MISS_COST)
        model = train_file(path, "diagnosis", labels=_LABELS, costs=costs, seed=seed, delta=delta)
        if out is not None:
            model.save(out)
            write_atomically(out / _DATA_FILE, path.read_bytes())
    certificate, tuning_results = model.certificate, _tune_rule(features, diagnoses, seed, delta)
    if as_json:
        risks = certificate.to_dict(_build_named_costs(_DECLARED_MISS_COST, *_LATER_MISS_COSTS))
        tuning = [result.serialize() for result in tuning_results]
        print_json(certificate.to_dict() | {"risks": risks["risks"], "tuning": tuning})
    else:
        _print_results(certificate, tuning_results, len(diagnoses))
    print_message(f"{f'Wrote {out}. ' if out else ''}{format_training_summary(model)}")


def _tune_rule(features: Any, diagnoses: Any, seed: int, delta: float) -> list[_TuningResult]:
    """Fits a default logistic regression on some rows, and tunes its decision rule on the rest."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    order = np.random.default_rng(seed).permutation(len(diagnoses))
    model_rows, test_rows = np.split(order, [int(_MODEL_FRACTION * len(order))])
    model = make_pipeline(StandardScaler(), LogisticRegression())
    model.fit(features[model_rows], diagnoses[model_rows])
    test = diagnoses[test_rows], model.predict_proba(features[test_rows])
    costs, later_costs = map(_build_costs, (_TUNED_MISS_COST, _RETUNED_MISS_COST))
    terms: dict[str, Any] = {"labels": _LABELS, "costs": costs, "only": ["risk", "later_costs"]}
    untuned = certify(*test, **terms, delta=delta)
    tuned = tune_decision_rule(*test, **terms, delta=delta)
    later_risks = (x.certificate.risk(later_costs) for x in (tuned, tuned.retune_rule(later_costs)))
    return [
        _TuningResult(_TUNED_MISS_COST, untuned.risk(), tuned.certificate.risk()),
        _TuningResult(_RETUNED_MISS_COST, *later_risks),
    ]


def _build_costs(miss_cost: int) -> dict[tuple[str, str], int]:
    return {("malignant", "benign"): miss_cost, ("benign", "malignant"): 1}


def _build_named_costs(*miss_costs: int) -> dict[str, dict[tuple[str, str], int]]:
    return {f"miss costs {miss_cost}": _build_costs(miss_cost) for miss_cost in miss_costs}


def _print_results(
    certificate: Certificate, tuning_results: list[_TuningResult], row_count: int
) -> None:
    from riskcert.report.terminal import create_console, print_report, print_risks

    console = create_console()

    def print_text(text: str, style: str = "", end: str = "\n\n") -> None:
        console.print(text, style=style, end=end, width=min(console.width, 100))

    print_text("1. Train a model and certify it: riskcert train", "bold")
    print_text(
        f"A model learns to tell malignant breast tumours from benign ones. A missed cancer costs "
        f"{_DECLARED_MISS_COST} and a false alarm 1. Of {row_count} biopsies, a random "
        f"{row_count - certificate.m} train it, and the other {certificate.m} give this guarantee."
    )
    print_report(certificate)
    print_text("\nThe same certificate prices any other costs, at the same confidence:", end="\n")
    print_risks(certificate, _build_named_costs(*sorted([_DECLARED_MISS_COST, *_LATER_MISS_COSTS])))

    model_row_count = int(_MODEL_FRACTION * row_count)
    print_text("\n2. Train on the bound, for any existing model: riskcert tune", "bold")
    print_text(
        f"Now take a plain logistic regression, fitted on {model_row_count} biopsies. Its decision "
        f"rule is tuned on the other {row_count - model_row_count}, and certified on those same "
        "rows. The certified cost per biopsy is at most:"
    )
    steps = (
        ("A missed cancer costs", "predicting the more probable class", "after tuning"),
        ("Later, that cost changes to", "with the rule above", "after retuning, under its delta"),
    )
    for (heading, *captions), (miss_cost, *intervals) in zip(steps, tuning_results, strict=True):
        print_text(f"  {heading} {miss_cost}:", end="\n")
        for caption, interval in zip(captions, intervals, strict=True):
            print_text(f"    {format_upper(interval.upper):<8}{caption}", end="\n")
    print_text(
        "\nThis is an illustration: its costs, and the defaults of riskcert train, were chosen "
        "after trials on these data.",
        "dim",
    )
    print_text("Next, try your own table: riskcert train DATA --target COLUMN", end="\n")
