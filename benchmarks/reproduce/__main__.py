"""The command: measure, write the results, and make the tables and figures from them."""

import warnings
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import torch
from threadpoolctl import threadpool_limits

from depthlap_pyg.errors import DepthLapError, UnreachedWarning

from ..common import output
from ..common.cache import Cache
from ..common.datasets import cache_dir
from . import figures, plan, results, tables
from .methods import METHODS
from .run import measure
from .splits import load_graph

RESULTS = "reproduction.json"


@click.command()
@click.option(
    "--data-dir",
    envvar="DEPTHLAP_DATA",
    type=click.Path(exists=True, file_okay=False),
    help="The folder of data sets. Default: $DEPTHLAP_DATA.",
)
@click.option("--quick", is_flag=True, help="Run every step on small cases, from scratch, and keep nothing.")
@click.option(
    "--redo",
    multiple=True,
    metavar="METHOD",
    help="Measure again the methods whose names start so, as after a change to their code.",
)
@click.option("--cached-only", is_flag=True, help="Report what is in the cache, and measure nothing new.")
def main(data_dir: str | None, quick: bool, cached_only: bool, redo: tuple[str, ...]) -> None:
    """Reproduce the paper's evaluation. A run that was interrupted goes on where it stopped."""
    for start in redo:
        if not any(method.startswith(start) for method in METHODS):
            raise click.BadParameter(
                f"no method starts with {start!r}. Choose from: {'; '.join(METHODS)}.", param_hint="--redo"
            )
    stale = {method for method in METHODS if method.startswith(redo)}
    warnings.simplefilter(
        "ignore", UnreachedWarning
    )  # Hiding edges cuts some nodes off; they are scored too.
    torch.set_num_threads(1)  # One thread makes CPU seconds comparable.
    with ExitStack() as stack:
        stack.enter_context(threadpool_limits(1))
        scratch = Path(stack.enter_context(TemporaryDirectory())) if quick else None
        cache = Cache(scratch or cache_dir() / "reproduce")
        rows = plan.QUICK if quick else plan.FULL
        try:
            for row in rows:  # A missing file should not come to light an hour in.
                load_graph(row.graph, data_dir)
            measured = [measure(row, data_dir, cache, stale, cached_only=cached_only) for row in rows]
        except DepthLapError as error:
            raise click.ClickException(str(error)) from error
        if not any(result.seeds for result in measured):
            raise click.ClickException("The cache holds no results yet. Run without --cached-only.")
        output.save([asdict(result) for result in measured], (scratch or output.RESULTS) / RESULTS)
        figures.draw(measured, scratch or Path(__file__).parent)
        update = output.filled_pages if quick else output.update_pages
        update("reproduce", tables.tables(measured))
    for name in results.MEASURES:
        click.echo(f"\n{results.MEASURES[name]}\n{tables.TABLES[name](measured)}")


if __name__ == "__main__":
    main()
