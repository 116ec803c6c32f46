"""Margins as a kind of evidence: the file, the checker, the gate, the report and coverage."""

import json

import numpy as np
import pytest
from scipy import sparse, stats

import riskcert as rc
from riskcert.bounds import margins
from riskcert.evidence import margin as margin_evidence

from .test_margins import SMALL_GRIDS, build_two_layers, sample_clusters


@pytest.fixture(scope="module", params=["linear", "network"])
def arguments(request):
    X, y, directions = sample_clusters(20_000, flip_rate=0.03)
    model = [(directions, None)] if request.param == "linear" else build_two_layers(directions)
    return {"model": model, "X": X, "y": y, "norm": 1, **SMALL_GRIDS}


@pytest.fixture(scope="module")
def certificate(arguments):
    return rc.certify_margin(**arguments)


def test_certificate_states_the_theorems_bound(arguments, certificate):
    expected = rc.bounds.margin(**arguments)
    assert not expected.vacuous
    assert certificate.error() == pytest.approx((0, expected.training_error, expected.error))
    assert certificate.get_interval("accuracy").lower == pytest.approx(1 - expected.error)
    assert rc.certify_margin(**arguments, candidates=10).error().upper > expected.error


def test_certificate_is_saved_verified_and_gated(certificate, tmp_path):
    path, upper = tmp_path / "margin.json", certificate.error().upper
    certificate.save(path)
    assert rc.verify(path)
    assert rc.load(path).error() == certificate.error()
    assert not rc.check(path, f"error <= {upper - 0.001}", afresh=True)
    verdict = rc.check(path, [f"error <= {upper + 0.001}", "accuracy >= 0.5"], afresh=True)
    verdict.save(path)
    assert verdict
    assert rc.verify(path)


def test_reports_show_the_margin_terms(certificate):
    for report in (str(certificate), certificate.to_html()):
        assert "the margin loss is" in " ".join(report.split())
        assert "float32" in report


@pytest.mark.parametrize(
    ("field", "factor"),
    [("kl", 1.01), ("margin_loss", 1.01), ("detection_probability", 0.99), ("pair_count", 2)],
)
def test_checker_rejects_a_bound_that_its_evidence_does_not_support(
    certificate, tmp_path, field, factor
):
    path = tmp_path / "margin.json"
    certificate.save(path)
    content = json.loads(path.read_text())
    content["source"][field] *= factor
    path.write_text(json.dumps(content))
    assert "tighter than its evidence" in str(rc.verify(path))


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix])
def test_copied_training_rows_are_refused(convert):
    X, y, directions = sample_clusters(300)
    assert rc.certify_margin([(directions, None)], convert(X), y, norm=1, **SMALL_GRIDS).m == 300
    arguments = [(directions, None)], convert(np.tile(X, (3, 1))), np.tile(y, 3)
    with pytest.raises(rc.InputError, match="assume_independent"):
        rc.certify_margin(*arguments, norm=1, **SMALL_GRIDS)
    assert rc.certify_margin(*arguments, norm=1, assume_independent=True, **SMALL_GRIDS).m == 900


def compute_max_failure_probability(m=30, delta=0.05):
    """A model that always predicts class 1 at one input, so that its error count is binomial."""
    error_counts = np.arange(m + 1)
    uppers = np.array(
        [
            rc.certify_margin(
                *([([[10.0]], None)], np.ones((m, 1)), (np.arange(m) >= count).astype(int)),
                norm=1,
                prior=[([[9.99]], None)],
                gammas=10,
                sigmas=0.5,
                delta=delta,
                assume_independent=True,
            )
            .error()
            .upper
            for count in error_counts
        ]
    )
    truths = np.nextafter(uppers[uppers < 1], 1)[:, None]
    return (stats.binom.pmf(error_counts, m, truths) * (uppers < truths)).sum(1).max()


def test_exact_coverage():
    assert 0.001 < compute_max_failure_probability() <= 0.05


def test_coverage_test_detects_a_missing_confidence_term(monkeypatch):
    def compute_overhead(m, pair_count, delta, **options):
        return margins.compute_overhead(m, pair_count, 1.0, **options)

    monkeypatch.setattr(margin_evidence, "compute_overhead", compute_overhead)
    assert compute_max_failure_probability() > 0.05
