"""The checker of counts by outcome: their claims, their results and their recount."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from flint import arb

from riskcert.audit import formulas, recount, table_model
from riskcert.audit.base import require
from riskcert.audit.losses import LossBounds
from riskcert.audit.results import SupportedInterval, list_intervals
from riskcert.certificate import schema
from riskcert.certificate.schema.counts import BandsRecord
from riskcert.output import PathLike


class CountChecker(LossBounds):
    def derive_results(self) -> dict[str, Any]:
        return formulas.derive_results(self)

    def derive_interval(self, metric: str, arguments: Sequence[Any]) -> SupportedInterval:
        outcomes = self.terms.outcomes
        if metric == "quantile" and isinstance(outcomes, BandsRecord):
            require([type(level) for level in arguments] == [float], "A quantile needs one level.")
            exceedances = list(self.results["exceedance"].values())
            return formulas.derive_quantile(outcomes, exceedances, arb(arguments[0]))
        if metric == "cell" and "other_cells" in self.results and len(arguments) == 2:
            (true, predicted), cells = map(str, arguments), self.results["cells"]
            if true in cells and predicted in cells and predicted not in cells[true]:
                labels = list(cells)
                index = np.array([labels.index(true) * len(labels) + labels.index(predicted)])
                return list_intervals(*self.get_cell_limits(np.zeros(1), index))[0]
        return super().derive_interval(metric, arguments)

    def get_recount_obstacle(
        self, file: schema.CertificateFile, data: PathLike | None, model: PathLike | None
    ) -> str | None:
        if table_model.is_table_model(file):
            return table_model.get_model_obstacle(file, data, model)
        return super().get_recount_obstacle(file, data, model)

    def recount(
        self,
        file: schema.CertificateFile,
        groups: Mapping[str, Self],
        data: PathLike,
        model: PathLike | None,
    ) -> Iterator[str]:
        return recount.compare_counts(file, self, groups, data, model)
