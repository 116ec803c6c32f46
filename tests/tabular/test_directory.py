import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from riskcert import tabular

SAMPLE = Path(__file__).parent / "samples" / "v1"
FILES = ["certificate.json", "model.safetensors", "preprocessing.json"]


def read_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


@pytest.mark.parametrize("name", FILES)
def test_predict_refuses_file_from_another_model(loans, train, run, name):
    train()
    shutil.copy(SAMPLE / "model" / name, "model")
    outcome = run("predict", "model", "loans.csv")
    assert (outcome.status, outcome.out) == (2, "")
    assert "does not belong with" in outcome.err
    assert name in outcome.err


@pytest.mark.parametrize("name", FILES)
def test_predict_refuses_truncated_or_missing_file(run, name):
    file = Path(shutil.copytree(SAMPLE / "model", "model"), name)
    file.write_bytes(file.read_bytes()[:200])
    assert run("predict", "model", SAMPLE / "loans.csv").status == 2
    file.unlink()
    assert name in run("predict", "model", SAMPLE / "loans.csv").err


def test_newer_format_requests_upgrade(run):
    file = Path(shutil.copytree(SAMPLE / "model", "model"), "preprocessing.json")
    file.write_bytes(file.read_bytes().replace(b'"version": 1', b'"version": 2'))
    assert "Upgrade riskcert" in run("predict", "model", SAMPLE / "loans.csv").err


def test_retraining_replaces_only_model_files(loans, train):
    train()
    Path("model/notes.txt").write_text("mine")
    before = read_files("model")
    assert train(seed=2).status == 0
    after = read_files("model")
    assert sorted(name for name in after if after[name] != before[name]) == FILES
    assert after["notes.txt"] == b"mine"


@pytest.mark.parametrize("out", ["mine", "mine/model.safetensors", "no/such/path"])
def test_train_refuses_foreign_directory_before_reading_data(train, out):
    Path("mine").mkdir()
    Path("mine/model.safetensors").write_text("mine")
    outcome = train(data="absent.csv", out=out)
    assert outcome.status == 2
    assert out in outcome.err
    assert read_files("mine") == {"model.safetensors": b"mine"}


@pytest.mark.parametrize("existing", [True, False])
@pytest.mark.parametrize("moves", range(6))
def test_interrupted_save_preserves_directory(tmp_path, monkeypatch, existing, moves):
    model, rename, remaining = tabular.load(SAMPLE / "model"), Path.rename, iter(range(moves))
    old = dict.fromkeys(FILES, b'"riskcert preprocessing"') if existing else {}
    for name, content in old.items():
        (tmp_path / name).write_bytes(content)

    def interrupt_rename(path, target):
        if next(remaining, None) is None:
            raise KeyboardInterrupt
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", interrupt_rename)
    with pytest.raises(KeyboardInterrupt):
        model.save(tmp_path)
    assert read_files(tmp_path) == old


def test_missing_parent_directory_is_named(run, loans):
    assert "Make runs first" in run("train", "loans.csv", "--target=outcome", "--out=runs/1").err


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"\0")])
def test_damaged_directory_accepts_retraining(name, damage, tmp_path):
    directory = shutil.copytree(SAMPLE / "model", tmp_path / "model")
    damage(directory / name)
    tabular.load(SAMPLE / "units").save(directory)
    assert tabular.load(directory).certificate.provenance.selection["unit"] == "home"


def test_saved_model_predicts_without_its_training_libraries(loans, train, run):
    train()
    script = """
import sys
sys.modules.update(torch=None, sklearn=None, lightgbm=None)
from riskcert.cli import main
main("predict model loans.csv".split())
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.stdout == run("predict", "model", "loans.csv").out, process.stderr


def test_frozen_ensemble_predicts_as_when_it_was_saved(run):
    data, frozen = SAMPLE / "households.csv", SAMPLE.parent / "v2"
    assert run("predict", frozen / "model", data).out == (frozen / "predictions.csv").read_text()
