"""Arrays, frames and files to counts."""

from riskcert.tables.arrays import count_pairs, count_types, encode_labels
from riskcert.tables.costs import read_costs
from riskcert.tables.counter import Counter
from riskcert.tables.dataset import Dataset
from riskcert.tables.files import count_file
from riskcert.tables.frames import FrameDataset, count_frame
from riskcert.tables.groups import MAX_GROUPS
from riskcert.tables.paths import compute_sha256
from riskcert.tables.probabilities import count_probabilities
from riskcert.tables.selection import Selection
from riskcert.tables.table import Table, open_table
from riskcert.tables.tally import Tally
from riskcert.tables.units import select_one_row_per_unit

__all__ = [
    "MAX_GROUPS",
    "Counter",
    "Dataset",
    "FrameDataset",
    "Selection",
    "Table",
    "Tally",
    "compute_sha256",
    "count_file",
    "count_frame",
    "count_pairs",
    "count_probabilities",
    "count_types",
    "encode_labels",
    "open_table",
    "read_costs",
    "select_one_row_per_unit",
]
