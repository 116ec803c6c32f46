import base64
import html
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest

import riskcert as rc
from riskcert.certificate.schema import Provenance
from riskcert.report.html import page, render_fragment
from riskcert.report.sections.costs import compute_sweep


def extract_text(markup):
    markup = re.sub(r"<style>.*?</style>|<[^>]*>", " ", markup, flags=re.DOTALL)
    return " ".join(html.unescape(markup).split())


def build_sweep(certificate):
    return compute_sweep(certificate, certificate.spec.costs)


def extract_charts(markup):
    matches = re.findall(r'src="data:image/svg\+xml;base64,([^"]*)"', markup)
    return [ElementTree.fromstring(base64.b64decode(chart)) for chart in matches]


def test_every_kind_has_a_self_contained_page(certificate):
    markup = page(certificate)
    text = extract_text(markup)
    assert all(sentence in text for sentence in [certificate.guarantee, *certificate.assumptions])
    assert not re.search(r"\b(nan|inf|None\b(?! of))", text)
    assert not re.search(r'<script|<link|href=|url\(|@import|src="(?!data:)', markup)
    assert len(extract_charts(markup)) == markup.count(" alt=")


def test_the_page_has_the_terminals_numbers(example):
    certificate = example("groups")
    text = extract_text(page(certificate))
    limits = re.findall(r"\[[\d.]+, [\d.]+\]", str(certificate))
    assert len(limits) > 40
    assert [interval for interval in limits if interval not in text] == []
    error = re.search(r"Error +(\S+) +\S+ +(\S+)", str(certificate))
    assert f"Error at most {error[2]} estimate {error[1]}" in text
    accuracy = re.search(r"Accuracy +\S+ +(\S+)", str(certificate))
    assert f"Accuracy at least {accuracy[1]}" in text


def test_heat_map_rows_are_the_true_classes(example):
    text = extract_text(page(example("only error")))
    assert "Predicted True cat dog fox cat 50 3 1 dog 4 60 2 fox 0 5 40" in text


def test_costs_and_provenance_are_on_file(example):
    provenance = Provenance(
        "ab" * 32, {"true": "<b>y</b>"}, "cd" * 32, ("A <i>further</i> assumption.",)
    )
    certificate = replace(example("held out"), provenance=provenance)
    text = extract_text(page(certificate, later_costs={"new": np.full((3, 3), 7.5)}))
    for phrase in ["ab" * 32, "cd" * 32, "<b>y</b>", "<i>further</i>", "Cost per example (new)"]:
        assert phrase in text
    assert "True Predicted Cost new fox cat 10 7.5 cat fox 5 7.5" in text


def test_the_sweep_moves_the_costliest_mistake(example):
    certificate = example("held out")
    sweep = build_sweep(certificate)
    assert sweep.outcome == "“fox” predicted as “cat”"
    assert sweep.costs == [0, 5, 10, 15, 20, 30, 40]
    for cost, risk in zip(sweep.costs, sweep.risks, strict=True):
        assert risk == certificate.risk([[0, 1, 5], [2, 0, 1], [cost, 3, 0]])
    assert sweep.risks[2] == pytest.approx(certificate.risk())


def test_the_sweep_without_costs_and_with_named_types(example):
    sweep = build_sweep(example("two classes"))
    assert sweep.outcome == "“benign” predicted as “malignant”"
    assert sweep.risks[sweep.costs.index(1)] == pytest.approx(example("two classes").error())
    sweep = build_sweep(example("named types"))
    assert sweep.outcome == "“bad”"
    assert sweep.risks[0] == example("named types").risk([0, 0, 1])
    assert build_sweep(example("class by class")) is None
    assert build_sweep(example("only precision")) is None


def test_a_thousand_classes_make_a_small_page_that_lists_them_all(example):
    markup = page(example("thousand"))
    assert len(markup.encode()) < 1_000_000
    assert set(re.findall(r"<bdi>(n\d+)</bdi>", markup)) == set(example("thousand").labels)


def test_labels_stay_text_in_the_charts(example):
    texts = {
        text
        for chart in extract_charts(page(example("special labels")))
        for text in chart.itertext()
    }
    assert {r"$\frac$ & $x^2$", "猫 שלום", r"\x1b[2Jb\u202ec\x00"} <= texts


def test_the_page_neither_reads_nor_changes_matplotlibs_settings(example):
    expected = page(example("two classes"))
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "black"}):
        assert page(example("two classes")) == expected
        assert matplotlib.rcParams["text.usetex"]


def test_the_notebook_view_styles_only_itself(example):
    markup = example("two classes")._repr_html_()
    assert markup.strip().startswith('<div class="riskcert">')
    (style,) = re.findall(r"<style>(.*?)</style>", markup, re.DOTALL)
    rules = re.findall(r"([^{}]+)\{", re.sub(r"/\*.*?\*/", "", style))
    selectors = [selector.strip() for rule in rules for selector in rule.split(",")]
    assert [s for s in selectors if not s.startswith(".riskcert")] == ["@media print"]
    assert "Of 40 groups" in render_fragment(example("many groups"))


@pytest.mark.filterwarnings("ignore:Glyph")
@pytest.mark.parametrize("kind", ["special labels", "bands", "one cost"])
def test_the_figure_draws(example, kind):
    assert example(kind).plot()._repr_png_().startswith(b"\x89PNG")


def test_the_figure_shows_the_certified_intervals(example):
    certificate = example("groups")
    panels = {axes.get_title(): axes for axes in certificate.plot().axes}
    for title, query in [
        ("Recall", certificate.recall),
        ("Error", lambda g: certificate.group(g).error()),
    ]:
        names = [label.get_text() for label in panels[title].get_yticklabels()]
        bars = panels[title].collections[0].get_segments()
        assert len(names) == 3
        for name, bar in zip(names, bars, strict=True):
            assert tuple(bar[:, 0]) == (query(name).lower, query(name).upper)


def test_a_lone_mistake_shows_in_the_image_of_a_large_matrix():
    counts = 20 * np.eye(300)
    counts[10, 290] = 5
    colors = rc.certify_counts(counts, only=["recall"]).plot().axes[0].images[0].get_array()
    assert np.argwhere(colors.min(-1) < 1).tolist() == [[10 // 3, 290 // 3]]


MEASURE = """<script>addEventListener("load", () => {
  const all = selector => [...document.querySelectorAll(selector)];
  document.body.textContent = JSON.stringify({
    title: document.title,
    scripts: all("script").length,
    images: all("img").map(image => image.naturalWidth > 0),
    overflowing: all("html, .scroll").filter(box => box.scrollWidth > box.clientWidth + 1).length,
    labels: all(".heat tbody th").map(cell => cell.innerText),
  });
})</script>"""


@pytest.mark.parametrize("kind", ["special labels", "ten classes"])
def test_in_a_browser(example, kind, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if not browser and os.environ.get("RISKCERT_NEEDS_BROWSER") != "1":
        pytest.skip("Chromium is not installed.")
    assert browser, "RISKCERT_NEEDS_BROWSER is set, but Chromium is not on PATH."
    # The page forbids scripts. Without that rule ours can measure it, and a label's would run.
    markup, removed = re.subn(r"<meta http-equiv[^>]*>", "", page(example(kind)))
    assert removed == 1
    file = tmp_path / "report.html"
    file.write_text(markup + MEASURE, encoding="utf-8")
    command = [
        browser,
        *["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"],
        *["--disable-background-networking", "--disable-component-update"],
        *["--no-sandbox"] * (os.geteuid() == 0),
        f"--user-data-dir={tmp_path / 'profile'}",
        *["--window-size=1000,800", "--dump-dom", file.as_uri()],
    ]
    shown = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120)
    measured = json.loads(
        html.unescape(re.search(r"<body>(.*)</body>", shown.stdout, re.DOTALL)[1])
    )
    assert (measured["title"], measured["scripts"], measured["overflowing"]) == (
        "Risk certificate",
        1,
        0,
    )
    assert set(measured["images"]) == {True}
    assert measured["labels"][:3] == list(example(kind).labels[:3])
