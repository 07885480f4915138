"""The command line: arguments and printing. Heavy imports wait until a command runs."""

import codecs
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from .. import __version__
from ..errors import DepthLapError, DepthLapWarning

_INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)
_OUTPUT = click.Path(path_type=Path)


def _say(line: str) -> None:
    click.echo(line, err=True)


@contextmanager
def _reporting() -> Iterator[None]:
    """Print warnings as plain lines, and end on one message without a traceback."""
    start = time.perf_counter()
    in_main = threading.current_thread() is threading.main_thread()
    stops = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if in_main and hasattr(signal, name)]
    # Leaving by an exception removes scratch files. A signal that nohup has set aside stays so.
    handlers = {
        stop: signal.signal(stop, lambda number, _: sys.exit(128 + number))
        for stop in stops
        if signal.getsignal(stop) is not signal.SIG_IGN
    }
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", DepthLapWarning)
            warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
            yield
    except (DepthLapError, MemoryError) as error:
        _say(f"Error: {error}" if isinstance(error, DepthLapError) else "Error: there is not enough memory.")
        sys.exit(2)
    except KeyboardInterrupt:
        _say("Interrupted.")
        sys.exit(128 + signal.SIGINT)
    finally:
        for stop, handler in handlers.items():
            signal.signal(stop, handler)
    _say(f"done in {time.perf_counter() - start:.1f} s")


def _two_columns(context: click.Context, parameter: click.Parameter, value: str | None) -> tuple | None:
    columns = None if value is None else tuple(part.strip() for part in value.split(","))
    if columns is not None and (len(columns) != 2 or not all(columns)):
        raise click.BadParameter("give two columns with a comma between them, such as 2,3 or from,to.")
    return columns


def _text_encoding(context: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
    try:
        if value is not None:
            "a".encode(value)
            codecs.getincrementaldecoder(value)
    except (LookupError, ValueError):
        raise click.BadParameter(
            f"{value!r} is not a text encoding. Try one such as cp1251 or shift_jis."
        ) from None
    return value


def _options(*options: Callable) -> Callable:
    def apply(command: Callable) -> Callable:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


_inputs = _options(
    click.option("--vectors", type=_INPUT, required=True, help="The embedding that you have."),
    click.option("--edges", type=_INPUT, required=True, help="The graph."),
    click.option("--features", type=_INPUT, help="A table of node features, in any format of --vectors."),
)
_seed = click.option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    default=0,
    show_default=True,
    metavar="N",
    help="Fixes every random choice.",
)
_computing = _options(
    click.option("--device", default="cpu", show_default=True, metavar="NAME", help="A torch device."), _seed
)
_reading = _options(
    click.option(
        "--id-column",
        metavar="COLUMN|none",
        help="Where --vectors has its ids. A COLUMN is a name, or a position from 1.",
    ),
    click.option("--feature-id-column", metavar="COLUMN|none", help="Where --features has its ids."),
    click.option(
        "--first-id",
        type=click.IntRange(0, 1),
        metavar="0|1",
        help="The id of the first row of a table without ids.",
    ),
    click.option(
        "--repeated-ids",
        type=click.Choice(["first", "last"]),
        help="The row to keep of an id that has several.",
    ),
    click.option(
        "--vector-header/--no-vector-header", default=None, help="Whether --vectors begins with a header."
    ),
    click.option(
        "--edge-header/--no-edge-header", default=None, help="Whether the edges begin with a header."
    ),
    click.option(
        "--edge-layout",
        type=click.Choice(["list", "adjacency"]),
        help="A row is one edge, or a node and its neighbours.",
    ),
    click.option(
        "--endpoints", metavar="COLUMN,COLUMN", callback=_two_columns, help="Where an edge has its two ends."
    ),
    click.option("--weights", metavar="COLUMN|none", help="Where an edge has its weight."),
    click.option(
        "--negative-weights",
        type=click.Choice(["drop", "abs"]),
        help="Drop such edges, or take the absolute value.",
    ),
    click.option(
        "--encoding",
        metavar="NAME",
        callback=_text_encoding,
        help="Of text that is not Unicode.  [default: cp1252]",
    ),
)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="depthlap")
def main() -> None:
    """Vectors for a graph's new nodes, in the space of its old embedding.

    \b
    Examples:
      depthlap embed --vectors old.emb --edges grown.edgelist --out all.emb
      depthlap evaluate --vectors old.emb --edges old.edgelist
      depthlap demo

    The exit status is 0 on success and 2 on bad input.
    """


@main.command()
@_inputs
@click.option("--out", type=_OUTPUT, required=True, help="The table to write. Its extension sets the format.")
@click.option(
    "--old-edges",
    type=_INPUT,
    help="The graph that was embedded, to fit on. --edges may then hold only the arrivals.",
)
@click.option("--model", type=_INPUT, help="A model from `depthlap fit`. Without it, one is fitted first.")
@click.option("--only-new", is_flag=True, help="Write the new nodes alone.")
@click.option(
    "--report",
    type=_OUTPUT,
    help="Write each new node's variance, reached and uncertain (.csv, .tsv or .parquet).",
)
@_computing
@_reading
def embed(**arguments: Any) -> None:
    """Give a vector to each node that has edges and none.

    The output has every old row unchanged, and then the new ones. The options from --id-column on
    are needed only where the summary shows that a file was not read as you meant.

    \b
    Examples:
      depthlap embed --vectors old.emb --edges grown.edgelist --out all.emb
      depthlap embed --vectors old.csv --edges grown.csv.gz --features words.npz --out all.parquet
      depthlap embed --vectors old.emb --old-edges old.tsv --edges arrivals.tsv \\
          --only-new --out new.emb --report new.csv

    \b
    Vectors: word2vec text or binary, Cleora, CSV, TSV, .npy, .npz, safetensors, Parquet.
    Edges:   delimited text, adjacency lists, Matrix Market, GML, GraphML, Parquet, .npz.
    Output:  .emb (word2vec text), .bin, .csv, .tsv, .npy, .npz, .safetensors, .parquet.
    """
    with _reporting():
        from . import commands

        commands.embed(_say, **arguments)


@main.command()
@_inputs
@click.option("--out", type=_OUTPUT, required=True, help="The model to write, a safetensors file.")
@_computing
@_reading
def fit(**arguments: Any) -> None:
    """Fit a model once, for many runs of `embed --model`.

    Give it the graph that was embedded. The model remembers the ids, so later tables may list them in
    any order, and may have grown.

    \b
    Example:
      depthlap fit --vectors old.emb --edges old.edgelist --out model.safetensors
      depthlap embed --vectors old.emb --edges grown.edgelist --model model.safetensors --out all.emb
    """
    with _reporting():
        from . import commands

        commands.fit(_say, **arguments)


@main.command()
@_inputs
@click.option("--labels", type=_INPUT, help="Rows of an id and its class, to score a classifier too.")
@click.option("--json", "json_path", type=_OUTPUT, help="Also write the results as JSON.")
@click.option("--figure", type=_OUTPUT, help="Also draw them (.png, .svg or .pdf).")
@_computing
@_reading
def evaluate(**arguments: Any) -> None:
    """Find out how well this works on your data.

    Hides some nodes that have vectors, infers them again, and prints a table that compares DepthLap with
    simple averaging.

    \b
    Example:
      depthlap evaluate --vectors old.emb --edges old.edgelist --json scores.json --figure scores.png
    """
    with _reporting():
        from . import commands

        click.echo(commands.evaluate(_say, **arguments))


@main.command()
@_seed
def demo(seed: int) -> None:
    """Grow a generated graph, and compare with retraining.

    \b
    Example:
      depthlap demo
    """
    with _reporting():
        from .demo import run_demo

        for line in run_demo(seed):
            click.echo(line)
