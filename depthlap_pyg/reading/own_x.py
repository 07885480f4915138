"""The attribute `x` of a data object, where the table came apart: features, ids, or the table again."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data.edges import is_matrix
from ..data.embedded_graph import EmbeddedGraph, as_real
from ..data.features import Features
from ..errors import reworded
from ..utils import checks
from ..utils.waits import marked

_COMPARED_ROWS = 1000


def features_in_x(x: Any, graph: EmbeddedGraph) -> Features | None:
    """Return the features that `x` has for the nodes of `graph`, or None if it holds something else.

    A node has none if its row is all NaN, or lies past the end of `x`.
    """
    is_table_like = isinstance(x, Tensor | np.ndarray) or is_matrix(x)
    if not is_table_like or x.ndim != 2 or 0 in x.shape:
        return None
    device = graph.x.device
    old_ids = marked(~graph.new)
    if x.shape[0] == len(old_ids) < graph.num_nodes:  # Whatever it holds, it is of no new node.
        return None
    with reworded({}, "In the graph's own 'x', which is read as features unless you delete it: "):
        x = checks.moved(as_real(x)[0], device)
        if not is_matrix(x):
            x = checks.tensor("features", x).detach()
            if _is_identity(x) or _is_the_table(x, graph.x, old_ids[old_ids < len(x)]):
                return None
            is_missing = x.isnan().all(1, keepdim=True)
            if bool(is_missing.any()):
                x = x.masked_fill(is_missing, 0)
        features = Features.read(x, device)
        if features.num_rows < graph.num_nodes:
            rest = Features.none(graph.num_nodes - features.num_rows, device)
            features = Features.block_diagonal([features, rest], device)
        checks.one_per_node("features", features.num_rows, [graph.num_nodes])
    return features


def _is_identity(x: Tensor) -> bool:
    """Whether `x` has a column for each node, as PyG's data sets have where there are no features."""
    return len(x) == x.size(1) == int(x.count_nonzero()) and bool((x.diagonal() == 1).all())


def _is_the_table(x: Tensor, table: Tensor, ids: Tensor) -> bool:
    """Whether the rows `ids` of `x` are those of `table`, which may go on with columns of biases."""
    ids = ids[:: len(ids) // _COMPARED_ROWS + 1]
    if not len(ids) or x.size(1) > table.size(1):
        return False
    return torch.allclose(x[ids].double(), table[ids, : x.size(1)].double(), rtol=0.01)
