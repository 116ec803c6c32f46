import numpy as np
import pandas as pd
import polars as pl
import pytest

from riskcert import InputError, certify_counts
from riskcert.tables import Selection, count_file, read_costs

# Each of these says that 5 cats were called dogs, and 2 dogs were called cats.
LABELED = [
    ",cat,dog\ncat,9,5\ndog,2,7\n",
    "cat,dog\ncat,9,5\ndog,2,7\n",
    "true,dog,cat\ncat,5,9\ndog,7,2\n",
    "Results; March\n\ntrue\\predicted;cat;dog\ncat;9,0;5\n;;\ndog;2;7\n",
    "predicted\\true,cat,dog\ncat,9,2\ndog,5,7\n",
    "Predicted \u2192 / Actual \u2193,cat,dog\ncat,9,5\ndog,2,7\n",
    "predicted,cat,dog\nactual,,\ncat,9,5\ndog,2,7\n",
    "Reference,cat,dog\nPrediction,,\ncat,9,2\ndog,5,7\n",
    ",Actual,\n,cat,dog\ncat,9,2\ndog,5,7\n",
    ",,Predicted,\n,,cat,dog\nActual,cat,9,5\n,dog,2,7\n",
    ",,Actual,\n,,cat,dog\nPredicted,cat,9,2\n,dog,5,7\n",
    ",,Actual,Actual\n,,cat,dog\nPredicted,cat,9,2\nPredicted,dog,5,7\n",
    '"rows: predicted, columns: actual"\n,cat,dog\ncat,9,2\ndog,5,7\n',
    "Rows are predictions\n,cat,dog\ncat,9,2\ndog,5,7\n",
    ",Actual cat,Actual dog\nPredicted cat,9,2\nPredicted dog,5,7\n",
    "     cat dog\ncat    9   5\ndog    2   7\n",
]


@pytest.mark.parametrize("content", LABELED)
def test_labeled_matrix_needs_no_option(save, content):
    tally, selection = count_file(save(content), Selection())
    assert (tally.labels, tally.counts.tolist()) == (("cat", "dog"), [[9, 5], [2, 7]])
    assert selection == Selection(matrix=True)
    assert count_file(save(content), selection) == (tally, selection)


@pytest.mark.parametrize(
    "content",
    [
        *LABELED,
        "true,predicted,cost\ncat,cat,9\ncat,dog,5\ndog,cat,2\ndog,dog,7\n",
        "Costs\nCost (EUR);Predicted;Actual;note\n9;cat;cat\n5,0;dog;cat;x\n2;cat;dog\n7;dog;dog",
        "cat,cat,9\ncat,dog,5\ndog,cat,2\ndog,dog,7\n",
        "cat,dog\n9,5\n2,7\n",
    ],
)
def test_costs_are_keyed_by_label_pair(save, content):
    costs = {("cat", "cat"): 9, ("cat", "dog"): 5, ("dog", "cat"): 2, ("dog", "dog"): 7}
    assert read_costs(save(content)) == costs


@pytest.mark.parametrize("content", ["9,   5\n2,   7\n", "Title\n9;5\n2;7", "9.0e0 5\n2 7\n"])
def test_unlabeled_matrix_follows_the_label_order(save, content):
    assert read_costs(save(content)).tolist() == [[9, 5], [2, 7]]
    assert count_file(save(content), Selection())[0].labels == (0, 1)
    tally, _ = count_file(save(content), Selection(labels=("b", "a")))
    assert (tally.labels, tally.counts.tolist()) == (("b", "a"), [[9, 5], [2, 7]])


@pytest.mark.parametrize("size", [2, 3, 4])
@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("header", [True, False])
def test_pandas_matrices_are_read(save, size, index, header):
    for counts in (
        np.arange(size * size).reshape(size, size) ** 2 + 3,
        1 - np.eye(size, dtype=int),
    ):
        path = save(pd.DataFrame(counts).to_csv(index=index, header=header))
        assert count_file(path, Selection(matrix=True))[0].counts.tolist() == counts.tolist()


def test_crosstab_margins_are_dropped(save, tmp_path):
    true, predicted = pd.Series(list("aabc"), name="true"), pd.Series(list("abbb"), name="pred")
    table = pd.crosstab(true, predicted, margins=True)
    table.to_excel(tmp_path / "a.xlsx")
    for path in (save(table.to_csv()), tmp_path / "a.xlsx"):
        tally, _ = count_file(path, Selection())
        assert tally.labels == ("a", "b", "c")
        assert tally.counts.tolist() == [[1, 1, 0], [0, 1, 0], [0, 1, 0]]


def test_listed_cells_are_counted(save):
    path = save("Prediction,Reference,Freq\na,a,9\nb,a,5\nb,b,7\n")
    tally, selection = count_file(path, Selection(matrix=True))
    assert tally.counts.tolist() == [[9, 5], [0, 7]]
    assert count_file(path, selection)[0] == tally


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("predicted,a,b\na,9,2\nb,5,7\n", "unclear whether its rows"),
        ("Predicted / Actual,a,b\na,9,2\nb,5,7\n", "unclear whether its rows"),
        ("Predicted\n,a,b\na,9,2\nb,5,7\n", "unclear whether its rows"),
        (",a,b\na,9,\nb,5,7\n", "Row 2 of"),
        (",a,b\na,5,1\nb,,7\n", "missing in row 3"),
        (",a,b\na,9,1\nb,five,7\n", "'five' in row 3"),
        (",a,b\na,9,1\na,5,7\n", "twice"),
        (',a,b\na,"1,200",1\nb,5,7\n', "could be 1.2 or 1200"),
    ],
)
def test_ambiguous_matrices_are_refused(save, content, message):
    with pytest.raises(InputError, match=message):
        count_file(save(content), Selection(matrix=True))
    with pytest.raises(InputError, match=message):
        read_costs(save(content))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("0.9,0.1\n0.2,0.8\n", "not rates"),
        ("9,-1\n2,8\n", "at least 0"),
        (",cat,Dogs\ncat,9,5\ndog,2,7\n", "Only one side.*'dog', 'Dogs'"),
        ("0,0\n0,0\n", "add up to"),
        ("1e300,1e308\n1e308,0\n", "add up to"),
        ("9,5,14\n2,7,9\n11,12,23\n", "totals"),
        ("9,5,1\n2,7,1\n", "not a matrix"),
        ("label,prediction\na,a\n", "not a matrix"),
    ],
)
def test_invalid_counts_are_refused(save, content, message):
    with pytest.raises(InputError, match=message):
        count_file(save(content), Selection(matrix=True))


@pytest.mark.parametrize("content", ["0,1\n1,1\n", "mine,theirs\n5,7\n7,7\n"])
def test_a_few_examples_are_not_taken_for_a_matrix(save, content):
    with pytest.raises(InputError, match="--matrix"):
        count_file(save(content), Selection())


@pytest.mark.parametrize(
    ("content", "costs"),
    [
        ("type,cost\nmiss,10\nfine,0\n", {"miss": 10, "fine": 0}),
        ("miss;1,5\nfine;0\n", {"miss": 1.5, "fine": 0}),
        ("Costs, March\ntype,cost\nbig loss,10\nfine,0\n", {"big loss": 10, "fine": 0}),
        ("0,1,5\n1,0,1\n", {("0", "1"): 5, ("1", "0"): 1}),
        ("note,cost,type\nrare,10,miss\n,0,fine\n", {"miss": 10, "fine": 0}),
        ("band,cost\n0,0\n1,5\n", {"0": 0, "1": 5}),
        ("true,pred,cost\n0,1,5\n1,0,1\n", {("0", "1"): 5, ("1", "0"): 1}),
        (
            "0,1,5\n1,0,1\n0,0,0\n1,1,0\n",
            {("0", "1"): 5, ("1", "0"): 1, ("0", "0"): 0, ("1", "1"): 0},
        ),
    ],
)
def test_cost_lists_are_read(save, content, costs):
    assert read_costs(save(content)) == costs


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("true,pred,cost\na,b,1\na,b,2\n", r"\('a', 'b'\) twice"),
        ("true,pred,cost\na,b,1\nb,a,\n", "Row 3 of"),
        ("true,pred,cost\na,b,1\nb,a,1,5\n", "Row 3 of"),
        ("type,cost\nmiss,\nfine,0\n", "Row 2 of"),
        ("from,to,cost\na,b,1\nb,a,2\n", "Name the columns"),
        ("a,b,\nb,a,2\n", "Cannot find costs"),
        ("", "Cannot find costs"),
    ],
)
def test_ambiguous_costs_are_refused(save, content, message):
    with pytest.raises(InputError, match=message):
        read_costs(save(content))


@pytest.mark.parametrize("name", ["All", "Sum", "Total"])
def test_totals_never_become_a_class(save, name):
    stale = f",a,b,{name}\na,90,3,93\nb,2,70,72\n{name},92,74,166\n"
    with pytest.raises(InputError, match="totals"):
        count_file(save(stale), Selection())
    with pytest.raises(InputError, match="totals"):
        certify_counts(pd.read_csv(save(stale), index_col=0))


def test_a_class_may_be_called_all(save):
    path = save(",AML,ALL\nAML,40,3\nALL,2,70\n")
    assert count_file(path, Selection())[0].counts.sum() == 115
    assert certify_counts(pd.read_csv(path, index_col=0)).m == 115


def test_transposed_crosstab_is_refused():
    true = pd.Series(["cat", "cat", "dog"], name="label")
    predicted = pd.Series(["cat", "dog", "dog"], name="y_pred")
    transposed = pd.crosstab(predicted, true)
    with pytest.raises(InputError, match="Transpose"):
        certify_counts(transposed)
    certificate = certify_counts(transposed.T)
    assert certificate.counts.tolist() == [[1, 1], [0, 1]]
    with pytest.raises(InputError, match="Transpose"):
        certificate.risk(transposed)


def test_default_polars_names_are_not_labels():
    certificate = certify_counts(pl.DataFrame(np.array([[9, 1], [2, 8]])))
    assert certificate.labels == (0, 1)
    assert certificate.risk(pl.DataFrame(np.array([[0, 20], [0, 0]]))).estimate == 1
