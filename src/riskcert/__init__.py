"""Guaranteed bounds on how often a model makes each kind of mistake, and what that costs."""

from riskcert import bounds
from riskcert.api.certificates import BandCertificate, Certificate, ConfusionCertificate, load
from riskcert.api.certifying import certify, certify_counts
from riskcert.api.comparing import compare
from riskcert.audit import verify
from riskcert.error_types import Bands, Types
from riskcert.errors import InputError, NumericalError
from riskcert.gate import check, plan
from riskcert.numerics.constant import log_xi
from riskcert.numerics.interval import Interval
from riskcert.numerics.inverse import kl_inverse, worst_case

__all__ = [
    "BandCertificate",
    "Bands",
    "Certificate",
    "ConfusionCertificate",
    "InputError",
    "Interval",
    "NumericalError",
    "Types",
    "bounds",
    "certify",
    "certify_counts",
    "check",
    "compare",
    "kl_inverse",
    "load",
    "log_xi",
    "plan",
    "verify",
    "worst_case",
]
