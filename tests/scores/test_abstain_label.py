"""A declared abstain label is not a class."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import riskcert as rc

TRUE = ["cat"] * 100 + ["dog"] * 100 + ["fox"] * 10
PREDICTED = ["cat"] * 80 + ["dog"] * 5 + ["?"] * 15 + ["dog"] * 70 + ["?"] * 40
GROUPS = ["north", "south", "west"] * 70


def test_metrics_describe_the_answers_and_the_share_answered_is_clopper_pearson():
    certificate = rc.certify(TRUE, PREDICTED, abstain="?", only=["answered", "error"])
    assert certificate.labels == ("cat", "dog", "fox")
    assert certificate.counts.tolist() == [[80, 5, 0], [0, 70, 0], [0, 0, 0]]
    assert certificate.error().estimate == pytest.approx(5 / 155)
    expected = stats.binomtest(155, 210).proportion_ci(1 - certificate.shares["answered"])
    assert certificate.answered() == pytest.approx((expected.low, 155 / 210, expected.high), 1e-6)
    assert sum(certificate.shares.values()) <= 0.05
    assert "tested on 210 held-out examples, and answered 155" in str(certificate)


def test_frame_gives_the_same_certificate():
    frame = pd.DataFrame({"label": TRUE, "prediction": PREDICTED, "site": GROUPS})
    expected = rc.certify(TRUE, PREDICTED, abstain="?", groups=GROUPS)
    assert rc.certify(frame, abstain="?", groups="site").to_dict() == expected.to_dict()


def test_misspelled_abstain_label_is_refused():
    with pytest.raises(rc.InputError, match=r"abstain label 'unsure'.*true class: '\?'"):
        rc.certify(TRUE, PREDICTED, abstain="unsure")


def test_model_that_never_abstains_answers_every_row():
    assert rc.certify(TRUE, TRUE, abstain="?").answered().estimate == 1
    declared = rc.certify(TRUE, [*TRUE[:-1], "owl"], abstain="?", labels=[*set(TRUE), "owl"])
    assert declared.answered().estimate == 1


def test_units_weigh_the_same():
    units = [0] * 50 + list(range(1, 11))
    certificate = rc.certify([1] * 60, [-1] * 50 + [1] * 10, abstain=-1, units=units)
    assert certificate.answered().estimate == pytest.approx(10 / 11)
    assert certificate.m == 10


@pytest.mark.parametrize(
    "options",
    [{}, {"groups": GROUPS}, {"units": np.arange(210) % 83, "groups": GROUPS, "only": ["error"]}],
)
def test_saved_certificate_and_verdict_verify(options, tmp_path):
    certificate, path = rc.certify(TRUE, PREDICTED, abstain="?", **options), tmp_path / "saved.json"
    verdict = rc.check(certificate, ["answered >= 0.6", "error <= 0.15"], afresh=True)
    assert verdict
    for statement in (verdict, certificate):
        statement.save(path)
        assert rc.verify(path).failures == ()
    assert rc.load(path).to_dict() == certificate.to_dict()
    content = json.loads(path.read_text())
    content["results"]["answered"]["lower"] += 0.01
    path.write_text(json.dumps(content))
    assert not rc.verify(path)


@pytest.mark.parametrize(
    ("true", "predicted", "options", "message"),
    [
        (["a", "?"], ["a", "?"], {}, "also a true or a declared class"),
        (["a", "b"], ["a", "?"], {"labels": ["a", "b", "?"]}, "also a true or a declared class"),
        (["a", "b"], ["?", "?"], {}, "abstains on every row,"),
        (["a", "b"], ["a", "?"], {"groups": ["x", "y"]}, "every row of the groups 'y'"),
        (["a", "b"], ["a", "?"], {"by_class": True}, "regardless of class"),
    ],
)
def test_ambiguous_abstention_is_refused(true, predicted, options, message):
    with pytest.raises(rc.InputError, match=message):
        rc.certify(true, predicted, abstain="?", **options)
