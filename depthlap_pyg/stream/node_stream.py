"""The stream that users hold."""

import copy
import functools
import os
import threading
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, Self, TypeVar, cast

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ..data.inputs import Inputs
from ..errors import InputError, StorageError
from ..inference.result import Prediction
from ..models.depthlap import DepthLap, predictor_of
from ..utils import checks
from . import folder as files
from .answers import Answer, Inference
from .arrivals import CPU, NO_EDGES, NO_IDS, NO_WEIGHTS, Arrivals
from .directory import NamedPrediction, Names, has_names, read_table
from .lock import SharedLock
from .log import Log, damaged
from .state import Change, State
from .store import DamageError

_Method = TypeVar("_Method", bound=Callable[..., Any])


def _explaining_damage(method: _Method) -> _Method:
    """A kernel can raise only a bare `DamageError`; this says where it is and what to do."""

    @functools.wraps(method)
    def explained(self: Any, *arguments: Any, **keywords: Any) -> Any:
        try:
            return method(self, *arguments, **keywords)
        except DamageError as error:
            raise damaged(self._folder, "a node that this call needs does not match its checksum") from error

    return cast(_Method, explained)


class NodeStream:
    """A table that gains nodes, each at the cost of its own edges. It runs on the CPU.

    Any number of threads may call it. It works on copies of the model, the table and the graph, and lives in
    memory; for one that outlasts the process, `save` it and `open` the folder.

    Args:
        model: A fitted `DepthLap`.
        x: The table, a row for every node so far. If it is a dict, a frame or gensim's `KeyedVectors`, nodes
            go by name from then on, and graphs and features take the forms that `embed` accepts.
        edge_index: The graph among those nodes.
        edge_weight: One weight >= 0 per edge.
        features: A row per node of `x`, if the model was fitted with features.
        trusted: Which rows are evidence, as in `DepthLap.predict`.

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
    ) -> None:
        if not isinstance(model, DepthLap):
            raise InputError(
                f"model must be a DepthLap, but is {checks.describe(model)}. Open a file with DepthLap.load."
            )
        if predictor_of(model).recipe.num_types is not None:
            raise InputError(
                "A stream cannot tell the type of an arriving node, and this model was fitted with "
                "node_type. Fit without it (two sides are found unaided), or use predict."
            )
        with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
            if has_names(x):
                inputs, names = read_table(x, edge_index, edge_weight, features, trusted, model.names)
            else:
                x = checks.table("x", x, device=CPU)
                inputs, names = Inputs.read(x, edge_index, edge_weight, None, features, trusted), None
            if inputs.num_nodes > len(inputs.x):
                raise InputError(
                    f"x has {len(inputs.x):,} rows, but edge_index or features has {inputs.num_nodes:,} "
                    "nodes. Start the stream with the nodes of x, and add the others."
                )
            model = copy.deepcopy(model).cpu().requires_grad_(False)
            state = State(predictor_of(model), inputs.x.dtype)
            state.build(inputs)
            self._start(model, state, names, state.num_nodes, None)

    def _start(
        self, model: DepthLap, state: State, names: Names | None, first_nodes: int, folder: Path | None
    ) -> None:
        self._model, self._state, self._names = model, state, names
        self._first_nodes, self._folder = first_nodes, folder
        self._lock, self._writer = SharedLock(), threading.Lock()
        self._inference = Inference(state, self._lock)
        self._log: Log | None = None
        self._frozen: str | None = None  # Why nothing may change.

    @property
    def num_nodes(self) -> int:
        """The number of nodes, and so the id of the next to arrive."""
        return self._state.num_nodes

    @property
    def names(self) -> list[str] | None:
        """Each node's name as text, in the order of their ids. None if nodes go by id."""
        return None if self._names is None else self._names.texts[: self.num_nodes]

    @property
    def drift(self) -> float:
        """The share of nodes whose row was inferred, times their mean variance relative to a typical row's.

        It starts at 0 and estimates how much of the table's variance is error. Retrain when it grows large.
        """
        with self._lock:
            return max(float(self._state.totals["error"]), 0.0) / self.num_nodes

    @_explaining_damage
    def query(
        self,
        edge_index: Any,
        edge_weight: Tensor | None = None,
        *,
        features: Any = None,
        num_new: int | None = None,
        first_id: int | None = None,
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
        """
        batch, names, _ = self._batch(edge_index, edge_weight, features, num_new, first_id)
        answer = self._inference.run(batch, self._inference.guesses(batch), False)
        return _prediction(answer, np.arange(batch.first_id, batch.first_id + batch.num_new), names)

    @_explaining_damage
    def add(
        self,
        edge_index: Any,
        edge_weight: Tensor | None = None,
        *,
        features: Any = None,
        num_new: int | None = None,
        first_id: int | None = None,
    ) -> Prediction:
        """`query`, and the nodes and edges join the graph: all of them, or on an error none.

        In a folder they are on the disk when this returns. A `first_id` other than `num_nodes` is refused.
        """
        state = self._state
        with self._writer:
            self._check_writable()
            batch, names, texts = self._batch(edge_index, edge_weight, features, num_new, first_id)
            if batch.first_id != state.num_nodes:
                raise InputError(
                    f"first_id is {batch.first_id:,}, but another add has taken that id: the stream has "
                    f"{state.num_nodes:,} nodes. Number the new nodes from there, and add them again."
                )
            guesses = self._inference.guesses(batch)
            answer = self._inference.run(batch, guesses, True)
            ids, spread = np.arange(batch.first_id, batch.first_id + batch.num_new), answer.spread()
            if len(ids) or len(answer.pairs[0]):
                nodes = state.added(state.array(answer.x), answer.reached, spread[1], guesses)
                self._commit(Change(ids, *nodes, *answer.pairs), texts)
        return _prediction(answer._replace(spread=lambda: spread), ids, names)

    @_explaining_damage
    def refresh(self, ids: Any) -> Prediction:
        """Infer these nodes again, together, from the graph as it is now, and keep their new rows.

        The rows are those of `predict` with the nodes marked in `new_mask`. A trained row is replaced too.
        """
        state = self._state
        with self._writer, torch.no_grad(), torch.autocast("cpu", enabled=False):
            self._check_writable()
            ids, names = self._ids(ids)
            chosen, places = np.unique(ids, return_inverse=True)
            if len(chosen) == state.num_nodes:
                raise InputError("ids names every node, which leaves none to infer them from. Refresh fewer.")
            nothing = Arrivals(NO_EDGES, NO_WEIGHTS, state.num_nodes, 0, None)
            answer = self._inference.run(nothing, self._inference.no_guesses, False, chosen)
            spread = answer.spread()
            if len(chosen):
                nodes = state.refreshed(chosen, state.array(answer.x), answer.reached, spread[1])
                self._commit(Change(chosen, *nodes, *answer.pairs), [])
        x, reached = answer.x[torch.from_numpy(places)], answer.reached[places]
        return _prediction(Answer(x, reached, lambda: spread[:, places], answer.pairs), ids, names)

    @_explaining_damage
    def vectors(self, ids: Any) -> Tensor:
        """A copy of these nodes' rows, [len(ids), d]."""
        state, layout, ids = self._state, self._state.layout, self._ids(ids)[0]
        with self._lock:
            rows = state.numbers(ids, layout.row_start, layout.row_start + layout.width)
        return torch.from_numpy(rows).to(state.table_dtype)

    @_explaining_damage
    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the stream as it is now to a new folder, for `open`. Later changes here do not go there."""
        with self._writer:
            files.write(
                Path(os.path.realpath(folder)), self._model, self._state, self.names, self._first_nodes
            )

    @classmethod
    def open(cls, folder: str | os.PathLike[str], *, read_only: bool = False) -> Self:
        """The stream that lives in a folder. Its table is mapped, not read.

        A folder has one writer at a time, until `close`. Any number may open it `read_only`, and see it as
        it was then.
        """
        path, stream = Path(os.path.realpath(folder)), cls.__new__(cls)
        with torch.inference_mode(False), torch.autocast("cpu", enabled=False):
            model, state, texts, first_nodes, checksum = files.read(path)
            stream._start(model, state, None if texts is None else Names(texts), first_nodes, path)
        log = Log(path, checksum, writes=not read_only)
        try:
            stream._replay(log)
            if read_only:
                stream._frozen = f"{path} was opened with read_only=True. Open it without that to change it."
            else:
                stream._log = log
        finally:
            if stream._log is None:
                log.close()
        return stream

    def close(self) -> None:
        """Let another writer open the folder. Queries still work afterwards, but changes do not."""
        with self._writer:
            self._frozen = "This stream is closed. Call NodeStream.open on its folder to change it again."
            if self._log is not None:
                self._log.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __contains__(self, node: Any) -> bool:
        if self._names is None:
            return checks.count("A node's id", node, 0) < self.num_nodes
        return self._names.find(node, self.num_nodes) is not None

    def __reduce__(self) -> Any:
        raise TypeError(
            "A NodeStream cannot be pickled or copied. Call save(folder), and NodeStream.open there."
        )

    def __repr__(self) -> str:
        folder = "" if self._folder is None else f", folder={str(self._folder)!r}"
        return f"{type(self).__name__}(num_nodes={self.num_nodes}, drift={self.drift:.3g}{folder})"

    def _batch(
        self, edge_index: Any, edge_weight: Any, features: Any, num_new: Any, first_id: Any
    ) -> tuple[Arrivals, list[Hashable] | None, list[str]]:
        size = self._state.num_nodes
        if self._names is not None:
            if num_new is not None or first_id is not None:
                raise InputError(
                    "num_new and first_id are for ids, and this stream goes by names. Leave them out; for a "
                    "node without edges, pass the pair (name, name)."
                )
            return self._names.batch(edge_index, edge_weight, features, size)
        first_id = size if first_id is None else checks.count("first_id", first_id, self._first_nodes, size)
        batch = Arrivals.read(edge_index, edge_weight, features, num_new, first_id)
        if size + batch.num_new > checks.MAX_NODES:
            raise InputError(f"A stream holds at most {checks.MAX_NODES:,} nodes. Check num_new and the ids.")
        return batch, None, []

    def _ids(self, ids: Any) -> tuple[ndarray, list[Hashable] | None]:
        """The ids as an array of our own, and the names if that is what they were."""
        if self._names is not None:
            names = self._names.listed(ids)
            return self._names.ids(names, self.num_nodes, "ids", "Add them first."), names
        if isinstance(ids, list | tuple | range):
            try:
                ids = np.array(ids) if len(ids) else NO_IDS
            except ValueError:
                ids = None
        if not isinstance(ids, Tensor) and not (isinstance(ids, ndarray) and ids.dtype.kind in "biuf"):
            raise InputError("ids must be a list, an array or a tensor of integers. For one node, pass [id].")
        return np.array(checks.ids("ids", ids, CPU, self.num_nodes).numpy()), None

    def _check_writable(self) -> None:
        if self._frozen is not None:
            raise StorageError(self._frozen)

    def _commit(self, change: Change, texts: list[str]) -> None:
        """What can fail comes before the log, and the log before anything that a query can see."""
        state = self._state
        store = state.room_for(change)
        if self._names is not None:
            self._names.set_from(state.num_nodes, texts)
        if self._log is not None:
            self._log.append(state.num_changes, change, texts)
        self._lock.alone(state.apply, change, store)

    @_explaining_damage
    def _replay(self, log: Log) -> None:
        for change, names in log.changes(self._state):
            self._commit(change, names)


def _prediction(answer: Answer, ids: ndarray, names: list[Hashable] | None) -> Prediction:
    spread = answer.spread
    parts = (
        answer.x,
        lambda: torch.from_numpy(spread()[0]),
        torch.from_numpy(answer.reached),
        torch.from_numpy(ids),
    )
    if names is None:
        return Prediction(*parts)
    named = NamedPrediction(*parts)
    named.names = names
    return named
