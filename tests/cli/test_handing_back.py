"""--ids-out and --keep-schema."""

import json
import re
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from depthlap_pyg.cli import commands
from depthlap_pyg.named.records import NewRows
from tests.cli.test_cli import run

OLD = np.array([[0.5, -1], [2, 0.25]], np.float32)
GROWN = [[0.5, -1], [2, 0.25], [7, 7], [7, 7]]
NAMED = "embed --vectors old.npy --edges named.csv --out all.npy"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """Each new row is all 7, which needs no fit."""

    def sevens(_model, graph, *_):
        for block in graph.blocks:
            table = block.table
            ids = graph.names_in(block)[len(table.x) :]
            report = dict.fromkeys(["reached", "uncertain"], np.ones(len(ids), bool))
            yield NewRows(ids, len(table.x) + np.arange(len(ids)), np.full((len(ids), 2), 7.0, "f4"), report)

    monkeypatch.setattr(commands, "fitted", lambda *_: nullcontext())
    monkeypatch.setattr("depthlap_pyg.models.embed.new_rows", lambda *given: list(sevens(*given)))
    monkeypatch.chdir(tmp_path)
    np.save("old.npy", OLD)
    Path("named.csv").write_text('source,target\na,b\n"c, d",a\ne,b\n')
    Path("numbered.txt").write_text("10 20\n30 10\n40 20\n")


@pytest.mark.parametrize(
    ("name", "old", "grown"),
    [
        ("ids.txt", "b\na\n", "b\na\nc, d\ne\n"),
        ("ids.csv", "id\r\nb\r\na", 'id\nb\na\n"c, d"\ne\n'),
        ("ids.tsv", 'word\tkind\nb\t"x"\na\ty\n', 'word\tkind\nb\t"x"\na\ty\nc, d\t\ne\t\n'),
        ("ids.csv", ",name\n0,b\n1,a\n", ',name\n0,b\n1,a\n2,"c, d"\n3,e\n'),
        ("ids.txt", "2\na 2\nb 1\n", '4\na 2\nb 1\n"c, d" 3\ne 4\n'),
        ("ids.txt", "3\n0\tb\n1\ta\n2\te\n", "4\n0\tb\n1\ta\n2\te\n3\tc, d\n"),
        ("ids.json", '["b", "a"]', '["b", "a", "c, d", "e"]'),
        ("ids.json", '{"e": 2, "a": 1, "b": 0}', '{"b": 0, "a": 1, "e": 2, "c, d": 3}'),
    ],
)
def test_names_come_back_in_their_layout_and_places(name, old, grown):
    Path(name).write_bytes(old.encode())
    run(f"{NAMED} --ids {name} --ids-out all_{name}")
    assert Path(f"all_{name}").read_text() == grown and np.load("all.npy").tolist() == GROWN
    assert "0 new nodes" in run(f"{NAMED} --vectors all.npy --ids all_{name} --out again.npz").stderr


def test_arrays_of_whole_numbers_as_names():
    np.save("ids.npy", [20, 10]), torch.save(torch.tensor([20, 10]), "ids.pt")
    run(f"{NAMED} --edges numbered.txt --ids ids.npy --out all.pt --ids-out all_ids.npy")
    run(f"{NAMED} --edges numbered.txt --ids ids.pt --out all.tsv --ids-out all_ids.pt")
    assert np.load("all_ids.npy").tolist() == torch.load("all_ids.pt").tolist() == [20, 10, 30, 40]
    assert torch.load("all.pt").tolist() == np.loadtxt("all.tsv").tolist() == GROWN


def test_only_the_new_names():
    Path("ids.txt").write_text("2\nb\t0\na\t1\n")
    assert "pass --ids-out" in run(f"{NAMED} --ids ids.txt", 2).stderr
    run(f"{NAMED} --ids ids.txt --only-new --ids-out new.txt")
    assert Path("new.txt").read_text() == "2\nc, d\t0\ne\t1\n" and np.load("all.npy").tolist() == GROWN[2:]


def test_each_side_gets_its_names():
    Path("ids.txt").write_text("name\nb\na\n")
    sides = "--target-vectors old.npy --target-ids ids.txt --target-out b.npy --target-ids-out b.txt"
    run(f"embed --edges named.csv {sides} --out a.npy --ids-out a.txt")
    assert (Path("a.txt").read_text(), Path("b.txt").read_text()) == ("a\nc, d\ne\n", "name\nb\na\n")


def test_names_that_would_not_come_back_are_refused_and_the_advice_works():
    Path("ids.json").write_text('[" b", "a"]')
    assert "Write .json" in run(f"{NAMED} --ids ids.json --ids-out all.txt", 2).stderr
    assert not Path("all.npy").exists()
    run(f"{NAMED} --ids ids.json --ids-out all.json")
    assert json.loads(Path("all.json").read_text())[0] == " b"
    Path("ids.json").write_text('["a", "a"]')
    assert (
        "would move rows" in run(f"{NAMED} --ids ids.json --ids-out all.json --repeated-ids last", 2).stderr
    )


SPARK_VECTOR = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)


def arrow_tables(ids, x):
    lists, spark = pa.array(x, pa.list_(pa.float32())), [{"type": 1, "values": row} for row in x]
    frame = pd.DataFrame(x, pd.Index(ids, name="who"), ["f1", "f0"]).astype({"f1": "f4"})
    return [
        pa.table({"id": pa.array(ids, pa.int32()), "features": lists}, metadata={"spark": "kept"}),
        pa.table({"factors": pa.array(spark, SPARK_VECTOR), "item_id": ids}),
        pa.table({"name": pa.array(map(str, ids)).dictionary_encode(), "v": lists}),
        pa.Table.from_pandas(frame),
    ]


@pytest.mark.parametrize("kind", range(4))
def test_parquet_keeps_its_names_and_types(kind):
    pq.write_table(arrow_tables([20, 10], OLD.tolist())[kind], "old.parquet")
    pq.write_table(arrow_tables([20, 10, 30, 40], GROWN)[kind], "expected.parquet")
    run("embed --vectors old.parquet --edges numbered.txt --out all.parquet --keep-schema")
    found, expected = pq.read_table("all.parquet"), pq.read_table("expected.parquet")
    assert found.select(expected.column_names).equals(expected) and found.num_columns == expected.num_columns
    assert found.schema.metadata == expected.schema.metadata


@pytest.mark.parametrize(
    ("old", "added"),
    [
        ("gene,left,right\nb,0.5,-1\na,2,0.25\n", '"c, d",7,7\ne,7,7\n'),
        ("f1,f0,node\n0.5,-1,b\n2,0.25,a\n", '7,7,"c, d"\n7,7,e\n'),
        ('name,embedding\nb,"[0.5, -1]"\na,"[2, 0.25]"\n', '"c, d","[7, 7]"\ne,"[7, 7]"\n'),
        ("b,0.5,-1\na,2,0.25\n", '"c, d",7,7\ne,7,7\n'),
    ],
)
def test_text_keeps_its_columns(old, added):
    Path("old.csv").write_text(old)
    run("embed --vectors old.csv --edges named.csv --out all.csv --keep-schema")
    assert Path("all.csv").read_text() == old + added


@pytest.mark.parametrize(
    ("edge", "out", "message"),
    [
        ("10 oak", "all.parquet", "'oak'.*Drop --keep-schema"),
        ("10 007", "all.parquet", "change its spelling"),
        (f"10 {2**40}", "all.parquet", "int32"),
        ("10 30", "all.emb", "--keep-schema writes .csv"),
    ],
)
def test_what_the_schema_cannot_hold_is_refused_and_the_advice_works(edge, out, message):
    pq.write_table(arrow_tables([20, 10], OLD.tolist())[0], "old.parquet")
    Path("numbered.txt").write_text(f"10 20\n{edge}\n")
    command = f"embed --vectors old.parquet --edges numbered.txt --out {out}"
    assert re.search(message, run(f"{command} --keep-schema", 2).stderr) and not Path(out).exists()
    run(command)


@pytest.mark.parametrize("name", ["node", None])
@pytest.mark.parametrize(
    ("index", "edges", "grown"),
    [
        (range(10, 30, 10), "10 20\n45 10\n31 20\n", [10, 20, 45, 31]),
        (range(2), "0 1\n3 0\n2 1\n", [0, 1, 2, 3]),
    ],
)
def test_a_range_index_comes_back_as_the_index(name, index, edges, grown):
    pd.DataFrame(OLD, pd.RangeIndex(index, name=name), ["x_0", "x_1"]).to_parquet("old.parquet")
    Path("numbered.txt").write_text(edges)
    run("embed --vectors old.parquet --edges numbered.txt --out all.parquet --keep-schema")
    found = pd.read_parquet("all.parquet")
    assert (found.index.name, found.index.tolist(), found.to_numpy().tolist()) == (name, grown, GROWN)
    assert "0 new nodes" in run("embed --vectors all.parquet --edges numbered.txt --out again.npz").stderr
