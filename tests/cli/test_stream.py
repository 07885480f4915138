import csv
import json
import shlex
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from click.testing import CliRunner

from depthlap_pyg import DepthLap, NodeStream, embed
from depthlap_pyg.cli import main
from depthlap_pyg.io.read import read_edges, read_vectors
from depthlap_pyg.io.write import write_vectors
from tests.support import purchases, stars, turning, worlds
from tests.support.lines import write_lines
from tests.support.lives import stored_bytes

OLD, ALL = 100, 120
NAMES = [f"node-{node:03}" for node in range(ALL)]
X = (np.eye(3, 6)[np.arange(OLD) % 3] + 0.2 * np.random.default_rng(0).normal(size=(OLD, 6))).astype("f4")
PAIRS = [(NAMES[node], NAMES[(node + step) % ALL]) for node in range(ALL) for step in (3, 9, 30)]
CREATE = "stream create live --vectors old.emb --edges old.edgelist"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_vectors(Path("old.emb"), NAMES[:OLD], X)
    write_lines("grown.edgelist", PAIRS)
    write_lines("old.edgelist", [pair for pair in PAIRS if max(pair) < NAMES[OLD]])
    write_lines("arrivals.edgelist", [pair for pair in PAIRS if max(pair) >= NAMES[OLD]])


def run(command, status=0):
    result = CliRunner().invoke(main, shlex.split(command), catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


def info():
    return json.loads(run("stream info live --json").stdout)


def by_id(path):
    table = read_vectors(path)
    return dict(zip(table.ids, table.x, strict=True))


def assert_same_table(found, expected):
    found, expected = by_id(found), by_id(expected)
    assert found.keys() == expected.keys()
    np.testing.assert_allclose([found[name] for name in expected], list(expected.values()), atol=5e-3)


def test_the_examples_of_the_help_run():
    write_lines("arrivals.edgelist", [("ann", NAMES[0]), ("bo", "ann"), ("cy", "bo"), ("cy", NAMES[1])])
    examples = [line.strip() for line in run("stream --help").stdout.splitlines() if " depthlap " in line]
    for example in examples:
        run(example.removeprefix("depthlap "))
    assert len(examples) == 8 and list(by_id("changed.emb")) == ["cy"]
    assert list(by_id("all.emb")) == [*NAMES[:OLD], "cy"]


@pytest.mark.parametrize("features", ["", "--features words.csv"])
def test_create_and_add_give_what_embed_gives(features):
    write_vectors(Path("words.csv"), NAMES, np.eye(3, dtype="f4")[np.arange(ALL) % 3])
    run(f"embed --vectors old.emb --edges grown.edgelist --out expected.emb {features}")
    run(f"stream create whole --vectors old.emb --edges grown.edgelist {features}")
    run(f"fit --vectors old.emb --edges old.edgelist --out model.safetensors {features}")
    run(f"{CREATE} --model model.safetensors {features}")
    run(f"stream add live --edges arrivals.edgelist {features}")
    for folder in ("whole", "live"):
        run(f"stream export {folder} --out found.emb")
        assert_same_table("found.emb", "expected.emb")


def test_a_repeat_writes_the_first_answer():
    run(CREATE)
    run("stream add live --edges arrivals.edgelist --batch-id a --out first.csv")
    facts = info()
    again = run("stream add live --edges arrivals.edgelist --batch-id a --out again.csv")
    assert "added before" in again.stderr and info() == facts
    assert Path("again.csv").read_text() == Path("first.csv").read_text()


def test_removing_refreshing_and_exporting_what_changed():
    run("stream create live --vectors old.emb --edges grown.edgelist")
    version = int(run("stream export live --out before.emb").stdout)
    Path("gone.csv").write_text(f"id\n{NAMES[0]}\n{NAMES[119]}\n")
    write_lines("cut.edgelist", [(NAMES[3], NAMES[6])])
    run(f"stream remove live {NAMES[1]} --nodes gone.csv")
    run("stream remove live --edges cut.edgelist")
    facts = info()
    assert (facts["nodes"], facts["removed"], facts["inferred"]) == (ALL - 3, 3, 19)
    beside_removed = {name for pair in PAIRS if {*pair} & {*NAMES[:2], NAMES[119]} for name in pair}
    assert facts["stale"] == len(beside_removed & {*NAMES[OLD:119]}) and facts["log_bytes"] > 0
    assert f"stale      {facts['stale']}" in run("stream info live").stdout
    run("stream refresh live --out changed.emb")
    changes = f"stream export live --since {version} --out since.emb --removed-out removed.txt"
    run(changes)
    assert_same_table("since.emb", "changed.emb")
    assert Path("removed.txt").read_text().split() == [NAMES[0], NAMES[1], NAMES[119]]
    run("stream compact live")
    assert (info()["stale"], info()["log_bytes"]) == (0, 0)
    assert NAMES[1].encode() not in stored_bytes(Path("live"))
    refusal = run(changes, 2).stderr
    assert "erased the names of 3 nodes" in refusal and "by_id" not in refusal


@pytest.mark.parametrize("suffix", [".csv", ".tsv.gz", ".edgelist", ".parquet"])
def test_the_exported_graph_reads_back(suffix):
    run(CREATE)
    Path("odd.csv").write_text(f'source,target,weight\n"#a,b",{NAMES[0]},0.25\n')
    run("stream add live --edges odd.csv")
    run(f"stream export live --edges-out graph{suffix}")

    def weights(path):
        graph = read_edges(path, set(NAMES))
        pairs = [frozenset(graph.ids[end] for end in ends) for ends in graph.index.T]
        return dict(zip(pairs, np.ones(len(pairs)) if graph.weight is None else graph.weight, strict=True))

    assert weights(f"graph{suffix}") == weights("old.edgelist") | weights("odd.csv")


@pytest.mark.filterwarnings("ignore::depthlap_pyg.errors.UnreachedWarning")
def test_a_stream_that_goes_by_number():
    expected, new = worlds.stream_of("types"), worlds.OLD
    expected.save("live")
    write_lines("new.edgelist", [(new, 0, 2.0), (new + 1, new, 0.5)])
    write_lines("types.txt", [(new + 1, 0), (new, 2)])
    for _ in range(2):
        run("stream add live --edges new.edgelist --node-types types.txt --batch-id a")
    run("stream remove live 3 7")
    expected.add(torch.tensor([[new, new + 1], [0, new]]), torch.tensor([2.0, 0.5]), node_type=[2, 0])
    expected.remove([3, 7])
    torch.testing.assert_close(NodeStream.open("live", read_only=True).export()[:2], expected.export()[:2])
    assert "goes by number" in run("stream remove live ann", 2).stderr


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (CREATE, "exists already"),
        ("stream info .", "has no stream.json"),
        ("stream add live --edges grown.edgelist", "would count twice"),
        ("stream add live --edges arrivals.edgelist --out new.npy", "has no ids"),
        ("stream add live --edges arrivals.edgelist --out missing/new.emb", "does not exist"),
        ("stream export live --out live/table-1/model.safetensors", "inside the stream's folder"),
        ("stream export live", "Name what to write"),
        ("stream export live --removed-out removed.csv", "needs --since"),
        ("stream remove live", "Give either"),
        ("stream replace live", "Pass the retrained table"),
        ("stream replace live --target-vectors old.emb", "has one side"),
        ("stream export live --out all.csv --keep-schema --error-column", "has no place"),
        (f"stream remove live {NAMES[0]} nobody", "such as 'nobody'"),
    ],
)
def test_a_refused_command_changes_nothing(command, message):
    run(CREATE)
    assert message in run(command, 2).stderr
    assert info()["version"] == 0


def test_an_empty_list_of_nodes_refreshes_none_and_readers_run_beside_a_writer():
    run(CREATE)
    run("stream add live --edges arrivals.edgelist")
    run(f"stream remove live {NAMES[0]}")
    Path("none.txt").write_text("id\n")
    assert "0 vectors changed" in run("stream refresh live --nodes none.txt --out none.csv").stderr
    with NodeStream.open("live"):
        assert info()["stale"] == 2
        assert "already has a writer" in run("stream compact live", 2).stderr


@pytest.mark.parametrize("users", ["--vectors users.csv", ""])
def test_two_sides(users):
    tables, old, arriving = purchases.shop()
    for name, x in zip(("users.csv", "items.csv"), tables, strict=True):
        write_vectors(Path(name), list(map(str, range(len(x)))), x)
    for name, pairs in {"old": old, "arriving": arriving, "all": old + arriving}.items():
        Path(f"{name}.csv").write_text("user_id,item_id\n" + "".join(f"{u},{i}\n" for u, i in pairs))
    given = f"{users} --target-vectors items.csv"
    outputs = "--out eu.csv --target-out ei.csv"
    run(f"embed {given} --edges all.csv --old-edges old.csv {outputs} --set refine=false")
    run(f"stream create live {given} --edges old.csv")
    assert "would count twice" in run("stream add live --edges all.csv", 2).stderr
    assert "--target-out writes them" in run("stream add live --edges arriving.csv --out new.csv").stderr
    assert len(by_id("new.csv")) == purchases.USERS - purchases.OLD_USERS
    run("stream refresh live")
    version = int(run("stream export live --out u.csv --target-out i.csv --edges-out graph.csv").stdout)
    assert_same_table("u.csv", "eu.csv")
    assert_same_table("i.csv", "ei.csv")
    assert {*Path("graph.csv").read_text().split()[1:]} == {*Path("all.csv").read_text().split()[1:]}
    assert "--side source or target" in run("stream remove live 7", 2).stderr
    run("stream remove live 7 --side target")
    run(f"stream export live --since {version} --removed-out removed.csv")
    assert Path("removed.csv").read_text() == "id,side\n7,target\n"


def test_relations_and_a_complex_table():
    names, facts = turning.NAMES, turning.FACTS
    write_vectors(Path("entities.npz"), names, turning.ring(torch.complex64)[1].numpy())
    arriving = [("new", "next", names[60]), (names[0], "far", "new")]
    for name, rows in {
        "old": facts,
        "arriving": arriving,
        "all": facts + arriving,
        "cut": arriving[1:],
    }.items():
        Path(f"{name}.tsv").write_text("".join("\t".join(row) + "\n" for row in rows))
    run("embed --vectors entities.npz --edges all.tsv --only-new --out expected.npz")
    run("stream create live --vectors entities.npz --edges old.tsv")
    assert "cannot hold complex" in run("stream add live --edges arriving.tsv --out new.csv", 2).stderr
    run("stream add live --edges arriving.tsv --out new.npz")
    assert_same_table("new.npz", "expected.npz")
    run("stream remove live --edges cut.tsv")
    run("stream export live --edges-out graph.tsv")
    header, *found = (tuple(line.split()) for line in Path("graph.tsv").read_text().splitlines())
    assert header == ("head", "relation", "tail") and sorted(found) == sorted(facts + arriving[:1])
    assert (info()["stale"], info()["columns"]) == (1, 3)


@pytest.mark.parametrize(
    ("content", "flags", "expected"),
    [
        ("\ufeff1\r\n2\r\n".encode(), "", [1, 2]),
        ("user_id\n1\n2\n".encode("utf-16"), "", [1, 2]),
        (b'"1",\n"2",\n,\n', "", [1, 2]),
        (b"id,reason\n1,5\n2,9\n", "", [1, 2]),
        (b",id\n0,5\n1,9\n", "", [5, 9]),
        (b"who;why\n1;5\n2;9\n", "--id-column who", [1, 2]),
        (b"1,5\n2,9\n", "--id-column 1", [1, 2]),
        (b"1,5\n2,9\n", "", []),
        (b"user_id,item_id\n1,5\n", "", []),
    ],
)
def test_a_file_of_nodes_removes_those_that_it_means_or_none(content, flags, expected):
    worlds.stream_of().save("live")
    Path("gone.csv").write_bytes(content)
    run(f"stream remove live --nodes gone.csv {flags}", 0 if expected else 2)
    assert NodeStream.open("live", read_only=True).export(since=0).removed.tolist() == expected


def graph_of_live():
    stream = NodeStream.open("live", read_only=True)
    index, weight = stream.edges()
    names, weight = np.array(stream.names)[index], [1] * index.size(1) if weight is None else weight.tolist()
    return dict(zip(zip(*names.tolist(), strict=True), weight, strict=True))


def test_a_retrained_table_takes_over():
    run(CREATE)
    run("stream add live --edges arrivals.edgelist --batch-id a")
    run(f"stream remove live {NAMES[0]} nobody --missing-ok")
    np.save("retrained.npy", X[:, :4])
    write_lines("names.txt", zip(NAMES[:OLD]))
    assert "20 inferred" in run("stream replace live --vectors retrained.npy --ids names.txt").stderr
    run("stream add live --edges arrivals.edgelist --batch-id a --out again.csv")
    run("stream export live --since 2 --out all.npy --ids-out all.txt --error-column")
    rows = np.load("all.npy")
    assert Path("all.txt").read_text().split()[: OLD - 1] == NAMES[1:OLD]
    assert np.array_equal(rows[: OLD - 1, :4], X[1:, :4]) and not rows[: OLD - 1, 4].any()
    assert np.array_equal(rows[OLD - 1 :, :4], read_vectors("again.csv").x) and rows[OLD - 1 :, 4].all()


@pytest.mark.parametrize(
    ("ids", "rows", "flag"),
    [(NAMES[:50], X[:50], "--missing-ok"), (NAMES[:OLD], np.random.default_rng(0).permutation(X), "--force")],
)
def test_a_table_that_is_cut_short_or_shuffled_needs_a_flag(ids, rows, flag):
    run(CREATE)
    write_vectors(Path("retrained.emb"), ids, rows)
    assert f"pass {flag}" in run("stream replace live --vectors retrained.emb", 2).stderr
    assert info()["version"] == 0
    run(f"stream replace live --vectors retrained.emb {flag}")
    assert np.array_equal(NodeStream.open("live", read_only=True).vectors(ids), rows)


def test_a_batch_in_another_numbering_needs_a_flag():
    run(CREATE)
    members = (
        np.arange(3000).reshape(300, 10) * 3 % 99 + np.arange(300)[:, None] % 3
    )  # Each row of one group.
    renumbered = np.random.default_rng(0).permutation(OLD)
    for name, numbers in {"right": members, "wrong": renumbered[members]}.items():
        write_lines(f"{name}.txt", [(f"{name}-{i}", NAMES[v]) for i, row in enumerate(numbers) for v in row])
    assert "pass --force" in run("stream add live --edges wrong.txt", 2).stderr
    assert info()["version"] == 0
    run("stream add live --edges right.txt")
    run("stream add live --edges wrong.txt --force")
    assert info()["inferred"] == 600


def test_outputs_keep_every_digit_and_hold_no_formula():
    x = X.astype("f8") / 3
    write_vectors(Path("old.npz"), NAMES[:OLD], x)
    run("stream create live --vectors old.npz --edges old.edgelist")
    Path("batch.csv").write_text(f"source,target\n=1+1,{NAMES[0]}\n@gone,{NAMES[1]}\n")
    run("stream add live --edges batch.csv --out new.csv")
    run("stream remove live @gone")
    run("stream export live --out all.csv --edges-out graph.csv")
    run("stream export live --since 0 --removed-out removed.csv")
    for name in ("new.csv", "all.csv", "graph.csv", "removed.csv"):
        cells = [cell for row in csv.reader(Path(name).read_text().splitlines()) for cell in row]
        assert any("=1+1" in cell or "@gone" in cell for cell in cells)
        assert not any(cell.startswith(("=", "@")) for cell in cells)
    table = by_id("all.csv")
    assert np.array_equal([table[name] for name in NAMES[:OLD]], x) and "=1+1" in table
    run("stream remove live --edges graph.csv")
    assert info()["edges"] == 0


def test_export_hands_the_table_back_in_its_own_schema():
    pq.write_table(pa.table({"embedding": X.astype(float).tolist(), "member": NAMES[:OLD]}), "old.parquet")
    run("stream create live --vectors old.parquet --edges grown.edgelist")
    run("stream compact live")
    run("stream export live --out all.parquet --keep-schema")
    assert (
        pq.read_schema("all.parquet").equals(pq.read_schema("old.parquet"))
        and len(by_id("all.parquet")) == ALL
    )


@pytest.mark.parametrize(
    ("batch", "expected"),
    [
        ("0,5,1\n7,0,2\n9,3,0\n", {(0, 5): 1, (7, 0): 2}),
        ("user_id,item_id,plays\n0,5,1\n7,0,2\n9,3,0\n", {(0, 5): 1, (7, 0): 2}),
        ("plays,item_id,user_id\n3,5,0\n", {(0, 5): 3}),
        ("0,5,2000\n", {(0, 5): 2000}),
        ("user_id,item_id,plays\n0.0,5,4\n", {(0, 5): 4}),
        ("user_id,item_id,plays\n", {}),
        ("", {}),
    ],
)
@pytest.mark.parametrize("by_command", [False, True])
def test_a_batch_is_read_by_the_streams_own_shape(batch, expected, by_command):
    plays = [(user, (user + step) % 20, 1 + user % 3) for user in range(20) for step in (1, 2)]
    if by_command:
        np.save("users.npy", X[:20]), np.save("items.npy", X[20:40])
        Path("plays.csv").write_text(
            "user_id,item_id,plays\n" + "".join("{},{},{}\n".format(*p) for p in plays)
        )
        run("stream create live --vectors users.npy --target-vectors items.npy --edges plays.csv")
    else:
        embed(tables := (X[:20], X[20:40]), plays, model=(model := DepthLap()))
        NodeStream(model, tables, plays).save("live")
    before = graph_of_live()
    Path("batch.csv").write_text(batch)
    run("stream add live --edges batch.csv")
    gained = {ends: weight for ends, weight in graph_of_live().items() - before.items() if ends[0] < ends[1]}
    assert gained == {(f"source:{u}", f"target:{i}"): weight for (u, i), weight in expected.items()}


def test_the_flags_of_create_last_and_a_respelled_name_is_refused():
    write_lines("odd.txt", [(2, 7, *pair) for pair in PAIRS])
    run(f"{CREATE} --edges odd.txt --endpoints 3,4 --weights 2 --negative-weights abs")
    write_lines("batch.txt", [(5, -3, "NODE-001", NAMES[0])])
    assert "only by letter case" in run("stream add live --edges batch.txt", 2).stderr
    run("stream add live --edges batch.txt --force")
    assert graph_of_live()["NODE-001", NAMES[0]] == 3
    write_lines("batch.txt", [(5, 1, "NODE-002", NAMES[0])])  # The stream now tells such names apart.
    assert "only by letter case" in run("stream add live --edges batch.txt").stderr


def test_a_stream_of_facts_expects_facts():
    facts = [(str(head), "likes", str((head + 3) % OLD)) for head in range(OLD)]
    embed(table := dict(enumerate(X)), facts, model=(model := DepthLap()))
    NodeStream(model, table, facts).save("live")
    for batch in ("7,likes,900\n", ""):
        Path("batch.csv").write_text(batch)
        run("stream add live --edges batch.csv")
    Path("batch.csv").write_text("7,901\n")
    assert "--relations" in run("stream add live --edges batch.csv", 2).stderr
    assert ("7", "900") in graph_of_live() and info()["edges"] == OLD + 1


def test_ratings():
    case = stars.stars(offset=0.0)
    np.save("users.npy", case.truth[: stars.USERS]), np.save("items.npy", case.truth[stars.USERS :])
    write_lines(
        "stars.txt",
        zip(
            case.edges[0].tolist(), (case.edges[1] - stars.USERS).tolist(), case.ratings.tolist(), strict=True
        ),
    )
    tables = "--vectors users.npy --target-vectors items.npy"
    assert "for ratings" in run(f"stream create live {tables} --edges stars.txt").stderr
    for batch in ([(200, 3, 2), (200, 4, 1)], [(200, 3, -1), (200, 4, 0)], []):
        write_lines("batch.txt", batch)
        run("stream add live --edges batch.txt")
    run(f"stream replace live {tables}")
    run("stream export live --edges-out graph.csv")
    lines = Path("graph.csv").read_text().split()
    assert lines[0] == "source,target,rating" and sorted(
        line for line in lines if line.startswith("200,")
    ) == ["200,3,-1", "200,4,0"]
