"""The closed unions of stored records. A new kind of evidence adds its records here."""

from typing import TypeAlias

from riskcert.certificate.schema import comparison, counts, margin, means, proxy, scores

Outcomes = (
    counts.ClassesRecord
    | counts.BandsRecord
    | counts.TypesRecord
    | means.ValuesRecord
    | margin.MarginOutcomesRecord
    | comparison.ComparisonRecord
)

Source = (
    counts.HeldOut
    | counts.Stratified
    | counts.SingleDraw
    | counts.FromPosterior
    | means.HeldOutValues
    | means.UnitValues
    | means.SoftPredictions
    | means.UnitAverages
    | means.StratifiedUnits
    | margin.TrainingMargins
    | comparison.PairedExamples
    | comparison.PairedUnits
    | proxy.WithProxy
    | proxy.UnitsWithProxy
    | scores.Scores
    | scores.SelectedThreshold
    | scores.SelectedCutoff
    | scores.Abstaining
    | scores.AbstainingUnits
)

Statistics: TypeAlias = (
    means.HistogramsRecord
    | proxy.ProxyCounts
    | scores.ScoreStatistics
    | scores.PatternStatistics
    | None
)

ClaimRecord = (
    counts.ProportionsRecord
    | counts.BallRecord
    | counts.LossRecord
    | counts.PooledRecord
    | means.GaffkeRecord
    | means.GaffkeFamilyRecord
    | means.QuantilesRecord
    | margin.MarginClaimRecord
    | proxy.ProxyRecord
    | scores.RocRecord
    | scores.BinomialRecord
    | scores.AucRecord
    | scores.BrierRecord
    | scores.RequirementsRecord
)
