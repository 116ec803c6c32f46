"""A few outlying cells never change how an ambiguous cell is parsed."""

import datetime
from pathlib import Path

import pytest

AMOUNTS = range(1000, 10_000, 75)
DAYS = [datetime.date(2024, 1, 1) + datetime.timedelta(days) for days in range(0, 360, 3)]


def write_table(path, cells, separator=","):
    rows = (
        f'"{cell}"{separator}{"low" if index < 60 else "high"}' for index, cell in enumerate(cells)
    )
    Path(path).write_text("\n".join([f"x{separator}outcome", *rows]))
    return path


def predict_first_row(run, cells, separator=","):
    outcome = run("predict", "model", write_table("new.csv", cells, separator), "--json")
    return outcome.json["predictions"][0] if outcome.status == 0 else outcome.err


def test_typo_in_training_file_is_refused(train):
    cells = [f"{amount:,}" for amount in AMOUNTS]
    outcome = train(data=write_table("typo.csv", [*cells, "1,23"]))
    assert outcome.status == 2
    assert "'1,000' can be read in two ways, and '1,23'" in outcome.err


def test_thousands_are_read_as_in_training(train, run):
    train(data=write_table("us.csv", [f"{amount:,}" for amount in AMOUNTS]))
    assert predict_first_row(run, ["9,000"]) == predict_first_row(run, ["9,000"], ";") == "high"
    assert "two ways" in predict_first_row(run, ["9,000", "2,5"])
    assert predict_first_row(run, ["9,000", *["2,5"] * 5]) == "low"


def test_quoted_decimal_commas_are_remembered(train, run):
    train(data=write_table("de.csv", [str(amount / 1000).replace(".", ",") for amount in AMOUNTS]))
    assert predict_first_row(run, ["1,125"]) == predict_first_row(run, ["1.125"]) == "low"


@pytest.mark.parametrize(
    ("neighbours", "expected"), [(0, "high"), (1, "two ways"), (5, "low")], ids=str
)
def test_date_order_changes_only_on_clear_evidence(train, run, neighbours, expected):
    train(
        "--assume-independent", data=write_table("dates.csv", [f"{day:%d/%m/%Y}" for day in DAYS])
    )
    assert expected in predict_first_row(run, ["02/11/2024", *["03/25/2024"] * neighbours])
