"""Means and quantiles of bounded values, from arrays, frames and files."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import riskcert as rc
from riskcert.api.certificates import encode_certificate
from riskcert.api.means import certify_capped_error_file, certify_value_file


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    prompts = rng.integers(0, 150, 600)
    ratings = np.round(1 + 4 * rng.beta(4, 2, 600), 1)
    return pd.DataFrame({"prompt": prompts, "task": rng.choice(["a", "b"], 600), "rating": ratings})


def write_json_lines(path, records):
    path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return path


def test_right_or_wrong_gives_clopper_pearson():
    certificate = rc.certify_mean([True] * 17 + [False] * 3, only=["mean"])
    lower, upper = stats.binomtest(17, 20).proportion_ci()
    assert certificate.get_interval("mean") == pytest.approx((lower, 0.85, upper), rel=1e-6)


def test_graded_values_are_within_15_percent_of_normal_width():
    values = np.random.default_rng(0).beta(5.83, 2.5, 1000)
    lower, estimate, upper = rc.certify_mean(values).mean()
    assert estimate == pytest.approx(values.mean(), rel=1e-9)
    assert 1 < (upper - lower) / (2 * 1.96 * stats.sem(values)) < 1.15


def test_quantile_ends_are_order_statistics():
    certificate = rc.certify_mean(np.arange(1, 1001), 0, 1001, only=["quantile"])
    ranks = stats.binom.ppf(0.001, 1000, 0.9), 900, stats.binom.isf(0.001, 1000, 0.9) + 1
    assert certificate.quantile(0.9) == ranks
    between = certificate.quantile(0.87)
    assert between[::2] == (certificate.quantile(0.85).lower, certificate.quantile(0.9).upper)
    assert certificate.quantile(0.9999).upper == 1001


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"values": [0.5, 7]}, r"\[0, 1\] in row 1 .* reaches 7.*lower= and upper="),
        ({"values": [0.5, -np.inf]}, "outside the range"),
        ({"values": [0.5, None]}, "no number in row 1"),
        ({"values": np.ma.array([0.5, 0.5], mask=[0, 1])}, "no number in row 1"),
        ({"values": pd.Series([1, None], dtype="Int64")}, "no number in row 1"),
        ({"values": pd.DataFrame({"a": [1], "b": [0]})}, "column="),
        ({"values": []}, "no rows"),
        ({"values": [[0, 1], [1, 1]]}, "units="),
        ({"values": [1], "lower": 1}, "lower < upper"),
        ({"values": [1], "upper": np.inf}, "finite"),
        ({"values": [0, 1], "units": [1]}, "one value for each row"),
    ],
)
def test_invalid_values_are_refused(arguments, message):
    with pytest.raises(rc.InputError, match=message):
        rc.certify_mean(**arguments)


@pytest.mark.parametrize("unit", [None, "prompt"])
def test_file_matches_arrays_and_verifies_against_its_data(frame, unit, tmp_path):
    data, saved = tmp_path / "ratings.csv", tmp_path / "certificate.json"
    frame.to_csv(data, index=False)
    options = {"by": "task", "unit": unit, "assume_independent": unit is None}
    certificate = certify_value_file(data, value="Rating", range=(1, 5), **options)
    units = unit and frame[unit]
    expected = rc.certify_mean(frame.rating, 1, 5, units=units, groups=frame.task)
    assert certificate.to_dict() == expected.to_dict()
    in_group = frame[frame.task == "b"]
    averages = in_group.groupby(unit).rating.mean() if unit else in_group.rating
    assert certificate.group("b").m == len(averages)
    assert certificate.group("b").mean().estimate == pytest.approx(averages.mean(), rel=1e-8)

    certificate.save(saved)
    assert rc.load(saved).mean() == certificate.mean()
    assert not rc.verify(saved, data=data).failures
    frame.assign(rating=frame.rating.replace(5.0, 4.0).replace(4.9, 4.0)).to_csv(data, index=False)
    assert "overall.statistics does not match" in rc.verify(saved, data=data).failures[0]


def test_value_outside_range_is_refused_with_its_row(tmp_path):
    path = tmp_path / "scores.csv"
    path.write_text("item,score\na,1\nb,85\n")
    for unit in (None, "item"):
        with pytest.raises(rc.InputError, match=r"'score'.*row 3.*85.*--range"):
            certify_value_file(path, value="score", unit=unit)


def test_lm_evaluation_harness_log(tmp_path):
    records = [
        {"doc_id": i, "doc": {"q": "?"}, "resps": [["x"]], "filter": name, "exact_match": i % k > 0}
        for name, k in (("strict-match", 2), ("flexible-extract", 4))
        for i in range(200)
    ]
    path = write_json_lines(tmp_path / "samples_gsm8k.jsonl", records)
    with pytest.raises(rc.InputError, match="doc_id"):
        certify_value_file(path, value="exact_match")
    certificate = certify_value_file(path, value="exact_match", unit="doc_id", by="filter")
    assert certificate.m == 200
    assert certificate.group("flexible-extract").mean().estimate == 0.75


def test_inspect_log_with_letter_grades_and_epochs(tmp_path):
    samples = [
        {
            "id": f"q{i}",
            "epoch": epoch,
            "target": "A",
            "scores": {"match": {"value": "CCPIN"[i % 5]}},
        }
        for i in range(50)
        for epoch in (1, 2)
    ]
    path = tmp_path / "log.json"
    path.write_text(json.dumps({"status": "success", "samples": samples}, indent=2))
    certificate = certify_value_file(path, value="scores.match.value", unit="id")
    assert (certificate.m, certificate.mean().estimate) == (50, 0.5)
    assert any("grades" in sentence for sentence in certificate.assumptions)


def test_words_for_right_and_wrong(tmp_path):
    path = tmp_path / "results.csv"
    path.write_text("result\nPASS\n pass\nFail\npass\n")
    assert certify_value_file(path, value="result").mean().estimate == 0.75


@pytest.mark.parametrize("grades", ["PPP", "PNP"])
def test_grade_p_is_partial_credit_only_beside_c_or_i(grades, tmp_path):
    path = tmp_path / "results.csv"
    path.write_text("\n".join(["result", *grades]))
    with pytest.raises(rc.InputError, match="pass, positive or partial"):
        certify_value_file(path, value="result")
    path.write_text("\n".join(["result", *grades, "C"]))
    assert (
        certify_value_file(path, value="result").mean().estimate == (1 + grades.count("P") / 2) / 4
    )


def test_table_of_counts_is_refused(tmp_path):
    path = tmp_path / "ratings.csv"
    path.write_text("rating,count\n0,5\n1,950\n")
    with pytest.raises(rc.InputError, match="how many examples"):
        certify_value_file(path, value="rating")


def test_column_of_answers_is_not_read_as_grades(tmp_path):
    path = write_json_lines(tmp_path / "answers.jsonl", [{"answer": x} for x in "CABC"])
    with pytest.raises(rc.InputError, match="not of answers"):
        certify_value_file(path, value="answer")


@pytest.mark.parametrize(
    ("measure", "errors"),
    [("absolute", [1, 2, 0, 0.5]), ("signed", [1, -2, 0, 0.5]), ("relative", [0.25, 0.9, 0, 2])],
)
def test_capped_error_of_regression(measure, errors, tmp_path):
    data, saved = tmp_path / "prices.csv", tmp_path / "certificate.json"
    data.write_text("y_true,y_pred\n" + "4,5\n10,1\n0,0\n0,0.5\n" * 20)
    certificate = certify_capped_error_file(data, cap=2, measure=measure)
    assert certificate.mean() == rc.certify_mean(errors * 20, -2 * (measure == "signed"), 2).mean()
    certificate.save(saved)
    assert not rc.verify(saved, data=data).failures


@pytest.mark.parametrize("sequential", [False, True])
def test_gate_verdict_verifies(frame, sequential, tmp_path):
    certificate = rc.certify_mean(frame.rating, 1, 5, units=frame.prompt)
    requirements = ["mean >= 3.3", "mean <= 4"] + ["quantile[0.12] >= 2.5"] * (not sequential)
    verdict = rc.check(certificate, requirements, afresh=not sequential, sequential=sequential)
    assert verdict
    verdict.save(tmp_path / "verdict.json")
    assert not rc.verify(tmp_path / "verdict.json").failures
    assert not rc.check(certificate, "mean >= 3.7", afresh=True)


def test_plan_for_two_values_is_near_exact_binomial_plan():
    expected = rc.plan("accuracy >= 0.5", 0.75).size
    plan = rc.plan("mean >= 3", rc.certify_mean([1, 5, 5, 5] * 100, 1, 5))
    assert plan.size == pytest.approx(expected, rel=0.2)


@pytest.mark.parametrize(
    ("path", "change"),
    [
        (("overall", "claims", "mean", "bounds", 0, "value"), 1e-4),
        (("overall", "claims", "quantiles", "lower_ranks", 12), 1),
        (("overall", "claims", "quantiles", "upper_ranks", 12), -1),
        (("overall", "claims", "mean", "delta"), 1e-3),
        (("terms", "outcomes", "upper"), 1),
        (("terms", "outcomes", "upper"), -1),
        (("results", "quantiles", "0.5", "lower"), 0.1),
    ],
)
def test_checker_rejects_edited_file(frame, path, change, tmp_path):
    node = document = json.loads(encode_certificate(rc.certify_mean(frame.rating, 1, 5)))
    for key in path[:-1]:
        node = node[key]
    node[path[-1]] += change
    (tmp_path / "edited.json").write_text(json.dumps(document))
    assert rc.verify(tmp_path / "edited.json").failures


def test_reports_show_mean_quantiles_and_groups(frame):
    certificate = rc.certify_mean(frame.rating, 1, 5, groups=frame.task)
    for report in (str(certificate), certificate.to_html()):
        assert all(text in report for text in ("Mean", "Quantiles", "between 1 and 5"))


def test_mean_error_of_bands_encloses_that_of_values_and_narrows_with_more_bands():
    errors = abs(np.random.default_rng(0).normal(0, 8, 4000))
    coarse, fine = (
        rc.certify(
            0 * errors, errors, types=rc.Bands(np.linspace(0, 40, count + 1)[1:])
        ).mean_error(40)
        for count in (50, 1000)
    )
    exact = rc.certify_mean(errors.clip(max=40), 0, 40).mean()
    assert coarse.lower < fine.lower < exact.lower < exact.upper < fine.upper < coarse.upper
