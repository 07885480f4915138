"""The stream that users hold."""

import copy
import functools
import os
import threading
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar, cast

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ..errors import InputError
from ..inference.result import Prediction
from ..models.depthlap import DepthLap, predictor_of
from ..utils import checks
from . import calls, edits, log
from . import folder as files
from .answers import Answer
from .contents import Contents
from .home import Folder, Memory
from .lock import holding
from .log import Receipt, damaged
from .names import NamedPrediction
from .state import State
from .store import DamageError
from .tables import FirstNodes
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


def names(contents: Contents) -> list[str | None] | None:
    return None if contents.names is None else contents.names.present(contents.state.num_nodes)


def stale(contents: Contents) -> Any:
    ids = contents.state.having("stale")
    return torch.from_numpy(ids) if contents.names is None else contents.names.of(ids.tolist())


def export(contents: Contents, since: int | None) -> Export:
    state = contents.state
    since = None if since is None else checks.count("since", since, 0, state.version)
    ids = np.arange(state.num_nodes) if since is None else np.flatnonzero(state.column("version") > since)
    gone = state.nodes(ids)["removed"] > 0
    kept, removed = ids[~gone], ids[:0] if since is None else ids[gone]

    def texts(ids: ndarray) -> Any:
        return None if contents.names is None else contents.names.of(ids.tolist())

    n_id, removed_id = torch.from_numpy(kept), torch.from_numpy(removed)
    return Export(state.shown(state.rows(kept)), n_id, texts(kept), removed_id, texts(removed), state.version)


def edges(contents: Contents) -> tuple[ndarray, ndarray | None, ndarray | None]:
    """Ends, weights and relations. A typed edge is listed once, and any other in both directions."""
    state = contents.state
    found = state.edges(np.arange(state.num_nodes)).merged()
    index, weights = np.stack([found.rows, found.others]), found.weights.astype(state.number)
    if state.typed:
        index, weights = index[:, found.relations % 2 == 0], weights[found.relations % 2 == 0]
    relations = found.relations[found.relations % 2 == 0].astype(np.int64) // 2 if state.typed else None
    return index, None if (weights == 1).all() else weights, relations


def counts(contents: Contents) -> dict[str, Any]:
    state = contents.state
    present, inferred = state.num_nodes - state.num_removed, len(state.having("inferred"))
    return {
        "nodes": present,
        "trained": present - inferred,
        "inferred": inferred,
        "stale": len(state.having("stale")),
        "removed": state.num_removed,
        "edges": edges(contents)[0].shape[1] // (1 if state.typed else 2),
        "columns": state.layout.width // (2 if state.is_complex else 1),
        "version": state.version,
        "drift": drift(contents),
    }


def drift(contents: Contents) -> float:
    state = contents.state
    present = state.num_nodes - state.num_removed
    return max(float(state.totals["drift"]), 0.0) / present if present else 0.0


_Method = TypeVar("_Method", bound=Callable[..., Any])


def _explaining_damage(method: _Method) -> _Method:
    """A kernel can raise only a bare `DamageError`; this says where it is and what to do."""

    @functools.wraps(method)
    def explained(self: Any, *arguments: Any, **keywords: Any) -> Any:
        try:
            return method(self, *arguments, **keywords)
        except DamageError as error:
            raise damaged(
                self._home.path, "a node that this call needs does not match its checksum"
            ) from error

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
            given = features, trusted, new_mask, node_type, edge_type
            inputs, names = FirstNodes(model, x, edge_index, edge_weight, *given).read()
            model = copy.deepcopy(model).cpu().requires_grad_(False)
            state = State(predictor_of(model), inputs.x.dtype, inputs.is_complex)
            state.build(inputs)
            self._home, self._writer = (
                Memory(Contents(model, state, names, state.num_nodes)),
                threading.Lock(),
            )
            if inputs.new.any():
                self.refresh()

    @property
    def _contents(self) -> Contents:
        return self._home.contents

    @property
    def num_nodes(self) -> int:
        """The id of the next node to arrive. Removed nodes count, since no id is given twice."""
        return self._contents.state.num_nodes

    @property
    @_explaining_damage
    def names(self) -> list[str | None] | None:
        """Each id's name as text, or None for a removed node. None if nodes go by id."""
        return self._read(names)

    @property
    def two_sided(self) -> bool:
        """Whether it was started with a pair of tables."""
        return self._contents.two_sided

    @property
    def relation_names(self) -> list[str] | None:
        """The name of each relation's number, those that arrived after `fit` included. None without names."""
        names = self._contents.names
        return None if names is None or names.relations is None else [*names.relations]

    @property
    def version(self) -> int:
        """The number of changes so far, for `export(since=...)`."""
        return self._contents.state.version

    @property
    @_explaining_damage
    def stale(self) -> Any:
        """The inferred nodes whose edges have changed since their rows were made: ids, or a list of names."""
        return self._read(stale)

    @property
    @_explaining_damage
    def drift(self) -> float:
        """How far the table has moved from a trained one. Refresh, and then retrain, when it grows large.

        It is a mean over the nodes of two shares: an inferred row's variance relative to a typical row's, and
        the part of a node's edges that has changed since its row was made. A trained row counts lost edges.
        """
        return self._read(drift)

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
        """
        contents = self._home.contents
        call = calls.ById(edge_index, edge_weight, features, num_new, first_id, node_type, edge_type)
        read = call if contents.names is None else calls.by_name(contents, call)
        arrivals, names, _, _ = read.batch(contents)
        answer = contents.inference.run(arrivals, contents.inference.guesses(arrivals), False)
        return _prediction(contents, answer, arrivals.ids, names)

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
        contents, earlier = self._to_change(batch_id)
        given = calls.ById(edge_index, edge_weight, features, num_new, first_id, node_type, edge_type)
        call = given if contents.names is None else calls.by_name(contents, given)
        if earlier is not None:
            log.check_repeat(batch_id, earlier, lambda: call.fingerprint(contents, *earlier.numbering))
            kept = np.flatnonzero(contents.state.nodes(earlier.ids)["removed"] == 0)
            answer = edits.from_bytes(contents, earlier.answer).take(kept)
            return _prediction(
                contents, answer, earlier.ids[kept], call.names(contents, earlier.places, kept)
            )
        batch, receipt = call.batch(contents), None
        change, answer = edits.adding(contents, batch)
        arrivals, names, texts, _ = batch
        if batch_id is not None:
            numbering = arrivals.first_id, call.places(texts)
            kept = edits.to_bytes(answer, contents.state.number)
            receipt = Receipt.of(
                batch_id, call.fingerprint(contents, *numbering), change.ids, *numbering, kept
            )
        self._commit(change, receipt)
        return _prediction(contents, answer, change.ids, names)

    @_in_turn
    def refresh(self, ids: Any = None) -> Prediction:
        """Infer nodes again, together, from the graph as it is now, and keep their new rows.

        Without `ids`, every inferred row becomes what `predict` gives from the trained rows, and the result
        holds the rows that changed. With `ids`, it holds the rows of `predict` with those nodes marked in
        `new_mask`; a trained row among them is replaced too, and counts as inferred from then on.
        """
        contents, _ = self._to_change()
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            if ids is None:
                change, answer, ids = edits.catching_up(contents)
                names = None if contents.names is None else contents.names.of(ids.tolist())
            else:
                nodes = calls.Nodes.read(contents, ids)
                ids, names = nodes.ids(contents), nodes.names
                if contents.names is not None and contents.two_sided:
                    names = contents.names.of(ids.tolist())
                chosen, places = np.unique(ids, return_inverse=True)
                change, answer = edits.refreshing(contents, chosen)
                answer = answer.take(places)
            self._commit(change)
        return _prediction(contents, answer, ids, names)

    @_in_turn
    def remove(self, ids: Any, *, batch_id: Any = None) -> Tensor:
        """Remove these nodes and their edges, and return their ids. Other nodes keep their ids and rows.

        It is as durable as `add`, and `batch_id` works as it does there. `compact` erases them from the disk.
        """
        contents, earlier = self._to_change(batch_id)
        nodes = calls.Nodes.read(contents, ids)
        if earlier is not None:
            log.check_repeat(batch_id, earlier, lambda: nodes.fingerprint(contents))
            return torch.from_numpy(earlier.ids)
        ids = np.unique(nodes.ids(contents))
        receipt = None if batch_id is None else Receipt.of(batch_id, nodes.fingerprint(contents), ids)
        self._commit(Change(Action.REMOVE, ids), receipt)
        return torch.from_numpy(ids)

    @_in_turn
    def remove_edges(self, edge_index: Any, *, edge_type: Any = None, batch_id: Any = None) -> None:
        """Remove these edges, whatever their weights. If one does not exist, none is removed.

        Where edges have relations and none is given, every fact from the first node to the second goes.
        """
        contents, earlier = self._to_change(batch_id)
        edges = calls.Pairs.read(contents, edge_index, edge_type)
        if earlier is not None:
            return log.check_repeat(batch_id, earlier, lambda: edges.fingerprint(contents))
        receipt = None if batch_id is None else Receipt.of(batch_id, edges.fingerprint(contents))
        self._commit(edits.cutting(contents, *edges.pairs(contents)), receipt)

    @_explaining_damage
    def vectors(self, ids: Any) -> Tensor:
        """A copy of these nodes' rows, [len(ids), d]."""
        contents = self._contents
        nodes = calls.Nodes.read(contents, ids)
        return contents.state.shown(contents.lock.shared(lambda: contents.state.rows(nodes.ids(contents))))

    @_explaining_damage
    def edges(self, *, return_type: bool = False) -> tuple[Any, ...]:
        """Today's graph in ids, and its weights or None if all are 1.

        A fact is listed once, and any other edge in both directions. `return_type` adds `edge_type`, or None.
        """
        parts = self._read(edges)
        return tuple(None if part is None else torch.from_numpy(part) for part in parts[: 2 + return_type])

    @_explaining_damage
    def export(self, since: int | None = None) -> Export:
        """Every row, or those that are new or changed since a `version`, and the nodes removed since."""
        return self._read(export, since)

    @_in_turn
    def info(self) -> dict[str, Any]:
        """Counts of nodes and edges, `drift`, and the bytes in a folder's log. It reads the whole graph."""
        return self._read(counts) | {"log_bytes": self._home.log.position.size}

    @_in_turn
    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the stream as it is now to a new folder, for `open`. Later changes here do not go there."""
        self._read(functools.partial(files.create, Path(os.path.realpath(folder))), self._home.log)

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
    def close(self) -> None:
        """Let another writer open the folder. Queries still work afterwards, but changes do not."""
        self._home.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @_explaining_damage
    def __contains__(self, node: Any) -> bool:
        state, names = self._contents.state, self._contents.names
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
        return f"{type(self).__name__}(num_nodes={self.num_nodes}, drift={drift(self._contents):.3g}{folder})"

    def _read(self, view: Callable[..., Any], *arguments: Any) -> Any:
        contents = self._contents
        return contents.lock.shared(view, contents, *arguments)

    def _to_change(self, batch_id: Any = None) -> tuple[Contents, Receipt | None]:
        """The contents if they may change, and the receipt of an earlier call with this id."""
        home = self._home
        home.check_writable()
        return home.contents, None if batch_id is None else home.log.receipt(log.key_of(batch_id))

    def _commit(self, change: Change, receipt: Receipt | None = None) -> None:
        if len(change.ids) or len(change.pairs) or receipt is not None:
            self._home.commit(change, receipt)


def _prediction(contents: Contents, answer: Answer, ids: ndarray, names: list[Hashable] | None) -> Prediction:
    spread = answer.spread
    parts = (
        contents.state.shown(answer.x),
        lambda: torch.from_numpy(spread()[0]),
        torch.from_numpy(answer.reached),
        torch.from_numpy(ids),
    )
    if names is None:
        return Prediction(*parts)
    named = NamedPrediction(*parts)
    named.names = names
    return named
