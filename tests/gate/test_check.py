import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import riskcert as rc

LABELS = ["a, b", "c] >= 1", "d"]
CERT = rc.certify_counts([[90, 10, 0], [5, 95, 0], [0, 30, 70]], LABELS, costs=1 - np.eye(3))


def outcomes(certificate, *requirements, **options):
    return [finding.outcome for finding in rc.check(certificate, requirements, **options).findings]


@pytest.mark.parametrize(("hits", "outcome"), [(59, "certified"), (58, "not enough data")])
def test_59_hits_certify_95_percent_and_58_do_not(hits, outcome):
    cert = rc.certify_counts(np.diag([hits, 500, 500]))
    assert outcomes(cert, "recall[0] >= 0.95", "error <= 0.5", afresh=True)[0] == outcome
    assert not rc.check(cert, "recall[0] >= 0.95")


def test_each_proportion_is_tested_one_sided_at_the_full_delta():
    for requirement, hits, trials in [
        ("accuracy", 255, 300),
        ("precision[c] >= 1]", 95, 135),
        ("specificity[a, b]", 195, 200),
        ("cell[a, b, a, b]", 90, 300),
    ]:
        (finding,) = rc.check(CERT, f"{requirement} >= 0.01", afresh=True).findings
        assert finding.bound == pytest.approx(stats.beta.ppf(0.05, hits, trials - hits + 1))


def test_declared_cost_is_tested_one_sided():
    (finding,) = rc.check(CERT, "risk <= 1", afresh=True).findings
    assert finding.bound == pytest.approx(stats.beta.ppf(0.95, 46, 255), rel=1e-5)


def test_showing_a_failure_shares_delta():
    assert outcomes(CERT, "recall[d] >= 0.78", afresh=True) == ["shown to fail"]
    assert outcomes(CERT, "recall[*] >= 0.78", afresh=True) == [
        "certified",
        "certified",
        "not enough data",
    ]


def test_saved_certificate_answers_with_its_own_intervals():
    (finding,) = rc.check(CERT, "F1['d'] > 50 %").findings
    assert finding.bound == CERT.f1("d").lower
    (finding,) = rc.check(CERT, "cost ≤ 9", costs=np.tri(3)).findings
    assert finding.bound == CERT.risk(np.tri(3)).upper


def test_group_and_gap_requirements_are_decided():
    true, site = np.tile([0, 1], 500), np.repeat(["x", "y"], 500)
    cert = rc.certify(true, np.where(np.arange(1000) < 200, 1 - true, true), groups=site)
    for afresh in (False, True):
        found = outcomes(cert, "error@* <= 0.1", "gap(recall[0]) <= 0.1", afresh=afresh)
        assert found == ["shown to fail", "certified", "shown to fail"]


def test_printed_bound_never_contradicts_its_outcome():
    cert = rc.certify_counts(np.diag([59, 1]))
    assert "(at least 0.95049," in str(rc.check(cert, "recall[0] >= 0.95049", afresh=True))


@pytest.mark.parametrize(
    ("requirement", "message"),
    [
        ("error = 0.1", "Cannot read"),
        ("error <= nan", "Cannot read"),
        ("error <= 10", "% sign"),
        ("auc >= 0.5", "no 'auc'"),
        ("save[x] >= 0.5", "no 'save'"),
        ("recall >= 0.5", "Say which"),
        ("recall[e] >= 0.5", "no label 'e'"),
        ("error[d] <= 0.5", "no name"),
        ("cell[d] <= 0.5", "2 of"),
        ("error@x <= 0.5", "needs groups"),
        ("gap(error) <= 0.5", "two groups"),
        ([], "at least one"),
    ],
)
def test_bad_requirements_are_refused(requirement, message):
    with pytest.raises(rc.InputError, match=message):
        rc.check(CERT, requirement, afresh=True)


subjects = st.lists(
    st.sampled_from([*CERT.metrics, *LABELS, *"[]()@*, '", "gap", "costs"]) | st.text(max_size=2),
    max_size=5,
).map("".join)
thresholds = st.sampled_from(["0.5", "-0", "1e-99", "1e99", "5%"]) | st.text(max_size=4)


@given(subjects, st.sampled_from([">=", "<", "≤", "="]), thresholds, st.booleans())
def test_any_text_gives_a_verdict_or_an_input_error(subject, comparison, threshold, afresh):
    try:
        verdict = rc.check(CERT, subject + comparison + threshold, afresh=afresh)
    except rc.InputError:
        return
    assert all(np.isfinite(finding.bound) for finding in verdict.findings)
    assert str(verdict).splitlines()[len(verdict.findings)] == verdict.summary


def test_check_accepts_a_path_and_verify_rejects_a_certificate(tmp_path):
    certificate = rc.certify_counts([[59, 0], [6, 135]])
    certificate.save(tmp_path / "c.json")
    assert rc.check(tmp_path / "c.json", "error < 0.1") == rc.check(certificate, "error < 0.1")
    with pytest.raises(rc.InputError, match="must name a saved certificate"):
        rc.verify(certificate)


def test_gap_error_names_the_missing_input():
    certificate = rc.certify([0, 1, 0, 1], [0, 1, 1, 1], groups=["a", "a", "b", "b"])
    with pytest.raises(rc.InputError, match="Say which recall"):
        certificate.gap("recall")
    with pytest.raises(rc.InputError, match="pair of groups"):
        certificate.gap("error", between="ab")


@pytest.mark.parametrize("subject", ["recall[*]", "macro_f1", "balanced_accuracy", "kappa"])
def test_requirement_on_every_class_is_refused_with_one_inferred_class(subject):
    labels = ["benign"] * 500
    with pytest.raises(rc.InputError, match=r"only 'benign'.*--labels"):
        rc.check(rc.certify(labels, labels), f"{subject} >= 0.95", afresh=True)
    declared = rc.certify(labels, labels, labels=["benign", "malignant"])
    assert not rc.check(declared, f"{subject} >= 0.95", afresh=True)


def test_verdict_names_its_classes_and_assumptions():
    certificate = rc.certify_counts([[50, 3], [4, 60]], labels=["cat", "dog"])
    text = " ".join(str(rc.check(certificate, "error <= 0.07", afresh=True)).split())
    for expected in ("'cat', 'dog'", "sample size was fixed", "--sequential", "is not valid"):
        assert expected in text


def test_upper_limit_on_a_gap_takes_no_union_over_the_groups():
    errors = np.concatenate([np.arange(1000) < count for count in range(91, 111)])
    certificate = rc.certify(0 * errors, 1 * errors, [0, 1], groups=np.arange(20_000) // 1000)
    (finding,) = rc.check(certificate, "gap(error) <= 0.1", afresh=True).findings
    expected = stats.beta.ppf(0.975, 111, 890) - stats.beta.ppf(0.025, 91, 910)
    assert expected <= finding.bound == pytest.approx(expected, rel=1e-5)


def test_ratio_without_a_class_is_about_the_positive_class():
    certificate = rc.certify_counts([[50, 3], [4, 60]], labels=["well", "ill"])
    verdict = rc.check(certificate.annotate(positive="ill"), "sensitivity >= 80%")
    assert verdict == rc.check(certificate, "recall[ill] >= 0.80")
