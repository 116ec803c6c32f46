import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from riskcert import InputError, certify
from riskcert.tables import Counter, count_frame, count_pairs

ENGINES = {
    "pandas": pd.DataFrame,
    "categories": lambda data: pd.DataFrame(data).astype("category"),
    "polars": pl.DataFrame,
    "lazy polars": pl.LazyFrame,
    "arrow": pa.table,
    "duckdb": lambda data: duckdb.connect().from_arrow(pa.table(data)),
}


@pytest.fixture(params=ENGINES.values(), ids=ENGINES)
def frame(request):
    return request.param


def test_every_engine_gives_the_same_counts(frame):
    data = {"n": [1, 1, 2, 2], "^my.*guess$": [1.0, 2.0, 2.0, 2.0], "c0": ["y", "x", "x", "x"]}
    tally = count_frame(frame(data), "n", "^my.*guess$", by="c0")
    assert (tally.labels, tally.counts.tolist()) == ((1, 2), [[1, 1], [0, 2]])
    assert tally == count_pairs(data["n"], data["^my.*guess$"], groups=data["c0"])


@pytest.mark.parametrize("column", [["a", None, "a"], [1.0, np.nan, 1.0]])
def test_no_engine_drops_a_missing_value(frame, column):
    with pytest.raises(InputError, match=r"'p' has no value in (row 1 |at least 1 of)"):
        count_frame(frame({"t": column[:1] * 3, "p": column}), "t", "p")


def test_absent_and_high_cardinality_columns_are_refused(frame):
    data = frame({"id": list(range(6000)), "p": [0] * 6000})
    with pytest.raises(InputError, match=r"no column 't'.*'id', 'p'"):
        count_frame(data, "t", "p")
    with pytest.raises(InputError, match="more than 5,000"):
        count_frame(data, "id", "p")


def test_non_frame_is_refused():
    with pytest.raises(InputError, match="not list"):
        count_frame([1, 2], "t", "p")


@given(st.lists(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), max_size=30)))
def test_shards_add_up_to_the_combined(batches):
    batches = [*batches, [(0, 0)]]
    shards = [Counter(), Counter()]
    for number, batch in enumerate(batches):
        shards[number % 2].update(*np.array(batch, dtype=int).reshape(-1, 2).T)
    combined = np.array([pair for batch in batches for pair in batch])
    assert sum(shards).tally() == count_pairs(*combined.T)


def test_counter_checks_spellings_across_batches():
    counter = Counter()
    counter.update(["a"], ["b"])
    counter.update(["b"], ["b"])
    assert counter.tally().counts.tolist() == [[0, 1], [0, 1]]
    counter.update(["A"], ["b"])
    with pytest.raises(InputError, match="both 'a' and 'A'"):
        counter.tally()


def test_a_refused_batch_adds_nothing():
    counter = Counter([0, 1])
    counter.update([0], [1])
    for predicted, message in (([0, 2], "holds 2"), ([0, 0.5], "probabilities"), ([0], "each row")):
        with pytest.raises(InputError, match=message):
            counter.update([0, 1], predicted)
    assert counter.tally().counts.tolist() == [[0, 1], [0, 0]]
    with pytest.raises(InputError, match="different labels"):
        counter + Counter()
    with pytest.raises(InputError, match="no rows"):
        Counter().tally()


def test_certify_finds_the_conventional_columns_of_any_frame(frame):
    data = {"Label": ["a", "a", "b"], "y_pred": ["a", "b", "b"], "site": ["x", "y", "x"]}
    certificate = certify(frame(data), groups="site")
    assert certificate.counts.tolist() == [[1, 1], [0, 1]]
    assert certificate.group("y").counts.tolist() == [[0, 1], [0, 0]]


def test_invalid_frame_arguments_name_the_remedy(frame):
    table = frame({"t": ["a", "b"], "p": ["a", "b"]})
    counted = frame({"label": ["a", "b"], "prediction": ["a", "b"], "count": [90, 70]})
    for arguments in ([table], [table, "t", "p"]):
        with pytest.raises(InputError, match=r"columns=\(true, predicted\)"):
            certify(*arguments)
    with pytest.raises(InputError, match=r"column 'count'.*certify_counts"):
        certify(counted)
    with pytest.raises(InputError, match="by its name"):
        certify(table, columns=("t", "p"), groups=pd.Series(["x", "y"]))


def test_lazy_columns_are_not_paired_by_position():
    relation = duckdb.connect().sql("select 1 as t, 1 as p")
    lazy = pl.LazyFrame({"t": [1], "p": [1]})
    for table in (relation, lazy):
        with pytest.raises(InputError, match="columns="):
            certify(table.select("t"), table.select("p"))
