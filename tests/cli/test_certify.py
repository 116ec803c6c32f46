import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import riskcert as rc

ROWS = [("ill", "ill")] * 59 + [("well", "well")] * 130 + [("well", "ill")] * 11
COSTS = {("ill", "well"): 10, ("well", "ill"): 1}


@pytest.fixture(autouse=True)
def _write_files(run):
    lines = [f"{t},{p},{'xy'[n % 2]},{n // 2},well" for n, (t, p) in enumerate(ROWS)]
    Path("test.csv").write_text("\n".join(["label,prediction,site,pair,old", *lines]))
    Path("costs.csv").write_text("true,predicted,cost\nwell,ill,1\nill,well,10\n")
    Path("flipped.csv").write_text(",well,ill\nwell,0,10\nill,1,0\n")


def test_the_command_and_the_function_agree(run):
    outcome = run("certify", "test.csv", "--costs", "costs.csv", "--json")
    assert outcome.status == 0
    assert outcome.json == rc.certify(*zip(*ROWS, strict=True), costs=COSTS).to_dict()


def test_a_saved_certificate_prices_new_costs(run):
    saved = run("certify", "test.csv", "--costs", "costs.csv", "--out", "c.json", "--json").json
    assert run("query", "c.json", "--json").json == saved
    later = run("query", "c.json", "--costs", "flipped.csv", "--json").json
    assert later["risk"]["estimate"] == pytest.approx(0.55)
    assert later["risks"]["costs"] == saved["risk"]
    assert "flipped" in run("query", "c.json", "--costs", "flipped.csv").out


def test_groups_units_and_frequencies_reach_the_certificate(run):
    assert list(run("certify", "test.csv", "--by", "site", "--json").json["groups"]) == ["x", "y"]
    assert run("certify", "test.csv", "--unit", "pair", "--json").json["m"] == 100
    weighted = run("certify", "test.csv", "--frequencies", "ill=1%, well=0.99", "--json").json
    assert weighted["error"]["estimate"] == pytest.approx(0.99 * 11 / 141)


def test_regression_with_costs_by_band(run):
    Path("r.csv").write_text("y_true,y_pred\n" + "10,10.5\n" * 90 + "10,13\n" * 10)
    Path("by_band.csv").write_text("band,cost\nover 2,5\nup to 1,0\n1 to 2,1\n")
    results = run("certify", "r.csv", "--bands", "1,2", "--costs", "by_band.csv", "--json").json
    assert results["risk"]["estimate"] == pytest.approx(0.5)
    assert results["quantiles"]["0.5"]["upper"] == 1
    assert run("check", "r.csv", "--bands", "1,2", "--require", "exceedance[2] < 0.2").status == 0


def test_check_exits_by_its_verdict(run):
    assert run("check", "test.csv", "--require", "recall[ill] >= 0.95").status == 0
    failed = run("check", "test.csv", "--require", "recall[*] >= 0.99")
    assert failed.status == 1
    assert "not enough data" in failed.out
    assert "shown to fail" in failed.out
    priced = run("check", "test.csv", "--costs", "costs.csv", "--require", "risk < 1", "--json")
    assert priced.json["passed"]
    assert priced.json["requirements"][0]["outcome"] == "certified"


def test_check_uses_a_saved_certificates_own_claims(run):
    run("certify", "test.csv", "--out", "c.json")
    assert run("check", "c.json", "--require", "recall[ill] >= 0.95").status == 1
    assert run("check", "c.json", "--require", "recall[ill] >= 0.9").status == 0
    assert run("check", "c.json", "--require", "error < 0.5", "--delta", "0.01").status == 2
    assert "drop --by" in run("check", "c.json", "--require", "error < 0.5", "--by", "site").err


def test_plan_returns_the_minimum_sample_size(run):
    assert "You need 59 " in run("plan", "--require", "recall[a] >= 0.95", "--expect", "100%").out
    pilot = run("plan", "--require", "error <= 0.2", "--expect", "test.csv", "--json").json
    assert 20 < pilot["size"] < 60


def test_compare_names_the_better_model(run):
    results = run("compare", "test.csv", "prediction", "old", "--json").json
    assert results["difference"]["estimate"] == pytest.approx((11 - 59) / 200)
    assert "prediction is better" in run("compare", "test.csv", "old", "prediction").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--labels", "ill"], "'well'"),
        (["--delta", "0"], "delta"),
        (["--only", "auc"], "only must"),
        (["--costs", "missing.csv"], "missing.csv"),
        (["--frequencies", "0.1,0.9"], "a=0.9"),
        (["--measure", "signed"], "--bands"),
        (["--html", "test.csv"], "another name"),
        (["--html", "nowhere/report.html"], "directory that exists"),
    ],
)
def test_bad_input_exits_2_and_leaves_existing_output(run, arguments, message):
    Path("c.json").write_text("before")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    outcome = run("certify", "test.csv", "--out", "c.json", *arguments)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_importing_the_package_loads_nothing_heavy():
    program = "import riskcert, sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"torch", "sklearn", "duckdb", "matplotlib", "rich", "flint", "pandas"} & set(loaded)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("certify test.csv --delta 0.01 --delta 0.2", "--delta once"),
        ("certify test.csv --delta 0.95", "0.05"),
        ("check test.csv --require error<1 --delta 95%", "0.05"),
        ("check test.csv --require error<1 --groups x,y", "sequential"),
        ("certify test.csv --on pair", "--join"),
        ("certify test.csv --only error --only=recall", "--only once, with commas"),
        ("check test.csv --require error<1 --unit site --unit pair", "--unit once"),
        ("compare test.csv prediction old --costs costs.csv --costs flipped.csv", "--costs once"),
        ("certify test.csv --bands 1%,5%", "--measure relative"),
        ("plan --require error<0.1 --expect 0.05 --by site", "drop --by"),
        ("certify test.csv --out -", "a file name"),
        ("certify test.csv --delta 0,05", "like 0.05 or 5%"),
        ("certify test.csv --frequencies ill=1", "'well' appears nowhere in the class frequencies"),
    ],
)
def test_no_option_is_dropped_or_misread_in_silence(run, arguments, message):
    outcome = run(*arguments.split())
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err


def test_probabilities_may_be_percentages(run):
    assert run("certify", "test.csv", "--delta", "1%", "--json").json["delta"] == 0.01
    plan = ("plan", "--require", "error < 0.1", "--expect", "5%", "--json", "--chance")
    assert run(*plan, "90%").json == run(*plan, "0.9").json


def test_labelled_cost_matrix_declares_the_classes(run):
    Path("three.csv").write_text(",ill,well,dead\nill,0,5,1\nwell,1,0,1\ndead,9,9,0\n")
    results = run("certify", "test.csv", "--costs", "three.csv", "--json", "--out", "c.json").json
    assert results["labels"] == ["dead", "ill", "well"]
    assert results["risk"]["estimate"] == pytest.approx(11 / 200)
    assert run("verify", "c.json", "--data", "test.csv").status == 0
    costs = pd.read_csv("three.csv", index_col=0)
    assert rc.certify(*zip(*ROWS, strict=True), costs=costs).to_dict()["risk"] == results["risk"]
    refusal = run("certify", "test.csv", "--costs", "three.csv", "--labels", "ill,well")
    assert "The costs name 'dead'" in refusal.err


def test_misspelled_class_in_costs_is_refused(run):
    Path("typo.csv").write_text(",ill,wel,dead\nill,0,5,1\nwel,1,0,1\ndead,9,9,0\n")
    outcome = run("certify", "test.csv", "--costs", "typo.csv")
    assert (outcome.status, "The costs name" in outcome.err) == (2, True)


def test_model_in_place_of_labels_is_refused_with_the_remedy():
    class Forest:
        def predict(self): ...

    with pytest.raises(rc.InputError, match=r"not a model \(Forest\).*model.predict\(X_test\)"):
        rc.certify(Forest(), [[0.5], [1.5]], [0, 1])


def test_negative_log_ratio_never_tightens_a_bound():
    counts = [[480, 20], [10, 490]]
    expected = rc.certify_counts(counts, log_ratio=0).error()
    assert rc.certify_counts(counts, log_ratio=-29).error() == expected
    with pytest.raises(rc.InputError, match="sign"):
        rc.certify_counts(counts, log_ratio=-1000)


def test_given_matrix_states_its_orientation():
    assert "true classes in its rows" in rc.certify_counts([[9, 1], [2, 3]]).assumptions[-1]


def test_repeated_by_crosses_the_columns(run):
    results = run("certify", "test.csv", "--by", "site", "--by", "old", "--json").json
    assert [(name[0], name[-4:]) for name in results["groups"]] == [("x", "well"), ("y", "well")]


def test_saved_file_keeps_the_positive_class_and_the_description(run):
    run("certify", "test.csv", "--positive", "ILL", "--model-name", "Triage", "--out", "c.json")
    text = run("query", "c.json", "--model-version", "7").out
    assert text.startswith("Model: Triage\nVersion: 7\n")
    assert "Positive class: ill" in text
    assert "Positive class: well" in run("query", "c.json", "--positive", "well").out


@pytest.mark.parametrize("options", [[], ["--sequential"]])
@pytest.mark.parametrize(("threshold", "status"), [(0.5, 0), (0.99, 1)])
def test_check_saves_the_verdict_that_it_prints(run, options, threshold, status):
    command = ("check", "test.csv", "--require", f"recall[well] >= {threshold}", *options)
    outcome = run(*command, "--out", "v.json", "--html", "v.html")
    assert outcome.status == status
    assert run("query", "v.json").out == outcome.out
    assert outcome.out.splitlines()[1] in Path("v.html").read_text()
    assert run("verify", "v.json", "--data", "test.csv").status == 0
    assert run("query", "v.json", "--costs", "costs.csv").status == 2
    assert ("error" in run(*command, "--json").json) == (not options)


@pytest.mark.parametrize("arguments", [["query"], ["check", "--require", "error < 0.9"]])
def test_directory_with_other_weights_is_refused(run, arguments):
    samples = Path(__file__).parents[1] / "tabular" / "samples" / "v1"
    shutil.copytree(samples / "units", "model")
    assert run(*arguments, "model").status == 0
    assert run(*arguments, "model", "--html", "model/model.safetensors").status == 2
    other = next(
        path for path in sorted(samples.glob("*/*.safetensors")) if "units" not in path.parts
    )
    shutil.copy(other, "model/model.safetensors")
    outcome = run(*arguments, "model")
    assert (outcome.status, "is not the model" in outcome.err) == (2, True)


def test_a_certificate_is_known_whatever_the_order_of_its_keys(run):
    run("certify", "test.csv", "--out", "c.json")
    backwards = dict(reversed(json.loads(Path("c.json").read_text()).items()))
    Path("c.json").write_text(json.dumps(backwards, indent=100))
    assert run("check", "c.json", "--require", "error < 0.2").status == 0
    assert "riskcert query" in run("certify", "c.json").err
    Path("rows.jsonl").write_text('{"label": "a", "prediction": "a", "results": {"n": 1}}\n' * 3)
    assert run("certify", "rows.jsonl", "--json").json["m"] == 3


@pytest.mark.skipif(os.name != "posix", reason="needs SIGPIPE")
def test_a_closed_pipe_is_not_a_failed_gate():
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "riskcert", "check", "test.csv", "--require", "error < 0.2"]
    process = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, check=False)
    os.close(writing)
    assert (process.returncode, process.stderr) == (-signal.SIGPIPE, b"")


def test_a_label_that_the_terminal_lacks_is_not_a_failed_gate(monkeypatch):
    Path("cats.csv").write_text("label,prediction\n" + "猫,猫\n犬,犬\n" * 50, encoding="utf-8")
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    command = [sys.executable, "-m", "riskcert", "check", "cats.csv", "--require", "recall[*]>0.5"]
    assert rb"recall[\u732b]" in subprocess.check_output(command)


@pytest.mark.parametrize(
    "text",
    [
        "true,predicted,cost\nill,well,$10.00\nwell,ill,$1.00\n",
        ";ill;well\nill;0 €;10,00 €\nwell;1,00 €;0 €\n",
        ",ill,well\nill,,10\nwell,1,\n",
        ",ill,well\nwell,1,-\nill,-,10\n",
    ],
)
def test_costs_as_a_spreadsheet_shows_them(run, text):
    expected = run("certify", "test.csv", "--costs", "costs.csv", "--json").json
    Path("costs.csv").write_text(text, encoding="utf-8")
    assert run("certify", "test.csv", "--costs", "costs.csv", "--json").json == expected


@pytest.mark.parametrize(
    "text", [",ill,well\nill,0,$10\nwell,€1,0\n", ",ill,well\nill,,\nwell,1,\n"]
)
def test_two_currencies_or_an_unpriced_mistake_are_refused(run, text):
    Path("costs.csv").write_text(text, encoding="utf-8")
    assert run("certify", "test.csv", "--costs", "costs.csv").status == 2
