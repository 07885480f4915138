"""The interpreter runs code that Triton's compiler would refuse, so each kernel is compiled too."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from depthlap_pyg.kernels import gpu

pytest.importorskip("triton")


@pytest.mark.parametrize("capability", ["80", "90"])
def test_every_kernel_compiles(capability):
    sources = "".join(path.read_text() for path in Path(gpu.__file__).parent.glob("*.py"))
    launched = set(re.findall(r"\bLaunch\(\s*(\w+),", sources))
    program = [sys.executable, "-m", "tests.support.compile_for_gpu", capability]
    env = os.environ | {"TRITON_INTERPRET": "0"}
    compiled = subprocess.check_output(program, env=env, cwd=Path(__file__).parents[2], text=True)
    assert set(compiled.split()) == launched and len(launched) >= 7
