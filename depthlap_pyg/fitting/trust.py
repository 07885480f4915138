"""Which old rows were trained, and so count as evidence."""

import numpy as np
import torch
from torch import Tensor

from ..data.graph import Graph
from ..errors import row_name, warn
from ..inference.fitted_rows import UNSEEN, FittedRows, OldRows, project, with_default, zero_rows
from ..utils import checks
from ..utils.pieces import in_pieces, rows_per_piece
from ..utils.sampling import FEWEST, sample
from .settings import Settings

_SAMPLE = 4000
_GAP = 10  # From one row's length or one column's spread to the next. A heavy tail seldom has such a step.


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
            alone, linked = (x[sample(trusted & part, _SAMPLE, rng)] for part in (~connected, connected))
            trust_isolated = not _look_untrained(alone.double(), linked.double())
        trusted = trusted if trust_isolated else trusted & connected
        trusted = trusted.index_fill(0, wild_rows(x, trusted, graph), False)
    known = old & trusted
    if not bool(known.any()):
        raise checks.no_evidence()
    _warn_of_wild_column(x[known.nonzero().view(-1)[:: len(x) // _SAMPLE + 1]].to(dtype))
    nodes = FittedRows(
        probe=probe,
        tolerance=0.01 * signature[known].double().std(correction=0).to(dtype) + 1e-30,
        signature=with_default(torch.where(old, signature, torch.nan), torch.nan),
        trusted=with_default(known, True),
    )
    fit_id = torch.where(known, torch.arange(len(x), device=x.device), UNSEEN)
    return nodes, OldRows(x, known, fit_id), trust_isolated


def wild_rows(x: Tensor, trusted: Tensor, graph: Graph) -> Tensor:
    """The few rows that are far longer than all others, unless their degrees explain it."""
    count, dtype = int(trusted.count_nonzero()), torch.promote_types(x.dtype, torch.float32)
    if count < FEWEST:
        return graph.col[:0]
    step = rows_per_piece(x.size(1))
    lengths = in_pieces(lambda some: torch.linalg.vector_norm(x[some], dim=1, dtype=dtype), len(x), step)
    lengths, ids = lengths.masked_fill(~trusted, 0).topk(count // 100 + 2)
    per_edge = lengths / graph.rowptr.diff()[ids].clamp_min(1).sqrt()
    before_gap = (per_edge.cummin(0).values[:-1] > _GAP * lengths[1:]) & (lengths[1:] > 0)
    wild = ids[:-1][before_gap.flip(0).cumsum(0).flip(0) > 0]
    if len(wild):
        first, cells = row_name(int(wild[0])), x[wild[0]]
        warn(
            f"Old rows that are over {_GAP} times as long as any other do not count as evidence "
            f"({len(wild):,} in all; first: {first}, which holds {float(cells[cells.abs().argmax()]):g}). "
            "Correct them. If they are right, DepthLap.fit takes trusted='all'."
        )
    return wild


def _warn_of_wild_column(rows: Tensor) -> None:
    """All columns share a row's length, so one on a far larger scale would decide how the others stretch."""
    spread, columns = rows.std(0, correction=0).sort(descending=True)
    others = spread[1:]
    if len(rows) >= FEWEST and len(others) > 1 and bool((spread[0] > _GAP * others[0]) & (others[1] > 0)):
        warn(
            f"Column {int(columns[0])} of the old rows varies {float(spread[0] / others[0]):.0f} times as "
            "much as any other, which spoils the others in new rows. If it is an id or a count, drop it. "
            "Otherwise scale it down, and scale the result back."
        )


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
