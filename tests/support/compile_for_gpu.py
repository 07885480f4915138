"""Compile each Triton kernel for a card that need not be there: `python -m` this, with a compute capability.

It prints each kernel's name. It is a program, since Triton cannot compile once its interpreter is on.
"""

import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type

from depthlap_pyg.kernels.gpu import edge_order, one_launch, products, reach, stepwise
from depthlap_pyg.kernels.gpu.launch import Launch, run
from depthlap_pyg.kernels.gpu.system import System


def compile_in_place_of_launching(launch, device, stream):
    signature = {}
    constants = {}
    for parameter, value in zip(launch.kernel.params, launch.arguments, strict=True):
        if parameter.is_constexpr or value is None:
            signature[parameter.name] = "constexpr"
            constants[parameter.name] = value
        elif isinstance(value, int):
            assert parameter.do_not_specialize, (
                f"Launch cannot tell the kernels for values of {parameter.name} apart"
            )
            signature[parameter.name] = "i32"
        else:
            signature[parameter.name] = mangle_type(value)
    target = GPUTarget("cuda", int(sys.argv[1]), 32)
    source = ASTSource(launch.kernel, signature, constants)
    assert triton.compile(source, target=target, options={"num_warps": launch.warps}).asm["cubin"]
    print(launch.kernel.__name__)


def call_every_kernel(width, weighted):
    ids = torch.zeros(2**15 if weighted else 64, dtype=torch.long)  # With pieces, or without.
    vector = torch.ones(64)
    table = torch.ones(64, width)
    matrix = products.Csr(ids, ids, vector if weighted else None)
    system = System(matrix, matrix, matrix.weight, vector, vector, vector, vector, vector)
    run(products.product(matrix, table, table, **{"rows": ids, "factor": vector} if weighted else {}))
    products.entry_dots(ids, ids, table, table, vector)
    stepwise.iterate(system, table, 0.1, 1)
    edge_order.is_sorted_both_ways(ids, ids)
    one_launch.iterate(system, table, 0.1, 1)
    reach.unreached(ids, ids, vector > 0)


if __name__ == "__main__":
    # No kernel runs, so what the host reads back must be numbers from the start.
    torch.Tensor.new_empty = lambda tensor, *shape, **options: tensor.new_zeros(*shape, **options)
    Launch.on = compile_in_place_of_launching
    call_every_kernel(1, weighted=False)
    call_every_kernel(47, weighted=True)
