import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from riskcert import InputError
from riskcert.tables import count_probabilities

TRUE = ["cat", "cat", "cow"]
CAT, COW = [0.75, 0.25, 0.125], [0.25, 0.75, 0.875]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("name", ["{}", "p_{}", "P({})", "{}_prob"])
def test_columns_are_matched_by_name(frame, name):
    probabilities = frame({name.format("cow"): COW, name.format("cat"): CAT})
    soft = count_probabilities(TRUE, probabilities, soft=True)
    assert (soft.labels, soft.soft) == (("cat", "cow"), True)
    assert soft.counts.tolist() == [[1, 1], [0.125, 0.875]]
    hard = count_probabilities(TRUE, probabilities, ["cow", "cat", "fox"], soft=False)
    assert hard.counts.tolist() == [[1, 0, 0], [1, 1, 0], [0, 0, 0]]
    assert hard.counts.dtype == np.int64


@pytest.mark.parametrize("container", [np.array, pd.DataFrame])
def test_unnamed_columns_follow_the_labels(container):
    values = container(np.column_stack([COW, CAT]))
    tally = count_probabilities(TRUE, values, ["cow", "cat"], soft=False)
    assert tally.counts.tolist() == [[1, 0], [1, 1]]


def test_classes_from_zero_may_be_absent():
    tally = count_probabilities([0, 2], [[9, -1, 0], [0, 5, 1]], soft=False)
    assert tally.counts.tolist() == [[1, 0, 0], [0, 0, 0], [0, 1, 0]]


@pytest.mark.parametrize(("true", "width"), [(["B", "a"], 2), (["10", "2"], 2), ([1, 2], 3)])
def test_ambiguous_column_order_is_refused(true, width):
    with pytest.raises(InputError, match="labels="):
        count_probabilities(true, np.full((2, width), 1 / width), soft=False)


def test_rounded_rows_are_renormalised_by_group():
    values = [[0.33, 0.33, 0.33], [0.5, 0.5, 0]]
    tally = count_probabilities([0, 1], values, soft=True, groups=["x", "y"])
    assert tally.groups["x"][0] == pytest.approx([1 / 3] * 3)
    assert tally.groups["y"].tolist() == [[0, 0, 0], [0.5, 0.5, 0], [0, 0, 0]]
    assert tally.counts.sum() == pytest.approx(2)


@pytest.mark.parametrize(
    ("row", "message"),
    [([0.5, 0.4], "row 1.*sum to 0.9"), ([1.5, -0.5], "at least 0"), ([np.nan, 1], "row 1")],
)
def test_invalid_probability_rows_are_refused(row, message):
    with pytest.raises(InputError, match=message):
        count_probabilities([0, 1], [[0.5, 0.5], row], soft=True)


def test_a_class_without_a_column_is_refused():
    with pytest.raises(InputError, match="do not match the classes 'cat', 'cow'"):
        count_probabilities(TRUE, pd.DataFrame({"cat": CAT, "dog": COW}), soft=True)
    with pytest.raises(InputError, match="1 - p and p"):
        count_probabilities(TRUE, CAT, soft=True)
