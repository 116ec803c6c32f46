"""A Gaussian distribution over the weights of an ordinary model."""

import copy
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from riskcert.errors import InputError, format_value
from riskcert.numerics.arrays import Floats, to_numpy
from riskcert.numerics.checks import validate_real
from riskcert.numerics.rounding import round_up
from riskcert.torch import divergence, gradients
from riskcert.torch.copying import copy_model
from riskcert.torch.inputs import Inputs, compute_rms
from riskcert.torch.noise import NoiseKey, sample_training_noise
from riskcert.torch.preactivations import Gaussian, SampledPass, find_local_names, run_sampled
from riskcert.torch.random_names import select_random_names

_ZERO_TENSOR_SCALE = 0.1
_NORMS_ATTRIBUTE = "riskcert_squared_norms"
# A scale per weight doubles a layer's matrix products, so a larger layer samples its weights.
_MAX_LOCAL_SCALE_COUNT = 1 << 18


class Draw(NamedTuple):
    """A standardized value of every random tensor. A format 1 file has no `key`."""

    values: dict[str, Floats]
    key: NoiseKey | None


class Posterior(nn.Module):
    """A Gaussian over a model's weights, with a Gaussian prior centred on their current values.

    The model is copied, frozen and kept in evaluation mode; no layer is replaced. The posterior
    starts equal to the prior. It learns `shift` and `log_scale`, both in units of the prior's
    scale, so one learning rate suits every layer:

        weight = prior mean + prior scale * (shift + exp(log_scale) * noise)

    After `set_principal_axes`, the parenthesis is in rotated coordinates.

    Args:
        model: The prior's mean. It must not depend on the certifying examples.
        prior_scale: The prior's standard deviation: a number, or one for each random parameter by
            name. The default is each tensor's root mean square.
        random: Names of the parameters or submodules that are random, with `*` as a wildcard. The
            default is all that require gradients. The rest stay fixed and cost no KL.
        scale_per: Whether the posterior learns one scale per `"layer"` (tensor) or per `"weight"`.
        learn_prior_scale: Also learn a factor on each layer's prior scale. The factors lie on a
            fixed grid, whose union bound costs `penalty`.
        shared_grid_step: With `learn_prior_scale`, learn one factor for all layers.
    """

    base_scale: Tensor
    _grid_indices: Tensor
    _element_counts: Tensor

    def __init__(
        self,
        model: nn.Module,
        prior_scale: float | Mapping[str, float] | None = None,
        *,
        random: str | Iterable[str] | None = None,
        scale_per: Literal["layer", "weight"] = "layer",
        learn_prior_scale: bool = False,
        shared_grid_step: bool = False,
    ) -> None:
        super().__init__()
        if scale_per not in ("layer", "weight"):
            raise InputError(
                f"scale_per must be 'layer' or 'weight', not {format_value(scale_per)}."
            )
        if shared_grid_step and not learn_prior_scale:
            raise InputError(
                "shared_grid_step=True needs a learnt prior scale: pass learn_prior_scale=True to "
                "Posterior, or leave prior_scale out of Training."
            )
        self.model = copy_model(model)
        self.names = select_random_names(self.model, random)
        self.model.requires_grad_(False)
        self.scale_per = scale_per
        self.learns_prior_scale, self.shares_grid_step = learn_prior_scale, bool(shared_grid_step)
        means = [self.model.get_parameter(name) for name in self.names]
        if any(nn.parameter.is_lazy(mean) for mean in means):
            raise InputError("The model has lazy layers. Run it once on an input first.")
        self.shift = nn.ParameterList(
            torch.zeros_like(mean, dtype=torch.promote_types(mean.dtype, torch.float32))
            for mean in means
        )
        self.log_scale = nn.ParameterList(
            shift.new_zeros(shift.shape if scale_per == "weight" else ()) for shift in self.shift
        )
        self.axes = nn.Module()  # one buffer for each rotated tensor, named by its index
        scales = [
            _get_prior_scale(prior_scale, *pair) for pair in zip(self.names, means, strict=True)
        ]
        self.register_buffer("base_scale", self.shift[0].new_tensor(scales))

        layers = [name.rpartition(".")[0] for name in self.names]
        self._layer_grid_indices = {
            layer: 0 if shared_grid_step else index
            for index, layer in enumerate(dict.fromkeys(layers))
        }
        grid_indices = [self._layer_grid_indices[layer] for layer in layers]
        self.grid_position = nn.Parameter(
            self.base_scale.new_zeros(max(grid_indices) + 1), requires_grad=learn_prior_scale
        )
        element_counts = [mean.numel() for mean in means]
        for name, values in (("_grid_indices", grid_indices), ("_element_counts", element_counts)):
            self.register_buffer(name, torch.tensor(values, device=self.device), persistent=False)
        self._local_names: set[str] | None = None
        self.train()

    def train(self, mode: bool = True) -> Self:
        """The model itself stays in evaluation mode: dropout is off, and batch norm is frozen."""
        super().train(mode)
        for layer in self.model.eval().modules():
            if isinstance(layer, nn.RNNBase):  # cuDNN differentiates these only in training mode
                layer.train().dropout = 0.0
        return self

    def forward(self, inputs: Inputs) -> Tensor:
        """Differentiable outputs under sampled weights, for training.

        Examples may share noise, so these are not Monte Carlo draws for a certificate.
        """
        return self.sample_pass(inputs).outputs

    def sample_pass(self, inputs: Inputs, needs_moments: bool = False) -> SampledPass:
        """`forward`, optionally with the moments of the outputs."""
        if self._local_names is None:
            with torch.no_grad():
                gaussians = self.compute_gaussians()
            small = {
                n: g for n, g in gaussians.items() if g.scale.numel() <= _MAX_LOCAL_SCALE_COUNT
            }
            self._local_names = find_local_names(self.model, small, inputs, sample_training_noise)
        squared_norms, *shifts = gradients.compute_squared_norms(*self.shift.parameters())
        gaussians = self.compute_gaussians(shifts)
        while True:
            sampled = run_sampled(
                self.model,
                inputs,
                gaussians,
                self._local_names,
                sample_training_noise,
                needs_moments,
            )
            if not sampled.ineligible:
                if squared_norms.requires_grad and not torch.compiler.is_compiling():
                    # `kl` finds them here, so that both gradients of `shift` meet in one node.
                    vars(sampled.outputs)[_NORMS_ATTRIBUTE] = id(self), squared_norms
                return sampled
            self._local_names -= sampled.ineligible

    def compute_gaussians(self, shifts: Sequence[Tensor] = ()) -> dict[str, Gaussian]:
        """The distribution of each random tensor, in the model's units. `shifts` alias `shift`."""
        prior_scales = steps = self.base_scale
        if self.learns_prior_scale:
            # Straight-through estimator: the value of a grid point, the gradient of the position.
            zeros = self.grid_position - self.grid_position.detach()
            position = self._round_grid_position() + zeros
            prior_scales = prior_scales * 2 ** (position.gather(0, self._grid_indices) / 2)
            steps = prior_scales * self._compute_shift_factors()
        log_scales: list[Tensor] = list(self.log_scale.parameters())
        if self.scale_per == "layer":
            scales = list((torch.stack(log_scales) + prior_scales.log()).exp().unbind())
        else:
            pairs = zip(log_scales, prior_scales.log().unbind(), strict=True)
            scales = [(log_scale + offset).exp_() for log_scale, offset in pairs]
        priors, axes = dict(self.model.named_parameters()), self.get_axes()
        tensors = zip(
            self.names, shifts or self.shift.parameters(), steps.unbind(), scales, strict=True
        )
        return {
            name: Gaussian(
                priors[name], shift, step, scale, axes[name].to(shift) if name in axes else None
            )
            for name, shift, step, scale in tensors
        }

    def kl(self, outputs: Tensor | None = None) -> Tensor:
        """KL(posterior || prior) as a differentiable float64 scalar, for training.

        Given the `outputs` of this step's `forward`, the backward pass is faster.
        """
        owner, norms = getattr(outputs, _NORMS_ATTRIBUTE, (None, None))
        if norms is None or owner != id(self):
            norms = gradients.compute_squared_norms(*self.shift.parameters())[0]
        squared_norms: Tensor = norms.double()
        if self.learns_prior_scale:
            squared_norms = squared_norms * self._compute_shift_factors().square()
        if self.scale_per == "weight":
            scale_term = gradients.compute_scale_divergence(*self.log_scale.parameters())
            return squared_norms.sum() / 2 + scale_term.clamp(min=0)
        doubled = 2 * torch.stack(list(self.log_scale.parameters())).double()
        return (squared_norms + self._element_counts * (doubled.expm1() - doubled)).sum() / 2

    @property
    def device(self) -> torch.device:
        return self.base_scale.device

    @property
    def grid_steps(self) -> dict[str, int]:
        """Each layer's prior scale is its base scale times 2^(step / 2)."""
        steps = self._round_grid_position().long().tolist()
        return {layer: steps[index] for layer, index in self._layer_grid_indices.items()}

    @property
    def penalty(self) -> float:
        """The nats that learnt prior scales add to the KL or the log ratio."""
        if not self.learns_prior_scale:
            return 0.0
        return divergence.compute_grid_penalty(self._round_grid_position().long().tolist())

    def compute_penalized_kl(self, outputs: Tensor | None = None) -> Tensor:
        """`kl() + penalty`, without synchronizing with the device."""
        if not self.learns_prior_scale:
            return self.kl(outputs)
        center, other = (
            divergence.compute_grid_penalty([step] * len(self.grid_position)) for step in (0, 1)
        )
        return (
            self.kl(outputs)
            + center
            + (other - center) * self._round_grid_position().any().double()
        )

    def list_variables(self) -> list[Tensor]:
        """The tensors that training changes. While all are zero, the posterior is the prior."""
        return [*self.shift, *self.log_scale, self.grid_position]

    def get_axes(self) -> dict[str, Tensor]:
        """The orthogonal matrix of each rotated tensor. Its columns are the axes."""
        return {self.names[int(index)]: axes for index, axes in self.axes.named_buffers()}

    def set_axes(self, name: str, axes: Tensor) -> None:
        # BLAS rounds differently for each memory layout, and a loaded file has this one.
        axes = axes.to(self.device, torch.float64, copy=True).contiguous()
        self.axes.register_buffer(str(self.names.index(name)), axes)

    @torch.no_grad()
    def standardize_parameters(self) -> dict[str, tuple[Tensor, Tensor]]:
        """Each random tensor's (shift, log_scale), in units of the prior's scale on its grid."""
        factors = self._compute_shift_factors()
        tensors = zip(self.names, self.shift, factors, self.log_scale, strict=True)
        return {name: (shift * factor, log_scale) for name, shift, factor, log_scale in tensors}

    def compute_certified_kl(self) -> float:
        """KL plus `penalty`, rounded up: the divergence of the stochastic predictor."""
        arrays = self._get_arrays()
        moments = {n: arrays[n][0] ** 2 + np.exp(2 * arrays[n][1]) for n in self.get_axes()}
        kl = divergence.compute_kl(arrays.values())
        return round_up(math.fsum([kl, self.penalty, *self._compute_axes_corrections(moments)]))

    def compute_certified_log_ratio(self, draw: Draw) -> float:
        """ln dQ/dP at `draw`, plus `penalty`, rounded up: the divergence of that single draw."""
        tensors = ((*pair, draw.values[name]) for name, pair in self._get_arrays().items())
        terms = [divergence.compute_log_ratio(tensors), self.penalty]
        terms += self._compute_axes_corrections({n: draw.values[n] ** 2 for n in self.get_axes()})
        return round_up(math.fsum(terms))

    def sample_draw(self, key: NoiseKey) -> Draw:
        """One draw, in float64 on the CPU, so that it is the same on any device."""
        values = {
            name: np.asarray(shift + np.exp(log_scale) * key.generate_noise(name, shift.shape))
            for name, (shift, log_scale) in self._get_arrays().items()
        }
        return Draw(values, key)

    @torch.no_grad()
    def build_model(self, draw: Draw | None = None) -> nn.Module:
        """A plain copy of the model with the weights of `draw`, or else the posterior's mean."""
        model, axes = copy.deepcopy(self.model).eval(), self.get_axes()
        steps = to_numpy(self._round_grid_position()[self._grid_indices], "grid_position")
        prior_scales = to_numpy(self.base_scale, "base_scale") * 2 ** (steps / 2)
        for scale, (name, (shift, _)) in zip(prior_scales, self._get_arrays().items(), strict=True):
            weight = model.get_parameter(name)
            offset = shift if draw is None else draw.values[name]
            if name in axes:
                offset = offset @ to_numpy(axes[name], "axes").T
            weight.copy_(torch.as_tensor(to_numpy(weight, name) + scale * offset))
        return model

    def create_view(self, head: nn.Module) -> "Posterior":
        """A posterior with the same parameters that runs only `head`, a part of the model."""
        names = {id(weight): name for name, weight in head.named_parameters()}
        view = copy.copy(self)
        view._modules = {**self._modules, "model": head}
        view.names = tuple(names[id(self.model.get_parameter(name))] for name in self.names)
        view._local_names = None
        return view

    def _round_grid_position(self) -> Tensor:
        limit = divergence.MAX_GRID_STEP if self.learns_prior_scale else 0
        return self.grid_position.detach().round().clamp(-limit, limit)

    def _compute_shift_factors(self) -> Tensor:
        """A factor on each `shift` that keeps the mean continuous when the grid step changes."""
        remainder = (self.grid_position.detach() - self._round_grid_position()).clamp(-0.5, 0.5)
        return 2 ** (remainder[self._grid_indices] * self.learns_prior_scale / 2)

    def _compute_axes_corrections(self, second_moments: Mapping[str, Floats]) -> list[float]:
        return [
            divergence.compute_axes_correction(
                divergence.bound_orthogonality_error(to_numpy(axes, "axes")), second_moments[name]
            )
            for name, axes in self.get_axes().items()
        ]

    def _get_arrays(self) -> dict[str, tuple[Floats, Floats]]:
        return {
            name: (to_numpy(shift, name), to_numpy(log_scale, name))
            for name, (shift, log_scale) in self.standardize_parameters().items()
        }


def _get_prior_scale(
    prior_scale: float | Mapping[str, float] | None, name: str, mean: Tensor
) -> float:
    if prior_scale is None:
        return compute_rms(mean) or _ZERO_TENSOR_SCALE
    if isinstance(prior_scale, Mapping) and name not in prior_scale:
        raise InputError(f"prior_scale has no entry for the random parameter {format_value(name)}.")
    value = prior_scale[name] if isinstance(prior_scale, Mapping) else prior_scale
    scale = validate_real(value, "prior_scale")
    if not 1e-12 <= scale <= 1e12:
        raise InputError(f"prior_scale must be between 1e-12 and 1e12, not {format_value(value)}.")
    return scale
