"""Seeded simulations at realistic sizes, from raw predictions, where the truth is known."""

import numpy as np
import pytest
from scipy import stats

import riskcert as rc

from . import truth
from .enumeration import compute_max_misses, is_missed, is_outside

DELTA, RUNS = 0.3, 60
P = np.array([[0.60, 0.04, 0.01], [0.05, 0.22, 0.03], [0.002, 0.008, 0.04]])
COSTS = np.array([[0, 1, 5], [2, 0, 1], [20, 3, 0]])


def misses(certificates, truths):
    answered = truth.select_metrics(truths, *certificates[0].metrics, "gap", "mean_error")
    return is_missed(certificates, {query: np.reshape(v, 1) for query, v in answered.items()})[0]


def assert_covers(wrong):
    assert wrong.sum() <= compute_max_misses(len(wrong), DELTA)


def draw(rng, p, m):
    return np.unravel_index(rng.choice(p.size, m, p=p.ravel()), p.shape)


def test_groups_and_gaps_are_covered():
    rng, only = np.random.default_rng(0), ["error", "recall"]
    p = np.array([0.7 * P, 0.28 * P.T, 0.02 * P[::-1]])
    parts = truth.select_metrics(
        truth.compute_class_truths(p / p.sum((1, 2), keepdims=True)), *only
    )
    truths = truth.select_metrics(truth.compute_class_truths(p.sum(0)), *only)
    truths |= {("gap", *query): np.ptp(values) for query, values in parts.items()}
    certificates = []
    for _ in range(3 * RUNS):
        group, true, predicted = draw(rng, p, 2000)
        certificates.append(
            rc.certify(true, predicted, range(3), only=only, delta=DELTA, groups=group)
        )
    wrong = misses(certificates, truths)
    for g in range(3):
        wrong |= misses([c.group(g) for c in certificates], {q: v[g] for q, v in parts.items()})
    lower, _, upper = np.transpose([c.gap("error", between=(0, 1)) for c in certificates])
    assert_covers(wrong | is_outside(-np.diff(parts["error",][:2]), lower, upper)[0])


@pytest.mark.parametrize("only", [None, ["risk"], ["error"], ["balanced_accuracy"]])
def test_stratified_sample_is_covered(only):
    rng, sizes, shares = np.random.default_rng(1), [60, 150, 400], P.sum(1)
    true, certificates = np.repeat(range(3), sizes), []
    for _ in range(RUNS):
        predicted = np.concatenate(
            [rng.choice(3, n, p=P[k] / shares[k]) for k, n in enumerate(sizes)]
        )
        certificates.append(
            rc.certify(true, predicted, costs=COSTS, only=only, delta=DELTA, frequencies=shares)
        )
    assert_covers(misses(certificates, truth.compute_class_truths(P, COSTS)))


def test_heavy_tailed_regression_is_covered():
    rng, noise = np.random.default_rng(2), stats.t(2, loc=0.3)
    bands = rc.Bands(np.arange(-4, 4.5, 0.5), "signed")
    truths = {("exceedance", edge): noise.sf(edge) for edge in bands.edges}
    truths |= {("quantile", level): noise.ppf(level) for level in (0.05, 0.5, 0.9, 0.999)}
    truths["mean_error", 3] = noise.expect(lb=-3, ub=3) + 3 * (noise.sf(3) - noise.cdf(-3))
    targets = rng.normal(size=(RUNS, 3000))
    certificates = [
        rc.certify(y, y + noise.rvs(len(y), random_state=rng), types=bands, delta=DELTA)
        for y in targets
    ]
    assert_covers(misses(certificates, truths))


@pytest.mark.parametrize("only", [None, ["precision"], ["f1"]])
def test_soft_outputs_are_covered(only):
    rng, shares = np.random.default_rng(3), P.sum(1)
    rows, certificates = P / shares[:, None], []
    for _ in range(RUNS):
        true = rng.choice(3, 500, p=shares)
        # Dirichlet outputs with mean `rows`, most of them nearly hard: the noisiest kind.
        outputs = rng.gamma(0.3 * rows[true]) + 1e-300
        outputs /= outputs.sum(1, keepdims=True)
        certificates.append(rc.certify(true, outputs, range(3), only=only, delta=DELTA, soft=True))
    truths = truth.compute_class_truths(P)
    assert_covers(misses(certificates, truths))


@pytest.mark.parametrize(("m", "draws"), [(300, 30_000), (30_000, 300), (1000, 1000)])
def test_monte_carlo_tallies_are_covered(m, draws):
    rng, only, certificates = np.random.default_rng(4), ["error", "precision", "risk"], []
    for _ in range(RUNS // 2):
        sample = rng.multinomial(m, P.ravel())
        tally = rng.multinomial(draws, sample / m).reshape(P.shape)
        certificates.append(
            rc.certify_counts(tally, None, COSTS, only, DELTA, kl=0, m=m, draws=draws)
        )
    assert_covers(
        misses(certificates, truth.select_metrics(truth.compute_class_truths(P, COSTS), *only))
    )


def test_repeated_units_are_covered():
    rng, certificates = np.random.default_rng(5), []
    for _ in range(RUNS):
        true, predicted = draw(rng, P, 200)
        visits = np.where(true == predicted, 12, 2)
        patient, true, predicted = (
            column.repeat(visits) for column in (np.arange(200), true, predicted)
        )
        certificates.append(rc.certify(true, predicted, only="error", delta=DELTA, units=patient))
    assert_covers(
        misses(certificates, truth.select_metrics(truth.compute_class_truths(P), "error"))
    )


def test_difference_of_similar_models_is_covered():
    rng = np.random.default_rng(6)
    switch = 0.9 * np.eye(3) + 0.1 * np.array([[0.8, 0.2, 0], [0, 0.5, 0.5], [0.3, 0, 0.7]])
    p = P[:, :, None] * switch
    difference = np.vdot(p.sum(2) - p.sum(1), COSTS)
    lower, _, upper = np.transpose(
        [rc.compare(*draw(rng, p, 3000), range(3), COSTS, DELTA) for _ in range(3 * RUNS)]
    )
    assert_covers(is_outside(np.array([difference]), lower, upper)[0])
