"""Give new entities rows in one of PyG's knowledge-graph models, complete their facts, and train on."""

import argparse

import torch
from torch_geometric.nn.kge import ComplEx

from depthlap_pyg import grow

RELATIONS = 6


def main(entities: int, epochs: int) -> float:
    # Entities come in groups of ten, and each relation leads from one group to another.
    torch.manual_seed(0)
    groups, count = entities // 10, 20 * entities
    leads_to = torch.stack([torch.randperm(groups) for _ in range(RELATIONS)])
    head, relation = torch.randint(entities, (count,)), torch.randint(RELATIONS, (count,))
    tail = leads_to[relation, head % groups] + groups * torch.randint(10, (count,))
    facts, num_old = torch.stack([head, relation, tail]), entities * 9 // 10

    model = ComplEx(num_old, RELATIONS, hidden_channels=32)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03, weight_decay=1e-5)

    def train(facts: torch.Tensor, epochs: int) -> None:
        for _ in range(epochs):
            for batch in facts[:, torch.randperm(facts.size(1))].split(2000, 1):
                optimizer.zero_grad()
                model.loss(*batch).backward()
                optimizer.step()

    train(facts[:, (head < num_old) & (tail < num_old)], epochs)

    # New entities arrive with their facts, except those of relation 0 in which they are the head.
    asked = (head >= num_old) & (relation == 0)
    given = facts[:, ~asked]
    grow(model, given[[0, 2]], edge_type=given[1], num_nodes=entities, optimizer=optimizer)

    def hits() -> float:
        return model.test(*facts[:, asked], batch_size=entities, k=10, log=False)[2]

    print(f"Hits@10 on new entities ({10 / entities:.2f} by chance): {hits():.3f}")
    train(given, 1)
    return hits()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entities", type=int, default=500, help="a multiple of 10")
    parser.add_argument("--epochs", type=int, default=60)
    print(f"After one more epoch: {main(**vars(parser.parse_args())):.3f}")
