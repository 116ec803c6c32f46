"""`riskcert train` as a whole process, beside gradient boosting on half the rows plus `certify`."""

from collections.abc import Iterator

import pandas as pd
from sklearn.datasets import make_classification
from timing import RISKCERT, Row, time_processes

BASELINE = """
import sys, pandas, riskcert
from sklearn.ensemble import HistGradientBoostingClassifier
table = pandas.read_csv(sys.argv[1])
y, half = table.pop("y"), len(table) // 2
model = HistGradientBoostingClassifier().fit(table[:half], y[:half])
print(riskcert.certify(y[half:], model.predict(table[half:])))
"""


def time_training(row_count: int, class_count: int) -> Row:
    inputs, targets = make_classification(
        row_count, 20, n_informative=10, n_classes=class_count, random_state=0
    )
    path = "training.csv"
    pd.DataFrame(inputs.round(4)).add_prefix("x").assign(y=targets).to_csv(path, index=False)
    command = [*RISKCERT, "train", path, "--target", "y", "--out", "training-model"]
    actual, baseline = time_processes(command, ["-c", BASELINE, path], repeats=1)
    return Row(
        f"`train`, {row_count:,} rows, 20 columns, {class_count} classes",
        actual.seconds,
        "one untuned booster and `certify`",
        baseline.seconds,
        f"{actual.megabytes:,.0f} MB",
    )


def generate_rows() -> Iterator[Row]:
    yield time_training(5_000, 5)
    yield time_training(200_000, 2)
