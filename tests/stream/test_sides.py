import numpy as np
import pytest
import scipy.sparse as sp
import torch

from depthlap_pyg import DepthLap, InputError, NodeStream, embed
from tests.support.lives import stored_bytes
from tests.support.purchases import ITEMS, OLD_ITEMS, OLD_USERS, USERS, shop
from tests.support.worlds import assert_same


def start(alone=False, features=None, **options):
    (users, items), old, _ = shop()
    tables, model = (None if alone else users, items), DepthLap(tol=1e-6, refine=False, **options)
    embed(tables, old, features=features, model=model)
    return NodeStream(model, tables, old, features=features), model, tables


def rows(stream):
    sides = (("source", USERS), ("target", ITEMS))
    return [stream.vectors([(side, i) for i in range(count)]).numpy() for side, count in sides]


@pytest.mark.parametrize("alone", [False, True])
def test_arrivals_score_their_own_genre_and_a_refresh_gives_what_embed_gives(alone):
    stream, model, tables = start(alone)
    _, old, arriving = shop()
    for user in range(OLD_USERS, USERS):
        added = stream.add([pair for pair in arriving if pair[0] == user and pair[1] < OLD_ITEMS])
        assert added.names == [f"source:{user}"]
    stream.add([pair for pair in arriving if pair[1] >= OLD_ITEMS])
    users, items = rows(stream)
    scores = users @ items.T
    assert (scores[OLD_USERS:].argmax(1) % 3 == np.arange(OLD_USERS, USERS) % 3).all()
    assert (scores[:, OLD_ITEMS:].argmax(0) % 3 == np.arange(OLD_ITEMS, ITEMS) % 3).all()
    stream.refresh()
    for found, expected in zip(rows(stream), embed(tables, old + arriving, model=model), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-3)


def test_equal_ids_are_different_nodes_in_every_call(tmp_path):
    start()[0].save(tmp_path)
    with NodeStream.open(tmp_path) as stream:
        first = stream.add([("twin", 7), (7, "twin"), ("twin", "twin")], batch_id="a")
        assert stream.two_sided and first.names == ["source:twin", "target:twin"]
        stream.remove_edges([("twin", "twin")])
        stream.remove(["source:7", ("source", "twin")])
        assert stream.stale == ["target:twin"]
        stream.compact()
    with NodeStream.open(tmp_path) as stream:
        assert "target:7" in stream and "source:7" not in stream
        assert stream.add([("twin", 7), (7, "twin"), ("twin", "twin")], batch_id="a").names == ["target:twin"]
        with pytest.raises(InputError, match="does not say which"):
            stream.vectors([7])
    assert b'"source:7"' not in stored_bytes(tmp_path) and b"source:twin" not in stored_bytes(tmp_path)


def test_a_matrix_brings_only_the_nodes_that_have_entries():
    stream = start()[0]
    stream.remove(["source:3"])
    matrix = sp.coo_array(([2.0, 1.0], ([130, 130], [0, 3])), (USERS, ITEMS))
    assert_same(stream.query(matrix), stream.query([(130, 0, 2.0), (130, 3, 1.0)]), tolerance=0)


@pytest.mark.filterwarnings("ignore::depthlap_pyg.errors.UnreachedWarning")
def test_each_side_has_features_of_its_own():
    users, items = np.eye(4)[np.arange(USERS) % 3], np.eye(3)[np.arange(ITEMS) % 3]
    stream, model, tables = start(features=(users[:OLD_USERS], items[:OLD_ITEMS]), feature_weight=1.0)
    arriving = [(OLD_USERS, 0, 1.0), (0, OLD_ITEMS, 0.0)]
    found = stream.query(arriving, features=({OLD_USERS: users[OLD_USERS]}, {OLD_ITEMS: items[OLD_ITEMS]}))
    features = users[: OLD_USERS + 1], items[: OLD_ITEMS + 1]
    expected = embed(tables, shop()[1] + arriving, features=features, model=model, only_new=True)
    torch.testing.assert_close(found.x, torch.from_numpy(np.concatenate(expected)), atol=1e-3, rtol=0)
    with pytest.raises(InputError, match="targets have 4 columns, but had 3"):
        stream.query(arriving, features=(None, {OLD_ITEMS: users[0]}))


def test_the_model_and_the_tables_must_agree_on_the_sides():
    _, model, tables = start()
    with pytest.raises(InputError, match="node_type cannot go with a table for each"):
        NodeStream(model, tables, shop()[1], node_type={})
    one_kind = DepthLap(variant="plain")
    embed(tables[0], shop()[1], model=one_kind)
    with pytest.raises(InputError, match="one kind"):
        NodeStream(one_kind, tables, shop()[1])
