"""FB15k-237 as it grows in five snapshots: `grow` beside the relation-aware mean, descent and retraining.

One table starts from the fourth snapshot, and so grows by a quarter. The other starts from the first.
"""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch_geometric.nn.kge import KGEModel

from depthlap_pyg.errors import UnreachedWarning, UnseenRelationWarning, silenced

from ..common import datasets, output
from ..common.arrivals import Arrivals
from ..common.cache import Cache, source_digest
from ..common.datasets import PARTS, SNAPSHOTS, GrowingFacts
from ..common.measure import timed
from ..common.tables import header, row
from . import runs, trainers
from .exam import Exam
from .methods import METHODS, Method

MODELS = ("TransE", "DistMult", "RotatE, softmax")
COMPARED = ("Relation-aware mean", "Descent on new rows", "`grow`")
ASKED_FACTS = 4000
LAST = SNAPSHOTS - 1

Scores = dict[str, float]  # MRR on the "new", "old" and "all" facts, and "seconds".


@dataclass(frozen=True)
class History:
    """A growing graph, and the models and results on it, which are cached."""

    data: GrowingFacts
    cache: Cache

    def split(self, base: int, last: int) -> Arrivals:
        """The graph at snapshot `last`, in which the entities that came after snapshot `base` are new."""
        facts, snapshot, part = self.data
        new_mask = torch.arange(self.entities(last)) >= self.entities(base)
        given = facts[:, (snapshot <= last) & (part == PARTS.index("train"))]
        held = facts[:, (snapshot <= last) & (part == PARTS.index("test"))]
        asked = np.random.default_rng(0).permutation(held.size(1))[:ASKED_FACTS]
        return Arrivals("fb_entity", new_mask, given, held[:, asked])

    def entities(self, last: int) -> int:
        return int(self.data.facts[:2, self.data.snapshot <= last].max()) + 1

    def exam(self, base: int, last: int) -> Exam:
        return Exam(self.split(base, last), self.data.facts[:, self.data.snapshot <= last])

    def trained(self, name: str, last: int) -> tuple[KGEModel, float]:
        """A model that was trained from scratch up to a snapshot, and the CPU seconds that it took."""
        facts = self.split(last, last).given
        model = trainers.MODELS[name](self.entities(last), int(self.data.facts[2].max()) + 1)

        def train() -> dict[str, Any]:
            torch.manual_seed(0)
            _, seconds = timed(trainers.train, model, facts)
            return {"values": parameters_to_vector(model.parameters()).detach(), "seconds": seconds}

        stored = self.cache.get(f"models/{name}", [facts], train)
        vector_to_parameters(torch.from_numpy(stored["values"]), model.parameters())
        return model, float(stored["seconds"])

    def before(self, name: str, base: int) -> float:
        """The MRR that the old facts of the last exam have while only the old entities compete."""
        model, _ = self.trained(name, base)
        split = self.split(base, LAST)
        METHODS["Zeros"].run(model, split.given, split.new_mask)
        return self.exam(base, LAST).mrr(model, old_only=True)["old"]

    def retrained(self, name: str, base: int) -> list[Scores]:
        """The scores at each snapshot after `base`, of a model that was trained anew for it."""
        found = []
        for last in range(base + 1, SNAPSHOTS):
            model, seconds = self.trained(name, last)
            found.append(self.exam(base, last).mrr(model) | {"seconds": seconds})
        return found

    def grown(self, name: str, base: int, method: Method) -> list[Scores]:
        """The same for one model that grows, at the setting that ends best on the scored facts."""
        by_setting = [self._grown(name, base, method, setting) for setting in method.settings]
        return max(by_setting, key=lambda found: found[-1]["all"])

    def _grown(self, name: str, base: int, method: Method, setting: dict[str, Any]) -> list[Scores]:
        def compute() -> list[Scores]:
            model = copy.deepcopy(self.trained(name, base)[0])
            runs.warm_up(method.ours)
            torch.manual_seed(0)
            found = []
            for last in range(base + 1, SNAPSHOTS):
                split = self.split(last - 1, last)
                with silenced(UnreachedWarning, UnseenRelationWarning):
                    _, seconds = timed(method.run, model, split.given, split.new_mask, **setting)
                found.append(self.exam(base, last).mrr(model) | {"seconds": seconds})
            return found

        inputs = [self.data.facts, base, setting, method.ours and source_digest()]
        return self.cache.records(f"snapshots/{name}-{method.run.__name__}", inputs, compute)


def print_table(history: History, base: int, models: tuple[str, ...] = MODELS) -> None:
    """Print the MRR of all facts after each later snapshot, and that of new and old facts after the last."""
    sizes = [f"{history.entities(last):,}" for last in range(base + 1, SNAPSHOTS)]
    header("Model", "Method", *(f"All, at {size}" for size in sizes), "New", "Old", "Seconds")
    for name in models:
        row(name, "Before growing", *[""] * len(sizes), "", f"{history.before(name, base):.1f}", "")
        results = {method: history.grown(name, base, METHODS[method]) for method in COMPARED}
        results["Retraining"] = history.retrained(name, base)
        for method, found in results.items():
            figures = [*(one["all"] for one in found), found[-1]["new"], found[-1]["old"]]
            seconds = sum(one["seconds"] for one in found)
            row(name, method, *(f"{figure:.1f}" for figure in [*figures, seconds]))


def main() -> None:
    parser = output.argument_parser(__doc__)
    output.add_write_flag(parser)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    cache = Cache(datasets.cache_dir() / "knowledge_graphs")
    history = History(datasets.fb_entity(arguments.data_dir), cache)
    for table, base in (("quarter", LAST - 1), ("rounds", 0)):
        with output.published("knowledge_graphs", table, arguments.write):
            print_table(history, base)


if __name__ == "__main__":
    main()
