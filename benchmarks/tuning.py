"""The certified cost of tuning on the bound, against no tuning and tuning on a separate 30%.

python benchmarks/tuning.py DIRECTORY
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import riskcert as rc

MISS_COST = 10
SEPARATE_FRACTION = 0.3


def compute_bounds(labels, probabilities, costly_class):
    """The upper limits on the cost: untuned, tuned on the same rows, and on a separate part."""
    classes = list(probabilities.columns)
    costs = 1 - np.eye(len(classes))
    costs[classes.index(costly_class)] *= MISS_COST
    terms, split = {"labels": classes, "costs": costs}, int(SEPARATE_FRACTION * len(labels))
    separate = rc.tune_decision_rule(labels[:split], probabilities[:split], **terms)
    certificates = (
        rc.certify(labels, probabilities, **terms),
        rc.tune_decision_rule(labels, probabilities, **terms).certificate,
        rc.certify(labels[split:], separate.predict(probabilities[split:]), **terms),
    )
    return [certificate.risk().upper for certificate in certificates]


def print_row(name, frame, true, classes, costly_classes, row_count, seed_count):
    samples = (frame.sample(row_count, random_state=seed) for seed in range(seed_count))
    bounds = [
        compute_bounds(rows[true].to_numpy(), rows[classes], costly_class)
        for rows in samples
        for costly_class in costly_classes
    ]
    untuned, tuned, separate = np.exp(np.log(bounds).mean(0))
    costly = costly_classes[0] if len(costly_classes) == 1 else "each in turn"
    figures = untuned, tuned, separate, tuned / untuned, tuned / separate
    cells = [name, f"{row_count:,}", costly, *(f"{figure:.2f}" for figure in figures[3:])]
    cells[3:3] = (f"{figure:.3f}" for figure in figures[:3])
    print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="holds the two files of probabilities")
    directory = parser.parse_args().directory
    print(
        "| data | rows | costly class | untuned | tuned | separate 30% | tuned / untuned "
        "| tuned / separate |"
    )
    print("| --- " * 8 + "|")
    hpc, classes = pd.read_csv(directory / "hpc_cv.csv"), ["VF", "F", "M", "L"]
    for costly_class in classes:
        print_row("`hpc_cv`", hpc, "obs", classes, [costly_class], 2000, seed_count=5)
    cifar = pd.read_csv(directory / "cifar10_probabilities.csv.gz", dtype={"label": str})
    cifar = cifar.rename(columns=lambda name: name.removeprefix("p_"))
    classes = list(map(str, range(10)))
    for row_count in (2000, 10_000):
        print_row("CIFAR-10", cifar, "label", classes, classes, row_count, seed_count=1)


if __name__ == "__main__":
    main()
