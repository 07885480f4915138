"""Which old rows were trained, and so count as evidence."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..data.embedded_graph import EmbeddedGraph
from ..data.graph import Graph
from ..errors import warn
from ..inference.fitted_rows import UNSEEN, FittedRows, OldRows, project, with_default, zero_rows
from ..utils import checks
from ..utils.sampling import FEWEST, sample
from .settings import Settings
from .wild import describe_wild_cell, wild_rows

_SAMPLE = 4000


class Survey(NamedTuple):
    """What `survey` found out about a table."""

    nodes: FittedRows  # What the model keeps of each row, to know it again.
    table: OldRows  # The table, with the mask of the rows that are evidence.
    trust_isolated: bool  # Whether rows without an edge are.


def survey(
    inputs: EmbeddedGraph, graph: Graph, stand_ins: Tensor, settings: Settings, rng: np.random.Generator
) -> Survey:
    """Check the old rows of `inputs`, and decide which are evidence. `graph` has the edges among them.

    The rows `stand_ins` were made by `fit` itself, for a side without a table.
    """
    x = inputs.x.detach()
    is_old = ~inputs.new[: len(x)]
    dtype = torch.promote_types(x.dtype, torch.float32)
    probe = torch.from_numpy(rng.standard_normal(x.size(1)) / x.size(1) ** 0.5).to(x.device, dtype)
    signature = project(x, probe)
    checks.finite_old_rows(signature.isfinite() | ~is_old)

    trust_isolated = settings.trust_isolated is not False
    trusted = inputs.trusted
    if trusted is None:
        trusted = is_old if settings.trust_zero_rows else is_old & ~zero_rows(x, signature)
        has_edge = graph.rowptr.diff() > 0
        if settings.trust_isolated is None:
            alone = x[sample(trusted & ~has_edge, _SAMPLE, rng)]
            linked = x[sample(trusted & has_edge, _SAMPLE, rng)]
            trust_isolated = not _look_untrained(alone, linked)
        if not trust_isolated:
            trusted = trusted & has_edge
        if settings.strict:
            given = trusted.index_fill(0, stand_ins, False)
            trusted = (trusted & ~given) | without_wild_rows(x, given, graph, inputs.node_type)
    known = is_old & trusted
    if not bool(known.any()):
        raise checks.no_evidence()

    nodes = FittedRows(
        probe=probe,
        tolerance=0.01 * signature[known].double().std(correction=0).to(dtype) + 1e-30,
        signature=with_default(torch.where(is_old, signature, torch.nan), torch.nan),
        trusted=with_default(known, True),
    )
    nodes.signature[stand_ins] = torch.nan
    fit_id = torch.where(known, torch.arange(len(x), device=x.device), UNSEEN)
    return Survey(nodes, OldRows(x, known, fit_id, node_type=inputs.node_type), trust_isolated)


def without_wild_rows(x: Tensor, trusted: Tensor, graph: Graph, node_type: Tensor | None) -> Tensor:
    """Return the mask `trusted` without the rows of `x` that are far out of scale, and warn of any."""
    wild = wild_rows(x, trusted, graph, node_type)
    if len(wild):
        warn(
            f"Old rows with a number far larger than the other rows have do not count as evidence "
            f"({len(wild):,} in all; first: {describe_wild_cell(x, int(wild[0]))}). Correct them. If they "
            "are right, fit with strict=False."
        )
    return trusted.index_fill(0, wild, False)


def _look_untrained(alone: Tensor, linked: Tensor) -> bool:
    """Whether the rows of nodes without an edge look like an embedder's starting values.

    `alone` holds a sample of those rows, and `linked` one of the others. Training leaves rows in preferred
    directions and at a typical length. Starting values know of neither.
    """
    if len(alone) == 0 or len(linked) < FEWEST:
        return False
    alone = alone.double()
    linked = linked.double()
    are_all_equal = len(alone) > 2 and bool((alone == alone[0]).all())
    if are_all_equal and not bool((linked == alone[0]).all(1).any()):
        return True

    count, width = linked.shape
    alone_directions = normalize(alone, eps=1e-300)
    linked_directions = normalize(linked, eps=1e-300)
    second_moment = linked_directions.T @ linked_directions / count
    # A row's excess is its mean squared cosine to the linked rows, over that of a random direction, less 1.
    mean_square = float(second_moment.square().sum())
    linked_excess = width * (count * mean_square - 1) / (count - 1) - 1  # Without each row's own cosine.
    alone_excess = width * float(((alone_directions @ second_moment) * alone_directions).sum(1).mean()) - 1
    chance = (2 * mean_square) ** 0.5  # The standard deviation of one random row's excess.
    directions_tell = linked_excess > 0.5 and linked_excess > 4 * chance / len(alone) ** 0.5
    if directions_tell:
        return alone_excess < min(linked_excess / 4, 4 * chance)

    length_ratio = float(alone.norm(dim=1).median() / linked.norm(dim=1).median())
    return not 0.4 < length_ratio < 2.5
