"""The sequential gate, through `check`, `plan`, the saved verdict and `verify`."""

import json
from functools import cache

import numpy as np
import pytest

import riskcert as rc

LABELS = ["ill", "well"]
COUNTS = [[190, 10], [30, 570]]


def certify_errors(error_count, size, **options):
    return rc.certify_counts([[size - error_count, error_count], [0, 0]], **options)


def certify_sites(**error_counts):
    predictions = np.concatenate([np.arange(1000) < count for count in error_counts.values()])
    sites = np.repeat(list(error_counts), 1000)
    return rc.certify(np.zeros(len(sites), bool), predictions, [False, True], groups=sites)


def get_outcomes(certificate, requirements, **options):
    verdict = rc.check(certificate, requirements, sequential=True, **options)
    return [finding.outcome for finding in verdict.findings]


@pytest.mark.parametrize(
    ("error_count", "expected"), [(10, "certified"), (25, "continue"), (70, "shown to fail")]
)
def test_outcome_follows_the_error_count(error_count, expected):
    certificate = certify_errors(error_count, 300)
    assert get_outcomes(certificate, ["error <= 0.1"]) == [expected]
    assert get_outcomes(certificate, ["accuracy >= 0.9"]) == [expected]


def test_remaining_count_is_the_size_that_passes_at_the_same_rate():
    verdict = rc.check(certify_errors(14, 200), "error <= 0.1", sequential=True)
    size = 200 + verdict.findings[0].remaining_count
    assert f"CONTINUE: add about {size - 200:,} examples" in str(verdict)
    for scale, expected in (size // 100, "continue"), (size // 100 + 2, "certified"):
        assert get_outcomes(certify_errors(7 * scale, 100 * scale), "error <= 0.1") == [expected]


def test_no_remaining_count_if_the_estimate_misses_the_requirement():
    verdict = rc.check(certify_errors(22, 200), "error <= 0.1", sequential=True)
    assert verdict.findings[0].remaining_count is None
    assert "would not pass" in verdict.summary


def test_candidates_divide_delta():
    certificates = certify_errors(9, 300, candidates=10), certify_errors(9, 300, delta=0.005)
    first, second = (rc.check(own, "error <= 0.1", sequential=True) for own in certificates)
    assert first.findings[0].bound == pytest.approx(second.findings[0].bound)


def test_cost_bound_is_the_error_bound_on_its_own_scale():
    certificate = rc.certify_counts(COUNTS, LABELS, costs=[[-2, 8], [8, -2]])
    error, risk = rc.check(certificate, ["error <= 0.1", "risk <= -1"], sequential=True).findings
    assert risk.bound == pytest.approx(10 * error.bound - 2)


def test_wildcards_need_declared_classes_and_groups():
    with pytest.raises(rc.InputError, match="--labels"):
        get_outcomes(rc.certify([0, 1, 1], [0, 1, 0]), "recall[*] >= 0.5")
    for requirement in "error@* <= 0.1", "gap(error) <= 0.1":
        with pytest.raises(rc.InputError, match="--groups"):
            get_outcomes(certify_sites(a=10, b=20), requirement)
    with pytest.raises(rc.InputError, match="'b'"):
        get_outcomes(certify_sites(a=10, b=20), "error@* <= 0.1", groups=["a", "c"])


def test_declared_group_that_has_not_appeared_blocks_a_pass():
    certificate, requirements = certify_sites(a=10, b=20), ["error@* <= 0.1", "gap(error) <= 0.1"]
    assert set(get_outcomes(certificate, requirements, groups=["a", "b"])) == {"certified"}
    outcomes = get_outcomes(certificate, requirements, groups=["a", "b", "c"])
    assert outcomes == ["certified", "certified", "continue", "continue"]


@pytest.mark.parametrize(
    ("options", "requirement"),
    [
        ({"kl": 3.0}, "error <= 0.1"),
        ({"log_ratio": 3.0}, "error <= 0.1"),
        ({"frequencies": [0.1, 0.9]}, "error <= 0.1"),
        ({}, "kappa >= 0.5"),
    ],
)
def test_refuses_what_is_not_a_mean_of_independent_examples(options, requirement):
    with pytest.raises(rc.InputError):
        get_outcomes(rc.certify_counts(COUNTS, LABELS, **options), requirement)


@cache
def build_verdicts():
    classes = rc.certify_counts(COUNTS, LABELS, costs=[[0, 10], [1, 0]], candidates=2)
    ratios = [f"{name}[*] >= 0.9" for name in ("recall", "precision", "specificity", "f1", "npv")]
    others = ["accuracy > 0.99", "risk < 0.5", "cell[ill, well] < 0.1", "selection_rate[ill] > 0.1"]
    bands = rc.certify_counts([700, 250, 50], types=rc.Bands([1, 5]))
    sites, by_site = certify_sites(a=10, b=200), ["error@* < 0.1", "gap(error) < 0.1"]
    generator = np.random.default_rng(0)
    true, units = generator.integers(2, size=900), generator.integers(300, size=900)
    first, second = (true ^ (generator.random(900) < rate) for rate in (0.15, 0.2))
    visits = rc.certify(true, first, [0, 1], units=units)
    ratings = rc.certify_mean(generator.uniform(1, 5, 900), 1, 5, units=units)
    models = rc.compare(true, first, second, labels=[0, 1], only=["error", "recall"], units=units)
    return [
        rc.check(classes, ratios + others, sequential=True),
        rc.check(bands, ["exceedance[*] <= 0.2", "rate[over 5] < 0.1"], sequential=True),
        rc.check(sites, [*by_site, "gap(error) < 0.5"], sequential=True, groups=["a", "b"]),
        rc.check(sites, by_site, sequential=True, groups=["a", "b", "c"]),
        rc.check(visits, ["accuracy > 0.7", "f1[*] > 0.8", "recall[1] < 0.5"], sequential=True),
        rc.check(ratings, ["mean >= 2", "mean <= 2.5", "mean < 3"], sequential=True),
        rc.check(models, models.list_requirements(0.02), sequential=True),
    ]


@pytest.mark.parametrize("index", range(7))
def test_saved_verdict_verifies_and_a_tighter_bound_does_not(index, tmp_path):
    verdict, path = build_verdicts()[index], tmp_path / "verdict.json"
    verdict.save(path)
    assert rc.verify(path).failures == ()
    assert rc.load_verdict(path) == verdict
    content = json.loads(path.read_text())
    for own, finding in zip(content["verdict"]["findings"], verdict.findings, strict=True):
        own["bound"] += 1e-7 if "at least" in finding.format_bound() else -1e-7
    path.write_text(json.dumps(content))
    assert len(rc.verify(path).failures) == len(verdict.findings)


def test_fixed_verdict_relabelled_as_sequential_does_not_verify(tmp_path):
    path = tmp_path / "verdict.json"
    rc.check(certify_errors(20, 300), "error <= 0.1", afresh=True).save(path)
    path.write_text(path.read_text().replace('"afresh"', '"sequential"'))
    assert any("findings[0].bound" in failure for failure in rc.verify(path).failures)


def test_plan_gives_the_expected_sequential_size():
    expected = 202  # by exact recursion over the error counts
    assert rc.plan("error <= 0.1", 0.05).sequential_size == pytest.approx(expected, rel=0.05)
    pilot = rc.certify_counts([[950, 50], [0, 3000]], LABELS)
    size = rc.plan("recall[ill] >= 0.9", pilot).sequential_size
    assert size == pytest.approx(4 * expected, rel=0.05)


def test_sequential_verdict_on_units_assumes_that_no_unit_grows():
    for units, sequential in ([1, 1, 2], True), ([1, 1, 2], False), (None, True):
        certificate = rc.certify_mean([0, 1, 1], units=units)
        verdict = rc.check(certificate, "mean >= 0.5", afresh=True, sequential=sequential)
        assert ("no unit grew" in " ".join(verdict.assumptions)) == bool(units and sequential)


def test_summary_predicts_nothing_for_a_group_without_examples():
    verdict = rc.check(certify_sites(a=10), "error@* <= 0.1", sequential=True, groups=["a", "b"])
    assert verdict.summary.endswith("Some class or group has none yet.")
