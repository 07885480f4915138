"""The speed and memory of `predict` and `grow`."""

import warnings
from pathlib import Path

import numpy as np
import torch

from benchmarks.common import datasets
from benchmarks.common.output import add_write_flag, argument_parser, published
from depthlap_pyg import node2vec
from depthlap_pyg.data.graph import Graph
from depthlap_pyg.kernels.choice import change_over

from . import large
from .floor import floor
from .growth import growth
from .rivals import rivals
from .start import start

_ON_ONE_GRAPH = {"budget": large.budget, "ranks": large.ranks}


def main() -> None:
    parts = ["floor", "rivals", "start", "growth", *_ON_ONE_GRAPH, "scaling"]
    parser = argument_parser(__doc__)
    parser.add_argument("--only", nargs="*", choices=parts, default=parts)
    parser.add_argument("--largest", type=int, default=7, help="of 10 to this power; 7 needs 14 GB")
    parser.add_argument("--graph", type=Path, help="time this .npz with an edge_index, not Cora and DBLP")
    parser.add_argument("--retrain", action="store_true", help="time DeepWalk beyond Cora, for minutes")
    add_write_flag(parser)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    change_over()
    if "rivals" in args.only:
        node2vec(torch.tensor([[0], [1]]))  # So that retraining is not charged for imports.
    for part in (part for part in parts if part in args.only):
        with published("speed", part, args.write):
            if part == "scaling":
                large.scaling(args.largest)
            elif part == "growth":
                growth()
            elif part in _ON_ONE_GRAPH:
                _ON_ONE_GRAPH[part](10 ** min(args.largest, 6))
            else:
                for name, graph in _graphs(args.graph, args.data_dir).items():
                    given = name, torch.stack([graph.row, graph.col]), graph.num_nodes
                    if part == "floor":
                        floor(*given)
                    elif part == "rivals":
                        rivals(*given, args.retrain or name == "Cora")
                    elif name != "DBLP":
                        start(*given)


def _graphs(path: Path | None, data_dir: str | None) -> dict[str, Graph]:
    if path:
        return {path.stem: Graph.from_edges(np.load(path)["edge_index"])}
    given = {"Cora": datasets.planetoid("Cora", data_dir), "DBLP": datasets.dblp(data_dir)}
    return {name: Graph.from_edges(data.edge_index) for name, data in given.items()}


if __name__ == "__main__":
    main()
