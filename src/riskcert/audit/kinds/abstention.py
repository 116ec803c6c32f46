"""A model that may abstain: the usual claims on its answers, and one on the share answered."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Literal, Self

import msgspec
import numpy as np

from riskcert.audit import recount
from riskcert.audit.base import InconsistentCertificateError, require
from riskcert.audit.claims import Checks
from riskcert.audit.histograms import check_bounds, get_histograms
from riskcert.audit.kinds.averages import UnitChecker
from riskcert.audit.kinds.held_out import HeldOutChecker
from riskcert.audit.results import SupportedInterval
from riskcert.certificate import schema
from riskcert.certificate.schema.means import GaffkeRecord, HistogramsRecord
from riskcert.certificate.schema.records import Focus
from riskcert.certificate.schema.witness import HistogramRecord
from riskcert.output import PathLike

_NAME = "answered"


class AbstainingChecker(HeldOutChecker):
    @property
    def answers(self) -> HistogramRecord:
        answers = get_histograms(self).get(_NAME)
        if answers is None or len(answers.lower) != 1:
            raise InconsistentCertificateError(f"{self.path}.statistics has no answers.")
        uppers = (answers.upper or answers.lower)[0]
        answered = sum(count for count, upper in zip(answers.counts, uppers, strict=True) if upper)
        require(self.m <= answered, f"{self.path}.statistics has fewer answers than its counts.")
        return answers

    def list_metric_claims(self) -> dict[str, list[str]]:
        return super().list_metric_claims() | {_NAME: [_NAME]}

    def select_focus(self, metric: str, side: Literal["lower", "upper"]) -> Focus | None:
        return Focus(side) if metric == _NAME else super().select_focus(metric, side)

    def check_claim(self, name: str, claim: schema.ClaimRecord, path: str) -> Checks:
        if name == _NAME and isinstance(claim, GaffkeRecord):
            return check_bounds(self.answers, (0, 1), self.split_delta(claim.delta), claim.bounds)
        return super().check_claim(name, claim, path)

    def derive_results(self) -> dict[str, Any]:
        answers, claim = self.answers, self.record.claims.get(_NAME)
        centers = np.add(answers.lower[0], (answers.upper or answers.lower)[0]) / 2
        estimate = float(np.average(centers, weights=answers.counts))
        lower, upper = (claim.lower, claim.upper) if isinstance(claim, GaffkeRecord) else (0.0, 1.0)
        return super().derive_results() | {_NAME: SupportedInterval(lower, estimate, upper)}

    def recount(
        self,
        file: schema.CertificateFile,
        groups: Mapping[str, Self],
        data: PathLike,
        model: PathLike | None,
    ) -> Iterator[str]:
        answers = recount.recount_tally(file, data, model).answers
        for name, checker in [(None, self), *groups.items()]:
            if name not in answers or answers[name].encode() != checker.answers:
                yield f"{checker.path}.statistics does not match the answers in {data}."
        others = {name: group._drop_answers() for name, group in groups.items()}
        yield from super(AbstainingChecker, self._drop_answers()).recount(file, others, data, model)

    def _drop_answers(self) -> Self:
        others = {name: own for name, own in get_histograms(self).items() if name != _NAME}
        record = msgspec.structs.replace(self.record, statistics=HistogramsRecord(others))
        return replace(self, record=record)


class AbstainingUnitChecker(AbstainingChecker, UnitChecker):
    pass
