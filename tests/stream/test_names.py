import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch

from depthlap_pyg import DepthLap, InputError, NodeStream, UnreachedWarning, embed
from tests.support.worlds import FEATURES, OLD, assert_same, stream_of, world

NAMES = [f"nöde {i}" for i in range(OLD)]
ARRIVING = [("zoe", NAMES[0], 2.0), (NAMES[3], "yan", 1.0), ("yan", "zoe", 0.5)]
ARRIVING_IDS = torch.tensor([[OLD, 3, OLD + 1], [0, OLD + 1, OLD]]), torch.tensor([2.0, 1.0, 0.5])


def by_name(rows):
    return None if rows is None else dict(zip(NAMES, rows.numpy(), strict=True))


def triples(edges, weight):
    return [(NAMES[u], NAMES[v], w) for (u, v), w in zip(edges.t().tolist(), weight.tolist(), strict=True)]


def named_stream(variant="plain", container=dict):
    model, x, edges, weight, features = world(variant)
    return NodeStream(model, container(by_name(x)), triples(edges, weight), features=by_name(features))


def keyed(table):
    vectors = pytest.importorskip("gensim.models").KeyedVectors(6)
    vectors.add_vectors(list(table), list(table.values()))
    return vectors


@pytest.mark.parametrize("container", [dict, keyed, lambda table: pd.DataFrame(table).T])
def test_names_give_what_ids_give(container):
    stream, numbered = named_stream(container=container), stream_of()
    assert stream.query(ARRIVING).names == ["zoe", "yan"]
    assert "zoe" not in stream
    assert_same(stream.add(ARRIVING), numbered.add(*ARRIVING_IDS))
    assert "zoe" in stream
    assert stream.names == [*NAMES, "zoe", "yan"]
    assert_same(stream.add(nx.Graph([("xi", "yan")])), numbered.add(torch.tensor([[OLD + 2], [OLD + 1]])))
    assert_same(stream.refresh(["zoe", NAMES[1]]), numbered.refresh([OLD, 1]))
    torch.testing.assert_close(stream.vectors(["xi", NAMES[1]]), numbered.vectors([OLD + 2, 1]))


def test_features_go_by_name_and_may_be_missing_for_some():
    rows = torch.zeros(2, FEATURES)
    rows[1, :4] = 1
    found = named_stream("words").query(ARRIVING, features={"other": np.ones(FEATURES), "yan": rows[1]})
    assert_same(found, stream_of("words").query(*ARRIVING_IDS, features=rows))


def test_a_name_is_its_text():
    stream = named_stream()
    stream.add([(7, NAMES[0]), (("user", np.int64(3)), 7)])
    assert stream.add([("7", np.int64(7)), (7.0, ("user", 3)), ("no\u0308de 1", 7)]).names == []
    with pytest.warns(UnreachedWarning):
        assert stream.add([("007", "007")]).names == ["007"]


@pytest.mark.filterwarnings("ignore::depthlap_pyg.errors.UnreachedWarning")
def test_a_model_fitted_by_name_takes_rows_in_any_order():
    _, x, edges, weight, _ = world()
    model, table, graph = DepthLap(variant="plain"), by_name(x), triples(edges, weight)
    expected = embed(table, graph + ARRIVING, model=model)
    found = NodeStream(model, dict(reversed(table.items())), graph).query(ARRIVING)
    np.testing.assert_allclose(found.x, [expected[name] for name in found.names], atol=2e-3)


def test_names_last_in_a_folder(tmp_path):
    stream = named_stream()
    stream.add(ARRIVING)
    stream.save(tmp_path / "stream")
    with NodeStream.open(tmp_path / "stream") as opened:
        added = opened.add([("名前\n", "zoe")])
    with NodeStream.open(tmp_path / "stream") as opened:
        assert opened.names[-3:] == ["zoe", "yan", "名前\n"]
        assert torch.equal(opened.vectors(["名前\n"]), added.x)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda stream: stream.add([("zoe", NAMES[0], -1.0)]), "negative"),
        (lambda stream: stream.add([("zoe", object())]), "must be text"),
        (lambda stream: stream.add(ARRIVING, torch.ones(3)), "carry their own weights"),
        (lambda stream: stream.add(ARRIVING, num_new=3), "goes by names"),
        (lambda stream: stream.add(ARRIVING, features=np.ones((2, 3))), "must have names"),
        (lambda stream: stream.vectors(["zoe"]), "such as 'zoe'"),
        (lambda stream: stream.refresh(NAMES[0]), "Put it in a list"),
        (lambda _: NodeStream(world()[0], by_name(world()[1]), ARRIVING), "add the others"),
        (lambda _: NodeStream(world()[0], {1: [1.0], "1": [2.0]}, []), "both read '1'"),
    ],
)
def test_a_rejected_call_takes_no_name(call, message):
    stream = named_stream()
    with pytest.raises(InputError, match=message):
        call(stream)
    assert stream.names == NAMES


def test_a_removed_name_may_come_back_as_a_new_node(tmp_path):
    named_stream().save(tmp_path)
    with NodeStream.open(tmp_path) as stream:
        first = stream.add(ARRIVING, batch_id="a")
        assert stream.add(ARRIVING[::-1], batch_id="a").names == first.names
        stream.remove_edges([("zoe", "yan")])
        assert stream.stale == ["zoe", "yan"]
        assert stream.remove(["zoe", NAMES[7]]).tolist() == [7, OLD]
        with pytest.raises(InputError, match=r"such as 'zoe'.*removed"):
            stream.vectors(["zoe"])
        assert stream.export(since=0).removed_names == [NAMES[7], "zoe"]
        assert stream.add([("zoe", NAMES[8])]).n_id.tolist() == [OLD + 2]
    for _ in range(2):
        with NodeStream.open(tmp_path) as stream:
            assert stream.names[-3:] == [None, "yan", "zoe"] and NAMES[7] not in stream
            assert stream.add(ARRIVING, batch_id="a").names == ["yan"]
            stream.compact()


def test_types_go_by_name():
    model, x, edges, weight, _ = world("types")
    types = {name: i % 3 for i, name in enumerate(NAMES)}
    stream = NodeStream(model, by_name(x), triples(edges, weight), node_type=types)
    with pytest.raises(InputError, match="lacks 1 node, such as 'yan'"):
        stream.add(ARRIVING, node_type={"zoe": 2})
    found = stream.add(ARRIVING, node_type=pd.Series({"yan": 0, "zoe": 2}))
    assert_same(found, stream_of("types").add(*ARRIVING_IDS, node_type=[2, 0]))


@pytest.mark.parametrize(("name", "message"), [(b"zoe", "decode it"), ("zoe \ud83d", "half a character")])
def test_a_name_that_cannot_be_written_is_refused_at_the_door(name, message):
    stream, (model, x, *_) = named_stream(), world()
    with pytest.raises(InputError, match=message):
        stream.add([(name, NAMES[0])])
    with pytest.raises(InputError, match=message):
        NodeStream(model, dict(zip([name, *NAMES[1:]], x, strict=True)), [])
    assert stream.names == NAMES


def test_absent_names_may_be_declared_fine_but_not_those_in_bytes():
    stream = named_stream()
    assert stream.remove(["nobody", NAMES[2]], missing_ok=True).tolist() == [2]
    stream.remove_edges([("nobody", NAMES[0]), (NAMES[2], NAMES[1])], missing_ok=True)
    with pytest.raises(InputError, match="decode it"):
        stream.remove([NAMES[3].encode()], missing_ok=True)
    assert stream.version == 1
