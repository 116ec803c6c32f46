"""Commands on many classes and many groups, each at a usual size and at ten times that."""

from collections.abc import Iterator

import numpy as np
from certificates import simulate_predictions, write_csv
from timing import Row, time_command


def time_many_classes() -> Iterator[Row]:
    for class_count in (500, 5000):
        write_csv("classes.csv", *simulate_predictions(100_000, class_count, error=0.25))
        size = f"{class_count:,} classes, 100,000 rows"
        for job, arguments in {
            f"`certify --out`, {size}": ("certify", "classes.csv", "--out", "classes.json"),
            "`verify` on it": ("verify", "classes.json"),
            "`query --html` on it": ("query", "classes.json", "--html", "classes.html"),
        }.items():
            usage = time_command(*arguments, repeats=2)
            yield Row(job, usage.seconds, note=f"{usage.megabytes:.0f} MB")


def time_many_groups() -> Iterator[Row]:
    for group_count in (100, 1000):
        row_count = 200 * group_count
        groups = np.random.default_rng(0).integers(group_count, size=row_count)
        columns = np.column_stack([*simulate_predictions(row_count, 100, error=0.2), groups])
        np.savetxt("groups.csv", columns, "%d", ",", header="label,prediction,site", comments="")
        size = f"100 classes x {group_count:,} groups"
        for job, arguments in {
            f"`certify --out`, {size}": (
                "certify",
                "groups.csv",
                "--by",
                "site",
                "--out",
                "g.json",
            ),
            "`verify` on it": ("verify", "g.json"),
        }.items():
            usage = time_command(*arguments, repeats=3)
            yield Row(job, usage.seconds, note=f"{usage.megabytes:.0f} MB")


def time_plans() -> Iterator[Row]:
    for class_count in (100, 1000):
        write_csv("pilot.csv", *simulate_predictions(100 * class_count, class_count, error=0.15))
        arguments = "plan", "--expect", "pilot.csv", "--require", "recall[*] >= 0.6"
        job = f"`plan --require 'recall[*] >= 0.6'`, {class_count:,} classes"
        yield Row(job, time_command(*arguments, repeats=3).seconds)


def generate_rows() -> Iterator[Row]:
    yield from time_many_classes()
    yield from time_many_groups()
    yield from time_plans()
