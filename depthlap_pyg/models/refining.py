"""Refining the rows that a fitted `DepthLap` infers, for `embed`, the transform, the command and `grow`."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..data.edges import Edges
from ..data.embedded_graph import EmbeddedGraph, as_complex, as_real
from ..errors import DepthLapWarning, silenced
from ..inference import grown_table, suitability
from ..inference.result import Prediction
from ..refining import linking
from ..refining.refiner import Posterior, Refiner
from ..refining.rows import Links, Rows
from .depthlap import DepthLap, as_in_fit, predict_on, predictor_of, settings_of


def predict_and_refine(model: DepthLap, graph: EmbeddedGraph, *, only_new: bool = False) -> Prediction:
    """Return what `predict_on` does. If `fit` found users and items that rank each other, refine their rows.

    That takes the whole graph and all its new nodes together, which is why `predict` and streams do without.
    """
    result = predict_on(model, graph, only_new=only_new)
    if not model.choices.get("refine") or not bool(graph.new.any()):
        return result
    x, is_complex = as_real(result.x)
    wanted = slice(None) if only_new else graph.new
    with torch.inference_mode(False), torch.no_grad(), graph.computing():
        refined = _refined(model, graph, Posterior(_widened(x[wanted]), result.variance[wanted]))
    x[wanted] = refined.to(x)
    result.x = as_complex(x) if is_complex else x
    return result


def _refined(model: DepthLap, graph: EmbeddedGraph, posterior: Posterior) -> Tensor:
    """Return the new nodes' rows, [new, columns], after like nodes have taught them."""
    known = known_rows(model, graph)
    sides = linking.sides_of(graph.edges, graph.node_type, graph.num_nodes)
    if sides is None:
        return posterior.rows

    # Refining draws samples by id. Ids follow the order of a file, so the nodes are numbered by their rows.
    x = pad(_widened(graph.x.detach()), (0, 0, 0, graph.num_nodes - len(graph.x)))
    x[graph.new] = posterior.rows
    probe = torch.arange(1, x.size(1) + 1, dtype=x.dtype, device=x.device).sin()
    order = (x @ probe).argsort(stable=True)
    order = order[graph.new[order].argsort(stable=True)]
    place = (graph.new.cumsum(0) - 1)[order[graph.new[order]]]

    def in_order(given: Posterior) -> Posterior:
        return Posterior(given.rows[place], given.variance[place])

    rows = Rows(x[order], graph.new[order], posterior.rows[place])
    edges = replace(graph.edges, index=order.argsort()[graph.edges.index])
    links = ranked_links(edges, sides[:, order], rows, known[order])
    if not links:
        return posterior.rows
    refiner = Refiner(
        rows,
        edges.index,
        known[order],
        in_order(posterior),
        lambda used: in_order(posterior_on(model, graph, used)),
        links,
        is_taught=True,
        stands_back=settings_of(model).stand_back,
    )
    refined, _ = refiner.run(None, settings_of(model).seed)
    return refined[place.argsort()]


def known_rows(model: DepthLap, graph: EmbeddedGraph) -> Tensor:
    """Return the mask, [N], of the nodes whose rows the fitted `model` takes as evidence."""
    predictor = predictor_of(model)
    with silenced(DepthLapWarning):  # The prediction has given them.
        checked = suitability.check_against(predictor, as_in_fit(model, graph))
        return grown_table.read_table(predictor, checked).known


def posterior_on(model: DepthLap, graph: EmbeddedGraph, used: Tensor) -> Posterior:
    """Return the new nodes' posterior on the edges that the mask `used` marks."""
    with silenced(DepthLapWarning):  # What was worth saying was said of the whole graph.
        return as_posterior(predict_on(model, replace(graph, edges=graph.edges.where(used)), only_new=True))


def as_posterior(new: Prediction) -> Posterior:
    """Return the rows of a prediction as real numbers of 32 bits or more, with their variance."""
    x, _ = as_real(new.x)
    return Posterior(_widened(x), new.variance)


def ranked_links(edges: Edges, sides: Tensor, rows: Rows, known: Tensor) -> list[Links]:
    """Return the `edges` between two `sides`, [2, N], scored by inner product, if they have teachers."""
    ids = torch.arange(edges.index.size(1), device=known.device)
    links = linking.between(edges, ids, sides & (known | rows.new_mask), rows.inner_products)
    return [links] if linking.has_teachers(links, known) else []


def _widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))
