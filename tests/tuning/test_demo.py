from pathlib import Path

import riskcert as rc
from riskcert import tabular


def test_demo_lowers_the_certified_cost_and_writes_only_on_request(run, monkeypatch):
    results = run("demo", "--json", "--out", "kept").json
    assert results["error"]["upper"] < 0.15
    assert results["risk"] == results["risks"]["miss costs 5"]
    assert results["risk"]["upper"] < results["risks"]["miss costs 20"]["upper"]
    assert [step["miss_cost"] for step in results["tuning"]] == [20, 2]
    assert all(step["after"]["upper"] < 0.8 * step["before"]["upper"] for step in results["tuning"])
    assert "same counts" in str(rc.verify("kept", data="kept/breast_cancer.csv"))

    model = tabular.load("kept")
    monkeypatch.setattr(tabular, "train_file", lambda *_, **__: model)  # saves a second training
    outcome = run("demo")
    for text in ("With 95% confidence", "miss costs 20", "after retuning", "illustration"):
        assert text in outcome.out
    assert list(Path().iterdir()) == [Path("kept")]
