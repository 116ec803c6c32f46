"""Signals, crashes, and outputs that would damage inputs."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from riskcert.cli.common import check_outputs
from riskcert.errors import InputError

ROWS = "label,prediction\n" + "a,a\nb,b\n" * 20 + "a,b\n"
CHECK = ("check", "runs/a.csv", "--require", "error < 0.5")
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and file names")


@pytest.fixture(autouse=True)
def _write_runs(run, monkeypatch):
    monkeypatch.delenv("RISKCERT_TRACEBACK", raising=False)
    Path("runs").mkdir()
    for name in ("a", "b"):
        Path(f"runs/{name}.csv").write_text(ROWS)


@pytest.mark.parametrize("source", ["runs", "runs/*.csv", "r*", "**/*.csv", "runs/../runs/a.csv"])
@pytest.mark.parametrize("option", ["--out", "--html"])
def test_output_never_overwrites_an_input(run, source, option):
    outcome = run("certify", source, option, "runs/a.csv")
    assert (outcome.status, Path("runs/a.csv").read_text()) == (2, ROWS)
    assert "another name" in outcome.err


@posix_only
@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_output_never_overwrites_a_link_to_an_input(run, link):
    link("runs/a.csv", "alias.json")
    assert run("certify", "runs", "--out", "alias.json").status == 2


@pytest.mark.parametrize("source", ["runs", "runs/*"])
def test_outputs_beside_the_inputs_do_not_break_the_next_run(run, source):
    command = ("certify", source, "--json", "--out", "runs/c.json", "--html", "runs/c.html")
    first, second = run(*command), run(*command)
    assert first.json["m"] == 82
    assert second == first


@pytest.mark.parametrize("source", ["runs", "runs/*.csv", "r*", "**/*.csv"])
def test_table_output_that_the_next_run_would_read_is_refused(source):
    with pytest.raises(InputError, match="next run would read"):
        check_outputs([Path("runs/new.csv")], [source], writes_table=True)


@pytest.mark.parametrize("source", ["runs/a.csv", "runs/?.csv", "*.csv", "-"])
def test_table_output_that_no_input_matches_is_allowed(source):
    assert check_outputs([Path("runs/new.csv")], [source], writes_table=True) is None


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        EOFError("cut"),
        BrokenPipeError(32, "x"),
        KeyError("a\nb"),
        ValueError("a\nb"),
    ],
)
def test_unexpected_exception_is_one_line_and_status_2(run, monkeypatch, error):
    def raise_error(*_, **__):
        raise error

    monkeypatch.setattr("riskcert.cli.inputs.Inputs.certify", raise_error)
    outcome = run(*CHECK)
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1)


@posix_only
@pytest.mark.parametrize("arguments", [["loop"], ["runs", "--out", "loop"], ["runs"]])
def test_symlink_loop_is_one_line_and_status_2(run, arguments):
    Path("loop").symlink_to("loop")
    if len(arguments) == 1:
        Path("runs/inner").symlink_to("inner")
    outcome = run("certify", *arguments)
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)


@pytest.mark.skipif(sys.platform != "linux", reason="needs file names that are not UTF-8")
def test_latin_1_file_name_is_never_a_failed_gate(run):
    name = os.fsdecode("café.csv".encode("latin-1"))
    Path(name).write_text(ROWS)
    outcome = run("check", name, *CHECK[2:])
    assert outcome.status == 0 or (outcome.status, outcome.err.count("\n")) == (2, 1)


def test_patterns_are_not_expanded_on_windows(run, monkeypatch):
    options = {}
    monkeypatch.setattr("typer.Typer.__call__", lambda *_, **given: options.update(given) or exit())
    run("certify", "runs/*.csv")
    assert options["windows_expand_args"] is False


# Each sends itself the signal: in a query that would not end, or while NumPy is being imported.
DURING_QUERY = """
import os, threading
from riskcert.tables.database import Database
fetch_arrays = Database.fetch_arrays
def block_in_query(database, _):
    threading.Timer(0.2, os.kill, [os.getpid(), {signal}]).start()
    query = "SELECT sum(hash(i)) FROM range(1e14::BIGINT) AS t(i)"
    fetch_arrays(database, " UNION ALL ".join([query] * os.cpu_count()))
Database.fetch_arrays = block_in_query
"""
DURING_IMPORT = """
import os, sys
def signal_at_import(event, arguments):
    if event == "import" and arguments[0] == "numpy":
        os.kill(os.getpid(), {signal})
sys.addaudithook(signal_at_import)
"""


@posix_only
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("setup", [DURING_QUERY, DURING_IMPORT], ids=["query", "import"])
def test_signal_gives_its_status_and_leaves_no_copy_of_the_data(setup, number):
    Path("temporary").mkdir()
    program = setup.format(signal=int(number)) + "from riskcert.cli import main; main()"
    process = subprocess.run(
        [sys.executable, "-c", program, "certify", "-"],
        input=ROWS.encode(),
        capture_output=True,
        env=os.environ | {"TMPDIR": "temporary"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        timeout=60,
        check=False,
    )
    assert process.returncode in (128 + number, -number)
    assert (process.stderr, list(Path("temporary").iterdir())) == (b"", [])
