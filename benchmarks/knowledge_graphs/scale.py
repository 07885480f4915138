"""Time and memory on a generated graph of a million facts and 1,000 relations, and on a tenth of it."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from depthlap_pyg import DepthLap

from ..common import output
from ..common.measure import extra_peak_bytes, timed
from ..common.tables import duration, markdown

RELATIONS, COLUMNS, GROUPS, FACTS_PER_ENTITY = 1000, 400, 100, 10


def generated(
    facts: int, relations: int = RELATIONS, columns: int = COLUMNS
) -> tuple[Tensor, Tensor, Tensor]:
    """Rows lie around their group's centre, and each relation leads from a group to another of its choosing.

    Relations' sizes follow Zipf's law, and some tails are hubs.
    """
    rng, per_group = np.random.default_rng(0), facts // FACTS_PER_ENTITY // GROUPS
    frequency = 1 / np.arange(1, relations + 1)
    kind = rng.choice(relations, facts, p=frequency / frequency.sum())
    head = rng.integers(per_group * GROUPS, size=facts)
    group = rng.permuted(np.tile(np.arange(GROUPS), (relations, 1)), axis=1)[kind, head % GROUPS]
    tail = group + GROUPS * (per_group * rng.random(facts) ** 2).astype(np.int64)
    x = np.tile(rng.standard_normal((GROUPS, columns), np.float32), (per_group, 1))
    x += 0.5 * rng.standard_normal(x.shape, np.float32)
    return torch.from_numpy(x), torch.from_numpy(np.stack([head, tail])), torch.from_numpy(kind)


def measure(true: Tensor, edges: Tensor, kind: Tensor) -> dict[str, float]:
    """The last tenth of the entities is new."""
    x = true[: len(true) * 9 // 10]
    old, model, found = (edges < len(x)).all(0), DepthLap(seed=0, progress=False), {}
    old_edges, old_kind = edges[:, old], kind[old]

    def fit() -> None:
        found["fit"] = timed(model.fit, x, old_edges, edge_type=old_kind)[1]

    def predict() -> None:
        result, found["predict"] = timed(
            model.predict, x, edges, edge_type=kind, num_nodes=len(true), only_new=True
        )
        found["cosine"] = float(F.cosine_similarity(result.x, true[len(x) :]).mean())

    memory = {f"{step.__name__}_bytes": extra_peak_bytes(step) for step in (fit, predict)}
    return {"facts": len(kind), "entities": len(true)} | found | memory


def table(results: list[dict[str, float]]) -> str:
    rows = [
        [
            *(f"{one[key]:,}" for key in ("facts", "entities")),
            *(f"{duration(one[step])}, {one[f'{step}_bytes'] / 1e6:,.0f} MB" for step in ("fit", "predict")),
            f"{one['cosine']:.2f}",
        ]
        for one in results
    ]
    return markdown(["Facts", "Entities", "`fit`", "`predict`", "Cosine to the true vectors"], rows)


def main() -> None:
    parser = output.argument_parser(__doc__)
    parser.add_argument("--write", action="store_true", help="update benchmarks/results and the page")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    measure(*generated(5000, relations=5, columns=8))  # Loads compiled kernels.
    results = [measure(*generated(facts)) for facts in (100_000, 1_000_000)]
    print(table(results))
    if arguments.write:
        output.save(results, output.RESULTS / "knowledge_graph_scale.json")
        output.update_pages("knowledge_graphs", {"scale": table(results)})


if __name__ == "__main__":
    main()
