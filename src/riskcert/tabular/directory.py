"""The model directory: weights, preprocessing and certificate, bound together by hashes."""

import hashlib
import os
import secrets
import shutil
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec
from numpy.typing import NDArray

from riskcert.api import certificates
from riskcert.api.certificates import Certificate
from riskcert.certificate.schema import FILE_NAME, decode_versioned
from riskcert.errors import InputError
from riskcert.output import PathLike, write_atomically
from riskcert.tabular import ensemble
from riskcert.tabular.cells import Frame
from riskcert.tabular.config import Predictor
from riskcert.tabular.ensemble import PREPROCESSING_HASH, Ensemble, read_tensors
from riskcert.tabular.extras import require_extra
from riskcert.tabular.features import VERSION, Features

WEIGHTS, PREPROCESSING = "model.safetensors", "preprocessing.json"
FILES = (PREPROCESSING, WEIGHTS, FILE_NAME)

# Any one of these identifies a model directory, even if the other files are damaged.
_SIGNATURES = {
    PREPROCESSING: b'"riskcert preprocessing"',
    WEIGHTS: PREPROCESSING_HASH.encode(),
    FILE_NAME: b'"prior_fraction"',
}
_SIGNATURE_BYTES = 2**20


@dataclass(frozen=True)
class Model:
    """`predictor` takes the inputs that `features` makes of a row."""

    features: Features
    predictor: Predictor
    certificate: Certificate
    weights: bytes
    """The content of the file whose SHA-256 the certificate records."""
    notes: tuple[str, ...] = ()
    """Messages about how the training file was read."""

    def predict(self, frame: Frame, seed: int | None = None) -> NDArray[Any]:
        return self.predictor.predict(self.features(frame), seed)

    def describe_predictor(self) -> str:
        if isinstance(self.predictor, Ensemble):
            return self.predictor.describe_components()
        tensors, _ = read_tensors(self.weights, WEIGHTS)
        return "a small network" if "prior/hidden.bias" in tensors else "linear"

    def save(self, directory: PathLike) -> None:
        """Write the three files, all or none, and leave any others in the directory alone."""
        check_writable(directory)
        contents = (
            self.features.to_bytes(),
            self.weights,
            certificates.encode_certificate(self.certificate),
        )
        target = Path(directory).resolve()
        parent = target if target.exists() else target.parent
        staging = parent / f".riskcert-{secrets.token_hex(6)}"
        try:
            staging.mkdir()
            for name, content in zip(FILES, contents, strict=True):
                write_atomically(staging / name, content)
            if target.exists():
                _replace_files(staging, target)
            else:
                staging.rename(target)
        except OSError as error:
            raise InputError(f"Cannot write {directory}: {error.strerror}.") from error
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def check_writable(directory: PathLike) -> None:
    """Refuse any path but a new directory, an empty one or an earlier model's."""
    target = Path(directory).resolve()
    parent = target if os.path.exists(target) else target.parent  # noqa: PTH110 (never raises)
    if not os.path.exists(parent):  # noqa: PTH110
        raise InputError(
            f"Cannot write the directory {directory}. Make {Path(directory).parent} first."
        )
    if not (os.access(parent, os.R_OK | os.W_OK | os.X_OK) and parent.is_dir()):
        raise InputError(f"Cannot write the directory {directory}. Name one that you can create.")
    if parent == target and any(target.glob("[!.]*")) and not _is_model_directory(target):
        raise InputError(
            f"{directory} is not empty, and none of its files is recognisable as part of a "
            "riskcert model. Name a new or empty directory, or delete this one."
        )


def load(directory: PathLike) -> Model:
    """The model in a directory, if its three files belong together."""
    if not all(Path(directory, name).is_file() for name in FILES):
        raise InputError(
            f"{directory} is not a model directory, which holds {', '.join(FILES)}. Give the "
            "directory that `riskcert train` wrote."
        )
    certificate = certificates.load(Path(directory, FILE_NAME))
    features, predictor, weights = load_predictor(directory, certificate.provenance.model_sha256)
    return Model(features, predictor, certificate, weights)


def load_predictor(directory: PathLike, sha256: str | None) -> tuple[Features, Predictor, bytes]:
    """The preprocessing, the predictor and the content of its file, which must have this hash."""
    if not find_spec("safetensors"):
        require_extra("tables", "Loading a model")
    weights_path, preprocessing_path = Path(directory, WEIGHTS), Path(directory, PREPROCESSING)
    preprocessing, weights = _read_bytes(preprocessing_path), _read_bytes(weights_path)
    features = _decode_features(preprocessing, preprocessing_path)
    if hashlib.sha256(weights).hexdigest() != sha256:
        raise _build_mismatch_error(directory, WEIGHTS, FILE_NAME)
    tensors, metadata = read_tensors(weights, weights_path)
    recorded = tensors.get(PREPROCESSING_HASH)
    if recorded is None or recorded.tobytes() != hashlib.sha256(preprocessing).digest():
        raise _build_mismatch_error(directory, PREPROCESSING, WEIGHTS)
    if metadata.get("format") == ensemble.FORMAT:
        return (
            features,
            Ensemble.deserialize(tensors, metadata, features.width, weights_path),
            weights,
        )
    require_extra("train", "A model of the method 'pac-bayes'")
    from riskcert.torch.table_network import load_network

    return features, load_network(weights, tensors, features.width, preprocessing), weights


def _replace_files(staging: Path, target: Path) -> None:
    """Move the staged files in. If that fails or is interrupted, restore the old ones."""
    try:
        for name in FILES:
            with suppress(FileNotFoundError):
                (target / name).rename(staging / f"old-{name}")
            (staging / name).rename(target / name)
    except BaseException:
        for name in FILES:
            if (staging / f"old-{name}").exists():
                (staging / f"old-{name}").replace(target / name)
            elif not (staging / name).exists():
                (target / name).unlink()
        raise


def _is_model_directory(directory: Path) -> bool:
    if any((directory / name).is_dir() for name in FILES):
        return False
    return any(
        (directory / name).is_file()
        and signature in _read_bytes(directory / name, _SIGNATURE_BYTES)
        for name, signature in _SIGNATURES.items()
    )


def _decode_features(content: bytes, path: Path) -> Features:
    try:
        return decode_versioned(content, Features, VERSION, path)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}. Restore it, or train again.") from error


def _read_bytes(path: Path, max_size: int = -1) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(max_size)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def _build_mismatch_error(directory: PathLike, first: str, second: str) -> InputError:
    return InputError(
        f"In {directory}, {first} does not belong with {second}, so the certificate is not about "
        "this model. Restore the directory as it was written, or train again."
    )
