"""Run by test_processes.py under torchrun. Each rank writes its results."""

import json
import os
import sys
from pathlib import Path

import numpy as np
from torch import nn
from torch_cases import SHORT_TRAINING, build_mlp, make_blobs

from riskcert import InputError
from riskcert.torch import Posterior, certify, fit

directory, rank = Path(sys.argv[1]), int(os.environ["RANK"])
x, y = make_blobs(601)
model = nn.Sequential(nn.BatchNorm1d(3), build_mlp())
result = fit(model, (x, y), training=SHORT_TRAINING, seed=None, checkpoint=directory / "run")
result.save(directory / f"model{rank}")
rows = result.split.certifying
actual = {
    "fingerprint": result.fingerprint,
    "counts": result.certificate.counts.ravel().tolist(),
    "recount": np.bincount(2 * y[rows] + result.predict(x[rows]), minlength=4).tolist(),
    "error": result.certificate.error().upper,
}

# Both processes hold the same example, so equal noise would give equal outputs.
seen = []
layer = nn.Linear(1, 2)
layer.register_forward_hook(lambda _, args, outputs: seen.append(outputs[0].tolist()))
same = (np.ones((2, 1)), [0, 1])
certificate = certify(Posterior(layer), same, stochastic=True, slack=0.01).certificate
actual |= {
    "draws": certificate.evidence.source.draws,
    "tally": certificate.counts.tolist(),
    "last": seen[-1],
}

try:
    fit(model, (x[rank::2][:300], y[rank::2][:300]))
except InputError as error:
    actual["sharded"] = str(error)
(directory / f"results{rank}.json").write_text(json.dumps(actual))
