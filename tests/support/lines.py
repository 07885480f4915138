"""Small text files for the commands to read."""

from pathlib import Path


def write_lines(name, rows):
    Path(name).write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))
