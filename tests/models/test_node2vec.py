import pytest
import torch
from torch.nn.functional import normalize

from depthlap_pyg import InputError
from depthlap_pyg.models.node2vec import node2vec

GROUP = torch.arange(120) // 40
PAIRS = torch.combinations(torch.arange(120)).T
INSIDE = GROUP[PAIRS[0]] == GROUP[PAIRS[1]]
DRAW = torch.rand(PAIRS.size(1), generator=torch.Generator().manual_seed(0))
EDGES = PAIRS[:, torch.where(INSIDE, 0.2, 0.005) > DRAW]


def share_nearest_to_own_group(x):
    unit = normalize(x - x.mean(0))
    return (GROUP[(unit @ unit.T).fill_diagonal_(-1).argmax(1)] == GROUP).float().mean()


def test_communities_are_found():
    x = node2vec(EDGES, dim=16)
    assert x.shape == (120, 16)
    assert x.dtype == torch.float32
    assert share_nearest_to_own_group(x) > 0.95


def test_weights_alone_can_carry_the_communities():
    assert share_nearest_to_own_group(node2vec(PAIRS, torch.where(INSIDE, 1.0, 0.01), dim=16)) > 0.95
    assert share_nearest_to_own_group(node2vec(PAIRS, dim=16)) < 0.6


def test_a_node_without_edges_gets_a_zero_row():
    x = node2vec(torch.tensor([[0, 2, 3], [2, 4, 3]]), num_nodes=6, dim=4)
    assert x.any(1).tolist() == [True, False, True, False, True, False]
    assert torch.equal(node2vec(torch.empty(2, 0, dtype=torch.long), num_nodes=3, dim=4), torch.zeros(3, 4))


def test_the_seed_fixes_the_result_whatever_the_order_of_edges():
    x = node2vec(EDGES, dim=8)
    assert torch.equal(x, node2vec(EDGES.flip(0, 1), dim=8))
    for other in ({"seed": 1}, {"p": 4}, {"q": 4}, {"epochs": 2}, {"window": 2}):
        assert not torch.equal(x, node2vec(EDGES, dim=8, **other))


def test_training_goes_on_from_a_table_in_its_space():
    start = node2vec(EDGES, dim=16)
    before, x = start.clone(), node2vec(EDGES, start=start, num_nodes=121, walks_per_node=1, seed=1)
    assert torch.equal(start, before) and (x[:120] != start).any(1).all() and not x[120].any()
    assert torch.cosine_similarity(x[:120], start).min() > 0.8


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_fixed_rows_stay_and_the_others_train_against_them(dtype):
    start, fixed = (
        torch.eye(3, dtype=dtype)[GROUP] + 0.01 * torch.randn(120, 3, dtype=dtype),
        DRAW[:120] < 0.8,
    )
    x = node2vec(EDGES, start=start * fixed[:, None], fixed=fixed)
    assert x.dtype == dtype and torch.equal(x[fixed], start[fixed]) and torch.equal(x.argmax(1), GROUP)
    x = node2vec(EDGES, start=start[:110], fixed=True)
    assert torch.equal(x[:110], start[:110]) and torch.equal(x.argmax(1), GROUP)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dim": 3}, "start must have 3 columns"),
        ({"num_nodes": 120, "start": torch.ones(121, 2)}, "start has 121 rows"),
        ({"start": torch.full((120, 2), torch.nan)}, "start has NaN"),
        ({"fixed": torch.ones(3, dtype=torch.bool)}, "fixed must cover 120"),
    ],
)
def test_a_start_that_does_not_fit(options, message):
    with pytest.raises(InputError, match=message):
        node2vec(EDGES, **{"start": torch.ones(120, 2)} | options)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("dim", 0),
        ("dim", 1.5),
        ("fixed", True),
        ("walks_per_node", 0),
        ("walk_length", 1),
        ("walk_length", 10_001),
        ("window", 0),
        ("epochs", 0),
        ("workers", -1),
        ("seed", -1),
        ("p", 0),
        ("q", float("nan")),
    ],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(InputError, match=f"^{name} must be"):
        node2vec(EDGES, **{name: value})
