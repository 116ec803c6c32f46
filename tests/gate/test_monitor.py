"""The monitor, through Python, its state file, the command and `verify`."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import riskcert as rc

LABELS = ["ill", "well"]


def build_batch(error_count, size=100):
    """Half of the examples are ill, and every error is a missed ill one."""
    true = np.repeat(LABELS, size // 2)
    return true, np.where(np.arange(size) < error_count, "well", true)


def write_batch(path, error_count, header="label,prediction"):
    rows = map(",".join, zip(*build_batch(error_count), strict=True))
    path.write_text("\n".join([header, *rows]))
    return path


def run_monitor(error_counts, requirements="error <= 0.1", **options):
    monitor = rc.Monitor(requirements, labels=LABELS, **options)
    for error_count in error_counts:
        monitor.add_batch(*build_batch(error_count))
    return monitor


@pytest.mark.parametrize("requirement", ["error <= 0.1", "accuracy >= 0.9", "risk <= 0.3"])
def test_alarm_names_the_first_bad_batch_and_stays_raised(requirement):
    options = {"requirements": requirement, "costs": [[0, 3], [3, 0]]}
    assert not run_monitor([7] * 10 + [20], **options).has_alarm
    monitor = run_monitor([7] * 10 + [20] * 3 + [0] * 10, **options)
    (status,) = monitor.to_dict()["requirements"]
    assert monitor.has_alarm
    assert (status["change_batch"], status["alarm_batch"]) == ("#11", "#13")


def test_requirements_share_delta():
    monitor = run_monitor([30], ["recall[*] >= 0.9", "error <= 0.5"]).to_dict()
    assert np.exp(monitor["log_threshold"]) == pytest.approx(3 / 0.05)
    assert [own["alarm"] for own in monitor["requirements"]] == [True, False, False]


def test_batch_without_the_class_or_group_adds_no_evidence():
    monitor = rc.Monitor(["recall[ill] >= 0.9", "error@north <= 0.1"])
    monitor.add_batch(*build_batch(0), groups=["north", "south"] * 50)
    monitor.add_batch(["well"] * 50, ["ill"] * 50, groups=["south"] * 50)
    assert [own["estimate"] for own in monitor.to_dict()["requirements"]] == [None, None]
    assert not monitor.has_alarm
    assert str(monitor).count("No example of this class or group since batch 1.") == 2
    assert monitor.add_batch(["well"] * 50, ["ill"] * 50, groups=["North"] * 50)
    with pytest.raises(rc.InputError, match="groups"):
        monitor.add_batch(*build_batch(0))


def test_error_alone_accepts_new_classes():
    monitor = rc.Monitor("error <= 0.1")
    monitor.add_batch(["a", "b"], ["a", "b"])
    monitor.add_batch(["c", "d", "e"], ["c", "d", "e"])
    assert monitor.to_dict()["m"] == 5


def test_inferred_classes_can_be_extended_and_declared_ones_cannot(run, tmp_path):
    first, second = write_batch(tmp_path / "1.csv", 2), tmp_path / "2.csv"
    second.write_text(first.read_text() + "\nill,absent" * 30)
    for name, options, expected in ("inferred", [], 1), ("declared", ["--labels", "ill,well"], 2):
        state = tmp_path / name
        run("monitor", state, first, "--require", "recall[ill] >= 0.9", *options)
        assert "--labels" in run("monitor", state, second).err
        assert run("monitor", state, second, "--labels", "absent,ill,well").status == expected
    state = tmp_path / "inferred"
    status = json.loads(run("monitor", state, second, "--batch-id", "3", "--json").out)
    assert status["requirements"][0]["estimate"] == pytest.approx(48 / 80)
    assert rc.verify(state).failures == ()


def test_refuses_a_batch_on_which_the_model_was_chosen():
    with pytest.raises(rc.InputError, match="chosen on its examples"):
        rc.Monitor("error <= 0.1").add_certificate(rc.certify(*build_batch(5), candidates=3))


def test_answered_units_must_not_span_batches():
    true, predicted = build_batch(5)
    predicted[::7] = "skip"
    monitor = rc.Monitor("error <= 0.1")
    monitor.add_certificate(rc.certify(true, predicted, abstain="skip", units=np.arange(100) // 2))
    assert "No unit has rows in two batches." in monitor.to_dict()["assumptions"]


def test_verify_derives_the_range_of_each_kind_of_requirement(tmp_path):
    (true, first), (_, second), costs = build_batch(5), build_batch(9), [[0, 3], [1, -1]]
    bands = rc.certify_counts([70, 25, 5], types=rc.Bands([1, 5]))
    classes = ["risk <= 1", "f1[*] >= 0.5", "cell[ill, well] < 0.2", "accuracy > 0.5"]
    batches = [
        (classes, rc.certify(true, first, LABELS, costs=costs)),
        (["exceedance[*] <= 0.5", "rate[over 5] < 0.1"], bands),
        (["risk_difference <= 0.5"], rc.compare(true, first, second, labels=LABELS, costs=costs)),
    ]
    for index, (requirements, batch) in enumerate(batches):
        rc.Monitor(requirements, state_file=tmp_path / str(index)).add_certificate(batch)
        assert rc.verify(tmp_path / str(index)).failures == ()


def test_means_of_units(tmp_path):
    monitor, generator = (
        rc.Monitor("mean >= 3", state_file=tmp_path / "s"),
        np.random.default_rng(0),
    )
    for mean, expected in (3.2, False), (3.1, False), (2.5, True):
        ratings = generator.uniform(mean - 1, mean + 1, 300)
        batch = rc.certify_mean(ratings, 1, 5, units=np.arange(300) // 3)
        assert monitor.add_certificate(batch) == expected
    assert rc.verify(tmp_path / "s").failures == ()
    with pytest.raises(rc.InputError, match="range"):
        monitor.add_certificate(rc.certify_mean([1, 2], 0, 5, units=[1, 2]))


@pytest.mark.parametrize(
    ("requirement", "message"),
    [
        ("recall[*] >= 0.9", "--labels"),
        ("recall[il] >= 0.9", "'il'"),
        ("error <= 1", "cannot change"),
        ("kappa >= 0.5", "single mean or ratio"),
        ("gap(error) <= 0.1", "each group"),
    ],
)
def test_refuses_a_requirement_that_it_could_not_watch(requirement, message, tmp_path):
    with pytest.raises(rc.InputError, match=message):
        rc.Monitor(requirement, state_file=tmp_path / "s").add_batch(*build_batch(0))
    assert not (tmp_path / "s").exists()


def test_state_file_resumes_and_keeps_its_terms(tmp_path):
    path, options = tmp_path / "s", {"requirements": "risk <= 0.3", "costs": [[0, 3], [1, 0]]}
    run_monitor([7, 8], **options, state_file=path)
    resumed = rc.Monitor(state_file=path)
    resumed.add_batch(*build_batch(20))
    assert resumed.to_dict() == run_monitor([7, 8, 20], **options).to_dict()
    content = path.read_bytes()
    for changes in {"requirements": "risk <= 0.4"}, {"delta": 0.1}, {"costs": [[0, 1], [1, 0]]}:
        with pytest.raises(rc.InputError, match="created"):
            run_monitor([7], **options | changes, state_file=path)
    with pytest.raises(rc.InputError, match="already recorded"):
        resumed.add_batch(*build_batch(20), batch_id="#3")
    assert path.read_bytes() == content


def test_concurrent_runs_lose_no_batch(tmp_path):
    def add_batch(index):
        monitor = rc.Monitor("error <= 0.1", LABELS, state_file=tmp_path / "s")
        monitor.add_batch(*build_batch(index), batch_id=str(index))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add_batch, range(16)))
    assert rc.Monitor(state_file=tmp_path / "s").to_dict()["batches"] == 16
    assert rc.verify(tmp_path / "s")


@pytest.mark.parametrize(
    ("text", "message"), [("label,prediction\n", "comes first"), ('{"version": 2}', "Upgrade")]
)
def test_other_file_is_not_overwritten(text, message, tmp_path):
    (tmp_path / "s").write_text(text)
    with pytest.raises(rc.InputError, match=message):
        run_monitor([7], state_file=tmp_path / "s")
    assert (tmp_path / "s").read_text() == text


def rescale_requirement(file):
    """The same limit on the unit scale, presented as a stricter requirement."""
    file["detectors"][0]["high"] = 0.5
    file["detectors"][0]["requirement"]["threshold"] = "0.05"


EDITS = {
    "range": rescale_requirement,
    "assumption": lambda file: file["assumptions"].pop(),
    "batch size": lambda file: file["batches"][1].__setitem__(1, 10),
    "hidden alarm": lambda file: file["detectors"][0].update(alarm_batch=None, change_batch=None),
    "early alarm": lambda file: file["detectors"][0].update(alarm_batch=2, change_batch=1),
    "reordered batches": lambda file: file["batches"].reverse(),
    "wealth": lambda file: file["detectors"][0].update(log_wealth=[-9.0] * 16),
    "threshold": lambda file: file["detectors"][0]["requirement"].update(threshold="0.2"),
    "repeated ID": lambda file: file["batches"][1].__setitem__(0, "#1"),
}


@pytest.mark.parametrize("name", EDITS)
def test_verify_detects_an_edited_state(name, tmp_path):
    path = tmp_path / "s"
    run_monitor([7, 7, 30, 7, 7, 7, 30], state_file=path)
    assert rc.verify(path).failures == ()
    content = json.loads(path.read_text())
    EDITS[name](content)
    path.write_text(json.dumps(content))
    assert not rc.verify(path)


def test_command_remembers_options_and_exits_1_on_an_alarm(run, tmp_path):
    state, page = tmp_path / "state.json", tmp_path / "page.html"
    good, bad = (write_batch(tmp_path / f"<{n}>.csv", n, "a,b") for n in (2, 30))
    first = run(
        "monitor", state, good, "--require", "recall[ill] >= 0.9", "--true", "a", "--pred", "b"
    )
    assert (first.status, "OK: no alarm after 1 batch" in first.out) == (0, True)
    repeated = run("monitor", state, good)
    assert (repeated.status, "already recorded" in repeated.err) == (2, True)
    assert run("monitor", state, good, "--batch-id", "again").status == 0
    assert run("monitor", state, bad, "--html", page).status == 1
    assert "The change probably began at batch 3 (&lt;30&gt;.csv)" in page.read_text()
    assert "data:image/svg+xml" in page.read_text()
    assert json.loads(run("monitor", state, "--json").out)["batches"] == 3
    assert json.loads(run("verify", state, "--json").out)["verified"]
    assert run("monitor", state, "--html", state).status == 2
