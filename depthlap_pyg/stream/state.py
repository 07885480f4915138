"""All that a stream knows: a store, with its model and its names. `apply` is the one way to change it."""

from collections.abc import Sized
from functools import cached_property, partial
from typing import Any, NamedTuple

import numba
import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ..data.embedded_graph import as_complex
from ..data.features import Features
from ..errors import InputError
from ..inference.fitted_rows import FittedRows
from ..kernels.choice import change_over
from ..models.depthlap import DepthLap, predictor_of
from ..named.records import counted, shown
from . import updates
from .adjacency import NO_IDS, Adjacency, EdgeList
from .changes import Action, Change
from .constants import as_array
from .direct import Kernels
from .layout import Layout
from .lock import SharedLock, Step
from .log import Log
from .names import Names
from .receipts import Receipt
from .store import ADDED, ALL, FIRST, LINK, NODE, TOTALS, Store, read_edges, read_nodes, read_numbers

# The places of some totals among all.
_place_of = (TOTALS.names or ()).index
_NODES = _place_of("nodes")
_REMOVED = _place_of("removed")
_LINKS = _place_of("links")
_UPDATES = _place_of("updates")
_VERSION = _place_of("version")
_WITH_FEATURES = _place_of("with_features")


class Arrays(NamedTuple):
    """The nodes that a store begins with, and their edges. `Store` describes each array."""

    nodes: ndarray
    numbers: ndarray
    neighbours: ndarray
    weights: ndarray
    relations: ndarray
    seals: ndarray


class Guesses(NamedTuple):
    """What some nodes' features suggest. Both arrays are empty where there are no features."""

    rows: ndarray  # [nodes, d] Centred.
    has_any: ndarray  # [nodes] Which nodes have features.


class WholeGraph(NamedTuple):
    """A stream's graph as `fit` takes it. A fact is listed once, and any other edge in both directions."""

    edge_index: ndarray  # [2, E]
    weight: ndarray | None  # [E], or None if all are 1.
    relation: ndarray | None  # [E], or None unless the edges are facts.


class State:
    """A stream's content at one time. It is empty until `adopt` gives it its first nodes.

    Args:
        model: A fitted model on the CPU, which nobody else holds.
        dtype: That of the caller's table, or of its real and imaginary parts.
        is_complex: Whether the caller's table is. It is kept with two real columns for each of its own.
        names: The nodes' names, or None if they go by id.
    """

    store: Store

    def __init__(self, model: DepthLap, dtype: torch.dtype, is_complex: bool, names: Names | None) -> None:
        change_over()  # A stream lives long, and has no plain path of its own.
        predictor = predictor_of(model)
        self.model = model
        self.predictor = predictor
        self.to_means = predictor.way_to_means()  # It undoes any standing back, for the error column.
        self.messages = predictor.messages
        self.averages = predictor.messages.averages  # Whether a neighbour's message is its own state.
        self.typed = predictor.relations is not None  # Whether edges are facts, with relations.
        self.rated = predictor.ratings is not None  # Whether the edges' numbers are ratings.
        self.num_types = predictor.recipe.num_types or 0

        self.names = names
        self.two_sided = names is not None and names.sides is not None
        self.table_dtype = dtype
        self.is_complex = is_complex
        self.dtype = torch.promote_types(dtype, torch.float32)  # The one to compute and store in.
        self.number = np.dtype("<f8" if self.dtype == torch.float64 else "<f4")  # The same for NumPy.
        self.layout = Layout.of(predictor)
        self.kernels = Kernels(predictor, self.dtype)
        self.side_rule = None if predictor.nodes.side_rule is None else self.array(predictor.nodes.side_rule)
        self.no_guesses = Guesses(np.empty((0, self.layout.width), self.number), np.empty(0, bool))

        self.first_nodes = 0  # How many nodes the stream was started with.
        # How many nodes had been removed when the last were erased. None in a folder of an earlier release,
        # which kept no record of lost edges.
        self.num_erased: int | None = 0
        self.forms: dict[str, Any] = {}  # What the command line learned of its files of "edges" and "tables".
        self.discord_at: dict[int, float] = {}  # By version, the last share of `drift` from a broken feed.

        # A change first waits for the long reads, and only then holds back the short ones.
        self.lock = SharedLock()
        self.long_lock = SharedLock()

    def adopt(self, arrays: Arrays, **lasting_totals: float) -> None:
        """Take these arrays for the first nodes, without a copy. The keywords are fields of `TOTALS`."""
        layout = self.layout
        totals = np.zeros(1, TOTALS)
        for name, value in lasting_totals.items():
            totals[name] = value
        totals["nodes"] = len(arrays.nodes)
        totals["typed"] = self.typed
        totals["summed"] = self.averages
        self.store = Store(
            nodes=(arrays.nodes, np.zeros(0, NODE)),
            numbers=(arrays.numbers, np.zeros((0, layout.total), self.number)),
            neighbours=arrays.neighbours,
            weights=arrays.weights,
            relations=arrays.relations,
            links=np.zeros(1, LINK),  # Row 0 stands for no link.
            exact=np.zeros((1, layout.own_start)),  # Row 0 is scratch.
            seals=arrays.seals,
            checked=np.zeros(len(arrays.seals), bool),
            totals=totals,
            channels=layout.channels,
            scales=layout.scales,
        )
        self.totals = totals[0]
        self._counts = totals.view(np.int64).data  # A memoryview is the quickest way to a Python int.

    def lasting_totals(self) -> dict[str, float]:
        """Return the totals that `adopt` cannot tell from the arrays, by name."""
        return {name: self.totals[name].item() for name in ("removed", "version", "with_features", "drift")}

    @property
    def num_nodes(self) -> int:
        """The number of ids that have been given out, those of removed nodes included."""
        return self._counts[_NODES]

    @property
    def num_removed(self) -> int:
        return self._counts[_REMOVED]

    @property
    def num_present(self) -> int:
        return self.num_nodes - self.num_removed

    @property
    def version(self) -> int:
        return self._counts[_VERSION]

    @property
    def has_unerased(self) -> bool:
        """Whether anything that was made from a removed node may be left."""
        return self.num_removed not in (0, self.num_erased)

    def uses_features(self, arriving: Sized = ()) -> bool:
        """Return whether any stored node came with features, or there are any `arriving` guesses."""
        return len(arriving) > 0 or self._counts[_WITH_FEATURES] > 0

    @cached_property
    def lenient_rows(self) -> FittedRows:
        """The model's record of its table with no row marked trusted, so that it accepts changed rows."""
        fitted = self.predictor.nodes
        nothing = fitted.trusted.new_zeros(1).expand_as(fitted.trusted)
        return FittedRows(**dict(fitted.named_buffers()) | {"trusted": nothing})

    def array(self, values: Tensor) -> ndarray:
        """Return a tensor as a contiguous array of the dtype that the stream stores."""
        return as_array(values, self.dtype)

    def as_given(self, rows: Tensor) -> Tensor:
        """Return real rows as they are, or as complex ones if the caller's table is complex."""
        return as_complex(rows) if self.is_complex else rows

    def shown(self, node: int) -> str:
        """Return a node's name, or else its id, as an error message quotes it."""
        return shown(int(node) if self.names is None else self.names.texts[node])

    def names_of(self, ids: ndarray) -> list[Any] | None:
        """Return the text of each of these nodes' names, or None if nodes go by id."""
        return None if self.names is None else self.names.of(ids.tolist())

    def typical_variance(self, kind: Tensor | None) -> Tensor:
        """Return the variance of a trained row's numbers for each node type or side, or [1] over all."""
        length = self.predictor.space.length(kind)[:, 0]
        return length.to(self.dtype).square() / self.layout.width

    def guesses(self, features: Features, ids: Tensor) -> Guesses:
        """Return what the model makes of these rows of `features`."""
        rows = self.predictor.guess(features, ids, self.dtype)
        return Guesses(self.array(rows), features.present(ids).numpy())

    def column(self, field: str) -> ndarray:
        """Return one field of every node's record. To spare a mapped table, it compares no checksums."""
        first, added = self.store.nodes
        return np.concatenate([first[field], added[field][: self.num_nodes - len(first)]])

    def having(self, flag: str) -> ndarray:
        """Return the sorted ids of the nodes in whose records this field is not 0."""
        ids = np.flatnonzero(self.column(flag))
        self.nodes(ids)  # Compares their checksums.
        return ids

    def check_present(self, ids: ndarray, argument: str) -> None:
        """Raise `InputError` if any of these ids, which the caller gave in `argument`, was removed."""
        if not self.num_removed:
            return
        gone = ids[self.nodes(ids)["removed"] > 0]
        if len(gone):
            raise InputError(
                f"{argument} has {counted(len(gone), 'removed node')}, such as {gone[0]}. Leave those out; a "
                "node that comes back is added with a new id."
            )

    def nodes(self, ids: ndarray) -> ndarray:
        """Return copies of these nodes' records."""
        out = np.empty(len(ids), NODE)
        read_nodes(self.store, ids, out)
        return out

    def types(self, ids: ndarray, arriving: ndarray) -> ndarray:
        """Return these nodes' types. Those of the ids past the last stored one are taken from `arriving`."""
        is_stored = ids < self.num_nodes
        types = np.empty(len(ids), np.int64)
        types[is_stored] = self.nodes(ids[is_stored])["type"]
        types[~is_stored] = arriving[ids[~is_stored] - self.num_nodes]
        return types

    def numbers(self, ids: ndarray, start: int, count: int | None = None) -> ndarray:
        """Return a copy of `count` of each node's numbers from the column `start` on, by default of all."""
        if count is None:
            count = self.layout.total - start
        out = np.empty((len(ids), count), self.number)
        read_numbers(self.store, ids, start, out)
        return out

    def row_array(self, ids: ndarray) -> ndarray:
        """Return a copy of these nodes' rows, [len(ids), d] and real, in the dtype that the stream stores."""
        return self.numbers(ids, self.layout.row_start, self.layout.width)

    def rows(self, ids: ndarray) -> Tensor:
        """Return a copy of these nodes' rows, [len(ids), d] and real, in the dtype of the caller's table."""
        return torch.from_numpy(self.row_array(ids)).to(self.table_dtype)

    def edges(self, ids: ndarray, most_trusted: int = ALL) -> Adjacency:
        """Return these nodes' edges as they lie, with repeats. `most_trusted` cuts a hub's list short."""
        rowptr, others, weights, relations = read_edges(self.store, ids, most_trusted)
        return Adjacency(rowptr, others, weights, relations, self.rated)

    def edges_once(self, ids: ndarray, most_trusted: int = ALL) -> EdgeList:
        """Return the edges of these distinct nodes, each once. `most_trusted` cuts a hub's list short."""
        edges = self.edges(ids, most_trusted).merged()
        pairs = np.column_stack([ids[edges.rows], edges.others])
        is_reversed = ~edges.at_head if self.typed else pairs[:, 0] > pairs[:, 1]
        is_repeat = is_reversed & np.isin(edges.others, ids)  # The other end lists it too.
        pairs = np.where(is_reversed[:, None], pairs[:, ::-1], pairs)
        relations = edges.undirected_relations[~is_repeat] if self.typed else NO_IDS
        return EdgeList(pairs[~is_repeat], edges.weights[~is_repeat], relations)

    def whole_graph(self, edges: Adjacency) -> WholeGraph:
        """Put in order the `edges` that were read for every id."""
        edges = edges.merged()
        listed = edges.at_head if self.typed else slice(None)
        index = np.stack([edges.rows[listed], edges.others[listed]])
        weight = edges.weights[listed].astype(self.number)
        is_weighted = self.rated or (weight != 1).any()
        relation = edges.undirected_relations[listed] if self.typed else None
        return WholeGraph(index, weight if is_weighted else None, relation)

    def apply(self, change: Change, log: Log | None = None, receipt: Receipt | None = None) -> None:
        """Make a change, whole or not at all, and record it with its receipt in the `log`, if one is given.

        All that can fail comes before the log is written, and that before anything that a query can see.
        """
        steps = [self._prepare(change)]
        if self.names is not None:
            steps += self.names.prepare(change, self.num_nodes)
        if log is not None:
            steps += log.append(self.version, change, receipt)
        self.long_lock.alone([partial(self.lock.alone, steps)])

    def follow(self, log: Log) -> None:
        """Apply the changes in the log that this state does not have yet."""
        for data in log.changes(self.version):
            self.apply(Change.from_bytes(data, self.number, self.layout.own))

    def _prepare(self, change: Change) -> Step:
        """Do all of a change that can fail, and return the call of a kernel that does the rest."""
        arguments: tuple[object, ...]
        match change.action:
            case Action.ADD:
                num_ends = 2 * len(change.edges.pairs)
                self._make_room(len(change.ids), num_ends, num_ends)
                update = updates.add
                arguments = change.arrays
            case Action.REFRESH:
                has_new_row = change.nodes["version"] > self.version
                neighbours = np.unique(self.edges(change.ids[has_new_row]).others)
                update = updates.replace
                arguments = change.ids, change.nodes, change.numbers, neighbours
            case Action.REMOVE:
                edges = self.edges(change.ids).merged()
                self._make_room(nodes=0, links=0, sum_updates=len(edges.others))
                update = updates.remove
                arguments = change.ids, edges.rowptr, edges.others, edges.weights
            case Action.REMOVE_EDGES:
                ends, edges = Adjacency.of(change.edges.pairs, change.edges.relations)
                self._make_room(nodes=0, links=0, sum_updates=updates.ROUNDED_UPDATES * len(ends))
                update = updates.cut
                commits = True
                arguments = ends, edges.rowptr, edges.keys, commits
        if not update.overloads:  # Compiling later would hold queries back, and no interrupt could end it.
            update.compile(tuple(map(numba.typeof, (self.store, *arguments))))
        return partial(update, self.store, *arguments)

    def _make_room(self, nodes: int, links: int, sum_updates: int) -> None:
        """Enlarge the store for so many more nodes, links and changes to sums. The first nodes stay put."""
        store = self.store
        num_added = self.num_nodes - len(store.nodes[FIRST]) + nodes
        if num_added > len(store.nodes[ADDED]):
            store = store._replace(
                nodes=(store.nodes[FIRST], _grown(store.nodes[ADDED], num_added)),
                numbers=(store.numbers[FIRST], _grown(store.numbers[ADDED], num_added)),
            )
        num_links = self._counts[_LINKS] + links + 1
        if num_links > len(store.links):
            store = store._replace(links=_grown(store.links, num_links))
        # A node takes a row of exact sums only after its rounded ones have been changed that often.
        num_exact = (self._counts[_UPDATES] + sum_updates) // updates.ROUNDED_UPDATES + 1
        if num_exact > len(store.exact):
            store = store._replace(exact=_grown(store.exact, num_exact))
        self.store = store


def _grown(array: ndarray, rows: int) -> ndarray:
    """Return a copy with zeros appended, to at least `rows` rows and at least twice as many as it had."""
    larger = np.zeros((max(rows, 2 * len(array)), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger
