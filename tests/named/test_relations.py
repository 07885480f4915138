import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch

from depthlap_pyg import DepthLap, DepthLapWarning, InputError, embed
from tests.support.facts import FACTS, NAMES, NEW_FACTS, OLD_FACTS, PLACES, TABLE, TURNS, places

OLD = dict(zip(NAMES, TABLE, strict=True))
FRAME = pd.DataFrame(FACTS, columns=["head", "relation", "tail"])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path, fitted = tmp_path_factory.mktemp("model") / "model.safetensors", DepthLap()
    embed(OLD, OLD_FACTS, model=fitted)
    fitted.save(path)
    return DepthLap.load(path)


@pytest.mark.parametrize(
    "graph",
    [
        FACTS,
        np.array(FACTS),
        pd.DataFrame(FACTS),
        FRAME[["tail", "head", "relation"]].assign(weight=2),
        nx.from_pandas_edgelist(FRAME, "head", "tail", "relation", nx.MultiDiGraph),
        [(head, len(kind), tail) for head, kind, tail in FACTS],
    ],
    ids=lambda graph: type(graph).__name__,
)
def test_a_fact_has_a_relation_and_a_direction(graph):
    assert places(embed(OLD, graph)) == PLACES


def test_numbered_entities_with_named_relations():
    number = {name: at for at, name in enumerate([*NAMES, *PLACES])}
    grown = embed(TABLE, [(number[head], kind, number[tail]) for head, kind, tail in FACTS])
    assert places(dict(zip(number, grown, strict=True))) == PLACES


def test_numbered_facts_are_not_taken_for_weights_and_the_advice_works():
    number = {name: at for at, name in enumerate([*NAMES, *PLACES])}
    rows = np.array([(number[head], len(kind), number[tail]) for head, kind, tail in FACTS])
    for graph in (rows, rows.tolist()):
        with pytest.raises(InputError, match="a frame with the columns head, relation and tail"):
            embed(TABLE, graph)
    grown = embed(TABLE, pd.DataFrame(rows, columns=FRAME.columns))
    assert places(dict(zip(number, grown, strict=True))) == PLACES


def test_a_column_that_is_not_used_is_said():
    with pytest.raises(DepthLapWarning, match="column 'kind' is not used"):
        embed(OLD, FRAME[["head", "tail"]].assign(kind="x"))
    assert places(embed(OLD, FRAME.assign(rating=2))) == PLACES


def test_a_saved_model_finds_its_relations_by_name(model):
    assert model.relation_names == ["faces", "next to"]
    assert places(embed(OLD, NEW_FACTS, model=model)) == PLACES
    assert places(embed(OLD, NEW_FACTS[::-1], model=model)) == PLACES


def test_old_facts_and_arrivals():
    assert places(embed(OLD, NEW_FACTS[::-1], old_graph=OLD_FACTS)) == PLACES


def test_an_unseen_relation_gets_one_warning_with_its_name(model):
    with pytest.warns(
        DepthLapWarning, match="1 facts? ha.* a relation that fit never saw .*'fazes'"
    ) as caught:
        assert "odd" in embed(OLD, [*NEW_FACTS, ("odd", "fazes", "e1")], model=model)
    assert len(caught) == 1


@pytest.mark.parametrize(
    "vectors",
    [
        dict(zip(NAMES, TURNS, strict=True)),
        dict(zip(NAMES, torch.from_numpy(TURNS), strict=True)),
        pd.DataFrame(TURNS.astype(np.complex128), NAMES),
    ],
    ids=["arrays", "tensors", "frame"],
)
def test_a_complex_table_comes_back_complex(vectors):
    old, rows = (t.T if isinstance(t, pd.DataFrame) else t for t in (vectors, embed(vectors, FACTS)))
    assert rows["after"].dtype == old["e0"].dtype and (rows["e7"] == old["e7"]).all()
    assert places({name: np.array(rows[name].tolist()) for name in PLACES}) == PLACES


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"graph": [*FACTS, ("e1", "e2")]}, r"holds facts, .* but item 243 is \('e1', 'e2'\)"),
        ({"graph": [(head, tail, kind) for head, kind, tail in FACTS]}, r"A fact is \(head, relation, tail"),
        ({"graph": [("e1", "new")]}, "fitted with relations, and graph has none"),
        ({"old_graph": [("e1", "e2")]}, "Only one of old_graph and graph has relations"),
        ({"features": dict(zip(NAMES, TURNS, strict=True))}, "features must be real"),
    ],
)
def test_bad_input(model, arguments, message):
    with pytest.raises(InputError, match=message):
        embed(**{"vectors": OLD, "graph": FACTS, "model": model, **arguments})


def test_a_model_without_relations_merges_them_and_says_so():
    table, pairs = dict(zip(NAMES, TURNS, strict=True)), [(head, tail) for head, _, tail in FACTS]
    model = DepthLap(zeta=0.1)
    expected = embed(table, pairs, model=model)
    for given in (model, model.unfitted()):
        with pytest.warns(DepthLapWarning, match="merged into one undirected graph"):
            rows = embed(table, FACTS, model=given)
        assert np.allclose(rows["after"], expected["after"])
