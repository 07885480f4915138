"""The averages that `evaluate` measures against, for whole tables."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from depthlap_pyg.data.edges import Edges
from depthlap_pyg.data.graph import Graph
from depthlap_pyg.errors import InputError
from depthlap_pyg.evaluation.baselines import Averages
from depthlap_pyg.utils import checks


def neighbour_mean(x: Tensor, edge_index: Any, edge_weight: Tensor | None, known: Tensor) -> Tensor:
    """`x` with each row that `known` leaves out replaced by the weighted mean of its known neighbours.

    The input of those rows is ignored, even NaN. One with no known neighbour gets the mean known row.
    """
    return _fill(x, edge_index, edge_weight, known, Averages.mean)


def harmonic(x: Tensor, edge_index: Any, edge_weight: Tensor | None, known: Tensor) -> Tensor:
    """`x` with each row that `known` leaves out equal to the weighted mean of all its neighbours.

    This is the harmonic function of Zhu, Ghahramani and Lafferty (2003), the limit of label propagation. The
    input of those rows is ignored, even NaN. One with no path to a known row gets the mean known row.
    """
    return _fill(x, edge_index, edge_weight, known, Averages.harmonic)


def _fill(x: Any, edge_index: Any, edge_weight: Any, known: Any, method: Callable[..., np.ndarray]) -> Tensor:
    x = checks.table("x", x).detach()
    known = checks.mask("known", known, x.device, [len(x)]).cpu()
    if not bool(known.any()):
        raise InputError("known marks no row of x. Mark the rows that have a vector with True.")
    graph = Graph.of(Edges.read(edge_index, edge_weight), len(x))
    out = x.to("cpu", torch.promote_types(x.dtype, torch.float32), copy=True)
    unknown = (~known).nonzero().view(-1)
    center = out.index_fill_(0, unknown, 0).sum(0) / known.sum()
    if not bool(center.isfinite().all()):
        checks.finite_rows("x", out.isfinite().all(1), "Mend those rows, or leave them out of known.")
    averages = Averages(out.numpy(), graph.to_scipy(), known.numpy(), center.numpy())
    out[unknown] = torch.from_numpy(method(averages))
    return out.to(x)
