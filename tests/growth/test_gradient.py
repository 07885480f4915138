import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from depthlap_pyg.growth.gradient import Gradient
from depthlap_pyg.growth.layout import Share, write
from depthlap_pyg.growth.table import Table

IDS = torch.tensor([[0, 2, 2, 7], [5, 8, 1, 2]])


class Scaled(nn.Embedding):
    def forward(self, ids):
        return 3 * super().forward(ids)


def hooked(*sizes):
    table = nn.Embedding(*sizes)
    table.register_forward_hook(lambda _, ids, rows: rows.sin())
    return table


READINGS = {
    "look-up": lambda table: table(IDS),
    "int32": lambda table: table(IDS.int()),
    "one id": lambda table: table(IDS[0, 1]),
    "weight": lambda table: table.weight[IDS],
    "both": lambda table: table(IDS) * table.weight[IDS.flip(1)],
    "in place": lambda table: table(IDS).mul_(2),
    "checkpoint": lambda table: checkpoint(lambda ids: table(ids).cos(), IDS, use_reentrant=False),
    "compiled": torch.compile(lambda table: table(IDS).cos(), backend="eager"),
}


@pytest.mark.parametrize("make", [nn.Embedding, Scaled, hooked])
@pytest.mark.parametrize("reading", READINGS)
def test_it_is_that_of_the_whole_table_at_the_new_rows(make, reading):
    table = make(9, 4)
    shares = [
        Share(Table.of(table), torch.tensor([2, 5]), slice(1, 3), slice(1, 5)),
        Share(Table.of(table), torch.tensor([8]), slice(0, 1), slice(1, 5)),
    ]
    gradient, hooks = Gradient(shares), len(table._forward_hooks)

    def loss():
        return READINGS[reading](table).square().sum()

    for rows in torch.randn(3, 3, 5):
        write(shares, rows)
        table.sparse = True
        found = gradient(loss, rows.clone().requires_grad_())
        table.sparse = False
        (whole,) = torch.autograd.grad(loss(), table.weight)
        assert_close(found, nn.functional.pad(whole[[8, 2, 5]], (1, 0)))
    assert len(table._forward_hooks) == hooks
