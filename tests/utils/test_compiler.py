import os
import subprocess
import sys

KERNELS = """
from depthlap_pyg.utils.compiler import kernel

from . import helpers
from .deep.limits import OFFSET


@kernel
def answer():
    return OFFSET + helpers.scaled(1)
"""
HELPERS = """
from depthlap_pyg.utils.compiler import helper

from .deep import FACTOR


@helper
def scaled(value):
    return FACTOR * value
"""
RUN = "from sample.kernels import answer; print(answer(), sum(answer.stats.cache_hits.values()))"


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
