"""All that a stream knows, and the one way in which it changes."""

import numpy as np
from numpy import ndarray

from ..models.depthlap import DepthLap, predictor_of
from . import snapshot
from .answers import Inference
from .lock import SharedLock
from .log import Log, Receipt
from .names import Names
from .snapshot import without
from .state import State
from .updates import Action, Change


class Contents:
    def __init__(self, model: DepthLap, state: State, names: Names | None, first_nodes: int) -> None:
        self.model, self.state, self.names, self.first_nodes = model, state, names, first_nodes
        self.lock, self.two_sided = SharedLock(), names is not None and names.sides is not None
        self.inference = Inference(state, self.lock)

    def apply(self, change: Change, log: Log | None = None, receipt: Receipt | None = None) -> None:
        """What can fail comes before the log, and the log before anything that a query can see."""
        steps = [self.state.prepare(change)]
        if self.names is not None:
            self.names.set_from(self.state.num_nodes, change.node_names)
            if change.action is Action.REMOVE:
                steps += self.names.removing(change.ids.tolist())
            if change.relation_names:
                steps.append(self.names.adding_relations(change.relation_names))
        if log is not None:
            steps += log.append(self.state.version, change, receipt)
        self.lock.alone(steps)

    def follow(self, log: Log) -> None:
        """Apply the changes that the log has gained."""
        for data in log.changes(self.state.version):
            self.apply(Change.from_bytes(data, self.state.number, self.state.layout.own))

    def erased(self) -> tuple[DepthLap, Names | None]:
        """The model and the names, without what they know of removed nodes."""
        state, names = self.state, self.names
        fit_rows: ndarray = state.nodes(state.having("removed"))["fit_row"]
        model = without(self.model, fit_rows, () if names is None else names.removed())
        return model, None if names is None else Names(
            names.present(state.num_nodes), names.relations, names.sides
        )

    def compacted(self) -> "Contents":
        """A copy in memory, as a folder would hold it."""
        old, (model, names) = self.state, self.erased()
        arrays = [
            np.concatenate(parts)
            for parts in zip(*snapshot.pieces(old, snapshot.is_weighted(old)), strict=True)
        ]
        state = State(predictor_of(model), old.table_dtype, old.is_complex)
        state.adopt(*arrays, **old.lasting_totals())
        return Contents(model, state, names, self.first_nodes)
