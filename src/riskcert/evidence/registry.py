"""The closed registry of evidence kinds. The checker has its own, with the same keys."""

from typing import Any

from riskcert.certificate.schema import (
    FromPosterior,
    HeldOut,
    SingleDraw,
    Source,
    Stratified,
    comparison,
    means,
    scores,
)
from riskcert.certificate.schema.margin import TrainingMargins
from riskcert.certificate.schema.proxy import UnitsWithProxy, WithProxy
from riskcert.errors import InputError
from riskcert.evidence.abstention import AbstainingAnalyzer, AbstainingUnitAnalyzer
from riskcert.evidence.analyzer import EvidenceAnalyzer
from riskcert.evidence.averages import SoftAnalyzer, StratifiedUnitAnalyzer, UnitAnalyzer
from riskcert.evidence.held_out import HeldOutAnalyzer
from riskcert.evidence.margin import MarginAnalyzer
from riskcert.evidence.paired import PairedAnalyzer
from riskcert.evidence.posterior import PosteriorAnalyzer, SingleDrawAnalyzer
from riskcert.evidence.proxy import ProxyAnalyzer
from riskcert.evidence.scores import ScoreAnalyzer
from riskcert.evidence.spec import CertificateSpec
from riskcert.evidence.stratified import StratifiedAnalyzer
from riskcert.evidence.thresholds import CutoffAnalyzer, ThresholdAnalyzer
from riskcert.evidence.values import ValueAnalyzer

AnalyzerType = type[EvidenceAnalyzer[Any]]

ANALYZERS: dict[type, AnalyzerType] = {
    HeldOut: HeldOutAnalyzer,
    Stratified: StratifiedAnalyzer,
    SingleDraw: SingleDrawAnalyzer,
    FromPosterior: PosteriorAnalyzer,
    means.SoftPredictions: SoftAnalyzer,
    means.UnitAverages: UnitAnalyzer,
    means.StratifiedUnits: StratifiedUnitAnalyzer,
    means.HeldOutValues: ValueAnalyzer,
    means.UnitValues: ValueAnalyzer,
    TrainingMargins: MarginAnalyzer,
    comparison.PairedExamples: PairedAnalyzer,
    comparison.PairedUnits: PairedAnalyzer,
    WithProxy: ProxyAnalyzer,
    UnitsWithProxy: ProxyAnalyzer,
    scores.Scores: ScoreAnalyzer,
    scores.SelectedThreshold: ThresholdAnalyzer,
    scores.SelectedCutoff: CutoffAnalyzer,
    scores.Abstaining: AbstainingAnalyzer,
    scores.AbstainingUnits: AbstainingUnitAnalyzer,
}


def get_analyzer_type(source: Source) -> AnalyzerType:
    if type(source) not in ANALYZERS:
        raise TypeError(f"No analyzer is registered for the source {type(source).__name__}.")
    return ANALYZERS[type(source)]


def apply_sampling_design(spec: CertificateSpec, source: Source) -> Source:
    """The source that `spec.by_class` calls for. Only a held-out sample can be drawn by class."""
    if spec.by_class and type(source) is HeldOut:
        return Stratified(source.soft)
    if spec.by_class != source.is_by_class:
        raise InputError("by_class needs a held-out test set with one row per example.")
    return source
