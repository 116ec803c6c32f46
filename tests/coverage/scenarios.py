"""Small scenarios in which every sample can be listed, one for each kind of evidence.

A scenario holds the true confusion matrices, the chance of every sample under each, and for each
sample the counts and the arguments that describe them to `certify_counts`.
"""

from dataclasses import dataclass, field
from itertools import product

import numpy as np
from scipy import special

import riskcert as rc

from . import truth
from .enumeration import (
    compute_max_probability,
    compute_probabilities,
    draw_distributions,
    enumerate_samples,
    is_missed,
)


@dataclass
class Scenario:
    p: np.ndarray
    chance: np.ndarray
    counts: np.ndarray
    evidence: list = field(default_factory=list)

    def certify(self, **terms):
        evidence = self.evidence or [{}] * len(self.counts)
        pairs = zip(self.counts, evidence, strict=True)
        return [rc.certify_counts(counts, **source, **terms) for counts, source in pairs]

    def miss(self, metrics, costs=None, **terms):
        """The worst chance that some of the metrics are missed, with all of delta on them."""
        terms.setdefault("only", metrics)
        truths = truth.select_metrics(truth.compute_class_truths(self.p, costs), *metrics)
        return compute_max_probability(
            self.chance, is_missed(self.certify(costs=costs, **terms), truths)
        )


def build_mixture(m, atoms, number=1500, **source):
    """Each example adds one of the `atoms` to the counts."""
    atoms = np.asarray(atoms, float)
    weights, drawn = draw_distributions(len(atoms), number), enumerate_samples(m, len(atoms))
    p, counts = (np.tensordot(rows, atoms, 1) for rows in (weights, drawn))
    return Scenario(p, compute_probabilities(weights, drawn), counts, [source] * len(drawn))


def cells(classes):
    return np.eye(classes**2).reshape(-1, classes, classes)


def held_out(m, classes=2):
    return build_mixture(m, cells(classes))


def soft(m, **source):
    """Precision and F1 have a fractional number of trials here, which varies with the hits."""
    atoms = [[[1, 0], [0, 0]], [[0.15, 0.85], [0, 0]], [[0, 0], [0.97, 0.03]], [[0, 0], [0.1, 0.9]]]
    return build_mixture(m, atoms, soft=True, **source)


def class_by_class(sizes, frequencies, number=1000):
    """Each class has a fixed number of examples, which has nothing to do with its frequency."""
    classes = len(sizes)
    rows = np.stack([draw_distributions(classes, number, seed=k) for k in range(classes)], 1)
    drawn = np.array(list(product(*(enumerate_samples(size, classes) for size in sizes))))
    chance = np.prod(
        [compute_probabilities(rows[:, k], drawn[:, k]) for k in range(classes)], axis=0
    )
    p = np.array(frequencies)[:, None] * rows
    return Scenario(p, chance, drawn, [{"frequencies": frequencies}] * len(drawn))


def monte_carlo(m, draws):
    """The prior itself, seen through draws with replacement from a sample. m=None is endless."""
    p, tallies = draw_distributions(4), enumerate_samples(draws, 4)
    if m is None:
        chance = compute_probabilities(p, tallies)
    else:
        chance = compute_probabilities(p, enumerate_samples(m, 4)) @ compute_probabilities(
            enumerate_samples(m, 4) / m, tallies
        )
    source = {"kl": 0.0, "m": m or 10**12, "draws": draws}
    return Scenario(p.reshape(-1, 2, 2), chance, tallies.reshape(-1, 2, 2), [source] * len(tallies))


def build_lookup_tables(m, inputs, single_draw, number=200):
    """A uniform prior on every function from a few inputs to two labels, and a Gibbs posterior.

    The posterior all but minimises the sample's error, so it overfits. Its KL is an exact sum.
    """
    tables = np.array(list(product(range(2), repeat=inputs)))
    outcome = np.array(
        [[cells(2)[2 * y + h[x]] for x in range(inputs) for y in (0, 1)] for h in tables]
    )
    weights, drawn = draw_distributions(2 * inputs, number), enumerate_samples(m, 2 * inputs)
    chance = compute_probabilities(weights, drawn)
    counts = np.einsum("sz,hzjk->shjk", drawn, outcome)
    p = np.einsum("dz,hzjk->dhjk", weights, outcome)
    log_q = special.log_softmax(3.0 * np.einsum("shkk->sh", counts), axis=1)
    q, log_ratio = np.exp(log_q), log_q + np.log(len(tables))
    if single_draw:
        chance = (chance[:, :, None] * q).reshape(number, -1)
        evidence = [{"log_ratio": value} for value in log_ratio.ravel()]
        return Scenario(
            np.tile(p, (1, len(drawn), 1, 1)), chance, counts.reshape(-1, 2, 2), evidence
        )
    evidence = [{"kl": max(value, 0.0)} for value in (q * log_ratio).sum(1)]
    p, counts = np.einsum("sh,dhjk->dsjk", q, p), np.einsum("sh,shjk->sjk", q, counts)
    return Scenario(p, chance, counts, evidence)


def build_memoriser(m, single_draw, right=0.9):
    """Inputs never repeat. The prior tosses a coin for each, and the posterior leans to its label.

    Nothing is learnt about new inputs, so all that the sample seems to show must be paid in KL.
    """
    share = np.linspace(0.02, 0.98, 49)
    classes = np.stack([share, 1 - share], 1)[:, :, None]
    confusion = np.array([[right, 1 - right], [1 - right, right]])
    p, log_ratios = classes * np.full((2, 2), 0.5), np.log(confusion / 0.5)
    if single_draw:
        drawn = enumerate_samples(m, 4)
        evidence = [{"log_ratio": max(value, 0.0)} for value in drawn @ log_ratios.ravel()]
        chance = compute_probabilities((classes * confusion).reshape(-1, 4), drawn)
        return Scenario(p, chance, drawn.reshape(-1, 2, 2), evidence)
    drawn, kl = enumerate_samples(m, 2), m * confusion[0] @ log_ratios[0]
    chance = compute_probabilities(classes[:, :, 0], drawn)
    return Scenario(p, chance, drawn[:, :, None] * confusion, [{"kl": kl}] * len(drawn))
