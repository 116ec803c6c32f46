"""A monitor's update, early and late in its history, beside MAPIE's."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np
from mapie.exchangeability_testing import RiskMonitoring
from timing import Row, time_side_by_side

import riskcert as rc

TRUE, PREDICTED = np.zeros(100, int), (np.arange(100) < 7).astype(int)


def build_monitor(batch_count: int) -> rc.Monitor:
    monitor, batch = rc.Monitor("error <= 0.1", [0, 1]), rc.certify(TRUE, PREDICTED, [0, 1])
    for _ in range(batch_count):
        monitor.add_certificate(batch)
    return monitor


def generate_rows() -> Iterator[Row]:
    early, late = build_monitor(10), build_monitor(10_000)
    Path("history.json").write_bytes(msgspec.json.encode(late.state))
    peer = RiskMonitoring("accuracy", threshold=0.1, warn=False)
    peer.update(np.tile(TRUE, 100), np.tile(PREDICTED, 100))
    stored = rc.Monitor(state_file=shutil.copy("history.json", "state.json"))
    times = time_side_by_side(
        *(lambda own=own: own.add_batch(TRUE, PREDICTED) for own in (early, late, stored)),
        lambda: peer.update(TRUE, PREDICTED),
    )
    job = "Monitor update after 10,000 batches of 100"
    yield Row(job, times[1], "after 10 batches", times[0])
    yield Row(job, times[1], "MAPIE after 100 batches", times[3])
    yield Row(f"{job}, with a state file", times[2], note="reads and rewrites the history")
