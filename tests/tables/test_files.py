import gzip
import hashlib
import io
import os
import sys
import threading

import msgspec
import numpy as np
import openpyxl
import pandas as pd
import pytest

from riskcert import Bands, InputError
from riskcert.tables import Selection, compute_sha256, count_file, count_pairs

CLEAN = "label,prediction\ncat,cat\ncat,dog\ndog,dog\ndog,dog\n"
FRAME = pd.read_csv(io.StringIO(CLEAN))
COUNTS = [[1, 1], [0, 2]]


def count(path, bands=None, **options):
    return count_file(path, Selection(**options), bands)[0]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\n", 2),
        *(CLEAN.replace(",", delimiter) for delimiter in (";", "\t", "|", ", ", " ; ")),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("\n", "\n,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN + " \t\n\u00a0, \n",
        "".join(f",{line}\n" for line in CLEAN.splitlines()),
        "Results\n\n" + CLEAN,
        "Results, March\n" + CLEAN,
        "Results, March, final, really\n" + CLEAN.replace(",", ";"),
        "label\n" + CLEAN,
        '"A title\nin two lines",\n' + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("label,prediction", " Label , PREDICTION "),
        CLEAN.replace("label,prediction", "True Label,Predicted Label"),
        CLEAN.replace("cat", '"cat"').replace(",", ",  "),
        CLEAN.replace(",cat", ",Cat").replace(",dog", ",DOG "),
        'obs,pred,note\ncat,cat\ncat,dog,"a,\n""b"""\ndog,dog,5" disc\ndog,dog,,,\n',
        FRAME.to_csv(),
        gzip.compress(CLEAN.encode()),
        FRAME.to_json(orient="records", lines=True),
        "\ufeff" + FRAME.to_json(orient="records", indent=2),
        gzip.compress(FRAME.to_json(orient="records", lines=True).encode()),
        FRAME.to_parquet(),
        FRAME.astype("category").to_parquet(),
    ],
    ids=lambda content: ascii(content)[:30] if isinstance(content, str) else "binary",
)
def test_file_variants_give_the_same_counts(save, content):
    tally = count(save(content))
    assert (tally.labels, tally.counts.tolist()) == (("cat", "dog"), COUNTS)
    assert tally.counts.dtype == np.int64


def test_irregular_rows_beyond_the_sample_are_read(save):
    body = "cat,cat,x\n" * 30_000
    path = save(f"label,prediction,note\n{body}\n,,\ncat,dog\r\n{body}")
    assert count(path).counts.tolist() == [[60_000, 1], [0, 0]]
    path = save(f"label,prediction,note\n{body}\n,,\n,,kept\n{body}")
    with pytest.raises(InputError, match="no value in row 30004 "):
        count(path)


def test_missing_value_tokens_are_labels(save):
    path = save("y_true,y_pred\n" + "".join(f"{w},{w}\n" for w in ("NA", "None", "null", "nan")))
    assert count(path).labels == ("NA", "nan", "None", "null")


@pytest.mark.parametrize(
    "content",
    [
        "label,prediction\n1,1.0\n2,10.0\n",
        "label;prediction\n1;1,0\n2;10,0\n",
        '{"label": 1, "prediction": 1.0}\n{"prediction": 1e1, "label": 2.0}\n',
        pd.DataFrame({"label": [1.0, 2.0], "prediction": [1, 10]}).to_parquet(),
    ],
    ids=["csv", "decimal commas", "json", "parquet"],
)
def test_numbers_are_one_label_however_stored(save, content):
    tally = count(save(content))
    assert tally.labels[:2] == ("1", "2")
    assert tally.counts.tolist() == [[1, 0, 0], [0, 0, 1], [0, 0, 0]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\n\n" + CLEAN + "\ncat,\n", "'prediction' has no value in row 9 of"),
        (CLEAN + "cat\n", "'prediction' has no value in row 6 of"),
        ('label,prediction,n1\ncat,cat,"a\nb"\n ,cat,c\n', "'label' has no value in row 4 of"),
        ('{"label": 1, "pred": 1}\n{"label": 1, "pred": NaN}\n', "no value in row 2 of"),
        ('{"label": 1, "pred": 1}\n{"id": 2}\n', "no value in row 2 of"),
        (pd.DataFrame({"obs": [1, None, 1], "pred": [1, None, None]}).to_parquet(), "row 3 of"),
        (CLEAN + "cat,dog,cat\n", "Row 6 of .* more cells than the header"),
        (CLEAN + 'cat,"dog\ncat,cat\n', "row 6 of .* quote"),
        (CLEAN + CLEAN, "header is repeated in row 6"),
        (CLEAN + "Cat,cat\n", "'label' holds both 'Cat' and 'cat'.*--labels"),
        (CLEAN + "#N/A,#N/A\n", "spreadsheet's error"),
        (CLEAN + "Total,4\n", "'Total'"),
        ("label,prediction\ncat,0\ndog,1\n", "share no label"),
        ("label,pred\n0,0.3\n1,0.8\n", "'pred' holds prob.*--threshold.*--probabilities.*--bands"),
        ("label;pred\n0;0,3\n1;0,8\n", "'pred' holds probabilities"),
        ("label,pred\n" + "".join(f"id{n},a\n" for n in range(6000)), "more than 5,000"),
        ("mine,theirs\ncat,dog\n", "'mine', 'theirs'.*--true and --pred"),
        ("label,target,pred\na,a,a\n", "Any of 'label', 'target'"),
        ("label,pred,pred\na,a,b\n", "'pred'"),
        ("label,pred,sample_weight\na,a,2\n", "weights break the guarantee"),
        ("true,pred,count\na,a,50\na,b,2\n", "--matrix"),
        ("label,prediction\n", "no rows"),
        ("\n \n", "is empty"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ((CLEAN + "cat,cat\n" * 5000 + "café,cat\n").encode("latin-1"), "not UTF-8"),
        (gzip.compress(CLEAN.encode() * 50)[:-10], "Cannot read"),
        (FRAME.to_parquet()[:-10], "Cannot read"),
        ('{"label": 1, "pred": 1}\n{"label": 1, "pr', "Cannot read"),
        ('{"label": 1, "pred": 1}\n7\n', "Cannot read"),
        (FRAME.to_json(), "lists or objects"),
        ("cat,cat\ncat,pig\nlabel,prediction\npig,pig\n", "Row 1 .* looks like an example"),
        ('{"label": 1, "pred": 1, "Pred": 2}', "differ only in case"),
        (b"PK\x03\x04 not a workbook", "Cannot read"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_refusals_name_the_cause(save, content, message):
    with pytest.raises(InputError, match=message):
        count(save(content))


def test_an_example_is_never_taken_for_the_header(save):
    with pytest.raises(InputError, match="no column 'cat'"):
        count(save(CLEAN), true="cat", pred="dog")
    with pytest.raises(InputError, match="no column '0'"):
        count(save("label,prediction\n2,2\n0,1\n1,1\n"), true="0", pred="1")
    assert count(save("a,b\na,b\na,a\nb,b\n"), true="a", pred="b").counts.sum() == 3


def test_names_and_labels_stay_text(save):
    name, label = "x'); DROP TABLE rows; --", "it's \\ {a} $1"
    tally = count(save(f"{name},c0\n{label},{label}\n", "o'clock.csv"), true=name, pred="c0")
    assert tally.labels == (label,)


def test_resolved_selection_reproduces_the_counts(save):
    path = save("Site,OBS,score\nx,0,0.5\ny,1,0.4\ny,1,0.7\n")
    tally, selection = count_file(path, Selection(by="site", threshold=0.5))
    assert selection == Selection("OBS", "score", by="Site", threshold=0.5, positive="1")
    assert tally.counts.tolist() == [[0, 1], [1, 1]]
    stored = msgspec.json.decode(msgspec.json.encode(selection), type=Selection)
    assert count_file(path, stored) == (tally, selection)


def test_threshold_predicts_the_positive_class(save):
    path = save("label;score\nill;0,9\nwell;0,9\nill;0,1\nill;0,95\n")
    assert count(path, threshold=0.9, positive="ILL").counts.tolist() == [[2, 1], [1, 0]]
    with pytest.raises(InputError, match="--positive"):
        count(path, threshold=0.9)
    one_class = save("label,score\n1,0.9\n1,0.1\n")
    assert count(one_class, threshold=0.5).counts.tolist() == [[0, 0], [1, 1]]
    single = pd.DataFrame({"label": [0, 1], "score": np.float32([0.1, 0.7])}).to_parquet()
    assert count(save(single), threshold=0.7).counts.tolist() == [[1, 0], [0, 1]]
    with pytest.raises(InputError, match="two classes, but there are 3"):
        count(save("label,score\n0,1\n1,1\n2,1\n"), threshold=0.5)


@pytest.mark.parametrize("columns", [None, ("p_",), ("p_*",), ("p_dog", "p_cat")])
def test_probability_columns_are_found_by_name_or_prefix(save, columns):
    path = save("label,p_dog,p_cat\ncat,0.25,0.75\ncat,0.75,0.25\ndog,1,0\ndog,0.875,0.125\n")
    assert count(path, probabilities=columns).counts.tolist() == COUNTS
    soft = count(path, probabilities=columns, soft=True)
    assert soft.counts.tolist() == [[1, 1], [0.125, 1.875]]


def test_bands_are_counted_by_group(save):
    tally = count(save("y;pred;g\n1,5;2;a\n1;3,5;a\n0;0;b\n"), Bands([1]), by="g")
    assert (tally.labels, tally.counts.tolist()) == ((), [2, 1])
    assert tally.groups["b"].tolist() == [1, 0]
    with pytest.raises(InputError, match="'pred' has no value in row 3"):
        count(save("y,pred\n1,2\n1,NA\n"), Bands([1]))


@pytest.mark.parametrize(
    "options",
    [{"matrix": True, "by": "g"}, {"threshold": 1, "soft": True}, {"positive": "a"}],
)
def test_options_are_never_ignored(save, options):
    with pytest.raises(InputError, match="--"):
        count(save(CLEAN), **options)


def test_files_and_arrays_give_the_same_tally(save):
    true, predicted, site, unit = (
        np.random.default_rng(0).integers([3, 3, 4, 200], size=(1000, 4)).T.astype(str)
    )
    frame = pd.DataFrame({"obs": true, "pred": predicted, "site": site, "batch_code": unit})
    expected = count_pairs(true, predicted, groups=site, units=unit)
    assert expected.counts.sum() == 1000
    for content in (frame.to_csv().replace("\n", "\n\n"), frame.to_parquet()):
        assert count(save(content), by="site", unit="batch_code") == expected
        assert count(save(content), by="site") == count_pairs(true, predicted, groups=site)


def save_workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_workbook_sheet_is_found_by_its_columns(tmp_path):
    path, rows = tmp_path / "a.xlsx", [["Results"], [], [None, "obs", "pred"], [None, 1, "1"]]
    tally = count(save_workbook(path, notes=[["a", "b"]], data=[*rows, [], [None, 2.0, 1]]))
    assert (tally.labels, tally.counts.tolist()) == (("1", "2"), [[1, 0], [1, 0]])
    with pytest.raises(InputError, match=r"row 5 of .*sheet 'data'"):
        count(save_workbook(path, data=[*rows, [None, 1, None]]))
    with pytest.raises(InputError, match=r"Several sheets.*'train', 'test'"):
        count(save_workbook(path, train=rows, test=rows))


def test_oversized_sheet_is_refused_before_loading(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["ZZ100000"] = "label", "x"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="ZZ100000"):
        count(tmp_path / "a.xlsx")


def test_standard_input_is_read(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(CLEAN.encode()))))
    assert count("-").counts.tolist() == COUNTS


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_named_pipe_is_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[CLEAN], daemon=True).start()
    assert count(pipe).counts.tolist() == COUNTS
    assert compute_sha256(pipe) is None


def test_globs_match_columns_by_name(save, tmp_path):
    save("label,prediction\ncat,cat\ncat,dog\n", "a1.csv")
    save("Title\nprediction;label\ndog;dog\ndog;dog\n", "a2.csv")
    save("", "a3.csv")
    assert count(tmp_path / "a*.csv").counts.tolist() == COUNTS
    save("label,prediction\n\ncat,\n", "a3.csv")
    with pytest.raises(InputError, match=r"row 3 of .*a3\.csv"):
        count(tmp_path)
    save("label,guess\ncat,cat\n", "a3.csv")
    with pytest.raises(InputError, match="differ in the columns 'guess', 'prediction'"):
        count(tmp_path)


def test_existing_path_takes_precedence_over_a_pattern(save):
    save("label,prediction\nx,x\n", "run1.csv")
    assert count(save(CLEAN, "run[1].csv")).counts.tolist() == COUNTS


def test_hive_partitions_become_columns(tmp_path, save):
    directory = tmp_path / "label=outer"
    FRAME.assign(site=["a/b", "a/b", "c", "c"]).to_parquet(directory, partition_cols=["site"])
    save("", "label=outer/_SUCCESS")
    for path in (directory, directory / "*" / "*.parquet", directory / "site=*"):
        tally = count(path, by="site")
        assert tally.counts.tolist() == COUNTS
        assert tally.groups["a/b"].tolist() == [[1, 1], [0, 0]]


@pytest.mark.parametrize(("name", "message"), [("none.csv", "no file"), ("", "not a file name")])
def test_missing_file_is_refused(name, message):
    with pytest.raises(InputError, match=message):
        count(name)


def test_url_is_refused():
    with pytest.raises(InputError, match="is a URL"):
        count("file:///data.csv")


def test_sha256_is_computed_only_for_one_file(save, tmp_path):
    assert compute_sha256(save(CLEAN)) == hashlib.sha256(CLEAN.encode()).hexdigest()
    assert [compute_sha256(path) for path in ("-", tmp_path, tmp_path / "*.csv")] == [None] * 3
