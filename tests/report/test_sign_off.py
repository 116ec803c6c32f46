"""The positive class, the baseline, the model's description, and verdicts."""

import re
import tracemalloc

import numpy as np
import pytest

import riskcert as rc
from riskcert.api.certificates import build_certificate
from riskcert.certificate.schema import HeldOut
from riskcert.error_types import build_space
from riskcert.evidence.spec import CertificateSpec
from riskcert.numerics.sparse import SparseCounts
from riskcert.report.content import build_report
from riskcert.report.document import ReportOptions
from riskcert.report.html import page, render_verdict

COUNTS = [[900, 100], [10, 40]]


def get_rows(certificate, title):
    sections = build_report(certificate, ReportOptions("page")).sections
    (table,) = [section.table for section in sections if section.table.title.startswith(title)]
    return {row[0]: row[1:] for row in table.rows}, table.headers[1:]


def extract_text(markup):
    return " ".join(re.sub(r"<style>.*?</style>|<[^>]*>", " ", markup, flags=re.DOTALL).split())


@pytest.mark.parametrize(
    ("labels", "positive"),
    [([0, 1], None), ([False, True], None), (["No", "Yes"], None), (["well", "ill"], "ill")],
)
@pytest.mark.parametrize("step", [1, -1])
def test_positive_class_leads_under_the_clinical_names(labels, positive, step):
    certificate = rc.certify_counts(np.array(COUNTS)[::step, ::step], labels[::step])
    certificate = certificate.annotate(positive=positive)
    rows, _ = get_rows(certificate, f"Positive class: {labels[1]}")
    estimates = {name: number.interval.estimate for name, (number,) in rows.items()}
    expected = {"Sensitivity": 40 / 50, "Specificity": 0.9, "PPV": 40 / 140, "NPV": 900 / 910}
    assert estimates == pytest.approx(expected)
    text = str(certificate)
    assert text.index("Sensitivity") < text.index("Error")
    assert text.count("Specificity  ") == 1


def test_positive_class_is_not_guessed_from_other_labels():
    assert "Sensitivity" not in str(rc.certify_counts(COUNTS, ["cat", "dog"]))


def test_group_table_shows_the_positive_class(example):
    certificate = example("groups").annotate(positive="fox")
    rows, headers = get_rows(certificate, "By group")
    assert headers[1:5] == ["Sensitivity", "Specificity", "PPV", "NPV"]
    assert rows["south"][1].interval == certificate.group("south").recall("fox")
    assert rows["Largest gap"][4].interval == certificate.gap("npv", "fox")


def test_baseline_is_the_best_constant_for_each_loss():
    rows, _ = get_rows(rc.certify_counts(COUNTS, costs=[[0, 1], [30, 0]]), "Best constant")
    for name, label, baseline_total, model_total in [
        ("Error", "0", 50, 110),
        ("Cost", "1", 1000, 400),
    ]:
        predicts, baseline, difference = rows[name]
        assert predicts == label
        assert baseline.interval.estimate == pytest.approx(baseline_total / 1050)
        assert difference.interval.estimate == pytest.approx((model_total - baseline_total) / 1050)
    assert rows["Cost"][2].interval.upper < 0 < rows["Error"][2].interval.lower


def test_baseline_uses_the_given_class_frequencies():
    rows, _ = get_rows(rc.certify_counts(COUNTS, frequencies=[0.3, 0.7]), "Best constant")
    assert rows["Error"][0] == "1"
    assert rows["Error"][1].interval.estimate == pytest.approx(0.3)


def test_description_is_shown_as_text():
    certificate = rc.certify_counts(COUNTS).annotate(
        model_name="<b>Triage</b>", model_version=2.1, intended_use="Adults\x1b[2J"
    )
    assert str(certificate).startswith(
        "Model: <b>Triage</b>\nVersion: 2.1\nIntended use: Adults\\x1b"
    )
    assert "<title>Risk certificate: &lt;b&gt;Triage" in page(certificate)


def test_equal_class_counts_are_noted_before_any_number():
    certificate = rc.certify_counts([[45, 5], [10, 40]])
    for text in (str(certificate), extract_text(page(certificate))):
        assert text.index("Every class has exactly") < text.index("Sensitivity")


@pytest.mark.parametrize("options", [{}, {"afresh": True}, {"sequential": True}])
@pytest.mark.parametrize("threshold", [0.5, 0.99])
def test_verdict_page_shows_only_the_statement_that_decided(options, threshold):
    verdict = rc.check(rc.certify_counts(COUNTS), f"recall[1] >= {threshold}", **options)
    markup = render_verdict(verdict)
    text = extract_text(markup)
    assert f'class="verdict {"pass" if threshold == 0.5 else "fail"}"' in markup
    assert f"{verdict.findings[0].outcome} {verdict.findings[0].format_bound()} 0.8" in text
    assert "The sample size was fixed" in text or "one growing sample" in text
    assert ("Sensitivity" in text) == (not options)
    assert bool(re.search(r"\[\d\.\d+,", text)) == (not options)


def test_page_of_many_classes_builds_no_dense_matrix():
    class_count = 3000
    indices = np.arange(class_count) * (class_count + 1)
    indices = np.unique(np.r_[indices, indices[:-1] + 1])
    counts = SparseCounts((class_count,) * 2, indices, np.full(len(indices), 9.0))
    spec = CertificateSpec.declare(build_space(None, range(class_count)))
    certificate = build_certificate(spec, counts, HeldOut())
    tracemalloc.start()
    report = build_report(certificate, ReportOptions("page"))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "Most frequent mistakes" in [section.table.title for section in report.sections]
    assert peak_bytes < class_count**2
