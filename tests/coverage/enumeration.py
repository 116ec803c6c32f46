"""The exact chance that a certificate misses, by listing every sample."""

from itertools import combinations

import numpy as np
from scipy import special

TRUTH_ROUNDING = 1e-11


def enumerate_samples(m, kinds):
    """Every way in which m examples can fall into some kinds, one to a row."""
    separators = np.array(list(combinations(range(m + kinds - 1), kinds - 1)))
    return np.diff(separators, prepend=-1, append=m + kinds - 1) - 1


def compute_probabilities(p, counts):
    """The multinomial probability of each sample (columns) under each distribution (rows)."""
    ways = special.gammaln(counts.sum(1) + 1) - special.gammaln(counts + 1).sum(1)
    return np.exp(ways + np.log(np.maximum(p, 1e-300)) @ counts.T)


def draw_distributions(kinds, number=1500, seed=0):
    """Even ones, lopsided ones, and a third with exact zeros."""
    rng = np.random.default_rng(seed)
    p = rng.gamma(rng.choice([0.15, 0.5, 1, 4], (number, 1)), size=(number, kinds)) + 1e-9
    zeros = (rng.random(p.shape) < 0.4) & (p < p.max(1, keepdims=True))
    p[::3] *= ~zeros[::3]
    return p / p.sum(1, keepdims=True)


def list_interval_ends(certificates, query):
    """The lower and upper ends that each certificate gives for one query."""
    name, *arguments = query
    intervals = (
        c.gap(*arguments) if name == "gap" else c.get_interval(*query) for c in certificates
    )
    return np.array([interval[::2] for interval in intervals]).T


def is_outside(value, lower, upper):
    """For each distribution and sample. A true value may depend on the sample too."""
    value = value.reshape(len(value), -1)
    return (value < lower - TRUTH_ROUNDING) | (value > upper + TRUTH_ROUNDING)


def is_missed(certificates, truths):
    """Whether any of the queries is wrong."""
    assert truths
    wrong = False
    for query, value in truths.items():
        wrong = wrong | is_outside(value, *list_interval_ends(certificates, query))
    return wrong


def compute_max_probability(chance, wrong):
    """The chance of being wrong, under the distribution that makes it largest."""
    np.testing.assert_allclose(chance.sum(1), 1, rtol=1e-9)
    return (chance * wrong).sum(1).max()


def is_later_cost_missed(certificates, p, directions=8):
    """Whether an adversary who has seen the sample, and knows the truth, finds a wrong cost.

    It tries random costs, and those that punish what the sample showed least.
    """
    rng = np.random.default_rng(1)
    p = p.reshape(len(p), -1, certificates[0].counts.size)
    p = np.broadcast_to(p, (len(p), len(certificates), p.shape[-1]))
    wrong = np.zeros(p.shape[:2], bool)
    for index, certificate in enumerate(certificates):
        observed = certificate.counts
        cost_matrices = [1 / (observed + 0.1), *rng.normal(size=(directions - 1, *observed.shape))]
        for costs in cost_matrices:
            lower, _, upper = certificate.risk(costs)
            wrong[:, index] |= is_outside(p[:, index] @ costs.ravel(), lower, upper)[:, 0]
    return wrong


def compute_max_misses(runs, delta):
    """A count that a method missing with probability delta exceeds once in a thousand seeds."""
    return int(np.argmax(special.bdtrc(np.arange(runs + 1), runs, delta) < 1e-3))
