import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch

from depthlap_pyg import DepthLap, DepthLapWarning, InputError, UnreachedWarning, embed
from tests.support.shop import GENRE, ITEMS, LIKED, OLD, TASTE, USERS, share_in_taste

PAIRS = list(zip(*(ends.tolist() for ends in LIKED.nonzero()), strict=True))
RATINGS = pd.DataFrame(PAIRS, columns=["user_id", "item_id"])


@pytest.fixture(scope="module")
def model():
    fitted = DepthLap()
    embed((USERS, ITEMS), LIKED, model=fitted)
    return fitted


def same(found, expected):
    return all(np.allclose(a, b, atol=0.02 * np.abs(b).max()) for a, b in zip(found, expected, strict=True))


def test_two_arrays_and_a_rectangular_matrix(model):
    users, items = embed((USERS, ITEMS), LIKED, model=model)
    assert (len(users), len(items)) == LIKED.shape
    assert np.array_equal(users[: OLD[0]], USERS) and np.array_equal(items[: OLD[1]], ITEMS)
    assert share_in_taste(users, items) > 0.9


@pytest.mark.parametrize(
    "graph",
    [
        PAIRS[::-1],
        torch.tensor(PAIRS).T,
        torch.tensor(LIKED.toarray()).to_sparse(),
        RATINGS.assign(timestamp=7).iloc[:, ::-1],
        RATINGS.set_axis(["shop", "part"], axis=1),
    ],
    ids=lambda graph: type(graph).__name__,
)
def test_every_kind_of_interactions(model, graph):
    assert same(embed((USERS, ITEMS), graph, model=model), embed((USERS, ITEMS), LIKED, model=model))


def test_a_networkx_graph_marks_its_sides(model):
    graph = nx.bipartite.from_biadjacency_matrix(LIKED)
    shuffled = nx.Graph()
    shuffled.add_nodes_from(reversed(list(graph.nodes(data=True))))
    shuffled.add_edges_from(graph.edges)
    users, items = embed((USERS, dict(enumerate(ITEMS, 150))), shuffled)
    assert share_in_taste(users, [items[150 + item] for item in range(80)]) > 0.9
    with pytest.raises(InputError, match="does not tell its two sides apart"):
        embed((USERS, ITEMS), nx.Graph(PAIRS), model=model)


def test_ratings_are_weights(model):
    ratings = RATINGS.assign(rating=np.random.default_rng(0).choice([1, 5], len(PAIRS)))
    weighted = embed((USERS, ITEMS), ratings, model=model)
    assert same(weighted, embed((USERS, ITEMS), list(ratings.itertuples(index=False)), model=model))
    assert not same(weighted, embed((USERS, ITEMS), ratings, model=model, weight=None))
    with pytest.raises(InputError, match="column 'joy' may hold the edges' weights"):
        embed((USERS, ITEMS), ratings.rename(columns={"rating": "joy"}), model=model)


def test_each_side_keeps_its_container_and_gets_its_report(model):
    users = pd.DataFrame(np.float64(USERS)).rename_axis("user_id")[::-1]
    items = {str(item): torch.from_numpy(row) for item, row in enumerate(ITEMS)}
    (new_users, new_items), reports = embed((users, items), RATINGS, model=model, return_report=True)
    pd.testing.assert_frame_equal(new_users[: OLD[0]], users)
    found = new_users.sort_index(), torch.stack([new_items[str(item)] for item in range(80)])
    assert same(found, embed((USERS, ITEMS), LIKED, model=model))
    assert [set(report) for report in reports] == [set(range(130, 150)), set(map(str, range(70, 80)))]


def test_a_saved_model_knows_both_sides_by_name(model, tmp_path):
    model.save(tmp_path / "model.safetensors")
    saved = DepthLap.load(tmp_path / "model.safetensors")
    assert (saved.names[7], saved.names[OLD[0] + 7]) == ("source:7", "target:7")
    arrivals = [("ann", int(item)) for item in np.flatnonzero(GENRE[: OLD[1]] == 2)[:8]]
    users, items = embed((dict(enumerate(USERS[:99])), ITEMS), arrivals, model=saved, only_new=True)
    assert (list(users), len(items), GENRE[(ITEMS @ users["ann"]).argmax()]) == (["ann"], 0, 2)
    with pytest.raises(InputError, match="fitted on two kinds of node"):
        embed(USERS, PAIRS, model=saved)


def test_a_user_whose_taste_has_changed_is_refreshed(model):
    other = (TASTE[7] + 1) % 3
    pairs = [pair for pair in PAIRS if pair[0] != 7] + [(7, i) for i in np.flatnonzero(other == GENRE)[:9]]
    users, items = embed((USERS, ITEMS), pairs, model=model, refresh=([7], [2]))
    assert GENRE[(ITEMS @ users[7]).argmax()] == other and TASTE[(USERS @ items[2]).argmax()] == GENRE[2]
    for grown, old, changed in ((users, USERS, 7), (items, ITEMS, 2)):
        assert np.flatnonzero((grown[: len(old)] != old).any(1)).tolist() == [changed]


@pytest.mark.parametrize("relation", [(), ("about",)])
def test_evidence_flows_through_a_side_that_has_no_vectors(relation):
    rng = np.random.default_rng(0)
    films = np.float32(np.eye(5)[np.arange(150) % 5] + rng.normal(0, 0.1, (150, 5)))
    pairs = [
        (film, *relation, f"tag{film % 5 + 5 * rng.integers(6)}") for film in range(170) for _ in range(4)
    ]
    grown, tags = embed((films, None), pairs)
    assert (grown[150:].argmax(1) == np.arange(20) % 5).all() and len(tags) == 30


def test_old_interactions_and_arrivals(model):
    is_old = (list(OLD) > RATINGS).all(axis=1)
    joined = embed((USERS, ITEMS), RATINGS[~is_old], old_graph=RATINGS[is_old])
    assert same(joined, embed((USERS, ITEMS), LIKED, model=model))


@pytest.mark.parametrize("name", [int, "user {}".format, lambda user: 10**9 + user])
@pytest.mark.parametrize("items", [ITEMS, pd.DataFrame(ITEMS).rename_axis("item")], ids=["array", "frame"])
def test_the_items_alone(items, name):
    users, same_items = embed((None, items), [(name(user), item) for user, item in PAIRS if item < OLD[1]])
    assert np.array_equal(same_items, ITEMS)
    rows = users.T if isinstance(users, pd.DataFrame) else users
    assert share_in_taste([rows[name(user)] for user in range(150)], ITEMS) > 0.9


def test_a_model_of_the_items_alone_serves_later_days():
    model = DepthLap()
    users, _ = embed((None, ITEMS), LIKED[:100, : OLD[1]], model=model)
    assert share_in_taste(*embed((None, ITEMS), LIKED, model=model)) > 0.9
    assert share_in_taste(*embed((users, ITEMS), LIKED, model=model)) > 0.9
    assert [len(rows) for rows in embed((None, ITEMS), [], model=model, only_new=True)] == [0, 0]


def test_the_users_alone_reach_items_that_arrive_with_new_users():
    assert share_in_taste(*embed((USERS, None), LIKED)) > 0.9


def test_each_side_has_its_own_features():
    liked = scipy.sparse.block_diag([LIKED, scipy.sparse.csr_array((1, 1))])
    features = np.eye(3)[[*TASTE, 1]], scipy.sparse.csr_array(np.eye(5)[[*GENRE, 2]])
    with pytest.warns(UnreachedWarning, match="source 150"):
        users, items = embed((USERS, ITEMS), liked, features=features)
    assert (GENRE[(ITEMS @ users[-1]).argmax()], TASTE[(USERS @ items[-1]).argmax()]) == (1, 2)


def test_a_relation_between_two_sides_is_no_target():
    model = DepthLap()
    grown = embed((USERS, ITEMS), [(user, "bought", item) for user, item in PAIRS], model=model)
    assert model.relation_names == ["bought"] and [len(rows) for rows in grown] == [150, 80]
    assert share_in_taste(*grown) > 0.9


def test_signs_of_a_mistake_are_not_passed_over():
    with pytest.raises(InputError, match=r"in both 'user_id' and 'item_id'.*pair of tables"):
        embed(USERS, RATINGS)
    items = {f"i{item}": row for item, row in enumerate(ITEMS)}
    with pytest.warns(DepthLapWarning, match="read as one kind"):
        embed(items, RATINGS.assign(item_id="i" + RATINGS.item_id.astype(str)))
    with pytest.raises(InputError, match=r"vectors of vectors\[0\] fit the targets of graph better"):
        embed((ITEMS, USERS), RATINGS)
    with pytest.raises(InputError, match="both sides have the same table"):
        embed((USERS, USERS), RATINGS)
    with pytest.raises(InputError, match="occur only among the targets"):
        embed((items, None), [(user, f"i{item}") for user, item in PAIRS])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"vectors": USERS}, "is 150 x 80.*pair of tables"),
        ({"vectors": (None, None)}, "at least one side"),
        ({"vectors": (USERS, ITEMS, ITEMS)}, "must be a pair"),
        ({"vectors": (USERS, ITEMS[:, :3])}, "rows of 4 numbers, and .* of 3 numbers"),
        ({"vectors": ({"ann": USERS[0]}, ITEMS)}, "No edge joins two nodes that have a vector"),
        ({"vectors": (None, {"tea": ITEMS[0]})}, "No id is shared by the targets of graph"),
        ({"refresh": [1, 2, 3]}, "refresh must be a pair"),
        ({"features": np.eye(3)[TASTE]}, "features must be a pair"),
        ({"graph": RATINGS.assign(rating=1, plays=2)}, "pass weight="),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(InputError, match=message):
        embed(**{"vectors": (USERS, ITEMS), "graph": LIKED, **arguments})
