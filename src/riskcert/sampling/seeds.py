"""Independent streams of randomness from one seed."""

import secrets
import zlib
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from riskcert.errors import InputError, format_value

# A constant, so that a rerun repeats the result. A hash of the data would make the split depend
# on the certifying rows.
DEFAULT_SEED = 0


def draw_seed() -> int:
    """A seed from the operating system's entropy, of 53 bits, which every JSON reader keeps."""
    return secrets.randbits(53)


@dataclass(frozen=True)
class SeedStream:
    """A node in a tree of seeds. Branches with different names are independent."""

    entropy: int
    path: tuple[int, ...] = ()

    @classmethod
    def from_seed(cls, seed: int | None) -> "SeedStream":
        """The root for a user's seed. `None` takes fresh entropy from the operating system."""
        if seed is None:
            return cls(int(np.random.default_rng().integers(2**63)))
        if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**63:
            raise InputError(
                f"seed must be None or an integer from 0 to 2**63 - 1, not {format_value(seed)}."
            )
        return cls(int(seed))

    def branch(self, name: str, index: int = 0) -> "SeedStream":
        return SeedStream(self.entropy, (*self.path, zlib.crc32(name.encode()), index))

    def create_generator(self) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.entropy, spawn_key=self.path))
