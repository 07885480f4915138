"""The flags that several commands share. `InputFiles` reads those of `inputs`, `sides` and `reading`."""

import ast
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

INPUT = click.Path(exists=True, path_type=Path)
"""The type of an input that may be a file or a folder of parts."""
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT = click.Path(path_type=Path)

Decorator = Callable[[Callable], Callable]


def _two_columns(value: str) -> tuple[str, ...]:
    """Parse the value of --endpoints."""
    columns = tuple(column.strip() for column in value.split(","))
    if len(columns) != 2 or not all(columns):
        raise click.BadParameter("give two columns with a comma between them, such as 2,3 or from,to.")
    return columns


def _text_encoding(value: str) -> str:
    """Return the value of --encoding, if Python knows such an encoding."""
    try:
        "".encode(value)
    except (LookupError, ValueError):
        raise click.BadParameter(f"{value!r} is not a text encoding. Try one such as cp1251.") from None
    return value


def _remember_ratings(context: click.Context, parameter: click.Parameter, ratings: bool | None) -> None:
    """Keep --ratings for `_model_keywords`, which hands it to the command along with --set."""
    context.meta["ratings"] = ratings


def _model_keywords(
    context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, Any]:
    """Return the keywords of `DepthLap` that --ratings and each --set KEY=VALUE give."""
    keywords = {}
    if context.meta.get("ratings") is not None:
        keywords["ratings"] = context.meta["ratings"]
    for pair in pairs:
        key, _, value = (part.strip() for part in pair.partition("="))
        if not key or not value:
            raise click.BadParameter(f"{pair!r} must be a keyword, = and a value, such as stretch=0.")
        keywords[key.replace("-", "_")] = _as_literal(value)
    return keywords


def _as_literal(text: str) -> object:
    """Return a number, true, false or none as Python's value, and any other text as it is."""
    try:
        return ast.literal_eval(text.capitalize())
    except (ValueError, SyntaxError, TypeError):
        return text


def _options(*options: Decorator) -> Decorator:
    """Return one decorator that gives a command all these options, which --help lists in this order."""

    def add_all(command: Callable) -> Callable:
        for option in reversed(options):
            command = option(command)
        return command

    return add_all


def per_side(flag: str, **keywords: Any) -> Decorator:
    """Return a click option together with its twin for a second side, such as --ids and --target-ids."""
    on, _, off = flag.partition("/")
    twin = on.replace("--", "--target-")
    if off:
        twin += "/" + off.replace("--no-", "--no-target-")
    twin_keywords: dict[str, Any] = keywords | {"help": f"As {on}, for the second side."}
    return _options(click.option(flag, **keywords), click.option(twin, **twin_keywords))


inputs = _options(
    click.option("--vectors", type=INPUT, help="The embedding that you have."),
    per_side("--ids", type=INPUT, help="The names of its rows, if they are in a file of their own."),
    click.option("--edges", type=INPUT, required=True, help="The graph."),
    per_side("--features", type=INPUT, help="A table of node features, in any format of --vectors."),
)
sides = _options(
    click.option("--target-vectors", type=INPUT, help="A table for the edges' second column, such as items."),
    click.option("--two-sided/--no-two-sided", default=None, help="Whether the ends are two kinds of node."),
)
model = _options(
    click.option("--old-edges", type=INPUT, help="The graph to fit on. --edges may then hold only arrivals."),
    click.option("--model", type=FILE, help="A model from `depthlap fit`. Without it, one is fitted first."),
)
handing_back = _options(
    per_side("--ids-out", type=OUTPUT, help="Write the names apart from the table, in the layout of --ids."),
    click.option("--keep-schema", is_flag=True, help="Write the input's column names and types."),
)
settings = _options(
    click.option(
        "--ratings/--no-ratings",
        default=None,
        is_eager=True,  # It must be known before --set is read.
        expose_value=False,
        callback=_remember_ratings,
        help="Whether the edges' numbers are ratings or weights.  [default: find out]",
    ),
    click.option(
        "--set",
        "settings",
        multiple=True,
        metavar="KEY=VALUE",
        callback=_model_keywords,
        help="A keyword of the model to fit, such as stretch=0. May be repeated.",
    ),
)
seed = click.option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    default=0,
    show_default=True,
    metavar="N",
    help="Fixes every random choice.",
)
computing = _options(
    click.option("--device", default="cpu", show_default=True, metavar="NAME", help="A torch device."), seed
)
encoding = click.option(
    "--encoding",
    metavar="NAME",
    type=_text_encoding,
    help="The encoding of text that is not Unicode.  [default: cp1252]",
)
reading = _options(
    per_side(
        "--id-column",
        metavar="COLUMN|none",
        help="Where --vectors, or --ids, has the ids. A COLUMN is a name, or a position from 1.",
    ),
    per_side("--vector-columns", metavar="COLUMNS", help="Where the vector is, such as x,y or 3..130."),
    per_side("--feature-id-column", metavar="COLUMN|none", help="Where --features has its ids."),
    per_side("--feature-columns", metavar="COLUMNS", help="Where --features has the features."),
    per_side(
        "--first-id",
        type=click.IntRange(0, 1),
        metavar="0|1",
        help="The node in the first row of a table without ids.",
    ),
    per_side(
        "--repeated-ids",
        type=click.Choice(["first", "last"]),
        help="Which row to keep of an id that has several.",
    ),
    per_side("--vector-header/--no-vector-header", default=None, help="Whether --vectors has a header."),
    click.option("--edge-header/--no-edge-header", default=None, help="Whether the edges have a header."),
    click.option(
        "--edge-layout",
        type=click.Choice(["list", "adjacency", "matrix"]),
        help="A row is one edge, a node and its neighbours, or a row of an adjacency matrix.",
    ),
    click.option(
        "--endpoints", metavar="COLUMN,COLUMN", type=_two_columns, help="Where an edge has its two ends."
    ),
    click.option("--weights", metavar="COLUMN|none", help="Where an edge has its weight."),
    click.option(
        "--relations", metavar="COLUMN|none", help="Where an edge has its relation, if it is a fact."
    ),
    click.option(
        "--negative-weights",
        type=click.Choice(["drop", "abs"]),
        help="Drop such edges, or take the absolute value.",
    ),
    encoding,
)
