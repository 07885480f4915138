"""Ratings and features where PyG's users keep them are used or refused, and never dropped."""

import pytest
import torch
import torch_geometric.transforms as T
from torch import nn
from torch.testing import assert_close
from torch_geometric.data import Data, HeteroData
from torch_geometric.datasets import KarateClub
from torch_geometric.nn import DistMult

from depthlap_pyg import DepthLap, EmbedNewNodes, InputError, embed, evaluate, grow
from tests.growth.cases import ALL, EDGES, FACTS, OLD, RELATIONS, ROWS, check_rows, refused, table_of
from tests.support.growing import shop
from tests.support.model_cases import allow_unreached
from tests.support.stars import ITEMS, USERS, stars

pytestmark = allow_unreached

RATES = ("user", "rates", "item")
REVERSE = ("item", "rev_rates", "user")
STARS = stars()
OLD_USERS = 170
TABLES = {"user": STARS.truth[:OLD_USERS], "item": STARS.truth[USERS:]}


def cinema(**attributes):
    data = HeteroData({RATES: {"edge_index": STARS.edges - torch.tensor([[0], [USERS]]), **attributes}})
    data["user"].num_nodes = USERS
    data["item"].num_nodes = ITEMS
    return data


def by_grow(data):
    modules = {key: table_of(rows) for key, rows in TABLES.items()}
    grow(modules, data)
    return modules["user"].weight.detach()


def by_transform(data):
    for key, rows in TABLES.items():
        data[key].x = rows
    return EmbedNewNodes(mask_attr=None)(data)["user"].x


DOORS = {
    "grow": by_grow,
    "transform": by_transform,
    "predict": lambda data: DepthLap().fit(TABLES, data).predict(TABLES, data).x["user"],
    "embed": lambda data: embed(TABLES, data)["user"],
    "embed a pair": lambda data: embed(tuple(TABLES.values()), data)[0],
}
at_every_door = pytest.mark.parametrize("door", DOORS.values(), ids=DOORS)


def forward_alone(name):
    data = T.ToUndirected()(cinema())
    data[RATES][name] = STARS.ratings
    return data


def with_a_shuffled_mirror():
    data = cinema(edge_label=STARS.ratings)
    index = data[RATES].edge_index
    data["item", "rated_by", "user"].edge_index = index.flip(0)[:, torch.randperm(index.size(1))]
    return data


def as_the_training_split():
    split = T.RandomLinkSplit(
        0, 0, add_negative_train_samples=False, edge_types=RATES, rev_edge_types=REVERSE
    )
    return split(forward_alone("edge_label"))[0]


@at_every_door
@pytest.mark.parametrize(
    "make",
    [
        lambda: cinema(edge_label=STARS.ratings),
        lambda: cinema(edge_attr=STARS.ratings[:, None]),
        lambda: T.ToSparseTensor()(cinema(edge_attr=STARS.ratings)),
        lambda: forward_alone("edge_weight"),
        lambda: forward_alone("edge_label"),
        with_a_shuffled_mirror,
        as_the_training_split,
    ],
)
def test_ratings_are_used_wherever_they_are_kept(door, make):
    misses = (door(make()) - STARS.truth[:USERS])[OLD_USERS:] @ TABLES["item"].T
    assert misses.square().mean().sqrt() < 0.3


def test_evaluate_scores_ratings_in_edge_label():
    assert evaluate(TABLES, cinema(edge_label=STARS.ratings), share=0.51).setup["ratings"]


def with_genres(**attributes):
    data = cinema(**attributes)
    data["genre"].num_nodes = 6
    data["item", "has", "genre"].edge_index = torch.arange(ITEMS) % torch.tensor([[ITEMS], [6]])
    return data


def with_friends():
    data = cinema(edge_weight=STARS.ratings)
    data["user", "knows", "user"].edge_index = torch.randint(USERS, (2, 20_000))
    return data


def sampled_from_the_reverse():
    data = forward_alone("edge_label")
    return data.edge_subgraph({RATES: torch.arange(100, data[RATES].num_edges)})


@pytest.mark.parametrize("door", [by_grow, by_transform, DOORS["predict"]])
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: cinema(edge_label=torch.randint(5, STARS.ratings.shape)), "edge_label holds one number"),
        (lambda: cinema(edge_label=STARS.ratings, edge_attr=-STARS.ratings), "edge_label and edge_attr each"),
        (
            lambda: cinema(edge_label=STARS.ratings[:50], edge_label_index=STARS.edges[:, :50]),
            "edge_label_index",
        ),
        (lambda: with_genres(edge_label=STARS.ratings), "look like ratings"),
        (lambda: T.ToSparseTensor()(cinema(edge_label=STARS.ratings)), "cannot go with adj_t"),
        (with_friends, "look like ratings"),
        (sampled_from_the_reverse, "its reverse has other edges"),
    ],
)
def test_numbers_of_unclear_meaning_are_refused(door, make, message):
    with pytest.raises(InputError, match=message):
        door(make())


def test_a_model_of_ratings_takes_equal_ones_and_refuses_edges_without_any():
    model = DepthLap().fit(TABLES, cinema(edge_label=STARS.ratings))
    threes = torch.full_like(STARS.ratings, 3)
    by_label, by_weight = (
        model.predict(TABLES, cinema(**{name: threes})).x for name in ("edge_label", "edge_weight")
    )
    assert_close(by_label, by_weight)
    with pytest.raises(InputError, match=r"reads ratings, and edge_index of \('user', 'knows', 'user'\) has"):
        model.predict(TABLES, with_friends())


def test_labels_for_predicting_links_are_no_ratings():
    whole = Data(edge_index=EDGES, num_nodes=ALL)
    for split in T.RandomLinkSplit()(whole):
        expected = table_of()
        grow(expected, split.edge_index, num_nodes=ALL)
        table = table_of()
        grow(table, split)
        assert torch.equal(table.weight, expected.weight)


def test_weights_on_the_forward_relation_alone_count_in_full():
    data = shop()
    data["buys"].edge_weight = 0.1 + 5 * torch.rand(data["buys"].num_edges)
    both = T.ToUndirected()(data)
    del both["rev_buys"].edge_weight
    assert_close(EmbedNewNodes()(both)["user"].x, EmbedNewNodes()(data)["user"].x, atol=0.01, rtol=0)


def with_features():
    """The new nodes have no edges, and their features are their true rows in another basis."""
    features = ROWS @ torch.randn(ROWS.size(1), 20, generator=torch.Generator().manual_seed(0))
    return Data(features, EDGES[:, (EDGES < OLD).all(0)])


def test_features_in_x_place_nodes_without_edges():
    data = with_features()
    table = table_of()
    grow(table, data)
    check_rows(table.weight)
    check_rows(DepthLap().fit(ROWS[:OLD], data).predict(ROWS[:OLD], data).x)
    check_rows(embed(ROWS[:OLD], data))
    by_name = embed({node: ROWS[node] for node in reversed(range(OLD))}, data)
    check_rows(torch.stack([by_name[node] for node in range(ALL)]))
    spare = table_of(torch.cat([ROWS[:OLD], torch.zeros(100, ROWS.size(1))]))
    grow(spare, data, new_mask=torch.isin(torch.arange(300), torch.arange(OLD, ALL)))
    check_rows(spare.weight[:ALL])


def test_a_model_without_features_leaves_x_alone():
    model = DepthLap().fit(ROWS[:OLD], EDGES)
    assert torch.equal(
        model.predict(ROWS[:OLD], Data(with_features().x, EDGES)).x, model.predict(ROWS[:OLD], EDGES).x
    )


@pytest.mark.parametrize(
    "x",
    [
        ROWS[:OLD],
        2 * ROWS[:OLD],
        torch.cat([ROWS[:OLD], 5 * torch.ones(ALL - OLD, ROWS.size(1))]),
        torch.eye(ALL),
        torch.arange(ALL),
    ],
    ids=["table", "earlier table", "padded table", "identity", "ids"],
)
def test_an_x_that_holds_no_features_changes_nothing(x):
    expected = table_of()
    grow(expected, EDGES)
    table = table_of()
    assert grow(table, Data(x, EDGES)).choices["feature_ridge"] is None
    assert torch.equal(table.weight, expected.weight)


def test_features_with_gaps_are_refused_as_the_graphs_own():
    data = with_features()
    data.x[3, 0] = torch.nan
    with pytest.raises(InputError, match=r"graph's own 'x'.*NaN.*row 3"):
        grow(table_of(), data)


def test_the_data_of_the_readme():
    data = KarateClub()[0]
    data.new_mask = torch.arange(34) >= 30
    data.x = torch.eye(4)[data.y[:30]] + 0.1 * torch.randn(30, 4)
    table = nn.Embedding.from_pretrained(data.x.clone())
    grow(table, data)
    assert_close(table.weight, EmbedNewNodes()(data).x)


def test_the_new_edges_alone_are_refused_where_a_mean_could_be_wrong():
    data = shop()
    bought = data["buys"].edge_index
    is_new = data["user"].new_mask[bought[0]]
    is_new[:10] = True  # A few old users have bought something too.
    data["buys"].edge_index = bought[:, is_new]
    tables = {key: store.truth[~store.new_mask] for key, store in data.node_items()}
    for call in (
        EmbedNewNodes(),
        lambda graph: DepthLap().fit(tables, graph),
        lambda graph: embed(tables, graph),
    ):
        with pytest.raises(InputError, match=r"of the 75 old nodes of 'item'.*whole graph.*strict=False"):
            call(data)

    facts = FACTS[:, (FACTS[::2] >= OLD).any(0)]
    model = DistMult(OLD, RELATIONS, 8)
    with refused(model, "whole graph.*force=True"):
        grow(model, facts[::2], edge_type=facts[1])
    table = table_of()
    new_edges = EDGES[:, (EDGES >= OLD).any(0)]
    with refused(table, "Only 0 of the 200 old nodes"):
        grow(table, new_edges)
    grow(table, new_edges, force=True)
    check_rows(table.weight)
