"""Retrain on the graph of a stream while nodes come and go, and let the new table take over."""

import argparse
import tempfile
from pathlib import Path

import torch

from depthlap_pyg import DepthLap, NodeStream, node2vec


def train(edge_index: torch.Tensor, num_nodes: int, dim: int) -> torch.Tensor:
    return node2vec(edge_index, num_nodes=num_nodes, dim=dim, walk_length=20, window=5)


def arrival(node: int) -> torch.Tensor:
    """Return a node's edges, to five earlier members of its community, which is its id modulo 4."""
    return torch.stack([torch.full((5,), node), node - 4 * torch.randint(1, node // 4 + 1, (5,))])


def main(nodes: int, folder: Path) -> float:
    torch.manual_seed(0)
    morning = nodes // 2  # The number of nodes by then.
    evening = nodes * 4 // 5
    edge_index = torch.cat([arrival(node) for node in range(4, morning)], dim=1)
    x = train(edge_index, morning, dim=16)
    NodeStream(DepthLap(seed=0).fit(x, edge_index), x, edge_index).save(folder)

    with NodeStream.open(folder) as live:
        for node in range(morning, evening):
            live.add(arrival(node))
        print(f"Drift at the end of the day: {live.drift:.3f}")

        # The nightly job reads the graph as of the evening. It can run in another process.
        reader = NodeStream.open(folder, read_only=True)
        retrained = train(reader.edges()[0], reader.num_nodes, dim=24)

        # Meanwhile nodes arrive, and one asks to be erased.
        for node in range(evening, nodes):
            live.add(arrival(node))
        live.remove([7])

        live.replace_table(retrained)
        print(f"Drift after the swap: {live.drift:.3f}")
        assert 7 not in live

    # The retrained table lies in a space of its own, so whatever used the old vectors must be refitted.
    version = reader.version
    reader.catch_up()
    rows = reader.export(since=version)
    community = rows.n_id % 4
    trained = rows.n_id < evening
    centers = torch.stack([rows.x[trained & (community == c)].mean(0) for c in range(4)])
    nearest = torch.cdist(rows.x[~trained], centers).argmin(1)
    return (nearest == community[~trained]).float().mean().item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=2000)
    with tempfile.TemporaryDirectory() as scratch:
        score = main(parser.parse_args().nodes, Path(scratch) / "live")
    print(f"Late arrivals nearest to their own community (0.25 by chance): {score:.3f}")
