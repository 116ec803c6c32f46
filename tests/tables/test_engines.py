"""Every reader gives the counts of a NumPy reference, in every engine."""

import tracemalloc

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from riskcert import Bands, InputError, certify
from riskcert.tables import Selection, count_file, count_frame, count_pairs

GENERATOR = np.random.default_rng(0)
ROW_COUNT = 300
PROBABILITIES = GENERATOR.multinomial(8, [0.2] * 5, ROW_COUNT) / 8  # with many ties
PROBABILITY_COLUMNS = [f"p_{index}" for index in range(5)]
DATA = pd.DataFrame(PROBABILITIES, columns=PROBABILITY_COLUMNS).assign(
    label=GENERATOR.integers(5, size=ROW_COUNT),
    binary=GENERATOR.integers(2, size=ROW_COUNT),
    score=(GENERATOR.integers(10, size=ROW_COUNT) / 10).astype(np.float32),
    y=GENERATOR.integers(-5, 6, size=ROW_COUNT) / 10,
    estimate=GENERATOR.integers(-5, 6, size=ROW_COUNT) / 10,
    site=GENERATOR.choice(["York", "Leeds"], ROW_COUNT),
    age=GENERATOR.choice([9, 10], ROW_COUNT),
)


def build_dask_frame(data):
    return pytest.importorskip("dask.dataframe").from_pandas(data, npartitions=2)


FRAME_ENGINES = {
    "pandas": lambda data: data,
    "polars": lambda data: pl.from_pandas(data).lazy(),
    "arrow": pa.Table.from_pandas,
    "duckdb": lambda data: duckdb.connect().from_df(data),
    "dask": build_dask_frame,
}
FILE_FORMATS = {
    "csv": lambda data: data.to_csv(index=False, sep=";", decimal=","),
    "parquet": lambda data: data.to_parquet(),
}


@pytest.fixture(params=[*FRAME_ENGINES, *FILE_FORMATS])
def count(request, save):
    def count_rows(data, true, pred, bands=None, **options):
        if request.param in FRAME_ENGINES:
            frame = FRAME_ENGINES[request.param](data)
            return count_frame(frame, true, pred, bands=bands, **options)
        options |= {"pred": pred} if isinstance(pred, str) else {"probabilities": tuple(pred)}
        path = save(FILE_FORMATS[request.param](data))
        return count_file(path, Selection(true, **options), bands)[0]

    return count_rows


def tabulate(rows, columns):
    return pd.crosstab(np.asarray(rows), np.asarray(columns)).to_numpy().tolist()


def test_threshold_and_crossed_groups(count):
    tally = count(DATA, "binary", "score", threshold=0.7, by=("site", "age"))
    is_positive = (DATA.score * 10).round() >= 7
    assert tally.counts.tolist() == tabulate(DATA.binary, is_positive)
    assert list(tally.groups) == ["Leeds/9", "Leeds/10", "York/9", "York/10"]
    rows = (DATA.site == "York") & (DATA.age == 9)
    assert tally.groups["York/9"].tolist() == tabulate(DATA.binary[rows], is_positive[rows])


@pytest.mark.parametrize("engine", FRAME_ENGINES)
def test_certify_applies_a_threshold_to_a_whole_frame(engine):
    data = DATA.assign(label=np.where(DATA.binary, "ill", "well"))
    frame, columns = FRAME_ENGINES[engine](data), ("label", "score")
    certificate = certify(frame, columns=columns, threshold=0.7, positive="ill")
    predictions = np.where((DATA.score * 10).round() >= 7, "ill", "well")
    assert certificate.to_dict() == certify(data.label, predictions).to_dict()
    assert certificate.provenance.positive == "ill"
    with pytest.raises(InputError, match="predicts with positive="):
        certify(frame, columns=columns, threshold=0.7)
    with pytest.raises(InputError, match="Add threshold"):
        certify(frame, columns=columns, positive="ill")
    with pytest.raises(InputError, match="for a whole frame"):
        certify(data.label, data.score, threshold=0.7)


def test_argmax_takes_the_first_maximum(count):
    tally = count(DATA, "label", PROBABILITY_COLUMNS)
    assert tally.counts.tolist() == tabulate(DATA.label, PROBABILITIES.argmax(axis=1))
    values = np.tile(PROBABILITIES, 4) + np.eye(20)[np.arange(ROW_COUNT) % 20] / 4
    wide = pd.DataFrame(values).add_prefix("p_").assign(label=np.arange(ROW_COUNT) % 20)
    tally = count(wide, "label", list(wide.columns[:20]))
    assert tally.counts.tolist() == tabulate(wide.label, values.argmax(axis=1))


def test_argmax_of_two_columns_takes_the_first_on_a_tie(count):
    data = pd.DataFrame({"label": [0, 1, 1], "p_0": [0.5, 0.5, 0.25], "p_1": [0.5, 0.5, 0.75]})
    assert count(data, "label", ["p_0", "p_1"]).counts.tolist() == [[1, 0], [1, 1]]


@pytest.mark.parametrize("dtype", ["float32", "Float64", "float64[pyarrow]"])
def test_probabilities_of_any_dtype_stay_with_their_rows(count, dtype):
    data = DATA.astype(dict.fromkeys(PROBABILITY_COLUMNS, dtype))
    data.index = np.arange(ROW_COUNT)[::-1] // 3
    tally = count(data, "label", PROBABILITY_COLUMNS[::-1], by="site")
    is_york = (DATA.site == "York").to_numpy()
    last_maxima = 4 - PROBABILITIES[:, ::-1].argmax(axis=1)
    assert tally.groups["York"].tolist() == tabulate(DATA.label[is_york], last_maxima[is_york])
    data.iloc[7, 2] = None
    with pytest.raises(InputError, match=r"olumn 'p_2' has no value"):
        count(data, "label", PROBABILITY_COLUMNS)


def test_soft_counts(count):
    tally = count(DATA, "label", PROBABILITY_COLUMNS, soft=True)
    np.testing.assert_allclose(tally.counts, DATA.groupby("label")[PROBABILITY_COLUMNS].sum())
    invalid = DATA.assign(p_0=np.where(np.arange(ROW_COUNT) == 7, 9.0, DATA.p_0))
    with pytest.raises(InputError, match=r"sum to 1, but (a row|row [89] of .*) holds 9\.0"):
        count(invalid, "label", PROBABILITY_COLUMNS, soft=True)


@pytest.mark.parametrize("measure", ["absolute", "signed", "relative"])
def test_bands_agree_with_exact_arithmetic_on_their_edges(count, measure):
    tenths = np.array([0, 1, 3, 5, 10])
    true, predicted = (DATA.y * 10).round(), (DATA.estimate * 10).round()
    error = (predicted - true if measure == "signed" else abs(predicted - true)).to_numpy()
    scale = abs(true).to_numpy()[:, None] / 10 if measure == "relative" else 1
    expected = np.bincount((error[:, None] > np.round(tenths * scale, 9)).sum(axis=1), minlength=6)
    bands = Bands(tenths / 10, measure)
    assert count(DATA, "y", "estimate", bands).counts.tolist() == expected.tolist()


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_score_is_refused(count, value):
    data = pd.DataFrame({"label": [0, 1, 1], "score": [0.25, value, 0.75]})
    with pytest.raises(InputError, match=r"olumn 'score'.*(row [123]|1 of its rows)"):
        count(data, "label", "score", threshold=0.5)


@pytest.mark.parametrize("threshold", [0.7, 0.69999999, 0.70000001, 0.1, 0, 1e300])
def test_float32_scores_compare_by_their_decimal_form(threshold):
    center = np.float32(min(threshold, 1))
    scores = np.array([np.nextafter(center, -1), center, np.nextafter(center, 2)], np.float32)
    frame = pd.DataFrame({"label": [0, 1, 1], "score": scores})
    expected = sum(float(str(score)) >= threshold for score in scores)
    assert count_frame(frame, threshold=threshold).counts[:, 1].sum() == expected


def test_formatted_numbers_and_empty_rows_in_a_file(save):
    path = save('y,pred\n"1,200.5",1200\n,\n"2,000",5\n\u22123, -3 \n')
    assert count_file(path, Selection(), Bands([1]))[0].counts.tolist() == [2, 1]
    with pytest.raises(InputError, match=r"'5 kg' in column 'pred', row 3 of"):
        count_file(save("y,pred\n1,2\n1,5 kg\n"), Selection(), Bands([1]))
    with pytest.raises(InputError, match="header is repeated in row 3"):
        count_file(save("y,pred\n1,2\ny,pred\n"), Selection(), Bands([1]))


@pytest.mark.parametrize(
    "groups",
    [
        [DATA.site, DATA.age],
        (DATA.site.tolist(), DATA.age.tolist()),
        {"site": DATA.site, "age": DATA.age},
        DATA[["site", "age"]],
        DATA[["site", "age"]].to_numpy(),
        pa.Table.from_pandas(DATA[["site", "age"]]),
        list(zip(DATA.site, DATA.age, strict=True)),
    ],
    ids=["series", "lists", "dict", "frame", "array", "arrow", "row tuples"],
)
def test_groups_take_several_columns(groups):
    tally = count_pairs(DATA.label, DATA.label, groups=groups)
    sizes = DATA.groupby(["site", "age"]).size()
    assert {name: counts.sum() for name, counts in tally.groups.items()} == {
        f"{site}/{age}": size for (site, age), size in sizes.items()
    }


def test_crossed_groups_share_one_delta():
    crossed = certify(DATA, columns=("label", "binary"), labels=range(5), groups=["site", "age"])
    names = DATA.site + "/" + DATA.age.astype(str)
    single = certify(DATA.label, DATA.binary, range(5), groups=names)
    assert crossed.group("York/9").error() == single.group("York/9").error()


def test_crossed_groups_through_the_command(save, run):
    save(DATA.assign(pred=DATA.label)[["label", "pred", "site", "age"]].to_csv(index=False))
    for by in (["--by", "site,age"], ["--by", "site", "--by", "age"]):
        result = run("certify", "data.csv", *by, "--out", "c.json", "--json")
        assert list(result.json["groups"]) == ["Leeds/9", "Leeds/10", "York/9", "York/10"]
    assert run("verify", "c.json", "--data", "data.csv").status == 0


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([np.arange(1600) % 40, np.arange(1600) // 40], "1,600 combinations"),
        ([["a/b", "a"] * 800, ["c", "b/c"] * 800], "both be named 'a/b/c'"),
        ([[0] * 1600, [0] * 1599], "one value for each row"),
    ],
)
def test_invalid_crossings_are_refused(groups, message):
    with pytest.raises(InputError, match=message):
        count_pairs(np.zeros(1600), np.zeros(1600), groups=groups)


@pytest.mark.parametrize(("class_count", "group_count"), [(5000, 2), (100, 1000)])
def test_tally_allocates_no_dense_matrix(class_count, group_count):
    rows = np.arange(10_000)
    tracemalloc.start()
    tally = count_pairs(rows % class_count, rows // 2 % class_count, groups=rows % group_count)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sum(counts.total for counts in tally.sparse_groups.values()) == 10_000
    assert peak_bytes < class_count**2 * group_count
