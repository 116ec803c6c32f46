"""Files that format 1's release wrote. They are never regenerated."""

import json

import pytest
from audit.kinds import KINDS, SAMPLES, get_value, walk_document

import riskcert as rc

PATHS = sorted(SAMPLES.glob("*.json"))
each_sample = pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)


@each_sample
def test_sample_verifies(path):
    data = SAMPLES / "visits.csv" if path.stem.startswith("file-") else None
    verification = rc.verify(path, data=data)
    assert verification.failures == ()
    assert any("same counts" in sentence for sentence in verification.checked) == bool(data)


@each_sample
def test_loaded_intervals_are_no_wider(path):
    stored, loaded = json.loads(path.read_text())["results"], rc.load(path).to_dict()
    ends = [
        (keys, value)
        for keys, value in walk_document(stored)
        if keys[-1:] in [("lower",), ("upper",)]
    ]
    assert len(ends) > 5
    for keys, value in ends:
        if value is not None:
            sign = 1 if keys[-1] == "upper" else -1
            assert sign * get_value(loaded, keys) <= sign * value + 1e-12 * abs(value), keys


@each_sample
def test_sample_is_saved_again_whole_as_format_2(path, tmp_path):
    rc.load(path).save(tmp_path / "saved.json")
    old, new = (json.loads(file.read_text()) for file in (path, tmp_path / "saved.json"))
    assert new["version"] == 2
    assert [new[key] for key in ("terms", "provenance")] == [old["terms"], old["provenance"]]
    assert new["overall"]["counts"] == old["overall"]["counts"]
    assert rc.verify(tmp_path / "saved.json").failures == ()


@pytest.mark.parametrize("kind", KINDS)
def test_sample_has_the_counts_that_it_was_made_from(kind):
    assert rc.load(SAMPLES / f"{kind}.json").counts == pytest.approx(KINDS[kind]().counts)
