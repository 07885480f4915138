"""Accuracy and time on Cora and CiteSeer, beside averaging, iN2V, GraphSAGE and retraining.

Results are cached, so only the first run takes long. A change to the package recomputes DepthLap's alone.
"""

import sys
from pathlib import Path

if not __package__:  # Run as a file: make the checkout importable, in place of this folder.
    sys.path[0] = str(Path(__file__).resolve().parents[2])

from tqdm import tqdm

from benchmarks.accuracy import scores
from benchmarks.accuracy.cases import GRAPHS, PERCENTS, SEEDS, draw_case
from benchmarks.accuracy.methods import METHODS
from benchmarks.accuracy.tables import Results, tables
from benchmarks.common import output

RESULTS, PAGE = output.RESULTS / "citation.json", "accuracy.md"
SPLITS = {f"{graph} {percent} %": (graph, percent) for graph in GRAPHS for percent in PERCENTS}
HEADINGS = {
    "frozen": "Accuracy on new nodes, classifier frozen on the old rows",
    "refitted": "Accuracy on new nodes, classifier refitted afterwards",
    "lead": "Points ahead of the best other method",
    "time": "Time for all new nodes",
}


def add_accuracy(results: Results, data_dir: str | None, seeds: int) -> None:
    for title, split in SPLITS.items():
        cases = []
        for seed in tqdm(range(seeds), title, leave=False, disable=None):
            cases.append(draw_case(*split, seed, data_dir))
            for name in METHODS:  # Case by case, so that methods can share a fitted model.
                scores.outcomes(name, cases[-1])
        for name in METHODS:
            results.setdefault(title, {}).setdefault(name, {}).update(scores.accuracy(name, cases))


def add_times(results: Results, data_dir: str | None) -> None:
    for title, split in SPLITS.items():
        case = draw_case(*split, 0, data_dir)
        for name, result in tqdm(results[title].items(), f"{title}, timing", leave=False, disable=None):
            setting = result[METHODS[name].protocols[0]]["settings"][0]
            result["seconds"] = scores.seconds(name, case, setting)


def main() -> None:
    parser = output.argument_parser(__doc__)
    parser.add_argument("--seeds", type=int, default=SEEDS, choices=range(1, 101), metavar="N")
    parser.add_argument("--only", choices=["accuracy", "times"], help="take the rest from benchmarks/results")
    parser.add_argument("--write", action="store_true", help="update benchmarks/results and docs/accuracy.md")
    arguments = parser.parse_args()
    results = output.load(RESULTS) if arguments.only else {}
    if arguments.only != "times":
        add_accuracy(results, arguments.data_dir, arguments.seeds)
    if arguments.only != "accuracy":
        add_times(results, arguments.data_dir)
    texts = tables(results)
    print("\n\n".join(f"{HEADINGS[key]}\n\n{text}" for key, text in texts.items()))
    if arguments.write:
        output.save(results, RESULTS)
        output.update_page(PAGE, texts)


if __name__ == "__main__":
    main()
