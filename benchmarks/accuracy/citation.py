"""Accuracy and time on Cora and CiteSeer, beside averaging, iN2V, GraphSAGE and retraining.

Results are cached, so only the first run takes long. A change to the package recomputes DepthLap's alone.
With --training it trains the smoother beside APPNP instead, which needs no gensim.
"""

import sys
from itertools import product
from pathlib import Path

if not __package__:  # Run as a file: make the checkout importable, in place of this folder.
    sys.path[0] = str(Path(__file__).resolve().parents[2])

import torch
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from benchmarks.accuracy import scores, training
from benchmarks.accuracy.cases import GRAPHS, PERCENTS, SEEDS, draw_case
from benchmarks.accuracy.methods import METHODS, run_ours_on
from benchmarks.accuracy.tables import Results, tables
from benchmarks.common import hardware, output
from depthlap_pyg import InputError

RESULTS = output.RESULTS / "citation.json"
SPLITS = {f"{graph} {percent} %": (graph, percent) for graph in GRAPHS for percent in PERCENTS}
HEADINGS = {
    "frozen": "Accuracy on new nodes, classifier frozen on the old rows",
    "refitted": "Accuracy on new nodes, classifier refitted afterwards",
    "links": "Link AUC of new nodes, predictor frozen on the old rows",
    "cosine": "Link AUC of new nodes, by cosine",
    "lead": "Points ahead of the best other method",
    "time": "Time for all new nodes",
}


def measure_case(graph: str, percent: int, seed: int, data_dir: str | None, device: torch.device) -> None:
    """Fill the cache. One thread a process keeps results, and retraining's CPU seconds, repeatable."""
    torch.set_num_threads(1)
    run_ours_on(device)
    with threadpool_limits(1):
        case = draw_case(graph, percent, seed, data_dir)
        for name in METHODS:
            scores.outcomes(name, case)


def add_accuracy(results: Results, data_dir: str | None, seeds: int, jobs: int, device: torch.device) -> None:
    cases = {
        title: [draw_case(*split, seed, data_dir) for seed in range(seeds)] for title, split in SPLITS.items()
    }
    tasks = [
        delayed(measure_case)(graph, percent, seed, data_dir, device)
        for seed in range(seeds)
        for percent in PERCENTS
        for graph in GRAPHS
    ]
    finished = Parallel(jobs, return_as="generator_unordered")(tasks)
    list(tqdm(finished, "Embedding and scoring", total=len(tasks), unit="split"))
    for title, name in product(SPLITS, METHODS):
        results.setdefault(title, {}).setdefault(name, {}).update(scores.accuracy(name, cases[title]))


def add_times(results: Results, data_dir: str | None) -> None:
    for title, split in SPLITS.items():
        case = draw_case(*split, 0, data_dir)
        for name, result in tqdm(results[title].items(), f"{title}, timing", leave=False, disable=None):
            setting = result[METHODS[name].protocols[0]]["settings"][0]
            result["seconds"] = scores.seconds(name, case, setting)


def main() -> None:
    parser = output.argument_parser(__doc__)
    parser.add_argument("--seeds", type=int, default=SEEDS, choices=range(1, 101), metavar="N")
    parser.add_argument("--quick", action="store_true", help="one seed, and no timings")
    parser.add_argument("--jobs", type=int, default=-1, help="processes (default: one for each core)")
    parser.add_argument("--only", choices=["accuracy", "times"], help="take the rest from benchmarks/results")
    output.add_write_flag(parser)
    parser.add_argument("--training", action="store_true", help="only train the smoother beside APPNP")
    hardware.add_device_flag(parser)
    arguments = parser.parse_args()
    seeds = 1 if arguments.quick else arguments.seeds
    device = arguments.device
    if arguments.quick and (arguments.write or arguments.only):
        parser.error("--quick keeps nothing, so drop --write and --only.")
    if arguments.training:
        with output.published(
            "speed", f"training_{device.type}", arguments.write, ("torch", "torch_geometric")
        ):
            training.print_table(arguments.data_dir, device, seeds)
        return
    if arguments.write and device.type != "cpu":
        parser.error("The page compares all methods on a CPU, so drop --write or --device.")
    print(f"DepthLap runs on the {hardware.device_name(device)}, and the other methods on the CPU.")
    run_ours_on(device)
    results = output.load(RESULTS) if arguments.only else {}
    if arguments.only != "times":
        add_accuracy(results, arguments.data_dir, seeds, arguments.jobs, device)
    if arguments.only != "accuracy" and not arguments.quick:
        torch.set_num_threads(1)
        with threadpool_limits(1):
            add_times(results, arguments.data_dir)
    texts = tables(results)
    print("\n\n".join(f"{HEADINGS[key]}\n\n{text}" for key, text in texts.items()))
    if arguments.write:
        output.save(results, RESULTS)
        output.update_pages("accuracy", texts)


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(str(error))
