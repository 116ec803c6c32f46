"""Makes report.png, the top of the page for a classifier of scikit-learn's breast cancer data.

Run `python docs/images/make_report.py`, with Chromium on PATH.
"""

import os
import subprocess
import tempfile
from pathlib import Path

from PIL import Image
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import riskcert as rc

data = load_breast_cancer()
X_train, X_test, y_train, y_test = train_test_split(
    data.data, data.target_names[data.target], test_size=0.5, random_state=0
)
model = make_pipeline(StandardScaler(), LogisticRegression()).fit(X_train, y_train)
certificate = rc.certify(
    y_test, model.predict(X_test), labels=["benign", "malignant"], costs=[[0, 1], [10, 0]]
).annotate(
    positive="malignant",
    model_name="Logistic regression on cell nuclei",
    model_version="1.0",
    intended_use="An example, on the Wisconsin diagnostic breast cancer data",
)

with tempfile.TemporaryDirectory() as directory:
    page, screenshot = Path(directory, "report.html"), Path(directory, "screenshot.png")
    page.write_text(certificate.to_html(), encoding="utf-8")
    command = [
        "chromium",
        *["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"],
        *["--disable-background-networking", "--disable-component-update", "--hide-scrollbars"],
        *["--no-sandbox"] * (os.geteuid() == 0),
        *[f"--user-data-dir={directory}/profile", "--force-device-scale-factor=1.5"],
        *["--window-size=960,1500", f"--screenshot={screenshot}", page.as_uri()],
    ]
    subprocess.run(command, check=True, capture_output=True)
    with Image.open(screenshot) as image:
        top = image.convert("RGB").crop((0, 0, image.width, 1656))
    top.quantize(256, Image.Quantize.MAXCOVERAGE).save(Path(__file__).with_name("report.png"))
