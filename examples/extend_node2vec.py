"""Embed a graph with node2vec, let it grow, and give the new nodes vectors in the same space."""

import argparse

import torch
from sklearn.linear_model import LogisticRegression
from torch_geometric.data import Data
from torch_geometric.utils import stochastic_blockmodel_graph, subgraph

from depthlap_pyg import EmbedNewNodes, node2vec


def main(nodes: int) -> float:
    torch.manual_seed(0)
    size = nodes // 4
    edge_index = stochastic_blockmodel_graph([size] * 4, (0.4 + 8 * torch.eye(4)) / size)
    community = torch.arange(4 * size) // size
    new = torch.rand(4 * size) < 0.2

    old_edge_index, _ = subgraph(~new, edge_index)
    x = node2vec(old_edge_index, num_nodes=4 * size, dim=32)
    classifier = LogisticRegression().fit(x[~new], community[~new])

    data = EmbedNewNodes()(Data(x=x, edge_index=edge_index, new_mask=new))
    print(f"Accuracy of the old classifier on new nodes: {classifier.score(data.x[new], community[new]):.3f}")

    # Training can go on from there, with or without the old rows.
    x = node2vec(edge_index, start=data.x, fixed=~new, walks_per_node=1)
    return classifier.score(x[new], community[new])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=2000)
    print(f"After one more walk from each node: {main(**vars(parser.parse_args())):.3f}")
