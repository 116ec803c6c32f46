"""Parquet and NumPy files."""

import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from riskcert.errors import InputError, format_value
from riskcert.tables.database import Database
from riskcert.tables.json_files import unwrap_list
from riskcert.tables.parts import MAX_COLUMNS, Field, Part, build_columns
from riskcert.tables.sources import Source, build_read_error
from riskcert.tables.sql import quote_path

ARRAY_INDEX_COLUMN = "array_index"
"""The column that numbers a NumPy file's rows, so that two such files join by position."""


class _SchemaNode(NamedTuple):
    name: str
    children: list["_SchemaNode"]


def open_parquet(source: Source, database: Database, is_format_1: bool) -> Part:
    path = quote_path(source.path)
    reader = f"read_parquet({path}, hive_partitioning = false)"
    relation = database.connection.sql(f"FROM {reader}")
    sql_types = [str(column_type) for column_type in relation.types]
    if is_format_1:
        return Part(source, reader, build_columns(relation.columns, sql_types))
    # DuckDB renames a column that differs from another only in case, so names come from the file.
    elements = database.fetch_rows(f"SELECT name, num_children FROM parquet_schema({path})")
    nodes = _parse_schema(iter(elements)).children
    columns = build_columns([node.name for node in nodes], sql_types)
    fields = [
        field
        for column, column_type, node in zip(columns, relation.types, nodes, strict=True)
        for field in _flatten_field(column, column_type, node)
    ]
    return Part(source, reader, columns, fields)


def open_numpy(source: Source, database: Database) -> Part:
    """An array is a column named after its file, and a matrix the columns `NAME_0`, `NAME_1`..."""
    arrays: dict[str, NDArray[Any]] = {}
    for name, array in _load_arrays(source).items():
        if array.ndim not in (1, 2) or array[:1].size > MAX_COLUMNS:
            raise InputError(
                f"The array {format_value(name)} in {source.name} has shape {array.shape}. "
                f"Give one row for each example, with at most {MAX_COLUMNS:,} columns."
            )
        if array.ndim == 2 and array.shape[1] > 1:
            arrays |= {f"{name}_{index}": column for index, column in enumerate(array.T)}
        else:
            arrays[name] = array.reshape(-1)
    lengths = {len(array) for array in arrays.values()}
    if len(lengths) != 1:
        raise InputError(f"The arrays in {source.name} differ in length: {sorted(lengths)}.")
    arrays[ARRAY_INDEX_COLUMN] = np.arange(lengths.pop())
    view = f"arrays_{id(source)}"
    database.connection.register(
        view, {f"c{index}": _convert_array(array) for index, array in enumerate(arrays.values())}
    )
    column_types = database.connection.sql(f"FROM {view}").types
    columns = build_columns(list(arrays), [str(column_type) for column_type in column_types])
    fields = [
        replace(column, expression=f"CAST({column.expression} AS VARCHAR)", sql_type="VARCHAR")
        if column.sql_type.startswith("ENUM")
        else column
        for column in columns
    ]
    return Part(source, view, columns, fields)


def _parse_schema(elements: Iterator[tuple[Any, ...]]) -> _SchemaNode:
    """The tree that Parquet stores in depth-first order."""
    name, child_count = next(elements)
    return _SchemaNode(name, [_parse_schema(elements) for _ in range(child_count or 0)])


def _flatten_field(field: Field, column_type: Any, node: _SchemaNode) -> Iterator[Field]:
    cell = field.expression
    if column_type.id == "struct":
        children = zip(column_type.children, node.children, strict=True)
        for position, ((_, child_type), child) in enumerate(children, 1):
            expression = f"struct_extract_at({cell}, {position})"
            nested = Field(f"{field.name}.{child.name}", expression, str(child_type))
            yield from _flatten_field(nested, child_type, child)
    elif column_type.id == "list":
        cell = f"to_json({cell})"
        while column_type.id == "list":
            cell, column_type = unwrap_list(cell), column_type.children[0][1]
        yield Field(field.name, cell, "JSON")
    elif column_type.id == "blob":  # Some writers store text without its UTF-8 annotation.
        yield Field(
            field.name, f"coalesce(try(decode({cell})), CAST({cell} AS VARCHAR))", "VARCHAR"
        )
    else:
        yield field


def _load_arrays(source: Source) -> dict[str, NDArray[Any]]:
    try:
        loaded = np.load(source.path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            arrays = {Path(source.name).name.partition(".npy")[0]: loaded}
        else:
            with loaded:
                arrays = dict(loaded)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        if "allow_pickle" in str(error):
            raise InputError(
                f"{source.name} holds pickled Python objects, which could run code. "
                "Save the array with a numeric dtype, or with array.astype(str)."
            ) from error
        raise build_read_error(source.name, error) from error
    return {
        field or name: array[field] if field else array
        for name, array in arrays.items()
        for field in array.dtype.names or [""]
    }


def _convert_array(array: NDArray[Any]) -> NDArray[Any]:
    """The array with a dtype and memory layout that DuckDB scans."""
    if array.dtype.kind == "S":
        return np.char.decode(array)
    if array.dtype.kind == "f" and array.itemsize == 2:
        return array.astype(str).astype(np.float64)
    if array.dtype.kind not in "biuf":
        return array.astype(str)
    return np.ascontiguousarray(array, array.dtype.newbyteorder("="))
