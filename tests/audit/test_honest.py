"""Whatever the product writes is verified, however extreme."""

import sys

import numpy as np
import pytest
from audit.kinds import KINDS, SAMPLES
from hypothesis import given, settings
from hypothesis import strategies as st

import riskcert as rc

deltas = st.sampled_from([1e-100, 1e-20, 1e-3, 0.05, 0.5])
sizes = st.sampled_from([0, 0, 1, 2, 7, 1000, 10**5, 3 * 10**7, 6 * 10**10])
cost_values = st.sampled_from(
    [0, 0, 1, 1, -1, 0.1, 7, 1 + 2**-52, 1e-9, 1e9, 1e100, -1e100, 1e-290]
)
CLASS_QUERIES = ["error", "risk", "recall", "precision", "f1", "cell", "balanced_accuracy"]
CLASS_QUERIES += ["npv", "selection_rate", "specificity"]


@st.composite
def arrays(draw, elements, shape):
    size = int(np.prod(shape))
    return np.reshape(draw(st.lists(elements, min_size=size, max_size=size)), shape).astype(float)


@st.composite
def generate_costs(draw, shape):
    style = draw(st.sampled_from(["mixed", "equal", "scaled", "several"]))
    if style == "equal":
        return np.full(shape, draw(cost_values))
    plain = draw(arrays(st.integers(-3, 9), shape))
    if style == "scaled":
        return plain / 20 * draw(cost_values) + draw(cost_values) / 2
    mixed = draw(arrays(cost_values, shape))
    return mixed if style == "mixed" else {"plain": plain, "mixed": mixed}


@st.composite
def arguments(draw):
    k = draw(st.integers(1, 4))
    shape = draw(st.sampled_from([(k, k), (k, k), (k, k), (k + 1,)]))
    counts = draw(arrays(sizes, shape))
    counts.flat[draw(st.integers(0, counts.size - 1))] += not counts.any()
    m = int(counts.sum())
    options = {"delta": draw(deltas), "candidates": draw(st.sampled_from([1, 1, 3, 10**12]))}
    options["costs"] = draw(st.none() | generate_costs(shape) | generate_costs(shape))

    divergence = draw(st.sampled_from([0, 1e-9, 2.5, 300, 1e7, 1e100]))
    sources = [
        {},
        {"kl": divergence},
        {"kl": divergence, "m": draw(st.sampled_from([1, 50, 10**4, 10**12])), "draws": m},
        {"log_ratio": divergence},
        {"log_ratio": -min(divergence, 30)},
    ]
    queries = ["risk", "rate"]
    if len(shape) == 2:
        weights = draw(arrays(st.sampled_from([0, 1e-12, 1, 3]), (k,)))
        weights[0] += not weights.any()
        sources += [{"frequencies": weights / weights.sum()}, {"by_class": True, "costs": None}]
        queries = CLASS_QUERIES
    options |= draw(st.sampled_from(sources))

    if "by_class" in options:
        queries = ["recall", "balanced_accuracy"]
    elif len(shape) == 1:
        bands = rc.Bands(np.arange(k) - 1.5, "signed")
        options["types"] = draw(st.sampled_from([None, bands]))
    elif "frequencies" not in options:
        options["types"] = draw(st.sampled_from([None, None, "right_wrong", {"one": [(0, k - 1)]}]))
        queries = [*queries, "kappa", "later_costs"]
    options["only"] = draw(st.none() | st.lists(st.sampled_from(queries), min_size=1, max_size=2))
    if draw(st.booleans()) and draw(st.booleans()):
        options["soft"] = True
        counts = 0.7 * counts + 0.3 * np.roll(counts, 1, axis=-1)
    return counts, options


def assert_verified(certificate, directory):
    certificate.save(directory / "honest.json")
    assert rc.verify(directory / "honest.json").failures == ()


@settings(max_examples=120)
@given(arguments())
def test_extreme_counts_verify(tmp_path_factory, case):
    counts, options = case
    assert_verified(rc.certify_counts(counts, **options), tmp_path_factory.getbasetemp())


@settings(max_examples=30)
@given(
    st.lists(st.tuples(*[st.integers(0, 2)] * 3), min_size=1, max_size=30),
    deltas,
    st.sampled_from(
        [
            {},
            {"only": ["recall"]},
            {"labels": [0, 1, 2], "costs": np.arange(9).reshape(3, 3)},
            {"labels": [0, 1, 2], "types": "right_wrong", "only": ["rate"]},
            {"labels": [0, 1, 2], "frequencies": [0.1, 0.2, 0.7], "costs": 2 - 2 * np.eye(3)},
            {"by_class": True},
            {"labels": [0, 1, 2], "soft": True},
        ]
    ),
)
def test_grouped_certificates_verify(tmp_path_factory, rows, delta, options):
    true, predicted, groups = np.array([(0, 0, 0), *rows]).T
    if "soft" in options:
        predicted = 0.1 + 0.7 * np.eye(3)[predicted]
    certificate = rc.certify(true, predicted, groups=groups, delta=delta, **options)
    assert_verified(certificate, tmp_path_factory.getbasetemp())


@pytest.mark.parametrize("options", [{}, {"frequencies": np.full(40, 1 / 40)}, {"only": ["cell"]}])
def test_sparse_results_verify(tmp_path, options):
    rng = np.random.default_rng(0)
    counts = rng.poisson(0.05, (40, 40)) + np.diag(rng.integers(1, 90, 40))
    certificate = rc.certify_counts(counts, costs=rng.random((40, 40)), **options)
    assert "other_cells" in certificate.to_dict()
    assert_verified(certificate, tmp_path)


def test_monte_carlo_witness_near_the_maximum_loss_verifies(tmp_path):
    tally = np.array([[100480, 0, 880], [80, 100920, 530], [0, 0, 100000]])
    costs = [[-986, -989, -990], [-994, -985, -993], [-994, -983, -995]]
    options = {"kl": 28, "m": 10, "draws": tally.sum(), "only": ["later_costs"]}
    assert_verified(rc.certify_counts(tally, costs=costs, **options), tmp_path)


@pytest.mark.parametrize(
    ("inside", "outside"),
    [
        ({"kl": 1e300}, {"kl": 1e308}),
        ({"costs": np.eye(2) * 1e-300}, {"costs": np.eye(2) * 1e-310}),
    ],
)
def test_values_outside_float64_range_are_refused(tmp_path, inside, outside):
    assert_verified(rc.certify_counts([[5, 1], [2, 9]], **inside), tmp_path)
    with pytest.raises(rc.InputError, match="300"):
        rc.certify_counts([[5, 1], [2, 9]], **outside)


@pytest.mark.parametrize("kind", KINDS)
def test_checker_calls_only_allowlisted_modules(kind):
    called = set()

    def record_call(frame, event, _):
        if event == "call" and frame.f_code.co_name != "<module>":
            called.add(frame.f_globals.get("__name__", ""))

    rc.verify(SAMPLES / f"{kind}.json")
    sys.setprofile(record_call)
    try:
        rc.verify(SAMPLES / f"{kind}.json")
    finally:
        sys.setprofile(None)
    allowed = ("riskcert.audit", "riskcert.certificate.schema", "riskcert.assumptions")
    assert "riskcert.audit.exact" in called
    assert {
        name for name in called if name.startswith("riskcert") and not name.startswith(allowed)
    } == set()
    assert not any(name.startswith("scipy") for name in called)
