"""Repeated identifiers and fold columns in files and whole frames of predictions."""

from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import riskcert as rc
from riskcert.tables import dependence

ROW_INDICES = np.arange(2400)
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "parquet": lambda frame, path: frame.to_parquet(path),
}
ENGINES = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "polars lazy": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow": pa.Table.from_pandas,
    "duckdb": lambda frame: duckdb.from_arrow(pa.Table.from_pandas(frame)),
}
ORDINARY_COLUMNS = {
    "id": ROW_INDICES,
    "patient_id": [f"P{index}" if index % 2 else "NA" for index in ROW_INDICES],
    "user_id": np.where(ROW_INDICES % 3, ROW_INDICES, np.nan),
    "site_id": ROW_INDICES % 30,
    "subject": np.resize(["law", "algebra", "anatomy"], len(ROW_INDICES)),
    "prompt": [[f"question {index}"] for index in ROW_INDICES],
    "split": "test",
    "fold": 3,
}


def build_frame(**columns):
    labels = ROW_INDICES // 40 % 2
    predictions = np.where(ROW_INDICES % 11, labels, 1 - labels)
    return pd.DataFrame({"label": labels, "prediction": predictions, **columns})


def write_file(suffix="csv", **columns):
    WRITERS[suffix](build_frame(**columns), f"test.{suffix}")
    return f"test.{suffix}"


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize(
    "command",
    [
        ["certify"],
        ["check", "--require", "error<0.5"],
        ["plan", "--require", "error<0.5", "--expect"],
    ],
)
def test_repeated_identifier_is_refused_with_counts_and_remedies(run, suffix, command):
    outcome = run(*command, write_file(suffix, PatientID=ROW_INDICES // 40))
    assert (outcome.status, outcome.out) == (2, "")
    for expected in (
        "60 distinct values in 2,400 rows",
        "--unit PatientID",
        "--assume-independent",
    ):
        assert expected in outcome.err


@pytest.mark.parametrize(
    "command",
    [
        "certify test.csv --score p_1",
        "certify test.csv --value p_1",
        "certify test.csv --true partial --proxy other",
        "certify test.csv --pred p_1 --cap 1",
        "certify test.csv --abstain none",
        "check test.csv --require error<0.5 --sequential",
        "threshold test.csv --score p_1 --require recall[1]>0.5",
        "tune test.csv --probabilities p_",
        "compare test.csv prediction other",
        "monitor state.json test.csv --require error<0.5 --labels 0,1",
    ],
)
def test_every_kind_of_evidence_checks_the_rows_or_records_the_assertion(run, command):
    scores = 0.2 + 0.6 * build_frame().prediction
    others = {"other": ROW_INDICES % 2, "partial": build_frame().label.where(ROW_INDICES < 400)}
    write_file(user=ROW_INDICES // 40, p_0=1 - scores, p_1=scores, **others)
    assert "'user' is an identifier" in run(*command.split()).err
    outcome = run(*command.split(), "--assume-independent")
    assert outcome.status == 0
    is_monitor = command.startswith("monitor")
    assert "asserted" in (Path("state.json").read_text() if is_monitor else outcome.out)


@pytest.mark.parametrize("suffix", WRITERS)
def test_ordinary_columns_pass_in_a_file(run, suffix):
    assert run("certify", write_file(suffix, **ORDINARY_COLUMNS), "--json").json["m"] == 2400


@pytest.mark.parametrize("engine", ENGINES)
def test_frames_follow_the_same_rules(engine):
    convert = ENGINES[engine]
    assert rc.certify(convert(build_frame(**ORDINARY_COLUMNS))).m == 2400
    frame = convert(build_frame(user=[f"u{index % 60}" for index in ROW_INDICES]))
    with pytest.raises(rc.InputError, match=r"60 distinct values in 2,400 rows.*units="):
        rc.certify(frame)
    assert rc.certify(frame, units="user").m == 60
    assert "asserted" in rc.certify(frame, assume_independent=True).assumptions[-1]
    with pytest.raises(rc.InputError, match="5 cross-validation folds"):
        rc.certify(convert(build_frame(fold=ROW_INDICES % 5)))


def test_assertion_is_recorded_and_survives_a_recount(run):
    path = write_file(patient_id=ROW_INDICES // 40)
    outcome = run("certify", path, "--assume-independent", "--out", "c.json")
    assert "Note: The user asserted" in outcome.out
    assert "asserted" in rc.load("c.json").assumptions[-1]
    assert run("verify", "c.json", "--data", path).status == 0


def test_unit_must_contain_every_identifier(run):
    path = write_file(patient_id=ROW_INDICES // 40, visit_id=ROW_INDICES // 4)
    assert "--unit patient_id" in run("certify", path).err
    assert "60 distinct values in 600 units" in run("certify", path, "--unit", "visit_id").err
    assert run("certify", path, "--unit", "patient_id", "--json").json["m"] == 60


def test_identifier_in_two_spellings_is_one_value(run):
    identifiers = [f"p{index // 2}" if index % 2 else f" P{index // 2}" for index in ROW_INDICES]
    assert "1,200 distinct values" in run("certify", write_file(patient=identifiers)).err


@pytest.mark.parametrize(
    ("name", "template"), [("Resample", "Fold0{}"), ("cv_fold", "{}"), ("id", "Fold{}")]
)
def test_fold_column_is_refused(run, name, template):
    path = write_file(**{name: [template.format(index % 5) for index in ROW_INDICES]})
    assert f"{name!r} holds 5 cross-validation folds" in run("certify", path).err


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("columns", "status"),
    [
        ({"item_id": ROW_INDICES}, 0),
        ({"item_id": [f"q{index}" if index % 40 else None for index in ROW_INDICES]}, 0),
        ({"item_id": ROW_INDICES % 1200}, 2),
        ({"item_id": np.where(ROW_INDICES < 1200, ROW_INDICES, ROW_INDICES | 1)}, 2),
        ({"row_id": ROW_INDICES * 2, "item_id": ROW_INDICES % 1200}, 2),
        ({"item_id": np.where(ROW_INDICES < 1200, -ROW_INDICES, ROW_INDICES // 3)}, 2),
        ({"fold": ROW_INDICES // 1200}, 2),
    ],
)
def test_dependence_is_found_beyond_the_first_rows(run, monkeypatch, suffix, columns, status):
    monkeypatch.setattr(dependence, "HEAD_ROW_COUNT", 1100)
    monkeypatch.setattr(dependence, "SAMPLING_MODULUS", 8)
    outcome = run("certify", write_file(suffix, **columns), "--json")
    assert outcome.status == status
    if status:
        assert "--assume-independent" in outcome.err
    else:
        assert outcome.json["error"] == rc.certify(build_frame()).to_dict()["error"]
