import itertools

import numpy as np
import pytest
from coverage import truth
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats
from sklearn import metrics

import riskcert as rc

COUNTS = np.array([[500, 30, 10], [40, 600, 20], [0, 50, 400]])
SOURCES = [{}, {"soft": True}, {"kl": 2.0}, {"log_ratio": -0.5}]

matrices = (
    st.integers(1, 4)
    .flatmap(lambda k: arrays(np.int64, (k, k), elements=st.sampled_from([0, 0, 1, 7, 300, 10**9])))
    .filter(np.any)
)


def compute_exact_interval(hits, trials, delta):
    return stats.binomtest(hits, trials).proportion_ci(1 - delta)


def list_intervals(stated):
    if isinstance(stated, dict) and "lower" in stated:
        yield stated
    elif isinstance(stated, dict):
        for value in stated.values():
            yield from list_intervals(value)


@pytest.mark.parametrize("seed", range(4))
def test_estimates_agree_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    true = rng.choice(2 + seed, 400)
    said = np.where(rng.random(400) < 0.3 * seed, true, rng.choice(2 + seed, 400))
    cert = rc.certify(true, said)
    overall = {
        "accuracy": metrics.accuracy_score(true, said),
        "balanced_accuracy": metrics.balanced_accuracy_score(true, said),
        "macro_f1": metrics.f1_score(true, said, average="macro"),
        "kappa": metrics.cohen_kappa_score(true, said),
        "mcc": metrics.matthews_corrcoef(true, said),
    }
    for name, expected in overall.items():
        assert cert.get_interval(name).estimate == pytest.approx(expected), name
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(true, said)
    for label in cert.labels:
        assert cert.precision(label).estimate == pytest.approx(precision[label])
        assert cert.recall(label).estimate == pytest.approx(recall[label])
        assert cert.f1(label).estimate == pytest.approx(f1[label])
        specificity = metrics.recall_score(true != label, said != label)
        assert cert.specificity(label).estimate == pytest.approx(specificity)
    assert (cert.counts == metrics.confusion_matrix(true, said)).all()


def test_error_alone_is_clopper_pearson():
    lower, _, upper = rc.certify_counts(COUNTS, only=["error"]).error()
    expected = compute_exact_interval(150, 1650, 0.05)
    assert lower <= expected.low < expected.high <= upper
    assert (lower, upper) == pytest.approx(expected, rel=1e-6)


def test_zero_errors_match_the_reference_at_small_delta():
    error = rc.certify(["ok"] * 2000, ["ok"] * 2000, only=["error"], delta=1e-8).error()
    assert error.upper == pytest.approx(0.0095114, abs=1e-7)
    assert str(error) == "[0, 0.00952]"


def test_family_alone_is_bonferroni_clopper_pearson():
    cert = rc.certify_counts(COUNTS, only=["recall", "precision"])
    assert cert.recall(0)[::2] == pytest.approx(
        compute_exact_interval(500, 540, 0.05 / 6), rel=1e-6
    )
    assert cert.precision(1)[::2] == pytest.approx(
        compute_exact_interval(600, 680, 0.05 / 6), rel=1e-6
    )
    assert cert.f1(1).lower == pytest.approx(stats.hmean([cert.recall(1)[0], cert.precision(1)[0]]))


def test_shared_delta_widens_intervals_slightly():
    cert = rc.certify_counts(COUNTS)
    for metric, *arguments in [("error",), ("recall", 0), ("f1", 2), ("cell", 0, 1)]:
        shared = cert.get_interval(metric, *arguments)
        alone = rc.certify_counts(COUNTS, only=[metric]).get_interval(metric, *arguments)
        assert shared.upper - shared.lower < 1.4 * (alone.upper - alone.lower)


def test_posterior_pays_the_exact_constant_even_at_no_kl():
    for kl in (0.0, 12.0):
        upper = rc.certify_counts(COUNTS, only=["error"], kl=kl).error().upper
        hits = np.arange(1651)
        xi = stats.binom.pmf(hits, 1650, hits / 1650).sum()
        reached = stats.entropy([150, 1500], [upper, 1 - upper])
        assert reached == pytest.approx((kl + np.log(xi / 0.05)) / 1650)
        assert upper > compute_exact_interval(150, 1650, 0.05).high


def test_monte_carlo_is_paid_for_and_vanishes_with_many_draws():
    exact = rc.certify_counts(COUNTS, kl=3.0).error().upper
    few, many = (
        rc.certify_counts(COUNTS * n, kl=3.0, m=1650, draws=1650 * n).error().upper
        for n in (1, 10**6)
    )
    assert exact < many < exact + 0.001 < few


def test_rows_are_true_and_columns_are_predicted():
    cert = rc.certify(["cat", "cat", "dog"], ["cat", "dog", "dog"])
    assert cert.cell("cat", "dog").estimate == pytest.approx(1 / 3)
    assert cert.cell("dog", "cat").estimate == 0
    assert cert.risk({("cat", "dog"): 6, ("dog", "cat"): 1}).estimate == pytest.approx(2)


def test_error_does_not_depend_on_inferred_labels():
    one = rc.certify(["ok"] * 50, ["ok"] * 50)
    assert one.error().upper > 0.05
    for n_labels in (2, 5):
        labels = list(range(n_labels)) * 50
        assert rc.certify(labels[:50], labels[:50]).error() == one.error()
    assert rc.certify(["ok"] * 50, ["ok"] * 50, only=["cell"]).error()[::2] == (0, 1)
    assert any("no others exist" in sentence for sentence in one.assumptions)


def test_unobserved_declared_class_has_a_trivial_interval():
    cert = rc.certify(["a", "b"], ["a", "b"], labels=["b", "c", "a"])
    assert cert.labels == ("b", "c", "a")
    assert cert.recall("c") == (0, None, 1)
    assert cert.balanced_accuracy().estimate is None


def test_shares_do_not_depend_on_the_counts():
    shares = [rc.certify_counts(counts).shares for counts in (COUNTS, COUNTS.T, np.eye(3) * 550)]
    assert shares[0] == shares[1] == shares[2]
    assert 0.0499 < sum(shares[0].values()) <= 0.05


def test_candidates_divide_delta():
    divergence_value = rc.certify_counts(COUNTS, candidates=20).to_dict()
    assert divergence_value | {"delta": 0.0025} == rc.certify_counts(COUNTS, delta=0.0025).to_dict()


def test_each_number_names_its_claim():
    cert = rc.certify_counts(COUNTS, costs=[[0, 1, 9], [1, 0, 1], [4, 1, 0]])
    assert cert.recall(0).claims == ("recall (Clopper-Pearson)",) * 2
    assert cert.risk().claims[1] == "risk[costs]"
    assert cert.risk(3 - 3 * np.eye(3)).claims == ("error", "error")


def test_ratios_from_cells_are_the_worst_corners():
    cert = rc.certify_counts([[80, 20], [10, 90]], only=["cell"])
    corners = itertools.product(cert.cell(0, 0)[::2], cert.cell(1, 0)[::2])
    precisions = [tp / (tp + fp) for tp, fp in corners]
    assert cert.precision(0)[::2] == pytest.approx((min(precisions), max(precisions)))


@given(matrices, st.sampled_from(SOURCES), st.sampled_from([1e-100, 0.05, 0.5]))
def test_every_interval_contains_its_estimate(counts, source, delta):
    costs = np.arange(counts.size).reshape(counts.shape) - 2.0
    stated = rc.certify_counts(counts, costs=costs, delta=delta, **source).to_dict()
    intervals = list(list_intervals(stated))
    assert len(intervals) > 10
    for lower, estimate, upper in (interval.values() for interval in intervals):
        assert lower <= upper
        assert estimate is None or lower - 1e-9 <= estimate <= upper + 1e-9


def test_counts_in_one_cell_give_nonzero_widths():
    cert = rc.certify_counts(np.reshape([5, 0, 0, 0, 0, 0, 0, 0, 0], (3, 3)))
    assert all(i["upper"] > i["lower"] for i in list_intervals(cert.to_dict()))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"matrix": [[1, 2, 3], [4, 5, 6]]}, "square"),
        ({"matrix": [[1, -1], [0, 1]]}, "from 0"),
        ({"matrix": [[1, np.nan], [0, 1]]}, "from 0"),
        ({"matrix": [[0, 0], [0, 0]]}, "no examples"),
        ({"matrix": [[0.5, 0.1], [0.1, 0.3]]}, "whole numbers"),
        ({"matrix": [[0.5, 0.1], [0.1, 0.7]], "kl": 1}, "add up to"),
        ({"matrix": [[3.3, 1.2], [0.5, 5]], "soft": True}, "Each row"),
        ({"labels": ["a", "b"]}, "shape"),
        ({"kl": -1}, "negative"),
        ({"kl": np.nan}, "finite"),
        ({"kl": 1, "draws": 1650}, "needs m"),
        ({"kl": 1, "m": 10**6}, "add up to"),
        ({"kl": 1, "m": 100, "draws": 10**6}, "add up to"),
        ({"m": 1650}, "need kl"),
        ({"kl": 1, "log_ratio": 1}, "not both"),
        ({"kl": 1, "by_class": True}, "held-out"),
        ({"delta": 95}, "0.05"),
        ({"only": ["recal"]}, "recall"),
        ({"only": []}, "only must"),
        ({"candidates": 0}, "whole number"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(rc.InputError, match=message):
        rc.certify_counts(**{"matrix": COUNTS} | arguments)


def test_sample_weights_are_refused():
    with pytest.raises(rc.InputError, match="weights break"):
        rc.certify([0, 1], [0, 1], sample_weight=[1, 2])


def test_crosstab_is_matched_by_name():
    import pandas as pd

    true, said = pd.Series(list("aabbcc")), pd.Series(list("acccca"))
    crosstab = pd.crosstab(true, said)
    assert rc.certify_counts(crosstab).to_dict() == rc.certify(true, said).to_dict()
    with pytest.raises(rc.InputError, match="totals"):
        rc.certify_counts(pd.crosstab(true, said, margins=True))


def test_changing_the_inputs_later_changes_nothing():
    counts, costs = COUNTS.astype(float), 1 - np.eye(3)
    cert = rc.certify_counts(counts, costs=costs)
    counts[:], costs[:] = 1, 0
    assert cert.risk().estimate == pytest.approx(150 / 1650)


def test_get_interval_accepts_aliases_and_the_added_ratios():
    cert = rc.certify_counts([[50, 3, 1], [4, 60, 2], [0, 5, 40]], labels=["a", "b", "c"])
    assert cert.get_interval("sensitivity", "a") == cert.recall("a")
    assert cert.get_interval("PPV", "b") == cert.precision("b")
    assert cert.get_interval("npv", "a").estimate == pytest.approx(107 / 111)
    assert cert.get_interval("selection_rate", "b").estimate == pytest.approx(68 / 165)
    for arguments in [("recall",), ("error", "a"), ("auc",)]:
        with pytest.raises(rc.InputError):
            cert.get_interval(*arguments)


def test_npv_of_two_classes_is_the_precision_of_the_other():
    cert = rc.certify_counts([[210, 30], [36, 24]])
    assert cert.get_interval("npv", 1) == cert.precision(0)


def test_selection_rate_has_groups_and_gaps():
    predicted = np.r_[np.arange(1000) % 2, np.arange(1000) % 10 == 0]
    cert = rc.certify(np.arange(2000) % 2, predicted, groups=np.repeat(["a", "b"], 1000))
    gap = cert.gap("selection_rate", 1)
    assert 0.25 < gap.lower < gap.estimate == pytest.approx(0.4)
    assert cert.to_dict()["gaps"]["selection_rate"]["1"]["upper"] == gap.upper


@pytest.mark.parametrize(
    "counts", [[[420, 60], [72, 48]], [[950, 30], [5, 15]], [[240, 10], [15, 235]]]
)
@pytest.mark.parametrize("metric", ["kappa", "mcc"])
def test_binary_agreement_is_within_2_5_times_the_bootstrap_width(counts, metric):
    size = np.sum(counts)
    resamples = np.random.default_rng(0).multinomial(size, np.ravel(counts) / size, 4000)
    values = truth.compute_class_truths(resamples.reshape(-1, 2, 2) / size)[metric,]
    lower, _, upper = rc.certify_counts(counts).get_interval(metric)
    assert upper < 1
    assert upper - lower <= 2.5 * np.subtract(*np.quantile(values, [0.975, 0.025]))


def test_confidence_given_as_delta_is_refused():
    with pytest.raises(rc.InputError, match=r"use 0\.05"):
        rc.certify_counts([[50, 3], [4, 60]], delta=0.95)
    with pytest.raises(rc.InputError, match=r"use 0\.05"):
        rc.plan("error <= 0.1", 0.05, delta=0.95)


def test_equal_class_counts_lead_the_assumptions():
    balanced = [[45, 5], [2, 48]]
    assert "same number of examples" in rc.certify_counts(balanced).assumptions[0]
    for cert in rc.certify_counts(balanced, by_class=True), rc.certify_counts([[45, 5], [2, 47]]):
        assert "same number of examples" not in " ".join(cert.assumptions)
