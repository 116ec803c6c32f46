"""From a table to a certified model in a directory, and back. It needs the `tables` extra."""

from riskcert.tabular.directory import Model, load
from riskcert.tabular.files import predict_file, train_file
from riskcert.tabular.recounting import count_certifying_units, recount, recount_tally

__all__ = [
    "Model",
    "count_certifying_units",
    "load",
    "predict_file",
    "recount",
    "recount_tally",
    "train_file",
]
