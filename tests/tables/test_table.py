import decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from riskcert import InputError
from riskcert.tables import open_table


def test_columns_are_read_as_text_or_numbers(save):
    content = "Survey; 2027\n\n age ;town;;churn\n31;Leeds;a;no\n;;;\nNA; ;b;yes\n4,5;NA;c;no\n"
    with open_table(save(content), ["churn"]) as table:
        assert (table.columns, len(table)) == (("age", "town", "column_3", "churn"), 3)
        assert table.read_text("town").tolist() == ["Leeds", None, "NA"]
        np.testing.assert_array_equal(table.read_numbers("Age"), [31, np.nan, 4.5])
        assert [table.read_plain_numbers(name) is None for name in table.columns[1:]] == [True] * 3
        assert table.format_row_location(1).startswith("row 6 of")
        with pytest.raises(InputError, match=r"no column 'x'.*'age', 'town'"):
            table.read_text("x")


def test_title_row_is_skipped_without_expected_names(save):
    assert open_table(save("Survey, 2027\na,b,c\n1,2,3\n4,5,6\n")).columns == ("a", "b", "c")


def test_single_column_file_is_read(save):
    table = open_table(save("x\n1\n\n2\n"), ["x"])
    assert table.read_numbers("x").tolist() == [1, 2]


def read_numbers(save, delimiter, cells, other="0"):
    rows = "".join(f'"{cell}"{delimiter}"{other}"\n' for cell in cells)
    return open_table(save(f"x{delimiter}y\n{rows}")).read_numbers("x").tolist()


@pytest.mark.parametrize(
    ("delimiter", "cells", "other", "expected"),
    [
        (",", ["1.234", " 2 ", "-1e-3", ".5"], "0", [1.234, 2, -0.001, 0.5]),
        (",", ["0,5", "1,234"], "0", [0.5, 1.234]),
        (",", ["1,234.5", "2,000"], "0", [1234.5, 2000]),
        (";", ["1.234,5", "2.000", "\u22123"], "0", [1234.5, 2000, -3]),
        (";", ["1\u00a0234,5", "1,5E-1"], "0", [1234.5, 0.15]),
        (";", ["1,234"], "0,5", [1.234]),
        (";", ["1.234"], "0.5", [1.234]),
        ("\t", ["1.234"], "0", [1.234]),
    ],
)
def test_decimal_marks_and_digit_grouping_are_parsed(save, delimiter, cells, other, expected):
    assert read_numbers(save, delimiter, cells, other) == expected


@pytest.mark.parametrize(
    ("delimiter", "cells", "other", "message"),
    [
        (",", ["5", "1,234"], "0", "could be 1.234 or 1234"),
        (",", ["5.5", "1,234"], "0", "could be"),
        (";", ["5", "1.234"], "0", "could be"),
        (";", ["5", "1.234"], "0,5", "could be"),
        (";", ["0,5", "0.5"], "0", "mixes decimal points and commas"),
        *((",", ["5", cell], "0", "not a finite") for cell in ("5 kg", "1_000", "inf", "1e999")),
    ],
)
def test_ambiguous_numbers_are_refused_with_their_row(save, delimiter, cells, other, message):
    with pytest.raises(InputError, match=f"column 'x', row 3 of .*{message}"):
        read_numbers(save, delimiter, cells, other)


def test_typed_columns_have_their_shortest_text(tmp_path):
    columns = {
        "double": ([10.0, -0.0, 0.25, np.nan], ["10", "0", "0.25", None]),
        "single": (np.float32([0.1, 1, 2, 3]), ["0.1", "1", "2", "3"]),
        "decimal": (map(decimal.Decimal, ["1.50", "10", "0", "2"]), ["1.5", "10", "0", "2"]),
        "whole": ([2**60 + 1, 1, None, 0], [str(2**60 + 1), "1", None, "0"]),
        "flag": ([True, False, None, True], ["true", "false", None, "true"]),
        "nothing": ([None] * 4, [None] * 4),
    }
    arrays = {name: pa.array(values) for name, (values, _) in columns.items()}
    pq.write_table(pa.table(arrays), tmp_path / "a.parquet")
    table = open_table(tmp_path / "a.parquet")
    for name, (_, texts) in columns.items():
        assert table.read_text(name).tolist() == texts
    assert table.read_numbers("single").tolist() == [0.1, 1, 2, 3]


def test_temporary_files_are_removed(save):
    with open_table(save("Title\na,b\n1,2\n")) as table:
        directory = table._workspace.directory
        assert any(directory.iterdir())
    assert not directory.exists()
