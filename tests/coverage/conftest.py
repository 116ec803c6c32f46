import pytest

from riskcert.numerics import checks


@pytest.fixture(autouse=True)
def allow_large_delta(monkeypatch):
    """At the sample sizes that can be enumerated, only a large delta gives nontrivial intervals."""
    monkeypatch.setattr(checks, "MAX_CERTIFICATE_DELTA", 1.0)
