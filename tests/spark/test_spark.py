import shutil
import sys

import numpy as np
import pandas as pd
import pytest

import riskcert as rc
from riskcert import Bands, InputError
from riskcert.tables import count_frame, count_pairs, count_probabilities

sql = pytest.importorskip("pyspark.sql")
# One worker runs them all, so that Spark starts once.
pytestmark = [
    pytest.mark.skipif(shutil.which("java") is None, reason="Spark needs Java"),
    pytest.mark.xdist_group("spark"),
]


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        settings = {
            "spark.driver.host": "127.0.0.1",
            "spark.ui.enabled": "false",
            "spark.sql.shuffle.partitions": "2",
            "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        }
        with (
            sql.SparkSession.builder.master("local[2]")
            .config(map=settings)
            .getOrCreate() as session
        ):
            yield session


def test_spark_counts_match_array_counts(spark):
    values = np.random.default_rng(0).integers(4, size=(3000, 3))
    combined = pd.DataFrame(values, columns=["true", "pred", "site"]).astype({"site": str})
    tally = count_frame(spark.createDataFrame(combined).repartition(4), "true", "pred", by="site")
    assert tally == count_pairs(combined["true"], combined["pred"], groups=combined["site"])
    assert tally.counts.sum() == 3000


def test_spark_refuses_a_missing_value(spark):
    frame = spark.createDataFrame([("a", "a"), ("a", None)], ["true", "pred"])
    with pytest.raises(InputError, match="'pred' has no value"):
        count_frame(frame, "true", "pred")


def test_dotted_column_name_is_refused(spark):
    with pytest.raises(InputError, match="plain names"):
        count_frame(spark.createDataFrame([(0, 0)], ["true", "model.pred"]), "true", "model.pred")


def test_scores_probabilities_and_bands_are_counted_in_spark(spark):
    generator = np.random.default_rng(0)
    probabilities = generator.multinomial(8, [0.5, 0.5], 200) / 8
    data = pd.DataFrame(probabilities, columns=["p_0", "p_1"]).assign(
        label=generator.integers(2, size=200), score=np.float32([0.7, 0.1] * 100)
    )
    frame = spark.createDataFrame(data)
    assert count_frame(frame, "label", "score", threshold=0.7) == count_pairs(
        data.label, [1, 0] * 100
    )
    for soft in (False, True):
        expected = count_probabilities(data.label, probabilities, soft=soft)
        assert count_frame(frame, "label", ["p_0", "p_1"], soft=soft) == expected
    bands = Bands([0, 0.5], "relative")
    expected = np.bincount(bands.assign(data.label, data.p_1))
    assert count_frame(frame, "label", "p_1", bands=bands).counts.tolist() == expected.tolist()
    with pytest.raises(InputError, match="'score' has no value in 1 of its rows"):
        count_frame(spark.createDataFrame([(0, 0.5), (1, np.nan)], ["y", "score"]), threshold=0.5)


def test_spark_averages_units_as_arrays_do(spark):
    values = np.random.default_rng(0).integers([2, 2, 40], size=(300, 3))
    data = pd.DataFrame(values, columns=["true", "pred", "patient"]).astype({"patient": str})
    frame = spark.createDataFrame(data).repartition(3)
    expected = rc.certify(data["true"], data["pred"], units=data["patient"])
    assert rc.certify(frame, columns=("true", "pred"), units="patient").error() == expected.error()
    expected = rc.certify_mean(data["true"], units=data["patient"])
    assert rc.certify_mean(frame, column="true", units="patient").mean() == expected.mean()
    certificate = rc.certify_mean(frame, column="true", assume_independent=True)
    assert certificate.mean() == rc.certify_mean(data["true"]).mean()


@pytest.mark.parametrize("options", [{}, {"units": "patient", "groups": "site"}])
def test_spark_compares_models_as_arrays_do(spark, options):
    values = np.random.default_rng(0).integers([3, 3, 3, 40, 2], size=(300, 5))
    data = pd.DataFrame(values, columns=["true", "old", "new", "patient", "site"])
    frame = spark.createDataFrame(data).repartition(3)
    arrays = {option: data[name] for option, name in options.items()}
    options = options | {"assume_independent": not options}
    expected = rc.compare(data["true"], data[["old", "new"]], **arrays)
    assert rc.compare(frame, columns=("true", "old", "new"), **options).to_dict() == (
        expected.to_dict()
    )
    expected = rc.compare_means(data[["old", "new"]], upper=2, **arrays)
    assert rc.compare_means(frame, upper=2, columns=("old", "new"), **options).to_dict() == (
        expected.to_dict()
    )
