"""`riskcert verify`, alone and with the data or the model behind a certificate."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pytest
from audit.kinds import SAMPLES, write_modified

import riskcert as rc
from riskcert.api.certificates import build_certificate


def test_verify_lists_checked_and_unchecked_statements(run):
    outcome = run("verify", SAMPLES / "held-out.json")
    assert outcome.status == 0
    checked, trusted = outcome.out.split("Taken on trust")
    assert checked.startswith("Verified")
    assert "Each result follows from the claims" in checked
    assert "independent draws" in trusted
    assert "no part in training" in trusted


def test_failure_exits_1_and_names_the_number(run):
    document = json.loads((SAMPLES / "held-out.json").read_text())
    path = write_modified(document, ("results", "recall", "dog", "lower"), 0.9, Path("forged.json"))
    outcome = run("verify", path)
    assert outcome.status == 1
    assert outcome.out.startswith("NOT verified")
    assert "results.recall.dog.lower is 0.9" in outcome.out
    assert "Each result follows" not in outcome.out
    answer = run("verify", path, "--json").json
    assert (answer["verified"], len(answer["failures"])) == (False, 1)


def test_verify_escapes_control_characters(run):
    document = json.loads((SAMPLES / "held-out.json").read_text())
    outcome = run(
        "verify", write_modified(document, ("results", "\x1b[2J\n"), 1, Path("forged.json"))
    )
    assert "results.\\x1b[2J\\n rests on no claim" in outcome.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.json"], "Cannot read"),
        (["."], "Cannot read"),
        ([SAMPLES / "held-out.json", "--data", "any.csv"], "not made from a file"),
        ([SAMPLES / "single-draw.json", "--model", "."], "records no trained model"),
    ],
)
def test_bad_input_exits_2(run, arguments, message):
    outcome = run("verify", *arguments)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err


def write_table():
    rng = np.random.default_rng(0)
    true, p = rng.integers(0, 2, 80), rng.uniform(0.1, 0.6, 80)
    rows = [
        f"{t},{int(x > 0.5)},{1 - x},{x},{'ab'[i % 2]},{i // 2}"
        for i, (t, x) in enumerate(zip(true, p + 0.3 * true, strict=True))
    ]
    Path("rows.csv").write_text("\n".join(["true,pred,p_0,p_1,site,pair", *rows]) + "\n")


def tamper_with_counts(path):
    """A certificate that is right in itself, about counts that are not the data's."""
    real = rc.load(path)
    counts = np.roll(real.counts, 1, axis=-1)
    tampered = build_certificate(real.spec, counts, real.evidence.source, real.provenance)
    tampered.save("forged.json")
    return "forged.json"


@pytest.mark.parametrize(
    "options",
    [
        "--by site",
        "--labels 1,0,2 --unit pair",
        "--probabilities p_ --soft --by site",
        "--pred p_1 --threshold 0.4",
        "--pred p_1 --bands 0.2,0.5",
    ],
)
def test_data_is_counted_again(run, options):
    write_table()
    assert run("certify", "rows.csv", *options.split(), "--out", "c.json").status == 0
    assert "give the data" in run("verify", "c.json").out
    outcome = run("verify", "c.json", "--data", "rows.csv")
    assert outcome.status == 0
    assert "gives the same counts" in outcome.out

    # A certificate that is right in itself, about other rows, and claims to be about these.
    header, first, *rows = Path("rows.csv").read_text().splitlines()
    Path("other.csv").write_text("\n".join([header, f"{1 - int(first[0])}{first[1:]}", *rows]))
    assert run("certify", "other.csv", *options.split(), "--out", "other.json").status == 0
    replace(rc.load("other.json"), provenance=rc.load("c.json").provenance).save("forged.json")
    assert rc.verify("forged.json")
    assert "not match" in rc.verify("forged.json", data="rows.csv").failures[0]
    Path("rows.csv").write_text(Path("rows.csv").read_text().replace(",a,", ",c,", 1))
    assert "data_sha256" in rc.verify("c.json", data="rows.csv").failures[0]


def tamper_with_divergence(real, name):
    source = real.evidence.source
    less = {name: getattr(source, name) - abs(getattr(source, name)) / 1000}
    tampered = build_certificate(
        real.spec, real.counts, msgspec.structs.replace(source, **less), real.provenance
    )
    tampered.save("forged.json")
    return "forged.json"


def test_trained_model_is_checked_against_its_weights_and_data(run):
    pytest.importorskip("torch")
    write_table()
    options = "--target", "true", "--prior-fraction", 0, "--out", "model"
    assert run("train", "rows.csv", *options).status == 0
    outcome = run("verify", "model", "--data", "rows.csv")
    assert outcome.status == 0
    assert "support source.log_ratio" in outcome.out
    assert "gives the same counts" in outcome.out

    failures = rc.verify(tamper_with_counts("model"), model="model", data="rows.csv").failures
    assert failures == ("overall.counts does not match rows.csv.",)
    assert rc.verify(tamper_with_divergence(rc.load("model"), "log_ratio"))
    assert "source.log_ratio is" in rc.verify("forged.json", model="model").failures[0]

    script = (
        "import sys, riskcert; assert 'flint' not in sys.modules; "
        "assert riskcert.verify('model'); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)

    for name, named in (("preprocessing.json", "not belong"), ("model.safetensors", "sha256")):
        with Path("model", name).open("ab") as file:
            file.write(b" ")
        assert named in rc.verify("model").failures[0]


@pytest.mark.parametrize("scale_per", ["layer", "weight"])
@pytest.mark.parametrize("step", [None, 0, -3])
@pytest.mark.parametrize("name", ["kl", "log_ratio"])
def test_divergence_is_recomputed_with_its_penalty(run, name, step, scale_per):
    torch = pytest.importorskip("torch")
    from riskcert.torch import Posterior, certify

    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 2))
    posterior = Posterior(network, scale_per=scale_per, learn_prior_scale=step is not None)
    with torch.no_grad():
        posterior.grid_position.fill_(step or 0)
        for values in (*posterior.shift, *posterior.log_scale):
            values.normal_(0, 0.3)
    data = torch.randn(40, 3), torch.arange(40) % 2
    result = certify(posterior, data, stochastic=name == "kl", seed=0, only=["error"], slack=0.5)
    result.save("weights.safetensors")
    result.certificate.save("c.json")
    assert run("verify", "c.json", "--model", "weights.safetensors").status == 0
    outcome = run(
        "verify", tamper_with_divergence(result.certificate, name), "--model", "weights.safetensors"
    )
    assert outcome.status == 1
    assert f"source.{name} is" in outcome.out
