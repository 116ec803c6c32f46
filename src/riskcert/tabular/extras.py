"""Checks for the optional dependencies of table models."""

from importlib.util import find_spec
from typing import Literal

from riskcert.errors import InputError

_MODULES = {"tables": ("safetensors", "sklearn", "lightgbm"), "train": ("safetensors", "torch")}


def require_extra(extra: Literal["tables", "train"], purpose: str) -> None:
    if not all(map(find_spec, _MODULES[extra])):
        raise InputError(
            f"{purpose} needs the {extra} extra. In a clone of riskcert, run: "
            f"pip install '.[{extra}]'"
        )
