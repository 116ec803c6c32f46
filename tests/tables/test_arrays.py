import collections
import enum
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from riskcert import InputError
from riskcert.tables import count_pairs, count_types, encode_labels, select_one_row_per_unit


def collect_cells(tally):
    return {
        (tally.labels[row], tally.labels[column]): tally.counts[row, column]
        for row, column in zip(*np.nonzero(tally.counts), strict=True)
    }


CONTAINERS = [
    list,
    tuple,
    iter,
    np.array,
    lambda values: np.array(values, dtype=object),
    lambda values: np.array(values).reshape(-1, 1),
    lambda values: [[value] for value in values],
    lambda values: list(np.array(values)),
    pd.Series,
    pd.Index,
    pd.Categorical,
    pd.array,
    lambda values: pd.Series(values, dtype="category"),
    lambda values: pd.Series(values).convert_dtypes(dtype_backend="pyarrow"),
    lambda values: pd.DataFrame({"y": values}),
    pl.Series,
    lambda values: pl.DataFrame({"y": values}),
    pa.array,
    lambda values: pa.array(values).dictionary_encode(),
    lambda values: pa.chunked_array([values[:1], values[1:]]),
]


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(("cat", "dog"), [("cat", "dog"), (-3, 7), (False, True)])
def test_true_classes_index_the_rows(container, cat, dog):
    tally = count_pairs(container([dog, cat, cat, cat]), container([dog, dog, cat, cat]))
    assert tally.labels == (cat, dog)
    assert [type(label) for label in tally.labels] == [type(cat)] * 2
    assert tally.counts.tolist() == [[2, 1], [0, 1]]
    assert tally.counts.dtype == np.int64
    assert tally.labels_inferred


def test_tensors_are_counted():
    torch = pytest.importorskip("torch")
    true = torch.tensor([0, 1, 1, 2])
    predicted = torch.tensor([0.0, 1, 2, 2], dtype=torch.bfloat16, requires_grad=True)
    expected = {(0, 0): 1, (1, 1): 1, (1, 2): 1, (2, 2): 1}
    assert collect_cells(count_pairs(true, predicted)) == expected
    assert collect_cells(count_pairs(list(true), predicted[:, None])) == expected
    with pytest.raises(InputError, match="one value in each row"):
        count_pairs([true, true[:2]], [predicted, predicted[:2]])


@given(st.data())
def test_counts_match_collections_counter(data):
    dtype = data.draw(st.sampled_from(["i1", "u1", "i4", "i8", "u8"]))
    limits = np.iinfo(dtype)
    start = data.draw(st.sampled_from([limits.min, 0, limits.max - 3]))
    pool = data.draw(st.sampled_from([range(start, start + 4), [limits.min, 1, limits.max]]))
    value = st.sampled_from(pool)
    pairs = data.draw(st.lists(st.tuples(value, value), max_size=30)) * 5 + [(pool[0], pool[0])]
    true, predicted = np.array(pairs, dtype=dtype).T
    assert collect_cells(count_pairs(true, predicted, list(pool))) == collections.Counter(pairs)


@pytest.mark.parametrize("dtype", [np.int8, np.float16])
def test_counts_are_exact_past_float32(dtype):
    labels = np.full(2**24 + 1, 100, dtype)
    assert count_pairs(labels, labels).counts.tolist() == [[2**24 + 1]]


def test_series_are_matched_by_position():
    tally = count_pairs(pd.Series(["a", "b"], [0, 1]), pd.Series(["a", "b"], [1, 0]))
    assert tally.counts.tolist() == [[1, 0], [0, 1]]


def test_text_enums_count_as_their_text():
    Pet = enum.StrEnum("Pet", ["cat", "dog"])
    assert collect_cells(count_pairs([Pet.cat, Pet.dog], ["dog", "dog"])) == {
        ("cat", "dog"): 1,
        ("dog", "dog"): 1,
    }


def test_declared_labels_keep_their_order_and_an_absent_class():
    tally = count_pairs(["a", "b"], ["b", "b"], ["c", "b", "a"])
    assert tally.labels == ("c", "b", "a")
    assert tally.counts.tolist() == [[0, 0, 0], [0, 1, 0], [0, 1, 0]]
    assert not tally.labels_inferred


@pytest.mark.parametrize(
    ("true", "predicted", "labels"),
    [
        ([1, 10, 2], [1.0, 10.0, 2.0], (1, 2, 10)),
        (["1", "10", "2"], ["1.0", "10.0", "2.0"], ("1", "2", "10")),
        (["Cat", "Dog"], ["cat ", " dog"], ("Cat", "Dog")),
        (["no", "yes"], ["No.", "\uff39es\u3002"], ("no", "yes")),
        (["1", "2"], ["\uff11", "\uff12"], ("1", "2")),
        (["22", "2²", "A", "A+"], ["22", "2²", "A", "A+"], ("22", "2²", "A", "A+")),
        ([False, True], [0, 1], (False, True)),
        (["NA", "None", "nan"], ["NA", "None", "nan"], ("NA", "nan", "None")),
        (["1.1", "1.2"], ["1.10", "1.20"], ("1.1", "1.2")),
    ],
)
def test_spellings_merge_across_columns(true, predicted, labels):
    tally = count_pairs(true, predicted)
    assert tally.labels == labels
    assert tally.counts.tolist() == np.eye(len(labels)).tolist()


@pytest.mark.parametrize("both", [("a", "A"), ("1.1", "1.10"), ("a", "a "), ("a", "a.")])
def test_two_spellings_in_one_column_must_both_be_declared(both):
    for labels in (None, both[:1]):
        with pytest.raises(InputError, match=f"y_pred holds both '{both[0]}' and '{both[1]}'"):
            count_pairs([both[0]] * 2, both, labels)
    assert count_pairs([both[0]] * 2, both, both).counts.tolist() == [[1, 1], [0, 0]]


@pytest.mark.parametrize(
    "column",
    [
        ["a", None, "a"],
        ["a", float("nan"), "a"],
        ["a", " ", "a"],
        np.array([1, np.nan, 1]),
        np.ma.array([1, 1, 1], mask=[0, 1, 0]),
        pd.Series([1, None, 1], dtype="Int64"),
        pd.Series([True, None, True], dtype="boolean"),
        pd.Series(["a", None, "a"], dtype="string"),
        pd.Series(["a", None, "a"], dtype="category"),
        pl.Series([1, None, 1]),
        pl.Series(["a", None, "a"], dtype=pl.Categorical),
        pa.array(["a", None, "a"]),
        pa.array(["a", None, "a"]).dictionary_encode(),
        pa.chunked_array([pa.array(["a", None, "a"]).dictionary_encode()]),
    ],
)
def test_missing_value_is_refused_with_its_row_index(column):
    with pytest.raises(InputError, match=r"y_pred has no value in row 1 \(counting from 0\)"):
        count_pairs(np.ones(3), column)


@pytest.mark.parametrize(
    ("true", "predicted", "labels", "message"),
    [
        (["a", "b"], ["a", "fox"], ["a", "b"], "y_pred holds 'fox'.*labels="),
        (["cat", "dog"], [0, 1], None, "share no label.*'cat', 'dog'.*0, 1"),
        ([0, 1], [0.2, 0.9], None, "y_pred holds probabilities.*threshold.*bands"),
        ([0, 1], [0.2, 0.9], [0, 1], "y_pred holds probabilities"),
        ([0.5, 1.5], [0.5, 1.5], None, "probabilities or measurements"),
        (np.zeros(9000), np.linspace(0, 1, 9000), None, "probabilities or measurements"),
        (np.arange(9000), np.zeros(9000), None, "y_true: more than 5,000.*ID"),
        (np.arange(4000), np.arange(4000) + 3000, None, "more than 5,000"),
        ([0, 1], [[0.2, 0.8], [0.6, 0.4]], None, r"shape is \(2, 2\).*argmax"),
        ([0, 1], [[0], [0, 1]], None, "one value in each row"),
        ([0, 1], [0], None, "y_true has 2, y_pred has 1"),
        ([], [], None, "no rows"),
        ("ab", "ab", None, "must be a list"),
        ([0, 1], None, None, "must be a list"),
        ([0, 1], [0, np.inf], None, "inf cannot be a label"),
        (np.ones(2), np.full(2, np.inf), None, "inf cannot be a label"),
    ],
)
def test_refusals_name_the_cause(true, predicted, labels, message):
    with pytest.raises(InputError, match=message):
        count_pairs(true, predicted, labels)


def test_fractions_are_classes_once_declared():
    stars = np.array([0.1, 1.0, 0.1], np.float32)
    assert count_pairs(stars, stars, [0.1, 1]).counts.tolist() == [[2, 0], [0, 1]]


def test_encode_labels_shares_one_order():
    labels, codes = encode_labels({"y": ["b", "a"], "one": ["B", "C"], "two": ["a", "a"]})
    assert labels == ("a", "b", "C")
    assert [column.tolist() for column in codes] == [[1, 0], [1, 2], [0, 0]]


def test_groups_are_sorted_and_add_up():
    tally = count_pairs([0, 0, 1, 1], [0, 1, 1, 1], groups=["10", "2", " 2 ", "10"])
    assert {name: part.tolist() for name, part in tally.groups.items()} == {
        "2": [[0, 1], [0, 1]],
        "10": [[1, 0], [0, 1]],
    }
    assert list(tally.groups) == ["2", "10"]
    assert tally.counts.tolist() == [[1, 1], [0, 2]]


@pytest.mark.parametrize(
    ("classes", "groups", "message"), [(2, 1001, "more than 1,000"), (1000, 51, "50,000,000")]
)
def test_group_limits_are_enforced(classes, groups, message):
    rows = np.arange(2000)
    with pytest.raises(InputError, match=message):
        count_pairs(rows % classes, rows % classes, groups=rows % groups)


def test_count_types_validates_type_indices():
    tally = count_types(np.array([0, 2, 2]), 4, groups=["x", "x", "y"])
    assert (tally.labels, tally.counts.tolist()) == ((), [1, 0, 2, 0])
    assert tally.groups["y"].tolist() == [0, 0, 1, 0]
    for wrong in ([4], [-1], [0.5]):
        with pytest.raises(InputError, match="from 0 to 3"):
            count_types(wrong, 4)


def compute_splitmix64(row):
    z = (row + 1) * 0x9E3779B97F4A7C15 % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


@given(st.lists(st.integers(0, 5), min_size=1, max_size=40))
def test_format_1_keeps_the_row_with_the_least_hash(units):
    kept = [
        min((row for row, own in enumerate(units) if own == unit), key=compute_splitmix64)
        for unit in set(units)
    ]
    assert select_one_row_per_unit(units).tolist() == sorted(kept)
    assert select_one_row_per_unit([f"p{unit}" for unit in units]).tolist() == sorted(kept)


def test_format_1_row_selection_is_uniform():
    visits = select_one_row_per_unit(np.arange(40_000) // 4) % 4
    assert np.abs(np.bincount(visits) - 2500).max() < 150


def test_spellings_of_a_unit_are_one_unit():
    assert len(select_one_row_per_unit(["P1", "p1 ", 7, "7.0", "q"])) == 3


def test_units_keep_every_row_in_the_counts():
    tally = count_pairs([0, 1, 1], [0, 0, 1], units=[5, 5, 5])
    assert tally.counts.tolist() == [[1, 0], [1, 1]]
    assert tally.units is not None


def test_arrays_need_no_file_or_frame_library():
    script = (
        "import sys; from riskcert.tables import count_pairs; count_pairs([0], [0]);"
        "assert not {'duckdb', 'narwhals', 'python_calamine', 'pandas'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
