"""`fit` checks a frame's index and its numeric dates for dependent rows."""

import numpy as np
import pandas as pd
import pytest
from torch import nn

import riskcert as rc
from riskcert.torch import fit

X = pd.DataFrame(np.random.default_rng(0).normal(size=(240, 2)), columns=["a", "b"])


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (X.set_index(pd.Index(np.arange(240) // 4, name="patient_id")), "'patient_id'"),
        (X.set_index(pd.date_range("2024-01-01", periods=240)), "autocorrelated"),
        (X[["a"]].assign(timestamp=np.arange(240)), "autocorrelated"),
    ],
)
def test_dependent_rows_are_refused(inputs, message):
    with pytest.raises(rc.InputError, match=message):
        fit(nn.Linear(2, 2), (inputs, np.arange(240) // 20 % 2))
