"""A forward and backward pass of the layer, with every default, beside APPNP with 10 steps."""

from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch_geometric.nn import APPNP

from benchmarks.common import datasets
from benchmarks.common.measure import timed
from benchmarks.common.output import add_write_flag, argument_parser, published
from benchmarks.common.tables import header, row
from depthlap_pyg import DepthLapConv
from depthlap_pyg.kernels.choice import change_over


def one_pass(conv: torch.nn.Module, h: Tensor, edge_index: Tensor) -> None:
    conv(h, edge_index).square().sum().backward()


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--columns", type=int, nargs="+", default=[8, 64])
    add_write_flag(parser)
    args = parser.parse_args()
    torch.set_num_threads(1)
    change_over()
    graphs = {name: datasets.citation_graph(name, args.data_dir) for name in ("Cora", "PubMed")}
    with published("pyg", "layer_speed", args.write):
        header("Graph", "Columns", "`DepthLapConv` (ms)", "`APPNP` (ms)", "Ratio")
        for name, data in (graphs | {"DBLP": datasets.dblp(args.data_dir)}).items():
            for columns in args.columns:
                h = torch.randn(data.num_nodes, columns, requires_grad=True)
                passes = [
                    partial(one_pass, conv, h, data.edge_index) for conv in (DepthLapConv(-1), APPNP(10, 0.1))
                ]
                ours, peer = 1000 * np.median([[timed(call)[1] for call in passes] for _ in range(4)][1:], 0)
                row(name, columns, f"{ours:,.0f}", f"{peer:,.0f}", f"{ours / peer:.2f}")


if __name__ == "__main__":
    main()
