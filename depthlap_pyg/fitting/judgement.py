"""Judging a fit: whether the graph says anything about the table, and whether scale has spoiled it."""

from dataclasses import replace
from typing import NamedTuple

from torch import Tensor

from ..errors import BlindFitWarning, warn
from ..inference.fitted_rows import OldRows
from ..inference.predictor import Predictor
from ..utils.sampling import FEWEST
from .examples import Examples
from .holdout import Holdout
from .likeness import Likeness, likeness_by_type, shows_any_likeness
from .losses import RowLoss, tells_apart
from .wild import refuse_scattered_cells, wild_column_error

_LEAST_SCORE = 0.15  # A fit that scores less has learned next to nothing.
_CLEAR_LIKENESS = 0.1  # Either side of a recommender has more.


class Judgement(NamedTuple):
    is_blind: bool  # Whether the graph surely says nothing about the rows, or about one side's.
    likeness: float | None  # The least of the types' `Likeness`, if each is beyond chance.


def judge(
    predictor: Predictor,
    table: OldRows,
    holdout: Holdout,
    beats_guessing: bool,
    stand_ins: Tensor,
    strict: bool,
) -> Judgement:
    """Confirm or clear what the held-out nodes showed, with the whole graph. Warn if the fit is blind.

    Args:
        predictor: What was fitted on `table` without the held-out nodes.
        beats_guessing: Whether the nodes of `holdout` came back better than by chance.
        stand_ins: The rows that `fit` made itself, for a side without a table.
        strict: Whether to refuse a table whose wild cells or columns have spoiled the fit.
    """
    by_type = likeness_by_type(holdout.graph, table, holdout.column_scale)
    real = [found.mean for found in by_type.values() if found.is_real]
    if strict and not beats_guessing:
        refuse_scattered_cells(table, holdout.column_scale)
    if strict and real:
        _refuse_if_a_column_spoiled(predictor, table, holdout)

    if predictor.ratings is not None:  # Ratings tell a row without any likeness.
        is_blind = False
    elif len(stand_ins) and table.node_type is not None:
        # They were made from the other side's rows, so held-out nodes would come back whatever the graph.
        found = by_type.get(1 - int(table.node_type[stand_ins[0]]))
        is_blind = found is not None and _is_absent(found)
    elif not real:
        is_blind = bool(by_type) and not beats_guessing and not shows_any_likeness(holdout.graph, table)
    else:
        is_blind = _is_blind_on_one_side(by_type, predictor, table, holdout)
    if is_blind or not beats_guessing:
        rows = "one side's rows" if beats_guessing else "the rows"
        warn(
            f"On held-out old nodes, no candidate beats a blind guess: the graph says nothing about {rows}. "
            "Check that row i belongs to node i, and run evaluate before you use the new rows.",
            BlindFitWarning,
        )
    return Judgement(is_blind, min(real) if real and len(real) == len(by_type) else None)


def _is_absent(likeness: Likeness) -> bool:
    """Whether `likeness` is within chance, on enough pairs that a clear one would have shown."""
    return not likeness.is_real and likeness.at_most < _CLEAR_LIKENESS


def _is_blind_on_one_side(
    by_type: dict[int, Likeness], predictor: Predictor, table: OldRows, holdout: Holdout
) -> bool:
    """Whether the graph says much about one of two node types, and nothing about the other.

    That is what comes of numbering only the users, or only the items, otherwise than their table does.
    """
    if predictor.recipe.num_types != 2 or len(by_type) != 2 or not predictor.messages.averages:
        return False
    weaker, stronger = sorted(by_type, key=lambda node_type: by_type[node_type].mean)
    if not _is_absent(by_type[weaker]) or by_type[stronger].mean < _CLEAR_LIKENESS:
        return False
    assert table.node_type is not None
    has_edge = holdout.graph.rowptr.diff() > 0
    ids = holdout.ids[has_edge[holdout.ids] & (table.node_type[holdout.ids] == weaker)]
    if len(ids) < FEWEST:
        return False
    examples = Examples.of(predictor, table, holdout.graph, ids)
    rows, _ = predictor.infer(examples.evidence)
    return not tells_apart(holdout.balanced(rows), holdout.balanced(examples.rows))


def _refuse_if_a_column_spoiled(predictor: Predictor, table: OldRows, holdout: Holdout) -> None:
    """Refuse a table with a column far out of scale, if its maps have learned nothing of the other columns.

    Plain averaging keeps the columns apart, so it is never spoiled.
    """
    if holdout.column_scale is None or predictor.maps is None or not holdout.decides:
        return
    if predictor.nodes.side is not None:
        table = replace(table, side=predictor.nodes.side[:-1])  # The last is for nodes that fit never saw.
    loss = RowLoss(holdout, table, predictor)
    if float(loss(predictor).mean()) > 1 - _LEAST_SCORE:
        raise wild_column_error(holdout.column_scale)
