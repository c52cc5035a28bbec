"""Runs in a process of its own: `interpret` checks the Triton kernels' values, `compile` their build."""

import re
import subprocess
import sys
import tempfile

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle
from triton.runtime.jit import JITFunction, mangle_type

from tests.ops.cases import TRITON_CASES, assert_matches_definition, rand
from torchreduce.ops.algebra import nonnegative
from torchreduce.ops.search import affinities

AMD_LANES = {"gfx90a": 64, "gfx1100": 32}


def typed_truth_values(binary_op):
    """The interpreter gives a comparison its operands' type, and then refuses masks that are made from it."""

    def retyped(*arguments):
        result = binary_op(*arguments)
        return TensorHandle(result.data, tl.int1) if result.data.dtype == bool else result

    return retyped


def interpret():
    InterpreterBuilder.binary_op = typed_truth_values(InterpreterBuilder.binary_op)
    for operation, arguments in TRITON_CASES:
        assert_matches_definition(operation, operation.cuda_kernel, arguments)
        assert operation.trusted_cuda_kernel(*arguments) is operation.cuda_kernel
    return len({operation for operation, _ in TRITON_CASES})


def registers_and_spills(binary):
    with tempfile.NamedTemporaryFile() as file:
        file.write(binary)
        file.flush()
        usage = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True
        )
    return tuple(int(re.search(rf"{name}:(\d+)", usage)[1]) for name in ("REG", "STACK"))


def at_usual_sizes():
    """Those whose binaries differ from the awkward cases'."""
    for k, dtype in ((10, torch.float64), (20, torch.float32), (50, torch.float32), (100, torch.float32)):
        row = rand(1, 1, k, dtype=dtype)
        yield nonnegative.nonnegative_descent, (row, row, row.mT @ row, 10, 0.0)
    for width in (90, 256, 2048, 8192):
        yield affinities.conditional_probabilities, (rand(1, width), 30.0)


def compile_all(*targets):
    built = {}

    def build_instead(kernel, *arguments, grid, warmup, **options):
        given = dict(zip(kernel.params, arguments, strict=True))
        assert all(p.is_constexpr or p.do_not_specialize for p in given), kernel
        constants = {p.name: value for p, value in given.items() if p.is_constexpr}
        signature = {p.name: "constexpr" if p.is_constexpr else mangle_type(v) for p, v in given.items()}
        for target in targets:
            key = (kernel.__name__, target, str(signature), str(constants))
            if key not in built:
                source = triton.compiler.ASTSource(kernel, signature, constants)
                if target in AMD_LANES:
                    built[key] = triton.compile(source, GPUTarget("hip", target, AMD_LANES[target]), options)
                    assert built[key].asm["hsaco"]
                    continue
                code = triton.compile(source, GPUTarget("cuda", int(target), 32), options).asm
                built[key] = registers_and_spills(code["cubin"])
                assert built[key][1] == 0, f"{key} spills {built[key][1]} bytes"
                if kernel.__module__.endswith("distances_cuda"):
                    assert not re.search(r"(sqrt|rcp|div)\.(approx|full)", code["ptx"]), key
                assert ("mma" in code["ptx"]) == (kernel.__name__ == "_collect"), key

    JITFunction.run = build_instead
    cases = [*TRITON_CASES, *at_usual_sizes()]
    for operation, arguments in cases:
        operation.cuda_kernel(*arguments)
    assert len({key[0] for key in built}) >= len({operation for operation, _ in cases})
    return len({operation for operation, _ in cases})


if __name__ == "__main__":
    print({"interpret": interpret, "compile": compile_all}[sys.argv[1]](*sys.argv[2:]), "kernels")
