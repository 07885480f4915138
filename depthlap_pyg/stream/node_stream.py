"""The stream that users hold."""

import functools
import math
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar, cast

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ..errors import InputError
from ..inference.result import Prediction, with_error_column
from ..models.depthlap import DepthLap
from ..utils import checks
from ..utils.sampling import FEWEST
from . import answers, calls, edits, local, log, tables
from . import folder as files
from .answers import Answer
from .arrivals import NO_IDS, Arrivals
from .home import Folder, Memory
from .lock import holding
from .log import Receipt, damaged
from .names import NamedPrediction
from .state import State
from .store import Adjacency, DamageError
from .updates import Action, Change


class Export(NamedTuple):
    """Rows of a stream, all as of one version.

    Attributes:
        x: The rows.
        n_id: Their nodes' ids.
        names: Their names as text, or None if nodes go by id.
        removed: The ids of the nodes that were removed in the time asked for.
        removed_names: Their names, or None if nodes go by id. One that `compact` has erased is None.
        version: What to pass as `since` the next time.
    """

    x: Tensor
    n_id: Tensor
    names: list[str] | None
    removed: Tensor
    removed_names: list[str | None] | None
    version: int


def _table(state: State, ids: ndarray, error_column: bool) -> Tensor:
    if not error_column:
        return state.shown(state.rows(ids))
    answer = answers.stored(state, ids)
    return with_error_column(state.shown(answer.x), torch.from_numpy(answer.spread()[0]))


def _names(state: State, ids: ndarray) -> Any:
    return None if state.names is None else state.names.of(ids.tolist())


def _export(state: State, since: int | None, error_column: bool) -> Export:
    since = None if since is None else checks.count("since", since, 0, state.version)
    ids = np.arange(state.num_nodes) if since is None else np.flatnonzero(state.column("version") > since)
    gone = state.nodes(ids)["removed"] > 0
    kept, removed = ids[~gone], ids[:0] if since is None else ids[gone]
    x, n_id, removed_id = _table(state, kept, error_column), torch.from_numpy(kept), torch.from_numpy(removed)
    return Export(x, n_id, _names(state, kept), removed_id, _names(state, removed), state.version)


def _drift(state: State) -> float:
    present = state.num_nodes - state.num_removed
    return max(float(state.totals["drift"]), 0.0) / present + local.discord(state) if present else 0.0


def _graph(state: State) -> tuple[Adjacency, dict[str, Any]]:
    """Every node's edges as they lie, and the other counts of `info`. A change waits only for a copy."""
    for ids in np.array_split(np.arange(state.num_nodes), state.num_nodes // 4096 + 1):
        state.long_lock.shared(state.nodes, ids)  # A mapped node's first reading compares its checksum.

    def copy() -> tuple[Adjacency, dict[str, Any]]:
        present, inferred = state.num_nodes - state.num_removed, len(state.having("inferred"))
        return state.edges(np.arange(state.num_nodes)), {
            "nodes": present,
            "trained": present - inferred,
            "inferred": inferred,
            "stale": len(state.having("stale")),
            "removed": state.num_removed,
            "edges": 0,
            "columns": state.layout.width // (2 if state.is_complex else 1),
            "version": state.version,
            "drift": _drift(state),
        }

    return state.long_lock.shared(copy)


_Method = TypeVar("_Method", bound=Callable[..., Any])


def _explaining_damage(method: _Method) -> _Method:
    """A kernel can raise only a bare `DamageError`; this says where it is and what to do."""

    @functools.wraps(method)
    def explained(self: Any, *arguments: Any, **keywords: Any) -> Any:
        try:
            return method(self, *arguments, **keywords)
        except DamageError as error:
            raise damaged(self._home.path, "a node in this call does not match its checksum") from error

    return cast(_Method, explained)


def _in_turn(method: _Method) -> _Method:
    """While no other thread changes the stream."""

    @functools.wraps(method)
    def waiting(self: Any, *arguments: Any, **keywords: Any) -> Any:
        return holding(self._writer, functools.partial(method, self, *arguments, **keywords))

    return cast(_Method, _explaining_damage(waiting))


class NodeStream:
    """A table that gains and loses nodes, each at the cost of its own edges. It runs on the CPU.

    Any number of threads may call it. It works on copies of the model, the table and the graph, and lives in
    memory; for one that outlasts the process, `save` it and `open` the folder.

    Args:
        model: A fitted `DepthLap`.
        x: The table, a row for every node so far. If it is a dict, a frame or gensim's `KeyedVectors`, nodes
            go by name from then on, and graphs and features take the forms that `embed` accepts. So they do
            for two sides, `(users, items)` or `(None, items)`, whose nodes are "source:7" and "target:7".
        edge_index: The graph among those nodes.
        edge_weight: One weight >= 0 per edge.
        features: A row per node of `x`, if the model was fitted with features.
        trusted: Which rows are evidence, as in `DepthLap.predict`.
        new_mask: Nodes that start as inferred ones. With it or `node_type`, so do any past the end of `x`.
        node_type: Each node's type, if the model was fitted with types. With names, a dict from name to type.
        edge_type: Each edge's relation, if the model was fitted with them. With names, the edges may be
            (head, relation, tail) instead.

    Example:
        >>> x, edges = torch.tensor([[1.0, 0.5], [3.0, 0.5], [-1.0, 2.0]]), torch.tensor([[0, 1], [1, 2]])
        >>> stream = NodeStream(DepthLap(seed=0).fit(x, edges), x, edges)
        >>> added = stream.add(torch.tensor([[3, 3], [0, 1]]))
        >>> added.n_id.tolist(), torch.equal(stream.vectors([3]), added.x)
        ([3], True)
    """

    def __init__(
        self,
        model: DepthLap,
        x: Any,
        edge_index: Any,
        edge_weight: Tensor | None = None,
        *,
        features: Any = None,
        trusted: Tensor | str | None = None,
        new_mask: Tensor | None = None,
        node_type: Any = None,
        edge_type: Any = None,
    ) -> None:
        if not isinstance(model, DepthLap):
            raise InputError(
                f"model must be a DepthLap, but is {checks.describe(model)}. Open a file with DepthLap.load."
            )
        with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
            first = tables.FirstNodes(
                model, x, edge_index, edge_weight, features, trusted, new_mask, node_type, edge_type
            )
            self._home, self._writer = Memory(first.state()), threading.Lock()

    @property
    def _state(self) -> State:
        return self._home.state

    @property
    def num_nodes(self) -> int:
        """The id of the next node to arrive. Removed nodes count, since no id is given twice."""
        return self._state.num_nodes

    @property
    @_explaining_damage
    def names(self) -> list[str | None] | None:
        """Each id's name as text, or None for a removed node. None if nodes go by id."""
        names = (state := self._state).names
        return None if names is None else state.long_lock.shared(lambda: names.present(state.num_nodes))

    @property
    def two_sided(self) -> bool:
        """Whether it was started with a pair of tables."""
        return self._state.two_sided

    @property
    def relation_names(self) -> list[str] | None:
        """The name of each relation's number, those that arrived after `fit` included. None without names."""
        names = self._state.names
        return None if names is None or names.relations is None else [*names.relations]

    @property
    def version(self) -> int:
        """The number of changes so far, for `export(since=...)`."""
        return self._state.version

    @property
    @_explaining_damage
    def stale(self) -> Any:
        """The inferred nodes whose edges have changed since their rows were made: ids, or a list of names."""
        state = self._state
        ids = state.long_lock.shared(state.having, "stale")
        return torch.from_numpy(ids) if state.names is None else _names(state, ids)

    @property
    @_explaining_damage
    def drift(self) -> float:
        """How far the table has moved from a trained one. Refresh, and then retrain, when it grows large.

        It is a mean over the nodes of two shares: an inferred row's variance relative to a typical row's, and
        the part of a node's edges that has changed since its row was made. A trained row counts lost edges.
        It rises further if the latest arrivals' neighbours disagree, as those of a broken feed do.
        """
        return (state := self._state).long_lock.shared(_drift, state)

    @_explaining_damage
    def query(
        self,
        edge_index: Any,
        edge_weight: Tensor | None = None,
        *,
        features: Any = None,
        num_new: int | None = None,
        first_id: int | None = None,
        node_type: Any = None,
        edge_type: Any = None,
        refresh: Any = None,
    ) -> Prediction:
        """The rows that `predict` would give the new nodes on the grown graph. Nothing changes.

        Args:
            edge_index: The arriving edges, which may also join two new or two old nodes. With names, pairs
                or triples, in which a name without a vector is new; the result then has `names`.
            edge_weight: One weight >= 0 per edge. It adds to that of an edge that exists.
            features: A row per new node.
            num_new: The number of new nodes, where the last ones have no edges.
            first_id: The id of the first new node; by default `num_nodes`. Pass the value that you read if
                another thread may have added nodes since.
            node_type: The type of each new node, if the model was fitted with types.
            edge_type: The relation of each edge, likewise.
            refresh: Old nodes to infer again too, such as a user with a new basket. Their rows come first,
                in the order of their ids.
        """
        state = self._home.state
        call = calls.ById(edge_index, edge_weight, features, num_new, first_id, node_type, edge_type)
        batch = (call if state.names is None else calls.by_name(state, call)).batch(state)
        chosen, ids, names = NO_IDS, batch.ids, batch.names
        if refresh is not None:
            chosen = np.unique(state.lock.shared(calls.Nodes.read(state, refresh).ids, state))
            ids, names = (
                np.concatenate([chosen, ids]),
                None if names is None else _names(state, chosen) + names,
            )
        answer = answers.infer(state, batch, answers.guessed(state, batch), False, chosen)
        return _prediction(state, answer, ids, names, self._disagreement(batch))

    @_in_turn
    def add(
        self,
        edge_index: Any,
        edge_weight: Tensor | None = None,
        *,
        features: Any = None,
        num_new: int | None = None,
        first_id: int | None = None,
        node_type: Any = None,
        edge_type: Any = None,
        batch_id: Any = None,
    ) -> Prediction:
        """`query`, and the nodes and edges join the graph: all of them, or on an error none.

        In a folder they are on the disk when this returns. A `first_id` other than `num_nodes` is refused.

        A repeat of a `batch_id` changes nothing and returns the first answer, without the nodes that were
        removed since. The same id with other content is refused. The latest million ids are remembered.
        """
        state, earlier = self._to_change(batch_id)
        given = calls.ById(edge_index, edge_weight, features, num_new, first_id, node_type, edge_type)
        call = given if state.names is None else calls.by_name(state, given)
        if earlier is not None:
            log.check_repeat(
                batch_id, earlier, lambda: call.fingerprint(state, earlier.first_id, earlier.places)
            )
            kept = np.flatnonzero(state.nodes(earlier.ids)["removed"] == 0)
            answer = edits.from_bytes(state, earlier.answer).take(kept)
            return _prediction(state, answer, earlier.ids[kept], call.names(state, earlier.places, kept))
        batch, receipt = call.batch(state), None
        change, answer = edits.adding(state, batch)
        if batch_id is not None:
            places, kept = call.places(batch.texts), edits.to_bytes(answer, state.number)
            content = call.fingerprint(state, batch.first_id, places)
            receipt = Receipt(log.key_of(batch_id), content, change.ids, batch.first_id, places, kept)
        self._commit(change, receipt)
        return _prediction(state, answer, change.ids, batch.names, self._disagreement(batch))

    @_in_turn
    def refresh(self, ids: Any = None) -> Prediction:
        """Infer nodes again, together, from the graph as it is now, and keep their new rows.

        Without `ids`, every inferred row becomes what `predict` gives from the trained rows, and the result
        holds the rows that changed. With `ids`, it holds the rows of `predict` with those nodes marked in
        `new_mask`; a trained row among them is replaced too, and counts as inferred from then on.
        """
        state, _ = self._to_change()
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            if ids is None:
                change, answer, ids = edits.catching_up(state)
                names = _names(state, ids)
            else:
                nodes = calls.Nodes.read(state, ids)
                ids = nodes.ids(state)
                names = _names(state, ids) if state.two_sided else nodes.names
                chosen, places = np.unique(ids, return_inverse=True)
                change, answer = edits.refreshing(state, chosen)
                answer = answer.take(places)
            self._commit(change)
        return _prediction(state, answer, ids, names)

    @_in_turn
    def remove(self, ids: Any, *, missing_ok: bool = False, batch_id: Any = None) -> Tensor:
        """Remove these nodes and their edges, and return their ids. Other nodes keep their ids and rows.

        It is as durable as `add`, and `batch_id` works as it does there. `compact` erases them from the disk.
        If one is absent, none is removed, unless that is `missing_ok`.
        """
        state, earlier = self._to_change(batch_id)
        nodes = calls.Nodes.read(state, ids, missing_ok)
        if earlier is not None:
            log.check_repeat(batch_id, earlier, lambda: nodes.fingerprint(state))
            return torch.from_numpy(earlier.ids)
        ids = np.setdiff1d(nodes.ids(state, missing_ok=missing_ok), -1)
        receipt = None if batch_id is None else Receipt(log.key_of(batch_id), nodes.fingerprint(state), ids)
        self._commit(Change(Action.REMOVE, ids), receipt)
        return torch.from_numpy(ids)

    @_in_turn
    def remove_edges(
        self, edge_index: Any, *, edge_type: Any = None, missing_ok: bool = False, batch_id: Any = None
    ) -> None:
        """Remove these edges, whatever their weights, as `remove` does nodes.

        Where edges have relations and none is given, every fact from the first node to the second goes.
        """
        state, earlier = self._to_change(batch_id)
        edges = calls.Pairs.read(state, edge_index, edge_type, missing_ok)
        if earlier is not None:
            return log.check_repeat(batch_id, earlier, lambda: edges.fingerprint(state))
        receipt = None if batch_id is None else Receipt(log.key_of(batch_id), edges.fingerprint(state))
        self._commit(edits.cutting(state, *edges.pairs(state, missing_ok), missing_ok), receipt)

    @_explaining_damage
    def vectors(self, ids: Any, *, error_column: bool = False) -> Tensor:
        """A copy of these nodes' rows, on request as in `Prediction.with_error_column`."""
        state = self._state
        nodes = calls.Nodes.read(state, ids)
        return state.lock.shared(lambda: _table(state, nodes.ids(state), error_column))

    @_explaining_damage
    def edges(self, *, return_type: bool = False) -> tuple[Any, ...]:
        """Today's graph in ids, and its weights or None if all are 1.

        A fact is listed once, and any other edge in both directions. `return_type` adds `edge_type`, or None.
        """
        parts = (state := self._state).edge_list(_graph(state)[0])
        return tuple(None if part is None else torch.from_numpy(part) for part in parts[: 2 + return_type])

    @_explaining_damage
    def export(self, since: int | None = None, *, error_column: bool = False) -> Export:
        """Every row, or those that are new or changed since a `version`, and the nodes removed since."""
        return (state := self._state).long_lock.shared(_export, state, since, error_column)

    @_explaining_damage
    def info(self) -> dict[str, Any]:
        """Counts of nodes and edges, `drift`, and the bytes in a folder's log. It reads the whole graph."""
        edges, counts = _graph(self._state)
        return counts | {"edges": len(edges.merged().others) // 2, "log_bytes": self._home.log.position.size}

    @_in_turn
    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the stream as it is now to a new folder, for `open`. Later changes here do not go there."""
        state, path = self._state, Path(os.path.realpath(folder))
        state.lock.shared(files.create, path, state, self._home.log, edits.revising(state))

    @classmethod
    def open(cls, folder: str | os.PathLike[str], *, read_only: bool = False) -> Self:
        """The stream that lives in a folder. Its table is mapped, not read.

        A folder has one writer at a time, until `close`. Any number may open it `read_only`, and see it as
        it was then, or at their last `catch_up`. A writer brings a folder of an older format up to date.
        """
        stream, home = cls.__new__(cls), Folder(Path(folder).absolute())
        stream._home, stream._writer = home, threading.Lock()
        try:
            _explaining_damage(lambda _: home.open(read_only))(stream)
            return stream
        except BaseException:
            home.close()
            raise

    @_in_turn
    def catch_up(self) -> None:
        """Let a stream that was opened `read_only` see what the writer has done since, `compact` included.

        It raises `StorageError` if the folder holds another stream by now, or an earlier copy of this one.
        """
        self._home.catch_up()

    @_in_turn
    def compact(self) -> None:
        """Fold the log into the table, in place, and erase what was removed. Queries go on meanwhile.

        It needs room for a second table until it returns, and happens whole or not at all.
        """
        self._home.check_writable()
        self._home.compact()

    @_in_turn
    def replace_table(self, vectors: Any, *, features: Any = None) -> None:
        """Let a retrained table, of any width, take over: fit on it, and infer the nodes that it lacks.

        Ids, names, edges, removals and batch ids stay; a repeated batch gets the rows that this call gave its
        nodes. It is one change to every row, and otherwise acts as `compact` does.

        Args:
            vectors: A table with names, or a pair for two sides. By id, row i is node i. Rows of removed
                nodes are left out.
            features: Those of all nodes, if the stream is to use any.
        """
        state, _ = self._to_change()
        with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
            retrained = state.lock.shared(tables.retrained, state, vectors, features)
        self._home.compact(retrained)

    @_in_turn
    def close(self) -> None:
        """Let another writer open the folder. Queries still work afterwards, but changes do not."""
        self._home.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @_explaining_damage
    def __contains__(self, node: Any) -> bool:
        state, names = self._state, self._state.names
        if names is not None:
            return names.find(names.text(node), state.num_nodes) is not None
        node = checks.count("A node's id", node, 0)
        return node < state.num_nodes and not state.nodes(np.array([node]))["removed"][0]

    def __reduce__(self) -> Any:
        raise TypeError(
            "A NodeStream cannot be pickled or copied. Call save(folder), and NodeStream.open there."
        )

    def __repr__(self) -> str:
        folder = "" if self._home.path is None else f", folder={str(self._home.path)!r}"
        return f"{type(self).__name__}(num_nodes={self.num_nodes}, drift={self.drift:.3g}{folder})"

    def _disagreement(self, batch: Arrivals) -> Any:
        """Later it reads the table of that time, so that a result keeps no earlier one alive."""
        if batch.num_new < FEWEST:
            return math.nan
        return lambda: (state := self._state).long_lock.shared(local.disagreement, state, batch)

    def _to_change(self, batch_id: Any = None) -> tuple[State, Receipt | None]:
        """The state if it may change, and the receipt of an earlier call with this id."""
        home = self._home
        home.check_writable()
        return home.state, None if batch_id is None else home.log.receipt(log.key_of(batch_id))

    def _commit(self, change: Change, receipt: Receipt | None = None) -> None:
        if len(change.ids) or len(change.pairs) or receipt is not None:
            self._home.commit(change, receipt)


def state_of(stream: NodeStream) -> State:
    return stream._state


def _prediction(
    state: State, answer: Answer, ids: ndarray, names: Any, disagreement: Any = math.nan
) -> Prediction:
    spread, reached, n_id = answer.spread, torch.from_numpy(answer.reached), torch.from_numpy(ids)
    parts = state.shown(answer.x), lambda: torch.from_numpy(spread()[0]), reached, n_id, disagreement
    if names is None:
        return Prediction(*parts)
    named = NamedPrediction(*parts)
    named.names = names
    return named
