"""`compare` as an interval, a certificate, a gate and a command."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import riskcert as rc
from riskcert.gate import planning

LABELS = ["bird", "cat", "dog"]
COSTS = np.array([[0, 1, 1], [0.1, 0, 0.3], [7, 2.5, 0]])
MODELS = ["good", "fair", "poor"]


@pytest.fixture(scope="module")
def frame():
    rng, row_count = np.random.default_rng(0), 1500
    true = rng.integers(3, size=row_count)
    columns = {"label": np.take(LABELS, true), "site": rng.choice(["north", "south"], row_count)}
    for name, error in zip(MODELS, (0.1, 0.11, 0.3), strict=True):
        shifts = (rng.random(row_count) < error) * rng.integers(1, 3, row_count)
        columns[name] = np.take(LABELS, (true + shifts) % 3)
        columns[f"{name}_grade"] = (rng.normal(5 - 4 * error, 1, row_count)).clip(1, 5)
    return pd.DataFrame(columns | {"batch": rng.integers(400, size=row_count)})


@pytest.fixture
def files(run, frame):
    frame.to_csv("test.csv", index=False)
    pd.DataFrame(COSTS, LABELS, LABELS).to_csv("costs.csv")


def compute_costs(frame, model):
    return COSTS[frame.label.map(LABELS.index), frame[model].map(LABELS.index)]


def test_result_serves_as_an_interval(frame):
    result = rc.compare(frame.label, frame.good, frame.poor)
    lower, estimate, upper = result
    assert (result.lower, result.estimate, result.upper) == (lower, estimate, upper) == result
    assert (result[2], len(result), np.array(result).shape) == (upper, 3, (3,))
    assert str(result) == f"{result}" == str(rc.Interval(lower, estimate, upper))
    assert result.claims == ("error (Gaffke)",) * 2
    assert (result.models, result.better) == (("good", "poor"), "good")
    assert isinstance(result, rc.Certificate)


@pytest.mark.parametrize("unit", [None, "prompt"])
def test_letter_grades_are_compared_as_their_values(run, unit):
    rng, scale = np.random.default_rng(0), {"C": 1, "p ": 0.5, "I": 0}
    grades = pd.DataFrame(rng.choice(list(scale), (200, 2)), columns=["new", "old"])
    prompts = np.arange(200) // 2 if unit else None
    grades.assign(**({unit: prompts} if unit else {})).to_csv("grades.csv", index=False)
    run(
        "compare",
        "grades.csv",
        "new",
        "old",
        "--values",
        "--out",
        "c.json",
        *["--unit", unit] * bool(unit),
    )
    expected = rc.compare_means(grades.new.map(scale), grades.old.map(scale), units=prompts)
    assert rc.load("c.json") == expected.interval
    assert sum("P = 0.5" in sentence for sentence in rc.load("c.json").assumptions) == 1
    assert not rc.verify("c.json", data="grades.csv").failures
    from_frame = rc.compare_means(pd.read_csv("grades.csv"), columns=["new", "old"], units=unit)
    assert from_frame == expected.interval


def test_models_that_always_disagree_get_clopper_pearson_limits():
    first = np.arange(100) < 30
    lower, upper = stats.binomtest(30, 100).proportion_ci()
    result = rc.compare([False] * 100, first, ~first, labels=[False, True])
    assert result == pytest.approx((2 * lower - 1, -0.4, 2 * upper - 1), abs=1e-6)


def test_cost_difference_is_close_to_the_normal_interval(frame):
    differences = compute_costs(frame, "fair") - compute_costs(frame, "poor")
    lower, estimate, upper = rc.compare(frame.label, frame.fair, frame.poor, costs=COSTS)
    assert estimate == pytest.approx(differences.mean())
    assert 1 < (upper - lower) / (2 * 1.96 * stats.sem(differences)) < 1.08


def test_several_models_and_metrics_share_delta(frame):
    result = rc.compare(frame.label, frame[MODELS], costs=COSTS, only=["cost", "recall[dog]"])
    assert sum(result.shares.values()) <= 0.05
    assert set(result.list_superiorities()) == {
        (better, "poor", *metric)
        for better in ("good", "fair")
        for metric in [("risk", None), ("recall", "dog")]
    }
    assert result.better is None
    dogs = frame[frame.label == "dog"]
    interval = result.get_interval("recall_difference", "dog", "poor", "fair")
    assert interval.estimate == pytest.approx(
        dogs.poor.eq("dog").mean() - dogs.fair.eq("dog").mean()
    )
    assert interval.upper < 0


def test_labelled_costs_declare_a_class_that_never_occurs(run, files, frame):
    rows = frame[(frame[["label", "good", "poor"]] != "bird").all(axis=1)]
    rows.to_csv("test.csv", index=False)
    expected = rc.compare(rows.label, rows.good, rows.poor, LABELS, COSTS).to_dict()
    arguments = "test.csv", "good", "poor", "--costs", "costs.csv", "--out", "c.json", "--json"
    assert run("compare", *arguments).json == expected
    assert rc.verify("c.json", data="test.csv")


def test_recall_of_an_absent_class_is_unbounded():
    result = rc.compare([0] * 20, [0] * 20, [1] * 20, labels=[0, 1], only=["recall[1]"])
    assert result == (-1, None, 1)


def test_units_weigh_the_same_in_any_row_order(frame):
    def compare(rows):
        return rc.compare(rows.label, rows.good, rows.poor, units=rows.batch, groups=rows.site)

    result = compare(frame)
    differences = frame.good.ne(frame.label).astype(float) - frame.poor.ne(frame.label)
    is_north = frame.site == "north"
    assert result.m == frame.batch.nunique()
    assert result.estimate == pytest.approx(differences.groupby(frame.batch).mean().mean())
    expected = differences[is_north].groupby(frame.batch).mean().mean()
    assert result.group("north").estimate == pytest.approx(expected)
    assert compare(frame.sample(frac=1, random_state=0)).to_dict() == result.to_dict()


def test_direction_of_values_decides_which_model_is_better(frame):
    grades = frame.good_grade, frame.poor_grade
    result = rc.compare_means(*grades, 1, 5)
    assert result.estimate == pytest.approx((grades[0] - grades[1]).mean(), abs=1e-5)
    assert result.better == "good_grade"
    assert rc.compare_means(*grades, 1, 5, lower_is_better=True).better == "poor_grade"


@pytest.mark.parametrize("unit", [None, "batch"])
@pytest.mark.parametrize("has_values", [False, True])
def test_arrays_frames_and_files_agree_and_verify(run, files, frame, unit, has_values):
    keys = {"units": unit, "groups": "site"}
    arrays = {key: name and frame[name] for key, name in keys.items()}
    if has_values:
        models, options = [f"{name}_grade" for name in MODELS], ["--range", "1,5"]
        expected = rc.compare_means(frame[models], None, 1, 5, **arrays)
        whole = rc.compare_means(pl.from_pandas(frame), None, 1, 5, columns=models, **keys)
    else:
        models, options = MODELS, ["--costs", "costs.csv", "--only", "error,risk,recall"]
        terms = {"costs": COSTS, "only": ["error", "risk", "recall"]}
        expected = rc.compare(frame.label, frame[models], **terms, **arrays)
        whole = rc.compare(pl.from_pandas(frame), columns=["label", *models], **terms, **keys)
    options += ["--by", "site", "--out", "c.json", "--json", *(["--unit", unit] if unit else [])]
    assert run("compare", "test.csv", *models, *options).json == expected.to_dict()
    assert whole.to_dict() == expected.to_dict()
    assert rc.load("c.json").list_superiorities() == expected.list_superiorities()
    outcome = run("verify", "c.json", "--data", "test.csv")
    assert (outcome.status, "same counts" in outcome.out) == (0, True)


def test_command_keeps_its_json_keys_and_reports(run, files):
    results = run("compare", "test.csv", "poor", "good", "--costs", "costs.csv", "--json").json
    assert (results["delta"], results["of"], results["better"]) == (0.05, "cost", "good")
    assert results["difference"] == results["risk_difference"]["poor"]["good"]
    assert "Neither is shown" in run("compare", "test.csv", "fair", "good").out
    assert "good is better than poor" in run("compare", "test.csv", *MODELS, "--html", "c.html").out
    assert "good is better than poor" in Path("c.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("fair good --margin 5%", 0),
        ("fair good --margin 0", 1),
        ("fair good --margin 0.1 --by site", 0),
        ("fair good --margin 0.035 --by site", 1),
        ("good poor --margin 0 --only recall[cat] --sequential", 0),
        ("good_grade poor_grade --range 1,5 --unit batch --margin 0 --sequential", 0),
        ("fair good poor --margin 0.1 --only error,recall", 0),
        ("poor good --margin 0.1 --only recall[cat]", 1),
        ("good poor --margin -0.1 --costs costs.csv --unit batch", 0),
        ("poor_grade good_grade --range 1,5 --margin 0.1", 1),
        ("poor_grade good_grade --range 1,5 --margin 0.1 --lower-is-better", 0),
    ],
)
def test_margin_gates_and_its_verdict_verifies(run, files, arguments, status):
    assert run("compare", "test.csv", *arguments.split(), "--out", "v.json").status == status
    assert rc.verify("v.json", data="test.csv")
    assert bool(rc.load_verdict("v.json")) == (status == 0)


@pytest.mark.parametrize("mode", [{}, {"afresh": True}, {"sequential": True}])
def test_requirements_name_models_in_either_order(frame, tmp_path, mode):
    result = rc.compare(frame.label, frame[MODELS], labels=LABELS, only=["error", "recall"])
    requirements = ["error_difference[poor,good] >= 0.1", "recall_difference[*,good,poor] > 0"]
    for verdict, expected in [
        (rc.check(result, requirements, **mode), True),
        (rc.check(result, "recall_difference[cat,poor,good] >= 0", **mode), False),
    ]:
        verdict.save(tmp_path / "verdict.json")
        assert bool(verdict) == expected
        assert rc.verify(tmp_path / "verdict.json")


def test_plan_is_close_to_the_normal_approximation(frame, monkeypatch):
    monkeypatch.setattr(planning, "_MAX_SIMULATIONS", 40)
    differences = frame.fair.ne(frame.label).astype(float) - frame.good.ne(frame.label)
    expected = ((1.645 + 0.842) * differences.std() / (0.05 - differences.mean())) ** 2
    plan = rc.plan("error_difference <= 0.05", rc.compare(frame.label, frame.fair, frame.good))
    assert 0.75 < plan.size / expected < 1.5


def tighten_bound(content):
    content["overall"]["claims"]["risk"]["bounds"][0][1]["value"] -= 1e-3


def tighten_result(content):
    content["results"]["recall_difference"]["dog"]["good"]["poor"]["lower"] += 1e-9


def raise_largest_cost(content):
    costs = content["terms"]["outcomes"]["costs"]["values"]
    costs[costs.index(7)] = 70


def enlarge_share(content):
    content["overall"]["claims"]["risk"]["delta"] *= 1.01


def drop_observation(content):
    content["overall"]["statistics"]["histograms"]["recall"]["counts"][0] -= 1


@pytest.mark.parametrize(
    "tamper", [tighten_bound, tighten_result, raise_largest_cost, enlarge_share, drop_observation]
)
def test_checker_rejects_an_edited_file(frame, tmp_path, tamper):
    path = tmp_path / "comparison.json"
    rc.compare(frame.label, frame.good, frame.poor, costs=COSTS, only=["risk", "recall"]).save(path)
    assert rc.verify(path)
    content = json.loads(path.read_text())
    tamper(content)
    path.write_text(json.dumps(content))
    assert not rc.verify(path)


def test_recount_detects_other_predictions(run, files, frame):
    run("compare", "test.csv", "good", "poor", "--out", "c.json")
    content = json.loads(Path("c.json").read_text())
    del content["provenance"]["data_sha256"]
    Path("c.json").write_text(json.dumps(content))
    frame.assign(good=frame.fair).to_csv("test.csv", index=False)
    assert "statistics does not match" in str(rc.verify("c.json", data="test.csv"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("good poor_grade", "apply its threshold"),
        ("good", "at least two"),
        ("good good", "different columns"),
        ("good label --true label", "different columns"),
        ("good poor --only risk", "--costs"),
        ("good poor --only kappa", "only takes"),
        ("good poor --only recall[fish]", "fish"),
        ("good_grade poor_grade --values", "--range"),
        ("good_grade poor_grade --range 5", "like 0,10"),
        ("good_grade poor_grade --values --costs costs.csv", "for classes"),
        ("good poor --out test.csv", "test.csv"),
    ],
)
def test_invalid_options_name_their_cause(run, files, arguments, message):
    outcome = run("compare", "test.csv", *arguments.split())
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err


def test_repeated_identifiers_need_a_unit_or_an_assertion(run, frame):
    frame.rename(columns={"batch": "patient_id"}).to_csv("test.csv", index=False)
    assert "--unit" in run("compare", "test.csv", "good", "poor").err
    assert run("compare", "test.csv", "good", "poor", "--unit", "patient_id").status == 0
    assert "assert" in run("compare", "test.csv", "good", "poor", "--assume-independent").out


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: rc.compare(f.label, f.good, f.poor[1:]), "1,499"),
        (lambda f: rc.compare(f.label, f.good), "first and second"),
        (lambda f: rc.compare(f.label, f.good, f.poor_grade), "compare_means"),
        (lambda f: rc.compare(f, columns=["label", "good", "poor"], units=f.batch), "column name"),
        (lambda f: rc.compare_means(f.good_grade, f.poor_grade), "'good_grade'.*outside"),
        (lambda f: rc.compare(f.label, f[MODELS]).get_interval("error_difference"), "two of the"),
        (lambda f: rc.compare(f.label, f[MODELS]).risk(COSTS), "error_difference"),
        (lambda f: rc.compare(f.label, dict.fromkeys(range(101), f.good)), "limit is 5,000"),
    ],
)
def test_invalid_arguments_name_their_cause(frame, call, message):
    with pytest.raises(rc.InputError, match=message):
        call(frame)
