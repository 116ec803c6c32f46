"""Requirements as people type them: `recall[malignant] >= 0.9`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import product
from typing import Any

from riskcert.certificate.schema.verdict import COMPARISONS, RequirementRecord
from riskcert.certificate.statement import Statement
from riskcert.error_types.labels import Label, LabelIndex
from riskcert.errors import InputError, format_value, format_values
from riskcert.metrics.registry import METRICS, normalize_metric_name
from riskcert.numerics.interval import Side

_MAX_LENGTH = 2_000
_MAX_REQUIREMENTS = 100_000
_WILDCARD = "*"
_NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?"
_BOUND = re.compile(rf"(.*?)(>=|<=|≥|≤|>|<)\s*({_NUMBER})\s*(%?)", re.DOTALL)
_SUBJECT = re.compile(r"([A-Za-z][\w-]*)\s*(?:\[(.*)\])?\s*(?:@(.+))?", re.DOTALL)
_GAP = re.compile(r"gap\s*\((.*)\)", re.DOTALL)

Choices = tuple[Any, ...]
"""The values that one argument stands for: one, or several for a wildcard."""


@dataclass(frozen=True)
class Requirement:
    """`metric[arguments]@group comparison threshold`, or the same for `gap(metric[arguments])`.

    Until `resolve_requirements`, `arguments` holds the text between the brackets, unsplit.
    """

    metric: str
    arguments: tuple[Any, ...]
    comparison: str
    threshold: Decimal
    group: str | None = None
    gap: bool = False

    @classmethod
    def parse(cls, text: str) -> "Requirement":
        bound = (
            isinstance(text, str) and len(text) <= _MAX_LENGTH and _BOUND.fullmatch(text.strip())
        )
        gap = bound and _GAP.fullmatch(bound[1].strip())
        subject = bound and _SUBJECT.fullmatch((gap or bound)[1].strip())
        if not (bound and subject) or (gap and subject[3]):
            raise InputError(
                f"Cannot read the requirement {format_value(text)}. Write it like 'error <= 0.1', "
                "'recall[cat] >= 90%', 'f1[*] >= 0.8', 'error@north <= 0.1' or 'gap(error) < 0.1'."
            )
        name = normalize_metric_name(subject[1])
        threshold = Decimal(bound[3]) / 100 if bound[4] else Decimal(bound[3])
        maxima = {metric.value_range[1] for metric in METRICS if metric.name == name}
        if maxima == {1} and threshold > 1:
            raise InputError(f"{name} is at most 1, so {format_value(text)} needs a % sign.")
        comparison = bound[2].replace("≥", ">=").replace("≤", "<=")
        arguments = () if subject[2] is None else (subject[2],)
        return cls(name, arguments, comparison, threshold, subject[3], bool(gap))

    @classmethod
    def decode(cls, record: RequirementRecord) -> "Requirement":
        metric, arguments, comparison = record.metric, record.arguments, record.comparison
        return cls(metric, arguments, comparison, record.threshold, record.group, record.gap)

    def encode(self) -> RequirementRecord:
        return RequirementRecord(**vars(self))

    @property
    def side(self) -> Side:
        """The end of the metric's interval that must meet the threshold."""
        return "lower" if self.comparison.startswith(">") else "upper"

    @property
    def is_about_groups(self) -> bool:
        return self.gap or self.group is not None

    def is_met_by(self, value: float | str) -> bool:
        return bool(COMPARISONS[self.comparison](Decimal(value), self.threshold))

    def __str__(self) -> str:
        return str(self.encode())


def parse_requirements(texts: str | Iterable[str]) -> list[Requirement]:
    requirements = [Requirement.parse(t) for t in ([texts] if isinstance(texts, str) else texts)]
    if not requirements:
        raise InputError("Give at least one requirement, such as 'error <= 0.1'.")
    return requirements


def resolve_requirements(
    requirements: Iterable[Requirement], statement: Statement, groups: Iterable[str] | None = None
) -> list[Requirement]:
    """Match names to the statement's own, with one requirement for each that `*` stands for.

    `groups` replaces the statement's list of groups.
    """
    group_index = LabelIndex(statement.groups if groups is None else groups, "group")
    resolved: list[Requirement] = []
    for requirement in requirements:
        names: Sequence[str | None] = [None]
        if requirement.group is not None:
            if not group_index.labels:
                raise InputError(
                    f"{format_value(str(requirement))} needs groups. Certify with --by."
                )
            names = list(map(str, parse_argument(requirement.group, group_index)))
        for group, *arguments in product(names, *_resolve_arguments(requirement, statement)):
            resolved.append(replace(requirement, arguments=tuple(arguments), group=group))
            if len(resolved) > _MAX_REQUIREMENTS:
                raise InputError(f"That makes more than {_MAX_REQUIREMENTS:,} requirements.")
    return resolved


def _resolve_arguments(requirement: Requirement, statement: Statement) -> tuple[Choices, ...]:
    metric, space = statement.get_metric(requirement.metric), statement.spec.space
    parameters = metric.list_parameters(statement.spec)
    text = next(iter(requirement.arguments), None)
    has_wildcard = text is not None and _WILDCARD in text
    if (metric.needs_all_labels or has_wildcard) and space.inferred and len(space.index) == 1:
        raise InputError(
            f"{format_value(str(requirement))} is about every class, but the data show only "
            f"{format_values(space.index.labels)}. Declare every class with --labels or labels=."
        )
    min_count = len(parameters) - metric.optional_argument_count
    if text is None:
        positive = statement.provenance.positive
        if min_count == 1 and positive is not None and parameters[0] is space.index:
            return ((positive,),)
        if min_count:
            name = metric.name
            raise InputError(f"Say which {name}: {name}[name], or {name}[*] for every one.")
        return ()
    if not parameters or (parameters[0] is not None and not parameters[0].labels):
        raise InputError(f"{metric.name} takes no name in brackets here.")
    if len(parameters) == 1:
        return (parse_argument(text, parameters[0]),)
    parses = [parse for parse in _split_arguments(text, parameters) if len(parse) >= min_count]
    if len(parses) != 1:
        names = dict.fromkeys(label for index in parameters if index for label in index.labels)
        raise InputError(
            f"Write {metric.name}[...] with {len(parameters)} of {format_values(names)}, separated "
            f"by commas, not {format_value(text)}."
        )
    return parses[0]


def _split_arguments(
    text: str, parameters: Sequence[LabelIndex | None]
) -> Iterator[tuple[Choices, ...]]:
    """Every way to read `text` as leading parameters. Labels may contain commas themselves."""
    commas = [match.start() for match in re.finditer(",", text)] if len(parameters) > 1 else []
    for end in [*commas, len(text)]:
        try:
            first = parse_argument(text[:end], parameters[0])
        except InputError:
            continue
        if end == len(text):
            yield (first,)
        else:
            yield from (
                (first, *rest) for rest in _split_arguments(text[end + 1 :], parameters[1:])
            )


def parse_argument(text: str, index: LabelIndex | None) -> tuple[Label, ...]:
    bare = text.strip()
    if index is None:
        if not re.fullmatch(_NUMBER, bare):
            raise InputError(f"{format_value(text)} must be a number, as in quantile[0.9].")
        return (float(bare),)
    if bare == _WILDCARD and _WILDCARD not in index.labels:
        return index.labels
    is_quoted = len(bare) > 1 and bare[0] == bare[-1] and bare[0] in "'\""
    if text not in index.labels:
        text = bare[1:-1] if is_quoted and bare not in index.labels else bare
    return (index.labels[index.find(text)],)
