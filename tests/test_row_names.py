"""Several callers join the user's tables into one. A message must still point into the table as given."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch_geometric.data import HeteroData

from depthlap_pyg import (
    DepthLap,
    DepthLapWarning,
    EmbedNewNodes,
    InputError,
    NodeStream,
    embed,
    evaluate,
    grow,
)
from tests.cli.test_cli import run
from tests.support.shop import ITEMS, LIKED, USERS

EDGES = torch.from_numpy(np.stack(LIKED.nonzero())).long()
OLD = LIKED[: len(USERS), : len(ITEMS)]


def spoiled(value):
    items = ITEMS.copy()
    items[7, 1] = value
    return items


def by_transform(items):
    data = HeteroData(buyer={"x": torch.tensor(USERS)}, film={"x": torch.tensor(items)})
    data["buyer"].num_nodes, data["film"].num_nodes = LIKED.shape
    data["buyer", "likes", "film"].edge_index = EDGES
    EmbedNewNodes(mask_attr=None)(data)


def by_grow(items):
    buyer, film = (torch.nn.Embedding.from_pretrained(torch.tensor(x)) for x in (USERS, items))
    grow({"buyer": buyer, "film": film}, {("buyer", "likes", "film"): EDGES})


def by_stream(items):
    embed((USERS, ITEMS), OLD, model=(model := DepthLap()))
    NodeStream(model, (USERS, ITEMS), OLD).replace_table((USERS, items))


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (by_transform, "row 7 of 'film'"),
        (by_grow, "row 7 of 'film'"),
        (by_stream, "the vector of 'target:7'"),
        (lambda items: embed((USERS, items), LIKED), "the vector of target 7"),
        (lambda items: evaluate((USERS, items), OLD), "the vector of target 7"),
    ],
)
def test_a_wild_row(call, name):
    with pytest.warns(DepthLapWarning, match=f"first: {name}, which holds -9999"):
        call(spoiled(-9999))


@pytest.mark.parametrize("call", [by_transform, by_grow])
def test_a_row_that_is_not_finite(call):
    with pytest.raises(InputError, match="first: row 7 of 'film'"):
        call(spoiled(np.nan))


@pytest.mark.parametrize("command", ["fit --out model.safetensors", "evaluate"])
def test_a_wild_row_on_the_command_line(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("users.npy", USERS)
    np.save("items.npy", spoiled(-9999))
    Path("likes.txt").write_text(
        "".join(f"{user} {item}\n" for user, item in zip(*OLD.nonzero(), strict=True))
    )
    said = run(f"{command} --vectors users.npy --target-vectors items.npy --edges likes.txt").stderr
    assert "first: the vector of target 7, which holds -9999" in said
