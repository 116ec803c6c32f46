"""How often intervals on a confusion matrix really hold, and how wide they are.

python benchmarks/coverage.py [--plot docs/images/coverage.png]
"""

import argparse
import warnings
from functools import partial
from types import SimpleNamespace
from unittest import mock

import numpy as np
from matplotlib.figure import Figure
from scipy import special, stats
from statsmodels.stats.proportion import multinomial_proportions_confint, proportion_confint

import riskcert as rc

DELTA = 0.05
SIZES = (30, 100, 300, 1000, 3000, 10_000)
RUNS, SLOW_RUNS, RESAMPLES = 4000, 200, 4999
TRUTHS = {
    "Even classes": np.array([26, 4, 3, 4, 25, 4, 3, 4, 27]) / 100,
    "A rare class": np.array([850, 40, 5, 20, 65, 3, 2, 1, 14]) / 1000,
}
ERRORS = np.geomspace(0.001, 0.5, 2000)


def certify_cells(counts, only=None):
    cells = rc.certify_counts(
        counts.reshape(3, 3), only=only, delta=DELTA
    ).analyzer.cells.to_dense()
    return cells.lower.ravel(), cells.upper.ravel()


def certify_error(counts):
    return rc.certify_counts([counts[::-1], [0, 0]], only=["error"], delta=DELTA).error()[::2]


def binomial(counts, method, delta):
    return proportion_confint(counts, counts.sum(), delta, method)


def goodman(counts):
    return multinomial_proportions_confint(counts, DELTA, "goodman").T


def sison_glaz(counts):
    """With the ufunc behind SciPy's Poisson distribution, which spares its checks on each call."""
    with mock.patch.object(
        stats.poisson, "cdf", lambda k, mean: special.pdtr(k, mean) if k >= 0 else 0.0
    ):
        return multinomial_proportions_confint(counts, DELTA, "sison-glaz").T


def bootstrap(counts, delta):
    """Resampling the examples gives multinomial counts, so those are drawn directly."""
    m = counts.sum()
    resampled = np.random.default_rng(counts).multinomial(m, counts / m, RESAMPLES).T / m
    return stats.bootstrap(
        (counts,),
        lambda sample, axis: sample,
        n_resamples=0,
        confidence_level=1 - delta,
        method="percentile",
        bootstrap_result=SimpleNamespace(bootstrap_distribution=resampled),
    ).confidence_interval


# Each promises all nine cells at once. Wald and the bootstrap get Bonferroni's correction for it.
SIMULTANEOUS = {
    "riskcert, default": (certify_cells, RUNS),
    "riskcert, cells only": (partial(certify_cells, only=["cell"]), RUNS),
    "Goodman (Wilson, corrected)": (goodman, RUNS),
    "Sison-Glaz": (sison_glaz, SLOW_RUNS),
    "Wald, corrected": (partial(binomial, method="normal", delta=DELTA / 9), RUNS),
    "Bootstrap, corrected": (partial(bootstrap, delta=DELTA / 9), SLOW_RUNS),
}
SINGLE = {
    "riskcert, error only": certify_error,
    "Wilson": partial(binomial, method="wilson", delta=DELTA),
    "Wald": partial(binomial, method="normal", delta=DELTA),
    "Bootstrap": partial(bootstrap, delta=DELTA),
}


def measure_cell_coverage(method, runs, p, m):
    """How often every cell is covered, and the mean width. Methods see the same samples."""
    drawn = np.random.default_rng(m).multinomial(m, p, runs)
    lower, upper = np.moveaxis([method(counts) for counts in drawn], 1, 0)
    return ((lower <= p) & (p <= upper)).all(1).mean(), (upper - lower).mean()


def measure_error_coverage(method, m):
    """Exact coverage: the least and the mean over `ERRORS`, and then the mean width."""
    mistakes = np.arange(m + 1)
    ends = [np.reshape(method(np.array([k, m - k])), (2, -1))[:, 0] for k in mistakes]
    (lower, upper), errors = np.transpose(ends), ERRORS[:, None]
    chance = stats.binom.pmf(mistakes, m, errors)
    covered = (chance * ((lower <= errors) & (errors <= upper))).sum(1)
    return covered.min(), covered.mean(), (chance @ (upper - lower)).mean()


def print_table(title, sizes, rows):
    print(f"\n| {title} | {' | '.join(f'm = {m:,}' for m in sizes)} |")
    print("| --- " * (len(sizes) + 1) + "|")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def plot(measured, path):
    figure = Figure((10, 7), layout="constrained")
    axes = figure.subplots(2, len(measured), sharex=True, sharey="row")
    colours = ["#0072b2", "#56b4e9", "#009e73", "#e69f00", "#d55e00", "#cc79a7"]
    for (above, below), (title, rows) in zip(axes.T, measured.items(), strict=True):
        for (name, row), colour, marker in zip(rows.items(), colours, "oos^vD", strict=True):
            style = {"color": colour, "marker": marker, "markersize": 4}
            above.plot(SIZES, 100 * row[:, 0], label=name, **style)
            below.plot(SIZES, row[:, 1] / rows["riskcert, cells only"][:, 1], **style)
        above.axhline(100 * (1 - DELTA), color="black", linewidth=0.8, linestyle="--")
        above.set(title=title, xscale="log")
        above.set_yscale(
            "function", functions=(lambda y: -np.log(103 - y), lambda y: 103 - np.exp(-y))
        )
        above.set(ylim=(-8, 100.2), yticks=[0, 50, 75, 85, 90, 95, 98, 100])
        below.set_xticks(SIZES, [f"{m:,}" for m in SIZES])
        below.set(xlabel="Examples")
    axes[0, 0].set_ylabel("All nine cells covered (%)\ndashed: the promise")
    axes[1, 0].set_ylabel("Mean width,\nrelative to riskcert's cells only")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", help="where to save the figure")
    path = parser.parse_args().plot
    warnings.simplefilter("ignore")  # the approximations warn of empty cells
    measured = {}
    for title, p in TRUTHS.items():
        measured[title] = rows = {
            name: np.array([measure_cell_coverage(*method, p, m) for m in SIZES])
            for name, method in SIMULTANEOUS.items()
        }
        cells = {name: [f"{c:.1%} ({w:.3g})" for c, w in row] for name, row in rows.items()}
        print_table(title, SIZES, cells)

    sizes, shown = (30, 300, 3000), "{:.1%} / {:.1%} ({:.3g})"
    cells = {
        name: [shown.format(*measure_error_coverage(f, m)) for m in sizes]
        for name, f in SINGLE.items()
    }
    print_table("One error", sizes, cells)
    if path:
        plot(measured, path)


if __name__ == "__main__":
    main()
