"""The flags that several commands share. `inputs.InputFiles` takes `inputs`, `sides` and `reading`."""

import ast
import codecs
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

INPUT = click.Path(exists=True, path_type=Path)
"""A file, or a folder of parts."""
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT = click.Path(path_type=Path)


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


def _keywords(context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]) -> dict[str, Any]:
    keywords: dict[str, Any] = {}
    for pair in pairs:
        key, _, value = (part.strip() for part in pair.partition("="))
        if not key or not value:
            raise click.BadParameter(f"{pair!r} must be a keyword, = and a value, such as stretch=0.")
        try:
            keywords[key.replace("-", "_")] = ast.literal_eval(
                value.capitalize()
            )  # For true, false and none.
        except (ValueError, SyntaxError, TypeError):
            keywords[key.replace("-", "_")] = value
    return keywords


def _options(*options: Callable) -> Callable:
    def apply(command: Callable) -> Callable:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


inputs = _options(
    click.option("--vectors", type=INPUT, help="The embedding that you have."),
    click.option("--ids", type=INPUT, help="The names of its rows, if they are in a file of their own."),
    click.option("--edges", type=INPUT, required=True, help="The graph."),
    click.option("--features", type=INPUT, help="A table of node features, in any format of --vectors."),
)
sides = _options(
    click.option(
        "--target-vectors",
        type=INPUT,
        help="A table for the edges' second column, such as items. --vectors is then for the first alone.",
    ),
    click.option("--target-ids", type=INPUT, help="As --ids, for --target-vectors."),
    click.option("--target-features", type=INPUT, help="As --features, for the second column."),
    click.option(
        "--two-sided/--no-two-sided",
        default=None,
        help="Whether the two columns are different kinds of node, though only one has a table.",
    ),
)
settings = click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_keywords,
    help="A keyword of the model to fit, such as stretch=0. May be repeated.",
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
    callback=_text_encoding,
    help="Of text that is not Unicode.  [default: cp1252]",
)
reading = _options(
    click.option(
        "--id-column",
        metavar="COLUMN|none",
        help="Where --vectors, or --ids, has the ids. A COLUMN is a name, or a position from 1.",
    ),
    click.option(
        "--vector-columns", metavar="COLUMNS", help="Where --vectors has the vector, such as x,y or 3..130."
    ),
    click.option("--feature-id-column", metavar="COLUMN|none", help="Where --features has its ids."),
    click.option("--feature-columns", metavar="COLUMNS", help="Where --features has the features."),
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
        type=click.Choice(["list", "adjacency", "matrix"]),
        help="A row is one edge, a node and its neighbours, or a row of an adjacency matrix.",
    ),
    click.option(
        "--endpoints", metavar="COLUMN,COLUMN", callback=_two_columns, help="Where an edge has its two ends."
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
