"""Named input that would give wrong rows is read rightly or refused, in Python's own terms."""

import re

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from depthlap_pyg import DepthLap, InputError, embed
from tests.support.model_cases import allow_unreached, communities

pytestmark = allow_unreached
TABLE = {"ash": [1.0, 0.0], "elm": [0.75, 0.25], "fir": [0.0, 1.0]}
EDGES = [("oak", "ash", 20), ("ash", "elm", 4), ("elm", "fir", 2), ("oak", "fir", 1)]
CASE = communities(nodes=480)
X = CASE.truth.numpy()
PAIRS = CASE.edges.T.numpy()


def frame(name):
    return pd.DataFrame(EDGES, columns=["source", "target", name])


def with_attribute(name):
    return [(source, target, {name: value}) for source, target, value in EDGES]


@pytest.mark.parametrize("name", ["plays", "Count", "rating"])
@pytest.mark.parametrize("form", [frame, with_attribute, lambda name: nx.Graph(with_attribute(name))])
def test_weights_count_under_any_usual_name(form, name):
    assert embed(TABLE, form(name))["oak"] == pytest.approx(embed(TABLE, EDGES)["oak"])
    unweighted = embed(TABLE, [edge[:2] for edge in EDGES])["oak"]
    assert embed(TABLE, form(name), weight=None)["oak"] == pytest.approx(unweighted)


def test_a_column_of_unknown_numbers_is_refused_and_one_of_ids_or_times_is_not():
    with pytest.raises(InputError, match="pass weight='km'"):
        embed(TABLE, frame("km"))
    assert embed(TABLE, frame("km"), weight="km")["oak"] == pytest.approx(embed(TABLE, EDGES)["oak"])
    for name in ("Id", "edge_id", "Unnamed: 0", "timestamp"):
        assert embed(TABLE, frame(name)) == embed(TABLE, frame(name), weight=None)


def test_arrivals_alone_may_have_weights_in_any_unit():
    arrivals = [(f"oak{k}", old, weight) for k in range(9) for old, weight in (("ash", 20), ("fir", 1))]
    tiny = [(new, old, weight * 1e-5) for new, old, weight in arrivals]
    assert embed(TABLE, tiny)["oak3"] == pytest.approx(embed(TABLE, arrivals)["oak3"], abs=0.01)


@pytest.mark.parametrize(
    ("shift", "message"), [(1, "off by one"), (-1, "off by one"), (7, "off by 7"), (380, "only 20 ids")]
)
def test_ids_that_do_not_match_are_refused_unless_the_model_is_not_strict(shift, message):
    order = np.random.default_rng(0).permutation(480)  # Otherwise a shift would move whole classes.
    table = dict(enumerate(X[order.argsort()][:400]))
    with pytest.raises(InputError, match=f"{message}.*strict=False"):
        embed(table, order[PAIRS] + shift)
    assert len(embed(table, order[PAIRS] + shift, model=DepthLap(variant="plain", strict=False))) > 400


def test_a_fitted_model_refuses_a_graph_in_another_numbering():
    model = DepthLap()
    embed(X[:400], PAIRS, model=model)
    arrivals = PAIRS[(PAIRS >= 400).any(1)]
    one_class = arrivals[arrivals[:, 0] % 4 == 0]
    for sound in (arrivals, one_class):
        assert len(embed(dict(enumerate(X[:400])), sound, model=model)) > 400
    other_numbers = np.r_[np.random.default_rng(0).permutation(400), 400:480]
    for pairs in (PAIRS, arrivals):
        with pytest.raises(InputError, match="numbers the nodes as the table does"):
            embed(X[:400], other_numbers[pairs], model=model)


def model_of(vectors, graph):
    model = DepthLap()
    embed(vectors, graph, model=model)
    return model


FACTS = [(source, "near", target) for source, target, _ in EDGES]
PAIR = TABLE, {name: row[::-1] for name, row in TABLE.items()}


@pytest.mark.parametrize(
    "call",
    [
        lambda: embed(TABLE, EDGES, model=model_of(TABLE, FACTS)),
        lambda: embed(TABLE, EDGES, model=model_of(PAIR, EDGES)),
        lambda: embed(TABLE, nx.DiGraph([("ash", "elm", {"relation": "a"}), ("elm", "oak")])),
        lambda: embed(pd.DataFrame([[1.0], [2.0]], ["ash", "ash"]), EDGES),
        lambda: embed((TABLE, TABLE), EDGES),
        lambda: embed(TABLE, pd.DataFrame(EDGES, columns=["user", "item", "weight"])),
        lambda: embed(X[:4], nx.to_scipy_sparse_array(nx.path_graph(5))[:, :3]),
    ],
)
def test_an_error_names_no_flag(call):
    with pytest.raises(InputError) as caught:
        call()
    assert not re.search(r"--[a-z]", str(caught.value))
