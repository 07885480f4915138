"""Seeded random tables and graphs come back as written, and damaged files never crash a reader.

DEPTHLAP_FUZZ multiplies the number of cases.
"""

import csv
import json
import os
import random
import struct

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch

from depthlap_pyg import InputError
from depthlap_pyg.io.ids import read_labels
from depthlap_pyg.io.names import read_names
from depthlap_pyg.io.read import read_edges, read_vectors
from depthlap_pyg.io.write import write_names
from depthlap_pyg.named.records import VectorOptions
from tests.io.test_other_formats import BANNER, BINARY, GRAPH, IDS, X, checkpoint, packed, read_ids
from tests.io.test_sides_and_relations import facts
from tests.io.test_text_edges import triples
from tests.support.saved_as import NAMES, PACKERS, decimal_commas, delimited, indexed

CASES = 100 * int(os.environ.get("DEPTHLAP_FUZZ", 1))
LIST_STYLES = [
    json.dumps,
    lambda row: ";".join(map(repr, row)),
    lambda row: np.array2string(np.array(row), max_line_width=30, floatmode="unique"),
]


def pzstd(data):
    """Each frame follows a skippable one that holds its size."""
    frames = map(PACKERS["zstd"], (data[:9], data[9:]))
    return b"".join(struct.pack("<3I", 0x184D2A50, 4, len(frame)) + frame for frame in frames)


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
    return saved_somehow(text, rng)


def saved_somehow(text, rng):
    data = text.encode(rng.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    return rng.choice([*PACKERS.values(), pzstd])(data) if rng.random() < 0.2 else data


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
        as_object = json.dumps(
            dict(zip(ids, x, strict=True)), indent=rng.choice([None, 1]), ensure_ascii=False
        )
        data = saved_somehow(as_object, rng) if rng.random() < 0.15 else in_a_random_dialect(rows, rng)
        table = read_vectors(save(data, f"{seed}.txt"))
        assert table.ids == ids and table.x.tolist() == x, seed


def test_random_graphs_come_back(save, chunk_size):
    for seed in range(CASES):
        rng = random.Random(seed)
        ids, width = random_ids(rng), rng.choice([2, 3])
        weights = rng.choice([range(1, 6), [rng.expovariate(1) ** 5 for _ in ids]]) if width == 3 else [1]
        edges = [(*rng.sample(ids, 2), rng.choice(weights)) for _ in range(rng.randint(20, 80))]
        header = rng.choice([("source", "target", "weight"), ("From", "To", "Rating:float")])
        path = save(in_a_random_dialect([row[:width] for row in [header, *edges]], rng), f"{seed}.txt")
        assert triples(read_edges(path, set(ids[1:]))) == edges, seed


def test_random_n_triples_come_back(save):
    for seed in range(CASES // 4):
        rng = random.Random(seed)
        ids = [f"urn:x:{name}" for name in ("Zoë", "a#b", "1", "it's", "a,b;c", "%20")]
        expected = [tuple(rng.choices(ids, k=3)) for _ in range(rng.randint(1, 20))]
        lines = [rng.choice(" \t").join([*map("<{}>".format, fact), "."]) for fact in expected]
        for other in rng.sample(["# remark", "", f'<{ids[0]}> <urn:p> "1 \\" <urn:y> ."^^<urn:t> .'], 2):
            lines.insert(rng.randrange(len(lines)), other)
        path = save(saved_somehow(rng.choice(["\n", "\r\n", "\r"]).join(lines), rng))
        assert facts(read_edges(path, set(ids))) == list(dict.fromkeys(expected)), seed


def test_random_names_come_back_and_grow_in_their_layout(save, tmp_path):
    for seed in range(CASES):
        rng = random.Random(seed)
        ids, mark = [*random_ids(rng), "two\nlines"], rng.choice("\t,;")
        rng.shuffle(ids)
        header, row = rng.choice(
            [(["id"], "{0}"), (["name", "row"], "{0}|{1}"), (["", "name", "kind"], "{1}|{0}|x")]
        )
        rows = [[cell.format(name, at) for cell in row.split("|")] for at, name in enumerate(ids)]
        old, grown = (delimited([header, *rows[:end]], mark if header[1:] else "\t") for end in (-3, None))
        names, layout = read_names(save(saved_somehow(old, rng)), len(ids) - 3, VectorOptions())
        write_names(out := tmp_path / "grown.txt", ids, json.loads(json.dumps(layout)))
        assert names == ids[:-3] and out.read_text("utf-8").startswith(old), seed
        assert read_ids(out, len(ids), VectorOptions()) == read_ids(save(grown), len(ids), VectorOptions()), (
            seed
        )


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
        *(pack(b"a 1 2\nb 3 4\n") for pack in [*PACKERS.values(), pzstd]),
        '{"a": [0.5, 1],\n"b": [2, 3]}',
        packed(lambda stream: torch.save(checkpoint(), stream)),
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
        '*Vertices 3 1\n*Arcs :1 "likes"\n1 2\n2: 1 3\n*Matrix :2\n0 1\n',
        '<x:a> <x:p> <x:b> .\n<x:a> <x:q> "c"@en .\n_:d <x:p> <x:a> .\n',
        f"{BANNER} unsigned-integer general\n2 2 1\n1 2 3\n",
        f"{BANNER} real symmetric\n3 3 2\n2 1 1\n3 1 -2\n",
        *("\n".join(lines(GRAPH)) for lines in (nx.generate_gml, nx.generate_graphml, nx.generate_gexf)),
    ]
    readers = [
        (read_vectors, vectors),
        (lambda path: read_edges(path, {"a", "b", "1"}), edges),
        (lambda path: read_ids(path, 2, VectorOptions()), ["2\na\t1\nb\t0\n", 'id,kind\n"a\nc",x\nb,y\n']),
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
