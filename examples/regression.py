"""Train and certify a regression of diabetes progression, on data that scikit-learn ships."""

from sklearn.datasets import load_diabetes

import riskcert as rc
from riskcert.sklearn import CertifiedRegressor

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)

# The score runs from 25 to 346. A large underestimate is the costliest error.
bands = rc.Bands([-100, -50, 50, 100], measure="signed")
costs = {"up to -100": 5, "-100 to -50": 2, "-50 to 50": 0, "50 to 100": 1, "over 100": 2}

model = CertifiedRegressor(bands=bands, costs=costs, random_state=0).fit(X, y)
certificate = model.certificate_
print(certificate)

underestimate_rate = certificate.rate("up to -100")
print(f"\nToo low by 100 or more: {underestimate_rate}")
assert underestimate_rate.upper < 0.2
