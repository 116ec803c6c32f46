"""Checking a model file against its certificate, with NumPy and Arb only.

Standardized by the prior, each coordinate has prior N(0, 1) and posterior
N(shift, exp(log_scale)^2). docs/training.md specifies the file.
"""

import hashlib
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from flint import arb

from riskcert.audit.base import Step, require
from riskcert.audit.exact import Floats, round_ball_up, sum_balls
from riskcert.certificate import schema
from riskcert.errors import InputError
from riskcert.output import PathLike

Tensors = dict[str, Floats]

_WEIGHTS_NAME, _PREPROCESSING_NAME = "model.safetensors", "preprocessing.json"
_PREPROCESSING_HASH = "prior/preprocessing_sha256"
_POSTERIOR_PREFIXES = "shift/", "log_scale/", "draw/", "axes/"
_DTYPES = {"F32": "<f4", "F64": "<f8", "U8": "u1"}
_MAX_GRID_STEP = 28
_CENTER_DELTA_FRACTION = 7 / 8
_TERM_ERROR = 2.0**-46  # 64 units in the last place: a few products, and one exp, take under 10
_MAX_SURPRISAL = 30  # nats; an honest draw fails the tail test with probability under exp(-30)
_PARSE_ERRORS = ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError


def check_model(file: schema.CertificateFile, model: PathLike) -> Iterator[Step]:
    """Check the model's fingerprints, and recompute the divergence that `file` states."""
    path = Path(model, _WEIGHTS_NAME) if Path(model).is_dir() else Path(model)
    if file.provenance.model_sha256 is None:
        raise InputError("This certificate records no trained model, so there is none to check.")
    content = _read_bytes(path)
    is_match = hashlib.sha256(content).hexdigest() == file.provenance.model_sha256
    require(is_match, f"{path} does not match provenance.model_sha256.")
    try:
        tensors, metadata = _parse_safetensors(content)
        steps = list(_check_source(file, tensors, metadata, model))
    except _PARSE_ERRORS as error:
        raise InputError(
            f"{path} is not a model file that this version of riskcert reads."
        ) from error
    if Path(model).is_dir() and (recorded := tensors.get(_PREPROCESSING_HASH)) is not None:
        digest = hashlib.sha256(_read_bytes(Path(model, _PREPROCESSING_NAME))).digest()
        failure = f"{_PREPROCESSING_NAME} does not belong with {path}."
        require(list(digest) == recorded.tolist(), failure)
    yield f"{model} has the fingerprint that the certificate records.", []
    yield from steps


def _check_source(
    file: schema.CertificateFile, tensors: Tensors, metadata: Any, model: PathLike
) -> Iterator[Step]:
    source, wrong_kind = file.source, "The model is not of the kind that source says."
    shifts, draws = (_select_prefixed(tensors, prefix) for prefix in ("shift/", "draw/"))
    if not isinstance(source, schema.SingleDraw | schema.FromPosterior):
        require(not draws and (not shifts or metadata.get("prior_mean")), wrong_kind)
        return
    if metadata["format"] not in (1, 2):
        raise ValueError("unknown format")
    is_draw = isinstance(source, schema.SingleDraw)
    expected_draws = set(shifts) if is_draw else set()
    require(shifts and set(draws) == expected_draws and not metadata.get("prior_mean"), wrong_kind)

    field = "log_ratio" if is_draw else "kl"
    layers = {name.rpartition(".")[0] for name in shifts}
    divergence = sum_balls(_compute_divergence(tensors, name) for name in shifts)
    stated, required = (
        getattr(source, field),
        round_ball_up(divergence + _compute_penalty(metadata, layers)),
    )
    failure = f"source.{field} is {stated!r}, but {model} gives {required!r}."
    yield f"The weights in {model} support source.{field}.", [failure] * (stated < required)
    if is_draw:
        yield from _check_noise(file, tensors, metadata)


def _check_noise(file: schema.CertificateFile, tensors: Tensors, metadata: Any) -> Iterator[Step]:
    """Without this, a lower `log_scale` or a chosen draw would give any log ratio at all."""
    key, failures, squared_norm, size = metadata.get("noise"), [], 0.0, 0
    for name, draw in _select_prefixed(tensors, "draw/").items():
        shift, scale = tensors[f"shift/{name}"], np.exp(tensors[f"log_scale/{name}"])
        noise = (draw - shift) / scale
        squared_norm, size = squared_norm + float(np.sum(noise**2)), size + noise.size
        if key is not None:
            expected = _generate_noise(f"{key['seed']}/{key['index']}/{name}", noise.size)
            tolerance = 1e-9 + 2.0**-50 * abs(draw) / scale
            if not (abs(noise - expected.reshape(noise.shape)) <= tolerance).all():
                failures.append(f"draw/{name} is not shift + exp(log_scale) * the seed's noise.")
    # Laurent and Massart's chi-squared tail bound.
    if not squared_norm <= size + 2 * math.sqrt(size * _MAX_SURPRISAL) + 2 * _MAX_SURPRISAL:
        failures.append("The draw is too far from the posterior's mean to have come from it.")
    if key is None:
        yield "The draw is typical of the posterior. The model file records no seed.", failures
        return
    if not 0 <= key["index"] < key["count"] <= file.terms.candidates:
        failures.append(
            f"The model is draw {key['index']} of {key['count']}, but terms.candidates is "
            f"{file.terms.candidates}."
        )
    yield "The model file's seed gives the draw's noise, and every draw is paid for.", failures


def _generate_noise(message: str, size: int) -> Floats:
    """Box-Muller on the top 52 bits of pairs of little-endian words from SHAKE-128."""
    words = np.frombuffer(hashlib.shake_128(message.encode()).digest(16 * size), "<u8")
    radial, angular = ((words.reshape(size, 2) // 4096).T * 2.0 + 1) / 2.0**53
    noise: Floats = np.sqrt(-2 * np.log(radial)) * np.cos(math.tau * angular)
    return noise


def _compute_divergence(tensors: Tensors, name: str) -> arb:
    """One tensor's KL(Q||P) or, if it has a draw, ln dQ/dP there."""
    shift, draw = tensors[f"shift/{name}"], tensors.get(f"draw/{name}")
    log_scale = np.broadcast_to(tensors[f"log_scale/{name}"], shift.shape)
    if draw is None:
        terms = shift**2, np.expm1(2 * log_scale), -2 * log_scale
    else:
        require(draw.shape == shift.shape, f"draw/{name} has the wrong shape.")
        terms = draw**2, -(((draw - shift) / np.exp(log_scale)) ** 2), -2 * log_scale
    divergence = sum_balls(map(_sum_terms, terms)) / 2
    if (axes := tensors.get(f"axes/{name}")) is None:
        return divergence
    # The weights are Z A^T, and the eigenvalues of A^T A are within `error` of 1.
    dimension = shift.shape[-1]
    require(axes.shape == (dimension, dimension), f"axes/{name} has the wrong shape.")
    error = arb(float(np.linalg.norm(axes.T @ axes - np.eye(dimension)))) * 1.5
    error += arb(dimension) ** 2 * 2.0**-51
    require(error < 0.5, f"axes/{name} is not orthogonal.")
    squared_norm = _sum_terms(shift**2 + np.exp(2 * log_scale) if draw is None else draw**2)
    return divergence + (error * squared_norm - shift.size * (1 - error).log()) / 2


def _sum_terms(terms: Floats) -> arb:
    return arb(math.fsum(np.ravel(terms)), _TERM_ERROR * float(np.sum(abs(terms))))


def _compute_penalty(metadata: Any, layers: set[str]) -> arb:
    """The prior's scales lie on a grid. Its centre has most of delta, and the rest share evenly."""
    steps = metadata["grid_steps"]
    if steps is None:
        return arb(0)
    grid = range(-_MAX_GRID_STEP, _MAX_GRID_STEP + 1)
    is_on_grid = steps.keys() == layers and all(step in grid for step in steps.values())
    require(is_on_grid, "The model's prior scales are not on their grid.")
    is_shared = metadata.get("shared_grid_step")
    require(not is_shared or len(set(steps.values())) == 1, "The shared grid steps differ.")
    if not any(steps.values()):
        return -arb(_CENTER_DELTA_FRACTION).log()
    return (
        arb(len(grid)) ** (1 if is_shared else len(layers)) / (1 - _CENTER_DELTA_FRACTION)
    ).log()


def _select_prefixed(tensors: Tensors, prefix: str) -> Tensors:
    return {key.removeprefix(prefix): t for key, t in tensors.items() if key.startswith(prefix)}


def _read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def _parse_safetensors(content: bytes) -> tuple[Tensors, Any]:
    """The file is the length of a JSON header, the header, and then raw arrays."""
    start = 8 + int.from_bytes(content[:8], "little")
    header, body = json.loads(content[8:start]), memoryview(content)[start:]
    metadata = json.loads(header.pop("__metadata__")["riskcert"])
    tensors = {
        name: np.frombuffer(body[slice(*entry["data_offsets"])], _DTYPES[entry["dtype"]])
        .reshape(entry["shape"])
        .astype(np.float64)
        for name, entry in header.items()
        if name.startswith((*_POSTERIOR_PREFIXES, _PREPROCESSING_HASH))
    }
    return tensors, metadata
