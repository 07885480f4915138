"""The posterior from which `grow` starts: a fitted `DepthLap`'s, or a cheap one for many facts."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..data.arcs import places
from ..data.embedded_graph import EmbeddedGraph
from ..data.graph import components
from ..inference.suitability import warn_unreached
from ..models.depthlap import DepthLap, fit_on, predict_on
from ..models.refining import as_posterior, known_rows, posterior_on
from ..refining.refiner import Posterior
from ..refining.roles import Roles
from ..utils import checks
from ..utils.waits import marked

# Old facts times columns squared. Up to here `fit` takes about a second, and its better start is worth that.
_MOST_WORK_OF_A_FIT = 2**28
_WILD = 10  # A row that is so many times as long as the median one is no evidence.


@dataclass(frozen=True)
class Inferred:
    """What the graph says of its new nodes.

    Attributes:
        posterior: Their rows and variances.
        reached: Which of them have a path to a trained row, [new].
        known: Gives the mask of the nodes whose rows are evidence, [nodes].
        posterior_from: Gives the posterior on the edges that a mask marks.
    """

    posterior: Posterior
    reached: Tensor
    known: Callable[[], Tensor]
    posterior_from: Callable[[Tensor], Posterior]


def by_fitting(graph: EmbeddedGraph, fitter: DepthLap) -> Inferred:
    """Fit the `fitter` in place on the old rows, and let it infer the new ones."""
    fit_on(fitter, graph, needs_old_edges=False)  # `grow` has looked, unless it was forced.
    new = predict_on(fitter, graph, only_new=True)
    return Inferred(
        as_posterior(new),
        new.reached,
        partial(known_rows, fitter, graph),
        partial(posterior_on, fitter, graph),
    )


def suits_roles(graph: EmbeddedGraph) -> bool:
    """Whether `by_roles` uses all that a graph of facts says, and saves much time over `by_fitting`."""
    if graph.features is not None or graph.edges.weight is not None:
        return False
    num_old_facts = int((~graph.new[graph.edges.index]).all(0).sum())
    has_old_graph = num_old_facts >= int((~graph.new).sum())
    return has_old_graph and num_old_facts * graph.x.size(1) ** 2 > _MOST_WORK_OF_A_FIT


def by_roles(graph: EmbeddedGraph, seed: int) -> Inferred:
    """Infer the new entities from the roles that they have in their facts."""
    ends = graph.edges.index
    assert graph.edges.relation is not None
    length = torch.linalg.vector_norm(graph.x, dim=1, dtype=torch.promote_types(graph.x.dtype, torch.float32))
    with graph.naming_rows():
        checks.finite_old_rows(length.isfinite() | graph.new[: len(length)])
    length = torch.nn.functional.pad(length, (0, graph.num_nodes - len(length)))
    # An entity without an old fact was never trained.
    among_old = ends[:, (~graph.new[ends]).all(0)]
    known = torch.zeros_like(graph.new).index_fill_(0, among_old.flatten(), True) & (length > 0)
    if not bool(known.any()):
        raise checks.no_evidence()
    known &= length < _WILD * length[known].median()

    # With all known nodes as one extra node, those in its component are reached.
    merged = torch.where(known[ends], graph.num_nodes, ends)[:, ~known[ends].all(0)]
    component = components(merged[0], merged[1], graph.num_nodes + 1)
    reached = component[:-1][graph.new] == component[-1]
    warn_unreached(int((~reached).sum()), len(reached), 0)

    roles = Roles(graph.x, ends, graph.edges.relation, known, np.random.default_rng(seed))
    place = places(marked(graph.new), graph.num_nodes)

    def posterior_from(used: Tensor) -> Posterior:
        return Posterior(*roles.posterior(place, used))

    return Inferred(
        posterior_from(torch.ones_like(ends[0], dtype=torch.bool)), reached, lambda: known, posterior_from
    )
