"""Evaluating a trained predictor on the certifying examples, and issuing its certificate."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from riskcert.api.certificates import Certificate, build_certificate
from riskcert.api.units import build_unit_certificate
from riskcert.assumptions import Assumption
from riskcert.bounds.radii import compute_chernoff_radius
from riskcert.certificate.schema import FromPosterior, HeldOut, Provenance, SingleDraw
from riskcert.errors import InputError, format_value
from riskcert.numerics.arrays import Floats, Integers
from riskcert.numerics.checks import validate_integer, validate_real
from riskcert.numerics.inverse import kl_inverse
from riskcert.sampling.seeds import SeedStream
from riskcert.sampling.split import Split
from riskcert.tables.unit_counts import UnitCounts
from riskcert.torch import counting, distributed
from riskcert.torch.data import Data, Transform, get_column_names
from riskcert.torch.examples import Examples
from riskcert.torch.loss import estimate_bound, get_objective_delta
from riskcert.torch.noise import NoiseKey
from riskcert.torch.posterior import Draw, Posterior
from riskcert.torch.predictor import Predictor, PredictorKind
from riskcert.torch.readout import ClassScores
from riskcert.torch.state import seed_torch
from riskcert.torch.tasks import Task
from riskcert.torch.validation import find_behavior_errors, raise_model_errors

DEFAULT_SLACK = 0.002

_MAX_DRAW_COUNT = 10**6


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(Predictor):
    """A predictor with its certificate.

    Attributes:
        kind: Which predictor was certified: `"prior-mean"`, `"single-draw"` or `"stochastic"`.
        certificate: The guarantee for `predict`.
        split: The rows that trained the prior, and those that the certificate counts.
        seed: Repeats this run.
        candidate: The index of the selected candidate, with models as the outer loop.
        prior_certificate: For comparison, the held-out certificate of the prior's mean at the
            whole of delta. It is a separate statement: together, the two certificates hold with
            probability 1 - 2 delta.
    """

    certificate: Any
    split: Split
    seed: int
    candidate: int = 0
    prior_certificate: Any = None

    def __repr__(self) -> str:
        return f"Result(kind={self.kind!r}, certificate={self.certificate!r}, seed={self.seed})"


@dataclass(frozen=True)
class SamplingConfig:
    """How a posterior becomes a predictor. The fields are arguments of `fit`."""

    stochastic: bool
    slack: float
    draws: int

    def __post_init__(self) -> None:
        slack = validate_real(self.slack, "slack")
        if not 1e-4 <= slack <= 1:
            raise InputError(f"slack must be from 0.0001 to 1, not {format_value(self.slack)}.")
        draws = validate_integer(self.draws, "draws", 1, _MAX_DRAW_COUNT)
        if self.stochastic and draws > 1:
            raise InputError("draws= selects a single draw, so it cannot go with stochastic=True.")
        object.__setattr__(self, "slack", slack)
        object.__setattr__(self, "draws", draws)


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A predictor and the evidence about it.

    Attributes:
        counts: Flat counts by outcome.
        units: For a fixed model on units, each unit's counts, which are certified instead.
        alternative_count: How many draws or decision rules this one was selected from.
        delta_share: The share of delta that those alternatives have between them.
    """

    posterior: Posterior
    task: Task
    counts: Floats
    source: HeldOut | SingleDraw | FromPosterior
    draw: Draw | None = None
    units: UnitCounts | None = None
    alternative_count: int = 1
    delta_share: float = 1.0

    @property
    def kind(self) -> PredictorKind:
        if isinstance(self.source, HeldOut):
            return "prior-mean"
        return "stochastic" if self.draw is None else "single-draw"

    @cached_property
    def certificate(self) -> Certificate:
        """The certificate without its provenance."""
        spec = self.task.spec
        candidates = spec.candidates * self.alternative_count
        spec = replace(spec, candidates=candidates, delta_share=self.delta_share)
        if self.units is not None:
            return build_unit_certificate(spec, self.units)
        return build_certificate(spec, self.counts.reshape(spec.space.shape), self.source)

    def compute_score(self) -> tuple[float, float]:
        """What selection minimizes: the bound on the declared costs, or else on the error.

        An estimate of the bound on the task's costs decides where the certificate has neither.
        """
        metric = "risk" if self.task.spec.costs else "error"
        has_metric = metric in self.certificate.metrics
        bound = self.certificate.get_interval(metric).upper if has_metric else 0.0
        return bound, self._estimate_bound()

    def _estimate_bound(self) -> float:
        certificate, task = self.certificate, self.task
        frequencies, m, source = task.compute_frequencies(self.counts), certificate.m, self.source
        if isinstance(source, HeldOut):
            radius = compute_chernoff_radius(m, get_objective_delta(certificate.spec))
            return float(kl_inverse(frequencies, radius, task.levels))
        divergence = source.log_ratio if isinstance(source, SingleDraw) else source.kl
        selection_nats = np.log(self.alternative_count / self.delta_share)
        return estimate_bound(task, frequencies, divergence + selection_nats, m)

    def build_result(
        self,
        data: Data,
        transform: Transform | None,
        assumptions: tuple[Assumption, ...],
        **fields: Any,
    ) -> Result:
        columns = get_column_names(data.x) if transform is None else None
        readout, rule = self.task.readout, None
        if isinstance(readout, ClassScores):
            readout, rule = replace(readout, rule=None), readout.rule
        parts = self.posterior, self.kind, self.draw, readout, transform, columns, rule
        certificate = self.attach_provenance(assumptions, Predictor(*parts).fingerprint)
        return Result(*parts, certificate=certificate, **fields)

    def attach_provenance(
        self, assumptions: tuple[Assumption, ...], model_sha256: str | None = None
    ) -> Certificate:
        provenance: Provenance = self.certificate.provenance
        provenance = msgspec.structs.replace(
            provenance,
            model_sha256=model_sha256,
            assumptions=(*provenance.assumptions, *assumptions),
        )
        return replace(self.certificate, provenance=provenance)


def evaluate_posterior(
    posterior: Posterior,
    task: Task,
    examples: Examples,
    cached: Examples,
    config: SamplingConfig,
    stream: SeedStream,
) -> Evaluation:
    """Count the outcomes of the best draw, or of the stochastic predictor.

    `cached` is `examples` after any frozen backbone.
    """
    view = posterior.create_view(cached.extract_head(posterior.model))
    draw = None
    if not config.stochastic:
        noise_stream = stream.branch("single draw")
        draw = _select_draw(posterior, task, cached, config.draws, noise_stream)
    model = posterior.build_model(draw)
    with seed_torch(stream.branch("validation"), posterior.device):
        raise_model_errors(find_behavior_errors(model, examples.fetch_probe(model), perturb=False))
    if draw is not None:
        counts = counting.count_outcomes(cached.extract_head(model), task, cached)
        source = SingleDraw(posterior.compute_certified_log_ratio(draw), task.is_soft)
        return Evaluation(posterior, task, counts, source, draw, alternative_count=config.draws)

    kl, m = posterior.compute_certified_kl(), len(cached)
    # The pilot only fixes the number of draws. None of its own draws are counted.
    pilot = counting.estimate_frequencies(view, task, cached, stream.branch("pilot"))
    draw_count = counting.choose_draw_count(config.slack, task, pilot, kl, m)
    draw_count = distributed.broadcast_integer(draw_count)
    counts = counting.count_draws(view, task, cached, draw_count, stream.branch("monte carlo"))
    return Evaluation(posterior, task, counts, FromPosterior(kl, m, draw_count, task.is_soft))


def _select_draw(
    posterior: Posterior, task: Task, cached: Examples, draw_count: int, stream: SeedStream
) -> Draw:
    """The draw with the lowest bound. Only the head is built and run for each."""
    seed = int(stream.create_generator().integers(2**53))
    view = posterior.create_view(cached.extract_head(posterior.model))

    def estimate_draw_bound(key: NoiseKey) -> float:
        draw = posterior.sample_draw(key)
        values = dict(zip(view.names, draw.values.values(), strict=True))
        counts = counting.count_outcomes(view.build_model(Draw(values, key)), task, cached)
        log_ratio = posterior.compute_certified_log_ratio(draw) + np.log(draw_count)
        advance(1)
        return estimate_bound(task, task.compute_frequencies(counts), log_ratio, len(cached))

    keys = [NoiseKey(seed, index, draw_count) for index in range(draw_count)]
    with distributed.track_progress("Comparing draws", draw_count) as advance:
        return posterior.sample_draw(min(keys, key=estimate_draw_bound) if keys[1:] else keys[0])


def evaluate_prior_mean(
    posterior: Posterior, tasks: list[Task], cached: Examples, unit_codes: Integers | None
) -> list[Evaluation]:
    """Count the held-out outcomes of the prior's mean under the readout of each of `tasks`."""
    head = cached.extract_head(posterior.model.eval())
    if tasks[0].is_soft:
        counts = counting.count_outcomes(head, tasks[0], cached)
        return [Evaluation(posterior, tasks[0], counts, HeldOut(soft=True))]
    return [
        Evaluation(
            posterior,
            task,
            np.bincount(outcomes, minlength=len(task.level_indices)).astype(np.float64),
            HeldOut(),
            units=None if unit_codes is None else UnitCounts.from_rows(outcomes, unit_codes),
        )
        for task, outcomes in zip(tasks, counting.assign_outcomes(head, tasks, cached), strict=True)
    ]
