"""How far a new node's vector is off when it is predicted on a fixed number of hops around it."""

import warnings

import torch
from torch_geometric.data import Data
from torch_geometric.utils import k_hop_subgraph, subgraph

from benchmarks.common.datasets import planetoid
from benchmarks.common.output import add_write_flag, argument_parser, published
from benchmarks.common.tables import header, row
from depthlap_pyg import EmbedNewNodes, UnreachedWarning, exact_subgraph, node2vec

HOPS = (1, 2, 4)


def measure(data: Data, targets: torch.Tensor) -> dict[str, list[tuple[int, float]]]:
    """For each way to cut, each target's subgraph size and its error relative to the centred vector."""
    transform = EmbedNewNodes().fit(data)
    whole, center = transform(data).x, data.x[~data.new_mask].mean(0)
    found: dict[str, list[tuple[int, float]]] = {}
    for target in targets.split(1):
        cuts = {}
        for hops in HOPS:
            nodes, _, place, _ = k_hop_subgraph(target, hops, data.edge_index, num_nodes=data.num_nodes)
            cuts[f"{hops} hops"] = data.subgraph(nodes), place
        cuts["exact_subgraph"] = exact_subgraph(data, target, transform.model)
        for name, (part, place) in cuts.items():
            if not part.new_mask.all():  # A subgraph without old nodes is refused.
                error = (transform(part).x[place] - whole[target]).norm() / (whole[target] - center).norm()
                found.setdefault(name, []).append((part.num_nodes, error.item()))
    return found


def show(cora: Data, targets: int) -> None:
    header("New", "Subgraph", "Targets", "Median nodes", "Median error", "Largest error")
    for per_cent in (10, 50):
        order = torch.randperm(cora.num_nodes, generator=torch.Generator().manual_seed(0))
        new = order < cora.num_nodes * per_cent // 100
        x = node2vec(subgraph(~new, cora.edge_index)[0], num_nodes=cora.num_nodes, dim=32, walks_per_node=5)
        data = Data(x, cora.edge_index, new_mask=new, n_id=torch.arange(len(x)))
        reached = EmbedNewNodes().fit(data).model.predict(x, cora.edge_index, new_mask=new).reached
        ids = order.argsort()
        found = measure(data, ids[(new & reached)[ids]][:targets])
        for name in [*(f"{hops} hops" for hops in HOPS), "exact_subgraph"]:
            sizes, errors = torch.tensor(found[name]).t()
            cells = f"{sizes.median():.0f}", f"{errors.median():.2%}", f"{errors.max():.2%}"
            row(f"{per_cent} %", name.replace("1 hops", "1 hop"), len(sizes), *cells)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--targets", type=int, default=50)
    add_write_flag(parser)
    args = parser.parse_args()
    warnings.simplefilter("ignore", UnreachedWarning)
    with published("pyg", "subgraph_error", args.write):
        show(planetoid("Cora", args.data_dir), args.targets)


if __name__ == "__main__":
    main()
