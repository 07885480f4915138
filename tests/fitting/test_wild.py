"""Cells, rows and columns that are far out of scale spoil nothing, and a heavy tail is not taken for them."""

from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from depthlap_pyg import DepthLap, DepthLapWarning, InputError
from tests.support.model_cases import allow_unreached, communities, two_towers
from tests.support.trained_tables import USERS, factorised

pytestmark = allow_unreached


def with_wild_cells(case, count, values):
    old = (~case.new).nonzero()[:, 0]
    rows = old[torch.randperm(len(old))[:count]]
    columns = torch.randint(case.truth.size(1), rows.shape)
    return replace(case, truth=case.truth.index_put((rows, columns), values)), rows


@pytest.mark.parametrize(
    ("count", "values"),
    [
        (1, torch.tensor(-9999.0)),
        (30, torch.tensor(-9999.0)),
        (90, torch.tensor(999.0)),
        (30, torch.tensor(1e30)),
        (30, torch.logspace(1.7, 6, 30)),
    ],
)
def test_rows_with_a_wild_cell_count_as_new_ones(count, values):
    case = communities(nodes=480)
    spoiled, wild = with_wild_cells(case, count, values)
    with pytest.warns(DepthLapWarning, match=rf"\({count} in all; first: row {wild.min()}, which holds"):
        model = spoiled.fit(DepthLap())
    rows = spoiled.predict(model).x
    assert torch.equal(rows[wild], spoiled.truth[wild])
    without = replace(case, new=case.new.index_fill(0, wild, True))
    assert_close(rows[case.new], without.predict(without.fit(DepthLap())).x[case.new], atol=0.02, rtol=0)


def test_a_cell_that_goes_wild_after_fit_is_no_evidence():
    case = communities(nodes=480)
    spoiled, wild = with_wild_cells(case, 30, torch.tensor(-9999.0))
    model = case.fit(DepthLap())
    without = replace(case, new=case.new.index_fill(0, wild, True))
    assert_close(spoiled.predict(model).x[case.new], without.predict(model).x[case.new], atol=0.02, rtol=0)


def test_a_model_that_is_not_strict_takes_wild_rows_as_they_are():
    spoiled, wild = with_wild_cells(communities(), 3, torch.tensor(-9999.0))
    model = spoiled.fit(DepthLap(variant="plain", strict=False))
    assert model.trusted_rows(spoiled.x, spoiled.new)[wild].all()


def test_wild_cells_in_most_rows_are_refused():
    case = communities(nodes=480)
    spoiled = replace(case, truth=case.truth.masked_fill(torch.rand_like(case.truth) < 0.1, -9999))
    with pytest.raises(InputError, match=r"some cells are over 100 times .* holds -9999.*strict=False"):
        spoiled.fit(DepthLap(max_steps=10))


def test_a_sentinel_in_much_of_one_column_is_refused():
    case = communities(nodes=480)
    truth = case.truth.clone()
    truth[torch.rand(480) < 0.6, 4] = -9999
    with pytest.raises(InputError, match=r"In column 4 .* holds -9999"):
        replace(case, truth=truth).fit(DepthLap())


@pytest.mark.parametrize("typed", [False, True])
def test_a_constant_column_of_one_side_is_not_wild(typed):
    case = factorised(typed)
    small = replace(case, truth=case.truth * torch.tensor([0.01] * 4 + [1]))
    rows = small.predict(small.fit(DepthLap())).x[case.new]
    assert torch.cosine_similarity(rows[:, :4], small.truth[case.new, :4]).mean() > 0.9


def test_a_hub_may_have_a_long_row():
    edges = torch.stack([torch.zeros(400, dtype=torch.long), torch.arange(1, 401)])
    x = torch.ones(401, 3).index_fill(0, edges[0, :1], 20)
    assert DepthLap(variant="plain").fit(x, edges).trusted_rows(x).all()


@pytest.mark.parametrize("typed", [False, True])
def test_a_side_may_have_a_scale_of_its_own(typed):
    case = factorised(typed)
    case = replace(case, truth=torch.cat([case.truth[:USERS], 1000 * case.truth[USERS:]]))
    assert torch.equal(case.fit(DepthLap()).trusted_rows(case.x, case.new), ~case.new)


def test_a_cluster_may_have_a_scale_of_its_own():
    case = communities(mixing=0.0)
    case = replace(case, truth=case.truth * torch.where(case.labels == 0, 1000, 1)[:, None])
    assert torch.equal(case.fit(DepthLap(trust_isolated=True)).trusted_rows(case.x, case.new), ~case.new)


@pytest.mark.parametrize("make", [torch.randperm, lambda n: 1e9 + 1e6 * torch.randn(n, 2), None])
def test_columns_on_a_far_larger_scale_leave_the_others_right(make):
    case = communities(nodes=480)
    extra = 1000 * case.truth[:, :1] if make is None else make(480).float().view(480, -1)
    spoiled = replace(case, truth=torch.cat([case.truth, extra], 1))
    rows = spoiled.predict(spoiled.fit(DepthLap(max_steps=10))).x[:, :11]
    assert_close(rows, case.predict(case.fit(DepthLap(stretch=0))).x, atol=0.01, rtol=0)


def test_a_column_of_ids_that_spoils_a_linear_map_is_refused():
    case = two_towers()
    spoiled = replace(case, truth=torch.cat([1000 * torch.randperm(640)[:, None], case.truth], 1))
    with pytest.raises(InputError, match=r"Column 0 of the old rows varies .* drop it"):
        spoiled.fit(DepthLap(max_steps=10), node_type=case.labels % 2)
    with pytest.raises(InputError, match="Column 0 of the old rows varies"):
        spoiled.fit(DepthLap(max_steps=10))
