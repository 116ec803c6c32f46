"""A file that says more than its evidence supports fails, and the failure names the number."""

import json
from dataclasses import replace
from functools import cache

import pytest
from audit.kinds import COSTS, KINDS, MATRIX, REMOVED, get_value, walk_document, write_modified

import riskcert as rc
from riskcert.api.certificates import encode_certificate

COLUMNS = {2: "lower", 3: "upper", 4: "low", 5: "high", 6: "share"}


@cache
def get_document(kind):
    return json.loads(encode_certificate(KINDS[kind]()))


@pytest.fixture
def failures(tmp_path):
    def failures(kind, path, value):
        document = get_document(kind) if isinstance(kind, str) else kind
        result = rc.verify(write_modified(document, path, value, tmp_path / "changed.json"))
        assert not result
        return "\n".join(result.failures)

    return failures


def bounds(document):
    """Each stated bound's path, its name in a failure, and the direction that tightens it."""
    for path, value in walk_document(document):
        if type(value) is not float or abs(value) < 1e-9:
            continue
        name = ".".join(map(str, path))
        if path[-3:-2] == ("bounds",):
            if path[-1] == "value":
                yield path, f"{name.rsplit('.', 2)[0]}[{path[-2]}].value", -1 if path[-2] else 1
        elif path[-1] in ("lower", "upper", "value"):
            yield path, name, 1 if path[-1] == "lower" else -1
        elif path[-2:-1] == ("radii",):
            yield path, name.rpartition(".")[0], -1
        elif path[-3:-2] == ("table",) and path[-1] in COLUMNS:
            row = f"{name.rsplit('.', 2)[0]}[{path[-2]}]"
            if COLUMNS[path[-1]] != "share" or value < 1:
                yield path, f"{row}.{COLUMNS[path[-1]]}", -1 if path[-1] % 2 else 1


@pytest.mark.parametrize("kind", KINDS)
def test_every_bound_tightened_by_a_thousandth_is_named(kind, failures):
    found = list(bounds(get_document(kind)))
    assert len(found) > 10
    for path, name, direction in found:
        value = get_value(get_document(kind), path)
        assert name in failures(kind, path, value + direction * abs(value) / 1000)


@pytest.mark.parametrize("kind", KINDS)
def test_every_wrong_estimate_is_named(kind, failures):
    wrong = json.loads(json.dumps(get_document(kind)))
    paths = [path for path, _ in walk_document(wrong) if path[-1:] == ("estimate",)]
    for path in paths:
        get_value(wrong, path[:-1])["estimate"] = (get_value(wrong, path) or 1e-6) * 1.001
    named = failures(wrong, ("version",), 2)
    assert [path for path in paths if f"{'.'.join(path)} is" not in named] == []


@pytest.mark.parametrize("kind", KINDS)
def test_claim_on_less_delta_than_it_needs_fails(kind, failures):
    for name, claim in get_document(kind)["overall"]["claims"].items():
        path = ("overall", "claims", name, "delta")
        assert f"overall.claims.{name}" in failures(kind, path, claim["delta"] * 0.999)


def test_looser_result_verifies(tmp_path):
    path = ("results", "error", "upper")
    assert rc.verify(write_modified(get_document("held-out"), path, 0.9, tmp_path / "looser.json"))


CLAIMS = ("overall", "claims")
WITNESS = ("overall", "witnesses", "risk[costs]")
INTERVAL = {"lower": 0, "estimate": None, "upper": 1}


@pytest.mark.parametrize(
    ("kind", "path", "value", "named"),
    [
        ("held-out", ("terms", "delta"), 0.04999, "more than terms.delta"),
        ("held-out", ("terms", "candidates"), 2, "more than terms.delta"),
        ("groups", ("groups", "north", "claims", "error", "delta"), 0.02, "more than terms.delta"),
        ("groups", ("groups", "south"), REMOVED, "do not add up to overall.counts"),
        ("held-out", ("overall", "counts", "values", 1), 30, "does not match the counts"),
        ("held-out", ("terms", "costs", "costs", "values", 6), 11, "risk[costs].bounds[1]"),
        ("held-out", ("results", "m"), 1650, "results.m is 1650"),
        ("held-out", ("results", "delta"), 0.01, "results.delta"),
        ("held-out", ("results", "labels", 0), "cow", "results.labels"),
        ("held-out", ("results", "recall", "cat"), REMOVED, "results.recall.cat is missing"),
        ("held-out", ("results", "recall"), None, "results.recall is None"),
        ("held-out", ("results", "kappa", "lower"), REMOVED, "results.kappa"),
        ("held-out", ("results", "kappa", "lower"), "0", "results.kappa"),
        ("held-out", ("results", "auc"), INTERVAL, "results.auc rests on no claim"),
        ("class-by-class", ("results", "error"), INTERVAL, "results.error"),
        ("held-out", ("guarantee",), "It is always right.", "guarantee is"),
        ("held-out", ("assumptions", 0), REMOVED, "assumptions is"),
        ("held-out", WITNESS, REMOVED, "witnesses.risk[costs] is missing"),
        ("held-out", (*WITNESS, 1, "anchor"), "recall", "a claim that is not there"),
        ("frequencies", (*WITNESS, 1), {"region": "box", "nu": [1]}, "names a region"),
        ("held-out", (*CLAIMS, "error", "table", 0, 3), REMOVED, "2 probabilities"),
        ("monte-carlo", (*CLAIMS, "recall", "table", 0, 6), -1, "5 probabilities"),
        ("monte-carlo", (*CLAIMS, "ball", "sampling"), REMOVED, "ball.sampling"),
        ("monte-carlo", (*CLAIMS, "risk[costs]", "witnesses", 0, "inner_nu"), None, "one nu"),
        ("monte-carlo", ("source", "m"), 399, "claims.error"),
        ("posterior", (*CLAIMS, "ball", "radius", "lam"), 0.9, "not on the fixed grid"),
        ("posterior", ("source", "kl"), 2.002, "claims.error"),
        ("single-draw", ("source", "log_ratio"), 0.002, "claims.error"),
        ("single-draw", ("source", "log_ratio"), -1000, "too low for a draw"),
        ("held-out", ("source", "soft"), True, "claims.error"),
        ("frequencies", ("terms", "frequencies", 0), 0.7999999, "exactly 1"),
        ("soft", ("overall", "counts", "values", 2), 7.1, "cannot be added up exactly"),
        (
            "held-out",
            (*CLAIMS, "error"),
            {"type": "pooled", "delta": 1e-3, "lower": 0, "upper": 1},
            "not a claim that this evidence can make",
        ),
    ],
)
def test_other_changes_are_named(failures, kind, path, value, named):
    assert named in failures(kind, path, value)


def test_error_derived_from_other_claims_fails_with_inferred_labels(failures):
    declared = json.loads(encode_certificate(rc.certify_counts(MATRIX, costs=COSTS, only=["cell"])))
    assert "results.error.upper" in failures(declared, ("terms", "outcomes", "inferred"), True)


def test_delta_moved_to_the_best_group_fails(tmp_path):
    certificate = KINDS["groups"]()
    groups = {}
    for (name, group), factor in zip(certificate.groups.items(), (1.9, 0.1), strict=True):
        shares = group.allocation.items()
        allocation = {key: share._replace(delta=factor * share.delta) for key, share in shares}
        groups[name] = replace(group, allocation=allocation)
    replace(certificate, groups=groups).save(tmp_path / "moved.json")
    assert "groups.north.claims.error.delta" in "".join(rc.verify(tmp_path / "moved.json").failures)
