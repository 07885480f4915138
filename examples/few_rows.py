"""Predict links with rows for a tenth of the nodes, also for nodes that come after training."""

import argparse

import torch
import torch.nn.functional as F

from depthlap_pyg import DepthLapEmbedding, grow


def main(nodes: int) -> float:
    torch.manual_seed(0)
    old, groups = nodes * 9 // 10, 20
    source = torch.arange(nodes).repeat(4)
    edges = torch.stack([source, source % groups + groups * torch.randint(nodes // groups, source.shape)])
    held_out = torch.rand(edges.size(1)) < 0.2
    grown, tests = edges[:, ~held_out], edges[:, held_out & (source >= old)]
    first = grown[:, (grown < old).all(0)]

    embedding = DepthLapEmbedding(first, 32, num_nodes=old, learned=0.1)
    optimizer = torch.optim.Adam(embedding.parameters(), lr=0.02)

    def margins(z: torch.Tensor, pairs: torch.Tensor) -> torch.Tensor:
        """How much better each edge scores than one to a random node."""
        return (z[pairs[0]] * (z[pairs[1]] - z[torch.randint(len(z), pairs[1].shape)])).sum(1)

    def train(edge_index: torch.Tensor, steps: int) -> None:
        for _ in range(steps):
            optimizer.zero_grad()
            F.softplus(-margins(embedding(edge_index), edge_index)).mean().backward()
            optimizer.step()

    def auc() -> float:
        return (margins(embedding(grown, num_nodes=nodes), tests.repeat(1, 10)) > 0).float().mean().item()

    train(first, 40)
    print(f"{len(embedding.ids)} rows serve {nodes} nodes. AUC of the later ones: {auc():.3f}")

    grow(embedding, grown, num_nodes=nodes, optimizer=optimizer)  # Only if they should get rows too.
    train(grown, 10)
    return auc()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=4000)
    print(f"After growing and training on: {main(**vars(parser.parse_args())):.3f}")
