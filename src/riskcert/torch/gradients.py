"""The operations that touch every weight at every step, with explicit gradients.

Autograd's compositions of them make several times as many passes over memory. Throughout, a
weight's mean is `prior + shift * step`, where `prior` is constant and `step` is a scalar.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Gradients = tuple[Tensor | None, ...]


def _dot(left: Tensor, right: Tensor) -> Tensor:
    return left.reshape(-1).dot(right.reshape(-1))


class _SampledWeight(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, prior: Tensor, shift: Tensor, step: Tensor, scale: Tensor, noise: Tensor
    ) -> Tensor:
        ctx.save_for_backward(shift, step, noise)
        ctx.is_scale_scalar = scale.ndim == 0
        return torch.addcmul(prior, shift, step).addcmul_(noise, scale)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Gradients:
        (shift, step, noise), (gradient,) = ctx.saved_tensors, gradients
        step_gradient = _dot(gradient, shift) if ctx.needs_input_grad[2] else None
        scale_gradient = _dot(gradient, noise) if ctx.is_scale_scalar else gradient * noise
        return None, gradient * step, step_gradient, scale_gradient, None


class _SampledLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *tensors: Tensor) -> Tensor:
        inputs, prior, shift, step, scale, bias, bias_scale, noise = tensors
        weight = torch.addcmul(prior, shift, step)
        norms = torch.linalg.vector_norm(inputs, dim=1, keepdim=True)
        deviations = torch.hypot(norms * scale, bias_scale)
        ctx.save_for_backward(
            inputs, weight, shift, step, scale, bias_scale, noise, norms, deviations
        )
        return functional.linear(inputs, weight, bias).addcmul_(noise, deviations)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Gradients:
        inputs, weight, shift, step, scale, bias_scale, noise, norms, deviations = ctx.saved_tensors
        (gradient,), needs_gradient = gradients, ctx.needs_input_grad
        # Twice the gradient of each example's output variance.
        by_variance = (gradient * noise).sum(1, keepdim=True) / deviations.clamp(min=1e-15)
        input_gradient = None
        if needs_gradient[0]:
            input_gradient = (gradient @ weight).addcmul_(inputs, by_variance * scale.square())
        shift_gradient = (gradient * step).T @ inputs
        return (
            input_gradient,
            None,
            shift_gradient,
            _dot(shift_gradient, shift) / step if needs_gradient[3] else None,
            _dot(by_variance, norms.square()) * scale,
            gradient.sum(0) if needs_gradient[5] else None,
            by_variance.sum() * bias_scale if needs_gradient[6] else None,
            None,
        )


class _SquaredNorms(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.save_for_backward(*tensors)
        if tensors[0].is_cpu:
            return torch.stack([_dot(tensor, tensor) for tensor in tensors]), *tensors
        return torch.stack(torch._foreach_norm(tensors)).square(), *tensors

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Gradients:
        factors, by_tensor = (2 * gradients[0]).unbind(), gradients[1:]
        # In place, which saves an allocation and a pass. Each gradient is a new tensor.
        return tuple(map(Tensor.addcmul_, by_tensor, ctx.saved_tensors, factors))


class _ScaleDivergence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *log_scales: Tensor) -> Tensor:
        excesses = torch._foreach_mul(log_scales, 2.0)
        torch._foreach_exp_(excesses)
        torch._foreach_sub_(excesses, 1.0)
        ctx.save_for_backward(*excesses)
        sums = torch.stack([tensor.sum() for tensor in (*excesses, *log_scales)]).double()
        return sums[: len(excesses)].sum() / 2 - sums[len(excesses) :].sum()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Gradients:
        excesses = ctx.saved_tensors
        return tuple(torch._foreach_mul(excesses, gradients[0].to(excesses[0].dtype)))


sample_weight: Callable[..., Tensor] = _SampledWeight.apply
"""(prior, shift, step, scale, noise) -> mean + scale * noise."""

sample_linear: Callable[..., Tensor] = _SampledLinear.apply
"""(inputs, prior, shift, step, scale, bias, bias_scale, noise) -> sampled pre-activations.

Both scales are scalars, and `bias` is the bias's mean or None.
"""

compute_squared_norms: Callable[..., tuple[Tensor, ...]] = _SquaredNorms.apply
"""(*tensors) -> a vector of their squared norms, and then aliases for the same backward node."""

compute_scale_divergence: Callable[..., Tensor] = _ScaleDivergence.apply
"""(*log_scales) -> the sum of KL(N(0, exp(log_scale)^2) || N(0, 1)) over all elements."""
