"""Join tables whose row i is node i with their graph. Node types follow each other in one range of ids."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch.nn.functional import pad

from ..data.edges import Edges
from ..data.embedded_graph import Block, EmbeddedGraph, Key, as_real
from ..data.features import Features
from ..errors import InputError
from ..named.matching import no_table
from ..named.records import Vectors
from ..utils import checks
from .arguments import Arguments, GivenNodes
from .edge_sets import EdgeSets
from .graphs import NODE_KEYWORDS, BareGraph, blaming
from .own_x import features_in_x


def joined(
    tables: Mapping[Key, Vectors], bare: BareGraph, arguments: Arguments, device: torch.device
) -> EmbeddedGraph:
    """Check the `tables` of some or all node types against their graph, and put it all on `device`."""
    if None in tables:
        graph = _without_types(tables[None], bare.with_one_type(), arguments, device)
    else:
        graph = _with_types(tables, bare, arguments, device)
    graph = replace(graph, may_merge=arguments.edge_type is None)
    return graph if arguments.old_graph is None else _with_old_edges(graph)


def _without_types(
    table: Vectors, bare: BareGraph, arguments: Arguments, device: torch.device
) -> EmbeddedGraph:
    """Return the graph of one `table`."""
    graph = _one_type(table, bare.nodes[None], bare.edges[None], arguments, device)
    old_edges = bare.old_edges.get(None)
    if old_edges is not None:
        old_edges.check_fit(graph.num_nodes)
    block = _block(None, graph, slice(0, graph.num_nodes), slice(0, graph.x.size(1)), table)
    return replace(graph, old_edges=old_edges, blocks=[block])


def _with_types(
    tables: Mapping[Key, Vectors], bare: BareGraph, arguments: Arguments, device: torch.device
) -> EmbeddedGraph:
    """Return the graph of several node types, with one table for all.

    Types of one width share their columns, unless the fitted model is wider. Otherwise they lie side by side.
    A type without a table has all columns.
    """
    if arguments.node_type is not None:
        raise InputError("node_type cannot go with a table for each type, which tell it. Leave it out.")
    _check_directions(bare, tables)
    of_bare_types = no_table(next(iter(tables.values())), is_numbered=True)
    parts = {}
    for key, nodes in bare.nodes.items():
        with blaming(key):
            parts[key] = _one_type(tables.get(key, of_bare_types), nodes, bare.ends(key), arguments, device)

    widths = {key: part.x.size(1) for key, part in parts.items() if key in tables}
    width = max(widths.values()) if arguments.predictor is None else arguments.predictor.width
    columns = {}
    if set(widths.values()) != {width}:
        width = sum(widths.values())
        columns = _slices(widths)
    rows = _slices({key: part.num_nodes for key, part in parts.items()})
    blocks = [
        _block(key, part, rows[key], columns.get(key, slice(0, width)), tables.get(key, of_bare_types))
        for key, part in parts.items()
    ]
    return replace(
        _stacked(list(parts.values()), blocks, width),
        edges=_in_one_range(bare.edges, blocks, device),
        old_edges=_in_one_range(bare.old_edges, blocks, device) if bare.old_edges else None,
    )


def _with_old_edges(graph: EmbeddedGraph) -> EmbeddedGraph:
    """Add the old edges to the graph's, if those lack most of them. One in both counts as it arrived."""
    old = graph.old_edges
    assert old is not None
    old_keys, keys = Edges.joined([old, graph.edges]).keys().tensor_split([old.index.size(1)])
    is_repeated = torch.isin(old_keys, keys)
    is_fitted = graph.fitted_nodes()[old.index].all(0)
    if 2 * int(is_repeated[is_fitted].sum()) >= int(is_fitted.sum()):
        return graph
    return replace(graph, edges=Edges.joined([old.where(~is_repeated), graph.edges]))


def _block(key: Key, part: EmbeddedGraph, rows: slice, columns: slice, table: Vectors) -> Block:
    return Block(key, rows, columns, table, 0 if part.features is None else part.features.width)


def _one_type(
    table: Vectors, nodes: GivenNodes, edges: Edges, arguments: Arguments, device: torch.device
) -> EmbeddedGraph:
    """Check the `nodes` of one type against their `table` and their `edges`."""
    keywords = {name: checks.moved(getattr(nodes, name), device) for name in NODE_KEYWORDS}
    x, is_complex = as_real(table.x)
    if nodes.num_nodes is None and nodes.at_least > len(x):
        keywords["num_nodes"] = nodes.at_least
    graph = EmbeddedGraph.by_number(checks.moved(x, device), edges.to(device), **keywords)

    features = graph.features
    can_use_features = arguments.predictor is None or arguments.predictor.recipe.num_features is not None
    if features is None and can_use_features:
        features = features_in_x(nodes.x, graph)
    return replace(graph, features=features, is_complex=is_complex)


def _check_directions(bare: BareGraph, tables: Mapping[Key, Vectors]) -> None:
    """Refuse edges whose direction is a mere convention, if the tables' lengths speak for the other one."""
    for edge_type, edges in bare.edges.items():
        if edge_type is None or (edges.shape is None and not bare.is_order_assumed):
            continue
        counts = np.array(edges.shape or [edges.one_end(end).end for end in (0, 1)])
        num_rows = np.array([len(tables[key].x) if key in tables else 0 for key in edge_type.ends])
        num_new = (counts - num_rows).clip(min=0).sum()
        num_new_if_turned = (counts[::-1] - num_rows).clip(min=0).sum()
        if (counts < num_rows).any() and num_new_if_turned < num_new:
            remedy = "Transpose it: under an edge type, a matrix has a row for each target, as adj_t has."
            if bare.is_order_assumed:
                remedy = "Put the sources' table first, or pass the edges in a dict by edge type."
            raise InputError(
                f"{edges.origin} is read as from {counts[0]:,} of {edge_type.source!r} to {counts[1]:,} of "
                f"{edge_type.target!r}, whose tables have {num_rows[0]:,} and {num_rows[1]:,} rows. {remedy}"
            )


def _stacked(parts: Sequence[EmbeddedGraph], blocks: Sequence[Block], width: int) -> EmbeddedGraph:
    """Return the nodes of all `parts` as one graph, each in its block of a table of this `width`."""
    device = parts[0].x.device
    tables = []
    trusted = []
    features = []
    n_id = []
    for part, block in zip(parts, blocks, strict=True):
        rows = part.x if len(part.x) else part.x.new_zeros(0, block.columns.stop - block.columns.start)
        num_lacking = part.num_nodes - len(rows)
        if part.num_nodes:  # The oldest torch cannot pad to a size of 0.
            tables.append(pad(rows, (block.columns.start, width - block.columns.stop, 0, num_lacking)))
            trusted.append(~part.new if part.trusted is None else pad(part.trusted, (0, num_lacking)))
        else:
            tables.append(rows.new_empty(0, width))
            trusted.append(part.new)
        features.append(part.features or Features.none(part.num_nodes, device))
        n_id.append(torch.arange(part.num_nodes, device=device) if part.n_id is None else part.n_id)
    return EmbeddedGraph(
        x=torch.cat(tables),
        edges=parts[0].edges,
        num_nodes=blocks[-1].rows.stop,
        new_mask=torch.cat([part.new for part in parts]),
        trusted=torch.cat(trusted) if any(part.trusted is not None for part in parts) else None,
        features=Features.block_diagonal(features, device) if any(part.features for part in parts) else None,
        n_id=torch.cat(n_id),
        node_type=torch.cat([torch.full_like(ids, number) for number, ids in enumerate(n_id)]),
        is_complex=all(part.is_complex for part in parts),
        type_keys=[block.key for block in blocks],
        blocks=blocks,
    )


def _in_one_range(edge_sets: EdgeSets, blocks: Sequence[Block], device: torch.device) -> Edges:
    """Return the edges of all types as one list, with the ids that the `blocks` give to their ends."""
    first_id = {block.key: block.rows.start for block in blocks}
    parts = []
    for edge_type, edges in edge_sets.items():
        assert edge_type is not None
        offsets = edges.index.new_tensor([[first_id[edge_type.source]], [first_id[edge_type.target]]])
        parts.append(replace(edges, index=edges.index + offsets, shape=None, end=blocks[-1].rows.stop))
    return Edges.joined(parts).to(device)


def _slices(sizes: dict[Key, int]) -> dict[Key, slice]:
    """Return a slice of each of these `sizes`. They follow each other from 0."""
    bounds = pairwise([0, *accumulate(sizes.values())])
    return {key: slice(start, stop) for key, (start, stop) in zip(sizes, bounds, strict=True)}
