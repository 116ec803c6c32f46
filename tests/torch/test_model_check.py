"""`verify(model=)` fails a model file that was edited, even if its hash was updated."""

import hashlib
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats
from torch_cases import build_mlp, make_blobs

import riskcert as rc
from riskcert.api.certificates import build_certificate
from riskcert.certificate.schema import HeldOut, Provenance, SingleDraw
from riskcert.torch import Training, fit, load
from riskcert.torch.noise import NoiseKey
from riskcert.torch.storage import encode_tensors, read_tensors


@pytest.fixture(scope="module")
def result():
    training = Training(epochs=25, correlated=True, shared_grid_step=True)
    return fit(build_mlp(), make_blobs(300), prior_fraction=0, draws=4, training=training)


@pytest.fixture
def verify_edited(result, tmp_path):
    """Applies `edit(tensors, metadata)`, and issues the certificate that suits the edited file."""

    def verify_edited(edit, source=None, **spec_changes):
        tensors, metadata = read_tensors(result.to_bytes())
        edit(tensors, metadata)
        content = encode_tensors(tensors, metadata)
        build_certificate(
            replace(result.certificate.spec, **spec_changes),
            result.certificate.counts,
            source or SingleDraw(max(0.0, load(build_mlp(), content).log_ratio)),
            Provenance(model_sha256=hashlib.sha256(content).hexdigest()),
        ).save(tmp_path / "certificate")
        (tmp_path / "model").write_bytes(content)
        return " ".join(rc.verify(tmp_path / "certificate", model=tmp_path / "model").failures)

    return verify_edited


def test_unedited_file_verifies(verify_edited):
    assert verify_edited(lambda *_: None) == ""


@pytest.mark.parametrize("name", ["log_scale/0.weight", "draw/2.bias", "shift/2.weight"])
@pytest.mark.parametrize("change", [-3, -1e-4])
def test_edited_tensor_contradicts_seed(verify_edited, name, change):
    assert "seed's noise" in verify_edited(lambda tensors, _: tensors[name].add_(change))


def test_lowered_log_scale_fails_without_seed(verify_edited):
    def edit(tensors, metadata):
        tensors["log_scale/0.weight"] -= 3
        del metadata["noise"]

    assert "too far from the posterior's mean" in verify_edited(edit)


def test_unpaid_draws_fail(verify_edited):
    assert "of 4, but terms.candidates is 1" in verify_edited(lambda *_: None, candidates=1)


def test_draw_cannot_pass_as_held_out(verify_edited):
    assert "not of the kind" in verify_edited(lambda *_: None, HeldOut())


def test_shared_grid_step_must_be_equal_in_all_layers(verify_edited):
    assert "steps differ" in verify_edited(
        lambda _, metadata: metadata["grid_steps"].update({"2": 28})
    )


@pytest.mark.parametrize(("factor", "failure"), [(2, "not orthogonal"), (1.01, "source.log_ratio")])
def test_scaled_axes_fail(verify_edited, result, factor, failure):
    source = result.certificate.evidence.source
    assert failure in verify_edited(
        lambda tensors, _: tensors["axes/0.weight"].mul_(factor), source
    )


def test_seeded_noise_is_standard_normal_and_stable():
    noise, other = (NoiseKey(7, index, 2).generate_noise("w", (20000,)) for index in (0, 1))
    assert stats.kstest(noise, "norm").pvalue > 1e-3
    assert abs(np.corrcoef([noise[1:], noise[:-1], other[1:]]) - np.eye(3)).max() < 0.03
    digest = hashlib.shake_128(b"7/0/w").digest(16)
    u, v = ((int.from_bytes(digest[i : i + 8], "little") // 2**12 + 0.5) / 2**52 for i in (0, 8))
    assert noise[0] == pytest.approx(np.sqrt(-2 * np.log(u)) * np.cos(2 * torch.pi * v))
