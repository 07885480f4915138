"""Add users to a model with an embedding for each node type, which scores by inner product."""

import argparse

import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric.data import HeteroData

from depthlap_pyg import grow

BUYS = "user", "buys", "item"


def main(users: int) -> float:
    torch.manual_seed(0)
    items, old_users = users // 2, users * 9 // 10
    taste, genre = torch.randint(5, (users,)), torch.randint(5, (items,))
    bought = torch.rand(users, items) < torch.where(taste[:, None] == genre, 40, 1) / items

    tables = nn.ModuleDict({"user": nn.Embedding(old_users, 8), "item": nn.Embedding(items, 8)})
    for table in tables.values():
        nn.init.normal_(table.weight, std=0.1)

    def loss(pairs: torch.Tensor) -> torch.Tensor:
        user, item = pairs
        gap = tables["item"](item) - tables["item"](torch.randint_like(item, items))
        return F.softplus(-(tables["user"](user) * gap).sum(1)).mean()

    optimizer, old_pairs = torch.optim.Adam(tables.parameters(), lr=0.05), bought[:old_users].nonzero().t()
    for _ in range(40):
        optimizer.zero_grad()
        loss(old_pairs).backward()
        optimizer.step()

    data = HeteroData()
    data["user"].num_nodes, data[BUYS].edge_index = users, bought.nonzero().t()
    growth = grow(tables, data, optimizer=optimizer)
    print(f"Held-out purchases chose {growth.choices['refine_steps']} steps of refining.")

    scores = tables["user"].weight[old_users:] @ tables["item"].weight.t()
    recommended = scores.masked_fill(bought[old_users:], -torch.inf).topk(5).indices
    return (genre[recommended] == taste[old_users:, None]).float().mean().item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=2000)
    print(f"Recommendations in a new user's genre (0.2 by chance): {main(**vars(parser.parse_args())):.3f}")
