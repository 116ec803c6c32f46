"""Input that parses without error, and whose naive reading gives wrong counts."""

import datetime
import json
import os
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from riskcert import InputError, certify
from riskcert.tables import Selection, count_file, count_frame, count_pairs, open_table, read_costs


def count(path, is_format_1=False, **options):
    return count_file(path, Selection(**options), is_format_1=is_format_1)[0]


def save_workbook(path, rows):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    workbook.save(path)
    return path


CELL_COUNTS = "code,prediction,count\n0,0,120\n0,1,2\n1,1,78\n"


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CELL_COUNTS, {}),
        (CELL_COUNTS, {"pred": "prediction"}),
        ("id,code,prediction,Freq\n1,0,0,120\n2,0,1,2\n3,1,1,78\n", {}),
        ("site,code,prediction,n\na,0,0,9\nb,0,0,7\na,1,1,4\nb,1,1,5\n", {}),
        ("code,score,count\n0,0.2,120\n1,0.7,80\n", {"threshold": 0.5}),
    ],
)
def test_count_column_is_refused_by_name(save, content, options):
    with pytest.raises(InputError, match=r"column '(count|Freq|n)'.*--matrix.*--no-matrix"):
        count(save(content), true="code", **options)


def test_matrix_option_decides_what_a_count_column_means(save):
    path = save(CELL_COUNTS)
    assert count(path, true="code", matrix=True).counts.tolist() == [[120, 2], [0, 78]]
    assert count(path, true="code", matrix=False).counts.sum() == 3
    assert count(path, true="code", is_format_1=True).counts.sum() == 3


@pytest.mark.parametrize("values", ["3 7 7 2", "1 1 1 1", "0.5 2 3 4", "low high low low"])
def test_attribute_named_like_a_count_is_accepted(save, values):
    rows = "".join(f"{index},a,a,{value}\n" for index, value in enumerate(values.split()))
    assert count(save("id,label,pred,frequency\n" + rows)).counts.sum() == 4


@pytest.mark.parametrize(
    "content",
    [
        '"","ok","worn"\n"ok",160,30\n"worn",0,10\n',
        '"";"ok";"worn"\n"ok";160;30\n"worn";0;10\n',
        '"ok" "worn"\n"ok" 160 30\n"worn" 0 10\n',
    ],
    ids=["write.csv", "write.csv2", "write.table"],
)
def test_matrix_from_r_needs_rows_option(save, content):
    path = save(content)
    for options in ({}, {"matrix": True}):
        with pytest.raises(InputError, match="--rows true or --rows predicted"):
            count(path, **options)
    tally, selection = count_file(path, Selection(rows="predicted"))
    assert (tally.counts.tolist(), tally.assumptions) == ([[160, 0], [30, 10]], ())
    assert count_file(path, selection)[0] == tally
    assert count(path, rows="true").counts.tolist() == [[160, 30], [0, 10]]
    assert count(path, matrix=True, is_format_1=True) == count(path, rows="true")


def test_untitled_matrix_states_its_orientation(save, run):
    for content in (",a,b\na,9,5\nb,2,7\n", "9,5\n2,7\n"):
        assert [one.key for one in count(save(content)).assumptions] == ["matrix-orientation"]
    assert "rows are assumed to be the true" in " ".join(run("certify", "data.csv").out.split())
    assert count(save("true\\predicted,a,b\na,9,5\nb,2,7\n")).assumptions == ()


def test_rows_option_resolves_unclear_titles_but_not_clear_ones(save):
    unclear = save("predicted,a,b\na,9,2\nb,5,7\n")
    assert count(unclear, rows="predicted").counts.tolist() == [[9, 5], [2, 7]]
    with pytest.raises(InputError, match="contradicts"):
        count(save("true\\predicted,a,b\na,9,5\nb,2,7\n"), rows="predicted")
    with pytest.raises(InputError, match="not a matrix"):
        count(save("true,pred,count\na,a,9\n"), rows="true")


@pytest.mark.parametrize("padding", [-100, -1, 255, "[PAD]"])
def test_padding_label_is_refused_unless_declared(save, padding):
    true, predicted = [0, 1, 2, padding], [0, 1, 2, 1]
    path = save(pd.DataFrame({"label": true, "pred": predicted}).to_csv(index=False))
    with pytest.raises(InputError, match=r"padding.*--labels"):
        count(path)
    with pytest.raises(InputError, match=r"padding.*labels="):
        count_pairs(true, predicted)
    assert count_pairs(true, predicted, true).counts.sum() == 4
    assert count(path, is_format_1=True).counts.sum() == 4


def test_padding_label_cannot_shift_probability_columns():
    with pytest.raises(InputError, match="-100"):
        certify([-100, 0, 1], [[0.2, 0.7, 0.1]] * 3)


@pytest.mark.parametrize(
    ("true", "predicted"),
    [([-1, 1], [1, 1]), ([-1, 0, 1], [0, 0, 1]), ([-1, 0, 1, 2], [-1, 0, 1, 1])],
)
def test_minus_one_is_an_ordinary_class(true, predicted):
    assert count_pairs(true, predicted).labels == tuple(true)


@pytest.mark.parametrize(
    ("true", "predicted"),
    [
        (np.arange(40) * 3, np.arange(40) % 5 > 0),
        (np.arange(40) % 4, np.arange(40) % 5 > 0),
        (["cat", "dog"] * 20, ["cat"] + ["LABEL_0", "LABEL_1", "LABEL_2"] * 13),
    ],
    ids=["correctness of numbers", "correctness of choices", "other class names"],
)
def test_columns_that_barely_share_labels_are_refused(save, true, predicted):
    with pytest.raises(InputError, match="barely share labels"):
        count_pairs(true, predicted)
    path = save(pd.DataFrame({"label": true, "pred": predicted}).to_csv(index=False))
    with pytest.raises(InputError, match=r"barely share labels.*--labels"):
        count(path)
    assert count(path, is_format_1=True).counts.sum() == 40


def test_weak_models_share_enough_labels():
    generator = np.random.default_rng(0)
    true = generator.integers(10, size=200)
    rare = generator.integers(1000, size=200)
    half_right = np.where(generator.random(200) < 0.5, rare, generator.integers(1000, size=200))
    for pair in (
        (true, true * 0),
        (true, true.clip(max=3)),
        (true % 3, true % 2),
        (rare, half_right),
    ):
        assert count_pairs(*pair).counts.sum() == 200


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
@pytest.mark.parametrize("k", [2, 3, 5])
def test_top_k_indices_are_not_probabilities(dtype, k):
    ranking = np.argsort(np.random.default_rng(0).random((30, 5)))[:, :k].astype(dtype)
    with pytest.raises(InputError, match=f"top-{k} class indices"):
        certify(np.arange(30) % k, ranking)
    assert certify(np.arange(k), np.eye(k, dtype=dtype)).error().estimate == 0


def test_top_k_columns_in_a_file_are_not_probabilities(save):
    with pytest.raises(InputError, match="top-2 class indices"):
        count(save("label,top_0,top_1\n0,0,4\n1,3,1\n"), probabilities=("top_",))


@pytest.mark.parametrize(
    ("cell", "message"),
    [("#N/A", "'#N/A'"), ("#DIV/0!", "'#DIV/0!'"), ("=A2", "formula with no saved value in row 3")],
)
def test_workbook_errors_are_not_empty_rows(tmp_path, cell, message):
    path = save_workbook(tmp_path / "a.xlsx", [["label", "pred"], ["a", "a"], [cell, cell]])
    with pytest.raises(InputError, match=message):
        count(path)
    assert count(path, is_format_1=True).counts.sum() == 1
    costs = save_workbook(tmp_path / "b.xlsx", [[None, "a", "b"], ["a", cell, 1], ["b", 2, 0]])
    with pytest.raises(InputError, match="row 2"):
        read_costs(costs)


def test_workbook_errors_in_unused_columns_are_accepted(tmp_path):
    rows = [["label", "pred", "check"], ["a", "a", "=A2=B2"], ["a", "b", "#REF!"]]
    assert count(save_workbook(tmp_path / "a.xlsx", rows)).counts.sum() == 2


def test_parquet_column_names_keep_their_case(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"label": [0, 1], "Label": [1, 0], "pred": [0, 1]}), path)
    assert count(path, true="Label").counts.tolist() == [[0, 1], [1, 0]]
    assert count(path, true="label").counts.tolist() == [[1, 0], [0, 1]]
    assert count(path, true="Label_1", is_format_1=True) == count(path, true="Label")
    with pytest.raises(InputError, match="Any of 'label', 'Label'"):
        count(path)


def test_parquet_binary_text_is_decoded(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"label": ["café".encode(), b"tea"], "pred": ["café", "tea"]}), path)
    assert count(path).labels == ("café", "tea")
    assert len(count(path, is_format_1=True).labels) == 3
    assert count_pairs(["café".encode()], ["café"]).labels == ("café",)


def test_files_of_float32_and_float64_scores_add_up(tmp_path):
    for dtype in ("float32", "float64"):
        scores = np.array([0.7, 0.1], dtype)
        pq.write_table(pa.table({"label": [1, 0], "score": scores}), tmp_path / f"{dtype}.parquet")
    assert count(tmp_path, threshold=0.7).counts.tolist() == [[2, 0], [0, 2]]
    assert count(tmp_path, threshold=0.7, is_format_1=True).counts.tolist() == [[2, 0], [1, 1]]


def test_json_integers_beyond_64_bits_stay_distinct(save):
    records = [{"label": 1, "pred": 1, "key": 2**70 + index} for index in range(6)]
    path = save("\n".join(map(json.dumps, records)))
    assert open_table(path).read_column("key").values == [str(2**70 + i) for i in range(6)]
    assert count(path, unit="key", is_format_1=True).counts.sum() == 1


def test_timestamp_groups_do_not_depend_on_the_time_zone(tmp_path):
    moment = datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC)
    pq.write_table(pa.table({"label": [1], "pred": [1], "day": [moment]}), tmp_path / "a.parquet")
    script = (
        "from riskcert.tables import Selection, count_file;"
        "print(*count_file('a.parquet', Selection(by='day'))[0].groups)"
    )
    environment = os.environ | {"TZ": "Asia/Tokyo"}
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment)
    assert output.strip() == b"2024-01-01 00:00:00+00"


@pytest.mark.parametrize(("opening", "closing"), [('"', '"'), ('"5 inch', 'disc"')])
@pytest.mark.parametrize(("first", "last"), [(3, 4), (3, 9), (150, 180)])
@pytest.mark.parametrize("layout", ["{id},cat,dog,{note}", "{note},{id},cat,dog"])
def test_stray_quotes_are_refused_with_their_rows(save, opening, closing, first, last, layout):
    notes = {first: opening, last: closing}
    header = layout.format(id="id", note="note").replace("cat,dog", "label,pred")
    rows = [layout.format(id=f"x{n}", note=notes.get(n, "")) for n in range(2, 200)]
    path = save(
        "\n".join([header, "x1,dog,dog," if layout[1] == "i" else ",x1,dog,dog", *rows[1:]])
    )
    with pytest.raises(InputError, match=f"Rows {first} to {last} of .*stray quote"):
        count(path)


@pytest.mark.parametrize("offset", [-9, -3, 0])
def test_stray_quotes_are_found_after_a_block_with_no_quote(save, offset):
    clean_count = ((1 << 17) + offset) // len("cat,dog,x\n")
    rows = ["cat,dog,x"] * clean_count + ['cat,dog,"x', *["cat,dog,x"] * 3, 'cat,dog,x"']
    with pytest.raises(InputError, match=f"Rows {clean_count + 2} to {clean_count + 6} of"):
        count(save("\n".join(["label,pred,note", *rows])))


def test_multiline_text_is_one_cell(save):
    notes = [
        "Dear Sam,\nyes, it came, thanks\nBye, now, Al",
        "1\n2\n3",
        "a cat,\na dog, a cow, a hen",
    ]
    frame = pd.DataFrame({"label": "cat", "pred": ["cat", "dog", "cat"], "note": notes})
    assert count(save(frame.to_csv(index=False))).counts.sum() == 3


@pytest.mark.parametrize("target", ["result", "pass"])
def test_missing_header_is_refused(save, target):
    path = save("0.13,8,pass\n-0.13,9,fail\n0.64,2,pass\n")
    with pytest.raises(InputError, match=r"header of .* is missing"):
        open_table(path, [target])


@pytest.mark.parametrize(
    ("header", "target"), [("0,1,2", "2"), ("2019,2020,result", "result"), ("id,2019,2020", "2020")]
)
def test_numeric_column_names_are_accepted(save, header, target):
    assert len(open_table(save(f"{header}\n5,8,1\n6,9,0\n"), [target])) == 2


def test_duplicate_names_matter_only_in_used_columns(save):
    path = save("label,note,note,pred\na,1,2,a\nb,3,4,a\n")
    frame = pd.DataFrame([["a", 1, 2, "a"], ["b", 3, 4, "a"]], columns=open_table(path).columns)
    arrow = pa.Table.from_arrays([pa.array(frame.iloc[:, i]) for i in range(4)], [*frame.columns])
    for tally in (count(path), count_frame(frame), count_frame(arrow)):
        assert tally.counts.tolist() == [[1, 0], [1, 0]]
    assert open_table(path).find_columns("Note") == ["note", "note"]
    with pytest.raises(InputError, match="2 columns 'note'"):
        count_frame(frame, by="note")


def test_arrow_chunks_with_different_dictionaries():
    def encode(*chunks):
        return pa.chunked_array([pa.array(chunk).dictionary_encode() for chunk in chunks])

    true, predicted = encode(["a", "b"], ["b", "c"]), encode(["b", "b"], ["c", "a"])
    expected = [[0, 1, 0], [0, 1, 1], [1, 0, 0]]
    assert count_frame(pa.table({"label": true, "pred": predicted})).counts.tolist() == expected
    assert count_pairs(true, predicted).counts.tolist() == expected


@pytest.mark.parametrize("container", [list, np.array, pd.Series, pl.Series])
def test_float32_classes_match_float32_labels(container):
    classes = np.float32([0.1, 0.3])
    values, labels = container(classes[[0, 1, 1]]), container(classes)
    frame = pd.DataFrame({"label": classes[[0, 1, 1]], "pred": classes[[0, 1, 1]]})
    for tally in (count_pairs(values, values, labels), count_frame(frame, labels=labels)):
        assert (tally.labels, tally.counts.tolist()) == ((0.1, 0.3), [[1, 0], [0, 2]])


@pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links")
def test_symbolic_links_cannot_repeat_rows(save, tmp_path):
    path = save("label,pred\na,a\n", "runs/a.csv")
    (link := tmp_path / "runs/latest.csv").symlink_to(path)
    with pytest.raises(InputError, match="same file"):
        count(path.parent)
    link.unlink()
    (tmp_path / "runs/again").symlink_to(path.parent)
    (tmp_path / "self").symlink_to(tmp_path / "self")
    for looping in (path.parent, tmp_path / "self"):
        with pytest.raises(InputError, match=r"(?i)symbolic link|symlink"):
            count(looping)


def test_outputs_beside_the_inputs_are_skipped(save, run):
    save("label,pred\na,a\nb,a\n", "runs/a.csv")
    for _ in range(2):
        assert run("certify", "runs", "--out", "runs/cert.json").status == 0
    save("<p>report", "runs/report.html")
    assert count("runs").counts.sum() == count("runs/*").counts.sum() == 2


@pytest.mark.skipif(sys.platform != "linux", reason="needs arbitrary bytes in file names")
def test_latin_1_file_name(save):
    assert count(save("label,pred\na,a\n", os.fsdecode(b"caf\xe9.csv"))).counts.sum() == 1
