"""Model files and certificates that format 1 wrote still load, verify and predict."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
from torch_cases import build_mlp

import riskcert as rc
from riskcert.torch import load

SAMPLES = Path(__file__).parent / "samples" / "v1"
EXPECTED = json.loads((SAMPLES / "expected.json").read_text())

pytestmark = pytest.mark.parametrize("name", ["single-draw", "stochastic"])


def test_predictions_and_divergences_are_unchanged(name):
    predictor = load(build_mlp(hidden=4), SAMPLES / f"{name}.safetensors")
    inputs, expected = np.array(EXPECTED["inputs"]), EXPECTED[name]
    assert predictor.predict(inputs, seed=7).tolist() == expected["predictions"]
    np.testing.assert_allclose(
        predictor.compute_outputs(inputs, seed=7), expected["outputs"], atol=1e-4
    )
    assert predictor.kl == pytest.approx(expected["kl"], rel=1e-12)
    assert predictor.log_ratio == pytest.approx(expected["log_ratio"])


def test_fingerprint_of_loaded_predictor_matches_certificate(name):
    path = SAMPLES / f"{name}.safetensors"
    recorded = rc.load(SAMPLES / f"{name}.json").provenance.model_sha256
    assert load(build_mlp(hidden=4), path).fingerprint == recorded
    assert hashlib.sha256(path.read_bytes()).hexdigest() == recorded


def test_certificate_verifies_with_model_and_is_no_wider(name):
    path = SAMPLES / f"{name}.json"
    assert rc.verify(path, model=SAMPLES / f"{name}.safetensors").failures == ()
    assert rc.load(path).error().upper <= EXPECTED[name]["error"] * (1 + 1e-12)
