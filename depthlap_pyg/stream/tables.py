"""What a stream is started with, by id, by name or as two sides, in one form."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..data.inputs import Inputs, as_real
from ..errors import InputError
from ..models.depthlap import DepthLap, predictor_of
from ..named.containers import to_vectors
from ..named.embedding import match_two
from ..named.matching import Matched, places_in_fit
from ..named.model_calls import as_in_fit
from ..named.records import shown
from ..utils import checks
from .arrivals import on_cpu
from .names import Mentions, Names, feature_rows, has_names, text_of, types_of

_ADD_THE_OTHERS = "Start the stream with the nodes of x, and add the others."


class FirstNodes(NamedTuple):
    """The arguments of `NodeStream`. The command line passes a `Matched` as `x`."""

    model: DepthLap
    x: Any
    edge_index: Any
    edge_weight: Any
    features: Any
    trusted: Any
    new_mask: Any
    node_type: Any
    edge_type: Any

    def read(self) -> tuple[Inputs, Names | None]:
        if isinstance(self.x, Matched):
            return self._matched(self.x)
        if isinstance(self.x, tuple):
            if any(value is not None for value in (self.edge_weight, *self[5:])):
                raise InputError(
                    "With a pair of tables, only features can go with the graph. Let the graph carry its "
                    "weights and relations, or pass one table and node_type."
                )
            return self._matched(match_two(self.x, self.edge_index, None, self.features, "weight"))
        return self._by_name() if has_names(self.x) else (self._by_id(), None)

    def _by_id(self) -> Inputs:
        x, is_complex = as_real(on_cpu(self.x))
        inputs = self._inputs(checks.table("x", x), self.edge_index, self.edge_weight)
        if inputs.num_nodes > len(inputs.x) and self.new_mask is None and self.node_type is None:
            raise InputError(
                f"x has {len(inputs.x):,} rows, but edge_index or features has {inputs.num_nodes:,} nodes. "
                + _ADD_THE_OTHERS
            )
        return replace(inputs, is_complex=is_complex)

    def _by_name(self) -> tuple[Inputs, Names]:
        table, typed = to_vectors(self.x, "x"), predictor_of(self.model).relations is not None
        graph = Mentions.read(self.edge_index, self.edge_weight, self.edge_type, typed, False)
        assert table.ids is not None
        names, size = self._names(table.ids, None), len(table.x)
        index = names.ids(graph.names, size, "edge_index", _ADD_THE_OTHERS)[graph.ends]
        numbered = self._replace(
            features=None if self.features is None else feature_rows(self.features, table.ids),
            node_type=types_of(self.node_type, table.ids),
            edge_type=_learn_relations(names, graph.relation, graph.relations),
        )
        return numbered._inputs(table.x, index, graph.weight, size, self._n_id(table.ids, size)), names

    def _matched(self, matched: Matched) -> tuple[Inputs, Names]:
        """As for `embed`, a node without a vector is new."""
        matched = as_in_fit(self.model, matched)
        ids, edges = matched.ids, matched.edges
        names = self._names(ids, None if matched.node_type is None else list(matched.feature_widths))
        edge_type = _learn_relations(names, edges.relation, list(map(text_of, matched.relation_names)))
        numbered = self._replace(features=matched.features, node_type=matched.node_type, edge_type=edge_type)
        return numbered._inputs(
            matched.x, edges.index, edges.weight, len(ids), self._n_id(ids, len(matched.x))
        ), names

    def _inputs(self, x: Any, index: Any, weight: Any, size: Any = None, n_id: Any = None) -> Inputs:
        by_node = self.new_mask, self.features, self.trusted, self.node_type
        return Inputs.read(x, *map(on_cpu, (index, weight, *by_node, size, n_id, self.edge_type)))

    def _names(self, ids: Any, sides: list[int] | None) -> Names:
        texts, relations = list(map(text_of, ids)), self.model.relation_names
        names = Names([*texts], None if relations is None else list(map(text_of, relations)), sides)
        if len(set(texts)) < len(texts):
            twice = next(text for i, text in enumerate(texts) if names.find(text, len(texts)) != i)
            raise InputError(
                f"x has two names that both read {shown(twice)}. Rename one: names are matched as text."
            )
        return names

    def _n_id(self, ids: Any, num_old: int) -> np.ndarray | None:
        return None if self.model.names is None else places_in_fit(ids, num_old, self.model.names)


def _learn_relations(names: Names, relation: np.ndarray | None, texts: list[str]) -> np.ndarray | None:
    if relation is None:
        return None
    numbers, new = names.relation_numbers(texts)
    if new:
        names.adding_relations(new)()
    return numbers[relation]
