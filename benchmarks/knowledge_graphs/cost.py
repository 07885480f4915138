"""Time and memory of `grow` on PyG's RotatE, on copies of CoDEx-S that are woven into one larger graph."""

import torch

from ..common import output
from ..common.arrivals import Arrivals
from ..common.tables import markdown, mean_and_spread
from . import runs
from .exam import FACTS, Exam
from .methods import METHODS, Method, grown

SIZES = ((2, 2), (20, 2), (20, 20))  # How many copies there are, and how many of them have new entities.
CHOSEN = {
    **{name: METHODS[name] for name in ("Zeros", "Plain mean", "Descent on new rows")},
    "`grow`, `refine_steps=0`": Method(grown, ({"refine_steps": 0},), ours=True),
    "`grow`": METHODS["`grow`"],
}
RETRAINING = "Retraining"


def woven(split: Arrivals, copies: int, with_new: int, seed: int) -> Arrivals:
    """Each copy of a fact leads to another copy of its tail. The first copy of the entities keeps its ids."""
    (head, tail, kind), size = split.given, split.num_nodes
    copy = torch.arange(copies)[:, None]
    other = (copy + torch.randint(copies, head.shape, generator=torch.Generator().manual_seed(seed))) % copies
    facts = torch.stack([head + size * copy, tail + size * other, kind.expand(copies, -1)]).flatten(1)
    return Arrivals(split.graph, (split.new_mask & (copy < with_new)).flatten(), facts, split.held)


def table(results: dict[str, dict[str, runs.Scores]]) -> str:
    rows = [
        [graph, name, *(mean_and_spread(found[facts]) for facts in FACTS), *runs.cost(found)]
        for graph, by_method in results.items()
        for name, found in by_method.items()
        if name in METHODS | CHOSEN
    ]
    return markdown(["Graph", "Method", *(f"MRR, {facts}" for facts in FACTS), "Time", "Memory"], rows)


def main() -> None:
    arguments, splits, cache = runs.start(__doc__)
    chosen = {name: method for name, method in CHOSEN.items() if not (method.ours and arguments.rivals_only)}
    exams, results, retrained = [Exam(split) for split in splits], {}, {}
    for copies, with_new in SIZES:
        cases = [
            runs.Case("RotatE", woven(split, copies, with_new, seed), exams[seed], seed, cache)
            for seed, split in enumerate(splits)
        ]
        graph = f"{copies} copies, {runs.NEW_SHARE * with_new / copies:.0%} new".replace("%", " %")
        if copies not in retrained:  # It does not matter to retraining which entities are new.
            retrained[copies] = runs.contest(cases, {RETRAINING: METHODS[RETRAINING]})
        results[graph] = runs.contest(cases, chosen) | retrained[copies]
    print(table(results))
    if arguments.write:
        output.save(results, output.RESULTS / "growth_cost.json")
        output.update_page("growing.md", {"cost": table(results)})


if __name__ == "__main__":
    main()
