"""Serve arrivals from a folder, swap in a retrained table, and replay what arrived during the training."""

import argparse
import tempfile
from pathlib import Path

import torch

from depthlap_pyg import DepthLap, NodeStream, node2vec


def retrain(edges: list[torch.Tensor], num_nodes: int, folder: Path) -> NodeStream:
    """The nightly job: embed the graph so far, and start a stream on it in a new folder."""
    edge_index = torch.cat(edges, dim=1)
    x = node2vec(edge_index, num_nodes=num_nodes, dim=16, walk_length=20, window=5)
    NodeStream(DepthLap(seed=0).fit(x, edge_index), x, edge_index).save(folder)
    return NodeStream.open(folder)


def main(nodes: int, root: Path) -> float:
    torch.manual_seed(0)
    # Node v belongs to community v % 4, and arrives with edges to five earlier members.
    history = [
        torch.stack([torch.full((5,), v), v - 4 * torch.randint(1, v // 4 + 1, (5,))])
        for v in range(4, nodes)
    ]
    morning, evening = nodes // 2 - 4, nodes * 4 // 5 - 4

    live = retrain(history[:morning], morning + 4, root / "monday")
    for edges in history[morning:evening]:
        live.add(edges)
    print(f"Drift at the end of the day: {live.drift:.3f}")

    # The job takes the graph as of the evening. The old stream goes on serving while it runs.
    fresh = retrain(history[:evening], live.num_nodes, root / "tuesday")
    for edges in history[evening:]:
        live.add(edges)

    # Replayed in order, the later arrivals keep their ids. A server would hold back adds from the last of
    # them until the swap; queries need not wait.
    for edges in history[evening:]:
        fresh.add(edges)
    assert fresh.num_nodes == live.num_nodes
    live, retired = fresh, live
    retired.close()
    print(f"Drift after the swap: {live.drift:.3f}")

    # The retrained table lies in a space of its own, so whatever used the old vectors must be refitted.
    with live:
        x, community = live.vectors(range(nodes)), torch.arange(nodes) % 4
    trained = torch.arange(nodes) < evening + 4
    centers = torch.stack([x[trained & (community == c)].mean(0) for c in range(4)])
    return (torch.cdist(x[~trained], centers).argmin(1) == community[~trained]).float().mean().item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=2000)
    with tempfile.TemporaryDirectory() as scratch:
        score = main(parser.parse_args().nodes, Path(scratch))
    print(f"Replayed nodes nearest to their own community (0.25 by chance): {score:.3f}")
