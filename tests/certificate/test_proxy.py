"""Proxy labels, through Python, the commands, the saved file and `verify`."""

import json

import numpy as np
import pandas as pd
import pytest

import riskcert as rc

LABELS, COSTS = ["cat", "dog", "fox"], [[0, 1, 4], [1, 0, 2], [-1, 3, 0]]


def build_classes(size=6000, labelled_count=400):
    """The judge favours the model: it endorses a tenth of its errors."""
    generator = np.random.default_rng(0)
    truth = generator.choice(LABELS, size)
    prediction = np.where(generator.random(size) < 0.4, generator.choice(LABELS, size), truth)
    judge = np.where(generator.random(size) < 0.1, prediction, truth)
    label = np.where(np.arange(size) < labelled_count, truth, None)
    site = generator.choice(["north", "south"], size)
    columns = {"label": label, "prediction": prediction, "judge": judge, "site": site}
    return pd.DataFrame(columns), truth


def build_ratings(unit_count=2000, labelled_count=150):
    generator, prompt = np.random.default_rng(0), np.arange(3 * unit_count) // 3
    truth = generator.uniform(1.5, 4, unit_count)[prompt] + generator.uniform(
        -0.5, 0.5, len(prompt)
    )
    judge = truth + generator.uniform(0, 0.5, len(prompt))
    rating = np.where(prompt < labelled_count, truth, np.nan)
    site = np.where(prompt % 2, "north", "south")
    return pd.DataFrame({"rating": rating, "judge": judge, "prompt": prompt, "site": site})


def certify_classes(frame, **options):
    return rc.certify(frame.label, frame.prediction, proxy=frame.judge, **options)


def test_classes_are_about_the_reference_labels_and_tighter_than_without_a_proxy():
    frame, truth = build_classes()
    certificate = certify_classes(frame, labels=LABELS, costs=COSTS)
    population = rc.certify(truth, frame.prediction, LABELS, costs=COSTS)
    plain = rc.certify(truth[:400], frame.prediction[:400], LABELS, costs=COSTS)
    for query in ("error",), ("accuracy",), ("risk",), ("recall", "cat"), ("precision", "fox"):
        interval, other = certificate.get_interval(*query), plain.get_interval(*query)
        assert interval.lower < population.get_interval(*query).estimate < interval.upper
        assert interval.upper - interval.lower < other.upper - other.lower


def test_equivalent_labels_give_the_same_width():
    frame, _ = build_classes()
    certificate = certify_classes(frame, only=["error"])
    size, interval = certificate.equivalent_labels, certificate.error()
    error_count = round(size * interval.estimate)
    plain = rc.certify_counts([[size - error_count, error_count], [0, 0]], only=["error"]).error()
    assert plain.upper - plain.lower == pytest.approx(interval.upper - interval.lower, rel=0.04)
    assert f"worth about {size:,}" in " ".join(str(certificate).split())


def test_biased_judge_does_not_move_the_mean_and_row_order_does_not_matter():
    frame = build_ratings()
    first, second = (
        rc.certify_mean(own.rating, 1, 5, proxy=own.judge, units=own.prompt)
        for own in (frame, frame.sample(frac=1, random_state=0))
    )
    assert first.mean().lower < 2.75 < first.mean().upper < frame.judge.mean()
    assert first.to_dict() == second.to_dict()
    assert (first.m, first.to_dict()["proxy"]["reference_labels"]) == (2000, 150)


def test_proxy_costs_nothing_when_most_rows_are_labelled():
    values = np.arange(400) % 4 == 0
    partial = np.where(np.arange(400) < 200, values, np.nan)
    expected = rc.certify_mean(values[:200], only=["mean"]).mean()
    assert rc.certify_mean(partial, proxy=values).mean() == pytest.approx(expected)


def test_refuses_labelled_rows_that_are_not_a_random_subset():
    frame, truth = build_classes()
    is_doubtful = frame.judge != frame.prediction
    for is_chosen in is_doubtful, frame.prediction == "cat", frame.site == "north":
        biased = frame.assign(label=np.where(is_chosen & (frame.index < 900), truth, None))
        with pytest.raises(rc.InputError, match="not a random subset"):
            certify_classes(biased, groups=frame.site)
    ratings = build_ratings()
    with pytest.raises(rc.InputError, match="not a random subset"):
        rc.certify_mean(ratings.rating.where(ratings.judge < 3.5), 1, 5, proxy=ratings.judge)


def test_random_subsets_are_not_refused():
    generator = np.random.default_rng(0)
    for labelled_count in generator.integers(1, 500, 300):
        judge = generator.random(500)
        values = np.where(np.arange(500) < labelled_count, judge, np.nan)
        assert rc.certify_mean(values, proxy=judge).m == 500


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ([np.nan, np.nan], {"proxy": [0, 1]}, "No row has a reference"),
        ([1, np.nan], {"proxy": [0, np.nan]}, "proxy has no value"),
        ([1, np.nan], {"proxy": [0, 5]}, "proxy is outside the range"),
        ([2, np.nan], {"proxy": [0, 1]}, "values is outside the range"),
        ([1, np.nan], {"proxy": [0, 1, 1]}, "one value for each row"),
        ([1, np.nan], {"proxy": [0, 1], "units": [7, 7]}, "whole units"),
        ([1, np.nan], {}, "proxy="),
    ],
)
def test_bad_values_are_refused(values, options, message):
    with pytest.raises(rc.InputError, match=message):
        rc.certify_mean(values, **options)


def test_na_means_unlabelled_only_if_the_classes_are_declared():
    frame, _ = build_classes()
    spelled = frame.fillna("NA")
    with pytest.raises(rc.InputError, match="labels="):
        certify_classes(spelled)
    assert certify_classes(spelled, labels=LABELS).error() == certify_classes(frame).error()


def build_certificates():
    (frame, _), ratings = build_classes(), build_ratings()
    rare_site = np.where(frame.index >= 5990, "rare", frame.site)
    return [
        certify_classes(frame, labels=[*LABELS, "owl"], groups=rare_site),
        certify_classes(frame, labels=LABELS, costs=COSTS, only=["risk", "recall"], candidates=3),
        rc.certify_mean(ratings.rating, 1, 5, proxy=ratings.judge, units=ratings.prompt),
    ]


@pytest.mark.parametrize("index", range(3))
def test_saved_certificate_loads_verifies_and_renders(index, tmp_path):
    certificate, path = build_certificates()[index], tmp_path / "certificate.json"
    certificate.save(path)
    assert rc.verify(path).failures == ()
    assert rc.load(path).to_dict() == certificate.to_dict()
    assert "uniformly random subset" in certificate.to_html()
    content = json.loads(path.read_text())
    for row in content["overall"]["statistics"]["unlabelled"]:
        row[1] = row[1] // 2 + 1
    path.write_text(json.dumps(content))
    assert any("witnesses" in failure for failure in rc.verify(path).failures)


def test_gate_tests_one_side_and_its_verdict_verifies(tmp_path):
    frame, _ = build_classes()
    certificate = certify_classes(frame, labels=LABELS, costs=COSTS, groups=frame.site)
    requirements = ["accuracy >= 0.6", "risk <= 0.1", "recall[cat] > 0.5", "gap(error) < 0.3"]
    verdict = rc.check(certificate, requirements, afresh=True)
    outcomes = [finding.outcome for finding in verdict.findings]
    assert outcomes == ["certified", "shown to fail", "certified", "certified"]
    assert verdict.findings[0].bound > certificate.accuracy().lower
    verdict.save(tmp_path / "verdict.json")
    assert rc.verify(tmp_path / "verdict.json").failures == ()
    with pytest.raises(rc.InputError, match="fixed in advance"):
        rc.check(certificate, "error <= 0.3", sequential=True)


@pytest.mark.parametrize("kind", ["classes", "values"])
def test_command_matches_python_and_recounts(kind, run, tmp_path):
    data, saved = tmp_path / "data.csv", tmp_path / "certificate.json"
    if kind == "classes":
        (frame, _), options, key = build_classes(), [], "error"
        expected = certify_classes(frame, groups=frame.site)
    else:
        frame, key = build_ratings(), "mean"
        options = ["--value", "rating", "--range", "1,5", "--unit", "prompt"]
        columns = {"proxy": frame.judge, "units": frame.prompt, "groups": frame.site}
        expected = rc.certify_mean(frame.rating, 1, 5, **columns)
    frame.to_csv(data, index=False)
    assert "--proxy" in run("certify", data, *options).err
    result = run(
        "certify", data, *options, "--proxy", "judge", "--by", "site", "--out", saved, "--json"
    )
    assert json.loads(result.out)[key] == pytest.approx(expected.to_dict()[key])
    verification = rc.verify(saved, data=data)
    assert verification.failures == ()
    assert "same counts" in verification.checked[-1]


def test_table_of_counts_is_not_read_as_one_example_a_row(run, tmp_path):
    path = tmp_path / "counts.csv"
    path.write_text("label,prediction,judge,count\na,a,a,90\nb,a,b,10\n,a,a,900\n,a,b,100\n")
    result = run("certify", path, "--proxy", "judge")
    assert (result.status, "'count'" in result.err) == (2, True)


@pytest.mark.parametrize("placeholder", ["TODO", "-1", "cat"])
def test_placeholder_on_every_unlabelled_row_is_refused(placeholder):
    frame, _ = build_classes()
    with pytest.raises(rc.InputError, match="Every row has a reference"):
        certify_classes(frame.fillna(placeholder))
    with pytest.raises(rc.InputError, match="Every row has a reference"):
        rc.certify_mean([1, 1, 0, 0], proxy=[1, 1, 1, 1])


def test_class_that_only_the_reference_gives_must_be_declared():
    frame, _ = build_classes()
    frame.loc[400:420, "label"] = "TODO"
    with pytest.raises(rc.InputError, match="'TODO', which neither"):
        certify_classes(frame)
    assert certify_classes(frame, labels=[*LABELS, "TODO"]).recall("TODO").estimate == 0


@pytest.mark.parametrize("has_units", [False, True])
def test_verify_detects_a_dropped_group(has_units, tmp_path):
    frame, path = build_ratings(), tmp_path / "verdict.json"
    units = frame.prompt if has_units else None
    certificate = rc.certify_mean(
        frame.rating, 1, 5, proxy=frame.judge, units=units, groups=frame.site
    )
    rc.check(certificate, "mean@north >= 2", afresh=True).save(path)
    assert rc.verify(path).failures == ()
    content = json.loads(path.read_text())
    del content["groups"]["south"]
    path.write_text(json.dumps(content))
    assert any("The groups'" in failure for failure in rc.verify(path).failures)
