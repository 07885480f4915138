"""The function through which every entry point reads its input. The form of the table decides the way."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ..data.embedded_graph import EmbeddedGraph, Key, as_real
from ..errors import InputError
from ..named.containers import has_names
from ..named.records import Vectors
from ..utils import checks
from . import by_name, by_number
from .arguments import Arguments
from .graphs import blaming, is_of_pyg, read_graph
from .pyg_data import AnyData


def read(arguments: Arguments) -> EmbeddedGraph:
    """Check a table and its graph, each in any form, and return them as one."""
    x = arguments.x
    if isinstance(x, Tensor) and isinstance(arguments.graph, Tensor) and arguments.device is None:
        # These need nothing else, and a small graph on an accelerator has no time for more.
        return EmbeddedGraph.by_number(
            x,
            arguments.graph,
            arguments.edge_weight,
            arguments.new_mask,
            features=arguments.features,
            trusted=arguments.trusted,
            num_nodes=arguments.num_nodes,
            n_id=arguments.n_id,
            node_type=arguments.node_type,
            edge_type=arguments.edge_type,
        )
    if isinstance(x, EmbeddedGraph):  # It has been read, as by `evaluate` or the command line.
        return x
    if arguments.graph is None:
        return _read_data(x, arguments)

    is_by_type = isinstance(x, Mapping) and any(getattr(table, "ndim", 1) == 2 for table in x.values())
    tables: dict[Key, Any] = dict(x) if is_by_type else {None: x}
    device = arguments.device or _device_of(x if isinstance(x, tuple) else tables.values())
    # A data object has a mask and ids of its own, which go by number.
    rows_are_names = arguments.goes_by_name and (
        has_names(arguments.features) or not is_of_pyg(arguments.graph)
    )
    if not is_by_type and (has_names(x) or isinstance(x, tuple) or rows_are_names):
        return by_name.read(arguments, device)

    table_keys = list(x) if is_by_type else []
    bare = read_graph(arguments, device, table_keys)
    if arguments.old_graph is not None:
        bare.old_edges = read_graph(arguments._replace(graph=arguments.old_graph), device, table_keys).edges
    if is_by_type:
        tables = {key: table for key, table in tables.items() if table is not None}
    return by_number.joined(_as_vectors(tables), bare, arguments, device)


def _read_data(data: Any, arguments: Arguments) -> EmbeddedGraph:
    """Read a `Data` or a `HeteroData` that holds its own tables."""
    attr = arguments.attributes.attr
    stores = data.node_stores if isinstance(data, AnyData) else []
    tables = _as_vectors({store._key: store[attr] for store in stores if attr in store})
    if not tables:
        raise InputError("Pass a table and its graph, or a Data or HeteroData that holds the table as 'x'.")
    device = arguments.device or _device_of([table.x for table in tables.values()])
    bare = read_graph(arguments._replace(graph=data), device)
    for key, nodes in bare.nodes.items():
        nodes.x = None  # It holds no features, since the caller would have named those.
        if key is None or nodes.num_nodes is not None:
            continue
        # As in PyG, edges do not count a type's nodes. An id past those is likely a global one.
        if key not in tables and not nodes.counted and nodes.n_id is None:
            raise InputError(
                f"The node type {key!r} has no {attr}, and nothing counts its nodes. Set its num_nodes."
            )
        if key in tables and nodes.new_mask is None:
            nodes.new_mask = torch.zeros(len(tables[key].x), dtype=torch.bool, device=device)
    return by_number.joined(tables, bare, arguments, device)


def _as_vectors(tables: Mapping[Key, Any]) -> dict[Key, Vectors]:
    """Check the shape of each of the caller's `tables`, whose row i is node i."""
    for key, table in tables.items():
        with blaming(key):
            checks.table("x", as_real(table)[0])
    return {key: Vectors(None, table, "the table", container=table) for key, table in tables.items()}


def _device_of(tables: Any) -> torch.device:
    """Return the device of the first of the `tables` that is a tensor, or else the CPU."""
    return next((table.device for table in tables if isinstance(table, Tensor)), torch.device("cpu"))
