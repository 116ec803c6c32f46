import os
import signal

import numpy as np
import pandas as pd
import pytest

from riskcert import InputError
from riskcert.tables import count_frame, count_pairs

distributed = pytest.importorskip("distributed")
dd = pytest.importorskip("dask.dataframe")


def test_counts_survive_a_killed_worker(tmp_path):
    marker = tmp_path / "killed"

    def shard(number):
        values = np.random.default_rng(number).integers(4, size=(500, 3))
        return pd.DataFrame(values, columns=["true", "pred", "site"]).astype({"site": str})

    def shard_or_die(number):
        if number == 5 and not marker.exists():
            marker.write_text(str(os.getpid()))
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
        return shard(number)

    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            local_directory=str(tmp_path),
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        workers = set(client.run(os.getpid).values())
        frame = dd.from_map(shard_or_die, range(12), meta=shard(0).iloc[:0])
        tally = count_frame(frame, "true", "pred", by="site")

    assert len(workers) == 2
    assert int(marker.read_text()) in workers
    combined = pd.concat(map(shard, range(12)))
    assert tally == count_pairs(combined["true"], combined["pred"], groups=combined["site"])
    assert tally.counts.sum() == 6000


def test_dask_refuses_a_missing_value():
    frame = dd.from_pandas(pd.DataFrame({"true": ["a", "a"], "pred": ["a", None]}), npartitions=2)
    with pytest.raises(InputError, match="'pred' has no value"):
        count_frame(frame, "true", "pred")
