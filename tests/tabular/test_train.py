import dataclasses
import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, make_moons

import riskcert as rc
from riskcert import tabular
from riskcert.sampling.seeds import SeedStream

METHODS = ["holdout", "pac-bayes"]


def find_certifying_rows(count, fraction=0.5, seed=1):
    permutation = SeedStream(seed).branch("split").create_generator().permutation(count)
    return np.sort(permutation[int(fraction * count + 1e-9) :])


def read_preprocessing(directory="model"):
    return json.loads(Path(directory, "preprocessing.json").read_text())


def read_predictions(run, data="loans.csv"):
    return np.array(run("predict", "model", data, "--json").json["predictions"])


def assert_verified(run, data="loans.csv"):
    outcome = run("verify", "model", "--data", data, "--model", "model")
    assert outcome.status == 0, outcome.out + outcome.err
    assert "same counts" in outcome.out


@pytest.mark.parametrize("method", METHODS)
def test_messy_table_trains_and_verifies(loans, train, run, method):
    outcome = train("--json", "--method", method)
    assert (outcome.status, outcome.json["m"]) == (0, 120)
    assert outcome.json["error"]["upper"] < 0.3
    assert run("query", "model", "--json").json == outcome.json
    assert {column["name"]: column["kind"] for column in read_preprocessing()["columns"]} == {
        "opened": "date",
        "income": "number",
        "rate": "number",
        "region": "category",
        "owner": "number",
    }
    assert "'customer_id'" in outcome.err
    assert "'comment'" in outcome.err
    certificate = rc.load("model")
    for name, recorded in [
        ("loans.csv", certificate.provenance.data_sha256),
        ("model/model.safetensors", certificate.provenance.model_sha256),
    ]:
        assert hashlib.sha256(Path(name).read_bytes()).hexdigest() == recorded
    assert "unfitted-inputs" in [each.key for each in certificate.provenance.assumptions]

    rows = find_certifying_rows(len(loans))
    counts = pd.crosstab(loans.outcome.to_numpy()[rows], read_predictions(run)[rows]).to_numpy()
    assert (counts == certificate.counts).all()
    assert (counts == tabular.recount("model", "loans.csv")).all()
    assert_verified(run)


def corrupt_rows(loans, rows):
    corrupted = loans.astype(object)
    corrupted.loc[rows, "income"] = np.resize(["unknown", "1e300", "-5", "1,5", ""], len(rows))
    corrupted.loc[rows, ["region", "opened", "comment"]] = "West", "soon", "the same"
    corrupted.loc[rows, "outcome"] = np.resize(["repaid", "fraud"], len(rows))
    return corrupted


def test_certifying_rows_change_neither_split_nor_model(loans, train):
    shuffled = loans.apply(np.random.default_rng(0).permutation)
    table = pd.concat([loans, shuffled[:100]], ignore_index=True)  # large enough for a pilot
    table.drop(columns="customer_id").to_csv("loans.csv", index=False)
    train()
    fraction = rc.load("model").provenance.selection["prior_fraction"]
    rows = find_certifying_rows(len(table), fraction)
    corrupt_rows(table, rows).drop(columns="customer_id").to_csv("corrupted.csv", index=False)
    assert train("--json", data="corrupted.csv", out="other").json["m"] == len(rows)
    for name in ("preprocessing.json", "model.safetensors"):
        assert Path("model", name).read_bytes() == Path("other", name).read_bytes()


def test_certifying_rows_do_not_reach_pac_bayes_prior(loans, train):
    from safetensors.numpy import load_file

    options = ["--method", "pac-bayes", "--labels", "default,repaid,fraud"]
    train(*options)
    corrupt_rows(loans, find_certifying_rows(len(loans))).to_csv("corrupted.csv", index=False)
    assert train(*options, data="corrupted.csv", out="other").status == 0
    assert read_preprocessing("other") == read_preprocessing()
    first, second = (load_file(f"{name}/model.safetensors") for name in ("model", "other"))
    names = [name for name in first if name.startswith(("prior/", "base_scale/"))]
    assert names
    assert all((first[name] == second[name]).all() for name in names)


@pytest.mark.parametrize(
    "options",
    ["", "--method pac-bayes", "--stochastic", "--prior-fraction 0", "--unit home", "--by site"],
)
def test_random_labels_certify_chance(train, run, options):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(320, 6))).add_prefix("x")
    table = table.assign(outcome=random.integers(2, size=320), site=random.integers(2, size=320))
    if "unit" in options:  # near copies, which a split of rows would memorise
        table = table.loc[np.repeat(np.arange(80), 4)].assign(home=np.repeat(np.arange(80), 4))
        table["x0"] += random.normal(0, 0.01, 320)
    table.to_csv("noise.csv", index=False)
    error = train("--json", *options.split(), data="noise.csv").json["error"]
    assert error["lower"] < 0.5 < error["upper"]


def test_data_free_prior_sees_only_column_names_and_learns(run, train):
    table = load_breast_cancer(as_frame=True).frame
    table.to_csv("cancer.csv", index=False)
    outcome = train("--prior-fraction", 0, "--json", data="cancer.csv", target="target")
    assert outcome.json["m"] == 569
    assert outcome.json["error"]["upper"] < 0.35
    assert read_preprocessing()["columns"] == [
        {"kind": "unseen", "name": name} for name in table.columns[:-1]
    ]
    assert_verified(run, "cancer.csv")


@pytest.mark.parametrize("method", METHODS)
def test_nonlinear_boundary_is_learnt_in_any_units(train, method):
    x, y = make_moons(400, noise=0.1, random_state=0)
    pd.DataFrame({"a": x[:, 0] * 1e9, "b": x[:, 1] * 1e-9, "outcome": y}).to_csv("moons.csv")
    outcome = train("--json", "--method", method, data="moons.csv")
    assert ("small network" if method == "pac-bayes" else "trees") in outcome.err
    assert list(read_preprocessing()["dropped"]) == ["column_1"]
    assert outcome.json["error"]["upper"] < 0.1


def test_costs_and_frequencies_move_the_decision_rule(loans, train, run):
    Path("costs.csv").write_text("true,predicted,cost\ndefault,repaid,50\nrepaid,default,1\n")
    loans.drop(columns=["rate", "opened"]).to_csv("loans.csv", index=False)
    baseline = train("--json").json["recall"]["default"]["estimate"]
    for options in (["--costs", "costs.csv"], ["--frequencies", "default=0.95,repaid=0.05"]):
        assert train("--json", *options).json["recall"]["default"]["estimate"] > baseline + 0.1
        assert_verified(run)


def test_default_seed_repeats_the_run(loans, run):
    for out in ("a", "b"):
        run("train", "loans.csv", "--target", "outcome", "--out", out)
    assert rc.load("a").provenance.selection["seed"] == 0
    for file in Path("a").iterdir():
        assert file.read_bytes() == Path("b", file.name).read_bytes()


def test_units_and_groups_give_the_certificate_of_certify(loans, train, run):
    homes = np.sort(np.random.default_rng(0).integers(90, size=len(loans)))
    loans.assign(home=homes).to_csv("loans.csv", index=False)
    options = "--unit home --by owner --ignore rate,Owner --labels repaid,default,other"
    outcome = train(*options.split(), "--candidates", 3, "--delta", 0.01, "--json")
    names = [column["name"] for column in read_preprocessing()["columns"]]
    assert names == ["opened", "income", "region"]

    distinct = np.unique(homes)
    rows = np.isin(homes, distinct[find_certifying_rows(len(distinct))])
    expected = rc.certify(
        loans.outcome[rows],
        read_predictions(run)[rows],
        ["repaid", "default", "other"],
        units=homes[rows],
        groups=loans.owner[rows].astype(str),
        delta=0.01,
        candidates=3,
    )
    assert outcome.json == expected.to_dict()
    assert expected.m == len(distinct) - len(distinct) // 2
    assert_verified(run)


def test_pac_bayes_with_units_verifies(loans, train, run):
    loans.assign(home=np.arange(len(loans)) // 3).to_csv("loans.csv", index=False)
    for options in (["--method", "pac-bayes"], ["--prior-fraction", 0]):
        assert train("--unit", "home", "--only", "error", *options).status == 0
        assert rc.load("model").spec.only == ("error",)
        assert_verified(run)


def test_report_can_go_in_the_new_directory(loans, train):
    assert train("--html", "model/report.html").status == 0
    assert "repaid" in Path("model/report.html").read_text()


@pytest.mark.parametrize(
    ("options", "is_assumed"),
    [([], False), (["--by-class"], True), (["--method", "pac-bayes"], True)],
)
def test_label_unseen_by_prior_is_assumed_only_if_model_uses_it(loans, train, options, is_assumed):
    loans.loc[find_certifying_rows(len(loans))[0], "outcome"] = "fraud"
    loans.to_csv("loans.csv", index=False)
    train(*options)
    assert any("the error too" in each for each in rc.load("model").assumptions) == is_assumed


@pytest.mark.parametrize(
    "options", ["--bands 5,20", "--bands auto", "--bands auto --method pac-bayes"]
)
def test_regression_is_certified(loans, train, run, options):
    truth = -500 * loans.rate - 30 * loans.owner
    loans.assign(loss=truth).to_csv("loans.csv", index=False)
    outcome = train(*options.split(), "--json", target="loss")
    assert outcome.json["quantiles"]["0.5"]["upper"] <= 5
    assert np.median(abs(read_predictions(run) - truth)) < 5
    assert_verified(run)


def test_stochastic_model_draws_afresh_unless_seeded(loans, train, run):
    assert train("--stochastic", "--bands", "0.05", target="rate").status == 0
    assert rc.load("model").evidence.source.draws
    fresh, seeded = (
        {run("predict", "model", "loans.csv", *seed).out for _ in range(2)}
        for seed in ([], ["--seed", 3])
    )
    assert (len(fresh), len(seeded)) == (2, 1)
    with pytest.raises(rc.InputError, match="fresh weights"):
        tabular.recount("model", "loans.csv")


def test_verify_fails_certificate_for_an_inflated_m(run):
    samples = Path(__file__).parent / "samples" / "v1"
    shutil.copytree(samples / "stochastic", "model")
    honest = rc.load("model")
    source = honest.evidence.source
    forged = rc.certify_counts(
        honest.counts, honest.labels, kl=source.kl, m=10**7, draws=source.draws
    )
    dataclasses.replace(forged, provenance=honest.provenance).save("model/certificate.json")
    assert run("verify", "model").status == 0
    outcome = run("verify", "model", "--data", samples / "households.csv", "--model", "model")
    assert outcome.status == 1
    assert "m = 10,000,000" in outcome.out
    assert "gives 80" in outcome.out


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("rate", [], "--bands"),
        ("comment", [], "Is it an ID"),
        ("nothing", [], "'outcome'"),
        ("region", [], "has no value in row"),
        ("income", ["--bands", "1"], "has no value in row"),
        ("outcome", ["--bands", "1"], "not a finite number"),
        ("outcome", ["--ignore", "nothing"], "no column 'nothing'"),
        ("outcome", ["--labels", "repaid,other"], "'default'"),
        ("outcome", ["--unit", "outcome"], "different columns"),
        ("outcome", ["--prior-fraction", "1"], "below 1"),
        ("outcome", ["--html", "loans.csv"], "another file"),
        ("outcome", ["--html", "model/certificate.json"], "another file"),
        ("outcome", ["--method", "holdout", "--stochastic"], "needs the method 'pac-bayes'"),
        ("outcome", ["--stochastic", "--by", "owner"], "need the method 'holdout'"),
        ("rate", ["--bands", "auto", "--prior-fraction", "0"], "Give their edges"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(loans, train, target, options, message):
    outcome = train(*options, target=target)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err
    assert [path.name for path in Path().iterdir()] == ["loans.csv"]


def test_mistyped_label_does_not_become_a_class(loans, train):
    loans.loc[0, "outcome"] = "repaid."
    loans.to_csv("loans.csv", index=False)
    assert "both 'repaid' and 'repaid.'" in train().err
    assert train("--labels", "default,repaid,repaid.").status == 0


def test_ignore_drops_every_column_of_a_duplicated_name(loans, train):
    loans[["rate", "owner", "owner", "outcome"]].to_csv("loans.csv", index=False)
    assert train("--ignore", "owner").status == 0
    assert [column["name"] for column in read_preprocessing()["columns"]] == ["rate"]


@pytest.mark.parametrize("target", ["outcome", "default", "repaid"])
def test_missing_header_is_named(loans, train, target):
    loans[["rate", "income", "outcome"]].to_csv("loans.csv", index=False, header=False)
    outcome = train(target=target)
    assert outcome.status == 2
    assert "header" in outcome.err


def test_default_method_needs_no_torch_and_missing_extras_are_named(loans):
    script = """
import contextlib, sys
class BlockTorch:
    def find_spec(self, name, *_):
        assert name != "torch"
sys.meta_path.insert(0, BlockTorch())
from riskcert.cli import main
from riskcert.sklearn import CertifiedClassifier
def run(command):
    try:
        with contextlib.redirect_stdout(sys.stderr):
            main(command.split())
    except SystemExit as stopped:
        print(stopped.code)
CertifiedClassifier().fit([[x] for x in range(20)], [0, 1] * 10)
run("train loans.csv --target outcome --out model")
run("verify model --data loans.csv")
sys.modules.update(torch=None)
run("train loans.csv --target outcome --stochastic")
sys.modules.update(lightgbm=None)
run("train loans.csv --target outcome")
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.stdout.split() == ["0", "0", "2", "2"], process.stderr
    assert "pip install '.[train]'" in process.stderr
    assert "pip install '.[tables]'" in process.stderr
