"""Labels needed by the sequential gate, the monitor's delay, and the worth of proxy labels.

Prints the tables of docs/sequential.md, docs/monitoring.md and docs/proxy.md. Name some of `gate`,
`monitor` and `proxy` to run only those. The peers are MAPIE and ppi-python.
"""

import sys

import numpy as np
from scipy import stats

import riskcert as rc
from riskcert.bounds import betting

DELTA, LIMIT = 0.05, 0.10


def print_table(headers, rows):
    for cells in headers, ["---"] * len(headers):
        print(f"| {' | '.join(cells)} |")
    for cells in rows:
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
    print()


def find_max_error_counts(max_size):
    """For each sample size from 1, the largest error count that passes, or -1."""
    outcomes = betting.RatioSample(np.array([0.0, 1.0]), np.ones(2), np.ones(2))
    correct, wrong = betting.compute_log_factors(outcomes, LIMIT, betting.GATE_BETS)
    count, threshold = -1, betting.compute_log_threshold(DELTA)
    for size in range(1, max_size + 1):
        log_products = (size - count - 1) * correct + (count + 1) * wrong
        count += int(betting.mix_log_values(log_products, betting.GATE_WEIGHTS) >= threshold)
        yield count


def run_gate_exactly(max_error_counts, error_rate):
    """The probability of ever passing, and the expected sample size."""
    running, expected_size = np.ones(1), 0.0
    for max_error_count in max_error_counts:
        expected_size += running.sum()
        running = np.convolve(running, [1 - error_rate, error_rate])
        running[: max_error_count + 1] = 0
    return 1 - running.sum(), expected_size


def measure_gate():
    sizes = np.arange(1, 10_001)
    sequential = list(find_max_error_counts(len(sizes)))
    fixed = stats.binom.ppf(DELTA, sizes, LIMIT).astype(int) - 1
    rows = []
    for error_rate in 0.02, 0.03, 0.04, 0.05, 0.06, 0.07:
        fixed_size = sizes[stats.binom.cdf(fixed, sizes, error_rate) >= 0.9][0]
        size = run_gate_exactly(sequential, error_rate)[1]
        rows.append([error_rate, fixed_size, f"{size:.0f}", f"{size / fixed_size:.2f}x"])
    print_table(["True error", "Fixed, 90% power", "Sequential, mean", "Ratio"], rows)
    for name, counts in ("sequential", sequential), ("fixed, rerun", fixed):
        probability = run_gate_exactly(counts, LIMIT)[0]
        print(f"False passes in {len(sizes):,} looks, {name}: {probability:.3f}")
    print()


def find_alarm(errors):
    monitor = rc.Monitor(f"error <= {LIMIT}", labels=[0, 1], delta=DELTA)
    alarms = (monitor.add_batch(np.zeros(len(batch), int), batch) for batch in errors)
    return next(number for number, has_alarm in enumerate(alarms, 1) if has_alarm)


def find_mapie_alarm(errors):
    """MAPIE spends half of `test_level` on a reference set, so it gets twice delta here."""
    from mapie.exchangeability_testing import RiskMonitoring

    monitor = RiskMonitoring("accuracy", test_level=2 * DELTA, threshold=LIMIT, warn=False)
    monitor.update(np.zeros(errors.size, int), errors.ravel())
    lower_bounds = monitor.online_risk_lower_bound_sequence_history.reshape(errors.shape)[:, -1]
    return np.flatnonzero(lower_bounds > LIMIT)[0] + 1


def measure_monitor():
    generator, rows = np.random.default_rng(0), []
    for good_count, run_count in (10, 100), (50, 20):
        rates = np.repeat([0.07, 0.15], [good_count, 50 + good_count])[:, None]
        runs = (generator.random((run_count, len(rates), 100)) < rates).astype(int)
        ours, theirs = (
            np.mean(list(map(find, runs))) - good_count for find in (find_alarm, find_mapie_alarm)
        )
        rows.append(
            [good_count, run_count, f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}x"]
        )
    print_table(["Good batches first", "Runs", "riskcert's delay", "MAPIE's delay", "Ratio"], rows)


def measure_proxy(run_count=400, row_count=20_000):
    from ppi_py import ppi_mean_ci

    generator, rows = np.random.default_rng(0), []
    scenarios = [(0.3, 300, agreement) for agreement in (0.95, 0.9, 0.8, 0.5)] + [(0.05, 100, 0.98)]
    for error_rate, labelled_count, agreement in scenarios:
        intervals, worth = [], []
        for _ in range(run_count):
            errors = 1.0 * (generator.random(row_count) < error_rate)
            judge = np.where(generator.random(row_count) < agreement, errors, 1 - errors)
            labelled, (seen, rest) = errors[:labelled_count], np.split(judge, [labelled_count])
            values = np.append(labelled, np.full(len(rest), np.nan))
            certificate = rc.certify_mean(values, proxy=judge, delta=DELTA)
            peer = np.ravel(ppi_mean_ci(labelled, seen, rest, alpha=DELTA))
            intervals.append([certificate.mean()[::2], peer])
            worth.append(certificate.equivalent_labels / labelled_count)
        lower, upper = np.transpose(intervals, (2, 0, 1))
        widths = (upper - lower).mean(0)
        coverage = ((lower <= error_rate) & (error_rate <= upper)).mean(0)
        cells = [f"{widths[index]:.3f}, {coverage[index]:.1%}" for index in (0, 1)]
        scenario = [error_rate, labelled_count, f"{agreement:.0%}"]
        rows.append([*scenario, f"{np.median(worth):.1f}x", *cells])
    headers = ["Error", "Reference labels", "Judge agrees", "Worth"]
    print_table([*headers, "Width, coverage", "ppi-python's"], rows)


if __name__ == "__main__":
    del sys.path[0]  # Numba, which ppi-python imports, would take coverage.py here for the package.
    parts = {"gate": measure_gate, "monitor": measure_monitor, "proxy": measure_proxy}
    for name in sys.argv[1:] or parts:
        parts[name]()
