"""The arguments of `depthlap stream`."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import click

from . import flags
from .flags import FILE, INPUT, OUTPUT
from .reporting import run

_folder = click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
_names = click.argument("names", nargs=-1, metavar="[NODE]...")
_nodes = click.option("--nodes", type=FILE, help="A text file of more nodes, one on each line.")
_side = click.option(
    "--side", type=click.Choice(["source", "target"]), help="For two sides, that of the nodes."
)
_target_out = click.option("--target-out", type=OUTPUT, help="As --out, for the second of two sides.")
_features = flags.per_side("--features", type=INPUT, help="The nodes' features, if the stream has any.")
_batch_id = click.option("--batch-id", metavar="TEXT", help="A repeat with the same id changes nothing.")

_run = partial(run, "stream_commands")


@click.group()
def stream() -> None:
    """Keep a table in a folder, where nodes come and go.

    \b
    Examples:
      depthlap stream create live --vectors old.emb --edges old.edgelist
      depthlap stream add live --edges arrivals.edgelist --batch-id monday --out new.emb
      depthlap stream remove live ann bo
      depthlap stream refresh live --out changed.emb
      depthlap stream compact live
      depthlap stream export live --out all.emb --edges-out all.csv
      depthlap stream replace live --vectors all.emb
      depthlap stream info live --json
    """


@stream.command()
@click.argument("folder", type=OUTPUT)
@flags.inputs
@flags.sides
@flags.model
@flags.settings
@flags.computing
@flags.reading
def create(**arguments: Any) -> None:
    """Start a stream in a new FOLDER.

    It takes the files of `depthlap embed`. A node that has edges and no vector gets the one that `embed`
    would give it.
    """
    _run("create", arguments)


@stream.command()
@_folder
@click.option("--edges", type=INPUT, required=True, help="The edges that have arrived, and no earlier ones.")
@_features
@click.option("--node-types", type=FILE, help="Rows of a new node and its type's number, if it has types.")
@_batch_id
@click.option("--force", is_flag=True, help="Accept edges that look respelled, renumbered or repeated.")
@click.option("--out", type=OUTPUT, help="Write the new nodes' vectors.")
@_target_out
@flags.reading
def add(**arguments: Any) -> None:
    """Add edges, and embed the nodes that are new.

    An edge that the stream has already gains the weight that arrives. A file without edges is an empty batch.

    The file is read by the columns that `create` settled on: by their names under a header, and otherwise by
    their places. A stream that was made in Python expects two ends and any weight, or head, relation and
    tail. A flag overrules either.
    """
    _run("add", arguments)


@stream.command()
@_folder
@_names
@_nodes
@_side
@click.option("--edges", type=INPUT, help="Edges to remove, in place of nodes.")
@click.option("--missing-ok", is_flag=True, help="Pass over those that are not there.")
@_batch_id
@flags.reading
def remove(**arguments: Any) -> None:
    """Remove nodes with their edges, or edges alone.

    If one of them is not there, nothing is removed. `compact` then erases them from the disk.
    """
    _run("remove", arguments)


@stream.command()
@_folder
@_names
@_nodes
@_side
@click.option("--force", is_flag=True, help="Replace trained vectors even if the graph says nothing of them.")
@click.option("--out", type=OUTPUT, help="Write the vectors that changed.")
@_target_out
@click.option("--id-column", metavar="COLUMN", help="Where --nodes has the nodes, if it has columns.")
@flags.encoding
def refresh(**arguments: Any) -> None:
    """Infer nodes again, from today's graph.

    By default these are all that have no trained vector. A node that you name is replaced even if it has one.
    """
    _run("refresh", arguments)


@stream.command()
@_folder
@click.option("--out", type=OUTPUT, help="Write the vectors.")
@_target_out
@flags.handing_back
@click.option("--error-column", is_flag=True, help="End each row in its error, for a search by distance.")
@click.option("--edges-out", type=OUTPUT, help="Write the graph (.csv, .tsv, .edgelist or .parquet).")
@click.option(
    "--since",
    type=click.IntRange(0),
    metavar="VERSION",
    help="Write only the vectors that are new or changed since an earlier export, which printed its version.",
)
@click.option("--removed-out", type=OUTPUT, help="With --since, write the nodes removed (as --edges-out).")
def export(**arguments: Any) -> None:
    """Write the table, the graph, or what has changed.

    It prints the stream's version, and may run beside a writer.
    """
    click.echo(_run("export", arguments))


@stream.command()
@_folder
@flags.per_side("--vectors", type=INPUT, help="The retrained table.")
@flags.per_side("--ids", type=INPUT, help="The names of its rows, if they are in a file of their own.")
@_features
@click.option("--missing-ok", is_flag=True, help="Accept a table that lacks trained nodes, or no features.")
@click.option("--force", is_flag=True, help="Accept a table whose rows seem shifted or shuffled.")
@flags.reading
def replace(**arguments: Any) -> None:
    """Let a retrained table take over.

    Nodes that it lacks are inferred from it. Names, edges, removals and batch ids stay.
    """
    _run("replace", arguments)


@stream.command()
@_folder
def compact(**arguments: Any) -> None:
    """Fold the log into the table, and erase what was removed.

    Vectors that were inferred from a removed node are inferred again without it.
    """
    _run("compact", arguments)


@stream.command()
@_folder
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def info(as_json: bool, **arguments: Any) -> None:
    """Print counts, stale nodes, drift and the log's size.

    It may run beside a writer.
    """
    figures = _run("info", arguments)
    if as_json:
        click.echo(json.dumps(figures))
        return
    for name, value in figures.items():
        label = name.replace("_", " ")
        number = f"{value:.3g}" if name == "drift" else f"{value:,}"
        click.echo(f"{label:<10} {number}")
