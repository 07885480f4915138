"""A stream's speed on generated power-law graphs: by their size, by kind of call, and over many adds."""

import argparse
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.common.measure import seconds, status_bytes
from benchmarks.common.output import add_write_flag, published
from benchmarks.common.synthetic import power_law_graph
from benchmarks.common.tables import header, row
from depthlap_pyg import DepthLap, NodeStream, UnreachedWarning

EDGES = 8  # Of an arriving node.


def world(num_nodes: int, columns: int) -> tuple[Tensor, Tensor]:
    """Return a table and its graph. The rows are random, since the time does not depend on what they hold."""
    x = np.random.default_rng(0).random((num_nodes, columns), np.float32)
    return torch.from_numpy(x), power_law_graph(num_nodes)


def stream_on(x: Tensor, edges: Tensor, **options: Any) -> NodeStream:
    return NodeStream(DepthLap(**{"variant": "plain"} | options).fit(x, edges), x, edges)


def draw_neighbours(edges: Tensor, count: int) -> Tensor:
    """Return [count, EDGES] neighbours, drawn by degree, so that most calls touch a hub and miss caches."""
    return edges[0, torch.randint(edges.size(1), (count, EDGES), generator=torch.Generator().manual_seed(0))]


def arriving(neighbours: Tensor, first_id: int) -> Tensor:
    """Return the [2, E] edges of new nodes from `first_id` up, each with one row of `neighbours`."""
    new = torch.arange(first_id, first_id + len(neighbours)).repeat_interleave(EDGES)
    return torch.stack([new, neighbours.flatten()])


def microseconds(call: Callable[[Any], object], arguments: Iterable[Any]) -> np.ndarray:
    return 1e6 * np.concatenate([seconds(partial(call, argument)) for argument in arguments])


def summary(times: np.ndarray) -> list[str]:
    """Return the median and the 99th percentile, as the cells of a table."""
    return [f"{value:,.0f}" for value in np.percentile(times, [50, 99])]


def query_times(stream: NodeStream, neighbours: Tensor, size: int = 1, **options: Any) -> np.ndarray:
    """Time queries of `size` nodes, each with a row of `neighbours`. The first tenth only warms up."""
    batches = [arriving(part, stream.num_nodes) for part in neighbours.split(size)]
    return microseconds(lambda edges: stream.query(edges, **options).x, batches)[len(batches) // 10 :]


def sizes(largest: int) -> None:
    """Print one node's times on graphs of up to 10**largest nodes. They take turns, to share the noise."""
    cases = []
    for num_nodes in (10**power for power in range(4, largest + 1)):
        x, edges = world(num_nodes, 64)
        # A fit on the first rows is quick, and a query does the same work with it.
        model = DepthLap(variant="plain").fit(x[:10_000], edges[:, (edges < 10_000).all(0)])
        batches = [arriving(part, num_nodes) for part in draw_neighbours(edges, 11_000).split(1)]
        cases.append((NodeStream(model, x, edges), int(edges[0].bincount().max()), batches, []))
        del x, edges
    for start in range(0, 11_000, 1000):
        for stream, _, batches, times in cases:
            times.append(microseconds(stream.query, batches[start : start + 1000]))
    header("Nodes", "Largest degree", "`query` (us)", "99th percentile", "`remove` (us)", "99th percentile")
    for stream, degree, batches, times in cases:
        size = stream.num_nodes
        added = stream.add(arriving(torch.stack([batch[1] for batch in batches[:1100]]), size)).n_id
        removals = microseconds(stream.remove, added[:, None])[100:]
        row(f"{size:,}", f"{degree:,}", *summary(np.concatenate(times[1:])), *summary(removals))


def calls() -> None:
    x, edges = world(20_000, 128)
    neighbours = draw_neighbours(edges, 2000)
    table = x.numpy()
    stream = stream_on(x, edges)
    header("Call", "Median (us)", "99th percentile (us)")
    row("NumPy's mean of 8 rows", *summary(microseconds(lambda ids: table[ids].mean(0), neighbours.numpy())))
    row("`query`, 1 node", *summary(query_times(stream, neighbours)))
    named = NodeStream(DepthLap(variant="plain").fit(x, edges), dict(enumerate(table)), edges)
    by_name = [[("new", v) for v in ids] for ids in neighbours.tolist()]
    row("`query`, 1 node, by name", *summary(microseconds(named.query, by_name)[200:]))
    full = {"variant": "full", "max_steps": 0}
    variants = {"linear": {"variant": "linear"}, "full": full | {"linear_share": 0.0}}
    variants["full, per column"] = variants["full"] | {"per_column": True}
    for name, options in variants.items():
        row(f"`query`, 1 node, {name}", *summary(query_times(stream_on(x, edges, **options), neighbours)))
    words = torch.rand(len(x), 500) < 0.02
    model = DepthLap(variant="plain", feature_weight=1.0, feature_ridge=3.0).fit(x, edges, features=words)
    times = query_times(NodeStream(model, x, edges, features=words), neighbours, features=words[:1])
    row("`query`, 1 node, 500 features", *summary(times))
    types = torch.randint(20, edges.shape[1:])
    arriving_types = torch.arange(EDGES)
    model = DepthLap(variant="linear", length_law=False).fit(x, edges, edge_type=types)
    times = query_times(
        NodeStream(model, x, edges, edge_type=types), neighbours[:500], edge_type=arriving_types
    )
    row("`query`, 1 node, 8 relations of 20", *summary(times))
    for size in (10, 100, 1000):
        row(
            f"`query`, {size:,} nodes",
            *summary(query_times(stream, draw_neighbours(edges, 100 * size), size)),
        )
    singles = [arriving(part, len(x) + i) for i, part in enumerate(neighbours.split(1))]
    with tempfile.TemporaryDirectory() as scratch:
        in_folders(stream, singles, Path(scratch))
    added = torch.arange(len(x), len(x) + 300)[:, None]
    row("`refresh`, 1 node", *summary(microseconds(stream.refresh, added)[30:]))
    row(f"`refresh`, all {len(singles):,} inferred nodes", *summary(1e6 * seconds(stream.refresh, 6)[1:]))
    row("`remove`, 1 node", *summary(microseconds(stream.remove, added)[30:]))


def in_folders(stream: NodeStream, singles: list[Tensor], root: Path) -> None:
    """Print the times of adding the `singles` in memory and in a folder, and of `compact` and `open`."""
    new = root / "new"
    grown = root / "grown"
    compacted = root / "compacted"
    stream.save(new)
    stream.save(grown)
    row("`add`, 1 node", *summary(microseconds(stream.add, singles)[200:]))
    with NodeStream.open(grown) as durable:
        half = len(singles) // 2
        row("`add`, 1 node, in a folder", *summary(microseconds(durable.add, singles[:half])[200:]))
        times = microseconds(lambda i: durable.add(singles[i], batch_id=i), range(half, len(singles)))
        row("The same with a `batch_id`", *summary(times))
    with NodeStream.open(shutil.copytree(grown, compacted)) as durable:
        row("`compact`", *summary(1e6 * seconds(durable.compact, 6)[1:]))
    # The quick ones take turns, and the slow one would empty the processor's caches between them.
    new_times, compacted_times = microseconds(open_and_close, [new, compacted] * 50).reshape(-1, 2)[1:].T
    row("`open`, a new folder", *summary(new_times))
    row(f"`open`, after {len(singles):,} adds", *summary(microseconds(open_and_close, [grown] * 10)))
    row("`open`, after those and `compact`", *summary(compacted_times))


def open_and_close(folder: Path) -> None:
    NodeStream.open(folder).close()


def adds(count: int = 100_000, parts: int = 5) -> None:
    x, edges = world(100_000, 64)
    stream = stream_on(x, edges)
    neighbours = draw_neighbours(edges, count + 1)
    stream.add(arriving(neighbours[-1:], len(x)))
    header("Adds", "Median (us)", "99th percentile (us)", "Slowest (us)", "Memory gained per add (bytes)")
    for done, part in enumerate(neighbours[:-1].chunk(parts), 1):
        before = status_bytes("VmRSS")
        times = microseconds(
            stream.add, (arriving(part[i : i + 1], stream.num_nodes) for i in range(len(part)))
        )
        gained = (status_bytes("VmRSS") - before) / len(part)
        row(f"to {done * len(part):,}", *summary(times), f"{times.max():,.0f}", f"{gained:,.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["sizes", "calls", "adds"])
    parser.add_argument("--largest", type=int, default=7, help="of 10 to this power; 7 needs 14 GB")
    add_write_flag(parser)
    args = parser.parse_args()
    warnings.simplefilter("ignore", UnreachedWarning)
    with published("streams", args.part, args.write):
        {"sizes": lambda: sizes(args.largest), "calls": calls, "adds": adds}[args.part]()


if __name__ == "__main__":
    main()
