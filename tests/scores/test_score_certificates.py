"""`certify_scores`: its numbers, its file, its gate and its reports."""

import json

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

import riskcert as rc

COSTS = [[0, 1], [5, 0]]


def draw_scores(size, prevalence=0.3, seed=0, decimals=None):
    generator = np.random.default_rng(seed)
    true = (generator.random(size) < prevalence).astype(int)
    scores = 1 / (1 + np.exp(1 - 2 * true - generator.normal(size=size)))
    return true, scores if decimals is None else scores.round(decimals)


def save_and_verify(statement, directory):
    statement.save(directory / "saved.json")
    return rc.verify(directory / "saved.json")


@pytest.mark.parametrize(("size", "decimals"), [(300, None), (5000, 1), (5000, None)])
def test_estimates_match_scikit_learn(size, decimals):
    true, scores = draw_scores(size, decimals=decimals)
    certificate = rc.certify_scores(true, scores, threshold=0.437)
    predicted = scores >= 0.437
    assert certificate.auc().estimate == pytest.approx(metrics.roc_auc_score(true, scores))
    assert certificate.brier().estimate == pytest.approx(metrics.brier_score_loss(true, scores))
    assert (certificate.counts == metrics.confusion_matrix(true, predicted)).all()
    assert certificate.f1(1).estimate == pytest.approx(metrics.f1_score(true, predicted))
    assert certificate.mcc().estimate == pytest.approx(metrics.matthews_corrcoef(true, predicted))
    in_bin = (scores >= 0.3) & (scores < 0.4)
    rate = certificate.get_interval("calibration", "0.3-0.4")
    assert rate.estimate == pytest.approx(true[in_bin].mean())


def test_interpolated_counts_are_close_and_their_limits_allow_for_it():
    true, scores = draw_scores(50_000)
    later = rc.certify_scores(true, scores).apply_threshold(0.4371)
    exact = rc.certify_scores(true, scores, threshold=0.4371)
    assert later.recall(1).estimate == pytest.approx(exact.recall(1).estimate, abs=0.002)
    assert (
        later.recall(1).lower
        <= exact.recall(1).lower
        < exact.recall(1).upper
        <= later.recall(1).upper
    )
    assert "interpolated" in str(later)


def test_threshold_includes_tied_scores_and_the_next_float_excludes_them():
    certificate = rc.certify_scores([0] * 100 + [1] * 100, [1] * 100 + [2] * 100)
    assert certificate.apply_threshold(2).recall(1).lower > 0.9
    assert certificate.apply_threshold(np.nextafter(2, 3)).recall(1).upper < 0.1
    assert certificate.apply_threshold(1).specificity(1).upper < 0.1
    assert certificate.apply_threshold(np.nextafter(1, 2)).specificity(1).lower > 0.9


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("score", [0.1, 0.7])
def test_narrow_score_reaches_its_printed_and_its_binary_value(score, dtype):
    scores = dtype([score] * 50 + [0.9] * 50)
    certificate = rc.certify_scores([0] * 50 + [1] * 50, scores)
    for threshold in (score, scores[0], float(scores[0])):
        assert certificate.apply_threshold(threshold).counts.tolist() == [[0, 50], [0, 50]]


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_curve_thresholds_reproduce_their_estimates_on_narrow_scores(dtype):
    true, scores = draw_scores(1000, decimals=1)
    scores = scores.astype(dtype)
    certificate = rc.certify_scores(true, scores)
    curves = certificate.compute_curves()
    for thresholds in (curves.thresholds, curves.thresholds.tolist()):
        recalls = [(scores[true == 1] >= threshold).mean() for threshold in thresholds]
        assert recalls == pytest.approx(curves.recall.estimate)
    assert "\n  0.7 " in str(certificate)
    assert f"threshold in {dtype.__name__}" in " ".join(certificate.assumptions)


def test_list_of_narrow_scores_equals_their_array():
    true, scores = [0] * 50 + [1] * 50, np.float32([0.7] * 50 + [0.9] * 50)
    expected = rc.certify_scores(true, scores, threshold=0.7)
    assert rc.certify_scores(true, list(scores), threshold=0.7).to_dict() == expected.to_dict()


def test_wider_numpy_threshold_is_refused_only_where_the_precision_changes_a_count():
    true, scores = [0] * 50 + [1] * 50, np.float32([0.1] * 50 + [0.7] * 50)
    certificate = rc.certify_scores(true, scores)
    with pytest.raises(rc.InputError, match="Convert threshold to float32"):
        certificate.apply_threshold(np.float64(0.7))
    with pytest.raises(rc.InputError, match="Convert threshold to float32"):
        rc.certify_scores(true, scores, threshold=np.float64(0.7))
    for threshold in np.array([0.1, 0.35, scores[-1], 0.9]):
        predicted_count = certificate.apply_threshold(threshold).counts[:, 1].sum()
        assert predicted_count == (scores >= threshold).sum()


def test_verify_refuses_a_threshold_that_its_dtype_rounds(tmp_path):
    """In float32 the scores of 0.7 reach the edited threshold, but the stored counts omit them."""
    saved, scores = tmp_path / "saved.json", np.float32([0.7] * 50 + [0.9] * 50)
    rc.certify_scores([0] * 50 + [1] * 50, scores, threshold=0.705).save(saved)
    content = json.loads(saved.read_text())
    content["source"]["threshold"] = content["results"]["threshold"] = 0.70000001
    saved.write_text(json.dumps(content))
    (failure,) = rc.verify(saved).failures
    assert "source.threshold" in failure


def test_calibration_and_brier_match_clopper_pearson_at_their_shares():
    """Scores of 0 and 1 make the squared error binary, up to the width of a histogram bin."""
    true, scores = [0] * 170 + [1] * 30 + [0] * 20 + [1] * 80, [0] * 200 + [1] * 100
    certificate = rc.certify_scores(true, scores)
    expected = stats.binomtest(80, 100).proportion_ci(1 - 0.05 * 0.05 / 10)
    assert certificate.get_interval("calibration", "0.9-1")[::2] == pytest.approx(expected, 1e-6)
    low, high = stats.binomtest(50, 300).proportion_ci(1 - 0.05 * 0.05)
    assert low - 0.002 < certificate.brier().lower <= low * (511 / 512) ** 2
    assert high <= certificate.brier().upper < high + 0.002


@pytest.mark.parametrize("negative_count", [199, 200])
def test_auc_of_separated_classes_matches_its_closed_form(negative_count):
    """From a class ratio of 10, two steps take half of the tail each."""
    true = [0] * negative_count + [1] * 20
    lower = rc.certify_scores(true, range(len(true)), only=["auc"]).auc().lower
    if negative_count == 199:
        assert lower == pytest.approx(0.025 ** (1 / 20), 1e-6)
        return
    total, counts = 200 * 511 / 512 * 0.0125 ** (1 / 20), np.arange(201)
    hinges = counts[counts < total]
    excesses = np.maximum(counts - hinges[:, None], 0) @ stats.binom.pmf(counts, 200, lower)
    assert 0.012 < (excesses / (total - hinges)).min() <= 0.0125


def test_result_ignores_row_order_scale_and_label_order():
    true, scores = draw_scores(2000)
    expected = rc.certify_scores(true, scores).apply_threshold(0.5)
    names = np.where(true, "ill", "well")[::-1]
    actual = rc.certify_scores(names, 4 * scores[::-1], positive="ill").apply_threshold(2)
    assert actual.auc() == expected.auc()
    assert actual.recall("ill")[::2] == pytest.approx(expected.recall(1)[::2], abs=0.005)
    assert actual.risk([[0, 5], [1, 0]]) == pytest.approx(expected.risk(COSTS), abs=0.01)
    assert "brier" not in actual.metrics


def test_file_size_does_not_grow_with_the_rows(tmp_path):
    sizes = []
    for size in (3000, 500_000):
        rc.certify_scores(*draw_scores(size)).save(tmp_path / "saved.json")
        sizes.append((tmp_path / "saved.json").stat().st_size)
    assert sizes[1] < 1.2 * sizes[0]
    assert rc.verify(tmp_path / "saved.json")


@pytest.mark.parametrize(
    ("size", "prevalence", "options"),
    [
        (1, 1.0, {}),
        (5, 0.0, {"labels": [1, 0], "costs": COSTS}),
        (900, 0.03, {"costs": {"a": COSTS, "b": [[-1, 2], [3, 0.5]]}}),
        (900, 0.97, {"positive": 0, "delta": 1e-9}),
        (200, 0.5, {"only": ["auc"], "candidates": 3}),
        (200, 0.5, {"only": ["roc"], "delta": 0.5}),
        (200, 0.5, {"only": ["PPV", "brier"]}),
        (200, 0.5, {"by_class": True}),
        (200, 0.5, {"frequencies": [0.99, 0.01], "costs": COSTS, "groups": [0, 1] * 100}),
        (200, 0.5, {"groups": ["a"] * 150 + ["b"] * 49 + ["c"], "costs": COSTS}),
    ],
)
def test_saved_certificate_verifies_and_loads(size, prevalence, options, tmp_path):
    certificate = rc.certify_scores(*draw_scores(size, prevalence), **options)
    for own in (certificate, *map(certificate.apply_threshold, (-1, 0.4321, 2))):
        assert save_and_verify(own, tmp_path).failures == ()
        assert rc.load(tmp_path / "saved.json").to_dict() == own.to_dict()
    assert "Assumptions" in str(certificate)
    assert "Operating point" in str(own)


@pytest.mark.parametrize(
    ("prevalence", "path", "factor"),
    [
        (0.3, ("overall", "claims", "roc", "bands", 1, "lower", 20), 1.01),
        (0.3, ("overall", "claims", "roc", "delta"), 1.5),
        (0.3, ("overall", "claims", "auc", "limits", 0, "value"), 1.001),
        (0.05, ("overall", "claims", "auc", "limits", 1, "placements", "value"), 1.02),
        (0.05, ("overall", "claims", "auc", "limits", 0, "value"), 1.001),
        (0.3, ("overall", "claims", "brier", "bounds", 1, "value"), 0.99),
        (0.3, ("overall", "claims", "prevalence", "lower", 0), 1.01),
        (0.3, ("overall", "claims", "calibration", "upper", 2), 0.99),
        (0.3, ("overall", "statistics", "half_wins"), 0.99),
        (0.3, ("results", "precision", "1", "lower"), 1.0001),
        (0.3, ("results", "kappa", "lower"), 1.0001),
        (0.3, ("source", "threshold"), 1.2),
    ],
)
def test_verify_refuses_an_edited_number(prevalence, path, factor, tmp_path):
    saved = tmp_path / "saved.json"
    rc.certify_scores(*draw_scores(400, prevalence), threshold=0.5).save(saved)
    parent = content = json.loads(saved.read_text())
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = type(parent[path[-1]])(parent[path[-1]] * factor)
    saved.write_text(json.dumps(content))
    assert not rc.verify(saved)


@pytest.mark.parametrize("afresh", [False, True])
def test_verdict_on_scores_verifies(afresh, tmp_path):
    certificate = rc.certify_scores(*draw_scores(600), costs=COSTS, groups=[0, 1] * 300)
    requirements = ["auc >= 0.8", "brier < 0.2", "recall[1]@* > 0.5", "cost < 1", "kappa > 0.1"]
    verdict = rc.check(certificate.apply_threshold(0.5), requirements)
    if afresh:
        with pytest.raises(rc.InputError, match="afresh"):
            rc.check(certificate.apply_threshold(0.5), requirements, afresh=True)
        verdict = rc.check(certificate, requirements[:2], afresh=True)
    assert verdict
    assert save_and_verify(verdict, tmp_path).failures == ()
    failed = rc.check(certificate, ["auc >= 0.999", "gap(auc) < 0.01"], afresh=afresh)
    assert [finding.outcome for finding in failed.findings] == ["shown to fail", "not enough data"]
    assert save_and_verify(failed, tmp_path).failures == ()


def test_given_frequencies_determine_precision():
    certificate = rc.certify_scores(
        *draw_scores(2000, 0.5), frequencies=[0.99, 0.01], threshold=0.5
    )
    found, false_rate = certificate.recall(1).estimate, 1 - certificate.specificity(1).estimate
    expected = 0.01 * found / (0.01 * found + 0.99 * false_rate)
    assert certificate.precision(1).estimate == pytest.approx(expected)
    assert certificate.precision(1).upper < 0.1


def test_page_shows_the_bands_and_the_reliability_diagram():
    page = rc.certify_scores(*draw_scores(500), threshold=0.5).to_html()
    for text in ("score &gt;= 0.5", "ROC and precision-recall", "Calibration", "AUC"):
        assert text in page


@pytest.mark.parametrize(
    ("true", "scores", "options", "message"),
    [
        ([0, 1], [0.1, np.nan], {}, "no value in row 1"),
        ([0, 1], [-np.inf, 0.1], {}, "-inf in row 0"),
        ([0, 1], [[0.9, 0.1], [0.2, 0.8]], {}, r"probabilities\[:, 1\]"),
        ([0, 1, 2], [1, 2, 3], {}, "two classes"),
        (["a", "b"], [1, 2], {}, "positive="),
        ([0, 1], [1, 2, 3], {}, "one value for each row"),
        ([0, 1], ["low", "high"], {}, "y_score"),
        ([], [], {}, "no rows"),
        ([0, 1], [1, 2], {"only": ["quantile"]}, "only must list"),
        ([0, 1], [1, 2], {"threshold": np.nan}, "threshold"),
    ],
)
def test_bad_input_is_refused(true, scores, options, message):
    with pytest.raises(rc.InputError, match=message):
        rc.certify_scores(true, scores, **options)


def test_class_metric_without_a_threshold_names_the_remedy():
    certificate = rc.certify_scores(*draw_scores(50))
    for query in (lambda: certificate.recall(1), lambda: certificate.counts, certificate.error):
        with pytest.raises(rc.InputError, match="apply_threshold"):
            query()
