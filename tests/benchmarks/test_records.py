"""Every record's code, scaled down to a few hundred synthetic images."""

import gzip
import importlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(Path(__file__).parents[2])
    records = importlib.import_module("benchmarks.records.__main__")


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    """Label k is a bright bar at height k, in noise."""
    directory, rng = tmp_path_factory.mktemp("images"), np.random.default_rng(0)
    for part, count in (("train", 240), ("t10k", 40)):
        labels = rng.integers(10, size=count, dtype=np.uint8)
        pixels = rng.integers(30, size=(count, 28, 28), dtype=np.uint8)
        pixels[np.arange(count), 4 + 2 * labels] = 255
        for name, header_size, array in (("images-idx3", 16, pixels), ("labels-idx1", 8, labels)):
            content = gzip.compress(bytes(header_size) + array.tobytes())
            (directory / f"{part}-{name}-ubyte.gz").write_bytes(content)
    return directory


def scale_down(row):
    if hasattr(row, "trainer"):
        # bfloat16 is slow on a processor without native support, so the networks are narrow.
        widths = [min(width, 10) for width in row.network.args]
        return replace(
            row,
            network=lambda: row.network.func(*widths, **row.network.keywords),
            trainer=replace(row.trainer, epochs=2, batch_size=40),
            slack=row.slack and 0.05,
        )
    features = replace(row.features, pattern_count=8, dimension=20)
    return replace(row, features=features, synthetic_image_count=60, epochs=20, draws=2)


@pytest.mark.parametrize("name", records.ROWS)
def test_row_prints_verified_certificate(name, data_directory, monkeypatch, capsys):
    monkeypatch.setitem(records.ROWS, name, scale_down(records.ROWS[name]))
    records.main([name, str(data_directory), "--seeds", "1"])
    header, _, row, _ = (line.split("|")[1:-1] for line in capsys.readouterr().out.splitlines())
    cells = {column.strip(): cell for column, cell in zip(header, row, strict=True)}
    max_cost = 3 if name == "mnist-costs" else 1
    assert float(cells["empirical"]) < float(cells["certified"]) <= max_cost
    assert (cells["predictor"].strip() == "single-draw") == name.endswith("data-free")


def test_tuning_images_are_disjoint_from_images_passed_to_fit():
    images = records.images.Images(torch.arange(600), torch.zeros(600))
    (tuning, rest), (first, second) = (
        [set(part.x.tolist()) for part in records.images.split_tuning_images(images, tune)]
        for tune in (False, True)
    )
    assert (len(tuning), len(first), len(second)) == (250, 200, 50)
    assert first | second == tuning == set(range(600)) - rest
