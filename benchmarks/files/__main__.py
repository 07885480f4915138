"""How fast files load: word2vec text beside gensim's reader, and each format at two sizes.

    python -m benchmarks.files

Each generated file, which the operating system has cached, is loaded in a process of its own.
"""

import argparse

from benchmarks.common import output, tables

from .formats import FORMATS, read_by_gensim
from .loading import measure

FACTOR = 10


def show(only: str, scale: float) -> None:
    tables.header("Format", "Size", "Seconds", "Peak memory, MB", "Time at 10 times", "Memory at 10 times")
    for kind in (kind for kind in FORMATS if only in kind.name):
        size = int(kind.size * scale)
        (seconds, memory), larger = (measure(kind, count, kind.read) for count in (size, FACTOR * size))
        growth = f"{larger[0] / seconds:.1f}", f"{larger[1] / memory:.1f}"
        tables.row(kind.name, f"{size:,} {kind.unit}", f"{seconds:.2f}", f"{memory / 1e6:,.0f}", *growth)
        if kind is FORMATS[0]:
            seconds, memory = measure(kind, size, read_by_gensim)
            tables.row("The same, by gensim", "", f"{seconds:.2f}", f"{memory / 1e6:,.0f}", "", "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiplies every file's size")
    parser.add_argument("--only", default="", help="a part of the formats' names")
    output.add_write_flag(parser)
    options = parser.parse_args()
    with output.published("files", "speed", options.write):
        show(options.only, options.scale)


if __name__ == "__main__":
    main()
