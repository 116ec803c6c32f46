"""Monitoring a deployed model on labelled batches."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from riskcert.api.certifying import certify
from riskcert.certificate.schema.monitor import MonitorFile, read_monitor_file
from riskcert.certificate.schema.reading import MAX_BYTES
from riskcert.certificate.statement import Statement
from riskcert.error_types import decode_space
from riskcert.error_types.labels import normalize_label, validate_labels
from riskcert.errors import InputError, format_value, format_values
from riskcert.evidence.spec import CertificateSpec
from riskcert.gate import monitoring
from riskcert.gate.requirement import Requirement, parse_requirements
from riskcert.numerics.checks import validate_certificate_delta
from riskcert.output import PathLike, write_atomically

_DEFAULT_DELTA = 0.05
_LOCK_TIMEOUT_SECONDS = 120


class Monitor:
    """Alarms when a requirement stops holding.

    If every batch is drawn from data that meet every requirement, the probability of ever
    alarming is at most delta, however many batches are added.

    Args:
        requirements: Such as `"recall[malignant] >= 0.9"`. An existing state file has its own.
        labels: Every class that can occur. `*` needs them.
        delta: The probability of ever raising a false alarm. The default is 0.05.
        costs: The costs that `risk` refers to.
        types: `Bands` for regression, `Types` for structured outputs, or a grouping of cells.
        groups: Every group that can occur. `@*` needs them.
        state_file: A JSON file that keeps the history. The first batch creates it, and several
            processes may add to it at once.
    """

    def __init__(
        self,
        requirements: str | Iterable[str] | None = None,
        labels: Iterable[Any] | None = None,
        delta: float | None = None,
        *,
        costs: Any = None,
        types: Any = None,
        groups: Iterable[Any] | None = None,
        state_file: PathLike | None = None,
    ) -> None:
        self._requirements = None if requirements is None else parse_requirements(requirements)
        self._labels = None if labels is None else validate_labels(labels)
        self._delta = None if delta is None else validate_certificate_delta(delta)
        self._groups = None if groups is None else validate_labels(groups)
        self._costs, self._types = costs, types
        self._path = None if state_file is None else Path(state_file).resolve()
        self._batch_ids: set[str] = set()
        self.state: MonitorFile | None = None
        """What the state file holds, or None before the first batch."""
        self._reload_state()
        if self.state is None and requirements is None:
            raise InputError(
                "A new monitor needs requirements, such as 'error <= 0.1' (--require). "
                + f"{state_file} does not exist." * (state_file is not None)
            )

    @property
    def has_alarm(self) -> bool:
        """Whether any requirement has alarmed. An alarm stays raised."""
        return self.state is not None and any(own.alarm_batch for own in self.state.detectors)

    def add_batch(
        self,
        y_true: Any,
        y_pred: Any = None,
        *,
        groups: Any = None,
        units: Any = None,
        batch_id: str | None = None,
    ) -> bool:
        """Record new labelled examples, and return `has_alarm`.

        The arguments are those of `certify`. A `batch_id` that was already recorded is refused.
        """
        labels, types, costs = self._labels, self._types, self._costs
        if self.state is not None:
            fixed_labels, terms = monitoring.get_fixed_labels(self.state), self.state.terms
            labels = labels or (fixed_labels and tuple(fixed_labels)) or None
            if costs is None and terms.costs:
                costs = CertificateSpec.decode(terms, decode_space(terms.outcomes)).costs
        batch = certify(y_true, y_pred, labels, types, costs, groups=groups, units=units)
        return self.add_certificate(batch, batch_id=batch_id)

    def add_certificate(
        self,
        certificate: Statement,
        *,
        batch_id: str | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> bool:
        """Record a batch from its held-out certificate, such as that of `certify_mean`.

        Only the certificate's evidence is used. A new state file stores the command's `options`.
        """
        if not isinstance(certificate, Statement):
            raise InputError(f"certificate must be a certificate, not {format_value(certificate)}.")
        with self._lock_state():
            self._reload_state()
            state = self.state or monitoring.create_state(
                self._requirements or [],
                certificate,
                self._delta or _DEFAULT_DELTA,
                self._groups,
                options or {},
            )
            batch_id = f"#{len(state.batches) + 1}" if batch_id is None else str(batch_id)
            if batch_id in self._batch_ids:
                raise InputError(
                    f"The batch {format_value(batch_id)} was already recorded. If these are new "
                    "examples, give them another ID with --batch-id or batch_id=."
                )
            monitoring.record_batch(state, certificate, batch_id)
            self._write_state(state)
            self.state = state
            self._batch_ids.add(batch_id)
        return self.has_alarm

    def to_dict(self) -> dict[str, Any]:
        """The status after the latest batch, as `--json` prints it."""
        from riskcert.report.monitor import build_status

        return build_status(self._get_started_state())

    def to_html(self) -> str:
        """The history and the alarms, as one self-contained page."""
        from riskcert.report.monitor import render_page

        return render_page(self._get_started_state())

    def __str__(self) -> str:
        from riskcert.report.monitor import format_status

        return "No batch has been recorded." if self.state is None else format_status(self.state)

    def _get_started_state(self) -> MonitorFile:
        if self.state is None:
            raise InputError("No batch has been recorded. Call add_batch first.")
        return self.state

    @contextmanager
    def _lock_state(self) -> Iterator[None]:
        if self._path is None:
            yield
            return
        from filelock import FileLock, Timeout

        if not self._path.parent.is_dir():
            raise InputError(f"Cannot write {self._path}. Name a file in a directory that exists.")
        try:
            lock = FileLock(f"{self._path}.lock").acquire(_LOCK_TIMEOUT_SECONDS)
        except Timeout as error:
            raise InputError(
                f"Another run has locked {self._path} for {_LOCK_TIMEOUT_SECONDS} seconds. The "
                "batch was not recorded: add it again."
            ) from error
        except OSError as error:
            raise InputError(f"Cannot lock {self._path}: {error.strerror}.") from error
        with lock:
            yield

    def _reload_state(self) -> None:
        """Another process may have added batches since the file was last read."""
        if self._path is None or (self.state is None and not self._path.exists()):
            return
        state = read_monitor_file(self._path)
        given = {
            "requirements": self._requirements and set(self._requirements),
            "delta": self._delta,
            "groups": self._groups and set(map(normalize_label, self._groups)),
        }
        fixed = {
            "requirements": set(map(Requirement.parse, state.requirements)),
            "delta": state.delta,
            "groups": set(map(normalize_label, state.groups)),
        }
        if changed := [name for name, value in given.items() if value not in (None, fixed[name])]:
            raise InputError(
                f"The {changed[0]} cannot change once a monitor is created. {self._path} monitors "
                f"{format_values(state.requirements)} at delta {state.delta}. Give the same, or "
                "name a new state file."
            )
        self.state, self._batch_ids = state, {batch.id for batch in state.batches}

    def _write_state(self, state: MonitorFile) -> None:
        if self._path is None:
            return
        content = msgspec.json.encode(state) + b"\n"
        if len(content) > MAX_BYTES:
            raise InputError(f"{self._path} would exceed {MAX_BYTES >> 20} MiB. Start a new one.")
        write_atomically(self._path, content)
