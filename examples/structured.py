"""Certify a multi-label model with error types of your own.

Each handwritten digit gets three tags at once. A missed tag is worse than a spurious one.
"""

import numpy as np
from sklearn.datasets import load_digits
from torch import nn

import riskcert as rc
from riskcert.torch import fit

images, digits = load_digits(return_X_y=True)
tags = np.column_stack([digits % 2 == 0, digits >= 5, np.isin(digits, [0, 6, 8, 9])]).astype(int)


def classify_error(true, predicted):
    missed, spurious = (true > predicted).any(), (predicted > true).any()
    if missed and spurious:
        return "both"
    return "missed a tag" if missed else "spurious tag" if spurious else "all right"


costs = {"all right": 0, "spurious tag": 1, "missed a tag": 3, "both": 4}
model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 3))

# Pixels run from 0 to 16 by definition, so this scaling has learnt nothing from the data.
result = fit(model, (images / 16, tags), costs, rc.Types(list(costs), classify_error))
print(result.certificate)

print("\nTags (even, five or more, has a loop) for the digits", digits[:4])
print(result.predict(images[:4] / 16))
assert result.certificate.rate("all right").lower > 0.85
