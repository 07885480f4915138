"""The speed and memory of `predict`."""

import warnings
from pathlib import Path

import numpy as np
import torch

from benchmarks.common import datasets
from benchmarks.common.output import argument_parser
from depthlap_pyg import node2vec
from depthlap_pyg.data.graph import Graph

from . import large
from .floor import floor
from .rivals import rivals

_ON_ONE_GRAPH = {"budget": large.budget, "bandwidth": large.bandwidth, "ranks": large.ranks}


def main() -> None:
    parts = ["floor", "rivals", *_ON_ONE_GRAPH, "scaling"]
    parser = argument_parser(__doc__)
    parser.add_argument("--only", nargs="*", choices=parts, default=parts)
    parser.add_argument("--largest", type=int, default=7, help="of 10 to this power; 7 needs 14 GB")
    parser.add_argument("--graph", type=Path, help="time this .npz with an edge_index, not Cora and DBLP")
    parser.add_argument("--retrain", action="store_true", help="time DeepWalk beyond Cora, for minutes")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    if "rivals" in args.only:
        node2vec(torch.tensor([[0], [1]]))  # So that retraining is not charged for imports.
    if {"floor", "rivals"} & set(args.only):
        if args.graph:
            given = {args.graph.stem: np.load(args.graph)["edge_index"]}
        else:
            cora, dblp = datasets.planetoid("Cora", args.data_dir), datasets.dblp(args.data_dir)
            given = {"Cora": cora.edge_index, "DBLP": dblp.edge_index}
        for name, graph in zip(given, map(Graph.from_edges, given.values()), strict=True):
            edges = torch.stack([graph.row, graph.col])
            if "floor" in args.only:
                floor(name, edges, graph.num_nodes)
            if "rivals" in args.only:
                rivals(name, edges, graph.num_nodes, args.retrain or name == "Cora")
    for name, measure in _ON_ONE_GRAPH.items():
        if name in args.only:
            measure(10 ** min(args.largest, 6))
    if "scaling" in args.only:
        large.scaling(args.largest)


if __name__ == "__main__":
    main()
