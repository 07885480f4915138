"""Give new entities vectors in one of PyG's knowledge-graph models, and complete their facts with it."""

import argparse

import torch
from torch_geometric.nn.kge import ComplEx

from depthlap_pyg import DepthLap

RELATIONS = 6


def main(entities: int, epochs: int) -> float:
    # Entities come in groups of ten, and each relation leads from one group to another.
    torch.manual_seed(0)
    groups, count = entities // 10, 20 * entities
    leads_to = torch.stack([torch.randperm(groups) for _ in range(RELATIONS)])
    head, relation = torch.randint(entities, (count,)), torch.randint(RELATIONS, (count,))
    tail = leads_to[relation, head % groups] + groups * torch.randint(10, (count,))
    edge_index, num_old = torch.stack([head, tail]), entities * 9 // 10
    old = (edge_index < num_old).all(0)

    kge = ComplEx(num_old, RELATIONS, hidden_channels=32)
    optimizer = torch.optim.Adam(kge.parameters(), lr=0.03, weight_decay=1e-5)
    for _ in range(epochs):
        for batch in torch.randperm(count).split(2000):
            batch = batch[old[batch]]
            optimizer.zero_grad()
            kge.loss(head[batch], relation[batch], tail[batch]).backward()
            optimizer.step()

    # New entities arrive with their facts, except those of relation 0 in which they are the head.
    asked = (head >= num_old) & (relation == 0)
    x = torch.complex(kge.node_emb.weight, kge.node_emb_im.weight).detach()
    model = DepthLap(seed=0).fit(x, edge_index[:, old], edge_type=relation[old])
    x = model.predict(x, edge_index[:, ~asked], edge_type=relation[~asked], num_nodes=entities).x

    kge.num_nodes = entities
    kge.node_emb, kge.node_emb_im = (torch.nn.Embedding.from_pretrained(part) for part in (x.real, x.imag))
    return kge.test(head[asked], relation[asked], tail[asked], batch_size=entities, k=10, log=False)[2]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entities", type=int, default=500, help="a multiple of 10")
    parser.add_argument("--epochs", type=int, default=60)
    arguments = parser.parse_args()
    print(f"Hits@10 on new entities ({10 / arguments.entities:.2f} by chance): {main(**vars(arguments)):.3f}")
