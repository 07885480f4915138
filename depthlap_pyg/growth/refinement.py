"""The step of `grow` that fills the resized tables: infer the new rows, and let the model move them."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ..errors import InputError, UnseenRelationWarning, silenced
from ..models.depthlap import DepthLap, settings_of
from ..refining.refiner import Choice, Refiner
from ..refining.rows import Rows
from ..utils.progress import progress_bar
from . import buffers, inferring, layout, objective
from .change import Change
from .inferring import Inferred
from .objective import RowsInTables
from .planning import Planner
from .reading import Job
from .relations import RelationLearner
from .scoring import Functions

_DOUBT_LEFT = 0.25  # Of a new relation's row after its first descent.


class Wishes(NamedTuple):
    """The arguments of `grow` that shape its new rows."""

    fitter: DepthLap  # Not fitted yet.
    is_default_fitter: bool
    steps: int | None
    seed: int
    progress: bool | None


@dataclass(frozen=True)
class Filled:
    """How the tables were filled. `inferred` is None if no node got a row, and `fitter` may not be fitted."""

    fitter: DepthLap
    inferred: Inferred | None = None
    choice: Choice = field(default_factory=Choice)


def fill(change: Change, job: Job, functions: Functions, wishes: Wishes) -> Filled:
    """Give the new nodes and the new relations their final rows, in the resized tables."""
    if not job.shares and job.new_relations is None:
        return Filled(wishes.fitter)
    descends_on_facts = job.ranks_facts and wishes.steps != 0
    # Such rows stand back after the descent, and not before it.
    fitter = wishes.fitter.unfitted(stand_back=False) if descends_on_facts else wishes.fitter
    may_be_rough = descends_on_facts and wishes.is_default_fitter
    inferred = _infer(job, fitter, may_be_rough, wishes.seed) if job.shares else None

    relation_shares = [] if job.new_relations is None else job.new_relations.shares()
    choice = Choice()
    learner = None
    rows = None
    with job.graph.computing(), ExitStack() as guard:
        if functions.run_users_code:
            guard.enter_context(
                objective.guarded(change, job.shares + relation_shares, functions.given, wishes.seed)
            )
        if job.new_relations is not None:
            assert functions.loss is not None
            learner = RelationLearner(job.new_relations, functions.loss, wishes.seed)
            learner.learn(share_of_doubt=1.0)
        if inferred is not None and wishes.steps != 0:
            rows, choice = _refined(job, functions, wishes, fitter, inferred)
        if learner is not None:  # In finer steps, now that the new entities are in place.
            learner.learn(_DOUBT_LEFT)

    # The guard has put the tables back as they were.
    if rows is not None:
        layout.write(job.shares, rows)
    if learner is not None:
        layout.write(relation_shares, learner.rows.new)
    return Filled(fitter, inferred, choice)


def _infer(job: Job, fitter: DepthLap, may_be_rough: bool, seed: int) -> Inferred:
    """Put the posterior's rows for the new nodes in the tables. They `may_be_rough` if a descent follows."""
    if may_be_rough and inferring.suits_roles(job.graph):
        inferred = inferring.by_roles(job.graph, seed)
    else:
        # The model learns a new relation from all of its facts, whatever `fit` has seen of it.
        with silenced(*([UnseenRelationWarning] if job.new_relations else [])):
            inferred = inferring.by_fitting(job.graph, fitter)
    for block in job.blocks_with_new_rows:
        buffers.fill(job, block, inferred.posterior.rows)
    layout.write(job.shares, job.constrained(inferred.posterior.rows))
    return inferred


def _refined(
    job: Job, functions: Functions, wishes: Wishes, fitter: DepthLap, inferred: Inferred
) -> tuple[Tensor | None, Choice]:
    """The new nodes' refined rows, [new, columns], or None if nothing can move them, and what was chosen."""
    graph = job.graph
    start = inferred.posterior.rows
    if functions.run_users_code:
        rows: Rows = RowsInTables(graph.x, graph.new, start, job.shares, job.constrained)
    elif fitter.choices["bipartite"] or graph.node_type is not None:
        rows = Rows(graph.x, graph.new, start, job.constrained)
    else:
        return _unrefined(wishes)
    known = inferred.known()
    plan = Planner(job, functions, fitter, rows, known, np.random.default_rng(wishes.seed)).plan()
    if plan.loss is None and not plan.is_taught:
        return _unrefined(wishes)

    with progress_bar("refine", None, wishes.progress) as bar:
        refiner = Refiner(
            rows,
            graph.edges.index,
            known,
            inferred.posterior,
            inferred.posterior_from,
            plan.links,
            plan.loss,
            is_taught=plan.is_taught,
            stands_back=settings_of(wishes.fitter).stand_back,
            is_bias=job.layout.is_bias(graph),
            movable=job.gets_a_row,
            step_done=bar.update,
        )
        return refiner.run(wishes.steps, wishes.seed)


def _unrefined(wishes: Wishes) -> tuple[None, Choice]:
    if wishes.steps:
        raise InputError(
            "refine_steps needs a loss or a score, since the rows' inner products do not rank this graph's "
            "old edges. Pass one, with the whole graph."
        )
    return None, Choice()
