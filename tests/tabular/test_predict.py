import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

WRITERS = {
    "a.parquet": lambda table, path: table.to_parquet(path),
    "a.xlsx": lambda table, path: table.to_excel(path, index=False),
    "a.jsonl": lambda table, path: table.astype({"opened": str}).to_json(
        path, orient="records", lines=True
    ),
    "commas.csv": lambda table, path: table.to_csv(path, index=False, sep=";", decimal=","),
    "dates.csv": lambda table, path: table.assign(
        opened=[f"{day:%d/%m/%Y}" for day in table.opened]
    ).to_csv(path, index=False),
    "styled.csv": lambda table, path: table.assign(
        income=[f"${income:,.2f}" if income > 0 else "N/A" for income in table.income],
        rate=[f"{rate:.2%}" for rate in table.rate],
        region=table.region.str.upper(),
    ).to_csv(path, index=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_file_format_changes_neither_model_nor_predictions(loans, train, run, name):
    # A regression shows any change in an input, however small.
    loans["outcome"] = (loans.rate * 100 + [day.day / 3 for day in loans.opened]).round(2)
    loans.to_csv("loans.csv", index=False)
    WRITERS[name](loans, name)
    train("--bands", 1)
    train("--bands", 1, data=name, out="other")
    expected = run("predict", "model", "loans.csv", "--json").json
    assert len(set(expected["predictions"])) > len(loans) / 2
    for directory in ("model", "other"):
        assert run("predict", directory, name, "--json").json == expected


def test_predict_matches_columns_by_name(loans, train, run):
    train()
    expected = run("predict", "model", "loans.csv").out
    bare = loans[["owner", "region", "rate", "income", "opened"]].rename(columns=str.title)
    bare.to_csv("bare.csv", index=False)
    assert run("predict", "model", "bare.csv").out == expected
    bare.drop(columns=["Rate", "Owner"]).to_csv("short.csv", index=False)
    outcome = run("predict", "model", "short.csv")
    assert (outcome.status, outcome.out) == (2, "")
    assert "lacks 'rate', 'owner'" in outcome.err


def test_prediction_is_independent_of_other_rows(loans, train, run):
    train()
    together = run("predict", "model", "loans.csv").out.split()[1:]
    for row in (0, int(loans.income.isna().argmax()), int(loans.region.isna().argmax())):
        loans[row : row + 1].to_csv("one.csv", index=False)
        assert run("predict", "model", "one.csv").out.split() == ["prediction", together[row]]


def test_unknown_categories_are_reported_as_missing(loans, train, run):
    train()
    loans.assign(region=None, income=None).to_csv("missing.csv", index=False)
    loans.assign(region="West", income="ask").to_csv("words.csv", index=False)
    missing, words = (run("predict", "model", name) for name in ("missing.csv", "words.csv"))
    assert (words.out, missing.err) == (missing.out, "")
    assert "'West' in row 2" in words.err
    assert "'ask' in row 2" in words.err


@pytest.mark.parametrize(
    ("labels", "written"),
    [(["=1+1", "-1"], {"'=1+1", "-1"}), (["@a,b", "+"], {"'@a,b", "+"})],
)
def test_csv_output_escapes_formulas_but_not_numbers(loans, train, run, labels, written):
    loans["outcome"] = np.where(loans.outcome == "repaid", *labels)
    loans.to_csv("loans.csv", index=False)
    train()
    rows = list(csv.reader(io.StringIO(run("predict", "model", "loans.csv").out)))
    assert {cell for (cell,) in rows[1:]} == written
    assert set(run("predict", "model", "loans.csv", "--json").json["predictions"]) == set(labels)


def test_predict_writes_kept_columns_and_protects_inputs(loans, train, run):
    train()
    outcome = run(
        "predict", "model", "loans.csv", "--keep", "customer_id", "--out", "predictions.csv"
    )
    lines = Path("predictions.csv").read_text().splitlines()
    assert (outcome.out, lines[0]) == ("", "customer_id,prediction")
    assert [int(line.split(",")[0]) for line in lines[1:]] == list(loans.customer_id)
    for path in ("loans.csv", "model/certificate.json", "predictions.xlsx"):
        assert run("predict", "model", "loans.csv", "--out", path).status == 2


def test_ambiguous_number_is_reported(loans, train, run):
    loans.assign(income=[f"{20 + row},500" for row in loans.index]).to_csv("loans.csv", index=False)
    outcome = train()
    assert outcome.status == 0
    assert "Column 'income': read '20,500' as 20500." in outcome.err


def test_row_with_only_missing_features_is_reported(loans, train, run):
    train()
    loans.loc[3, ["opened", "income", "rate", "region"]] = None
    loans.assign(owner=loans.owner.where(loans.index != 3)).to_csv("new.csv", index=False)
    outcome = run("predict", "model", "new.csv")
    assert len(outcome.out.split()) == len(loans) + 1
    assert "1 of 240 rows are empty in every column that the model uses" in outcome.err


def test_predictions_are_utf8_in_any_locale(run, loans, train, monkeypatch):
    train()
    loans.assign(name="猫").to_csv("named.csv", index=False)
    narrow = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    monkeypatch.setattr("sys.stdout", narrow)
    assert run("predict", "model", "named.csv", "--keep", "name").status == 0
    assert narrow.buffer.getvalue().decode().count("猫") == len(loans)


SAMPLE = Path(__file__).parent / "samples" / "v2" / "model"


@pytest.fixture
def households(run):
    return pd.read_csv(SAMPLE.parents[1] / "v1" / "households.csv")


@pytest.mark.parametrize("data", ["rows", "rows/*.csv"])
@pytest.mark.parametrize("out", ["rows/a.csv", "rows/new.csv"])
def test_predict_refuses_output_among_its_inputs(households, run, data, out):
    Path("rows").mkdir()
    households.to_csv("rows/a.csv", index=False)
    before = Path("rows/a.csv").read_bytes()
    assert run("predict", SAMPLE, data, "--out", out).status == 2
    assert [path.read_bytes() for path in Path("rows").iterdir()] == [before]


@pytest.mark.parametrize("line_break", ["\r", "\n", "\r\n"])
def test_kept_cell_with_line_break_stays_one_cell(households, run, line_break):
    note = f"see{line_break}=1+1"
    households[:2].assign(note=note).to_parquet("notes.parquet")
    run("predict", SAMPLE, "notes.parquet", "--keep", "note", "--out", "out.csv")
    with Path("out.csv").open(newline="") as file:
        assert [row[0] for row in csv.reader(file)] == ["note", note, note]
