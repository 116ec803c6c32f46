"""Reading and writing safetensors files, which hold no code."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from riskcert.errors import InputError
from riskcert.output import PathLike

_METADATA_KEY = "riskcert"


def encode_tensors(tensors: Mapping[str, Tensor], metadata: Any = None) -> bytes:
    """Equal tensors and metadata always give equal bytes."""
    copies = {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    # safetensors writes several metadata keys in no fixed order, so there is only one.
    return safetensors.torch.save(copies, {_METADATA_KEY: json.dumps(metadata, sort_keys=True)})


def read_tensors(source: PathLike | bytes) -> tuple[dict[str, Tensor], Any]:
    """The tensors and metadata that `encode_tensors` wrote."""
    name = "The model file" if isinstance(source, bytes) else source
    try:
        content = source if isinstance(source, bytes) else Path(source).read_bytes()
        tensors = safetensors.torch.load(content)
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        return tensors, json.loads(header["__metadata__"][_METADATA_KEY])
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.") from error
    except (safetensors.SafetensorError, ValueError, KeyError) as error:
        raise InputError(f"{name} is damaged, or was not written by riskcert.") from error
