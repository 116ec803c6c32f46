"""The certificate classes that users hold, and building, saving and loading them."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, cast

from riskcert.certificate.allocation import add_companions
from riskcert.certificate.file import encode_statement, load_statement, serialize_file
from riskcert.certificate.results import build_results
from riskcert.certificate.schema import Provenance, Source
from riskcert.certificate.statement import Statement
from riskcert.error_types import Bands
from riskcert.error_types.labels import Label
from riskcert.evidence.registry import apply_sampling_design, get_analyzer_type
from riskcert.evidence.spec import CertificateSpec
from riskcert.numerics.arrays import Floats
from riskcert.numerics.interval import Interval
from riskcert.output import PathLike, write_atomically


class Certificate(Statement):
    """One statement: with probability 1 - delta, every interval that it ever gives is right.

    `get_interval` answers any metric by name. A subclass for each kind of outcome adds a method
    for each of its metrics.
    """

    _types_by_kind: ClassVar[dict[str, type["Certificate"]]] = {}

    def __init_subclass__(cls, kind: str | None = None) -> None:
        if kind is not None:
            Certificate._types_by_kind[kind] = cls

    @cached_property
    def counts(self) -> Floats:
        """The count of each outcome: for classes, true in rows and predicted in columns."""
        counts: Floats = self.analyzer.counts.to_dense()
        counts.flags.writeable = False
        return counts

    @property
    def types(self) -> tuple[Label, ...]:
        """The names that `rate` accepts."""
        return self.spec.space.names

    def rate(self, error_type: Label) -> Interval:
        """The probability of one named error type."""
        return self.get_interval("rate", error_type)

    def risk(self, costs: Any = None) -> Interval:
        """The mean cost per example, for any costs, as often as you like.

        Costs that were declared are tighter. Ask for those by name, or with no argument.
        """
        return self.get_interval("risk", costs)

    def error(self) -> Interval:
        """The probability of a wrong prediction."""
        return self.get_interval("error")

    def to_dict(self, later_costs: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Every stated number, unrounded, as `--json` prints it, with any further costs by name."""
        return build_results(self, later_costs)

    def save(self, path: PathLike) -> None:
        """Write the certificate as JSON, atomically."""
        write_atomically(path, encode_certificate(self))

    def plot(self) -> Any:
        """The report's charts, as one Matplotlib figure."""
        from riskcert.report.plots import build_figure

        return build_figure(self)

    def to_html(self) -> str:
        """The report, as one self-contained page."""
        from riskcert.report.html import page

        return page(self)

    def _repr_html_(self) -> str:
        from riskcert.report.html import render_fragment

        return render_fragment(self)

    def __str__(self) -> str:
        from riskcert.report.terminal import format_report

        return format_report(self)


class ConfusionCertificate(Certificate, kind="classes"):
    """Bounds on a confusion matrix and its metrics. Rows are true and columns are predicted."""

    def accuracy(self) -> Interval:
        """The probability of a right prediction."""
        return self.get_interval("accuracy")

    def cell(self, true: Label, predicted: Label) -> Interval:
        """The probability that an example is of class `true` and is predicted as `predicted`."""
        return self.get_interval("cell", true, predicted)

    def recall(self, label: Label) -> Interval:
        """The share of a class's examples that are predicted as that class: its sensitivity."""
        return self.get_interval("recall", label)

    def precision(self, label: Label) -> Interval:
        """The share of a class's predictions that are right: its positive predictive value."""
        return self.get_interval("precision", label)

    def specificity(self, label: Label) -> Interval:
        """The share of the other classes' examples that are not predicted as this class."""
        return self.get_interval("specificity", label)

    def f1(self, label: Label) -> Interval:
        """The harmonic mean of a class's recall and precision."""
        return self.get_interval("f1", label)

    def macro_f1(self) -> Interval:
        """The mean of the classes' F1."""
        return self.get_interval("macro_f1")

    def balanced_accuracy(self) -> Interval:
        """The mean of the classes' recalls."""
        return self.get_interval("balanced_accuracy")

    def kappa(self) -> Interval:
        """Cohen's kappa."""
        return self.get_interval("kappa")

    def mcc(self) -> Interval:
        """Matthews' correlation coefficient."""
        return self.get_interval("mcc")


class BandCertificate(Certificate, kind="bands"):
    """Bounds on the probability of each band of error, and on what follows from them."""

    @property
    def bands(self) -> Bands:
        return cast(Bands, self.spec.space)

    def exceedance(self, threshold: float) -> Interval:
        """The probability of an error above `threshold`, which must be one of the band edges."""
        return self.get_interval("exceedance", threshold)

    def quantile(self, level: float) -> Interval:
        """The band edges between which a quantile of the error lies. An end may be infinite."""
        return self.get_interval("quantile", level)

    def mean_error(self, cap: float) -> Interval:
        """The mean error, with any error larger in size than `cap` counted as `cap`."""
        return self.get_interval("mean_error", cap)


def build_certificate(
    spec: CertificateSpec,
    statistics: Any,
    source: Source,
    provenance: Provenance | None = None,
    groups: Mapping[str, Any] | None = None,
) -> Certificate:
    """Certify `statistics`, such as counts by outcome. `groups` holds each group's own."""
    spec, source = add_companions(spec), apply_sampling_design(spec, source)
    build_evidence, group_spec = get_analyzer_type(source).build_evidence, spec.restrict_to_group()
    return _get_certificate_type(source, spec.space.kind).from_evidence(
        spec,
        build_evidence(spec, source, statistics),
        provenance or Provenance(),
        {name: build_evidence(group_spec, source, own) for name, own in (groups or {}).items()},
    )


def encode_certificate(certificate: Certificate) -> bytes:
    """The content of the certificate's file."""
    return serialize_file(encode_statement(certificate))


def load(path: PathLike) -> Certificate:
    """Open a certificate file or a model directory, and compute every number from its evidence.

    `riskcert.verify` checks the numbers that the file states.
    """
    return load_statement(path, _get_certificate_type)


def _get_certificate_type(source: Source, outcome_kind: str) -> type[Certificate]:
    return Certificate._types_by_kind.get(source.kind or outcome_kind, Certificate)
