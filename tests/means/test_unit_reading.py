"""Units in files and in whole frames give the certificate that the arrays give."""

import numpy as np
import pandas as pd
import pytest

import riskcert as rc
from riskcert import tables
from riskcert.api.certificates import encode_certificate
from riskcert.api.certifying import certify_tally
from riskcert.api.prediction_files import certify_prediction_file
from riskcert.certificate.schema import Provenance
from riskcert.tables import unit_batches


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    patients, label = rng.integers(0, 60, 400), rng.integers(0, 2, 400)
    p_1 = np.clip(np.round(16 * (0.3 + 0.4 * label + rng.normal(0, 0.2, 400))) / 16, 0, 1)
    spellings = rng.choice(["P{}", "p{}", " P{} "], 400)
    return pd.DataFrame(
        {
            "number": patients,
            "name": [
                text.format(patient) for text, patient in zip(spellings, patients, strict=True)
            ],
            "site": rng.choice(["York", "Leeds"], 400),
            "label": label,
            "guess": (p_1 > 0.5).astype(int),
            "p_0": 1 - p_1,
            "p_1": p_1,
        }
    )


@pytest.fixture
def small_batches(monkeypatch):
    list_ranges = unit_batches._list_bucket_ranges
    monkeypatch.setattr(
        unit_batches, "_list_bucket_ranges", lambda fetch, _: list_ranges(fetch, 100)
    )


def list_numbers(certificate):
    return {key: value for key, value in certificate.to_dict().items() if key != "labels"}


CASES = {
    "classes": ({"pred": "guess"}, lambda f: {"y_pred": f.guess}),
    "threshold": ({"pred": "p_1", "threshold": 0.51}, lambda f: {"y_pred": f.guess}),
    "argmax": ({"probabilities": ("p_",)}, lambda f: {"y_pred": f.guess}),
    "soft": (
        {"probabilities": ("p_",), "soft": True},
        lambda f: {"y_pred": f[["p_0", "p_1"]], "soft": True},
    ),
    "bands": (
        {"pred": "p_1", "bands": rc.Bands([0.2, 0.5])},
        lambda f: {"y_pred": f.p_1, "types": rc.Bands([0.2, 0.5])},
    ),
}


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize(
    ("case", "unit"), [*((case, "name") for case in CASES), ("classes", "number"), ("soft", None)]
)
def test_file_matches_arrays_and_verifies_against_its_data(frame, case, unit, tmp_path):
    data, saved, (options, get_arrays) = tmp_path / "rows.parquet", tmp_path / "c.json", CASES[case]
    frame.sample(frac=1, random_state=0).to_parquet(data, index=False)
    certificate = certify_prediction_file(
        data, true="label", unit=unit, by="site", assume_independent=True, **options
    )
    units = frame.number if unit else None
    expected = rc.certify(frame.label, units=units, groups=frame.site, **get_arrays(frame))
    assert certificate.m == (60 if unit else 400)
    assert list_numbers(certificate) == list_numbers(expected)
    certificate.save(saved)
    assert not rc.verify(saved, data=data).failures
    if unit:  # The same rows in other units.
        frame.assign(**{unit: frame[unit].to_numpy()[::-1]}).to_parquet(data, index=False)
        assert any("statistics" in failure for failure in rc.verify(saved, data=data).failures)


def convert_frame(frame, engine):
    module = pytest.importorskip(engine)
    converters = {
        "pandas": lambda: frame,
        "polars": lambda: module.from_pandas(frame).lazy(),
        "pyarrow": lambda: module.table(frame),
        "duckdb": lambda: module.from_df(frame),
        "dask.dataframe": lambda: module.from_pandas(frame, npartitions=3),
    }
    return converters[engine]()


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("engine", ["pandas", "polars", "pyarrow", "duckdb", "dask.dataframe"])
def test_whole_frame_matches_arrays(frame, engine):
    converted = convert_frame(frame[["name", "site", "label", "guess", "p_1"]], engine)
    tally = tables.count_frame(converted, "label", "guess", unit="name")
    expected = rc.certify(frame.label, frame.guess, units=frame.number)
    assert encode_certificate(certify_tally(tally, None, Provenance())) == encode_certificate(
        expected
    )
    for unit in ("name", None):
        options = {"column": "p_1", "units": unit, "groups": "site", "assume_independent": True}
        expected = rc.certify_mean(frame.p_1, units=unit and frame.number, groups=frame.site)
        assert rc.certify_mean(converted, **options).to_dict() == expected.to_dict()


@pytest.mark.parametrize("metric", ["accuracy", "f1[1]", "specificity[1]", "cell[1,1]"])
def test_sequential_gate_on_units_is_wider_than_fixed_gate_and_verifies(frame, metric, tmp_path):
    certificate = rc.certify(frame.label, frame.guess, [0, 1], units=frame.number)
    requirements = [f"{metric} >= 0.1", f"{metric} <= 0.99"]
    verdict = rc.check(certificate, requirements, sequential=True)
    lower, upper = (finding.bound for finding in verdict.findings)
    fixed = [finding.bound for finding in rc.check(certificate, requirements, afresh=True).findings]
    assert fixed[0] - 0.15 < lower < fixed[0] < fixed[1] < upper < fixed[1] + 0.15
    verdict.save(tmp_path / "verdict.json")
    assert not rc.verify(tmp_path / "verdict.json").failures


@pytest.mark.parametrize("engine", ["duckdb", "polars", "dask.dataframe"])
@pytest.mark.parametrize(
    "spellings",
    [
        ("-{}", "-0{}.0"),
        ("caf\u00e9 {}", "CAFE\u0301\t{}"),
        ("{}00", "{}e2"),
        ("3-{}", "\uff13-{}"),
    ],
)
def test_spellings_of_a_unit_share_a_batch(engine, spellings, monkeypatch):
    list_ranges = unit_batches._list_bucket_ranges
    monkeypatch.setattr(unit_batches, "_list_bucket_ranges", lambda f, _: list_ranges(f, 40))
    names = [spelling.format(index) for index in range(1, 41) for spelling in spellings]
    frame = convert_frame(pd.DataFrame({"name": names, "score": 1.0}), engine)
    assert rc.certify_mean(frame, column="score", units="name").m == 40
