import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np


def test_two_ranks_shard_work_and_agree(tmp_path):
    script = Path(__file__).with_name("two_processes.py")
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *rendezvous]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    subprocess.run([*command, script, tmp_path], env=os.environ | loopback, check=True, timeout=240)
    first, second = (json.loads((tmp_path / f"results{rank}.json").read_text()) for rank in (0, 1))

    assert first.pop("last") != second.pop("last")
    assert first == second
    assert first["counts"] == first["recount"]
    assert sum(first["counts"]) == 301
    assert first["error"] < 0.35
    assert np.sum(first["tally"]) == first["draws"]
    assert "same data" in first["sharded"]
    assert [path.name for path in tmp_path.glob("model*")] == ["model0"]


def test_missing_extra_error_names_install_command():
    code = "import sys; sys.modules['torch'] = None; import riskcert.torch"
    actual = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=False
    )
    assert "pip install '.[train]'" in actual.stderr
