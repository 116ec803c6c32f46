"""Local reparameterization: sampling a layer's outputs in place of its weights, where it is exact.

If a Gaussian weight with independent rows is used once, in a linear map of one vector per example,
each output is an independent Gaussian, and fresh weights for each example cost one normal variate
per output. An embedding that is looked up once needs only the rows that an example uses.

Eligibility comes from operation tracing, never from a layer's class. The model receives a proxy
tensor that intercepts every operation on the weight. Any other use is recorded, and a use that
bypasses the interception, such as one in compiled code, reads NaN.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from riskcert.torch import gradients
from riskcert.torch.inputs import (
    Inputs,
    count_rows,
    list_tensors,
    map_tensors,
    run_model,
    take_rows,
)
from riskcert.torch.noise import NoiseSource

_METADATA_OPERATIONS = {Tensor.size, Tensor.dim, Tensor.numel, Tensor.is_floating_point} | {
    getattr(Tensor, name).__get__ for name in ("shape", "dtype", "device", "ndim", "requires_grad")
}


@dataclass(eq=False)
class Gaussian:
    """The distribution of `prior + (shift * step + scale * noise) @ axes.T`.

    `step` is a scalar, and `scale` a scalar or of the tensor's shape. No `axes` means the identity.
    """

    prior: Tensor
    shift: Tensor
    step: Tensor
    scale: Tensor
    axes: Tensor | None = None
    _mean: Tensor | None = field(default=None, init=False)

    @property
    def mean(self) -> Tensor:
        if self._mean is None:
            shift = self.shift if self.axes is None else self.shift @ self.axes.T
            self._mean = torch.addcmul(self.prior, shift, self.step)
        return self._mean

    def sample(self, sample_noise: NoiseSource) -> Tensor:
        noise = sample_noise(self.shift.shape, self.shift)
        if self.axes is not None:
            return self.mean + (self.scale * noise) @ self.axes.T
        if torch.is_grad_enabled():
            return gradients.sample_weight(self.prior, self.shift, self.step, self.scale, noise)
        return self.mean + self.scale * noise


class SampledPass(NamedTuple):
    """The result of `run_sampled`.

    Attributes:
        outputs: Invalid unless `ineligible` is empty.
        ineligible: The traced tensors that the pass used in an unsupported way.
        moments: The mean and variance of `outputs` given the earlier layers, if they were
            requested and the outputs are Gaussian.
    """

    outputs: Tensor
    ineligible: set[str]
    moments: tuple[Tensor, Tensor] | None


@dataclass(eq=False)
class _Trace:
    """The state that the proxies of one forward pass share."""

    row_count: int
    sample_noise: NoiseSource
    needs_moments: bool = False
    used: set[str] = field(default_factory=set)
    ineligible: set[str] = field(default_factory=set)
    last_outputs: Tensor | None = None
    last_moments: tuple[Tensor, Tensor] | None = None


class _WeightProxy(Tensor):
    parameter_name: str
    gaussian: Gaussian
    pass_trace: _Trace

    @classmethod
    def create(cls, name: str, gaussian: Gaussian, trace: _Trace) -> "_WeightProxy":
        shift = gaussian.shift
        proxy = shift.new_full((), torch.nan).expand(shift.shape).as_subclass(cls)
        proxy.parameter_name, proxy.gaussian, proxy.pass_trace = name, gaussian, trace
        return proxy

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        arguments = (args, kwargs or {})
        with torch._C.DisableTorchFunctionSubclass():
            if func not in _METADATA_OPERATIONS:
                proxies = [tensor for tensor in list_tensors(arguments) if isinstance(tensor, cls)]
                trace, sampler = proxies[0].pass_trace, _SAMPLERS.get(func)
                outputs = sampler(trace, *args, **arguments[1]) if sampler else None
                for proxy in proxies:
                    if outputs is None or proxy.parameter_name in trace.used:
                        trace.ineligible.add(proxy.parameter_name)
                    trace.used.add(proxy.parameter_name)
                if outputs is not None:
                    return outputs
            args, kwargs = map_tensors(_get_mean, arguments)
            return func(*args, **kwargs)


def _get_mean(value: Any) -> Any:
    return value.gaussian.mean if isinstance(value, _WeightProxy) else value


def _sample_linear(trace: _Trace, input: Tensor, weight: Tensor, bias: Any = None) -> Tensor | None:
    if isinstance(input, _WeightProxy) or weight.ndim != 2:
        return None
    if input.shape[:-1] != (trace.row_count,):
        return None
    if bias is not None and bias.shape != weight.shape[:1]:  # one draw would feed several outputs
        return None
    bias_scale = bias.gaussian.scale if isinstance(bias, _WeightProxy) else input.new_zeros(())
    gaussian = weight.gaussian if isinstance(weight, _WeightProxy) else None
    if gaussian and not trace.needs_moments and _can_fuse(input, gaussian, bias_scale):
        noise = trace.sample_noise((len(input), len(weight)), input)
        parameters = gaussian.prior, gaussian.shift, gaussian.step, gaussian.scale
        return gradients.sample_linear(input, *parameters, _get_mean(bias), bias_scale, noise)

    mean = functional.linear(input, _get_mean(weight), _get_mean(bias))
    variance = bias_scale.square()
    if gaussian:
        squares = (input if gaussian.axes is None else input @ gaussian.axes).square()
        if gaussian.scale.ndim:
            variance = variance + functional.linear(squares, gaussian.scale.square())
        else:
            variance = variance + squares.sum(-1, keepdim=True) * gaussian.scale.square()
    if torch.is_grad_enabled():  # the square root has no gradient at zero
        variance = variance + 1e-30
    trace.last_outputs = mean + variance.sqrt() * trace.sample_noise(mean.shape, mean)
    trace.last_moments = mean, variance
    return trace.last_outputs


def _can_fuse(inputs: Tensor, weight: Gaussian, bias_scale: Tensor) -> bool:
    device = inputs.device.type
    return (
        torch.is_grad_enabled()
        and not (torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device))
        and weight.axes is None
        and weight.scale.ndim == bias_scale.ndim == 0
    )


def _sample_embedding(
    trace: _Trace, input: Tensor, weight: Tensor, **options: Any
) -> Tensor | None:
    if not isinstance(weight, _WeightProxy) or input.shape[:1] != (trace.row_count,):
        return None
    gaussian, tokens = weight.gaussian, input.reshape(trace.row_count, -1)
    if options.get("max_norm") is not None or gaussian.axes is not None:
        return None
    if tokens.shape[1] ** 2 > max(weight.numel(), 1 << 10):
        return None  # sampling the whole table is faster
    mean, scale = gaussian.mean[tokens], gaussian.scale
    rows = mean + (scale[tokens] if scale.ndim else scale) * trace.sample_noise(mean.shape, mean)
    # Every occurrence of a token in an example must get the same draw.
    first_indices = (tokens[:, :, None] == tokens[:, None, :]).byte().argmax(2)
    return rows.gather(1, first_indices[..., None].expand(rows.shape)).reshape(*input.shape, -1)


_SAMPLERS: dict[Any, Callable[..., Tensor | None]] = {
    functional.linear: _sample_linear,
    functional.embedding: _sample_embedding,
}


def run_sampled(
    model: nn.Module,
    inputs: Inputs,
    gaussians: Mapping[str, Gaussian],
    local_names: set[str],
    sample_noise: NoiseSource,
    needs_moments: bool = False,
) -> SampledPass:
    """One pass with a draw per example of `local_names`, and one per batch of the other tensors."""
    weights = {
        name: gaussian.sample(sample_noise).to(gaussian.prior.dtype)
        for name, gaussian in gaussians.items()
        if name not in local_names
    }
    traced = {name: gaussians[name] for name in local_names}
    return _run_traced(model, inputs, weights, traced, sample_noise, needs_moments)


def _run_traced(
    model: nn.Module,
    inputs: Inputs,
    weights: Mapping[str, Tensor],
    traced: Mapping[str, Gaussian],
    sample_noise: NoiseSource,
    needs_moments: bool = False,
) -> SampledPass:
    trace = _Trace(count_rows(inputs), sample_noise, needs_moments)
    proxies = {name: _WeightProxy.create(name, each, trace) for name, each in traced.items()}
    outputs = run_model(model, inputs, {**weights, **proxies})
    is_gaussian = needs_moments and outputs is trace.last_outputs and not outputs._version
    return SampledPass(outputs, trace.ineligible, trace.last_moments if is_gaussian else None)


@torch.no_grad()
def find_local_names(
    model: nn.Module, gaussians: Mapping[str, Gaussian], inputs: Inputs, sample_noise: NoiseSource
) -> set[str]:
    """The names of the tensors for which local reparameterization is exact.

    Two batch sizes are traced, so that a sequence axis cannot be mistaken for the batch axis.
    """
    means = {name: each.mean.to(each.prior.dtype) for name, each in gaussians.items()}
    # A weight that is rounded to half precision is no longer Gaussian.
    names = {name for name, each in gaussians.items() if each.shift.dtype == each.prior.dtype}
    for rows in ([0], [0, count_rows(inputs) // 2, -1]):
        ineligible = names
        while ineligible:
            traced = {name: gaussians[name] for name in names}
            outputs, ineligible, _ = _run_traced(
                model, take_rows(inputs, rows), means, traced, sample_noise
            )
            names = names - ineligible if ineligible or outputs.isfinite().all() else set()
    return names
