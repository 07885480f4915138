"""The default on tables that do not come from random walks."""

from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from depthlap_pyg import DepthLap, InputError
from depthlap_pyg.linalg.regression import ridge
from tests.support.model_cases import allow_unreached, communities
from tests.support.trained_tables import ITEMS, OLD_ITEMS, OLD_USERS, USERS, Grown, factorised

pytestmark = allow_unreached


def some_new(truth, edges):
    return Grown(truth, edges, torch.rand(len(truth), generator=torch.Generator().manual_seed(1)) < 0.1, {})


def grid():
    ids = torch.arange(60 * 15).view(60, 15)
    edges = torch.cat([torch.stack([part[:-1].flatten(), part[1:].flatten()]) for part in (ids, ids.T)], 1)
    return some_new(torch.stack([ids // 15 - 30, ids % 15 - 7], -1).view(-1, 2).float(), edges)


def points_in_a_cube():
    points = 100 + 10 * torch.rand(3000, 3, generator=torch.Generator().manual_seed(0))
    nearest = torch.cdist(points, points).topk(9, largest=False).indices[:, 1:]
    return some_new(points, torch.stack([torch.arange(3000).repeat_interleave(8), nearest.flatten()]))


@pytest.mark.parametrize("layout", [grid, points_in_a_cube])
def test_a_layout_is_not_stretched(layout):
    case = layout()
    off, stretched = (
        (case.predict(case.fit(model)).x - case.truth)[case.new].norm(dim=1).mean()
        for model in (DepthLap(), DepthLap(stretch=0.6))
    )
    assert off < 0.5 and stretched > 1.7 * off


def test_a_node_with_one_edge_lands_beside_its_neighbour_in_a_layout():
    case = grid()
    edges, new = (
        torch.cat([case.edges, torch.tensor([[900], [22]])], 1),
        torch.cat([case.new, torch.tensor([True])]),
    )
    row = case.fit(DepthLap()).predict(case.x, edges, new_mask=new).x[900]
    assert (row - case.truth[22]).norm() < 0.7


def spectral():
    """Lengths follow degree, and one eigenvalue is negative. New rows are those that their edges imply."""
    random = torch.Generator().manual_seed(0)
    fame, group = 0.15 + torch.rand(500, generator=random), torch.arange(500) % 2
    chance = fame[:, None] * fame * torch.where(group[:, None] == group, 0.05, 0.4)
    upper = (torch.rand(500, 500, generator=random) < chance).triu(1)
    adjacency = (upper | upper.T).float()
    values, vectors = torch.linalg.eigh(adjacency[:420, :420])
    truth = adjacency[:, :420] @ (vectors / values * values.abs().sqrt())[:, [0, -1]]
    return Grown(truth, upper.nonzero().T, torch.arange(500) >= 420, {})


def test_lengths_follow_degree_whatever_the_seed():
    case = spectral()
    models = [case.fit(DepthLap(seed=seed)) for seed in range(3)]
    rows = [case.predict(model).x[case.new] for model in models]
    assert models[0].choices["linear_map"] == "sum"
    assert ((rows[0] - case.truth[case.new]).norm(dim=1) / case.truth[case.new].norm(dim=1)).mean() < 0.08
    for other in rows[1:]:  # The map is fitted on all old nodes, and not on those that a seed left.
        assert_close(other, rows[0], atol=1e-4, rtol=1e-3)


def test_a_regression_with_more_columns_than_rows_is_the_usual_one():
    random = torch.Generator().manual_seed(0)
    inputs = torch.randn(30, 4, generator=random) @ torch.randn(4, 80, generator=random)
    inputs, target = inputs + 0.3 * torch.randn(30, 80, generator=random), inputs[:, :3] + 1
    fitted, centered = ridge(inputs, target), (inputs - inputs.mean(0)).double()
    gram = centered.T @ centered
    usual = [
        torch.linalg.solve(gram + penalty * gram.trace() / 80 * torch.eye(80), centered.T @ target.double())
        for penalty in (1e-3, 1e-2, 0.1, 1, 10, 100)
    ]
    assert min(float((fitted.weight - one).abs().max()) for one in usual) < 1e-4
    assert (fitted(inputs) - target).square().mean() < 0.05 * target.var()


@pytest.mark.parametrize(("typed", "biased"), [(False, True), (True, True), (False, False)])
def test_two_sides_are_folded_in_and_keep_their_constants_and_lengths(typed, biased):
    case = factorised(typed, biased)
    model = case.fit(DepthLap())
    rows = case.predict(model).x
    assert model.choices["linear_map"] == "fold_in" and bool((rows[:USERS, -1] == 1).all()) == biased
    for side in (slice(OLD_USERS, USERS), slice(USERS + OLD_ITEMS, None)):
        found, true = rows[side, :4], case.truth[side, :4]
        assert torch.cosine_similarity(found, true).mean() > (0.9 if biased else 0.97)
        assert 0.75 < found.norm(dim=1).mean() / true.norm(dim=1).mean() < 1.1
        assert torch.corrcoef(torch.stack([found.norm(dim=1), true.norm(dim=1)]))[0, 1] > 0.85
    again = case.fit(DepthLap(**model.choices))
    assert_close(case.predict(again).x, rows)


def favourite_genres(users, case):
    return (users @ case.truth[USERS : USERS + OLD_ITEMS].T).argmax(1) % 4


def test_a_user_of_new_items_only_is_reached_and_one_of_none_gets_the_mean_user():
    case = factorised(typed=True, biased=False)
    model, total = case.fit(DepthLap()), USERS + ITEMS
    buys = torch.stack([total + torch.arange(8), total - 8 + torch.arange(8)])
    types = torch.cat([case.types["node_type"], torch.zeros(9, dtype=torch.long)])
    new = torch.cat([case.new, torch.ones(9, dtype=torch.bool)])
    result = model.predict(case.x, torch.cat([case.edges, buys], 1), None, new, node_type=types)
    assert favourite_genres(result.x[total:-1], case).tolist() == [0, 1, 2, 3] * 2
    assert result.reached[total:].tolist() == [True] * 8 + [False]
    assert torch.cosine_similarity(result.x[-1], case.truth[:OLD_USERS].mean(0), dim=0) > 0.999
    assert result.variance[total:].min() > result.variance[OLD_USERS:USERS].max()


def test_ratings_are_weights_in_any_unit():
    case, total = factorised(biased=False), USERS + ITEMS
    edges = torch.cat([case.edges, torch.tensor([[total, total], [USERS, USERS + 1]])], 1)
    new, rows = torch.cat([case.new, torch.tensor([True])]), []
    for unit, stars in ((1, [5, 1]), (100, [5, 1]), (1, [1, 5])):
        weight = unit * torch.cat([torch.full((case.edges.size(1),), 3.0), torch.tensor(stars)])
        rows.append(DepthLap().fit(case.x, edges, weight, new).predict(case.x, edges, weight, new).x[-1])
    assert_close(rows[0], rows[1], atol=1e-4, rtol=1e-3)
    assert favourite_genres(torch.stack(rows), case).tolist() == [0, 0, 1]


def test_the_items_table_alone_gives_users_that_score_against_it():
    case = factorised(typed=True, biased=False)
    case = replace(case, new=case.new | (torch.arange(USERS + ITEMS) < USERS))
    model = case.fit(DepthLap())
    rows = case.predict(model).x
    assert (favourite_genres(rows[:USERS], case) == torch.arange(USERS) % 4).float().mean() > 0.98
    assert torch.cosine_similarity(rows[USERS + OLD_ITEMS :], case.truth[USERS + OLD_ITEMS :]).mean() > 0.8
    # Rows that users get later are not mistaken for changed ones.
    assert model.trusted_rows(rows).all()


def test_keywords_that_cannot_go_together():
    with pytest.raises(InputError, match="needs two sides"):
        communities().fit(DepthLap(linear_map="fold_in"))
    with pytest.raises(InputError, match="needs the length law"):
        DepthLap(linear_map="sum", length_law=False)
    with pytest.raises(InputError, match="needs the linear map"):
        DepthLap(linear_map="mean", variant="plain")
