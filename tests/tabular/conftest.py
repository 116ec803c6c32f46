import datetime

import numpy as np
import pandas as pd
import pytest


def make_loans(n=240, seed=0):
    """Each kind of column affects the outcome, apart from the ID and the free text."""
    random = np.random.default_rng(seed)
    day, region = random.integers(900, size=n), random.choice(["North", "South", "Zürich"], n)
    income, rate = np.exp(random.normal(10, 0.6, n)).round(2), random.uniform(0, 0.2, n).round(4)
    owner = random.random(n) < 0.5
    score = 20 * rate - 2 - 2 * np.log(income / 22_000) + 1.5 * (region == "South") - owner
    return pd.DataFrame(
        {
            "customer_id": 1000 + 7 * np.arange(n),
            "opened": [datetime.date(2021, 1, 1) + datetime.timedelta(int(d)) for d in day],
            "income": np.where(random.random(n) < 0.05, np.nan, income),
            "rate": rate,
            "region": np.where(random.random(n) < 0.05, None, region),
            "owner": owner,
            "comment": [f"call {number}, no answer" for number in random.permutation(n)],
            "outcome": np.where(score + (day - 450) / 900 > 0, "default", "repaid"),
        }
    )


@pytest.fixture
def loans(run):
    """The table, also saved as loans.csv."""
    table = make_loans()
    table.to_csv("loans.csv", index=False)
    return table


@pytest.fixture
def train(run):
    def train(*options, data="loans.csv", target="outcome", out="model", seed=1):
        return run("train", data, "--target", target, "--out", out, "--seed", seed, *options)

    return train
