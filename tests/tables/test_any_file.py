"""Any file gives a valid result or an InputError, and never fewer examples than it holds."""

import collections
import contextlib
import csv

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from riskcert import InputError
from riskcert.tables import Selection, count_file, read_costs

PIECES = [*",;\t\n\r\" \\#'", "\n", "\n", ",", ",", "a", "b", "0", "1", "2.5", "1e999", "\ufeff"]
PIECES += ["\u00a0", "\x1a", "true", "pred", "cost", "total", "{", '{"true":1,"pred":', "}"]
FRAGMENTS = st.lists(st.sampled_from(PIECES), max_size=30).map("".join)
STARTS = [b"", b"true,pred\n", b"\x1f\x8b", b"PAR1\x15", b"PK\x03\x04", b'{"', b",a,b\na,1,"]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("any") / "data"


def count_or_refuse(path, selection):
    """The tally, or None for a refusal. Any exception but `InputError` propagates."""
    try:
        return count_file(path, selection)[0]
    except InputError:
        return None


def test_any_bytes_give_valid_counts_or_an_input_error(path):
    accepted = collections.Counter()

    @given(st.sampled_from(STARTS), st.binary(max_size=40) | FRAGMENTS.map(str.encode))
    @example(b"true,pred\n", b"a,b\nb,b")
    @example(b",a,b\na,1,", b"0\nb,1,1")
    def check_file(start, rest):
        path.write_bytes(start + rest)
        for selection in (Selection(), Selection(matrix=True)):
            if tally := count_or_refuse(path, selection):
                assert tally.counts.shape == (len(tally.labels),) * 2
                assert tally.counts.min() >= 0 < tally.counts.sum()
                accepted[selection.matrix] += 1
        with contextlib.suppress(InputError):
            costs = read_costs(path)
            assert np.isfinite(list(costs.values()) if isinstance(costs, dict) else costs).all()
            accepted["costs"] += 1

    check_file()
    assert set(accepted) == {None, True, "costs"}


@given(st.lists(FRAGMENTS, min_size=1, max_size=3), st.sampled_from([1, 150]))
@example(["a", "5' 2.5"], 150)
def test_unescaped_notes_never_lose_a_row(path, notes, clean_row_count):
    """The notes are among the rows that determine the layout, or far below them."""
    rows = ["true,pred,note", *["a,a,"] * clean_row_count, *(f"a,b,{note}" for note in notes)]
    path.write_bytes("".join(f"{row}\n" for row in rows).encode())
    tally = count_or_refuse(path, Selection())
    if not set("".join(notes)) & set(',"\r\n'):
        assert tally.counts.tolist() == [[clean_row_count, len(notes)], [0, 0]]
    elif tally is not None:
        assert tally.counts.sum() >= clean_row_count + len(notes)


LABEL = st.sampled_from(["cat", "NA", "a,b", "x;y", 'say "hi"', "7", "#1", "é", "true", "a\\"])


@given(
    pairs=st.lists(st.tuples(LABEL, LABEL), max_size=12),
    note=FRAGMENTS,
    title=st.sampled_from([[], ["Results"], ["Results", "March"], ["a", "b", "c", "d"]]),
    blank=st.sampled_from([None, [], ["", "", ""], [" "]]),
    delimiter=st.sampled_from(",;\t|"),
    end=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_NONNUMERIC, csv.QUOTE_MINIMAL]),
)
def test_well_formed_table_is_counted_exactly(
    path, pairs, note, title, blank, delimiter, end, quoting
):
    pairs = [*pairs, ("cat", "cat")]
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, lineterminator=end, quoting=quoting)
        writer.writerows([title] * bool(title) + [["pred", "note", "obs"]])
        for true, predicted in pairs:
            writer.writerow([predicted, note.replace("\r", end), true])
            writer.writerows([] if blank is None else [blank])
    tally, _ = count_file(path, Selection())
    counts = {
        (tally.labels[row], tally.labels[column]): tally.counts[row, column]
        for row, column in np.argwhere(tally.counts)
    }
    assert counts == collections.Counter(pairs)
