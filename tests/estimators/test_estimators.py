import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.datasets import load_diabetes, load_wine
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import confusion_matrix
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

import riskcert as rc
from riskcert.sklearn import CertifiedClassifier, CertifiedRegressor


# scikit-learn warns as it casts an infinite target, which it then refuses.
@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
@parametrize_with_checks([CertifiedClassifier(), CertifiedRegressor()])
def test_estimator_passes_scikit_learn_check(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [CertifiedClassifier, CertifiedRegressor])
def test_feature_names_are_checked(kind):
    check_dataframe_column_names_consistency(kind.__name__, kind())


def test_certificate_counts_the_predictions():
    X, y = load_wine(return_X_y=True)
    y = np.array(["b", "C", "a"])[y]
    model = CertifiedClassifier(random_state=0).fit(X, y)
    rows = model.result_.split.certifying
    assert tuple(model.classes_) == model.certificate_.labels
    counts = confusion_matrix(y[rows], model.predict(X[rows]), labels=model.classes_)
    assert (counts == model.certificate_.counts).all()
    assert model.certificate_.error().upper < 0.2


def convert_to_arrow(frame):
    return pa.Table.from_pandas(frame, preserve_index=False)


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    dose, ward = random.normal(size=200).round(3), random.choice(["a", "b", None], 200)
    return pd.DataFrame(
        {
            "dose": pd.array(np.where(random.random(200) < 0.05, None, dose), "Float64"),
            "ward": pd.Categorical(ward),
            "seen": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(random.integers(99, size=200), "D"),
            "note": [f"note {index}" for index in range(200)],
            "ill": np.where(dose + 2 * (ward == "a") > 1, "yes", "no"),
        },
        index=random.permutation(200),
    )


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.from_pandas, convert_to_arrow])
def test_frame_gives_the_certificate_of_the_command(table, run, convert):
    table.to_csv("table.csv", index=False)
    expected = run("train", "table.csv", "--target", "ill", "--seed", 4, "--json").json
    X, y = convert(table.drop(columns="ill")), table.ill
    model = CertifiedClassifier(random_state=4).fit(X, y)
    assert model.certificate_.to_dict() == expected
    assert model.certificate_.provenance.model_sha256 == (
        rc.load("riskcert-model").provenance.model_sha256
    )
    assert list(model.feature_names_in_) == ["dose", "ward", "seen", "note"]
    assert list(model.dropped_) == ["note"]
    assert model.score(X, y) > 0.9


def test_categorical_numbers_are_categories():
    codes = np.arange(120) % 3
    X = pd.DataFrame({"code": pd.Categorical(codes)})
    assert CertifiedClassifier(random_state=0).fit(X, codes == 1).score(X, codes == 1) == 1


class Recorder(TransformerMixin, BaseEstimator):
    def fit(self, X, y):
        self.seen_ = X[:, 0].copy()
        return self

    def transform(self, X):
        return X[:, 1:]


def test_preprocessor_is_cloned_and_fitted_on_prior_rows():
    X, y = load_wine(return_X_y=True)
    given = Recorder()
    model = CertifiedClassifier(preprocessor=given).fit(np.c_[np.arange(len(y)), X], y)
    assert not hasattr(given, "seen_")
    assert (model.preprocessor_.seen_ == model.result_.split.prior).all()
    with pytest.raises(rc.InputError, match="prior_fraction"):
        model.set_params(prior_fraction=0).fit(X, y)


def test_feature_selection_on_noise_certifies_chance():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(200, 3000)), random.integers(2, size=200)
    model = CertifiedClassifier(preprocessor=SelectKBest(k=60), random_state=0).fit(X, y)
    assert model.certificate_.error().lower < 0.5 < model.certificate_.error().upper


def test_preprocessor_accepts_text():
    texts, y = ["good film", "bad film", "a good book", "a bad book"] * 20, [1, 0] * 40
    model = CertifiedClassifier(preprocessor=TfidfVectorizer(), random_state=0).fit(texts, y)
    assert model.predict(["good", "bad"]).tolist() == [1, 0]


def test_default_bands_depend_only_on_prior_rows():
    X, y = load_diabetes(return_X_y=True)
    X, y = X[:200], y[:200]
    model = CertifiedRegressor(random_state=0).fit(X, y)
    edges, rows = model.certificate_.bands.edges, model.result_.split.certifying
    errors = abs(model.predict(X) - y)[rows]
    assert (np.histogram(errors, [0, *edges, np.inf])[0] == model.certificate_.counts).all()
    y[rows] *= 1000
    assert model.fit(X, y).certificate_.bands.edges == edges
    assert model.set_params(bands=[1, 2]).fit(X, y).certificate_.bands.edges == (1, 2)


def test_pac_bayes_states_label_unseen_by_prior():
    X, y = load_wine(return_X_y=True)
    model = CertifiedClassifier(method="pac-bayes")
    assert model.fit(X, y, units=np.arange(len(y)) // 2).certificate_.m == 45
    assert not any("error too" in each for each in model.certificate_.assumptions)
    y[model.fit(X, y).result_.split.certifying[0]] = 3
    assert any("error too" in each for each in model.fit(X, y).certificate_.assumptions)


def test_missing_target_is_refused(table):
    with pytest.raises(rc.InputError, match="y has no value in row"):
        CertifiedClassifier().fit(table[["dose"]], table.ward)
    with pytest.raises(rc.InputError, match="y has no value in row"):
        CertifiedRegressor().fit(table[["ward"]], table.dose)


def test_labels_of_mixed_types_are_preserved():
    x = np.arange(40.0)[:, None]
    y = np.array([1] * 20 + ["other"] * 20, dtype=object)
    model = CertifiedClassifier(labels=[1, "other"], random_state=0).fit(x, y)
    assert model.predict(x[[0, -1]]).tolist() == [1, "other"]


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.from_pandas, convert_to_arrow])
def test_preprocessor_accepts_any_frame(convert):
    X, y = load_wine(return_X_y=True, as_frame=True)
    model = CertifiedClassifier(LogisticRegression(), preprocessor=StandardScaler())
    expected = model.fit(X.to_numpy(), y).certificate_.counts
    assert (model.fit(convert(X), y).certificate_.counts == expected).all()
    assert model.set_params(estimator=None).fit(convert(X), y).score(convert(X), y) > 0.9


def test_search_as_estimator_is_fitted_on_prior_rows():
    random = np.random.default_rng(0)
    X, y = np.c_[np.arange(200), random.normal(size=(200, 500))], random.integers(2, size=200)
    steps = make_pipeline(Recorder(), SelectKBest(k=20), KNeighborsClassifier())
    search = GridSearchCV(steps, {"kneighborsclassifier__n_neighbors": [1, 3]}, cv=2)
    model = CertifiedClassifier(search).fit(X, y)
    assert not hasattr(search, "best_estimator_")
    split, fitted = model.result_.split, model.estimator_.best_estimator_
    assert sorted(fitted[0].seen_) == split.prior.tolist()
    counts = confusion_matrix(y[split.certifying], fitted.predict(X[split.certifying]))
    assert (counts == model.certificate_.counts).all()
    assert model.certificate_.error().lower < 0.5 < model.certificate_.error().upper


def test_own_estimator_gets_the_bayes_rule_for_the_costs():
    random = np.random.default_rng(0)
    X = random.normal(size=(6_000, 1))
    y = random.random(6_000) < 1 / (1 + np.exp(-2 * X[:, 0]))
    model = CertifiedClassifier(LogisticRegression(), costs=[[0, 1], [9, 0]]).fit(X, y)
    threshold = -np.log(9) / 2
    assert model.predict([[threshold - 0.3], [threshold + 0.3]]).tolist() == [False, True]


def test_own_estimator_is_seeded_by_default():
    X, y = load_wine(return_X_y=True)
    first, second = (CertifiedClassifier(RandomForestClassifier(2)).fit(X, y) for _ in range(2))
    assert (first.estimator_.predict_proba(X) == second.estimator_.predict_proba(X)).all()
    fresh = CertifiedClassifier(RandomForestClassifier(2), random_state=None)
    assert fresh.fit(X, y).result_.seed != fresh.fit(X, y).result_.seed


def test_own_regressor_takes_units_and_groups():
    X, y = load_diabetes(return_X_y=True)
    units, groups = np.arange(len(y)) // 3, X[:, 1] > 0
    model = CertifiedRegressor(LinearRegression(), bands=[50, 100])
    rows = model.fit(X, y, units=units, groups=groups).result_.split.certifying
    expected = rc.certify(
        y[rows],
        model.predict(X[rows]),
        types=rc.Bands([50, 100]),
        units=units[rows],
        groups=groups[rows],
    )
    assert model.certificate_.to_dict() == expected.to_dict()
    assert len(rows) + len(model.result_.split.prior) == len(y)


def test_asymmetric_band_costs_shift_the_regression():
    random = np.random.default_rng(0)
    X = random.normal(size=(280, 1))
    y, bands = X[:, 0] + random.normal(size=280), rc.Bands([-0.5, 0.5], "signed")
    model = CertifiedRegressor(bands=bands, costs=[10, 0, 1]).fit(X, y)
    assert (model.predict(X) - y).mean() > 0.5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"preprocessor": LogisticRegression()}, "as estimator="),
        ({"estimator": StandardScaler()}, "as preprocessor="),
        ({"estimator": LinearRegression()}, "needs a classifier"),
        ({"estimator": LogisticRegression(), "stochastic": True}, "method='holdout'"),
        ({"method": "bayes"}, "'pac-bayes'"),
        (
            {"estimator": make_pipeline(FrozenEstimator(StandardScaler()), KNeighborsClassifier())},
            "Frozen",
        ),
        (
            {
                "estimator": GridSearchCV(
                    make_pipeline(StandardScaler(), KNeighborsClassifier()),
                    [{"standardscaler": [FrozenEstimator(StandardScaler())]}],
                )
            },
            "Frozen",
        ),
    ],
)
def test_misplaced_argument_is_named(arguments, message):
    with pytest.raises(rc.InputError, match=message):
        CertifiedClassifier(**arguments).fit(*load_wine(return_X_y=True))


@pytest.mark.parametrize(
    ("estimator", "convert"),
    [
        (None, np.asarray),
        *((KNeighborsClassifier(), each) for each in (np.asarray, pd.DataFrame, sparse.csr_array)),
        (KNeighborsClassifier(), np.ndarray.tolist),
    ],
)
def test_oversampled_minority_is_refused(estimator, convert):
    X = np.random.default_rng(0).normal(size=(230, 4))
    rows = np.r_[np.arange(200), np.resize(np.arange(200, 230), 200)]
    model = CertifiedClassifier(estimator)
    with pytest.raises(rc.InputError, match=r"170 of the .* rows"):
        model.fit(convert(X[rows]), rows >= 200)
    assert model.fit(convert(X[rows]), rows >= 200, units=rows).certificate_.m == 115


def test_repeated_identifier_needs_units_or_an_assertion(table):
    X, y = table[["dose"]].assign(PatientID=np.arange(200) // 4), table.ill
    with pytest.raises(rc.InputError, match=r"'PatientID'.*units=.*assume_independent=True"):
        CertifiedClassifier().fit(X, y)
    assert list(CertifiedClassifier().fit(X, y, units=X.PatientID).dropped_) == ["PatientID"]
    asserted = CertifiedClassifier(assume_independent=True).fit(X, y).certificate_
    assert "asserted-independence" in [each.key for each in asserted.provenance.assumptions]
