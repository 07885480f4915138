"""Fill the features that nine in ten of Cora's nodes lack, and train a GCN on the result."""

import argparse

import torch
import torch.nn.functional as F
from torch_geometric.datasets import Planetoid
from torch_geometric.nn import GCN

from depthlap_pyg.transforms import FillMissingFeatures


def main(root: str, epochs: int) -> float:
    torch.manual_seed(0)
    data = Planetoid(root, "Cora")[0]
    missing = torch.rand(data.num_nodes) < 0.9
    data.x[missing] = torch.nan
    x = FillMissingFeatures()(data).x

    gcn = GCN(data.num_features, 64, num_layers=2, out_channels=7, dropout=0.5)
    optimizer = torch.optim.Adam(gcn.parameters(), lr=0.01, weight_decay=5e-4)
    for _ in range(epochs):
        optimizer.zero_grad()
        F.cross_entropy(gcn(x, data.edge_index)[data.train_mask], data.y[data.train_mask]).backward()
        optimizer.step()
    return (gcn.eval()(x, data.edge_index).argmax(1) == data.y)[data.test_mask].float().mean().item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", default="data", help="where PyG keeps Cora")
    parser.add_argument("--epochs", type=int, default=50)
    print(f"Test accuracy: {main(**vars(parser.parse_args())):.3f}")
