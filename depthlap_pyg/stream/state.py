"""A store with the model that it belongs to: building it, growing it and changing it."""

from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ..data.features import Features
from ..data.graph import Graph
from ..data.inputs import Inputs
from ..inference import grown_table
from ..inference.fitted_rows import UNSEEN, FittedRows, OldRows
from ..inference.predictor import Predictor
from ..utils.pieces import rows_per_piece
from ..utils.threads import over_rows
from . import updates
from .arrivals import CPU
from .store import LINK, NODE, TOTALS, Store, read_nodes, read_numbers

NO_FIT_ROW = 2**31 - 1


class Change(NamedTuple):
    """One `add` or `refresh`, complete enough to be applied again without inferring anything."""

    ids: ndarray  # Past the last node for an `add`.
    nodes: ndarray
    numbers: ndarray  # Without sums and mass.
    pairs: ndarray  # [E, 2]
    weights: ndarray


class Layout(NamedTuple):
    """Where the parts of a node's numbers lie; `Store` lists them."""

    channels: int
    scales: int
    width: int
    row_start: int
    total: int

    @classmethod
    def of(cls, predictor: Predictor) -> "Layout":
        a = predictor.node_weights(torch.tensor([UNSEEN], device=CPU), torch.float32)
        s, c, d = predictor.conv.channels, 1 if a is None else a.size(1), predictor.space.width
        latent = predictor.latent
        row_is_h = latent is None or (latent.shift is None and latent.encoder is None)
        row_start = s + 2 * c + (0 if row_is_h else s)
        return cls(s, c, d, row_start, row_start + d + (0 if predictor.prior is None else d))

    @property
    def own_start(self) -> int:
        return self.channels + self.scales


class State:
    store: Store

    def __init__(self, predictor: Predictor, dtype: torch.dtype) -> None:
        self.predictor, self.table_dtype = predictor, dtype
        self.dtype = torch.promote_types(dtype, torch.float32)
        self.number = np.dtype("<f8" if self.dtype == torch.float64 else "<f4")
        self.layout = Layout.of(predictor)
        encoder = None if predictor.latent is None else predictor.latent.encoder
        self._encoder = None if encoder is None else self.array(encoder)
        self._side_rule = None if predictor.nodes.side is None else self.array(predictor.nodes.side_rule)

    def array(self, values: Tensor | None) -> ndarray:
        assert values is not None
        return values.detach().to(self.dtype).contiguous().numpy()

    def adopt(
        self, nodes: ndarray, numbers: ndarray, neighbours: ndarray, weights: ndarray, seals: ndarray
    ) -> None:
        """Take these arrays for the first nodes."""
        layout, totals = self.layout, np.zeros(1, TOTALS)
        totals["nodes"] = len(nodes)
        self.store = Store(
            (nodes, np.zeros(0, NODE)), (numbers, np.zeros((0, layout.total), self.number)),
            neighbours, weights, np.zeros(1, LINK), np.zeros((1, layout.own_start)),
            seals, np.zeros(len(seals), bool), totals, layout.channels, layout.scales,
        )  # fmt: skip
        self.totals = totals[0]
        self._counts = totals.view(np.int64).data  # The quickest way to a Python int.

    def build(self, inputs: Inputs) -> None:
        """Copy the request's table and graph, and sum over the edges."""
        predictor, size = self.predictor, inputs.num_nodes
        table = grown_table.read_table(predictor, grown_table.check_against(predictor, inputs))
        graph = Graph.of(inputs.edges.detached(), size, sort=False)
        features = grown_table.usable_features(predictor, inputs.features)
        nodes, numbers = np.zeros(size, NODE), np.empty((size, self.layout.total), self.number)
        step = rows_per_piece(self.layout.total)
        for start in range(0, size, step):
            rows = slice(start, min(start + step, size))
            ids = torch.arange(rows.start, rows.stop, device=CPU)
            self._describe(table, ids, nodes[rows], numbers[rows, self.layout.own_start :])
            if predictor.prior is not None:
                numbers[rows, -self.layout.width :] = 0
            if features is not None:
                numbers[rows, -self.layout.width :], nodes["has_guess"][rows] = self.guesses(features, ids)
        rowptr = graph.rowptr.numpy()
        nodes["start"], nodes["degree"] = rowptr[:-1], np.diff(rowptr)
        nodes["fit_row"] = (
            np.arange(size) if inputs.n_id is None else inputs.n_id.clamp_max(NO_FIT_ROW).numpy()
        )
        weights = np.empty(0, self.number) if graph.weight is None else self.array(graph.weight).copy()
        self.adopt(nodes, numbers, graph.col.numpy().astype(np.int32), weights, np.empty(0, np.uint64))
        self.totals["with_features"] = features is not None
        work = len(graph.col) * self.layout.channels
        over_rows(updates.count_all, self.store, rows=size, work=work, rowptr=rowptr)

    def guesses(self, features: Features, ids: Tensor) -> tuple[ndarray, ndarray]:
        return self.array(self.predictor.guess(features, ids, self.dtype)), features.present(ids).numpy()

    def _describe(self, table: OldRows, ids: Tensor, nodes: ndarray, own: ndarray) -> None:
        """Fill in what the model makes of a table's rows."""
        layout, predictor = self.layout, self.predictor
        nodes["known"] = table.known[ids].numpy()
        nodes["side"] = 0 if table.side is None else table.side[ids].numpy()
        a = predictor.node_weights(table.fit_id[ids], self.dtype)
        own[:, : layout.scales] = 1 if a is None else self.array(a)
        self._h(own)[:] = self.array(predictor.states(table, ids))
        if layout.row_start > layout.own_start + layout.scales:
            self._row(own)[:] = self.array(table.rows(ids))

    def _h(self, own: ndarray) -> ndarray:
        return own[:, self.layout.scales : self.layout.own_start]

    def _row(self, own: ndarray) -> ndarray:
        start = self.layout.row_start - self.layout.own_start
        return own[:, start : start + self.layout.width]

    def _trusts(self, rows: ndarray, reached: ndarray) -> ndarray:
        return reached if self.predictor.recipe.trust_zero_rows else reached & rows.any(1)

    def added(
        self, rows: ndarray, reached: ndarray, error: ndarray, guesses: tuple[ndarray, ndarray]
    ) -> tuple[ndarray, ndarray]:
        """The records and own numbers of nodes that `fit` never saw: `_describe` without torch's overhead."""
        nodes = np.zeros(len(rows), NODE)
        own = np.zeros((len(rows), self.layout.total - self.layout.own_start), self.number)
        nodes["known"], nodes["error"], nodes["fit_row"] = self._trusts(rows, reached), error, NO_FIT_ROW
        if self._side_rule is not None:
            nodes["side"] = (
                np.where(rows @ self._side_rule[:-1] + self._side_rule[-1] > 0, 1, -1) * nodes["known"]
            )
        own[:, : self.layout.scales] = 1
        self._h(own)[:] = rows if self._encoder is None else rows @ self._encoder
        self._row(own)[:] = rows
        if len(guesses[0]):
            own[:, -self.layout.width :], nodes["has_guess"] = guesses
        return nodes, own

    def refreshed(
        self, ids: ndarray, rows: ndarray, reached: ndarray, error: ndarray
    ) -> tuple[ndarray, ndarray]:
        """The same for nodes that get another row, read as `predict` would read it."""
        nodes, fitted = self.nodes(ids), self.predictor.nodes
        own = self.numbers(ids, self.layout.own_start, self.layout.total)
        # With nothing trusted, the reader does not object that most of these rows have changed.
        reader = FittedRows(
            **dict(fitted.named_buffers())
            | {"trusted": fitted.trusted.new_zeros(1).expand_as(fitted.trusted)}
        )
        known, n_id = (
            torch.from_numpy(self._trusts(rows, reached)),
            torch.from_numpy(nodes["fit_row"].astype(np.int64)),
        )
        table = reader.read(torch.from_numpy(rows), torch.zeros_like(known), n_id, known, True)
        self._describe(table, torch.arange(len(ids), device=CPU), nodes, own)
        nodes["error"] = error
        return nodes, own

    @property
    def num_nodes(self) -> int:
        return self._counts[0]

    @property
    def num_changes(self) -> int:
        return self._counts[3]

    @property
    def with_features(self) -> bool:
        return self._counts[4] > 0

    def nodes(self, ids: ndarray) -> ndarray:
        out = np.empty(len(ids), NODE)
        read_nodes(self.store, ids, out)
        return out

    def numbers(self, ids: ndarray, start: int, stop: int) -> ndarray:
        out = np.empty((len(ids), stop - start), self.number)
        read_numbers(self.store, ids, start, out)
        return out

    def _refreshes(self, change: Change) -> bool:
        return len(change.ids) > 0 and change.ids[0] < self.num_nodes

    def room_for(self, change: Change) -> Store:
        """The store, or one with the same content and larger arrays. Only what was added is ever copied."""
        store, links = self.store, self._counts[1] + 2 * len(change.pairs) + 1
        added = self.num_nodes - len(store.nodes[0]) + (0 if self._refreshes(change) else len(change.ids))
        if added > len(store.nodes[1]):
            store = store._replace(
                nodes=(store.nodes[0], _grown(store.nodes[1], added)),
                numbers=(store.numbers[0], _grown(store.numbers[1], added)),
            )
        if links > len(store.links):
            grown = _grown(store.links, links)
            store = store._replace(
                links=grown, exact=_grown(store.exact, len(grown) // updates.ROUNDED_UPDATES + 1)
            )
        return store

    def apply(self, change: Change, store: Store) -> None:
        """Make the change in `room_for(change)`."""
        self.store = store
        if self._refreshes(change):
            updates.replace(store, *change[:3], np.unique(updates.neighbours_of(store, change.ids)))
        else:
            updates.add(store, *change)


def _grown(array: ndarray, rows: int) -> ndarray:
    larger = np.zeros((max(rows, 2 * len(array)), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger
