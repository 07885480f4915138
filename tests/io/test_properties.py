"""Seeded random tables and graphs come back as written, and damaged files never crash a reader.

DEPTHLAP_FUZZ multiplies the number of cases.
"""

import csv
import json
import os
import random

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch

from depthlap_pyg import InputError
from depthlap_pyg.io.ids import read_ids
from depthlap_pyg.io.labels import read_labels
from depthlap_pyg.io.read import read_edges, read_vectors
from depthlap_pyg.named.records import VectorOptions
from tests.io.test_other_formats import BANNER, BINARY, GRAPH, IDS, X, packed
from tests.io.test_text_edges import triples
from tests.support.saved_as import NAMES, PACKERS, decimal_commas, delimited, indexed

CASES = 100 * int(os.environ.get("DEPTHLAP_FUZZ", 1))
LIST_STYLES = [
    json.dumps,
    lambda row: ";".join(map(repr, row)),
    lambda row: np.array2string(np.array(row), max_line_width=30, floatmode="unique"),
]


def random_ids(rng):
    numbers = rng.sample(range(1000), rng.randint(8, 30))
    pattern = rng.choice(["{}", "{:05}", "n{}", "Zoë {}", "http://example.org/{}#me"])
    return [*map(pattern.format, numbers), *rng.sample(NAMES, rng.choice([0, 3]))]


def in_a_random_dialect(rows, rng):
    """`rows` begins with a header."""
    if rng.random() < 0.15:
        text = "".join(json.dumps(dict(zip(rows[0], row, strict=True))) + "\n" for row in rows[1:])
    else:
        delimiter, end = rng.choice(",;\t "), rng.choice(["\n", "\r\n", "\r"])
        if delimiter == " " or end == "\r":  # Line breaks in a cell would not be quoted.
            rows = [
                [cell.replace("\n", "") if isinstance(cell, str) else cell for cell in row] for row in rows
            ]
        rows = decimal_commas(rows) if delimiter in ";\t" and rng.random() < 0.3 else rows
        rows = rng.choices([rows, rows[1:], indexed(rows)], [2, 1, 1])[0]
        text = delimited(rows, delimiter, end, quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
        text = rng.choice(["", "", f"# made in May{end}", end]) + text + rng.choice(["", end])
    data = text.encode(rng.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    return rng.choice(list(PACKERS.values()))(data) if rng.random() < 0.2 else data


def test_random_tables_come_back(save, chunk_size):
    for seed in range(CASES):
        rng = random.Random(seed)
        ids, width, scale = random_ids(rng), rng.randint(2, 9), 10 ** rng.randint(-6, 2)
        x = [[rng.gauss(0, scale) for _ in range(width)] for _ in ids]
        if rng.random() < 0.3:
            header, cells = ["embedding"], [[cell] for cell in map(rng.choice(LIST_STYLES), x)]
        else:
            header, cells = [f"x{column}" for column in range(width)], x
        rows = [["id", *header], *([name, *row] for name, row in zip(ids, cells, strict=True))]
        table = read_vectors(save(in_a_random_dialect(rows, rng), f"{seed}.txt"))
        assert table.ids == ids and np.array_equal(table.x, np.float32(x)), seed


def test_random_graphs_come_back(save, chunk_size):
    for seed in range(CASES):
        rng = random.Random(seed)
        ids, width = random_ids(rng), rng.choice([2, 3])
        weights = rng.choice([range(1, 6), [rng.expovariate(1) ** 5 for _ in ids]]) if width == 3 else [1]
        edges = [(*rng.sample(ids, 2), rng.choice(weights)) for _ in range(rng.randint(20, 80))]
        header = rng.choice([("source", "target", "weight"), ("From", "To", "Rating:float")])
        path = save(in_a_random_dialect([row[:width] for row in [header, *edges]], rng), f"{seed}.txt")
        assert triples(read_edges(path, set(ids[1:]))) == edges, seed


def sound_files():
    frame = pd.DataFrame({"id": IDS, "v": X.tolist()})
    vectors = [
        BINARY,
        "2 2\na 0.5 1\nb -1 2e-3\n",
        "2 2\na 7 0.5 1\nb 3 -1 2\n",
        "Title\n;x_0;x_1\na;0,5;1\nb;2;3\n",
        f"{BANNER} real general\n2 3 1\n1 3 0.5\n",
        frame.to_csv(),
        frame.to_json(orient="records", lines=True),
        packed(frame.to_parquet),
        packed(lambda stream: np.savez(stream, x=X, ids=IDS)),
        packed(lambda stream: torch.save(torch.tensor(X), stream)),
        *(pack(b"a 1 2\nb 3 4\n") for pack in PACKERS.values()),
    ]
    edges = [
        'from,to,weight\n"a b",c,1\nc,d,2.5\n',
        "# c\n1 2 3\n2 3\n3\n4 1 2 3\n",
        "% sym posweighted\n1::2::3\n2::3::1\n",
        "a b {'weight': 2}\nb c {}\n",
        "a\tb,c\nb\ta,c\n",
        "3\na\tlikes\tb\nb\tknows\tc\nc\tlikes\ta\n",
        ",a,b,c\na,0,1,1\nb,1,0,0\nc,1,0,0\n",
        '{"source": 1, "target": "b", "weight": 2}\n{"source": 1, "target": 2, "weight": 1}\n',
        '*Vertices 2\n1 "a"\n2 "b"\n*Arcs\n1 2 3\n*Edgeslist\n2 1\n*Matrix\n0 1\n1 0\n',
        f"{BANNER} real symmetric\n3 3 2\n2 1 1\n3 1 -2\n",
        *("\n".join(lines(GRAPH)) for lines in (nx.generate_gml, nx.generate_graphml, nx.generate_gexf)),
    ]
    readers = [
        (read_vectors, vectors),
        (lambda path: read_edges(path, {"a", "b", "1"}), edges),
        (lambda path: read_ids(path, 2, VectorOptions()), ["2\na\t1\nb\t0\n", 'id,kind\n"a",x\nb,y\n']),
        (lambda path: read_labels(path, list("abcd")), ["node,label\na,x\nb,y\nc,x\nd,y\n"]),
    ]
    return [(read, f.encode() if isinstance(f, str) else f) for read, files in readers for f in files]


@pytest.mark.filterwarnings("error")
def test_a_damaged_file_is_read_or_refused(save):
    files, refused = sound_files(), 0
    pieces = [bytes([byte]) for byte in b'\n\r\t ,;|:"#%*-.0e[]{}\0\x1f\xff'] + [b"nan", b"9" * 30]
    for seed in range(4 * CASES):
        rng = random.Random(seed)
        read, content = rng.choice(files)
        damaged = bytearray(content)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(content))
            damaged[at : at + rng.choice([0, 1, 1, 9, 99])] = b"".join(
                rng.choices(pieces, k=rng.randrange(3))
            )
        try:
            read(save(bytes(damaged)))
        except InputError as error:
            assert "file.txt" in str(error), seed
            refused += 1
    assert CASES < refused < 4 * CASES
