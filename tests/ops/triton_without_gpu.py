"""Runs in a process of its own: `interpret` checks the Triton kernels' values, `compile` their build."""

import sys

import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction, mangle_type

from tests.ops.cases import TRITON_CASES, assert_matches_definition


def interpret():
    for operation, arguments in TRITON_CASES:
        assert_matches_definition(operation, operation.cuda_kernel, arguments)
        assert operation.trusted_cuda_kernel(arguments[0]) is operation.cuda_kernel
    return len({operation for operation, _ in TRITON_CASES})


def compile_all():
    built = {}

    def build_instead(kernel, *arguments, grid, warmup, num_warps=4):
        given = dict(zip(kernel.params, arguments, strict=True))
        # As at a launch, an integer that happens to be 1 is compiled in.
        ones = {
            p for p, value in given.items() if type(value) is int and value == 1 and not p.do_not_specialize
        }
        constants = {p.name: value for p, value in given.items() if p.is_constexpr or p in ones}
        signature = {p.name: "constexpr" if p.name in constants else mangle_type(v) for p, v in given.items()}
        for capability in (80, 90):
            key = (kernel.__name__, capability, str(signature), str(constants))
            if key not in built:
                source = triton.compiler.ASTSource(kernel, signature, constants)
                built[key] = triton.compile(
                    source, GPUTarget("cuda", capability, 32), {"num_warps": num_warps}
                )
                assert built[key].asm["cubin"]

    JITFunction.run = build_instead
    for operation, arguments in TRITON_CASES:
        operation.cuda_kernel(*arguments)
    return len({key[0] for key in built})


if __name__ == "__main__":
    print({"interpret": interpret, "compile": compile_all}[sys.argv[1]](), "kernels")
