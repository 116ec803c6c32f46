"""The checks for dependent rows in training data."""

import numpy as np
import pytest

from riskcert.assumptions import format_assumption
from riskcert.errors import DependentRowsError
from riskcert.sampling.dependence import check_training_data, list_identifier_columns

ROW_COUNT = 600
START = np.datetime64("2024-01-01T00")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def features(rng):
    return {f"x{index}": rng.normal(size=ROW_COUNT).round(2) for index in range(4)}


@pytest.fixture
def target(rng):
    return rng.choice(["good", "bad"], ROW_COUNT, p=[0.9, 0.1])


def check_classes(features, target, **options):
    return check_training_data(features, target, is_classification=True, **options)


def select_rows(features, target, rows):
    return {name: column[rows] for name, column in features.items()}, target[rows]


def simulate_ar1(rng, coefficient):
    series = rng.normal(size=ROW_COUNT)
    for index in range(1, ROW_COUNT):
        series[index] += coefficient * series[index - 1]
    return series


@pytest.mark.parametrize(
    "name",
    [
        *["patient_id", "PatientID", "patientid", "Patient No.", "patient_nbr", "id_patient", "ID"],
        *["patient", "Subject", "userId", "USUBJID", "MRN", "doc.question", "anon_customer_key"],
        *["prompt", "item_id", "session-id", "merchant_id", "ID_paciente", "speaker", "user_ids"],
    ],
)
def test_repeated_identifier_is_refused_in_any_spelling(features, target, name):
    features[name] = np.arange(ROW_COUNT) // 15
    with pytest.raises(DependentRowsError) as refusal:
        check_classes(features, target)
    for expected in (name, "40 distinct values in 600 rows", "units=", "assume_independent=True"):
        assert expected in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("patient_id", np.arange(ROW_COUNT)),
        ("patient_id", np.r_[np.arange(ROW_COUNT - 1), 0]),
        ("patient_id", np.array([*range(300), *[None, "", "NA"] * 100], dtype=object)),
        ("site_id", np.arange(ROW_COUNT) % 60),
        ("class_id", np.arange(ROW_COUNT) % 100),
        ("store_id", np.arange(ROW_COUNT) % 5),
        ("cluster_id", np.arange(ROW_COUNT) % 8),
        ("task_name", np.resize([f"task {index}" for index in range(57)], ROW_COUNT)),
        ("item_name", np.resize(["milk", "bread", "tea"], ROW_COUNT)),
        ("user_id", np.zeros(ROW_COUNT)),
        ("student", np.resize(["yes", "no"], ROW_COUNT)),
        ("member", np.arange(ROW_COUNT) % 2),
        ("subject", np.resize([f"topic {a}{b}" for a in "abcdef" for b in "uvwxyz"], ROW_COUNT)),
        ("user", np.arange(ROW_COUNT) % 50 / 64),
        *((name, np.arange(ROW_COUNT) % 50) for name in ("paid", "acid", "num_patients")),
        *((name, np.arange(ROW_COUNT) % 50) for name in ("patient_age", "education_num", "item_1")),
    ],
)
def test_ordinary_column_passes(features, target, name, values):
    assert check_classes(features | {name: values}, target) == ()


def test_identifier_may_repeat_within_a_unit_but_not_across_units(features, target):
    visits = np.arange(ROW_COUNT) // 3
    features |= {"visit_id": visits, "patient_id": visits // 4}
    assert check_classes(features, target, units=visits // 4) == ()
    with pytest.raises(DependentRowsError, match=r"'patient_id'.*50 distinct values in 200 units"):
        check_classes(features, target, units=visits)


@pytest.mark.parametrize("name", ["visit_no", "sample_idx", "sample_id", "SessionNumber"])
def test_counter_within_each_unit_passes(features, target, name):
    units, features[name] = np.divmod(np.arange(ROW_COUNT), 30)
    assert check_classes(features, target, units=units) == ()


def test_identifiers_are_listed_whether_or_not_they_repeat(features):
    rows = np.arange(ROW_COUNT)
    columns = features | {"id": rows, "user_id": rows // 2, "site_id": rows % 4}
    assert list_identifier_columns(columns) == ["id", "user_id"]


def test_assertion_skips_the_checks_and_is_recorded(features, target):
    features["patient_id"] = np.arange(ROW_COUNT) // 15
    (assumption,) = check_classes(features, target, assume_independent=True)
    assert "asserted that the examples are independent" in format_assumption(assumption)


def test_command_line_message_names_options(features, target):
    with pytest.raises(DependentRowsError, match=r"--unit 'user id'.*--assume-independent"):
        check_classes({"user id": np.arange(ROW_COUNT) // 2}, target, command_line=True)


@pytest.mark.parametrize("is_classification", [True, False])
def test_autocorrelated_target_is_refused_in_any_row_order(rng, features, is_classification):
    series = simulate_ar1(rng, 0.8)
    features["measured_at"] = START + np.arange(ROW_COUNT)
    data = select_rows(
        features, series > 0 if is_classification else series, rng.permutation(ROW_COUNT)
    )
    with pytest.raises(DependentRowsError, match="autocorrelated along column 'measured_at'"):
        check_training_data(*data, is_classification=is_classification)


def test_tied_dates_pass_in_a_file_sorted_by_class(rng, features, target):
    dates = {"day": rng.integers(5, size=ROW_COUNT).astype(float)}
    assert check_classes(features, np.sort(target), dates=dates) == ()


def test_date_of_birth_may_predict_the_target(features):
    days = np.arange(ROW_COUNT, dtype=float)
    assert check_classes(features, days > 300, dates={"BirthDate": days}) == ()


def test_autocorrelation_within_units_passes(rng, features):
    units = np.arange(ROW_COUNT) // 6
    features["date"] = START + np.arange(ROW_COUNT)
    assert check_classes(features, rng.integers(2, size=100)[units], units=units) == ()


@pytest.mark.parametrize(("copy_count", "is_refused"), [(15, False), (65, True), (1200, True)])
def test_copies_are_refused_when_material(features, target, copy_count, is_refused):
    rows = np.arange(ROW_COUNT + copy_count) % ROW_COUNT
    features["date"] = START + np.arange(ROW_COUNT)
    features, target = select_rows(features, target, rows)
    features["row_id"] = np.arange(len(rows))
    if is_refused:
        with pytest.raises(DependentRowsError, match=f"{copy_count:,} of the {len(rows):,} rows"):
            check_classes(features, target)
    else:
        assert check_classes(features, target) == ()


def test_oversampled_rare_class_is_refused(rng):
    features, target = rng.normal(size=(2000, 6)), np.arange(2000) < 40
    rows = np.r_[np.arange(2000), rng.integers(40, size=50)]
    with pytest.raises(DependentRowsError, match="50 of the 90 rows of class True"):
        check_classes(features[rows], target[rows])


def test_copied_images_are_refused_unless_they_share_a_unit(rng):
    images, target = rng.integers(256, size=(200, 3, 8, 8)), rng.integers(10, size=200)
    rows = rng.integers(200, size=400)
    assert check_classes(images, target) == ()
    assert check_classes(images[rows], target[rows], units=rows) == ()
    with pytest.raises(DependentRowsError, match="exact copies"):
        check_classes(images[rows], target[rows])


@pytest.mark.parametrize("column_count", [1, 3, 6, 9])
def test_rows_of_few_categories_may_repeat_by_chance(rng, column_count):
    factor = rng.normal(size=(3000, 1))
    codes = np.digitize(factor + rng.normal(size=(3000, column_count)), [-0.5, 1.0])
    assert len(np.unique(codes, axis=0)) < 2500
    assert check_classes(codes, codes[:, 0]) == ()
    assert check_classes(np.eye(3)[codes], rng.integers(2, size=3000)) == ()


def test_rows_of_zeros_may_repeat(rng):
    features = rng.normal(size=(ROW_COUNT, 20)) * (rng.random((ROW_COUNT, 1)) < 0.6)
    assert check_classes(features, rng.integers(2, size=ROW_COUNT)) == ()
