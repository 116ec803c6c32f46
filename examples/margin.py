"""Certify two ordinary models from their own training data, with nothing held out."""

from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

import riskcert as rc

pixels, digits = load_digits(return_X_y=True)
is_selected = digits <= 1
X, y = pixels[is_selected] / 16, digits[is_selected]
NORM = 8  # 64 pixels in [0, 1]: known without looking at the data

print("Logistic regression, 0 against 1")
linear = rc.bounds.margin(LogisticRegression().fit(X, y), X, y, norm=NORM)
print(linear)
assert linear.error < 0.5

print("\nA ReLU network on the same examples")
network = MLPClassifier([32], solver="lbfgs", random_state=0).fit(X, y)
print(rc.bounds.margin(network, X, y, norm=NORM))
