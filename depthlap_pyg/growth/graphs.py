"""What `grow` asks of a graph beyond the reader: which nodes get a row, and a `Data` for the model."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from ..data.embedded_graph import Key
from ..errors import InputError
from ..reading.arguments import GivenNodes
from ..reading.graphs import BareGraph, blaming
from ..reading.pyg_data import AnyData, node_store
from ..utils import checks

_MOST_BARE_CELLS = 2**29  # In the rows of nodes that nothing mentions. That is 2 GiB of float32.


@dataclass(frozen=True)
class Outline:
    """What a graph says of its size before the model's tables are known. Without node types, the key is None.

    Attributes:
        num_nodes: For each node type, the number of nodes that is stated, or else that the edges mention.
        stated: The types whose number is stated, and so exact.
        masks: The `new_mask` of each type that has one.
        num_relations: The highest relation in `edge_type` plus one, or 0.
    """

    num_nodes: dict[Key, int]
    stated: set[Key]
    masks: dict[Key, Tensor]
    num_relations: int

    @classmethod
    def of(cls, graph: BareGraph, device: torch.device) -> "Outline":
        """Count the nodes and relations of a `graph` that lies on `device`."""
        num_nodes = {}
        stated = set()
        masks = {}
        for key, nodes in graph.nodes.items():
            with blaming(key):
                mask = _mask_of(nodes, device)
                count = nodes.num_nodes
                if mask is not None:
                    masks[key] = mask
                    count = len(mask)
                if count is None:
                    count = max(nodes.counted, graph.ends(key).end)
                if mask is not None or count in (nodes.num_nodes, nodes.counted):
                    stated.add(key)
                num_nodes[key] = checks.count("num_nodes", count, 0)
        relation = graph.edges[None].relation if None in graph.edges else None
        num_relations = int(relation.max()) + 1 if relation is not None and len(relation) else 0
        return cls(num_nodes, stated, masks, num_relations)


def checked_mask(
    graph: BareGraph, key: Key, num_rows: int, width: int, device: torch.device
) -> Tensor | None:
    """Check how the graph counts and marks a node type whose table is [`num_rows`, `width`]. Return its mask.

    A mask leaves a node unmarked for each row, or is as long as the table and marks spare rows.
    """
    nodes = graph.nodes[key]
    count = nodes.num_nodes
    if count is not None:
        count = checks.count("num_nodes", count, 0, checks.MAX_NODES)
    mask = _mask_of(nodes, device)
    if mask is not None:
        # The graph need not count the rows that stay spare.
        if count is not None and not count < len(mask) == num_rows:
            checks.one_per_node("new_mask", len(mask), [count])
        count = len(mask)
        nodes.num_nodes = count
    if count is None:
        return None

    if count < num_rows:
        raise InputError(
            f"The graph has {count:,} nodes, but the table has {num_rows:,} rows. Count every node, old and "
            "new. To fill spare rows, mark them in a new_mask that is as long as the table."
        )
    if mask is None:
        mentioned = num_rows + sum(edges.index.numel() for edges in graph.edges.values())
        checks.plausible_size("num_nodes", count, mentioned)
        if (count - mentioned) * width > _MOST_BARE_CELLS and nodes.features is None:
            raise InputError(
                f"num_nodes asks for {count:,} rows of {width:,} columns, but the rows and edges mention at "
                f"most {mentioned:,} nodes. If that many are meant, mark them in new_mask."
            )
    elif num_rows not in (count, count - int(mask.sum())):
        raise InputError(
            f"new_mask leaves {count - int(mask.sum()):,} nodes unmarked, but the table has {num_rows:,} "
            "rows. Mark exactly the nodes that have no row yet."
        )
    return mask


def _mask_of(nodes: GivenNodes, device: torch.device) -> Tensor | None:
    if nodes.new_mask is None:
        return None
    return checks.mask("new_mask", checks.moved(nodes.new_mask, device), device)


def as_data(graph: BareGraph, given: Any, new_masks: dict[Key, Tensor], device: torch.device) -> AnyData:
    """Return the graph as a model's own functions get it, with `new_masks` by node type.

    `given` is the caller's own, whose `adj_t` those may want.
    """
    data = Data() if None in graph.edges else HeteroData()
    for key, mask in new_masks.items():
        features = checks.moved(graph.nodes[key].features, device)
        node_store(data, key).update({"num_nodes": len(mask), "new_mask": mask, "features": features})
    own_stores = {store._key: store for store in given.edge_stores} if isinstance(given, AnyData) else {}
    for edge_type, edges in graph.edges.items():
        edges = edges.to(device)
        store = data.edge_stores[0] if edge_type is None else data[tuple(edge_type)]
        store.edge_index = edges.index
        store.edge_weight = edges.weight
        store.edge_type = edges.relation if edges.relation_names is None else None
        store.adj_t = checks.moved(own_stores.get(edge_type, {}).get("adj_t"), device)
    return data
