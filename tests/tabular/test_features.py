import datetime

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from riskcert.tabular.cells import Cells, Frame
from riskcert.tabular.dates import parse_date
from riskcert.tabular.features import Features

NEW_YEARS_EVE = (datetime.date(2024, 12, 31) - datetime.date(1970, 1, 1)).days

cell = st.one_of(
    st.text(max_size=8),
    st.text("0123456789.,-+e%$() /:", max_size=12),
    st.floats().map(repr),
    st.dates().map(str),
    st.sampled_from(["a", "b", "", "NA", "1", "01/02/2024", "13/02/2024"]),
)
column = st.one_of(
    st.lists(each, min_size=1, max_size=20)
    for each in (cell, st.floats().map(repr), st.datetimes().map(str), st.sampled_from("ab1 "))
)


def make_frame(texts, name="x"):
    return Frame({name: Cells.from_text(texts)}, len(texts))


@given(column, column, st.booleans())
def test_encoding_is_finite_and_row_wise(prior, later, data_free):
    features = (
        Features.from_column_names(make_frame(prior))
        if data_free
        else Features.fit(make_frame(prior))
    )
    together = features(make_frame(later))
    assert (abs(together) < 20).all()
    assert np.allclose(together, np.vstack([features(make_frame([text])) for text in later]))
    assert msgspec.json.decode(features.to_bytes(), type=Features) == features


@pytest.mark.parametrize(
    ("text", "thousands", "number"),
    [
        ("1,234", ",", 1234),
        ("1,234", ".", 1.234),
        ("1.234", "", 1.234),
        ("1,5", ",", 1.5),
        ("1.234,5 €", ",", 1234.5),
        ("($1,234.50)", ".", -1234.5),
        ("12.5-", ".", -12.5),
        ("7.3 %", ".", 0.073),
        ("\u22121E3", ".", -1000),
        ("TRUE", ".", 1),
    ],
)
def test_spreadsheet_number_formats_are_parsed(text, thousands, number):
    assert Cells.from_text([text], thousands).numbers.tolist() == [number]


@pytest.mark.parametrize(
    ("text", "part_of_day"),
    [
        *((text, 0) for text in ["2024-12-31", "31.12.2024", "12/31/24", "31-dec-2024"]),
        ("december 31, 2024", 0),
        ("2024-12-31t12:00:00.000z", 0.5),
        ("2024-12-31 13:00:00+01", 0.5),
        ("31/12/2024 6:00 pm", 0.75),
    ],
)
def test_date_formats_are_parsed(text, part_of_day):
    assert parse_date(text, None) == NEW_YEARS_EVE + part_of_day


def test_ambiguous_date_is_not_guessed():
    assert np.isnan(parse_date("01/02/2025", None))
    assert parse_date("01/02/2025", "month first") == NEW_YEARS_EVE + 2
    assert parse_date("01/02/2025", "day first") == NEW_YEARS_EVE + 32
    assert "day first" in Features.fit(make_frame(["01/02/2025", "03/04/2025"])).dropped["x"]


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_scaling_is_robust_to_units_and_outliers(unit):
    values = np.random.default_rng(0).normal(50, 10, 200)
    mistyped = make_frame([1e6 * unit, *(values * unit)])
    inputs = Features.fit(mistyped)(mistyped)[1:, 0]
    assert np.allclose(inputs, (values - values.mean()) / values.std(), atol=0.2)


@pytest.mark.parametrize(
    ("name", "values", "kept"),
    [
        ("PatientID", range(0, 9000, 90), False),
        ("patient", [f"P{index // 5}" for index in range(200)], False),
        ("user_id", [index // 5 for index in range(200)], False),
        ("n", range(200), False),
        ("salary", range(0, 9000, 90), True),
        ("store_id", [1, 2, 3] * 10, True),
        ("rooms", ["1", "2", "3+"] * 10, True),
        ("site", ["a"] * 10, False),
        ("smoker", ["yes", ""] * 10, True),
    ],
)
def test_uninformative_columns_and_identifiers_are_dropped(name, values, kept):
    assert bool(Features.fit(make_frame(list(values), name)).columns) == kept
