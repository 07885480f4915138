"""How fast files load: word2vec text beside gensim's reader, and each format at two sizes.

    python -m benchmarks.files

Each generated file, which the operating system has cached, is loaded in a process of its own.
"""

import argparse

from benchmarks.common import output, tables

from .formats import FORMATS, WORD2VEC, read_by_gensim
from .loading import Cost, measure

FACTOR = 10
RESULTS = output.RESULTS / "file_loading.json"


def show(only: str, scale: float) -> None:
    """Print a row for each format whose name holds `only`, at `scale` times its usual size."""
    tables.header("Format", "Size", "Seconds", "Peak memory, MB", "Time at 10 times", "Memory at 10 times")
    for kind in FORMATS:
        if only not in kind.name:
            continue
        size = int(kind.size * scale)
        cost = measure(kind, size, kind.read)
        larger = measure(kind, FACTOR * size, kind.read)
        time_growth = f"{larger.seconds / cost.seconds:.1f}"
        memory_growth = f"{larger.peak_bytes / cost.peak_bytes:.1f}"
        tables.row(kind.name, f"{size:,} {kind.unit}", *_as_cells(cost), time_growth, memory_growth)
        if kind is WORD2VEC:
            tables.row("The same, by gensim", "", *_as_cells(measure(kind, size, read_by_gensim)), "", "")


def _as_cells(cost: Cost) -> list[str]:
    return [f"{cost.seconds:.2f}", f"{cost.peak_bytes / 1e6:,.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiplies every file's size")
    parser.add_argument("--only", default="", help="a part of the formats' names")
    output.add_write_flag(parser)
    options = parser.parse_args()
    show(options.only, options.scale)
    if options.write:
        output.save(tables.PRINTED, RESULTS)
        output.update_pages("files", {"speed": tables.as_printed(tables.PRINTED)})


if __name__ == "__main__":
    main()
