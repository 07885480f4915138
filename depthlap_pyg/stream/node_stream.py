"""The stream that users hold."""

import functools
import math
import os
import threading
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, Never, Self, TypeVar, cast

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ..errors import InputError
from ..inference.result import Prediction
from ..models.depthlap import DepthLap
from ..reading.arguments import Arguments
from ..utils import checks
from ..utils.sampling import FEWEST
from . import answers, calls, edits, receipts, views
from .adjacency import NO_IDS
from .answers import Answer
from .arrivals import Arrivals
from .building import build
from .changes import Action, Change
from .drift import disagreement, drift
from .first_graph import read_first_graph
from .formulas import VARIANCE
from .home import Folder, Memory
from .lock import holding
from .names import ABSENT, NamedPrediction
from .receipts import BatchId, Receipt
from .retraining import retrained
from .state import State
from .storage_errors import damaged
from .store import DamageError
from .views import Export

_Method = TypeVar("_Method", bound=Callable[..., Any])


def _explaining_damage(method: _Method) -> _Method:
    """Wrap a method so that a kernel's bare `DamageError` becomes one that names the folder and a remedy."""

    @functools.wraps(method)
    def explained(self: "NodeStream", *arguments: object, **keywords: object) -> object:
        try:
            return method(self, *arguments, **keywords)
        except DamageError as error:
            raise damaged(self._home.path, "a node in this call does not match its checksum") from error

    return cast(_Method, explained)


def _in_turn(method: _Method) -> _Method:
    """Wrap a method so that it runs while no other thread changes the stream, and explains damage."""

    @functools.wraps(method)
    def waiting(self: "NodeStream", *arguments: object, **keywords: object) -> object:
        return holding(self._writer, functools.partial(method, self, *arguments, **keywords))

    return cast(_Method, _explaining_damage(waiting))


class NodeStream:
    """A table that gains and loses nodes, each at the cost of its own edges. It runs on the CPU.

    It works on copies of the model, the table and the graph, and lives in memory; for one that outlasts the
    process, `save` it and `open` the folder. It holds twice the table in at least float32, once more with
    features, and up to three times more for the full model.

    Any number of threads may call it. Changes take turns. `export`, `edges` and `info` hold no query back,
    and a change only while they copy.

    Args:
        model: A fitted `DepthLap`.
        x: The table, a row for every node so far. If it is a dict, a frame or gensim's `KeyedVectors`, nodes
            go by name from then on, and features take the forms that `embed` accepts. So they do for two
            sides, `(users, items)` or `(None, items)`, whose nodes are "source:7" and "target:7". For a dict
            by node type, the ids run through the types in the order of their names.
        edge_index: The graph among those nodes, in any form that `DepthLap.predict` takes.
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
        edge_index: Any = None,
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
            arguments = Arguments(
                x,
                edge_index,
                edge_weight,
                new_mask,
                features,
                trusted,
                node_type=node_type,
                edge_type=edge_type,
            )
            state = build(model, *read_first_graph(model, arguments))
        self._home = Memory(state)
        self._writer = threading.Lock()

    @property
    def _state(self) -> State:
        """The present state. `compact` and `replace_table` swap it, so a call reads this only once."""
        return self._home.state

    @property
    def num_nodes(self) -> int:
        """The id of the next node to arrive. Removed nodes count, since no id is given twice."""
        return self._state.num_nodes

    @property
    @_explaining_damage
    def names(self) -> list[str | None] | None:
        """Each id's name as text, or None for a removed node. None if nodes go by id."""
        state = self._state
        if state.names is None:
            return None
        names = state.names
        return state.long_lock.shared(lambda: names.present(state.num_nodes))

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
    def stale(self) -> Tensor | list[str]:
        """The inferred nodes whose edges have changed since their rows were made: ids, or a list of names."""
        state = self._state
        ids = state.long_lock.shared(state.having, "stale")
        names = state.names_of(ids)
        return torch.from_numpy(ids) if names is None else names

    @property
    @_explaining_damage
    def drift(self) -> float:
        """How far the table has moved from a trained one. Refresh, and then retrain, when it grows large.

        It is a mean over the nodes of two shares: an inferred row's variance relative to a typical row's, and
        the part of a node's edges that has changed since its row was made. A trained row counts lost edges.
        It rises further if the latest arrivals' neighbours disagree, as those of a broken feed do. The first
        reading after a change goes over the edges of up to 2,000 nodes, so do not ask after each arrival.
        """
        state = self._state
        return state.long_lock.shared(drift, state)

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
        """Return the rows that `predict` would give the new nodes on the grown graph. Nothing changes.

        Args:
            edge_index: The arriving edges, [2, E], which may also join two new or two old nodes. With names,
                pairs or triples, in which a name without a vector is new; the result then has `names`.
            edge_weight: One weight from 0 to 1e18 per edge, or one rating. Within the batch, repeats count
                as they do in `predict`. The result then adds to the weight of an edge that is stored.
            features: A row per new node. For two sides a pair of tables, of which one may be None; an edge of
                weight 0 then adds a node that has only features.
            num_new: The number of new nodes, where the last ones have no edges.
            first_id: The id of the first new node; by default `num_nodes`. Pass the value that you read if
                another thread may have added nodes since.
            node_type: The type of each new node, if the model was fitted with types.
            edge_type: The relation of each edge, likewise.
            refresh: Old nodes to infer again too, such as a user with a new basket. Their rows come first,
                in the order of their ids.
        """
        state = self._home.state
        given = calls.ById(edge_index, edge_weight, features, num_new, first_id, node_type, edge_type)
        call = calls.read(state, given)
        batch = call.batch(state)
        chosen = NO_IDS
        ids = batch.ids
        names = batch.names
        if refresh is not None:
            nodes = calls.Nodes.read(state, refresh)
            chosen = np.unique(state.lock.shared(nodes.ids, state))
            ids = np.concatenate([chosen, ids])
            if state.names is not None:
                names = [*state.names.of(chosen.tolist()), *(batch.names or ())]
        guesses = answers.guessed(state, batch)
        answer = answers.infer(state, batch, guesses, commits=False, chosen=chosen)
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
        batch_id: BatchId | None = None,
    ) -> Prediction:
        """Return what `query` does, and let the nodes and edges join the graph: all, or on an error none.

        In a folder they are on the disk when this returns. A `first_id` other than `num_nodes` is refused.

        A repeat of a `batch_id` changes nothing and returns the first answer, without the nodes that were
        removed since. A row that an erasure or `replace_table` has outdated is given as that call left it.
        The same id with other content is refused, though the edges may come in another order, and a call that
        was refused does not use up its id. The latest million ids are remembered, each in about 130 bytes and
        a copy of its answer. In a folder, the first id after `open` or `compact` reads them all once.
        """
        state, earlier = self._to_change(batch_id)
        given = calls.ById(edge_index, edge_weight, features, num_new, first_id, node_type, edge_type)
        call = calls.read(state, given)
        if earlier is not None:
            return _repeated(state, call, batch_id, earlier)
        batch = call.batch(state)
        change, answer = edits.adding(state, batch)
        receipt = None
        if batch_id is not None:
            places = call.places(batch.texts)
            receipt = Receipt(
                key=receipts.key_of(batch_id),
                content=call.fingerprint(state, batch.first_id, places),
                ids=change.ids,
                first_id=batch.first_id,
                places=places,
                answer=answer.to_bytes(state.number),
            )
        self._commit(change, receipt)
        return _prediction(state, answer, change.ids, batch.names, self._disagreement(batch))

    @_in_turn
    def refresh(self, ids: Any = None, *, force: bool = False) -> Prediction:
        """Infer nodes again, together, from the graph as it is now, and keep their new rows.

        Without `ids`, every inferred row becomes what `predict` gives from the trained rows, and the result
        holds the rows that changed. With `ids`, it holds the rows of `predict` with those nodes marked in
        `new_mask`; a trained row among them is replaced too, and counts as inferred from then on. That sums
        over the edges of their neighbours, so it costs more beside a hub. If the model found that the graph
        says nothing about the table, a trained row is replaced only with `force`.

        A trained row of zeros is no vector. Once its node gains an edge, it counts as inferred and stale.
        """
        state, _ = self._to_change()
        if ids is None:
            edits.check_some_are_left(state, len(state.having("inferred")))
            change, answer, moved = edits.catching_up(state)
            self._commit(change)
            return _prediction(state, answer, moved, state.names_of(moved))
        nodes = calls.Nodes.read(state, ids)
        ids = nodes.ids(state)
        distinct, places = np.unique(ids, return_inverse=True)
        edits.check_some_are_left(state, len(distinct))
        if not force:
            edits.check_graph_tells(state, distinct)
        change, answer = edits.refreshing(state, distinct)
        self._commit(change)
        names = state.names_of(ids) if state.two_sided else nodes.names
        return _prediction(state, answer.take(places), ids, names)

    @_in_turn
    def remove(self, ids: Any, *, missing_ok: bool = False, batch_id: BatchId | None = None) -> Tensor:
        """Remove these nodes and their edges, and return their ids. Other nodes keep their ids and rows.

        It is as durable as `add`, and `batch_id` works as it does there. `compact` erases them from the disk.
        If one is absent, none is removed, unless that is `missing_ok`.
        """
        state, earlier = self._to_change(batch_id)
        nodes = calls.Nodes.read(state, ids, missing_ok)
        if earlier is not None:
            receipts.check_repeat(batch_id, earlier, lambda: nodes.fingerprint(state))
            return torch.from_numpy(earlier.ids)
        ids = np.setdiff1d(nodes.ids(state, missing_ok=missing_ok), ABSENT)
        receipt = None
        if batch_id is not None:
            receipt = Receipt(receipts.key_of(batch_id), nodes.fingerprint(state), ids)
        self._commit(Change(Action.REMOVE, ids), receipt)
        return torch.from_numpy(ids)

    @_in_turn
    def remove_edges(
        self,
        edge_index: Any,
        *,
        edge_type: Any = None,
        missing_ok: bool = False,
        batch_id: BatchId | None = None,
    ) -> None:
        """Remove these edges, whatever their weights, as `remove` does nodes.

        It searches all edges of their ends, once for each call. Where edges have relations and none is given,
        every fact from the first node to the second goes.
        """
        state, earlier = self._to_change(batch_id)
        pairs = calls.Pairs.read(state, edge_index, edge_type, missing_ok)
        if earlier is not None:
            receipts.check_repeat(batch_id, earlier, lambda: pairs.fingerprint(state))
            return
        receipt = None
        if batch_id is not None:
            receipt = Receipt(receipts.key_of(batch_id), pairs.fingerprint(state))
        self._commit(edits.cutting(state, pairs.edges(state, missing_ok), missing_ok), receipt)

    @_explaining_damage
    def vectors(self, ids: Any, *, error_column: bool = False) -> Tensor:
        """Return a copy of these nodes' rows, [n, d]. `error_column` appends each one's expected error."""
        state = self._state
        nodes = calls.Nodes.read(state, ids)
        return state.lock.shared(lambda: views.table(state, nodes.ids(state), error_column))

    @_explaining_damage
    def edges(self, *, return_type: bool = False) -> tuple[Any, ...]:
        """Return today's graph as [2, E] ids, and its [E] weights or None if all are 1.

        A fact is listed once, and any other edge in both directions. `return_type` adds `edge_type`, or None.
        """
        state = self._state
        graph = state.whole_graph(views.all_edges(state))
        parts = graph if return_type else (graph.edge_index, graph.weight)
        return tuple(None if part is None else torch.from_numpy(part) for part in parts)

    @_explaining_damage
    def export(self, since: int | None = None, *, error_column: bool = False, by_id: bool = False) -> Export:
        """Return every row, or those that are new or changed since a `version` and the nodes removed since.

        It raises `InputError` if the name of such a node has been erased, since an index by name would keep
        that node for good. With `by_id`, the result has no names, and this cannot happen.
        """
        state = self._state
        return state.long_lock.shared(views.export, state, since, error_column, by_id)

    @_explaining_damage
    def info(self) -> dict[str, Any]:
        """Return figures by name. It reads the whole graph.

        They are the counts of `nodes` that are present, of `trained`, `inferred`, `stale` and `removed` ones,
        of `edges` and of `columns`, and `version`, `drift`, and the size of a folder's log as `log_bytes`.
        """
        return views.counts(self._state) | {"log_bytes": self._home.log.position.size}

    @_in_turn
    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the stream to a new folder, for `open`. Later changes here do not go there.

        The copy is as `compact` would leave it, so it holds nothing of the nodes that were removed.
        """
        self._home.save_copy(Path(os.path.realpath(folder)))

    @classmethod
    def open(cls, folder: str | os.PathLike[str], *, read_only: bool = False) -> Self:
        """Return the stream that lives in a folder. Its table is mapped, not read.

        A folder has one writer at a time, until `close`. Any number may open it `read_only`, and see it as
        it was then, or at their last `catch_up`. A writer brings a folder of an older format up to date.
        """
        home = Folder(Path(folder).absolute())
        stream = cls.__new__(cls)
        stream._home = home
        stream._writer = threading.Lock()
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

        Inferred rows that may have been made from a removed node are first refreshed, which is a change that
        `export(since=...)` lists. After a `refresh()` there are none. The table is then swapped whole or not
        at all, and until that the disk needs room for a second one.
        """
        self._home.check_writable()
        self._home.compact()

    @_in_turn
    def replace_table(
        self, vectors: Any, *, features: Any = None, missing_ok: bool = False, force: bool = False
    ) -> None:
        """Let a retrained table, of any width, take over: fit on it, and infer the nodes that it lacks.

        Ids, names, edges, removals and batch ids stay; a repeated batch gets the rows that this call gave its
        nodes. It is one change to every row, and otherwise acts as `compact` does. The model keeps its
        keywords, and ratings stay ratings. The next version is built in memory, beside the one that serves.

        A row of zeros counts as lacking if its node has edges. A name that was removed and has come back
        takes the table's row, so leave it out if that row is older.

        Args:
            vectors: A table with names, or a pair for two sides. By id, a dict from id to row, or a table
                whose row i is node i. Any rows of removed nodes are ignored.
            features: Those of all nodes, if the stream is to use any.
            missing_ok: Accept a table that lacks the last trained nodes or more than a twentieth of them,
                and go on without `features` although the stream used some.
            force: Accept a table whose rows seem shifted or shuffled, or of which the graph says nothing.
        """
        state, _ = self._to_change()
        with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
            successor = state.lock.shared(retrained, state, vectors, features, missing_ok, force)
        self._home.replace(successor)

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
        state = self._state
        if state.names is not None:
            return state.names.find(state.names.text(node), state.num_nodes) is not None
        node = checks.count("A node's id", node, 0)
        return node < state.num_nodes and not state.nodes(np.array([node]))["removed"][0]

    def __reduce__(self) -> Never:
        raise TypeError(
            "A NodeStream cannot be pickled or copied. Call save(folder), and NodeStream.open there."
        )

    def __repr__(self) -> str:
        folder = "" if self._home.path is None else f", folder={str(self._home.path)!r}"
        return f"{type(self).__name__}(num_nodes={self.num_nodes}, drift={self.drift:.3g}{folder})"

    def _disagreement(self, batch: Arrivals) -> float | Callable[[], float]:
        """Return NaN for a small batch, or else the function that computes its `Prediction.disagreement`.

        That reads the table of the time when it is called, so that a result keeps no earlier table alive.
        """
        if batch.num_new < FEWEST:
            return math.nan
        return functools.partial(self._compute_disagreement, batch)

    def _compute_disagreement(self, batch: Arrivals) -> float:
        state = self._state
        return state.long_lock.shared(disagreement, state, batch)

    def _to_change(self, batch_id: BatchId | None = None) -> tuple[State, Receipt | None]:
        """Check that the stream may change. Return its state, and any receipt of a call with this id."""
        home = self._home
        home.check_writable()
        earlier = None if batch_id is None else home.log.receipt(receipts.key_of(batch_id))
        return home.state, earlier

    def _commit(self, change: Change, receipt: Receipt | None = None) -> None:
        """Make a change. An empty one is skipped, and takes no version, unless its call has a receipt."""
        if len(change.ids) or len(change.edges.pairs) or receipt is not None:
            self._home.commit(change, receipt)


def state_of(stream: NodeStream) -> State:
    """Return a stream's present state, for the commands, which read more of it than users do."""
    return stream._state


def _repeated(
    state: State, call: calls.ById | calls.ByName, batch_id: BatchId | None, earlier: Receipt
) -> Prediction:
    """Check that an `add` repeats the earlier one, and return that one's answer for the nodes still there."""
    receipts.check_repeat(
        batch_id, earlier, lambda: call.fingerprint(state, earlier.first_id, earlier.places)
    )
    kept = np.flatnonzero(state.nodes(earlier.ids)["removed"] == 0)
    answer = Answer.from_bytes(state, earlier.answer).take(kept)
    names = call.names_at(state, earlier.places[kept]) if isinstance(call, calls.ByName) else None
    return _prediction(state, answer, earlier.ids[kept], names)


def _prediction(
    state: State,
    answer: Answer,
    ids: ndarray,
    names: list[Hashable] | None,
    disagreement: float | Callable[[], float] = math.nan,
) -> Prediction:
    """Return an answer for the nodes with these ids as users get it, with their `names` if they have any."""
    x = state.as_given(answer.x)
    reached = torch.from_numpy(answer.reached)
    n_id = torch.from_numpy(ids)
    variance = functools.partial(_variance, answer.spread)
    if names is None:
        return Prediction(x, variance, reached, n_id, disagreement, state.to_means)
    prediction = NamedPrediction(x, variance, reached, n_id, disagreement, state.to_means)
    prediction.names = names
    return prediction


def _variance(spread: Callable[[], ndarray]) -> Tensor:
    return torch.from_numpy(spread()[VARIANCE])
