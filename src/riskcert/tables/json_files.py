"""JSON Lines, JSON arrays, and JSON logs that hold their examples in a nested array."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from riskcert.errors import InputError, format_values
from riskcert.tables.database import Database
from riskcert.tables.header import (
    ExpectedColumns,
    normalize_column_name,
    normalize_expected_columns,
)
from riskcert.tables.parts import MAX_COLUMNS, READER_OPTIONS, Field, Part, build_columns
from riskcert.tables.sources import Source, TemporaryWorkspace
from riskcert.tables.sql import quote_literal, quote_path

MAX_DOCUMENT_BYTES = 2**30

_SAMPLE_RECORD_COUNT = 1_000
_MAX_NESTED_KEYS = 200
_MAX_DEPTH = 8
_MAX_LIST_DEPTH = 3
_MAX_RECORD_BYTES = 2**24  # DuckDB's maximum_object_size


def open_json(source: Source, database: Database, is_format_1: bool) -> Part | None:
    """The records as a part, or None if they have no keys."""
    options = f"{quote_path(source.path)}, format = 'auto', {READER_OPTIONS}"
    records = f"read_json_objects({options})"
    keys = _list_keys(records, database)
    if not keys:
        return None
    if len({key.lower() for key in keys}) < len(keys):
        raise InputError(f"{source.name} has keys that differ only in case: {format_values(keys)}.")
    types = ", ".join(f"{quote_literal(key)}: 'JSON'" for key in keys)
    reader = f"read_json({options}, columns = {{{types}}})"
    columns = build_columns(keys, ["JSON"] * len(keys))
    if is_format_1:
        return Part(source, reader, columns)
    sample = f"(FROM {records} LIMIT {_SAMPLE_RECORD_COUNT})"
    structures = database.fetch_rows(f"SELECT json_structure(json) FROM {sample}")
    samples = [json.loads(text) for text in dict.fromkeys(text for (text,) in structures) if text]
    fields = [
        field
        for key, column in zip(keys, columns, strict=True)
        for field in _flatten_field(column, _collect_values(samples, key))
    ]
    return Part(source, reader, columns, fields)


def unwrap_list(cell: str) -> str:
    """The JSON cell, with a one-item list replaced by its item. It names `cell` only once."""
    return (
        f"list_transform([{cell}], lambda item: "
        "CASE WHEN json_array_length(item) = 1 THEN (item -> 0) ELSE item END)[1]"
    )


def extract_examples(
    source: Source, expected_columns: ExpectedColumns, workspace: TemporaryWorkspace
) -> Source:
    """`source` or, if it is one JSON object that holds a table, that table as JSON Lines."""
    document = _load_single_object(source)
    if document is None:
        return source
    expected = normalize_expected_columns(expected_columns)
    tables = dict(_find_tables(document, ""))
    scores = {path: _count_expected_columns(rows[0], expected) for path, rows in tables.items()}
    best_score = max(scores.values(), default=0)
    if not tables or _count_expected_columns(document, expected) > best_score:
        return source
    best = [path for path in tables if scores[path] == best_score]
    if len(best) > 1 and "samples" not in best:  # Inspect also lists scores under "reductions".
        raise InputError(
            f"Several arrays in {source.name} could hold the examples: {format_values(best)}. "
            "Name the columns, or save the intended array as a separate file."
        )
    chosen = "samples" if "samples" in best else best[0]
    path = workspace.create_path()
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"{json.dumps(record)}\n" for record in tables[chosen])
    return replace(source, name=f"{source.name} ({chosen})" if chosen else source.name, path=path)


def _load_single_object(source: Source) -> dict[str, Any] | None:
    with source.path.open("rb") as file:
        first_line = file.readline(_MAX_RECORD_BYTES).strip()
        is_json_lines = first_line.endswith(b"}") and file.read(256).lstrip().startswith(b"{")
        if first_line.startswith(b"[") or is_json_lines:
            return None
    if source.path.stat().st_size > MAX_DOCUMENT_BYTES:
        raise InputError(
            f"{source.name} is one JSON object of over {MAX_DOCUMENT_BYTES >> 30} GiB. "
            "Save its examples as JSON Lines."
        )
    try:
        document = json.loads(source.path.read_bytes())
    except (ValueError, RecursionError):
        return None  # DuckDB reads concatenated objects, and locates a syntax error.
    return document if isinstance(document, dict) else None


def _find_tables(node: dict[str, Any], path: str) -> Iterator[tuple[str, list[Any]]]:
    """Each array of objects below `node`, and each object's equally long arrays as records."""
    arrays = {key: value for key, value in node.items() if isinstance(value, list) and value}
    columns = {key: value for key, value in arrays.items() if not isinstance(value[0], dict)}
    lengths = {len(column) for column in columns.values()}
    if len(lengths) == 1 and lengths != {1}:
        yield (
            path,
            [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)],
        )
    for key, value in node.items():
        child_path = f"{path}.{key}" if path else key
        if key in arrays and key not in columns:
            yield child_path, value
        elif isinstance(value, dict) and path.count(".") < _MAX_DEPTH:
            yield from _find_tables(value, child_path)


def _count_expected_columns(record: dict[str, Any], expected: list[set[str]]) -> int:
    """How many expected columns are fields of `record` that hold one value."""
    names = set()
    pending: list[tuple[str, Any]] = list(record.items())
    while pending:
        name, value = pending.pop()
        if isinstance(value, dict):
            pending += ((f"{name}.{key}", item) for key, item in value.items())
        elif isinstance(value, list) and len(value) == 1:
            pending.append((name, value[0]))
        elif not isinstance(value, list):
            names.add(normalize_column_name(name))
    return sum(not names.isdisjoint(candidates) for candidates in expected)


def _list_keys(records: str, database: Database) -> list[str]:
    """The first record's keys in order, then those of the other records."""
    first = database.fetch_rows(f"SELECT unnest(json_keys(json)) FROM (FROM {records} LIMIT 1)")
    every = database.fetch_rows(
        f"SELECT DISTINCT unnest(json_keys(json)) FROM {records} LIMIT {MAX_COLUMNS + 1}"
    )
    return [key for (key,) in dict.fromkeys([*first, *sorted(every)]) if key]


def _collect_values(structures: list[Any], key: str) -> list[Any]:
    return [item[key] for item in structures if isinstance(item, dict) and key in item]


def _flatten_field(field: Field, structures: list[Any], depth: int = 0) -> Iterator[Field]:
    """The scalar fields below `field`, given the `json_structure` of some of its values."""
    cell = field.expression
    for _ in range(_MAX_LIST_DEPTH):
        if not any(isinstance(item, list) for item in structures):
            break
        cell = unwrap_list(cell)
        structures = [item[0] if isinstance(item, list) else item for item in structures]
    keys = dict.fromkeys(key for item in structures if isinstance(item, dict) for key in item)
    # An object keyed by row numbers or hashes is a value, not a record.
    is_record = len(keys) <= _MAX_NESTED_KEYS and not all(map(str.isdigit, keys))
    if not is_record or depth == _MAX_DEPTH:
        yield replace(field, expression=_quote_large_integer(cell))
        return
    for key in keys:
        pointer = quote_literal("/" + key.replace("~", "~0").replace("/", "~1"))
        child = Field(f"{field.name}.{key}", f"({cell} -> {pointer})", "JSON")
        yield from _flatten_field(child, _collect_values(structures, key), depth + 1)


def _quote_large_integer(cell: str) -> str:
    """DuckDB types an integer beyond 64 bits as DOUBLE, which would merge distinct IDs."""
    text = f"CAST({cell} AS VARCHAR)"
    is_large = f"strlen({text}) > 18 AND regexp_full_match({text}, '-?[0-9]+')"
    return f"CASE WHEN {is_large} THEN to_json({text}) ELSE {cell} END"
