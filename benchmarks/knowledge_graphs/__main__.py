"""New entities of CoDEx-S in five of PyG's models, beside zeros, two means, descent and retraining."""

from tqdm import tqdm

from ..common import output
from ..common.contest import SIZES
from ..common.tables import markdown, mean_and_spread
from . import runs
from .exam import FACTS, Exam
from .methods import METHODS
from .trainers import MODELS

PAGE = "knowledge_graphs"
Results = dict[str, dict[str, dict[str, runs.Scores]]]  # By model, size and method.


def tables(results: Results) -> dict[str, str]:
    ranks = [
        [
            model,
            name,
            *(
                mean_and_spread(by_size[size][name][facts]) if facts in by_size[size][name] else ""
                for size in SIZES
                for facts in FACTS
            ),
        ]
        for model, by_size in results.items()
        for name in by_size["all edges"]
    ]
    columns = [f"{size.replace('edges', 'facts').capitalize()}: {facts}" for size in SIZES for facts in FACTS]
    found = [by_size["all edges"] for by_size in results.values()]
    times = [
        [name, *(", ".join(runs.cost(one[name])) for one in found)]
        for name in METHODS
        if all(name in one for one in found)
    ]
    return {
        "ranks": markdown(["Model", "Method", *columns], ranks),
        "time": markdown(["Method", *results], times),
    }


def main() -> None:
    arguments, splits, cache = runs.start(__doc__)
    chosen = {name: method for name, method in METHODS.items() if not (method.ours and arguments.rivals_only)}
    exams, results = [Exam(split) for split in splits], {}
    for model in tqdm(MODELS, leave=False, disable=None):
        cases = [runs.Case(model, split, exams[seed], seed, cache) for seed, split in enumerate(splits)]
        results[model] = {size: runs.contest(cases, chosen, most) for size, most in SIZES.items()}
    print("\n\n".join(tables(results).values()))
    if arguments.write:
        output.save(results, output.RESULTS / f"{PAGE}.json")
        output.update_pages(PAGE, tables(results))


if __name__ == "__main__":
    main()
