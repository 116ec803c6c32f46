"""Any file at all gives a valid answer or an InputError, from the loader and from the checker."""

import json
import math
from contextlib import suppress

import pytest
from audit.kinds import KINDS, REMOVED, SAMPLES, walk_document, write_modified
from hypothesis import given, settings
from hypothesis import strategies as st

import riskcert as rc
from riskcert.certificate.schema import reading

CONTENTS = {kind: (SAMPLES / f"{kind}.json").read_bytes() for kind in KINDS}
NUMBERS = [0, -1, 1, 2, 0.5, 5e-324, 1e-300, 1e12, 1e100, 1.7e308, -1.7e308, 2**63, 10**400]
OTHERS = [REMOVED, None, True, "", "error", "ball", "rows", [], [0], [[]], {}, {"values": []}]
replacements = st.sampled_from(NUMBERS) | st.sampled_from(OTHERS) | st.floats() | st.text()


def assert_answers_or_refuses(path):
    loaded = None
    with suppress(rc.InputError):
        loaded = rc.load(path)
    if loaded is not None:
        for index, value in walk_document(loaded.to_dict()):
            assert not isinstance(value, float) or math.isfinite(value), index
    with suppress(rc.InputError):
        if rc.verify(path):
            assert loaded is not None


@settings(max_examples=150)
@given(st.data())
def test_changed_value_gives_a_result_or_an_input_error(tmp_path_factory, data):
    document = json.loads(CONTENTS[data.draw(st.sampled_from(list(KINDS)))])
    section = data.draw(st.sampled_from([*document, "terms", "source", "overall", "overall"]))
    path = data.draw(
        st.sampled_from([path for path, _ in walk_document(document[section], (section,))])
    )
    target = tmp_path_factory.getbasetemp() / "damaged.json"
    assert_answers_or_refuses(write_modified(document, path, data.draw(replacements), target))


@given(st.sampled_from(list(KINDS)), st.floats(0, 1), st.integers(0, 9), st.binary(max_size=3))
def test_changed_bytes_give_a_result_or_an_input_error(
    tmp_path_factory, kind, where, dropped, added
):
    content, target = CONTENTS[kind], tmp_path_factory.getbasetemp() / "damaged.json"
    at = int(where * len(content))
    target.write_bytes(content[:at] + added + content[at + dropped :])
    assert_answers_or_refuses(target)


@pytest.mark.parametrize("read", [rc.load, rc.verify])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a whole riskcert certificate"),
        (CONTENTS["held-out"][:-20], "not a whole riskcert certificate"),
        (b"true,pred\na,b\n", "not a whole riskcert certificate"),
        (b'{"results":' + b"[" * 10**5, "not a whole riskcert certificate"),
        (b'{"format": "riskcert certificate", "version": 3}', "Upgrade riskcert"),
        (CONTENTS["held-out"].replace(b'"dog"', b'"cat"'), "listed twice"),
        (b" " * 2**20 + CONTENTS["held-out"], "too large for a riskcert file"),
    ],
    ids=["empty", "cut short", "a table", "deep", "newer", "labels", "oversized"],
)
def test_refusals_name_the_cause(tmp_path, monkeypatch, read, content, message):
    monkeypatch.setattr(reading, "MAX_BYTES", 2**20)
    (tmp_path / "bad.json").write_bytes(content)
    with pytest.raises(rc.InputError, match=message):
        read(tmp_path / "bad.json")
