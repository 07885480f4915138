import os
import subprocess
import sys

import numba
import pytest

from depthlap_pyg.kernels import compiler

KERNELS = """
from depthlap_pyg.kernels.compiler import kernel

from . import helpers
from .deep.limits import OFFSET


@kernel
def answer():
    return OFFSET + helpers.scaled(1)
"""
HELPERS = """
from depthlap_pyg.kernels.compiler import helper

from .deep import FACTOR


@helper
def scaled(value):
    return FACTOR * value
"""
RUN = """
from depthlap_pyg.kernels.compiler import is_cached
from sample.kernels import answer

found, value, hits = is_cached(answer), answer(), sum(answer.stats.cache_hits.values())
assert found == hits
print(value, hits)
"""


def test_machine_code_is_kept_until_any_file_that_it_draws_on_changes(tmp_path):
    def write(name, text):
        path = tmp_path / "sample" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        os.utime(path, (1, 1))  # An installer may keep both the time and the size.

    def result_and_hits():
        output = subprocess.check_output([sys.executable, "-B", "-c", RUN], cwd=tmp_path, text=True)
        return tuple(map(int, output.split()))

    write("kernels.py", KERNELS)
    write("helpers.py", HELPERS)
    write("deep/__init__.py", "FACTOR = 2")
    write("deep/limits.py", "OFFSET = 10")
    assert [result_and_hits(), result_and_hits()] == [(12, 0), (12, 1)]
    write("deep/limits.py", "OFFSET = 20")
    assert result_and_hits() == (22, 0)
    write("deep/__init__.py", "FACTOR = 3")
    assert result_and_hits() == (23, 0)
    write("helpers.py", HELPERS.replace("*", "-"))
    assert result_and_hits() == (22, 0)


def test_an_installation_that_cannot_be_written_keeps_its_kernels_in_the_users_cache(tmp_path):
    (tmp_path / "sample").mkdir()
    (tmp_path / "sample" / "__pycache__").touch()  # Unlike permissions, a file in its place stops root too.
    (tmp_path / "sample" / "kernels.py").write_text(
        KERNELS.split("from . ")[0] + "@kernel\ndef answer(): return 7"
    )
    home = str(tmp_path / "home")
    env = os.environ | {"HOME": home, "XDG_CACHE_HOME": home, "NUMBA_CACHE_DIR": ""}
    env["PYTHONPATH"] = os.pathsep.join(sys.path)
    runs = [subprocess.check_output([sys.executable, "-c", RUN], cwd=tmp_path, env=env) for _ in range(2)]
    assert [run.split() for run in runs] == [[b"7", b"0"], [b"7", b"1"]]
    assert list((tmp_path / "home").rglob("*.nbc"))


# Permissions do not stop root, so this fails Numba's own test of whether a folder can be written.
READ_ONLY = """
import sys, tempfile

create = tempfile.TemporaryFile


def refuse(dir):
    if dir.startswith(tuple(sys.argv[1:])):
        raise PermissionError
    return create(dir=dir)


tempfile.TemporaryFile = refuse
"""


@pytest.mark.parametrize(("given", "read_only"), [("", ""), ("kernels", "kernels")])
def test_kernels_that_were_compiled_into_a_read_only_image_are_used(tmp_path, given, read_only):
    (tmp_path / "sample").mkdir()
    source = KERNELS.split("from . ")[0] + "@kernel\ndef answer(): return 7"
    (tmp_path / "sample" / "kernels.py").write_text(source)
    home = str(tmp_path / "home")
    env = os.environ | {"HOME": home, "XDG_CACHE_HOME": home, "PYTHONPATH": os.pathsep.join(sys.path)}
    env["NUMBA_CACHE_DIR"] = given and str(tmp_path / given)

    def result_and_hits(*closed):
        command = [sys.executable, "-c", READ_ONLY + RUN, *closed]
        return subprocess.check_output(command, cwd=tmp_path, env=env).split()

    assert result_and_hits() == [b"7", b"0"]
    assert result_and_hits(tmp_path / read_only) == [b"7", b"1"]


@pytest.mark.parametrize("on_terminal", [True, False])
def test_compiling_says_so_once_on_a_terminal(monkeypatch, capsys, on_terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: on_terminal)
    compiler._explain_the_wait.cache_clear()
    numba.njit(lambda: 1)()
    assert not capsys.readouterr().err  # The user's own kernel.
    for _ in range(2):
        scope = {}
        exec("def one(): return 1", scope)  # It has no file, and so no cache.
        compiler.kernel(scope["one"])()
    assert capsys.readouterr().err.count("compiling kernels") == on_terminal
