import io
import re
import subprocess
import sys

import numpy as np
import pytest
from rich.cells import cell_len

import riskcert as rc
from riskcert.report.terminal import create_console, print_report, print_risks

NUMBER = r"-?\d[\d.]*(?:e[+-]\d+)?"
LIMITS = rf"\[({NUMBER}), ({NUMBER})\]"


@pytest.fixture
def render_report(capsys, monkeypatch):
    def render_report(certificate, width=80, **options):
        monkeypatch.setenv("COLUMNS", str(width))
        print_report(certificate, **options)
        return capsys.readouterr().out

    return render_report


def find_line(text, start):
    return next(row for row in text.splitlines() if row.startswith(f"  {start}  "))


def assert_shows(printed, interval):
    lower, upper = map(float, printed)
    slack = (interval.upper - interval.lower) / 10
    assert interval.lower - slack <= lower <= interval.lower
    assert interval.upper <= upper <= interval.upper + slack


def test_every_kind_fits_80_columns_between_guarantee_and_assumptions(certificate, render_report):
    text = render_report(certificate, explain=True)
    assert max(map(cell_len, text.splitlines())) <= 80
    words = " ".join(text.split())
    assert words.startswith(certificate.guarantee)
    assert words.endswith(" - ".join(certificate.assumptions))
    assert not re.search(r"\b(nan|inf|None\b(?! of))", text)
    assert all(f"\n  {claim[:12]}" in text for claim in certificate.shares)


def test_each_cell_shows_its_own_interval(example, render_report):
    certificate = example("groups")
    text = render_report(certificate, width=200)
    assert_shows(find_line(text, "Error").split()[-2:], certificate.error())
    assert_shows(find_line(text, "Cost per example").split()[-2:], certificate.risk())

    rows = text.split("Confusion matrix\n")[1].splitlines()
    assert [rows[0].split(), rows[1].split()] == [["predicted"], ["true", "cat", "dog", "fox"]]
    for index, true in enumerate(certificate.labels):
        counts, limits = rows[2 + 2 * index : 4 + 2 * index]
        assert counts.split() == [true, *(f"{n:.0f}" for n in certificate.counts[index])]
        for predicted, shown in zip(certificate.labels, re.findall(LIMITS, limits), strict=True):
            assert_shows(shown, certificate.cell(true, predicted))
        by_class = re.findall(LIMITS, find_line(text.split("By class")[1], true))
        for metric, shown in zip(
            ["recall", "precision", "specificity", "f1"], by_class, strict=True
        ):
            assert_shows(shown, certificate.get_interval(metric, true))

    error, cost, *_ = re.findall(LIMITS, find_line(text, "south"))
    assert_shows(error, certificate.group("south").error())
    assert_shows(cost, certificate.group("south").risk())
    assert_shows(re.findall(LIMITS, find_line(text, "Largest gap"))[0], certificate.gap("error"))


def test_bands_show_rates_exceedances_and_quantiles(example, render_report):
    certificate = example("bands")
    text = render_report(certificate)
    assert_shows(find_line(text, "0.1 to 1").split()[-2:], certificate.rate("0.1 to 1"))
    assert_shows(find_line(text, "over 1").split()[-2:], certificate.exceedance(1))
    assert find_line(text, "50%").split() == ["50%", "0.1", "1"]
    assert find_line(text, "99%").endswith("no limit")


@pytest.mark.parametrize("width", [10, 40, 60])
def test_a_narrow_terminal_breaks_no_interval(example, render_report, width):
    wide, narrow = (
        render_report(example("groups"), columns).split("By class")[1] for columns in (200, width)
    )
    assert sorted(re.findall(LIMITS, narrow)) == sorted(re.findall(LIMITS, wide))


@pytest.mark.parametrize("width", range(72, 90, 2))
def test_short_labels_never_fold_their_header(render_report, width):
    assert "  Class  Examples" in render_report(rc.certify_counts([[90, 10], [5, 60]]), width)


def test_a_thousand_classes_are_summarised_worst_first(example, render_report):
    certificate = example("thousand")
    text = render_report(certificate)
    assert len(text.splitlines()) < 80
    assert max(map(len, text.splitlines())) <= 80

    recall = certificate.metrics["recall"].get_intervals(certificate.analyzer)
    rows = text.split("By class")[1].splitlines()[2:13]
    listed = [int(row.split()[0][1:]) for row in rows[:10]]
    assert list(recall.lower[listed]) == sorted(recall.lower)[:10]
    lower, upper = map(float, re.findall(LIMITS, rows[10])[0])
    assert lower <= np.delete(recall.lower, listed).min()
    assert upper >= np.delete(recall.upper, listed).max()

    mistakes = certificate.counts * (1 - np.eye(1000))
    rows = text.split("Most frequent mistakes")[1].splitlines()[2:12]
    listed = tuple(np.array([[int(name[1:]) for name in row.split()[:2]] for row in rows]).T)
    assert list(mistakes[listed]) == list(np.sort(mistakes, axis=None)[::-1][:10])
    others = certificate.analyzer.cells.to_dense().upper * (1 - np.eye(1000))
    others[listed] = 0
    assert float(re.search(r"No other is above (\S+)\.", text)[1]) >= others.max()


def test_full_leaves_nothing_out(example, render_report):
    short, full = (render_report(example("many groups"), full=full) for full in (False, True))
    assert "--full" in short
    assert "--full" not in full
    assert len(re.findall(LIMITS, short)) == 10 + 1
    assert len(re.findall(LIMITS, full)) == 40 + 1
    assert (
        find_line(short, "Largest gap").split()[-2:] == find_line(full, "Largest gap").split()[-2:]
    )


@pytest.mark.parametrize(
    ("kind", "shown", "omitted"),
    [
        ("only error", ["Error", "Accuracy"], ["Recall", "kappa", "Macro-F1", "["]),
        ("only precision", ["Precision"], ["Overall", "Recall", "Cost"]),
        ("class by class", ["Recall", "drawn class by class"], ["Error", "Precision"]),
        ("vacuous", ["Cost per example 0.2 0.0 10.0"], []),
        ("held out", ["165 held-out examples"], ["draws, not examples", "Claims"]),
        ("single draw", ["single draw", "log ratio 0"], ["held-out"]),
        ("posterior", ["KL 2.5", "expected counts"], ["Monte Carlo"]),
        ("monte carlo", ["165 Monte Carlo draws, not examples", "Class Draws"], ["Examples"]),
        ("soft", ["9.5 40.5", "sums of its probabilities"], []),
    ],
)
def test_report_includes_only_claimed_metrics(example, kind, shown, omitted):
    words = " ".join(str(example(kind)).split())
    assert [phrase for phrase in shown if phrase not in words] == []
    assert [phrase for phrase in omitted if phrase in words] == []


def test_explain_names_the_claims_and_their_shares(example, render_report):
    certificate = example("groups")
    text = render_report(certificate, explain=True)
    assert "* Error, Accuracy: error (Clopper-Pearson)" in text
    rows = text.split("\nClaims\n")[1].splitlines()[1 : len(certificate.shares) + 2]
    assert 0.05 <= sum(float(row.split()[-1]) for row in rows) < 0.0505


def test_later_costs_are_priced_overall_and_by_group(example, render_report, capsys):
    certificate, costs = example("groups"), [[0, 9, 9], [1, 0, 1], [1, 1, 0]]
    text = render_report(certificate, later_costs={"new": costs})
    print_risks(certificate, {"new": costs})
    alone = capsys.readouterr().out
    assert len(alone.splitlines()) == 2
    for output in (text, alone):
        assert_shows(
            find_line(output, "Cost per example (new)").split()[-2:], certificate.risk(costs)
        )
    assert "(new)" in text.split("By group")[1]


def test_bad_later_costs_print_nothing(example, capsys):
    with pytest.raises(rc.InputError, match="shape"):
        print_report(example("held out"), later_costs={"new": [[0, 1], [1, 0]]})
    assert capsys.readouterr().out == ""


def test_labels_stay_text_in_a_color_terminal(example, render_report, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    text = render_report(example("special labels"), width=200, explain=True)
    assert "\x1b[1m" in text
    text = re.sub(r"\x1b\[(0|1|2|36|1;33)m", "", text)
    assert not set(text) & set("\x1b\x00\u202e")
    for label in ["[red]a[/red] :smile:", r"\x1b[2Jb\u202ec\x00", "猫 שלום"]:
        assert label in text


def test_the_shared_console_reads_no_markup(capsys):
    create_console().print("[/red] :smile: 12")
    assert capsys.readouterr().out == "[/red] :smile: 12\n"


def test_an_ascii_terminal_gets_escapes(example, monkeypatch):
    out = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    monkeypatch.setattr(sys, "stdout", out)
    print_report(example("special labels"))
    assert rb"\u732b" in out.buffer.getvalue()


def test_each_renderer_imports_only_its_own_libraries():
    script = """
import sys, riskcert
certificate = riskcert.certify_counts([[5, 1], [1, 5]])
str(certificate)
assert not {"matplotlib", "jinja2"} & set(sys.modules)
certificate.to_html(), certificate.plot()
assert "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
