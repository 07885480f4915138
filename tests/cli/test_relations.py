import json
from pathlib import Path

import numpy as np
import pytest
import torch

from depthlap_pyg import DepthLap
from depthlap_pyg.io.write import write_vectors
from tests.cli.test_cli import all_scores, by_id, run
from tests.support.facts import FACTS, NAMES, NEW_FACTS, PLACES, TABLE, TURNS, places
from tests.support.lines import write_lines


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_vectors(Path("old.csv"), NAMES, TABLE)
    for name, facts in (("facts.tsv", FACTS), ("new.tsv", NEW_FACTS[::-1])):
        Path(name).write_text("".join("\t".join(fact) + "\n" for fact in facts))


def test_facts_between_tabs_and_a_model_that_keeps_their_names():
    summary = run("fit --vectors old.csv --edges facts.tsv --out model.safetensors").stderr
    assert "243 edges, 123 nodes, 2 relations" in summary
    assert DepthLap.load("model.safetensors").relation_names == ["faces", "next to"]
    command = "embed --vectors old.csv --edges new.tsv --model model.safetensors --out all.csv"
    run(command)
    assert places(by_id("all.csv")) == PLACES
    assert "fitted with relations" in run(f"{command} --relations none", 2).stderr


def test_openke_files_with_a_complex_table():
    number = {name: at for at, name in enumerate([*NAMES, *PLACES])}
    torch.save(torch.from_numpy(TURNS), "old.pt")
    write_lines("entity2id.txt", [[len(number)], *number.items()])
    write_lines("train2id.txt", [[len(FACTS)], *((number[h], number[t], len(r)) for h, r, t in FACTS)])
    command = "embed --vectors old.pt --ids entity2id.txt --edges train2id.txt"
    assert "2 relations" in run(f"{command} --relations 3 --out all.npz").stderr
    assert np.load("all.npz")["vectors"][: len(TURNS)].tobytes() == TURNS.tobytes()
    assert places(by_id("all.npz")) == PLACES
    assert "cannot hold complex numbers" in run(f"{command} --relations 3 --out all.csv", 2).stderr


@pytest.mark.parametrize("table", [TABLE, TURNS], ids=["real", "complex"])
def test_evaluate_uses_the_relations(table):
    write_vectors(Path("old.npz"), NAMES, table)
    run("evaluate --vectors old.npz --edges facts.tsv --json scores.json")
    assert all_scores("scores.json")["fact_mrr"] > 95
    assert '"relations": true' in json.dumps(json.loads(Path("scores.json").read_text()))
