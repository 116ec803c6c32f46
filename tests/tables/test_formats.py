"""Nested JSON and Parquet, NumPy files, zip archives, and two files joined on an ID."""

import gzip
import io
import json
import tempfile
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from riskcert import InputError
from riskcert.tables import Selection, count_file, open_table
from riskcert.tables.database import Database

TRUE, PREDICTED = ["A", "A", "B", "B"], ["A", "B", "B", "B"]
COUNTS = [[1, 1], [0, 2]]
RECORDS = [
    {
        "doc": {"gold": true, "choices": ["A", "B"], "a/b": {"~": true}},
        "target": true,
        "resps": [[predicted]],
        "scores": {"answer": predicted},
    }
    for true, predicted in zip(TRUE, PREDICTED, strict=True)
]
NESTED = {"true": "doc.gold", "pred": "scores.answer"}


def count(path, **options):
    return count_file(path, Selection(**options))[0].counts.tolist()


def build_zip(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        "\n".join(map(json.dumps, RECORDS)),
        json.dumps({"eval": {"task": "t"}, "samples": RECORDS, "reductions": [{"a": 1}]}, indent=2),
        json.dumps({"config": {"target": "x"}, "results": {"rows": RECORDS, "runs": [{"n": 4}]}}),
        build_zip(
            {"header.json": "{}"}
            | {f"samples/{i}.json": json.dumps(r) for i, r in enumerate(RECORDS)}
        ),
        pd.DataFrame(RECORDS).to_parquet(),
    ],
    ids=["JSON Lines", "Inspect log", "deeper array", "Inspect archive", "Parquet"],
)
def test_nested_fields_and_one_item_lists(save, content):
    path = save(content)
    assert count(path, **NESTED) == count(path, pred="resps") == COUNTS
    assert count(path, true="doc.a/b.~", pred="resps") == COUNTS
    with pytest.raises(InputError, match=r"'doc\.choices' holds lists or objects, as in row 1"):
        count(path, pred="doc.choices")


def test_absent_nested_field_is_a_missing_value(save):
    path = save("\n".join(map(json.dumps, [*RECORDS, {**RECORDS[0], "scores": {}}])))
    with pytest.raises(InputError, match=r"'scores\.answer' has no value in row 5"):
        count(path, **NESTED)


def test_json_object_of_columns(save):
    assert count(save(json.dumps({"model": "m", "y_true": TRUE, "y_pred": PREDICTED}))) == COUNTS


def test_json_text_in_brackets_is_a_label(save):
    assert count(save('{"label": "[A]", "pred": "[A]"}')) == [[1]]


def test_log_with_several_example_arrays_is_refused(save):
    with pytest.raises(InputError, match=r"Several arrays.*'train', 'test'"):
        count(save(json.dumps({"train": RECORDS, "test": RECORDS})), **NESTED)


def test_zipped_csv(save):
    text = pd.DataFrame({"label": TRUE, "pred": PREDICTED}).to_csv()
    assert count(save(build_zip({"run/a.csv": text, "__MACOSX/run/._a.csv": "x"}))) == COUNTS
    with pytest.raises(InputError, match=r"zip archive of 2 files: 'a\.csv', 'b\.csv'"):
        count(save(build_zip({"a.csv": text, "b.csv": text})))


@pytest.mark.parametrize(
    "classes",
    [["a", "b"], [b"a", b"b"], [False, True], np.float16([0, 1]), np.array([0, 1], ">i4")],
)
def test_numpy_files_join_by_position(tmp_path, classes):
    true, predicted = np.array(classes)[[0, 0, 1, 1]], np.array(classes)[[0, 1, 1, 1]]
    np.save(tmp_path / "labels.npy", true)
    np.save(tmp_path / "preds.npy", predicted[:, None])
    np.savez(tmp_path / "both.npz", y_true=true, y_pred=predicted)
    assert count(tmp_path / "labels.npy", join=str(tmp_path / "preds.npy")) == COUNTS
    assert count(tmp_path / "both.npz") == COUNTS


def test_numpy_probabilities_and_invalid_arrays(tmp_path):
    labels, other = tmp_path / "labels.npy", tmp_path / "probs.npy"
    np.save(labels, [0, 0, 1, 1])
    np.save(other, np.float32([[0.9, 0.1], [0.4, 0.6], [0.2, 0.8], [0, 1]]))
    assert count(labels, join=str(other)) == COUNTS
    for array, message in [
        ([0, 1, 1], r"1 rows of .*labels\.npy have no match"),
        ([0, 1, np.nan, 1], "no value in row 3"),
        (np.array([0, 1, None, 1]), "pickled"),
        (np.zeros((4, 2, 2)), r"shape \(4, 2, 2\)"),
    ]:
        np.save(other, array)
        with pytest.raises(InputError, match=message):
            count(labels, join=str(other), pred="probs")


LABELS = "id,label,site\n1,A,x\n2,A,x\n3,B,y\n4,B,y\n"


def test_files_join_on_their_id_in_any_order(save, tmp_path):
    second = tmp_path / "p.parquet"
    columns = {"ID": [4.0, 1, 3, 2], "pred": ["B", "A", "B", "B"], "site": ["y", "x", "y", "x"]}
    pq.write_table(pa.table(columns), second)
    for on in (None, "id"):
        tally, _ = count_file(save(LABELS), Selection(join=str(second), on=on, by="site"))
        assert tally.counts.tolist() == COUNTS
        assert tally.groups["x"].tolist() == [[1, 1], [0, 0]]


def test_shared_name_is_prefixed_with_the_file_stem(save):
    second = save("id,label\n1,A\n2,B\n3,B\n4,B\n", "submission.csv")
    options = {"join": str(second), "true": "gold.label", "pred": "submission.label"}
    assert count(save(LABELS, "gold.csv"), **options) == COUNTS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,pred\n1,A\n2,B\n3,B\n", r"1 rows of .*data\.csv have no match.*'4'"),
        ("id,pred\n1,A\n2,B\n3,B\n4,B\n5,B\n", r"1 rows of .*p\.csv have no match.*'5'"),
        ("id,pred\n1,A\n2,B\n3,B\n4,B\n4,A\n", "repeats '4'"),
        ("id,pred\n1,A\n,B\n", r"'id' has no value in row 3 of .*p\.csv"),
        ("id,pred\n1,A\n2,\n3,B\n4,B\n", "'pred' has no value in row 3"),
        ("key,pred\n1,A\n", "Give --on"),
    ],
)
def test_unmatched_ids_are_refused(save, content, message):
    with pytest.raises(InputError, match=message):
        count(save(LABELS), join=str(save(content, "p.csv")))


def test_joined_certificate_verifies_after_both_files_move(save, run, tmp_path):
    save(LABELS, "run/labels.csv")
    save("id,pred\n1,A\n2,B\n3,B\n4,B\n", "run/p.csv")
    assert run("certify", "run/labels.csv", "--join", "run/p.csv", "--out", "c.json").status == 0
    (tmp_path / "run").rename(tmp_path / "moved")
    assert run("verify", "c.json", "--data", "moved/labels.csv").status == 0
    save("id,pred\n2,A\n1,B\n3,B\n4,B\n", "moved/p.csv")
    result = run("verify", "c.json", "--data", "moved/labels.csv")
    assert result.status != 0
    assert "SHA-256" in result.out + result.err


@pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit])
def test_interrupted_count_leaves_no_temporary_copy(save, tmp_path, monkeypatch, error):
    path = save(gzip.compress(LABELS.encode()))
    (workspace := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(workspace))

    def interrupt(*_):
        assert list(workspace.glob("*/*"))
        raise error

    monkeypatch.setattr(Database, "run_in_bounded_memory", interrupt)
    with pytest.raises(error) as traceback_holder:
        count(path, pred="site")
    assert traceback_holder.traceback  # It keeps the table from being collected.
    assert not list(workspace.iterdir())


def test_interrupted_query_raises_keyboard_interrupt(save):
    database = open_table(save(LABELS))._database
    with pytest.raises(KeyboardInterrupt), database.translate_errors():
        raise RuntimeError("Query interrupted")
