"""Which old rows were trained, and so count as evidence."""

import numpy as np
import torch
from torch import Tensor

from ..data.graph import Graph
from ..inference.fitted_rows import UNSEEN, FittedRows, OldRows, project, with_default, zero_rows
from ..utils import checks
from ..utils.sampling import sample
from .settings import Settings


def survey(
    x: Tensor, graph: Graph, old: Tensor, trusted: Tensor | None, settings: Settings, rng: np.random.Generator
) -> tuple[FittedRows, OldRows, bool]:
    """Check the table and decide which rows are evidence. Also returns whether rows without edges are."""
    dtype = torch.promote_types(x.dtype, torch.float32)
    probe = torch.from_numpy(rng.standard_normal(x.size(1)) / x.size(1) ** 0.5).to(x.device, dtype)
    signature = project(x, probe)
    checks.finite_old_rows(signature.isfinite() | ~old)
    trust_isolated = settings.trust_isolated is not False
    if trusted is None:
        trusted = old if settings.trust_zero_rows else old & ~zero_rows(x, signature)
        connected = graph.rowptr.diff() > 0
        if settings.trust_isolated is None:
            alone, linked = (x[sample(trusted & part, 4000, rng)] for part in (~connected, connected))
            trust_isolated = not _look_untrained(alone.double(), linked.double())
        trusted = trusted if trust_isolated else trusted & connected
    known = old & trusted
    if not bool(known.any()):
        raise checks.no_evidence()
    nodes = FittedRows(
        probe=probe,
        tolerance=0.01 * signature[known].double().std(correction=0).to(dtype) + 1e-30,
        signature=with_default(torch.where(old, signature, torch.nan), torch.nan),
        trusted=with_default(known, True),
    )
    fit_id = torch.where(known, torch.arange(len(x), device=x.device), UNSEEN)
    return nodes, OldRows(x, known, fit_id), trust_isolated


def _look_untrained(alone: Tensor, linked: Tensor) -> bool:
    """Whether rows without an edge look like an embedder's starting values beside the connected rows.

    Training leaves rows in preferred directions and at a typical length. Starting values know of neither.
    """
    if len(alone) == 0 or len(linked) < 8:
        return False
    if len(alone) > 2 and bool((alone == alone[0]).all()) and not bool((linked == alone[0]).all(1).any()):
        return True
    length_ratio = float(alone.norm(dim=1).median() / linked.norm(dim=1).median())
    alone, linked = (torch.nn.functional.normalize(rows, eps=1e-300) for rows in (alone, linked))
    n, d = linked.shape
    moment = linked.T @ linked / n
    power = float(moment.square().sum())
    # Mean squared cosines to the connected rows, less the 1 / d of a random direction, in units of it.
    linked_excess = d * (n * power - 1) / (n - 1) - 1
    alone_excess = d * float(((alone @ moment) * alone).sum(1).mean()) - 1
    chance = (2 * power) ** 0.5  # The spread of that figure for one random row.
    if linked_excess > 0.5 and linked_excess > 4 * chance / len(alone) ** 0.5:
        return alone_excess < min(linked_excess / 4, 4 * chance)
    return not 0.4 < length_ratio < 2.5
