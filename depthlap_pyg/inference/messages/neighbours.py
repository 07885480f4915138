"""The paper's messages: a known node sends a h to its neighbours, and through them to theirs."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...data.arcs import Arcs
from ...data.edges import Edges
from ...data.graph import Graph
from ...data.region import Region
from ...linalg import Backend
from ...linalg.backend import times
from ...nn.precision import orders
from ...utils.pieces import run_lengths
from ..evidence import Evidence, alone
from .base import ROW_COPIES, Messages, Reader, Shown


class _Sums(NamedTuple):
    """What known nodes send to the unknown ones, with a row for each of those."""

    first: Tensor  # B_UO h
    second: Tensor  # (B B)_UO h
    first_mass: Tensor  # B_UO 1
    second_mass: Tensor  # (B B)_UO 1


class Neighbours(Messages):
    name = "neighbours"
    averages = True

    @classmethod
    def suits(cls, edges: Edges) -> bool:
        return True

    def arcs(self, graph: Graph, ids: Tensor, dtype: torch.dtype) -> Arcs:
        edges = graph.take(ids)
        return Arcs(edges.row, edges.col, torch.zeros_like(edges.col), edges.weights(dtype))

    def heard(self, reader: Reader, arcs: Arcs, ids: Tensor, kind: Tensor | None) -> Evidence:
        return reader.summed(arcs, len(ids), kind, lambda some: (some, reader.table.rows(some.sender)))

    def evidence(self, reader: Reader, region: Region) -> Evidence:
        table = reader.table
        model = reader.model
        a = model.node_weights(table.fit_id[region.nodes], table.dtype) if model.has_node_weights else None
        return Evidence(region, a, *_both_orders(reader, region, a), reader.kinds(region))

    def examples(self, reader: Reader, ids: Tensor, shown: Shown | None) -> Evidence:
        model = reader.model
        table = reader.table
        backend = model.backend
        edges, neighbours = reader.graph.take(ids).compacted()
        all_weights = edges.weights(table.dtype)
        if shown is not None:
            edges = edges.with_weight(all_weights * shown(edges.row))
        both = torch.cat([ids, neighbours])
        node_weights = model.node_weights(table.fit_id[both], table.dtype)
        if node_weights is None:
            node_weights = all_weights.new_ones(len(both), 1)
        own_a, a = node_weights.tensor_split([len(ids)])

        first = backend.weighted_product(edges, a, model.states(table, neighbours))
        sums, mass = _sums(reader, backend, neighbours)
        second = backend.weighted_product(edges, a.square(), sums)
        second_mass = backend.weighted_product(edges, a.square(), mass)
        # What comes back to a node over two steps, out to a neighbour and home again, is no evidence.
        there_and_back = edges.with_weight(edges.weights(table.dtype) * all_weights)
        returning = backend.product(there_and_back, a.square()) * own_a
        has_second = second_mass > returning * 1.001
        return Evidence(
            region=Region.apart(len(ids), ids.device),
            a=None,
            first=first,
            second=(second - returning * model.states(table, ids)) * has_second,
            first_mass=backend.product(edges, a),
            second_mass=(second_mass - returning) * has_second,
            kind=table.kind(ids),
            solve=alone,
        )


def _both_orders(reader: Reader, region: Region, a: Tensor | None) -> _Sums:
    """The sums for a region, whose nodes have the weights `a`."""
    table = reader.table
    backend = reader.model.backend
    if _reads_in_place(reader):
        fused = backend.two_steps(reader.graph, region, table.known, reader.row_weights, a, table.x)
        if fused is not None:
            return _Sums(fused.first, fused.second, *orders(backend, region, a, fused.mass))
    if reader.budget is not None:
        return _both_orders_in_pieces(reader, backend, region, a)
    sums, mass = _sums(reader, backend, region.nodes)
    return _Sums(*orders(backend, region, a, sums), *orders(backend, region, a, mass))


def _both_orders_in_pieces(reader: Reader, backend: Backend, region: Region, a: Tensor | None) -> _Sums:
    """The two orders are linear in the region nodes' sums, so those can be taken a few nodes at a time."""
    graph = reader.graph
    to_unknown = region.rows.transposed()
    of_states = reader.table.x.new_zeros(2, region.size, reader.model.conv.channels, dtype=reader.table.dtype)
    of_ones = of_states.new_zeros(2, region.size, 1 if a is None else a.size(1))
    entries_per_piece = max(reader.rows_in_budget(ROW_COPIES // 2), len(graph.col) // 256, 256)
    piece = (1 + graph.rowptr.diff()[region.nodes]).cumsum(0) // entries_per_piece
    for places in torch.arange(len(piece), device=piece.device).split(run_lengths(piece)):
        edges, touched = to_unknown.take(places).compacted()
        unknown = places[places < region.size]
        piece_sums = _sums(reader, backend, region.nodes[places])
        for (first, second), sums in zip((of_states, of_ones), piece_sums, strict=True):
            first[unknown] = sums[: len(unknown)]
            relayed = times(None if a is None else a[places].square(), sums)
            second.index_add_(0, touched, backend.product(edges.transposed(), relayed))
    return _Sums(*of_states, *of_ones)


def _sums(reader: Reader, backend: Backend, nodes: Tensor) -> tuple[Tensor, Tensor]:
    """These nodes' sums over their known neighbours, of a h and of a."""
    model = reader.model
    table = reader.table
    if _reads_in_place(reader):
        return backend.sums_over(reader.graph, nodes, table.known, reader.row_weights, table.x)
    to_known, ids = reader.graph.take(nodes, keep=table.known).compacted()
    a = model.node_weights(table.fit_id[ids], table.dtype)
    return backend.sums_and_mass(to_known, a, model.states(table, ids))


def _reads_in_place(reader: Reader) -> bool:
    """The plain case reads the caller's table where it lies; any other gathers the rows that it needs."""
    x = reader.table.x
    return reader.model.latent is None and x.dtype == reader.table.dtype and x.is_contiguous()
