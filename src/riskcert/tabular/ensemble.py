"""The held-out method's model: a weighted sum of components, a decision rule, and their file."""

import hashlib
import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray
from scipy import special

from riskcert.certificate.schema import decode_versioned
from riskcert.error_types.labels import Label
from riskcert.errors import InputError
from riskcert.numerics.arrays import Floats, Integers
from riskcert.output import PathLike
from riskcert.tabular.components import COMPONENT_TYPES, Component

FORMAT = "riskcert ensemble"
VERSION = 1
PREPROCESSING_HASH = "prior/preprocessing_sha256"

_BATCH_ROWS = 4_096


class ClassRule(msgspec.Struct, frozen=True, forbid_unknown_fields=True, tag="classes"):
    """Predicts the label of least expected cost under the softmax of the scores.

    `costs` has a row for each score and a column for each label. Without it, each score belongs to
    a label, and the highest wins.
    """

    labels: tuple[Label, ...]
    costs: list[list[float]] | None = None

    def select_indices(self, scores: Floats) -> Integers:
        if self.costs is None:
            return scores.argmax(axis=1)  # type: ignore[no-any-return]
        expected_costs = special.softmax(scores, axis=1) @ np.array(self.costs)
        return expected_costs.argmin(axis=1)  # type: ignore[no-any-return]

    def decode_scores(self, scores: Floats) -> NDArray[Any]:
        return np.array(self.labels, dtype=object)[self.select_indices(scores)]


class ValueRule(msgspec.Struct, frozen=True, forbid_unknown_fields=True, tag="value"):
    """Predicts v = centre + spread * score or, with `log_scale`, log_scale * sinh(v).

    That is the inverse of a logarithm that is linear below `log_scale`.
    """

    centre: float
    spread: float
    log_scale: float | None = None

    def decode_scores(self, scores: Floats) -> Floats:
        with np.errstate(over="ignore"):
            values = self.centre + self.spread * scores[:, 0]
            values = values if self.log_scale is None else self.log_scale * np.sinh(values)
        return np.nan_to_num(values)


DecisionRule = ClassRule | ValueRule


class _Header(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    format: Literal["riskcert ensemble"]
    version: int
    components: list[str]
    rule: DecisionRule


@dataclass(frozen=True, eq=False)
class Ensemble:
    """A deterministic model of encoded rows."""

    components: tuple[Component, ...]
    weights: Floats
    bias: Floats
    rule: DecisionRule

    def predict(self, inputs: Floats, seed: int | None = None) -> NDArray[Any]:
        """One prediction per row. `seed` is for the interface of randomised predictors."""
        batches = np.split(inputs, range(_BATCH_ROWS, len(inputs), _BATCH_ROWS))
        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
            return np.concatenate(list(pool.map(self._predict_batch, batches)))

    def _predict_batch(self, inputs: Floats) -> NDArray[Any]:
        scores = np.tile(self.bias, (len(inputs), 1))
        for weight, component in zip(self.weights, self.components, strict=True):
            scores += weight * component.compute_scores(inputs)
        return self.rule.decode_scores(scores)

    def describe_components(self) -> str:
        kinds = list(dict.fromkeys(component.kind for component in self.components))
        kinds = [f"a {kind}" if kind.endswith("model") else kind for kind in kinds]
        if len(kinds) < 2:
            return kinds[0] if kinds else "a constant"
        return f"a blend of {', '.join(kinds[:-1])} and {kinds[-1]}"

    def serialize(self, preprocessing: bytes) -> bytes:
        """A safetensors file. It holds the preprocessing's SHA-256, so one hash covers both."""
        import safetensors.numpy

        digest = np.frombuffer(hashlib.sha256(preprocessing).digest(), np.uint8)
        tensors = {"weights": self.weights, "bias": self.bias, PREPROCESSING_HASH: digest}
        for index, component in enumerate(self.components):
            for field in fields(component):
                tensors[f"{index}/{field.name}"] = getattr(component, field.name)
        kinds = [component.kind for component in self.components]
        header = msgspec.json.encode(_Header("riskcert ensemble", VERSION, kinds, self.rule))
        contiguous = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
        return safetensors.numpy.save(contiguous, {"riskcert": header.decode()})

    @classmethod
    def deserialize(
        cls, tensors: dict[str, NDArray[Any]], metadata: dict[str, Any], width: int, path: PathLike
    ) -> "Ensemble":
        """The model in the file at `path`, which must accept `width` inputs."""
        try:
            header = decode_versioned(json.dumps(metadata), _Header, VERSION, path)
            types = [COMPONENT_TYPES[kind] for kind in header.components]
            components = tuple(
                each(*(tensors[f"{index}/{field.name}"] for field in fields(each)))
                for index, each in enumerate(types)
            )
            model = cls(components, tensors["weights"], tensors["bias"], header.rule)
            model.predict(np.zeros((1, width)))
        except InputError:
            raise
        except (ValueError, LookupError, TypeError) as error:
            raise _build_damage_error(path, error) from error
        return model


def read_tensors(content: bytes, path: PathLike) -> tuple[dict[str, NDArray[Any]], dict[str, Any]]:
    """The arrays and riskcert's metadata in a safetensors file."""
    import safetensors.numpy

    try:
        tensors = safetensors.numpy.load(content)
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        return tensors, dict(json.loads(header["__metadata__"]["riskcert"]))
    except (safetensors.SafetensorError, ValueError, LookupError, TypeError) as error:
        raise _build_damage_error(path, error) from error


def _build_damage_error(path: PathLike, error: Exception) -> InputError:
    return InputError(f"{path} is damaged: {error!r}. Restore it, or train again.")
