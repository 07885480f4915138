"""DepthLapConv as the propagation layer of a Cora classifier, where APPNP would go."""

import argparse

import torch
import torch.nn.functional as F
from torch_geometric.datasets import Planetoid
from torch_geometric.nn import MLP, Sequential

from depthlap_pyg import DepthLapConv


def main(root: str, epochs: int) -> float:
    torch.manual_seed(0)
    data = Planetoid(root, "Cora")[0]
    mlp = MLP([data.num_features, 64, 7], dropout=0.5, norm=None)
    smoother = DepthLapConv.smoother(7)
    model = Sequential("x, edge_index", [(mlp, "x -> x"), (smoother, "x, edge_index -> x")])

    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-3)
    for _ in range(epochs):
        optimizer.zero_grad()
        F.cross_entropy(model(data.x, data.edge_index)[data.train_mask], data.y[data.train_mask]).backward()
        optimizer.step()
    predicted = model.eval()(data.x, data.edge_index).argmax(1)
    return (predicted == data.y)[data.test_mask].float().mean().item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", default="data", help="where PyG keeps Cora")
    parser.add_argument("--epochs", type=int, default=100)
    print(f"Test accuracy: {main(**vars(parser.parse_args())):.3f}")
