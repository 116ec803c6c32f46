"""The checker's closed registry of evidence kinds. A test requires the analyzers' keys."""

from riskcert.audit.base import EvidenceChecker
from riskcert.audit.kinds.abstention import AbstainingChecker, AbstainingUnitChecker
from riskcert.audit.kinds.averages import SoftChecker, StratifiedUnitChecker, UnitChecker
from riskcert.audit.kinds.held_out import HeldOutChecker
from riskcert.audit.kinds.margin import MarginChecker
from riskcert.audit.kinds.paired import PairedChecker
from riskcert.audit.kinds.posterior import PosteriorChecker, SingleDrawChecker
from riskcert.audit.kinds.proxy import ProxyChecker
from riskcert.audit.kinds.scores import ScoreChecker
from riskcert.audit.kinds.stratified import StratifiedChecker
from riskcert.audit.kinds.thresholds import CutoffChecker, ThresholdChecker
from riskcert.audit.kinds.values import ValueChecker
from riskcert.certificate import schema
from riskcert.certificate.schema import comparison, means, scores
from riskcert.certificate.schema.margin import TrainingMargins
from riskcert.certificate.schema.proxy import UnitsWithProxy, WithProxy

CHECKERS: dict[type, type[EvidenceChecker]] = {
    schema.HeldOut: HeldOutChecker,
    schema.Stratified: StratifiedChecker,
    schema.SingleDraw: SingleDrawChecker,
    schema.FromPosterior: PosteriorChecker,
    means.SoftPredictions: SoftChecker,
    means.UnitAverages: UnitChecker,
    means.StratifiedUnits: StratifiedUnitChecker,
    means.HeldOutValues: ValueChecker,
    means.UnitValues: ValueChecker,
    TrainingMargins: MarginChecker,
    comparison.PairedExamples: PairedChecker,
    comparison.PairedUnits: PairedChecker,
    WithProxy: ProxyChecker,
    UnitsWithProxy: ProxyChecker,
    scores.Scores: ScoreChecker,
    scores.SelectedThreshold: ThresholdChecker,
    scores.SelectedCutoff: CutoffChecker,
    scores.Abstaining: AbstainingChecker,
    scores.AbstainingUnits: AbstainingUnitChecker,
}
