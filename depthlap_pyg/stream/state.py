"""All that a stream knows: a store, with its model and its names. `apply` is the one way to change it."""

from collections.abc import Callable, Sized
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ..data.edges import Edges
from ..data.features import Features
from ..data.graph import Graph
from ..data.inputs import Inputs, as_complex
from ..errors import InputError
from ..inference import grown_table, suitability
from ..inference.fitted_rows import UNSEEN, FittedRows, OldRows
from ..inference.predictor import Predictor
from ..kernels.choice import change_over
from ..kernels.threads import over_rows
from ..models.depthlap import DepthLap, predictor_of
from ..named.records import counted
from ..utils.pieces import rows_per_piece
from . import direct, updates
from .arrivals import CPU, NO_IDS, NO_WEIGHTS, Arrivals
from .lock import SharedLock
from .log import Log, Receipt
from .names import Names
from .store import ALL, LINK, NO_FIT_ROW, NODE, TOTALS, Adjacency, Store, read_edges, read_nodes, read_numbers
from .updates import Action, Change

_AT = {name: place for place, name in enumerate(TOTALS.names or ())}


class Layout(NamedTuple):
    """Where the parts of a node's numbers lie; `Store` lists them."""

    channels: int
    scales: int
    width: int
    row_start: int
    total: int
    own_start: int  # Where the sums end,
    own: int  # and how many numbers follow.

    @classmethod
    def of(cls, predictor: Predictor) -> "Layout":
        a = predictor.node_weights(torch.tensor([UNSEEN], device=CPU), torch.float32)
        s, c, d = predictor.conv.channels, 1 if a is None else a.size(1), predictor.space.width
        latent = predictor.latent
        row_is_h = latent is None or (latent.shift is None and latent.encoder is None)
        row_start = s + 2 * c + (0 if row_is_h else s)
        total = row_start + d + (0 if predictor.prior is None else d)
        return cls(s, c, d, row_start, total, s + c, total - s - c)


class State:
    store: Store

    def __init__(self, model: DepthLap, dtype: torch.dtype, is_complex: bool, names: Names | None) -> None:
        change_over()  # A stream lives long, and has no plain path of its own.
        self.model, self.table_dtype, self.is_complex, self.names = model, dtype, is_complex, names
        self.predictor = predictor = predictor_of(model)
        self.first_nodes = 0  # How many it was started with.
        self.forms: dict[str, Any] = {}  # What was learned of the files of its "edges" and its "tables".
        # A change waits for the long reads before it holds back the short ones.
        self.lock, self.long_lock = SharedLock(), SharedLock()
        self.two_sided = names is not None and names.sides is not None
        self.dtype = torch.promote_types(dtype, torch.float32)
        self.number = np.dtype("<f8" if self.dtype == torch.float64 else "<f4")
        self.layout, self.typed = Layout.of(predictor), predictor.relations is not None
        self.messages = predictor.messages
        self.averages, self.rated = self.messages.averages, predictor.ratings is not None
        self.discord = -1, 0.0  # A version, and its `local.discord`.
        self.num_types, self.kernels = predictor.recipe.num_types or 0, direct.Kernels(predictor, self.dtype)
        self.no_guesses = np.empty((0, self.layout.width), self.number), np.empty(0, bool)
        encoder = None if predictor.latent is None else predictor.latent.encoder
        self._encoder = None if encoder is None else self.array(encoder)
        self._side_rule = None if predictor.nodes.side is None else self.array(predictor.nodes.side_rule)

    def array(self, values: Tensor | None) -> ndarray:
        assert values is not None
        return values.detach().to(self.dtype).contiguous().numpy()

    def adopt(
        self, nodes: ndarray, numbers: ndarray, neighbours: ndarray, weights: ndarray, relations: ndarray,
        seals: ndarray, **lasting_totals: float,
    ) -> None:  # fmt: skip
        """Take these arrays for the first nodes."""
        layout, totals = self.layout, np.zeros(1, TOTALS)
        known = {"nodes": len(nodes), "typed": self.typed, "summed": self.averages}
        for name, value in (lasting_totals | known).items():
            totals[name] = value
        self.store = Store(
            (nodes, np.zeros(0, NODE)), (numbers, np.zeros((0, layout.total), self.number)),
            neighbours, weights, relations, np.zeros(1, LINK), np.zeros((1, layout.own_start)),
            seals, np.zeros(len(seals), bool), totals, layout.channels, layout.scales,
        )  # fmt: skip
        self.totals = totals[0]
        self._counts = totals.view(np.int64).data  # The quickest way to a Python int.

    def lasting_totals(self) -> dict[str, Any]:
        """Those that the arrays of a snapshot do not tell."""
        return {name: self.totals[name].item() for name in ("removed", "version", "with_features", "drift")}

    def build(self, inputs: Inputs) -> None:
        """Copy a table and its graph, and sum over the edges. New nodes get zeros, until a refresh."""
        predictor, size = self.predictor, inputs.num_nodes
        self.first_nodes = size
        table = grown_table.read_table(predictor, inputs := suitability.check_against(predictor, inputs))
        if inputs.new.any():
            x = torch.nn.functional.pad(table.x, (0, 0, 0, size - len(table.x)))
            table = replace(table, x=x.masked_fill(inputs.new[:, None], 0))
        rowptr, neighbours, weights, relations, _ = self._first_edges(inputs.edges.detached(), size)
        features = suitability.usable_features(predictor, inputs.features)
        nodes, numbers = np.zeros(size, NODE), np.zeros((size, self.layout.total), self.number)
        step = rows_per_piece(self.layout.total)
        for start in range(0, size, step):
            rows = slice(start, min(start + step, size))
            ids = torch.arange(rows.start, rows.stop, device=CPU)
            self._describe(table, ids, nodes[rows], numbers[rows, self.layout.own_start :])
            if features is not None:
                numbers[rows, -self.layout.width :], nodes["has_guess"][rows] = self.guesses(features, ids)
        nodes["start"], nodes["degree"] = rowptr[:-1], np.diff(rowptr)
        nodes["fit_row"] = np.arange(size) if inputs.n_id is None else inputs.n_id.clamp_max(NO_FIT_ROW)
        nodes["basis"], nodes["inferred"] = nodes["degree"], inputs.new.numpy()
        nodes["type"] = 0 if inputs.node_type is None else inputs.node_type.numpy()
        edges = neighbours.astype(np.int32), weights.astype(self.number), relations
        self.adopt(nodes, numbers, *edges, np.empty(0, np.uint64), with_features=features is not None)
        work = int(rowptr[-1]) * self.layout.channels
        over_rows(updates.count_all, self.store, rows=size, work=work, rowptr=rowptr)

    def _first_edges(self, edges: Edges, size: int) -> Adjacency:
        """Every node's, with no weights if all are 1."""
        if self.averages:
            graph = Graph.of(edges, size, sort=False)
            weights = NO_WEIGHTS if graph.weight is None else self.array(graph.weight)
            return Adjacency(graph.rowptr.numpy(), graph.col.numpy(), weights, np.empty(0, np.int32))
        weights = NO_WEIGHTS if edges.weight is None else edges.weight.double().numpy()
        relations = NO_IDS if edges.relation is None else edges.relation.numpy()
        listed = Arrivals(edges.index.numpy(), weights, size, 0, None, relations=relations)
        pairs, weights, relations = (part[::-1] for part in listed.listed(size, self.rated))  # Latest first.
        ids, found = Adjacency.of(pairs, relations, weights, self.rated)
        weights = NO_WEIGHTS if (found.weights == 1).all() else found.weights
        return found._replace(rowptr=found.rowptr[ids.searchsorted(np.arange(size + 1))], weights=weights)

    def shown(self, rows: Tensor) -> Tensor:
        """Rows as the caller's table has them."""
        return as_complex(rows) if self.is_complex else rows

    def typical_variance(self, kind: Tensor | None) -> Tensor:
        return self.predictor.space.length(kind)[:, 0].to(self.dtype).square() / self.layout.width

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
        self,
        rows: ndarray,
        reached: ndarray,
        error: ndarray,
        guesses: tuple[ndarray, ndarray],
        types: ndarray,
    ) -> tuple[ndarray, ndarray]:
        """The records and own numbers of nodes that `fit` never saw: `_describe` without torch's overhead."""
        nodes = np.zeros(len(rows), NODE)
        own = np.zeros((len(rows), self.layout.own), self.number)
        nodes["known"], nodes["error"], nodes["fit_row"] = self._trusts(rows, reached), error, NO_FIT_ROW
        nodes["version"] = self.version + 1
        if len(types):
            nodes["type"] = types
        if self._side_rule is not None:
            is_second = rows @ self._side_rule[:-1] + self._side_rule[-1] > 0
            nodes["side"] = np.where(is_second, 1, -1) * nodes["known"]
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
        nodes, own = self.nodes(ids), self.numbers(ids, self.layout.own_start)
        known, n_id = map(torch.from_numpy, (self._trusts(rows, reached), nodes["fit_row"].astype(np.int64)))
        table = self.lenient_rows.read(torch.from_numpy(rows), torch.zeros_like(known), n_id, known, True)
        self._describe(table, torch.arange(len(ids), device=CPU), nodes, own)
        nodes["error"], nodes["basis"] = error, self.edges(ids).degrees
        return nodes, own

    @cached_property
    def lenient_rows(self) -> FittedRows:
        """The model's, but with nothing trusted, so that it does not object if most rows have changed."""
        fitted = self.predictor.nodes
        nothing = fitted.trusted.new_zeros(1).expand_as(fitted.trusted)
        return FittedRows(**dict(fitted.named_buffers()) | {"trusted": nothing})

    @property
    def num_nodes(self) -> int:
        """Removed ones too."""
        return self._counts[_AT["nodes"]]

    @property
    def num_removed(self) -> int:
        return self._counts[_AT["removed"]]

    @property
    def version(self) -> int:
        return self._counts[_AT["version"]]

    def uses_features(self, arriving: Sized = ()) -> bool:
        """Whether any node has a guess, or any of these guesses arrives."""
        return len(arriving) > 0 or self._counts[_AT["with_features"]] > 0

    def column(self, field: str) -> ndarray:
        """One field of every node. To spare the rest of a mapped table, it compares no checksums."""
        first, added = self.store.nodes
        return np.concatenate([first[field], added[field][: self.num_nodes - len(first)]])

    def having(self, flag: str) -> ndarray:
        """The ids of the nodes that have a flag."""
        ids = np.flatnonzero(self.column(flag))
        self.nodes(ids)  # Compares their checksums.
        return ids

    def check_present(self, ids: ndarray, argument: str) -> None:
        if self.num_removed and len(gone := ids[self.nodes(ids)["removed"] > 0]):
            raise InputError(
                f"{argument} has {counted(len(gone), 'removed node')}, such as {gone[0]}. Leave those out; a "
                "node that comes back is added with a new id."
            )

    def nodes(self, ids: ndarray) -> ndarray:
        out = np.empty(len(ids), NODE)
        read_nodes(self.store, ids, out)
        return out

    def types(self, ids: ndarray, arriving: ndarray) -> ndarray:
        """Of stored nodes, and of those that follow them."""
        stored, types = ids < self.num_nodes, np.empty(len(ids), np.int64)
        types[stored] = self.nodes(ids[stored])["type"]
        types[~stored] = arriving[ids[~stored] - self.num_nodes]
        return types

    def numbers(self, ids: ndarray, start: int, count: int | None = None) -> ndarray:
        out = np.empty((len(ids), count or self.layout.total - start), self.number)
        read_numbers(self.store, ids, start, out)
        return out

    def rows(self, ids: ndarray) -> Tensor:
        return torch.from_numpy(self.numbers(ids, self.layout.row_start, self.layout.width)).to(
            self.table_dtype
        )

    def edges(self, ids: ndarray, most: int = ALL) -> Adjacency:
        return Adjacency._make([*read_edges(self.store, ids, most), self.rated])

    def edges_once(self, ids: ndarray, most: int = ALL) -> tuple[ndarray, ndarray, ndarray]:
        """The edges of distinct nodes, as a `Change` has them."""
        edges = self.edges(ids, most).merged()
        pairs = np.column_stack([ids[edges.rows], edges.others])
        at_tail = edges.relations % 2 == 1 if self.typed else pairs[:, 0] > pairs[:, 1]
        kept = ~at_tail | ~np.isin(edges.others, ids)
        pairs = np.where(at_tail[:, None], pairs[:, ::-1], pairs)
        relations = edges.relations[kept] // 2 if self.typed else edges.relations
        return pairs[kept], edges.weights[kept], relations.astype(np.int64)

    def edge_list(self, edges: Adjacency) -> tuple[ndarray, ndarray | None, ndarray | None]:
        """All nodes' `edges` as `fit` takes them. A fact is listed once, and any other in both directions."""
        edges = edges.merged()
        once = edges.relations % 2 == 0 if self.typed else slice(None)
        index, weights = (
            np.stack([edges.rows[once], edges.others[once]]),
            edges.weights[once].astype(self.number),
        )
        relations = edges.relations[once].astype(np.int64) // 2 if self.typed else None
        return index, weights if self.rated or (weights != 1).any() else None, relations

    def apply(self, change: Change, log: Log | None = None, receipt: Receipt | None = None) -> None:
        """What can fail comes before the log, and the log before anything that a query can see."""
        steps = [self._prepare(change)]
        if self.names is not None:
            steps += self.names.prepare(change, self.num_nodes)
        if log is not None:
            steps += log.append(self.version, change, receipt)
        self.long_lock.alone([partial(self.lock.alone, steps)])

    def follow(self, log: Log) -> None:
        """Apply the changes that the log has gained."""
        for data in log.changes(self.version):
            self.apply(Change.from_bytes(data, self.number, self.layout.own))

    def _prepare(self, change: Change) -> Callable[[], Any]:
        """Do all of a change that can fail. The function that is returned, a kernel, does the rest."""
        ids = change.ids
        arguments: tuple[Any, ...]
        match change.action:
            case Action.ADD:
                self._make_room(len(ids), 2 * len(change.pairs), 2 * len(change.pairs))
                update, arguments = updates.add, change.arrays
            case Action.REFRESH:
                around = np.unique(self.edges(ids[change.nodes["version"] > self.version]).others)
                update, arguments = updates.replace, (ids, change.nodes, change.numbers, around)
            case Action.REMOVE:
                edges = self.edges(ids).merged()
                self._make_room(0, 0, len(edges.others))
                update, arguments = updates.remove, (ids, edges.rowptr, edges.others, edges.weights)
            case Action.REMOVE_EDGES:
                ids, edges = Adjacency.of(change.pairs, change.relations)
                self._make_room(0, 0, updates.ROUNDED_UPDATES * len(ids))
                update, arguments = updates.cut, (ids, edges.rowptr, edges.keys, True)
        if not update.overloads:  # Later, it would hold queries back, and an interrupt could not end it.
            update.compile(tuple(map(numba.typeof, (self.store, *arguments))))
        return partial(update, self.store, *arguments)

    def _make_room(self, nodes: int, links: int, sum_updates: int) -> None:
        """Take a store with the same content and larger arrays. Only what was added is ever copied."""
        store, counts = self.store, self._counts
        if (added := self.num_nodes - len(store.nodes[0]) + nodes) > len(store.nodes[1]):
            store = store._replace(
                nodes=(store.nodes[0], _grown(store.nodes[1], added)),
                numbers=(store.numbers[0], _grown(store.numbers[1], added)),
            )
        if (links := counts[_AT["links"]] + links + 1) > len(store.links):
            store = store._replace(links=_grown(store.links, links))
        exact = (counts[_AT["updates"]] + sum_updates) // updates.ROUNDED_UPDATES + 1
        if exact > len(store.exact):
            store = store._replace(exact=_grown(store.exact, exact))
        self.store = store


def _grown(array: ndarray, rows: int) -> ndarray:
    larger = np.zeros((max(rows, 2 * len(array)), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger
