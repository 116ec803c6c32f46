"""`riskcert train` refuses rows that would give a false certificate."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import riskcert as rc


def make_visits():
    random = np.random.default_rng(0)
    patients = np.repeat(np.arange(40), 5)
    readings = random.normal(size=(40, 3))[patients] + random.normal(0, 0.01, (200, 3))
    outcomes = random.integers(2, size=40)[patients]
    return pd.DataFrame(readings).add_prefix("x").assign(patient_id=patients, outcome=outcomes)


@pytest.mark.parametrize("options", [[], ["--ignore", "patient_id"], ["--method", "pac-bayes"]])
def test_repeated_identifier_is_refused(train, options):
    make_visits().to_csv("visits.csv", index=False)
    outcome = train(*options, data="visits.csv")
    assert outcome.status == 2
    assert "--unit patient_id" in outcome.err
    assert "--assume-independent" in outcome.err
    assert not Path("model").exists()


def test_asserted_independence_is_recorded_and_identifier_is_no_feature(train):
    make_visits().to_csv("visits.csv", index=False)
    assert train("--assume-independent", data="visits.csv").status == 0
    assert "asserted-independence" in [each.key for each in rc.load("model").provenance.assumptions]
    assert "patient_id" in json.loads(Path("model/preprocessing.json").read_text())["dropped"]


def test_long_unique_identifiers_pass(loans, train):
    loans.assign(customer_id=2**60 + loans.index).to_csv("loans.csv", index=False)
    assert train().status == 0


@pytest.mark.parametrize("has_row_numbers", [False, True])
def test_copied_rows_are_refused(loans, train, has_row_numbers):
    tripled = pd.concat([loans.drop(columns=["customer_id", "opened"])] * 3, ignore_index=True)
    tripled.to_csv("loans.csv", index=has_row_numbers)
    outcome = train()
    assert outcome.status == 2
    assert "480 of the 720 rows" in outcome.err


def test_dropped_text_column_does_not_hide_copies(loans, train):
    tripled = pd.concat([loans.drop(columns=["customer_id", "opened"])] * 3, ignore_index=True)
    tripled.assign(note=[f"import {i}" for i in tripled.index]).to_csv("loans.csv", index=False)
    assert "480 of the 720 rows" in train().err


@pytest.mark.parametrize("options", [[], ["--ignore", "time"]])
def test_autocorrelated_target_is_refused(train, options):
    random = np.random.default_rng(0)
    level = np.convolve(random.normal(size=430), np.ones(31), "valid")
    times = pd.date_range("2024-01-01", periods=400, freq="h").strftime("%d/%m/%Y %H:%M")
    table = pd.DataFrame({"time": times, "x": random.normal(size=400), "outcome": level > 0})
    table.sample(frac=1, random_state=0).to_csv("readings.csv", index=False)
    outcome = train(*options, data="readings.csv")
    assert outcome.status == 2
    assert "autocorrelated along column 'time'" in outcome.err
