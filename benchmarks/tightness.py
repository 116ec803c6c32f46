"""How tight certificates are, beside the intervals that one would otherwise use.

    python benchmarks/tightness.py [PREDICTIONS.csv ...]

Slack is the upper bound minus the estimate. Two models fitted here are always included.
"""

import sys
from pathlib import Path

import numpy as np
from scipy import stats
from sklearn.datasets import load_digits, make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import confusion_matrix

import riskcert as rc
from riskcert import tables

DELTA = 0.05
COST_DRAW_COUNT = 9
RUN_COUNT = 1000
RESAMPLE_COUNT = 1000
FAMILIES = ("error", "recall", "precision", "f1", "cell")


def print_table(headers, rows):
    print(f"\n| {' | '.join(headers)} |\n{'| --- ' * len(headers)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


# Peers for the mean of values in [0, 1]. Each returns a two-sided interval at DELTA.


def compute_riskcert_interval(values, _):
    return rc.certify_mean(values, delta=DELTA).mean()[::2]


def compute_normal_interval(values, _):
    return values.mean() + np.array([-1, 1]) * stats.norm.isf(DELTA / 2) * stats.sem(values)


def compute_bootstrap_interval(values, rng):
    means = rng.choice(values, (RESAMPLE_COUNT, len(values))).mean(1)
    return np.quantile(means, [DELTA / 2, 1 - DELTA / 2])


def compute_hoeffding_interval(values, _):
    return values.mean() + np.array([-1, 1]) * np.sqrt(np.log(2 / DELTA) / (2 * len(values)))


def compute_bernstein_interval(values, _):
    """Maurer and Pontil's empirical Bernstein bound."""
    size, log_term = len(values), np.log(4 / DELTA)
    radius = np.sqrt(2 * values.var(ddof=1) * log_term / size) + 7 * log_term / (3 * (size - 1))
    return values.mean() + np.array([-1, 1]) * radius


def compute_betting_interval(values, _):
    """Waudby-Smith and Ramdas's hedged capital interval, with bets truncated at 3/4."""
    steps, log_term = np.arange(2, len(values) + 2), np.log(2 / DELTA)
    means = (0.5 + values.cumsum()) / steps
    variances = np.append(0.25, (0.25 + ((values - means) ** 2).cumsum()) / steps)[:-1]
    bets = np.sqrt(2 * log_term / (len(values) * variances))

    def find_lower_end(x):
        low, high = 0.0, 1.0
        for _ in range(18):
            mean = (low + high) / 2
            log_capital = np.log1p(np.minimum(bets, 0.75 / mean) * (x - mean)).cumsum().max()
            low, high = (mean, high) if log_capital >= log_term else (low, mean)
        return low

    return find_lower_end(values), 1 - find_lower_end(1 - values)


METHODS = {
    "riskcert": compute_riskcert_interval,
    "Normal": compute_normal_interval,
    "Bootstrap": compute_bootstrap_interval,
    "Betting": compute_betting_interval,
    "Empirical Bernstein": compute_bernstein_interval,
    "Hoeffding": compute_hoeffding_interval,
}


def define_graded_values(size, deviation):
    """A sampler of Beta values with mean 0.7, and that mean."""
    concentration = 0.21 / deviation**2 - 1
    return lambda rng: rng.beta(0.7 * concentration, 0.3 * concentration, size), 0.7


def define_unit_errors(correlation):
    """A sampler of the error rates of 300 units of 10 rows, and their mean."""
    concentration = 1 / max(correlation, 1e-9) - 1
    shape = 0.1 * concentration, 0.9 * concentration
    return lambda rng: rng.binomial(10, rng.beta(*shape, 300)) / 10, 0.1


def define_discrete_values(size, support, probabilities):
    return lambda rng: rng.choice(support, size, p=probabilities), np.dot(support, probabilities)


SCENARIOS = {
    **{f"1,000 grades, sd {sd}": define_graded_values(1000, sd) for sd in (0.3, 0.15, 0.05, 0.01)},
    "100 grades, sd 0.15": define_graded_values(100, 0.15),
    "50 scores: 0, 0.5, 1 at 2%, 4%, 94%": define_discrete_values(
        50, [0, 0.5, 1], [0.02, 0.04, 0.94]
    ),
    "200 costs: 0, 0.1, 1 at 94%, 5%, 1%": define_discrete_values(
        200, [0, 0.1, 1], [0.94, 0.05, 0.01]
    ),
    **{f"300 units, correlation {rho}": define_unit_errors(rho) for rho in (0, 0.1, 0.5)},
}


def compare_mean_intervals():
    """Each method's mean width over the normal interval's, and its simulated coverage."""
    for name, (draw_sample, truth) in SCENARIOS.items():
        rng = np.random.default_rng(0)
        samples = [draw_sample(rng) for _ in range(RUN_COUNT)]
        ends = {key: np.clip([f(x, rng) for x in samples], 0, 1) for key, f in METHODS.items()}
        normal_width = np.diff(ends["Normal"]).mean()
        cells = [
            f"{np.diff(own).mean() / normal_width:.2f} "
            f"({np.mean((own[:, 0] <= truth) & (truth <= own[:, 1])):.1%})"
            for own in ends.values()
        ]
        yield name, *cells


def compare_unit_intervals():
    """The error's width over the normal interval's on unit means, in 50 samples."""
    for correlation in (0, 0.1, 0.5):
        rng, widths = np.random.default_rng(0), []
        for _ in range(50):
            rates = define_unit_errors(correlation)[0](rng)
            errors = rng.permuted(np.arange(10) < np.rint(10 * rates)[:, None], axis=1)
            true, units = rng.integers(0, 2, 3000), np.arange(3000) // 10
            predicted = true ^ errors.ravel()
            certificates = [
                rc.certify(true, predicted, units=units, only=["error"]),
                rc.certify(true, predicted, units=units),
                rc.certify(true[::10], predicted[::10], only=["error"]),
            ]
            intervals = [
                compute_normal_interval(rates, rng),
                *(c.error()[::2] for c in certificates),
            ]
            widths.append(np.diff(intervals).ravel())
        normal, *others = np.mean(widths, axis=0)
        ratios = [*(width / normal for width in others), (others[2] / others[0]) ** 2]
        yield str(correlation), *(f"{ratio:.2f}" for ratio in ratios)


def count_held_out(X, y):
    train, test = np.array_split(np.random.default_rng(0).permutation(len(y)), [len(y) // 2])
    model = LogisticRegression(max_iter=5000).fit(X[train], y[train])
    return confusion_matrix(y[test], model.predict(X[test]))


def load_datasets(paths):
    selection = tables.Selection(assume_independent=True)
    datasets = {Path(path).stem: tables.count_file(path, selection)[0].counts for path in paths}
    X, y = make_classification(
        40_000, n_informative=15, n_classes=5, n_clusters_per_class=1, class_sep=3, random_state=0
    )
    digits = count_held_out(*load_digits(return_X_y=True))
    return datasets | {"digits": digits, "synthetic": count_held_out(X, y)}


def compute_slack_ratios(counts, seed):
    """Declared costs against three peers, the normal bound's coverage, and later costs."""
    m, rng = counts.sum(), np.random.default_rng(seed)
    costs = rng.choice([1, 2, 5, 10], counts.shape) * (1 - np.eye(len(counts)))
    declared = rc.certify_counts(counts, costs=costs, only=["risk"], delta=DELTA).risk()
    later = rc.certify_counts(counts, delta=DELTA).risk(costs)
    mean, slack = declared.estimate, declared.upper - declared.estimate

    values = np.unique(costs)
    shares = np.array([counts[costs == value].sum() for value in values]) / m
    tail = DELTA * 7 / 8  # the upper end's part of delta

    def compute_normal_slack(frequencies):
        variance = frequencies @ values**2 - (frequencies @ values) ** 2
        return stats.norm.isf(tail) * np.sqrt(variance / m)

    resampled = rng.multinomial(m, shares, 100_000) / m
    radius = (rc.log_xi(m, counts.size) - np.log(DELTA)) / m
    return (
        slack / compute_normal_slack(shares),
        100 * np.mean(resampled @ values + compute_normal_slack(resampled) >= mean),
        (rc.kl_inverse(shares, -np.log(tail) / m, values) - mean) / slack,
        np.ptp(costs) * np.sqrt(-np.log(tail) / (2 * m)) / slack,
        (rc.kl_inverse(shares, radius, values) - mean) / (later.upper - mean),
    )


def compare_cost_bounds(datasets):
    for name, counts in datasets.items():
        ratios = np.array([compute_slack_ratios(counts, seed) for seed in range(COST_DRAW_COUNT)])
        cells = [f"{np.median(x):.2f} ({x.min():.2f} to {x.max():.2f})" for x in ratios.T]
        cells[1] = f"{np.median(ratios[:, 1]):.1f}%"
        error = 1 - counts.trace() / counts.sum()
        yield name, f"{counts.sum():,}", f"{len(counts):,}", f"{error:.3f}", *cells


def compute_bonferroni_intervals(hits, trials):
    tail = DELTA / 2 / np.size(hits)
    lower = np.nan_to_num(stats.beta.ppf(tail, hits, trials - hits + 1), nan=0)
    return lower, np.nan_to_num(stats.beta.isf(tail, hits + 1, trials - hits), nan=1)


def compare_default_widths(datasets):
    """Mean width over that of Bonferroni Clopper-Pearson spent on one family alone."""
    for name, counts in datasets.items():
        certificate = rc.certify_counts(counts, delta=DELTA)
        m, tp, true, predicted = counts.sum(), counts.diagonal(), counts.sum(1), counts.sum(0)
        jaccard = compute_bonferroni_intervals(tp, true + predicted - tp)
        alone = {
            "error": compute_bonferroni_intervals(m - tp.sum(), m),
            "recall": compute_bonferroni_intervals(tp, true),
            "precision": compute_bonferroni_intervals(tp, predicted),
            "f1": [2 * j / (1 + j) for j in jaccard],
            "cell": compute_bonferroni_intervals(counts, m),
        }
        shared = {"error": certificate.error(), "cell": certificate.analyzer.cells.to_dense()}
        ratios = []
        for family, (lower, upper) in alone.items():
            own = shared.get(family) or certificate.metrics[family].get_intervals(
                certificate.analyzer
            )
            ratios.append(np.mean((own.upper - own.lower) / (upper - lower)))
        yield name, *(f"{ratio:.2f}" for ratio in ratios)


def compute_agreement(counts):
    """Kappa and MCC of matrices along the last two axes."""
    shares = counts / counts.sum((-2, -1), keepdims=True)
    true, predicted = shares.sum(-1), shares.sum(-2)
    chance = (true * predicted).sum(-1)
    excess = np.trace(shares, axis1=-2, axis2=-1) - chance
    spreads = (1 - (true**2).sum(-1)) * (1 - (predicted**2).sum(-1))
    return np.array([excess / (1 - chance), excess / np.sqrt(spreads)])


def build_binary_counts(size, prevalence, sensitivity, specificity):
    rows = np.array([[specificity, 1 - specificity], [1 - sensitivity, sensitivity]])
    return np.rint(size * rows * [[1 - prevalence], [prevalence]])


def compare_agreement_intervals(datasets):
    """The default certificate's width over the percentile bootstrap's, and that one's coverage."""
    settings = [
        (500, 0.5, 0.9, 0.9),
        (500, 0.05, 0.8, 0.95),
        (2000, 0.2, 0.7, 0.8),
        (20_000, 0.02, 0.9, 0.99),
    ]
    binary = {"{:,} rows, {}, {}, {}".format(*x): build_binary_counts(*x) for x in settings}
    rng = np.random.default_rng(0)

    def resample(counts, run_count):
        draws = rng.multinomial(int(counts.sum()), counts.ravel() / counts.sum(), run_count)
        return draws.reshape(-1, *counts.shape)

    def run_bootstrap(counts):
        values = compute_agreement(resample(counts, RESAMPLE_COUNT))
        return np.nanquantile(values, [DELTA / 2, 1 - DELTA / 2], axis=1)

    for name, counts in (binary | datasets).items():
        if len(counts) <= 10:
            certificate, truth = rc.certify_counts(counts, delta=DELTA), compute_agreement(counts)
            widths = [x.upper - x.lower for x in (certificate.kappa(), certificate.mcc())]
            lower, upper = np.stack([run_bootstrap(x) for x in resample(counts, 200)], axis=1)
            ratios = widths / (upper - lower).mean(0)
            coverages = ((lower <= truth) & (truth <= upper)).mean(0)
            yield name, *(f"{x:.2f}" for x in ratios), *(f"{x:.1%}" for x in coverages)


def main(paths):
    print_table(["Sample", *METHODS], compare_mean_intervals())
    headers = ["Correlation", "only error", "default", "one row per unit", "gain in units"]
    print_table(headers, compare_unit_intervals())
    datasets = load_datasets(paths)
    headers = [
        "Data",
        "m",
        "Classes",
        "Error",
        "over normal",
        "normal's coverage",
        "kl inverse over",
    ]
    print_table(
        [*headers, "Hoeffding over", "later: equation (3) over"], compare_cost_bounds(datasets)
    )
    headers = ["Data", "Kappa", "MCC", "Bootstrap's coverage of kappa", "of MCC"]
    print_table(headers, compare_agreement_intervals(datasets))
    print_table(["Data", *FAMILIES], compare_default_widths(datasets))


if __name__ == "__main__":
    main(sys.argv[1:])
