"""scikit-learn estimators that certify themselves as they are fitted."""

from importlib.util import find_spec

if not find_spec("sklearn"):
    raise ModuleNotFoundError(
        "The estimators need scikit-learn. In a clone of riskcert, run: pip install '.[tables]'",
        name="sklearn",
    )

from riskcert.sklearn.estimators import CertifiedClassifier, CertifiedRegressor

__all__ = ["CertifiedClassifier", "CertifiedRegressor"]
