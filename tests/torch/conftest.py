import sys
from pathlib import Path

import pytest
import torch

# This directory cannot be imported as a package, because its name is torch's own.
sys.path.append(str(Path(__file__).parent))


@pytest.fixture(autouse=True)
def _seeded_torch():
    torch.manual_seed(0)
