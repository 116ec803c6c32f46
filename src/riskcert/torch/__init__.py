"""Train a PyTorch model and certify it on the same data. The only package that imports torch."""

from importlib.util import find_spec

if not (find_spec("torch") and find_spec("safetensors")):
    raise ModuleNotFoundError(
        "riskcert.torch needs PyTorch and safetensors. In a clone of riskcert, run: "
        "pip install '.[train]'",
        name="torch",
    )

from riskcert.torch.calibration import calibrate_prior_scale, set_principal_axes
from riskcert.torch.certifying import certify
from riskcert.torch.evaluation import Result
from riskcert.torch.fitting import FromPrior, fit
from riskcert.torch.loss import BoundLoss
from riskcert.torch.posterior import Posterior
from riskcert.torch.predictor import Predictor, load
from riskcert.torch.settings import Training

__all__ = [
    "BoundLoss",
    "FromPrior",
    "Posterior",
    "Predictor",
    "Result",
    "Training",
    "calibrate_prior_scale",
    "certify",
    "fit",
    "load",
    "set_principal_axes",
]
