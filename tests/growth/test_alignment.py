"""No call gives a node another's row."""

import pytest
import torch
from torch import nn

from depthlap_pyg import grow
from tests.growth.cases import ALL, EDGES, OLD, ROWS, refused, table_of
from tests.support.model_cases import allow_unreached

pytestmark = allow_unreached


def purchases(users, items):
    """Rows for users and then items, of which neighbouring ids often share a genre, and the edges."""
    genre = torch.cat([torch.randint(6, (users,)), torch.randint(6, (items // 2,)).repeat_interleave(2)])
    liked = torch.rand(users, items) < torch.where(genre[:users, None] == genre[users:], 60, 1) / items
    rows = torch.randn(6, 12)[genre] + 0.3 * torch.randn(len(genre), 12)
    return rows, liked.nonzero().T + torch.tensor([[0], [users]])


@pytest.mark.parametrize(("users", "items"), [(60, 70), (900, 300)])
@pytest.mark.parametrize(("new_users", "new_items"), [(1, 0), (7, 0), (11, 5)])
def test_new_users_ahead_of_the_items_need_a_mask(users, items, new_users, new_items):
    rows, edges = purchases(users, items)
    new_mask = torch.cat([torch.arange(users) >= users - new_users, torch.arange(items) >= items - new_items])
    table = table_of(rows[~new_mask])
    with refused(table, f"fit the rows {new_users} earlier.*new_mask"):
        grow(table, edges)
    grow(table, edges, new_mask=new_mask)
    assert torch.equal(table.weight[~new_mask], rows[~new_mask])


def test_new_items_at_the_end_need_none():
    rows, edges = purchases(900, 300)
    table = table_of(rows[:-30])
    grow(table, edges)
    assert torch.cosine_similarity(table.weight[-30:], rows[-30:]).mean() > 0.8


def test_a_late_insertion_in_one_of_two_types():
    rows, edges = purchases(900, 300)
    items = torch.cat([rows[900:1140], rows[1141:]])
    tables = nn.ModuleDict({"user": table_of(rows[:900]), "item": table_of(items)})
    with refused(tables, r"'item'.*fit the rows 1 earlier"):
        grow(tables, {("user", "buys", "item"): edges - torch.tensor([[0], [900]])})


def test_another_numbering_is_refused_unless_the_caller_insists():
    shuffled = ROWS[torch.randperm(OLD)]
    table = table_of(shuffled)
    with refused(table, r"nothing to do with their edges.*force=True"):
        grow(table, EDGES)
    grow(table, EDGES, force=True)
    assert torch.equal(table.weight[:OLD], shuffled) and len(table.weight) == ALL


@pytest.mark.parametrize("width", [2, 16, 400])
def test_an_untrained_table_may_be_extended(width):
    table = nn.Embedding(OLD, width)
    before = table.weight.detach().clone()
    grow(table, EDGES)
    assert torch.equal(table.weight[:OLD], before) and len(table.weight) == ALL


@pytest.mark.parametrize("num_rows", [OLD, ALL], ids=["moves", "replaces"])
def test_a_mask_moves_or_replaces_no_row_of_which_the_graph_says_nothing(num_rows):
    table = nn.Embedding(num_rows, 16)
    new_mask = torch.arange(ALL) < ALL - OLD
    with refused(table, r"would move or replace.*force=True"):
        grow(table, EDGES, new_mask=new_mask)
    kept = table.weight[-OLD:].detach().clone()
    grow(table, EDGES, new_mask=new_mask, force=True)
    assert torch.equal(table.weight[~new_mask], kept)


def test_features_may_say_what_the_graph_does_not():
    table = table_of()
    grow(table, torch.randint(ALL, (2, 600)), num_nodes=ALL, features=ROWS)
    assert torch.cosine_similarity(table.weight[OLD:], ROWS[OLD:]).mean() > 0.9
