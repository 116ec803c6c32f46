"""Reading a matrix's orientation from its axis titles."""

import re

from riskcert.tables.grid import Row

_TRUE = r"true|truth|actual|observed|obs|reference|real|gold"
_PREDICTED = r"predicted|predictions?|predict|preds?|estimated?|hat"
_AXIS = re.compile(rf"(?<![a-z])(?:(?P<true>{_TRUE})|{_PREDICTED})(?![a-z])", re.I)
_AXIS_PREFIX = re.compile(rf"(?:{_TRUE}|{_PREDICTED})[\s_:=.-]+", re.I)
_SIDE = re.compile(r"(?<![a-z])(?:(?P<rows>rows?|down)|columns?|cols?|across)(?![a-z])", re.I)
_LONE_AXIS = re.compile(rf"(?:{_TRUE}|{_PREDICTED})(?:[\s_](?:class|label|value)e?s?)?:?", re.I)

Hints = set[bool | None]
"""Each says that the rows are true (True), that they are predicted (False), or is ambiguous."""


def strip_axis_prefix(names: list[str] | None) -> list[str] | None:
    """The names without an axis that all of them carry, as in `Actual cat` and `Actual dog`."""
    if names is None or _find_prefix_axis(names) is None:
        return names
    return [_AXIS_PREFIX.sub("", name, count=1) for name in names]


def collect_orientation_hints(
    titles: list[Row],
    corner: str,
    row_title: str,
    row_names: list[str] | None,
    column_names: list[str] | None,
) -> Hints:
    """What the titles say about the rows. The set is empty for an untitled matrix."""
    hints: Hints = set(_find_axes(row_title))
    for title in titles:
        hints |= _parse_title(title)
    for names, is_row_axis in ((row_names, True), (column_names, False)):
        if (axis := _find_prefix_axis(names)) is not None:
            hints.add(axis == is_row_axis)
    hints |= _parse_corner(corner)
    if hints:
        return hints
    if _find_axes(corner) == [True]:
        return {True}
    # A word at the top left could refer to the labels below it, or to those beside it.
    has_lone_axis = any(_LONE_AXIS.fullmatch(row.cells[0]) for row in titles)
    return {None} if has_lone_axis or _find_axes(corner) else set()


def _find_prefix_axis(names: list[str] | None) -> bool | None:
    """Whether all the names begin with a word for true (True) or for predicted (False)."""
    prefixes = (_AXIS_PREFIX.match(name) for name in names or ())
    axes = {_find_axes(prefix[0])[0] if prefix else None for prefix in prefixes}
    return axes.pop() if len(axes) == 1 else None


def _find_axes(text: str) -> list[bool]:
    """For each mention of an axis, whether it is the true one."""
    return [match["true"] is not None for match in _AXIS.finditer(text)]


def _parse_title(title: Row) -> Hints:
    text = " ".join(title.cells)
    if _SIDE.search(text):
        return _parse_statement(text)
    axes = set(_find_axes(text))
    return {not axes.pop()} if len(axes) == 1 and not title.cells[0] else set()


def _parse_statement(text: str) -> Hints:
    """From words such as "rows: actual, columns: predicted"."""
    sides = [match["rows"] is not None for match in _SIDE.finditer(text)]
    axes = _find_axes(text)
    if len(sides) != len(axes):
        return {None} if len(set(axes)) == 2 else set()
    return {side == axis for side, axis in zip(sides, axes, strict=True)}


def _parse_corner(corner: str) -> Hints:
    corner = re.sub(r"[\u2193\u2b07]", " down ", re.sub(r"[\u2192\u27a1]", " across ", corner))
    if _SIDE.search(corner):
        return _parse_statement(corner)
    axes = list(dict.fromkeys(_find_axes(corner)))
    if len(axes) == 2:
        return {axes[0] or (False if "\\" in corner else None)}
    return set()
