import numpy as np
import pytest
import torch

from benchmarks.common.synthetic import power_law_graph
from benchmarks.speed import floor, growth, large
from tests.support.model_cases import allow_unreached


def test_the_scipy_mean_averages_old_neighbours():
    x, edges = torch.tensor([[1.0], [4.0]]), torch.tensor([[2, 2, 2, 0], [0, 1, 3, 2]])
    assert np.array_equal(floor.scipy_mean(x, edges, 4), [[1], [4], [2.5], [0]])


@allow_unreached
def test_each_kind_of_model_and_each_budget_is_timed(capsys):
    floor.floor("A graph", power_law_graph(300), 300, repeats=1)
    large.budget(300)
    rows = [line for line in capsys.readouterr().out.splitlines() if line.startswith("|")]
    assert len(rows) == (2 + 5) + (2 + 1)


@allow_unreached
@pytest.mark.parametrize("kind", growth.KINDS)
def test_each_kind_of_model_that_is_timed_grows_by_a_tenth(kind):
    masks = growth.KINDS[kind](1000)().new_mask
    masks = masks.values() if isinstance(masks, dict) else [masks]
    assert sum(int(mask.sum()) for mask in masks) == 100
