import numpy as np
import pandas as pd
import pytest

import riskcert as rc


@pytest.mark.parametrize("levels", [["patient_id"], ["patient_id", "visit"]])
def test_certify_checks_the_index_and_takes_units_from_it(levels):
    patients, visits = np.divmod(np.arange(240), 4)
    columns = {"patient_id": patients, "visit": visits, "label": patients % 2, "prediction": 0}
    frame = pd.DataFrame(columns).set_index(levels)
    with pytest.raises(rc.InputError, match="'patient_id' is an identifier"):
        rc.certify(frame)
    assert rc.certify(frame, units="patient_id").m == 60
    assert "patient_id" not in frame.columns
