"""Model directories of format 1, with the predictions that their release wrote."""

from pathlib import Path

import numpy as np
import pytest

SAMPLES = Path(__file__).parent / "samples" / "v1"
HOUSEHOLDS = SAMPLES / "households.csv"
CASES = [("model", SAMPLES / "loans.csv", "predictions.csv")] + [
    (name, HOUSEHOLDS, f"{name}.csv") for name in ("stochastic", "units", "data-free", "regression")
]


@pytest.mark.parametrize(("name", "data", "predictions"), CASES, ids=[case[0] for case in CASES])
def test_format_1_directory_verifies_and_predicts_as_released(run, name, data, predictions):
    directory = SAMPLES / name
    actual = run("predict", directory, data, "--seed", 3).out.split()
    expected = (SAMPLES / predictions).read_text().split()
    if name == "regression":  # BLAS builds differ in the last bits of a sum
        np.testing.assert_allclose(np.float64(actual[1:]), np.float64(expected[1:]), atol=1e-11)
    else:
        assert actual == expected
    outcome = run("verify", directory, "--data", data, "--model", directory)
    assert outcome.status == 0, outcome.out + outcome.err
    assert ("same counts" in outcome.out) == (name != "stochastic")
