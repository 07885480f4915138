"""`embed`, the transform and the command refine a recommender's rows as `grow` does."""

import pytest
import scipy.sparse as sp
import torch
from torch.testing import assert_close
from torch_geometric.data import HeteroData

from depthlap_pyg import DepthLap, EmbedNewNodes, embed
from tests.support.model_cases import allow_unreached
from tests.support.tastes import (
    ITEMS,
    LIKED,
    LIKES,
    OLD_ITEMS,
    OLD_USERS,
    PAIRS,
    USERS,
    Products,
    trained,
    worth,
)

pytestmark = allow_unreached


def tables():
    model = trained(Products)
    return model.user.weight.detach(), model.item.weight.detach()


def worth_for_new_users(users, items):
    return worth(torch.as_tensor(users @ items.T), slice(OLD_USERS, USERS), slice(OLD_ITEMS))


def shop():
    data = HeteroData()
    for key, rows, count in zip(("user", "item"), tables(), (USERS, ITEMS), strict=True):
        data[key].update({"x": rows, "new_mask": torch.arange(count) >= len(rows), "num_nodes": count})
    data[LIKES].edge_index = PAIRS
    return data


def test_embed_refines_with_a_model_that_was_fitted_to(tmp_path):
    matrix, model = sp.csr_array(LIKED.numpy().astype("f4")), DepthLap()
    users, items = embed(tables(), matrix, model=model)
    assert worth_for_new_users(users, items) > 0.75 and torch.equal(users[:OLD_USERS], tables()[0])
    model.save(tmp_path / "model")
    assert torch.equal(embed(tables(), matrix, model=DepthLap.load(tmp_path / "model"))[0], users)

    del model.choices["refine"]  # As a model of an earlier release has it.
    unrefined = embed(tables(), matrix, model=model)
    assert_close(unrefined, embed(tables(), matrix, model=DepthLap(refine=False)))
    assert_close(unrefined, model.predict(tables(), matrix).x)
    assert worth_for_new_users(*unrefined) < 0.6


def test_the_order_of_the_rows_and_of_the_edges_does_not_matter():
    model = DepthLap(linear_map="fold_in", stand_back=False)
    in_order = tuple(dict(enumerate(rows)) for rows in tables())
    expected = embed(in_order, PAIRS.T.tolist(), model=model.unfitted())
    shuffled = tuple({int(node): rows[node] for node in torch.randperm(len(rows))} for rows in tables())
    found = embed(shuffled, PAIRS.T[torch.randperm(PAIRS.size(1))].tolist(), model=model.unfitted())
    assert_close(found, expected, atol=0.01, rtol=0)


def test_the_arrivals_alone_have_no_teachers_and_get_the_posterior():
    model = DepthLap()
    embed(tables(), PAIRS.T.tolist(), model=model)
    arrivals = PAIRS[:, (PAIRS[0] >= OLD_USERS) | (PAIRS[1] >= OLD_ITEMS)].T.tolist()
    assert_close(embed(tables(), arrivals, model=model), model.predict(tables(), arrivals).x)


def test_the_transform_refines_a_whole_graph_and_no_sample():
    data = EmbedNewNodes()(shop())
    assert worth_for_new_users(data["user"].x, data["item"].x) > 0.75

    sample = shop()
    sample["user"].n_id, sample["item"].n_id = torch.arange(USERS), torch.arange(ITEMS)
    expected = EmbedNewNodes(DepthLap(refine=False)).fit(shop())(shop())
    assert_close(EmbedNewNodes().fit(shop())(sample)["user"].x, expected["user"].x)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_the_tables_keep_their_dtype_under_autocast(dtype):
    with torch.autocast("cpu"), torch.inference_mode():
        users, items = embed(tuple(rows.to(dtype) for rows in tables()), PAIRS.T.tolist())
    assert users.dtype == dtype and worth_for_new_users(users.float(), items.float()) > 0.75


def test_refined_users_are_about_as_long_as_old_ones():
    same_genre = torch.randint(4, (400, 1)) == torch.randint(4, (200,))
    liked = (torch.rand(400, 200) < torch.where(same_genre, 0.3, 0.02)).float()
    left, scale, items = torch.svd_lowrank(liked[:360, :160], 6, niter=8)
    model = DepthLap(linear_map="fold_in")
    users, _ = embed((left * scale, items), liked.to_sparse(), model=model)
    length = users.norm(dim=1)
    assert model.choices["refine"] and 0.85 < length[360:].mean() / length[:360].mean() < 1.12
