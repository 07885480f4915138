"""One table, saved in the ways that people and their programs save it."""

import bz2
import csv
import gzip
import io
import lzma

import pyarrow as pa

PACKERS = {
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
}


def delimited(rows, delimiter=",", end="\n", **keywords):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator=end, **keywords).writerows(rows)
    return text.getvalue()


def decimal_commas(rows):
    return [
        [str(cell).replace(".", ",") if isinstance(cell, float) else cell for cell in row] for row in rows
    ]


def indexed(rows, name=""):
    return [[name, *rows[0]], *([i, *row] for i, row in enumerate(rows[1:]))]


def inserted(rows, at, *extra):
    return [*rows[:at], *extra, *rows[at:]]


# Each takes rows, of which the first is a header.
WAYS = {
    "commas": delimited,
    "tabs": lambda rows: delimited(rows, "\t"),
    "spaces": lambda rows: delimited(rows, " "),
    "bars": lambda rows: (
        delimited([[c.replace(" ", "\0") if isinstance(c, str) else c for c in r] for r in rows], "|")
        .replace("|", " | ")
        .replace("\0", " ")
    ),
    "semicolons": lambda rows: delimited(rows, ";"),
    "semicolons, decimal commas": lambda rows: delimited(decimal_commas(rows), ";"),
    "tabs, decimal commas": lambda rows: delimited(decimal_commas(rows), "\t"),
    "spaces, decimal commas": lambda rows: delimited(decimal_commas(rows), " "),
    "commas, quoted decimal commas": lambda rows: delimited(decimal_commas(rows)),
    "no header": lambda rows: delimited(rows[1:]),
    "no header, decimal commas": lambda rows: delimited(decimal_commas(rows[1:]), ";"),
    "header in capitals": lambda rows: delimited([[name.upper() for name in rows[0]], *rows[1:]]),
    "header in a comment": lambda rows: "# " + delimited(rows, "\t"),
    "columns reversed": lambda rows: delimited([row[::-1] for row in rows]),
    "index column": lambda rows: delimited(indexed(rows)),
    "index column read and saved again": lambda rows: delimited(indexed(indexed(rows, "Unnamed: 0"))),
    "index column, no header": lambda rows: delimited(indexed(rows)[1:]),
    "R's row names": lambda rows: delimited([rows[0], *indexed(rows)[1:]], " ", quoting=csv.QUOTE_NONNUMERIC),
    "remarks over two lines": lambda rows: delimited(
        [[*rows[0], "Remarks"], *([*r, 'a "b"\nc'] for r in rows[1:])]
    ),
    "all quoted": lambda rows: delimited(rows, quoting=csv.QUOTE_ALL),
    "padded": lambda rows: delimited(rows, ";", quoting=csv.QUOTE_NONNUMERIC).replace(";", " ; "),
    "trailing delimiter": lambda rows: delimited([[*row, ""] for row in rows]),
    "comments": lambda rows: (
        "# one, two\n% three\n" + delimited(rows[:3]) + "# later\n" + delimited(rows[3:])
    ),
    "title": lambda rows: delimited(inserted(rows, 0, ["Export of May"], [])),
    "title padded by a spreadsheet": lambda rows: delimited(
        inserted(rows, 0, ["Export", *[""] * (len(rows[0]) - 1)])
    ),
    "empty rows": lambda rows: delimited(inserted(rows, 2, [], [""] * len(rows[0]))) + "  \n\n",
    "Excel's sep line": lambda rows: "sep=;\n" + delimited(rows, ";"),
    "no last line end": lambda rows: delimited(rows).rstrip(),
    "CRLF": lambda rows: delimited(rows, end="\r\n"),
    "CR": lambda rows: delimited(rows, end="\r"),
    "BOM": lambda rows: delimited(rows).encode("utf-8-sig"),
    "BOM, no header": lambda rows: delimited(rows[1:]).encode("utf-8-sig"),
    "UTF-16": lambda rows: delimited(rows, "\t", "\r\n").encode("utf-16"),
    "UTF-16 without a mark": lambda rows: delimited(rows).encode("utf-16-be"),
    "Windows-1252": lambda rows: delimited(rows).encode("cp1252"),
    **{name: lambda rows, pack=pack: pack(delimited(rows).encode()) for name, pack in PACKERS.items()},
    "gzip in two parts": lambda rows: b"".join(
        gzip.compress(delimited(r).encode()) for r in (rows[:3], rows[3:])
    ),
}

NAMES = ["007", "NA", "12345678901234567890", "Zoë Šmid", "Lee, Ann", 'the "Cat"', "null", "1.50", "=1+1"]
