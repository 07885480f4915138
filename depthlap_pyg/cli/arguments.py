"""The commands' arguments and their help.

What each does is in a module that `run` imports when it is called.
"""

from typing import Any

import click

from .. import __version__
from . import flags
from .flags import INPUT, OUTPUT
from .reporting import run
from .stream import stream


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="depthlap")
def main() -> None:
    """Vectors for a graph's new nodes, in the space of its old embedding.

    \b
    Examples:
      depthlap embed --vectors old.emb --edges grown.edgelist --out all.emb
      depthlap demo

    The exit status is 0 on success and 2 on bad input.
    """


@main.command()
@flags.inputs
@flags.sides
@flags.per_side("--out", type=OUTPUT, help="The table to write: .emb, .csv, .parquet, .npy, .pt and more.")
@flags.handing_back
@flags.model
@flags.per_side("--refresh", type=INPUT, help="Old nodes to infer again, one on each line.")
@click.option("--only-new", is_flag=True, help="Write the new and refreshed nodes alone.")
@click.option("--error-column", is_flag=True, help="End each row in its error, for a search by distance.")
@click.option("--report", type=OUTPUT, help="Write the new nodes' variance (.csv, .tsv or .parquet).")
@flags.settings
@flags.computing
@flags.reading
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
      depthlap embed --vectors users.csv --target-vectors items.csv --edges ratings.csv \\
          --out all_users.csv --target-out all_items.csv
      depthlap embed --vectors entities.npy --ids entity2id.txt --edges train2id.txt --relations 3 \\
          --out all.npy --ids-out all2id.txt
    """
    run("commands", "embed", arguments)


@main.command()
@flags.inputs
@flags.sides
@click.option("--out", type=OUTPUT, required=True, help="The model to write, a safetensors file.")
@flags.settings
@flags.computing
@flags.reading
def fit(**arguments: Any) -> None:
    """Fit a model once, for many runs of `embed --model`.

    Give it the graph that was embedded. The model remembers the ids, so later tables may list them in
    any order, and may have grown.

    \b
    Example:
      depthlap fit --vectors old.emb --edges old.edgelist --out model.safetensors
      depthlap embed --vectors old.emb --edges grown.edgelist --model model.safetensors --out all.emb
    """
    run("commands", "fit", arguments)


@main.command()
@flags.inputs
@flags.sides
@click.option("--labels", type=INPUT, help="Rows of an id and its class, to score a classifier too.")
@click.option("--json", "json_path", type=OUTPUT, help="Also write the results as JSON.")
@click.option("--figure", type=OUTPUT, help="Also draw them (.png, .svg or .pdf).")
@flags.settings
@flags.computing
@flags.reading
def evaluate(**arguments: Any) -> None:
    """Find out how well this works on your data.

    Hides some nodes that have vectors, infers them again, and prints a table that compares DepthLap with
    simple averaging.

    \b
    Example:
      depthlap evaluate --vectors old.emb --edges old.edgelist --json scores.json --figure scores.png
    """
    run("commands", "evaluate", arguments)


@main.command()
@flags.seed
def demo(**arguments: Any) -> None:
    """Grow a generated graph, and compare with retraining.

    \b
    Example:
      depthlap demo
    """
    run("demo", "run_demo", arguments)


@main.command("compile")
def compile_() -> None:
    """Compile the kernels now, so that no later call waits.

    Run it once after installing, or when building an image. It takes a few minutes. The machine code suits
    this kind of processor only, unless NUMBA_CPU_NAME=generic is set both now and later.

    \b
    Example:
      depthlap compile
    """
    run("compiling", "compile_kernels", {})


main.add_command(stream)
