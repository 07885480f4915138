"""What the readers remember of a table's files, so that it can be written back as it came.

A stream stores these as JSON in its folder, so a key that a release wrote must keep its meaning.
"""

from typing import NotRequired, TypedDict

from .digits import Digits

Role = str | int
"""What a column holds: "id", "vector" for a whole vector in a cell, or its place in the vector."""


class Schema(TypedDict):
    """The columns of a table's ids and vectors, in the order of the file."""

    names: list[str]
    """A name is empty where the file has no header."""
    roles: list[Role]
    types: NotRequired[str]
    """For Parquet, the serialised Arrow schema of these columns, in hexadecimal."""


class NamesLayout(TypedDict, total=False):
    """How the file of --ids lists the names of a table's rows."""

    cells: list[str]
    """What each column holds: "name", "row" for the row's number, or "" for anything else."""
    first: int
    """The number of the first row, 0 or 1."""
    column: str | None
    """The --id-column that the file was read with."""
    whole: bool
    """Whether the names of an array or a JSON list are integers."""
    count: bool
    """Whether the first line has the number of names."""
    delimiter: str
    header: list[str]
    """The lines above the names."""
    lines: list[str]
    """The lines of the names, as the file has them."""


class Form(TypedDict, total=False):
    """The content of `Vectors.form`."""

    schema: Schema
    names: NamesLayout
    digits: Digits
    """Present if each of the table's numbers is a float32, and text must spell it in this way."""
