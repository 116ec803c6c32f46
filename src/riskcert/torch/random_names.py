"""Selecting which of a model's parameters are random."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from torch import nn

from riskcert.errors import InputError, format_value, format_values


def select_random_names(model: nn.Module, random: str | Iterable[str] | None) -> tuple[str, ...]:
    """The parameters that `random` selects. A tied weight is listed once, under its first name."""
    aliases = {
        name: weight
        for name, weight in model.named_parameters(remove_duplicate=False)
        if weight.is_floating_point()
    }
    selected = {
        id(weight) for weight in aliases.values() if random is None and weight.requires_grad
    }
    for pattern in [random] if isinstance(random, str) else random or ():
        matches = [
            id(weight)
            for name, weight in aliases.items()
            if fnmatchcase(name, str(pattern)) or fnmatchcase(name, f"{pattern}.*")
        ]
        if not matches:
            raise InputError(
                f"random= names {format_value(pattern)}, which matches no parameter. "
                f"The parameters are {format_values(aliases)}."
            )
        selected.update(matches)
    if not selected:
        raise InputError(
            "No parameter of the model is random. Unfreeze one or name one in random=; to certify "
            "a fixed model on held-out data, use riskcert.certify."
        )
    return tuple(name for name, weight in model.named_parameters() if id(weight) in selected)
