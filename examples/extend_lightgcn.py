"""Add users and items to a trained `LightGCN`, in which every new user shifts the items' ids."""

import argparse

import torch
from torch_geometric.nn import LightGCN
from torch_geometric.utils import to_undirected

from depthlap_pyg import grow


def train(model: LightGCN, optimizer: torch.optim.Optimizer, bought: torch.Tensor, steps: int) -> None:
    pairs = edges_of(bought)
    edge_index, others = to_undirected(pairs), pairs.clone()
    for _ in range(steps):
        others[1].random_(len(bought), model.num_nodes)
        optimizer.zero_grad()
        model.recommendation_loss(*model(edge_index, torch.cat([pairs, others], 1)).chunk(2)).backward()
        optimizer.step()


def edges_of(bought: torch.Tensor) -> torch.Tensor:
    """Users come first, and the items' ids follow theirs."""
    return bought.nonzero().t() + torch.tensor([[0], [len(bought)]])


def main(users: int) -> float:
    torch.manual_seed(0)
    items = users // 2
    taste, genre = torch.randint(5, (users,)), torch.randint(5, (items,))
    bought = torch.rand(users, items) < torch.where(taste[:, None] == genre, 40, 1) / items

    old_users, old_items = users * 9 // 10, items * 9 // 10
    model = LightGCN(old_users + old_items, 16, num_layers=2)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    train(model, optimizer, bought[:old_users, :old_items], 40)

    edge_index = to_undirected(edges_of(bought))
    new_mask = torch.cat([torch.arange(users) >= old_users, torch.arange(items) >= old_items])
    growth = grow(model, edge_index, new_mask=new_mask, optimizer=optimizer)
    print(f"The first item was node {old_users}, and is now node {int(growth.old_ids[old_users])}.")

    def share_in_genre() -> float:
        best = model.recommend(
            edge_index, None, torch.arange(old_users, users), users + torch.arange(items), 5
        )
        return (genre[best - users] == taste[old_users:, None]).float().mean().item()

    print(f"Recommendations in a new user's genre (0.2 by chance): {share_in_genre():.3f}")
    train(model, optimizer, bought, 5)
    return share_in_genre()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=2000)
    print(f"After five more steps: {main(**vars(parser.parse_args())):.3f}")
