"""The parts of refining, each against a plain computation."""

from itertools import islice

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from depthlap_pyg.data.csr import CsrMatrix
from depthlap_pyg.refining import like_nodes
from depthlap_pyg.refining.descent import Task, descend
from depthlap_pyg.refining.judging import Judge, Menu, Trial
from depthlap_pyg.refining.paths import strongest
from depthlap_pyg.refining.ranks import Questions
from depthlap_pyg.refining.rows import Links, Rows
from depthlap_pyg.utils import pieces


def sparse(dense):
    row, col = dense.nonzero().T
    rowptr = torch.searchsorted(row.contiguous(), torch.arange(len(dense) + 1))
    return CsrMatrix(rowptr, col.contiguous(), dense[row, col], dense.size(1))


def random_matrix(*shape):
    return torch.rand(shape) * (torch.rand(shape) < 0.15)


def rows_of(x, num_new):
    return Rows(x, torch.arange(len(x)) >= len(x) - num_new, x[len(x) - num_new :])


@pytest.mark.parametrize("numbers", [2**22, 200])
def test_the_strongest_paths_are_the_products_largest_entries(numbers, monkeypatch):
    monkeypatch.setattr(pieces, "_NUMBERS_ON_CPU", numbers)
    first, second, barred = random_matrix(30, 12), random_matrix(12, 40), random_matrix(30, 40)
    found = strongest(sparse(first), sparse(second), 6, 10**6, sparse(barred))
    expected = (first @ second * (barred == 0)).topk(6)
    assert_close(found.weight, expected.values)
    assert torch.equal(found.ids[found.weight > 0], expected.indices[expected.values > 0])
    assert (found.weight == 0).any()


def test_a_hub_is_read_only_as_far_as_the_budget_goes():
    found = strongest(sparse(torch.ones(1, 2)), sparse(torch.ones(2, 1000)), 100, budget=20)
    assert found.ids[found.weight > 0].tolist() == list(range(10))


def test_teachers_are_the_old_nodes_with_the_same_neighbours():
    """Users 0 to 39 have the items of their parity. New user 52 has shown two of the even ones."""
    user, item = (torch.arange(40)[:, None] % 2 == torch.arange(12) % 2).nonzero().T
    pairs = torch.cat([torch.stack([user, 40 + item]), torch.tensor([[52, 52], [40, 42]])], 1)
    rows = rows_of((torch.arange(53) % 2)[:, None] + torch.tensor([3.0, 5.0]), 1)
    lesson = like_nodes.teach(rows, pairs, None, rows.new_mask, ~rows.new_mask, np.random.default_rng(0))
    assert_close(lesson.start, torch.tensor([[3.0, 5.0]]))
    assert sorted(lesson.guesses.ids[lesson.guesses.weight > 0.2].tolist()) == [44, 46, 48, 50]


@pytest.mark.parametrize("unit", [1e-4, 1, 1e4])
def test_the_descent_ends_between_the_start_and_the_losses_best_in_any_unit(unit):
    rows = rows_of(torch.zeros(3, 2), 2)
    doubt = torch.tensor([[unit, unit], [0, 0]]).float()
    task = Task(torch.zeros(2, 2), doubt, lambda: (rows.new - 2 * unit) / unit**2, hold=1.0)
    found = next(islice(descend(rows, task), 80, None))
    assert_close(found / unit, torch.tensor([[1.0, 1.0], [0, 0]]), atol=0.02, rtol=0)


@pytest.mark.parametrize("p", [None, 1, 2])
def test_a_few_hundred_scores_give_the_first_ranks_among_thousands(p):
    x = torch.randn(3000, 16)
    rows = rows_of(x, 1)

    def score(_, source, target):
        if p is None:
            return rows.inner_products(_, source, target)
        return -(rows[source] + 0.5 - rows[target]).norm(p, dim=-1)

    source, place = torch.arange(200), torch.arange(200) % 10
    best = score(None, source[:, None], torch.arange(3000)[None]).topk(11).indices
    # Each source has a second true answer in the first place, which is no rival.
    ends = torch.cat([torch.stack([source, best[source, place + 1]]), torch.stack([source, best[:, 0]])], 1)
    links = Links(torch.arange(400), ends, torch.ones(2, 3000, dtype=torch.bool), score)
    found = Questions.of(links, source, 0, torch.randperm(3000)).reciprocal_ranks(rows)
    assert (found == 1 / (1 + place)).float().mean() > (0.8 if p == 1 else 0.98)


def test_a_trial_holds_out_whole_pairs_and_leaves_each_node_an_edge():
    ends = torch.stack([100 + torch.arange(200).repeat(2), torch.randint(100, (400,))])
    is_new = torch.arange(300) >= 100
    trial = Trial.draw(torch.cat([ends, ends.flip(0)], 1), is_new, np.random.default_rng(0))
    forward, backward = trial.held.view(2, -1)
    assert torch.equal(forward, backward) and 60 < forward.sum() < 120
    assert len(ends[0, ~forward].unique()) == 200
    assert Trial.draw(ends[:, ::10], is_new, np.random.default_rng(0)) is None


def test_the_usual_option_stands_unless_another_is_surely_better():
    rows = rows_of(torch.zeros(1, 8), 1)
    noise = torch.tensor([1.0, -1] * 4)
    figures = {"usual": torch.ones(8), "lucky": 1.2 + noise, "sure": 1.1 + 0.01 * noise}
    judge = Judge(rows, lambda: rows.new)

    def best(*options):
        return judge.choose(Menu(options, "usual", margin=1), lambda option: figures[option][None])[0]

    assert best("lucky", "usual") == "usual" and best("usual", "lucky", "sure") == "sure"
