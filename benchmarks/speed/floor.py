"""`predict` over the neighbour mean that a SciPy user would write, both from the same raw tensors."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from benchmarks.common.measure import seconds
from benchmarks.common.synthetic import smooth_rows
from benchmarks.common.tables import header, row
from depthlap_pyg import DepthLap

RELATIONS = 8


def new_means(x: Tensor, edges: Tensor, num_nodes: int) -> np.ndarray:
    (source, target), old = edges.numpy(), len(x)
    used = (source >= old) & (target < old)
    entries = np.ones(used.sum(), np.float32), (source[used] - old, target[used])
    block = sp.csr_array(entries, (num_nodes - old, old))
    return block @ x.numpy() / block.sum(1).clip(1)[:, None]


def scipy_mean(x: Tensor, edges: Tensor, num_nodes: int) -> np.ndarray:
    return np.concatenate([x.numpy(), new_means(x, edges, num_nodes)])


def floor(name: str, edges: Tensor, num_nodes: int, repeats: int = 9) -> None:
    """The last tenth is new, after the ids have been shuffled."""
    torch.manual_seed(0)
    shuffled = torch.randperm(num_nodes)[edges[:, torch.randperm(edges.size(1))]]
    edges = shuffled[:, (shuffled[0] * num_nodes + shuffled[1]).argsort()]
    old = num_nodes * 9 // 10
    x = smooth_rows(edges[:, edges.amax(0) < old], old, 128)

    def show(label: str, predict: Callable[[], object], edges: Tensor, size: int = num_nodes) -> None:
        calls = predict, lambda: scipy_mean(x, edges, size)
        ours, mean = np.median([[seconds(call)[0] for call in calls] for _ in range(repeats + 1)][1:], axis=0)
        row(label, f"{1000 * ours:.1f}", f"{1000 * mean:.1f}", f"{ours / mean:.1f}")

    header(name, "`predict` (ms)", "SciPy's mean (ms)", "Ratio")
    plain, few = DepthLap(variant="plain").fit(x, edges), shuffled[:, shuffled.amax(0) < old + 100]
    show("A tenth new, sorted edges", lambda: plain.predict(x, edges, num_nodes=num_nodes), edges)
    show("A tenth new, shuffled edges", lambda: plain.predict(x, shuffled, num_nodes=num_nodes), shuffled)
    show("100 new, shuffled edges", lambda: plain.predict(x, few, num_nodes=old + 100), few, old + 100)

    side = torch.arange(num_nodes) % 2
    across = edges[:, side[edges[0]] != side[edges[1]]]
    sides = DepthLap(variant="linear", linear_map="fold_in").fit(x, across, node_type=side)
    show("Two sides, a tenth new", lambda: sides.predict(x, across, node_type=side), across)

    facts = edges[:, edges[0] < edges[1]]
    relation = torch.randint(RELATIONS, facts.shape[1:])
    typed = DepthLap().fit(x, facts, edge_type=relation)
    label = f"{RELATIONS} relations, a tenth new"
    show(label, lambda: typed.predict(x, facts, edge_type=relation, num_nodes=num_nodes), edges)
