"""`riskcert threshold`, `certify --score`, `query --threshold` and `--abstain`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import riskcert as rc

GENERATOR = np.random.default_rng(1)
IS_ILL = GENERATOR.random(900) < 0.4
RISKS = (1 / (1 + np.exp(1.5 - 3 * IS_ILL - GENERATOR.normal(size=900)))).round(2)
LABELS, PREDICTIONS = np.where(IS_ILL, "ill", "well"), np.where(RISKS >= 0.5, "ill", "well")
FRAME = pd.DataFrame(
    {
        "label": LABELS,
        "score": RISKS,
        "p_ill": RISKS,
        "p_well": (1 - RISKS).round(2),
        "prediction": PREDICTIONS,
        "certainty": abs(RISKS - 0.5).round(2),
        "answer": np.where(abs(RISKS - 0.5) < 0.1, "unsure", PREDICTIONS),
        "site": GENERATOR.choice(["north", "south"], 900),
    }
)
POSITIVE = "--positive", "ill"


@pytest.fixture(autouse=True)
def write_files(run):
    FRAME.to_csv("rows.csv", index=False)
    FRAME[["label", "p_ill", "p_well"]].to_csv("columns.csv", index=False)
    FRAME.assign(patient_id=np.arange(900) // 3).to_csv("visits.csv", index=False)


def verify_with_data(run, saved, data):
    outcome = run("verify", saved, "--data", data)
    assert outcome.status == 0
    assert f"Counting {data} again" in outcome.out


def test_threshold_matches_python_and_its_files_verify(run):
    options = "--require", "recall@* >= 0.85", "--by", "site", "--out", "t.json", "--html", "t.html"
    outcome = run("threshold", "rows.csv", *POSITIVE, *options, "--model-name", "Triage", "--json")
    expected = rc.select_threshold(LABELS, RISKS, options[1], positive="ill", groups=FRAME.site)
    assert outcome.status == 0
    assert json.loads(outcome.out) == expected.to_dict()
    assert "Triage" in Path("t.html").read_text()
    verify_with_data(run, "t.json", "rows.csv")
    assert run("check", "t.json", "--require", "recall[ill]@north >= 0.85").status == 0

    content = json.loads(Path("t.json").read_text())
    content["source"]["threshold"] = content["results"]["threshold"] = 0.9
    Path("t.json").write_text(json.dumps(content))
    assert run("verify", "t.json", "--data", "rows.csv").status == 1


def test_cutoff_from_a_file_equals_that_from_arrays(run):
    expected = rc.select_cutoff(LABELS, FRAME[["p_ill", "p_well"]], requirements="error <= 0.06")
    arguments = "--probabilities", "p_", "--require", "error <= 0.06", "--json"
    result = run("threshold", "columns.csv", *arguments)
    assert expected.threshold is not None
    assert result.json["threshold"] == expected.threshold


def test_cutoff_refuses_top_k_class_indices(run):
    Path("top.csv").write_text("label,p_0,p_1,p_2\n0,2,0,1\n1,1,2,0\n")
    result = run("threshold", "top.csv", "--probabilities", "p_", "--require", "error <= 0.5")
    assert "top-3 class indices" in result.err


def test_no_threshold_exits_1_says_how_close_and_writes_nothing(run):
    arguments = "threshold", "rows.csv", *POSITIVE, "--require", "recall >= 0.999"
    outcome = run(*arguments, "--out", "t.json")
    assert outcome.status == 1
    assert f"at least {0.05 ** (1 / IS_ILL.sum()):.5f}"[:-2] in outcome.out
    assert not Path("t.json").exists()
    assert json.loads(run(*arguments, "--json").out)["threshold"] is None


@pytest.mark.parametrize(
    "arguments",
    [
        ("threshold", *POSITIVE, "--require", "precision >= 0.8"),
        ("threshold", "--probabilities", "p_", "--require", "error <= 0.06"),
        ("threshold", "--confidence", "certainty", "--require", "error <= 0.06"),
        ("certify", "--pred", "answer", "--abstain", "Unsure", "--by", "site"),
    ],
)
def test_repeated_patients_need_their_unit_and_then_verify(run, arguments):
    command, *options = arguments
    assert "--unit" in run(command, "visits.csv", *options).err
    for data, unit in (("rows.csv", ()), ("visits.csv", ("--unit", "patient_id"))):
        assert run(command, data, *options, *unit, "--out", "c.json").status == 0
        verify_with_data(run, "c.json", data)
    assert "units" in rc.load("c.json").guarantee


def test_score_certificate_answers_a_later_threshold_and_later_costs(run):
    outcome = run("certify", "rows.csv", "--score", "score", *POSITIVE, "--out", "c.json", "--json")
    expected = rc.certify_scores(LABELS, RISKS, positive="ill")
    assert json.loads(outcome.out) == expected.to_dict()
    verify_with_data(run, "c.json", "rows.csv")
    Path("costs.csv").write_text("true,ill,well\nill,0,5\nwell,1,0\n")
    outcome = run("query", "c.json", "--threshold", "0.3", "--costs", "costs.csv", "--json")
    risk = expected.apply_threshold(0.3).risk([[0, 5], [1, 0]])
    assert json.loads(outcome.out)["risk"] == risk._asdict()
    assert run("check", "c.json", "--require", "auc >= 0.9").status == 0
    assert "--threshold" in run("check", "c.json", "--require", "recall[ill] >= 0.8").err
    assert (
        run("check", "c.json", "--threshold", "0.3", "--require", "recall[ill] >= 0.8").status == 0
    )


def test_gate_on_a_file_of_scores_saves_a_verdict(run):
    requirements = "--require", "auc >= 0.92", "--require", "recall[ill] >= 0.8"
    options = "--score", "score", *POSITIVE, "--threshold", "0.333", "--out", "v.json"
    assert run("check", "rows.csv", *options, *requirements).status == 0
    verify_with_data(run, "v.json", "rows.csv")


def test_float32_file_and_decimal_commas_give_the_same_results(run):
    FRAME.astype({"score": "float32"}).to_parquet("rows.parquet")
    FRAME.to_csv("semicolons.csv", sep=";", decimal=",", index=False)
    options = "--score", "score", *POSITIVE, "--threshold", "0.7", "--json"
    expected, *others = (
        json.loads(run("certify", name, *options).out)
        for name in ("rows.csv", "rows.parquet", "semicolons.csv")
    )
    for results in others:
        assert (results["auc"], results["cells"]) == (expected["auc"], expected["cells"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("threshold rows.csv --require recall>=0.9", "--positive"),
        (
            "threshold rows.csv --require recall>=0.9 --score prediction --positive ill",
            "prediction",
        ),
        ("threshold rows.csv --require error<0.1 --score score --confidence certainty", "drop it"),
        ("threshold rows.csv --require error<0.1 --confidence label", "label"),
        ("threshold rows.csv --require recall>0.9 --positive ill --out rows.csv", "rows.csv"),
        ("threshold columns.csv --require error<0.1", "Name it with --score"),
        ("certify visits.csv --score score --unit patient_id", "riskcert threshold"),
        ("certify rows.csv --probabilities p_ --abstain unsure", "incompatible"),
    ],
)
def test_bad_options_exit_2_with_a_remedy(run, arguments, message):
    outcome = run(*arguments.split())
    assert outcome.status == 2
    assert message in outcome.err
