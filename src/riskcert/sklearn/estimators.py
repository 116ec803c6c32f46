"""The two estimators. They train as `riskcert train` does."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.pipeline import Pipeline
from sklearn.utils import check_random_state, column_or_1d, get_tags, indexable
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from riskcert.assumptions import Assumption
from riskcert.error_types import Bands
from riskcert.error_types.labels import Label
from riskcert.errors import InputError
from riskcert.numerics.arrays import to_numpy
from riskcert.numerics.checks import validate_integer
from riskcert.sampling.seeds import DEFAULT_SEED, SeedStream, draw_seed
from riskcert.sklearn import adapters
from riskcert.sklearn.enclosing import inspect_enclosure
from riskcert.sklearn.frames import RawRows, check_rows, convert_to_frame, is_dataframe
from riskcert.tables import encode_labels
from riskcert.tables.column import MissingValueError, format_array_index, read_column
from riskcert.tables.groups import read_groups
from riskcert.tabular.config import (
    AutomaticBands,
    Method,
    TrainingConfig,
    TrainingData,
    TrainingResult,
)
from riskcert.tabular.training import check_class_count, train_model

_MIN_ROWS = 4


class WithheldCertificateError(InputError, AttributeError):
    """The estimator predicts, but something around it has seen the certifying rows."""


class _CertifiedEstimator(BaseEstimator):  # type: ignore[misc]
    estimator: Any
    method: Method | None
    costs: Any
    only: Iterable[str] | None
    preprocessor: Any
    prior_fraction: float | None
    stochastic: bool
    delta: float
    candidates: int
    assume_independent: bool
    random_state: Any
    preprocessor_: Any
    dropped_: dict[str, str]

    @property
    def result_(self) -> TrainingResult:
        check_is_fitted(self)
        if self._leak is not None:
            raise WithheldCertificateError(f"There is no valid certificate. {self._leak}")
        return self._result

    @property
    def certificate_(self) -> Any:
        return self.result_.certificate

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_result")

    def _fit_data(
        self,
        X: Any,
        targets: NDArray[Any],
        labels: tuple[Label, ...],
        units: Any,
        groups: Any,
        /,
        **options: Any,
    ) -> None:
        self.__dict__.pop("_result", None)  # a failed fit must not leave an earlier certificate
        adapters.check_components(self.estimator, self.preprocessor, bool(labels))
        self._takes_raw_rows = self.estimator is not None or self.preprocessor is not None
        rows = self._read_rows(X, reset=True)
        check_consistent_length(range(len(rows)), targets)
        if len(targets) < _MIN_ROWS:
            raise InputError(f"Training needs {_MIN_ROWS} rows or more, not n_samples={len(rows)}.")
        check_class_count(labels)
        data = TrainingData(
            inputs=rows,
            targets=targets,
            labels=labels,
            units=None if units is None else read_column(units, "units"),
            groups=None if groups is None else read_groups(groups),
        )
        names = getattr(self, "feature_names_in_", None)
        assumptions = check_rows(X, names, data, self.assume_independent)
        assumptions += (Assumption("row-wise-estimator"),) * self._takes_raw_rows
        search_size, self._leak = inspect_enclosure(self)
        config = TrainingConfig(
            method=self.method,
            prior_fraction=self.prior_fraction,
            stochastic=self.stochastic,
            costs=self.costs,
            only=self.only,
            delta=self.delta,
            candidates=validate_integer(self.candidates, "candidates") * search_size,
            seed=self._resolve_seed(),
            **options,
        )
        self._result = self._train_model(replace(data, assumptions=assumptions), config)

    def _train_model(self, data: TrainingData, config: TrainingConfig) -> TrainingResult:
        if self.estimator is not None:
            steps = [("preprocessor", self.preprocessor), ("estimator", self.estimator)]
            template = self.estimator if self.preprocessor is None else Pipeline(steps)
            result = train_model(data, config, partial(adapters.fit_estimator, template))
            fitted = result.predictor.estimator  # type: ignore[attr-defined]
            pair = (None, fitted) if self.preprocessor is None else fitted
            (self.preprocessor_, self.estimator_), self.dropped_ = pair, {}
            return result
        if self.preprocessor is not None:
            generator = SeedStream.from_seed(config.seed).branch("preprocessor").create_generator()
            seed = int(generator.integers(2**31))
            fit_transform = partial(adapters.fit_preprocessor, self.preprocessor, seed)
            data = replace(data, fit_transform=fit_transform)
        result = train_model(data, config)
        assert result.encoder is not None
        self.preprocessor_ = getattr(result.encoder.transform, "transformer", None)
        self.estimator_, self.dropped_ = None, dict(result.encoder.features.dropped)
        return result

    def _predict_rows(self, X: Any) -> NDArray[Any]:
        check_is_fitted(self)
        # No seed: reusing one would give every call's first row the same weights.
        return self._result.predict(self._read_rows(X, reset=False))

    def _read_rows(self, X: Any, reset: bool) -> Any:
        if self._takes_raw_rows:
            (X,) = indexable(X)
            return RawRows(validate_data(self, X, reset=reset, skip_check_array=True))
        X = validate_data(
            self,
            X,
            reset=reset,
            skip_check_array=is_dataframe(X),
            dtype=None,
            ensure_all_finite=False,
        )
        return convert_to_frame(X, getattr(self, "feature_names_in_", None))

    def _read_targets(self, y: Any) -> NDArray[Any]:
        if y is None:
            raise InputError("fit requires y to be passed, but the target y is None.")
        targets: NDArray[Any] = column_or_1d(y, warn=True)
        return targets

    def _resolve_seed(self) -> int:
        if self.random_state is None:
            return draw_seed()
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**53, dtype=np.int64))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.non_deterministic = self.stochastic
        first = self.estimator if self.preprocessor is None else self.preprocessor
        if first is None:
            tags.input_tags.allow_nan = tags.input_tags.string = True
        elif hasattr(first, "__sklearn_tags__"):
            tags.input_tags = get_tags(first).input_tags
        return tags


class CertifiedClassifier(ClassifierMixin, _CertifiedEstimator):  # type: ignore[misc]
    """A classifier whose `certificate_` bounds each kind of mistake that `predict` will make.

    X may hold numbers in any units, categories, dates and missing values.

    Args:
        estimator: Any classifier, Pipeline or search. A clone is fitted on the prior's rows alone.
            The default is a blend of tree ensembles, a kernel model and a linear model.
        method: "holdout" or "pac-bayes". The default is "holdout", unless `stochastic` is set or
            `prior_fraction` is 0.
        costs: What each mistake costs; rows are true and columns predicted. Training aims at them.
        labels: Every class that can occur, in order. The default is those in y, sorted.
        frequencies: The real share of each class, if the rows were drawn class by class.
        only: Spend all of delta on these queries, such as `["error"]`.
        preprocessor: A transformer. A clone is fitted on the prior's rows alone.
        prior_fraction: The share of the rows that trains the prior. By default a pilot chooses it.
        stochastic: Certify fresh weights for every prediction.
        delta: The probability that any number in the certificate is wrong.
        candidates: How many estimators you will fit on these rows before keeping one.
        assume_independent: Skip the checks for dependent rows; the certificate records that.
        random_state: Fix it before you look at any result. None takes fresh entropy.

    Attributes:
        certificate_: The guarantee for `predict`. It raises if an enclosing Pipeline or
            meta-estimator has learnt from the certifying rows.
        classes_: The classes, in the certificate's order.
        estimator_: The fitted clone, or None.
        preprocessor_: The fitted clone, or None.
        dropped_: The columns that were left out, each with the reason.
        result_: The certificate with its `split`, `prior_fraction` and `seed`.
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        method: Method | None = None,
        costs: Any = None,
        labels: Iterable[object] | None = None,
        frequencies: Any = None,
        only: Iterable[str] | None = None,
        preprocessor: Any = None,
        prior_fraction: float | None = None,
        stochastic: bool = False,
        delta: float = 0.05,
        candidates: int = 1,
        assume_independent: bool = False,
        random_state: Any = DEFAULT_SEED,
    ) -> None:
        self.estimator, self.method, self.preprocessor = estimator, method, preprocessor
        self.costs, self.labels, self.frequencies, self.only = costs, labels, frequencies, only
        self.prior_fraction, self.stochastic, self.delta = prior_fraction, stochastic, delta
        self.candidates, self.assume_independent = candidates, assume_independent
        self.random_state = random_state

    def fit(self, X: Any, y: Any, *, units: Any = None, groups: Any = None) -> Self:
        """Train and certify. `units` and `groups` are as in `riskcert.certify`."""
        targets = self._read_targets(y)
        labels: tuple[Label, ...] = ()
        indices = targets
        if len(targets):
            read_column(y if hasattr(y, "factorize") else targets, "y")  # refuses a missing value
            if self.labels is None and targets.dtype != object:
                check_classification_targets(targets)
            labels, (indices,) = encode_labels({"y": targets}, self.labels)
        declared = None if self.labels is None else labels
        self._fit_data(
            X, indices, labels, units, groups, labels=declared, frequencies=self.frequencies
        )
        keeps_dtype = self.labels is None and targets.dtype.kind in "biufO"
        has_one_type = len(set(map(type, labels))) == 1  # or NumPy would turn 1 into "1"
        dtype = targets.dtype if keeps_dtype else None if has_one_type else object
        self.classes_ = np.array(labels, dtype=dtype)
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """Exactly what was certified."""
        return self._predict_rows(X).astype(self.classes_.dtype)


class CertifiedRegressor(RegressorMixin, _CertifiedEstimator):  # type: ignore[misc]
    """A regressor whose `certificate_` bounds how often its error falls in each band.

    The other arguments and the attributes are those of `CertifiedClassifier`.

    Args:
        bands: A `riskcert.Bands`, or the edges of bands of absolute error. The default is round
            numbers, chosen from the spread of the prior's targets.
        costs: What an error in each band costs. Training aims at them.
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        method: Method | None = None,
        bands: Any = None,
        costs: Any = None,
        only: Iterable[str] | None = None,
        preprocessor: Any = None,
        prior_fraction: float | None = None,
        stochastic: bool = False,
        delta: float = 0.05,
        candidates: int = 1,
        assume_independent: bool = False,
        random_state: Any = DEFAULT_SEED,
    ) -> None:
        self.estimator, self.method, self.preprocessor = estimator, method, preprocessor
        self.bands, self.costs, self.only = bands, costs, only
        self.prior_fraction, self.stochastic, self.delta = prior_fraction, stochastic, delta
        self.candidates, self.assume_independent = candidates, assume_independent
        self.random_state = random_state

    def fit(self, X: Any, y: Any, *, units: Any = None, groups: Any = None) -> Self:
        """Train and certify. `units` and `groups` are as in `riskcert.certify`."""
        targets = to_numpy(self._read_targets(y), "y")
        if not np.isfinite(targets).all():
            raise MissingValueError("y", format_array_index(int(np.argmin(np.isfinite(targets)))))
        bands = AutomaticBands() if self.bands is None else self.bands
        bands = bands if isinstance(bands, Bands | AutomaticBands) else Bands(bands)
        self._fit_data(X, targets, (), units, groups, bands=bands)
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """Exactly what was certified."""
        return self._predict_rows(X)
