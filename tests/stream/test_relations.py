import functools
import random

import numpy as np
import pytest
import torch

from depthlap_pyg import DepthLap, DepthLapWarning, InputError, NodeStream, embed
from depthlap_pyg.stream import local
from tests.support.lives import stored_bytes
from tests.support.turning import FACTS, NAMES, OLD, STEPS, ring
from tests.support.worlds import assert_same

pytestmark = pytest.mark.filterwarnings("ignore::depthlap_pyg.errors.UnreachedWarning")


def by_id():
    model, x, edges, types = ring()
    return NodeStream(model, x, edges, edge_type=types)


@functools.cache
def named_model():
    table, model = dict(zip(NAMES, ring()[1].numpy(), strict=True)), DepthLap()
    embed(table, FACTS, model=model)
    return model, table


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_a_random_life_in_a_folder_equals_predict(tmp_path, dtype):
    model, x, edges, types = ring(dtype)
    NodeStream(model, x, edges, edge_type=types).save(tmp_path)
    stream, rng, inferred = NodeStream.open(tmp_path), random.Random(0), torch.zeros(OLD, dtype=torch.bool)
    facts, present = dict.fromkeys(zip(*edges.tolist(), types.tolist(), strict=True), 1.0), [*range(OLD)]
    trusted = ~inferred

    def predict(**options):
        listed = torch.tensor(list(facts)).T
        given = {"edge_type": listed[2], "trusted": trusted, "only_new": True}
        return model.predict(x, listed[:2], torch.tensor(list(facts.values())), **given, **options)

    for step in range(40):
        if step % 4 in (0, 1):
            new = [len(x), len(x) + 1]
            batch = [
                (*rng.sample([rng.choice(new), rng.choice(present[-20:] + new * 5)], 2), rng.randrange(3))
                for _ in range(5)
            ]
            batch += [batch[0], rng.choice(list(facts))]
            listed, weight = torch.tensor(batch).T, torch.tensor([rng.choice([0, 0.5, 1, 2]) for _ in batch])
            for fact, value in zip(batch, weight.tolist(), strict=True):
                if value and fact[0] != fact[1]:
                    facts[fact] = facts.get(fact, 0) + value
            for _ in range(2):
                added = stream.add(listed[:2], weight, edge_type=listed[2], num_new=2, batch_id=step)
            assert_same(added, predict(num_nodes=len(x) + 2))
            x, trusted, present = torch.cat([x, added.x]), torch.cat([trusted, added.reached]), present + new
            inferred = torch.cat([inferred, torch.ones(2, dtype=torch.bool)])
        elif step % 4 == 2:
            stream.remove([gone := present.pop(rng.randrange(-10, 0))])
            facts, inferred[gone] = (
                {fact: value for fact, value in facts.items() if gone not in fact[:2]},
                False,
            )
            del facts[cut := rng.choice(list(facts)[-20:])]
            stream.remove_edges(torch.tensor(cut[:2])[:, None], edge_type=cut[2:])
        else:
            expected, changed = predict(new_mask=inferred), stream.refresh()
            torch.testing.assert_close(stream.vectors(expected.n_id), expected.x, atol=2e-4, rtol=2e-4)
            x, trusted[expected.n_id] = x.index_copy(0, changed.n_id, changed.x), expected.reached
            if step % 8 == 3:
                stream.compact()
            stream.close()
            stream = NodeStream.open(tmp_path)
    index, weight, relation = stream.edges(return_type=True)
    assert (
        dict(zip(zip(*index.tolist(), relation.tolist(), strict=True), weight.tolist(), strict=True)) == facts
    )
    assert torch.equal(stream.export().x, x[present]) and stream.info()["edges"] == len(facts)


def test_facts_by_name_have_a_direction():
    model, table = named_model()
    stream, arriving = (
        NodeStream(model, table, FACTS),
        [("before", "next", NAMES[60]), (NAMES[60], "next", "after")],
    )
    found, expected = stream.query(arriving), embed(table, FACTS + arriving, model=model)
    np.testing.assert_allclose(found.x, [expected[name] for name in found.names], atol=1e-3)
    assert torch.cosine_similarity(found.x, ring()[1][[45, 75]]).min() > 0.9
    assert_same(stream.query([fact[::2] for fact in arriving], edge_type=["next", "next"]), found)
    numbered = stream.query([(7, "next", NAMES[60])]).x, stream.query([(NAMES[60], "next", 7)]).x
    torch.testing.assert_close(torch.cat(numbered), found.x, atol=1e-3, rtol=0)


def test_an_unseen_relation_warns_and_keeps_its_name(tmp_path):
    NodeStream(*named_model(), FACTS).save(tmp_path)
    arriving = [("guest", "likes", NAMES[0]), ("guest", "hates", NAMES[1]), ("guest", "far", NAMES[1])]
    with NodeStream.open(tmp_path) as stream, pytest.warns(DepthLapWarning, match=r"2 facts .*'likes'"):
        first = stream.add(arriving, batch_id="a")
    for _ in range(2):
        with NodeStream.open(tmp_path) as stream:
            assert stream.relation_names == [*sorted(STEPS), "likes", "hates"]
            assert_same(stream.add(arriving[::-1], batch_id="a"), first, tolerance=0)
            with pytest.raises(InputError, match="other content"):
                stream.add([("guest", "near", NAMES[0]), *arriving[1:]], batch_id="a")
            stream.compact()
    with NodeStream.open(tmp_path) as stream:
        stream.remove_edges(arriving[:1])
        with pytest.raises(InputError, match="such as one from 'node-001' to 'guest'"):
            stream.remove_edges([(NAMES[1], "guest")])
        stream.remove_edges([("guest", NAMES[1])])
        assert stream.info()["edges"] == len(FACTS) and stream.stale == ["guest"]
        stream.remove(["guest"])
        stream.compact()
    assert b"guest" not in stored_bytes(tmp_path)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: NodeStream(*ring()[:3]), "fitted with relations, and edge_index has none"),
        (lambda: by_id().add(torch.tensor([[OLD], [0]])), "these edges have none"),
        (lambda: by_id().add(torch.tensor([[OLD], [0]]), edge_type=[0, 1]), "for each of the 1 edges"),
        (lambda: by_id().add(torch.tensor([[OLD], [0]]), edge_type=[-1]), "Count from 0"),
        (lambda: by_id().remove_edges(torch.tensor([[0], [1]]), edge_type=[0]), "from 0 to 1"),
        (lambda: NodeStream(*named_model(), FACTS).add([("guest", NAMES[0])]), "these edges have none"),
    ],
)
def test_unusable_facts_are_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize("facts", [5, 100])
@pytest.mark.parametrize("extra", ["node_type", "features", "degree_power", None])
def test_entities_with_known_neighbours_take_the_short_path_and_equal_predict(monkeypatch, extra, facts):
    _, x, edges, types = ring()
    by_node = {"node_type": torch.arange(OLD + 2) % 2, "features": torch.randn(OLD + 2, 4)}
    given = {name: values for name, values in by_node.items() if name == extra}
    old, new = (
        {name: values[part] for name, values in given.items()} for part in (slice(OLD), slice(OLD, None))
    )
    options = {"features": {"feature_weight": 1.0}, "degree_power": {"degree_power": 0.5}}.get(extra, {})
    weight = torch.rand(edges.size(1) + facts) + 0.1
    model = DepthLap(tol=1e-6, **options).fit(x, edges, weight[:-facts], edge_type=types, **old)
    stream = NodeStream(model, x, edges, weight[:-facts], edge_type=types, **old)
    index, relation = (
        torch.stack([OLD + torch.arange(facts) % 2, torch.randint(OLD, (facts,))]),
        torch.arange(facts) % 3,
    )
    index[:, ::3] = index[:, ::3].flip(0)
    given |= {"edge_type": torch.cat([types, relation]), "only_new": True}
    expected = model.predict(x, torch.cat([edges, index], 1), weight, **given)
    monkeypatch.delattr(local, "predict")
    assert_same(stream.query(index, weight[-facts:], edge_type=relation, **new), expected)
    with torch.autocast("cpu"):
        assert_same(stream.add(index, weight[-facts:], edge_type=relation, **new), expected)
