"""Training settings. They affect how tight a certificate is, never whether it is valid."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from torch import Tensor, nn

from riskcert.errors import InputError, format_value
from riskcert.numerics.checks import validate_integer, validate_real

_PRIOR_LOOP_FIELDS = ("prior_epochs", "prior_learning_rate", "weight_decay", "augment")


@dataclass(frozen=True, kw_only=True)
class Training:
    """How `fit` trains. For a field that is `None`, `fit` derives a value from the problem's size.

    Attributes:
        prior_epochs: Passes over the prior's examples.
        epochs: Passes of the posterior over the certifying examples; 0 keeps the prior.
        batch_size: Examples per step, over all processes.
        prior_learning_rate: Adam's rate for the prior. The default falls with a layer's width.
        learning_rate: Adam's rate for the posterior, in units of the prior's scale.
        weight_decay: The prior's loss gains half of this times its squared weights. The default
            is 1 (for regression, 30) over the number of its examples.
        augment: Randomly transforms each batch of inputs. It applies only to training the prior.
        train_prior: Replaces the prior's training loop. `train_prior(model, X, y)` trains `model`
            in place on the prior's examples. `X` is their preprocessed tensors on the model's
            device, or a `Subset` of a `Dataset`. `y` is a tensor of output indices, or of rescaled
            regression targets.
        random: Which parameters are random; see `Posterior`.
        scale_per: One posterior scale per `"layer"` or per `"weight"`. The default is per weight
            if `correlated`, or for a small model with no examples for its prior.
        correlated: Make each linear layer's covariance diagonal in the principal axes of its
            inputs; see `set_principal_axes`.
        prior_scale: Fixes the prior's scale, which is otherwise learnt on a grid.
        shared_grid_step: Learn one grid step for all layers, and pay for it once.
    """

    prior_epochs: int | None = None
    epochs: int | None = None
    batch_size: int = 128
    prior_learning_rate: float | None = None
    learning_rate: float | None = None
    weight_decay: float | None = None
    augment: Callable[[Any], Any] | None = None
    train_prior: Callable[[nn.Module, Any, Tensor], object] | None = None
    random: str | Sequence[str] | None = None
    scale_per: Literal["layer", "weight"] | None = None
    correlated: bool = False
    prior_scale: float | Mapping[str, float] | None = None
    shared_grid_step: bool = False

    def __post_init__(self) -> None:
        for name, minimum in (("prior_epochs", 0), ("epochs", 0), ("batch_size", 2)):
            if (value := getattr(self, name)) is not None or name == "batch_size":
                object.__setattr__(self, name, validate_integer(value, name, minimum, 10**7))
        for name in ("prior_learning_rate", "learning_rate", "weight_decay"):
            if (value := getattr(self, name)) is not None and validate_real(value, name) < 0:
                raise InputError(f"{name} must not be negative, but it is {format_value(value)}.")
        if not (self.augment is None or callable(self.augment)):
            raise InputError("augment must be a function from a batch of inputs to another.")
        if not (self.train_prior is None or callable(self.train_prior)):
            raise InputError("train_prior must be a function of (model, X, y).")
        for name in _PRIOR_LOOP_FIELDS if self.train_prior else ():
            if getattr(self, name) is not None:
                raise InputError(f"train_prior replaces the loop that uses {name}. Pass only one.")
        if self.correlated and self.scale_per == "layer":
            raise InputError("correlated=True needs scale_per='weight', not 'layer'.")
