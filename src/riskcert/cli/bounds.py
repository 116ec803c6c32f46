"""`riskcert bounds`."""

from typing import Annotated

import typer

from riskcert.bounds import classic
from riskcert.certificate.schema.wording import format_confidence
from riskcert.cli.common import Delta, Json, parse_number, print_json
from riskcert.numerics.checks import validate_integer, validate_real
from riskcert.numerics.rounding import format_upper

_PAC_BAYES_BOUNDS = {
    classic.maurer: "Adams et al., Corollary 2",
    classic.seeger: "Liao, Theorem 2.4",
    classic.langford_seeger_one_sided: "Liao, Theorem 2.3, one side",
    classic.langford_seeger: "Liao, Theorem 2.3",
    classic.mcallester: "Liao, Theorem 2.5",
    classic.mcallester_fast: "Liao, Theorem 2.6",
    classic.catoni: "Catoni, with a grid of C that shares delta",
}
_FIXED_MODEL_BOUNDS = (classic.chernoff, classic.hoeffding)
_SELECTION_NOTE = """
Taking the smallest after the fact is free only where one bound implies the others, as maurer does
the five below it. To choose between maurer and catoni, decide in advance or halve delta."""


def bounds(
    risk: Annotated[str, typer.Option(metavar="R", help="The empirical risk, as 0.05 or 5%.")],
    kl: Annotated[float, typer.Option(help="KL(Q||P) in nats.")],
    m: Annotated[float, typer.Option(metavar="N", help="The number of examples.")],
    delta: Delta = 0.05,
    as_json: Json = False,
) -> None:
    """Show the classic PAC-Bayes bounds on one risk side by side."""
    empirical, kl = parse_number(risk, "--risk"), validate_real(kl, "--kl")
    m = validate_integer(m, "--m", least=2)
    rows = [
        (f.__name__, f(empirical, kl, m, delta), source) for f, source in _PAC_BAYES_BOUNDS.items()
    ]
    if kl == 0:
        source = "Liao, Lemma 1.4; only for a model fixed in advance"
        rows += [(f.__name__, f(empirical, m, delta), source) for f in _FIXED_MODEL_BOUNDS]
    if as_json:
        upper = {name: value for name, value, _ in rows}
        print_json({"risk": empirical, "kl": kl, "m": m, "delta": delta, "bounds": upper})
        return
    print(f"With {format_confidence(delta)} confidence for each line, the true risk is at most:\n")
    for name, value, source in rows:
        print(f"  {name:<27}{format_upper(value, 4):<13}{source}")
    print(_SELECTION_NOTE)
