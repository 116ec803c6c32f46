"""Margin certificates on MNIST, beside the error on its test set.

python benchmarks/margin_mnist.py DIRECTORY
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

import riskcert as rc
from riskcert.numerics.rounding import format_upper

NORM = 28  # 784 pixels in [0, 1]
CASES = [
    ((0, 1), LogisticRegression(C=0.1, max_iter=1000)),
    ((3, 8), LogisticRegression(C=0.1, max_iter=1000)),
    ((4, 9), LogisticRegression(C=0.1, max_iter=1000)),
    (range(10), LogisticRegression(C=0.1, max_iter=1000)),
    ((3, 8), MLPClassifier([32], alpha=0.1, random_state=0)),
]


def read_mnist(directory, split, digits):
    def read_idx(name, header_size):
        content = gzip.decompress((directory / f"{split}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header_size)

    labels = read_idx("labels-idx1", 8)
    is_selected = np.isin(labels, digits)
    return read_idx("images-idx3", 16).reshape(-1, 784)[is_selected] / 255, labels[is_selected]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="holds MNIST's four .gz files")
    directory = parser.parse_args().directory
    print("| model | digits | m | test error | certified error | KL | vacuous because of |")
    print("| --- " * 7 + "|")
    for digits, model in CASES:
        X, y = read_mnist(directory, "train", digits)
        certificate = rc.bounds.margin(model.fit(X, y), X, y, norm=NORM)
        cells = [
            type(model).__name__,
            ", ".join(map(str, digits)) if len(digits) < 10 else "all",
            f"{certificate.m:,}",
            f"{1 - model.score(*read_mnist(directory, 't10k', digits)):.4f}",
            format_upper(certificate.error),
            "" if certificate.vacuous else format_upper(certificate.kl),
            certificate.cause or "",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
