import functools
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import HeteroData
from torch_geometric.transforms import ToUndirected

from depthlap_pyg import DepthLap, EmbedNewNodes, InputError
from tests.support import trained_tables
from tests.support.model_cases import allow_unreached
from tests.support.problems import slopes
from tests.support.stars import ITEMS, USERS, stars


@functools.cache
def model():
    return DepthLap().fit(**stars().given)


def rows(**changes):
    return model().predict(**stars().given | changes).x


@pytest.mark.parametrize("offset", [3.0, 0.0])
@pytest.mark.parametrize("typed", [True, False])
def test_ratings_are_found_and_given_back(offset, typed):
    case = stars(offset=offset)
    given = case.given | ({} if typed else {"node_type": None})
    fitted = DepthLap().fit(**given)
    found = fitted.predict(**given).x
    assert fitted.choices["ratings"] and case.miss(found) < 0.3
    assert torch.equal(found[~case.new], case.truth[~case.new])
    assert_close(found[:USERS, -1], torch.ones(USERS))
    assert_close(found[USERS:, -2], torch.ones(ITEMS))
    assert torch.equal(DepthLap(**fitted.choices).fit(**given).predict(**given).x, found)


@allow_unreached
@pytest.mark.parametrize("count", [0, 1, 3, 40])
def test_a_row_is_the_gaussian_posterior(count):
    case, part = stars(), model().predictor.ratings
    rated = case.edges[:, ~case.new[case.edges].any(0)]
    old = rated.flatten().bincount(minlength=320).bool()
    users, items = case.truth[:USERS][old[:USERS]].double(), USERS + old[USERS:].nonzero()[:count, 0]
    values, y = torch.linspace(-1, 5, count), case.truth[items].double()
    mean = users.mean(0)
    spread = (case.truth[rated[0]] - mean).T @ (case.truth[rated[0]] - mean) / rated.size(1)
    between = y @ spread @ y.T + part.noise * torch.eye(count)
    expected = mean + spread @ y.T @ torch.linalg.solve(between, (values - part.offset) - y @ mean)
    user = int(case.new.nonzero()[0])
    found = rows(edge_index=torch.stack([torch.full_like(items, user), items]), edge_weight=values)
    assert_close(found[user], expected.float(), atol=1e-4, rtol=1e-4)


def test_the_last_rating_of_a_pair_counts_whichever_way_it_is_listed():
    case = stars()
    edges = torch.cat([case.edges, case.edges.flip(0), case.edges.flip(0)], 1)
    values = torch.cat([6 - case.ratings, torch.zeros_like(case.ratings), case.ratings])
    assert_close(rows(edge_index=edges, edge_weight=values), rows())


def test_ratings_between_new_nodes_count():
    case = stars()
    item = USERS + int(case.new[USERS:].nonzero()[0])
    kept = (case.edges[1] != item) | case.new[case.edges[0]]
    found, items = rows(edge_index=case.edges[:, kept], edge_weight=case.ratings[kept]), case.truth[USERS:]
    assert (found[item] - case.truth[item]).norm() < 0.7 * (items.mean(0) - case.truth[item]).norm()


@allow_unreached
def test_the_variance_follows_the_error():
    case, found = stars(), []
    for step in (1, 3, 12):
        result = model().predict(
            **case.given | {"edge_index": case.edges[:, ::step], "edge_weight": case.ratings[::step]}
        )
        found.append([result.variance[case.new].mean(), (result.x - case.truth)[case.new].square().mean()])
    variance, error = torch.tensor(found).T
    assert (variance.diff() > 0).all() and ((variance / error).log().abs() < 0.7).all()


@allow_unreached
def test_features_set_the_prior_mean():
    case = stars()
    features = case.truth @ torch.randn(5, 9, generator=torch.Generator().manual_seed(0))
    few = case.given | {"edge_index": case.edges[:, ::12], "edge_weight": case.ratings[::12]}
    fitted = DepthLap().fit(**case.given, features=features)
    assert case.miss(fitted.predict(**few, features=features).x) < 0.7 * case.miss(model().predict(**few).x)


def test_a_budget_a_file_and_the_layer_give_the_same_rows(tmp_path):
    model().save(tmp_path / "model")
    assert torch.equal(DepthLap.load(tmp_path / "model").predict(**stars().given).x, rows())
    assert_close(rows(memory_budget=2000), rows())
    assert_close(model()(**stars().given), rows())


def test_gradients_reach_the_rows_and_the_ratings():
    case = stars()
    has_an_old_end = ~case.new[case.edges].all(0)  # How far two new nodes trust each other has no gradient.

    def loss(x, ratings):
        given = case.given | {"x": x, "edge_index": case.edges[:, has_an_old_end], "edge_weight": ratings}
        return model()(**given)[case.new].square().sum()

    by_gradient, by_difference = slopes(loss, case.truth.double(), case.ratings[has_an_old_end].double())
    assert by_gradient == pytest.approx(by_difference, rel=1e-3) and all(by_gradient)


def test_the_transform_reads_ratings_of_any_sign():
    case, data = stars(offset=0.0), HeteroData()
    for key, own in (("user", slice(USERS)), ("film", slice(USERS, None))):
        data[key].x, data[key].new_mask = case.x[own], case.new[own]
    data["user", "rates", "film"].edge_index = case.edges - torch.tensor([[0], [USERS]])
    data["user", "rates", "film"].edge_label = case.ratings
    out = EmbedNewNodes(weight_attr="edge_label")(ToUndirected()(data))
    assert case.miss(torch.cat([out["user"].x, out["film"].x])) < 0.3


def factorised(counts):
    left, values, right = torch.linalg.svd(counts, full_matrices=False)
    return torch.cat([left[:, :8], right[:8].T]) * values[:8].sqrt()


@pytest.mark.parametrize("table", ["of counts", "of who played"])
def test_play_counts_stay_weights(table):
    random = torch.Generator().manual_seed(0)
    same = torch.arange(USERS)[:, None] % 4 == torch.arange(ITEMS) % 4
    played = torch.rand(USERS, ITEMS, generator=random) < torch.where(same, 0.6, 0.02)
    counts = played * (torch.randn(USERS, 1, generator=random) + torch.randn(ITEMS, generator=random)).exp()
    x = factorised(counts if table == "of counts" else played.float())
    edges = played.nonzero().T + torch.tensor([[0], [USERS]])
    assert not DepthLap().fit(x, edges, counts[played]).choices["ratings"]


def test_similarities_stay_weights():
    x = torch.nn.functional.normalize(torch.randn(300, 6, generator=torch.Generator().manual_seed(0)))
    values, nearest = (x @ x.T).fill_diagonal_(0).topk(10)
    edges = torch.stack([torch.arange(300).repeat_interleave(10), nearest.flatten()])
    assert not DepthLap().fit(x, edges, values.flatten()).choices["ratings"]


def test_the_keyword_overrules():
    given = stars(offset=9.0).given
    assert not DepthLap(ratings=False).fit(**given).choices["ratings"]
    with pytest.raises(InputError, match=r"look like ratings.*variant='linear'"):
        DepthLap(variant="linear").fit(**given)
    shuffled = given | {"edge_weight": given["edge_weight"].flip(0)}
    with pytest.raises(InputError, match="nothing to do with the old ratings"):
        DepthLap(ratings=True).fit(**shuffled)
    assert DepthLap(ratings=True, strict=False).fit(**shuffled).choices["ratings"]


@pytest.mark.parametrize(
    ("keywords", "changes", "message"),
    [
        ({"ratings": False}, {}, ">= 0.*ratings=True"),
        ({"ratings": True, "stretch": 0.5}, {}, "cannot go with stretch=0.5"),
        ({"ratings": True}, {"edge_type": torch.zeros_like(stars().edges[0])}, "cannot go with edge_type"),
        ({"ratings": True}, {"edge_weight": None}, "reads ratings, and edge_index has none"),
        ({"ratings": True}, {"edge_weight": stars().ratings / 0}, "must be finite"),
        ({"ratings": True}, {"new_mask": stars().new | (stars().node_type == 0)}, "both sides' tables"),
    ],
)
def test_bad_input(keywords, changes, message):
    with pytest.raises(InputError, match=message):
        DepthLap(**keywords).fit(**stars().given | changes)


@pytest.mark.parametrize(("in_fit", "later"), [(1, 20), (20, 1)])
def test_ratings_on_another_scale_than_in_fit_are_refused(in_fit, later):
    case = stars(offset=9.0)
    first = case.given | {"edge_weight": in_fit * case.ratings}
    second = case.given | {"edge_weight": later * case.ratings}
    with pytest.raises(InputError, match="same scale"):
        DepthLap().fit(**first).predict(**second)
    # Taken at their word, the ratings move the new nodes' scores as far as they move themselves.
    found = DepthLap(strict=False).fit(**first).predict(**second).x
    scores = found[case.edges].prod(0).sum(1)[case.new[case.edges].any(0)]
    assert scores.mean() == pytest.approx(9.0 * (later / in_fit - 1), rel=0.15)


@pytest.mark.parametrize("unit", [0.1, 20])
def test_ratings_in_another_unit_than_the_tables_give_the_same_rows(unit, tmp_path):
    case = stars()
    given = case.given | {"edge_weight": unit * case.ratings}
    DepthLap().fit(**given).save(tmp_path / "model")
    assert case.miss(DepthLap.load(tmp_path / "model").predict(**given).x) < 1.05 * case.miss(rows())


@pytest.mark.parametrize("spread", [0.7, 3])
def test_a_bias_outside_the_table_is_not_taken_for_taste(spread):
    case = stars()
    tastes = case.truth[:, :3]
    bias = spread * torch.randn(USERS + ITEMS)
    values = (3 + tastes[case.edges].prod(0).sum(1) + bias[case.edges].sum(0)).round()
    given = case.given | {"x": case.x[:, :3], "edge_weight": values}
    fitted = DepthLap().fit(**given)
    cosine = torch.cosine_similarity(fitted.predict(**given).x, tastes)[case.new].mean()
    assert fitted.choices["ratings"] and cosine > (0.8 if spread < 1 else 0.35)

    # All else being equal, one star more on everything says little about taste.
    user = int(case.new.nonzero()[0])
    raised = given | {"edge_weight": values + (case.edges[0] == user)}
    moved = fitted.predict(**raised).x[user] - fitted.predict(**given).x[user]
    assert moved.norm() < 0.1 * tastes.norm(dim=1).mean()


def test_ratings_with_the_items_alone_are_refused():
    case = stars(share=0.3)
    given = case.given | {"edge_weight": (case.ratings + 5).round(), "new_mask": case.node_type == 0}
    given["x"] = case.truth
    with pytest.raises(InputError, match=r"both sides' tables.*ratings=False"):
        DepthLap().fit(**given)
    assert DepthLap(ratings=False).fit(**given).choices["linear_map"] == "fold_in"


def test_stars_on_a_table_of_likings_stay_weights_with_the_items_alone():
    case = trained_tables.factorised(typed=True)
    levels = torch.randint(1, 6, case.edges.shape[1:]).float()
    case = replace(case, new=case.types["node_type"] == 0)
    assert not case.fit(DepthLap(), edge_weight=levels).choices["ratings"]


def test_a_few_huge_counts_that_take_up_the_table_stay_weights():
    played = torch.rand(USERS, ITEMS) < 0.1
    counts = played * (3 * torch.randn(USERS, ITEMS)).exp().ceil()
    edges = played.nonzero().T + torch.tensor([[0], [USERS]])
    assert not DepthLap().fit(factorised(counts), edges, counts[played]).choices["ratings"]
