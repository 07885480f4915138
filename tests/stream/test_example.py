import runpy
import subprocess
import sys
from pathlib import Path


def test_nightly_swap(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["nightly_swap", "--nodes", "300"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "nightly_swap.py"), run_name="__main__")
    before, after, score = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines())
    assert 0 < after < before / 1.5  # Three eighths of the rows were inferred, and then a fifth.
    assert score > 0.9


def test_follow_events():
    """In a process of its own, since FAISS brings an OpenMP runtime that other tests would then fork with."""
    script = Path(__file__).parents[2] / "examples" / "follow_events.py"
    output = subprocess.check_output([sys.executable, script, "--members", "200"], text=True, timeout=600)
    in_step, score = (line.split()[-1] for line in output.splitlines()[1:])
    assert in_step == "True" and float(score) > 0.9
