"""The layout of a monitor's state file."""

from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from riskcert.assumptions import Assumption, format_assumption
from riskcert.certificate.schema.kinds import Source
from riskcert.certificate.schema.layout import MIN_DELTA, TermsRecord
from riskcert.certificate.schema.reading import (
    find_format,
    read_versioned,
    translate_decoding_errors,
)
from riskcert.certificate.schema.records import ExampleCount, Record
from riskcert.certificate.schema.verdict import RequirementRecord
from riskcert.output import PathLike

VERSION: Literal[1] = 1
BET_COUNT = 16

Share = Annotated[float, Meta(ge=0, le=1)]
BatchNumber = Annotated[int, Meta(ge=1)]
PerBet = Meta(min_length=BET_COUNT, max_length=BET_COUNT)


class ObservationRecord(Record, frozen=True, array_like=True):
    """One requirement in one batch, and the log e-value after it.

    `rows` are (a, d, count), oriented so that the requirement says E[a] >= limit E[d].
    """

    rows: list[tuple[Share, Share, ExampleCount]]
    estimate: float | None
    log_e_value: float


class BatchRecord(Record, frozen=True, array_like=True):
    id: str
    size: ExampleCount
    observations: list[ObservationRecord]


class DetectorRecord(Record, frozen=True):
    """One requirement's running test. Its metric lies from `low` to `high`.

    For each bet, `log_wealth` decides the alarm, and `log_peaks` is the largest log product over
    the batches from any one, `peak_starts`, to the latest. Batches are numbered from 1.
    """

    requirement: RequirementRecord
    low: float
    high: float
    limit: Annotated[float, Meta(gt=0, lt=1)]
    log_wealth: Annotated[list[float], PerBet]
    log_peaks: Annotated[list[float], PerBet]
    peak_starts: Annotated[list[BatchNumber], PerBet]
    alarm_batch: BatchNumber | None = None
    change_batch: BatchNumber | None = None


class MonitorFile(Record, frozen=True):
    """`requirements` are as they were given, and `detectors` has one for each that `*` stands for.

    `options` are the command's input options, which later batches need not repeat.
    """

    format: Literal["riskcert monitor"]
    version: Literal[1]
    delta: Annotated[float, Meta(ge=MIN_DELTA, le=0.5)]
    requirements: list[str]
    groups: tuple[str, ...]
    terms: TermsRecord
    source: Source
    options: dict[str, Any]
    assumptions: list[Assumption | str]
    detectors: Annotated[list[DetectorRecord], Meta(min_length=1)]
    batches: Annotated[list[BatchRecord], Meta(min_length=1)]


def list_required_assumptions(source: Source) -> list[Assumption]:
    """What every state with this source assumes. A batch's provenance may add more."""
    keys = ["independent-batches", "every-batch"]
    if source.observations.endswith("units"):
        keys += ["unit-averages", "units-within-batches"]
    return [Assumption(key) for key in keys]


def is_monitor_file(path: PathLike) -> bool:
    """Whether `path` is meant as a monitor's state, complete or not."""
    return find_format(path) == "monitor"


def read_monitor_file(path: PathLike) -> MonitorFile:
    """Parse a state file, or say why it cannot be one."""
    remedy = (
        " The state file comes first, and then the batch. To start a monitor, name a file that "
        "does not exist."
    )
    with translate_decoding_errors(path, "monitor state", remedy):
        file = read_versioned(Path(path), MonitorFile, VERSION)
        _validate_references(file)
    return file


def _validate_references(file: MonitorFile) -> None:
    if {len(batch.observations) for batch in file.batches} != {len(file.detectors)}:
        raise ValueError("A batch lacks one observation for each detector")
    for detector in file.detectors:
        alarm, change = detector.alarm_batch or 0, detector.change_batch or 0
        is_ordered = change <= alarm and max(alarm, *detector.peak_starts) <= len(file.batches)
        if not is_ordered or bool(alarm) != bool(change):
            raise ValueError("A detector names a batch that is not recorded")
    for assumption in file.assumptions:
        format_assumption(assumption)
