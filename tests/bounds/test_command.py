import json

import pytest

import riskcert as rc
from riskcert.cli import main


@pytest.fixture
def run(capsys):
    def run(options):
        with pytest.raises(SystemExit) as exit_info:
            main(["bounds", *options.split()])
        return exit_info.value.code, *capsys.readouterr()

    return run


def test_the_table_is_rounded_up(run):
    status, out, _ = run("--risk 2.2% --kl 30 --m 3e4 --delta 0.025")
    printed = dict(line.split()[:2] for line in out.splitlines() if line.startswith("  "))
    assert status == 0
    assert (printed["maurer"], printed["mcallester"]) == ("0.03039", "0.04930")
    assert "chernoff" not in printed
    assert "halve delta" in out


def test_json_is_unrounded_and_adds_the_fixed_model_at_zero_kl(run):
    status, out, err = run("--risk 0.1 --kl 0 --m 500 --json")
    actual = json.loads(out)
    assert (status, err, actual["m"], actual["delta"]) == (0, "", 500, 0.05)
    assert actual["bounds"]["catoni"] == rc.bounds.catoni(0.1, 0, 500)
    assert actual["bounds"]["chernoff"] == rc.bounds.chernoff(0.1, 500)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--risk 5 --kl 1 --m 100", "Write 5% as 0.05"),
        ("--risk low --kl 1 --m 100", "--risk needs numbers"),
        ("--risk nan --kl 1 --m 100", "NaN"),
        ("--risk 0.1 --kl inf --m 100 --json", "--kl must be a finite"),
        ("--risk 0.1 --kl -1 --m 100", "must not be negative"),
        ("--risk 0.1 --kl 1 --m 1", "--m must be a whole number from 2"),
        ("--risk 0.1 --kl 1 --m 100 --delta 95", "use 0.05"),
    ],
)
def test_invalid_options_exit_with_status_2(run, options, message):
    status, out, err = run(options)
    assert (status, out) == (2, "")
    assert message in err
