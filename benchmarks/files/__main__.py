"""How fast word2vec text loads, beside gensim's reader, and how time and memory grow with its size.

    python -m benchmarks.files

Each load runs in a process of its own, on a generated file that the operating system has cached.
"""

import argparse
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from benchmarks.common.measure import status_bytes
from depthlap_pyg.io.read import read_edges, read_vectors
from depthlap_pyg.io.write import write_vectors

DISTINCT_ROWS = 10_000
EDGES_PER_ROW = 5


def write_table(path: Path, rows: int, columns: int) -> None:
    """Every id differs. The vectors repeat, which saves time here and gives the readers nothing."""
    x = np.random.default_rng(0).normal(0, 0.3, (min(rows, DISTINCT_ROWS), columns)).astype(np.float32)
    write_vectors(path, [str(row) for row in range(len(x))], x)
    vectors = [line.partition(b" ")[2] for line in path.read_bytes().splitlines(keepends=True)[1:]]
    with open(path, "wb") as file:
        file.write(b"%d %d\n" % (rows, columns))
        file.writelines(b"n%d %s" % (row, vectors[row % len(vectors)]) for row in range(rows))


def write_edge_list(path: Path, rows: int) -> None:
    with open(path, "wb") as file:
        for part in range(EDGES_PER_ROW):
            targets = np.random.default_rng(part).integers(rows, size=rows).tolist()
            file.writelines(b"n%d n%d\n" % edge for edge in enumerate(targets))


def load(reader: str, path: Path) -> tuple[float, int, float]:
    """Seconds, the rise of the process's peak memory, and a sum that shows what was read."""
    from gensim.models import KeyedVectors

    read = {
        "depthlap": lambda: read_vectors(path).x,
        "gensim": lambda: KeyedVectors.load_word2vec_format(str(path)).vectors,
        "edges": lambda: read_edges(path).index,
    }[reader]
    before, start = status_bytes("VmHWM"), time.perf_counter()
    values = read()
    return time.perf_counter() - start, status_bytes("VmHWM") - before, float(values.sum(dtype=np.float64))


def measure(reader: str, path: Path, label: str) -> tuple[float, int, float]:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        seconds, memory, total = pool.submit(load, reader, path).result()
    print(f"| {label} | {path.stat().st_size / 1e6:,.0f} | {seconds:.1f} | {memory / 1e6:,.0f} |", flush=True)
    return seconds, memory, total


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", type=int, default=300_000)
    parser.add_argument("--columns", type=int, default=128)
    parser.add_argument(
        "--factor", type=int, default=10, help="how much larger the second file is (4.5 GB at 10)"
    )
    options = parser.parse_args()

    print("| File and reader | File, MB | Seconds | Peak memory added, MB |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        table, edges = Path(folder, "table.emb"), Path(folder, "graph.edgelist")
        ours = []
        for rows in (options.rows, options.rows * options.factor):
            write_table(table, rows, options.columns)
            if not ours:
                theirs = measure("gensim", table, f"{rows:,} x {options.columns}, gensim")
            ours.append(measure("depthlap", table, f"{rows:,} x {options.columns}, depthlap"))
            write_edge_list(edges, rows)
            measure("edges", edges, f"{rows * EDGES_PER_ROW:,} edges between named nodes, depthlap")
    small, large = ours
    if small[2] != theirs[2]:
        raise SystemExit("The two readers disagree on the table.")
    print(f"\n{theirs[0] / small[0]:.1f} times as fast as gensim.")
    print(
        f"At {options.factor} times the size: {large[0] / small[0]:.1f} times the time, "
        f"{large[1] / max(small[1], 1):.1f} times the memory."
    )


if __name__ == "__main__":
    main()
