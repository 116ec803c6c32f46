"""Checkpoints from which an interrupted run resumes."""

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from riskcert.errors import InputError
from riskcert.output import write_atomically
from riskcert.torch import distributed
from riskcert.torch.storage import encode_tensors, read_tensors

_MANIFEST_NAME = "run.json"
_SAVE_INTERVAL_FACTOR = 20  # saving takes at most 1/20 of the running time


@dataclass(frozen=True)
class CheckpointDirectory:
    """A directory with the run's manifest, and one file for each stage of training."""

    path: Path

    def read_seed(self) -> int | None:
        """The seed of the run that was started here, if any."""
        return None if (manifest := self._read_manifest()) is None else manifest[0]

    def register_run(self, seed: int, identity: str) -> None:
        """Record a new run, or check that this is the recorded one.

        With other data or another split, the saved prior could have seen certifying examples.
        """
        manifest = self._read_manifest()
        distributed.broadcast_integer(0)  # a barrier: every rank reads before rank 0 writes
        has_unknown_files = manifest is None and any(self.path.glob("*.safetensors"))
        if has_unknown_files or manifest not in (None, (seed, identity)):
            raise InputError(
                f"{self.path} holds a run with other data, another model, other settings or "
                "another seed. Pass an empty directory as checkpoint= to start a new run."
            )
        if manifest is None and distributed.get_rank() == 0:
            try:
                self.path.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise InputError(f"Cannot create {self.path}: {error.strerror}.") from error
            content = json.dumps({"seed": seed, "identity": identity})
            write_atomically(self.path / _MANIFEST_NAME, content.encode())

    def _read_manifest(self) -> tuple[int, str] | None:
        path = self.path / _MANIFEST_NAME
        if not path.is_file():
            return None
        try:
            manifest = json.loads(path.read_bytes())
            return int(manifest["seed"]), str(manifest["identity"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{path} is damaged. Pass an empty directory as checkpoint= to start a new run."
            ) from error


class StageCheckpoint:
    """The tensors and the optimizer state of one stage. With no `path`, nothing is saved."""

    def __init__(
        self,
        path: Path | None,
        tensors: Mapping[str, Tensor],
        optimizer: torch.optim.Optimizer | None = None,
    ) -> None:
        self._path, self._tensors, self._optimizer = path, tensors, optimizer
        self._next_save_time = 0.0

    @torch.no_grad()
    def restore(self) -> int:
        """Load the saved state, and return the number of completed epochs."""
        saved = read_tensors(self._path)[0] if self._path and self._path.exists() else {}
        epoch_count = int(saved.get("epochs", 0))
        if distributed.broadcast_integer(epoch_count) != epoch_count:
            raise InputError("Every process must be given the same checkpoint directory.")
        for name, tensor in self._tensors.items() if epoch_count else ():
            tensor.copy_(saved[f"model/{name}"])
        if epoch_count and self._optimizer:
            state = self._optimizer.state_dict()
            for key, tensor in saved.items():
                if key.startswith("optimizer/"):
                    _, index, name = key.split("/")
                    state["state"].setdefault(int(index), {})[name] = tensor
            self._optimizer.load_state_dict(state)
        return epoch_count

    def save(self, epoch_count: int, *, is_final: bool) -> None:
        start = time.monotonic()
        is_due = is_final or start >= self._next_save_time
        if self._path is None or distributed.get_rank() or not is_due:
            return
        tensors = {f"model/{name}": tensor for name, tensor in self._tensors.items()}
        for index, state in (
            self._optimizer.state_dict()["state"].items() if self._optimizer else ()
        ):
            tensors |= {f"optimizer/{index}/{name}": value for name, value in state.items()}
        tensors["epochs"] = torch.tensor(epoch_count)
        write_atomically(self._path, encode_tensors(tensors))
        self._next_save_time = start + _SAVE_INTERVAL_FACTOR * (time.monotonic() - start)
