"""Which nodes of each graph are new."""

from functools import cache, partial

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.csgraph import connected_components
from torch_geometric.data import Data

from depthlap_pyg.kernels.walks import random_walks

from ..common import datasets
from ..common.splits import Split, adjacency, split_at

LOADERS = {
    "DBLP": datasets.dblp,
    "PPI": datasets.ppi,
    "BlogCatalog": datasets.blogcatalog,
    **{name: partial(datasets.citation_graph, name) for name in ("Cora", "CiteSeer", "PubMed")},
}
WALKED_GRAPHS, WALKED_NODES, DEGREE_LIMIT = ("PPI", "BlogCatalog"), 256, 16
RANDOM_SHARE = 0.1


@cache
def load_graph(graph: str, data_dir: datasets.Folder) -> Data:
    return LOADERS[graph](data_dir)


def draw_split(graph: str, data: Data, seed: int) -> Split:
    rng = np.random.default_rng(seed)
    if "new_mask" in data:
        new_mask = data.new_mask
    else:
        new_mask = torch.zeros(data.num_nodes, dtype=torch.bool)
        if graph in WALKED_GRAPHS:
            new_mask[_along_a_walk(adjacency(data.edge_index, data.num_nodes), rng)] = True
        else:
            new_mask[rng.permutation(data.num_nodes)[: int(RANDOM_SHARE * data.num_nodes)]] = True
    return split_at(graph, data, seed, new_mask, rng)


def _along_a_walk(adj: sp.csr_array, rng: np.random.Generator) -> np.ndarray:
    """The first nodes of low degree that one walk in the largest component meets."""
    component = connected_components(adj)[1]
    start = rng.choice(np.flatnonzero(component == np.bincount(component).argmax()), 1)
    walk = random_walks(adj.indptr, adj.indices, None, start, 1_000_000, seed=int(rng.integers(2**63)))[0]
    low = walk[np.diff(adj.indptr)[walk] < DEGREE_LIMIT]
    return low[np.sort(np.unique(low, return_index=True)[1])][:WALKED_NODES]
