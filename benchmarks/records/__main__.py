"""Run one row of docs/records.md, from the repository's root.

python -m benchmarks.records ROW DATA_DIRECTORY
"""

import argparse
import time
from pathlib import Path

import torch

from benchmarks.records import images, report
from benchmarks.records.rows import ROWS


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("row", choices=ROWS)
    parser.add_argument("data_directory", type=Path, help="holds the data set's four .gz files")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--device", default="cpu")
    parser.add_argument(
        "--tune", action="store_true", help="evaluate the settings without any certifying image"
    )
    options = parser.parse_args(arguments)
    train, test = (images.read_images(options.data_directory, part) for part in ("train", "t10k"))
    records = []
    print(report.HEADER)
    for seed in options.seeds:
        start = time.perf_counter()
        torch.manual_seed(seed)
        result, inputs = ROWS[options.row].run(train, test, seed, options.device, options.tune)
        records.append(report.verify_result(result, inputs, time.perf_counter() - start))
        print(report.format_row(seed, result.kind, records[-1]), flush=True)
    print(report.format_row("median", "", report.compute_medians(records)))


if __name__ == "__main__":
    main()
