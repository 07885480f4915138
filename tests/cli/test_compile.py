import subprocess
import sys

from click.testing import CliRunner

from depthlap_pyg.cli import main

# A kernel that came from the cache brings those that it calls along, which then show no machine code.
LEFT_OUT = """
import gc

from numba.core.dispatcher import Dispatcher

from depthlap_pyg.cli import compiling

compiling._DTYPES = compiling._DTYPES[:1]
compiling.compile_kernels(lambda _: None)
found = [one for one in gc.get_objects() if issubclass(type(one), Dispatcher)]
ours = [one for one in found if one.__module__.startswith("depthlap_pyg")]
called = {name for one in ours for name in one.__code__.co_names}
kernels = [one for one in ours if one.targetoptions.get("nogil")]
print(len(kernels), *(one.__name__ for one in kernels if not one.overloads and one.__name__ not in called))
"""


def test_it_reaches_every_kernel_but_the_one_for_the_oldest_folders(as_users_run_it):
    count, *left_out = subprocess.check_output([sys.executable, "-c", LEFT_OUT], text=True).split()
    assert int(count) > 30 and set(left_out) <= {"_is_sound"}


def test_it_does_not_pretend_where_kernels_are_off(as_users_run_it):
    result = CliRunner().invoke(main, ["compile"], env={"DEPTHLAP_KERNELS": "never"})
    assert result.exit_code == 2 and "DEPTHLAP_KERNELS" in result.output
