import gc
import importlib.util
import multiprocessing
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.optimize import isotonic_regression

from tests.conftest import need
from tests.ops.cases import (
    CASES,
    THREAD_CASES,
    TRITON_CASES,
    assert_matches_definition,
    gpu_only_cases,
    kl_ratio_cases,
    kl_row_cases,
    moved,
    rand,
)
from torchreduce.ops.algebra import coarsening
from torchreduce.ops.algebra.matrices import SparseRows, csr
from torchreduce.ops.layout import forces, momentum_step, repulsion_plan
from torchreduce.ops.pairs import isotonic
from torchreduce.ops.search import affinities, neighbors, neighbors_cpu
from torchreduce.ops.search.index import Index
from torchreduce.runtime import dispatch, threads


@pytest.mark.parametrize(("operation", "arguments"), CASES, ids=lambda v: getattr(v, "__name__", ""))
def test_kernel_equals_definition(operation, arguments, device):
    arguments = [moved(argument, device) for argument in arguments]
    assert_matches_definition(operation, operation.cpu_kernel if device == "cpu" else operation, arguments)


@pytest.mark.parametrize(
    ("operation", "arguments"), [*gpu_only_cases()], ids=lambda v: getattr(v, "__name__", "")
)
def test_gpu_kernel_equals_definition(operation, arguments, gpu):
    assert_matches_definition(operation, operation, [moved(argument, gpu) for argument in arguments])


@pytest.mark.slow
@pytest.mark.parametrize(
    "mode",
    [
        "interpret",
        "compile 90",
        *(
            pytest.param(f"compile {card}", marks=pytest.mark.exhaustive)
            for card in (80, 100, "gfx90a gfx1100")
        ),
    ],
)
def test_triton_kernels_without_a_gpu(mode):
    need(importlib.util.find_spec("triton"), "Triton is not installed")
    environment = os.environ | {"TRITON_INTERPRET": str(int(mode == "interpret"))}
    command = [sys.executable, "-m", "tests.ops.triton_without_gpu", *mode.split()]
    run = subprocess.run(
        command, env=environment, cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    assert run.stdout.strip() == f"{len({operation for operation, _ in TRITON_CASES})} kernels"


@pytest.mark.parametrize("fault", ["no numba", "fails to build"])
def test_a_cpu_kernel_that_cannot_be_built_gives_way_to_its_definition(fault, monkeypatch):
    from torchreduce.runtime.compiling import kernel

    def beyond_numba(points):
        return object()

    def load(backend):
        if fault == "no numba":
            raise ImportError("No module named 'numba'")
        return lambda points: kernel(beyond_numba)(points.numpy())

    operation, points = dispatch.Operation(torch.sin, 0, None), torch.ones(3)
    monkeypatch.setattr(operation, "_import", load)
    with pytest.warns(dispatch.KernelFallbackWarning, match="CPU kernel for sin") as caught:
        assert all(torch.equal(operation(points), points.sin()) for _ in range(2))
    assert len(caught) == 1


@pytest.mark.parametrize("fault", ["missing", "fails to build", "differs"])
def test_a_faulty_triton_kernel_is_tried_once_and_replaced(fault, monkeypatch):
    operation, calls = dispatch.Operation(forces.repulsion.definition, 0, forces.repulsion.example), []

    def kernel(*arguments):
        if fault == "fails to build":
            raise RuntimeError("ptxas")
        return tuple(1.01 * part for part in operation.definition(*arguments))

    def load(backend):
        calls.append(backend)
        return importlib.import_module("no_such_triton") if fault == "missing" else kernel

    monkeypatch.setattr(operation, "_import", load)
    with pytest.warns(dispatch.KernelFallbackWarning, match="repulsion"):
        assert operation.trusted_cuda_kernel(rand(5, 2)) is operation.definition
    assert operation.trusted_cuda_kernel(rand(9, 2)) is operation.definition
    assert calls == ["cuda"]


@pytest.mark.parametrize(("n", "p", "k"), [(2, 1, 1), (129, 3, 128), (700, 11, 15), (2500, 43, 30)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("as_pairs", [False, True])
def test_neighbours_are_exact(n, p, k, dtype, as_pairs, device, monkeypatch):
    monkeypatch.setattr(neighbors_cpu, "MULTIPLIES_PAIRS", as_pairs)
    x = (rand(n, p, dtype=dtype) / torch.arange(1, p + 1)).to(device)
    for queries in (None, x[:77] * 1.1):
        found, indices = neighbors.build_index(x, n).search(k, queries=queries)
        everything = torch.cdist((x if queries is None else queries).double(), x.double())
        if queries is None:
            everything.fill_diagonal_(torch.inf)
        everything = everything.to(dtype)
        torch.testing.assert_close(found, everything.topk(k, largest=False).values, rtol=1e-4, atol=1e-6)
        torch.testing.assert_close(found, everything.gather(1, indices.long()), rtol=1e-4, atol=1e-6)
        torch.testing.assert_close(
            found, neighbors.build_index.definition(x, n).search(k, queries=queries)[0], rtol=1e-4, atol=1e-6
        )


def test_both_ways_of_merging_nodes_give_one_graph():
    graph = torch.cdist(rand(300, 3), rand(300, 3)).neg().add(0.25).clamp_min(0).to_sparse_csr()
    arguments = graph.values(), graph.col_indices(), graph.crow_indices(), 1 + rand(300).double()
    results = []
    for merge in (coarsening.merged_nodes.cpu_kernel, coarsening.merged_nodes.definition):
        groups, values, columns, starts = merge(*arguments)
        size = len(starts) - 1
        results.append((groups, csr(starts.long(), columns.long(), values, (size, size)).to_dense()))
    torch.testing.assert_close(*results)
    assert 10 < size < 150
    pieces = coarsening.connected_pieces.cpu_kernel(*arguments[:3], 0.13)
    assert torch.equal(pieces, coarsening.connected_pieces.definition(*arguments[:3], 0.13))
    assert 5 < pieces.max() < 200


def test_both_solvers_of_kl_rows_find_the_same_coefficients():
    for operation, arguments in kl_row_cases():
        found, wanted = operation.cpu_kernel(*arguments), operation.definition(*arguments)
        torch.testing.assert_close(found, wanted, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("operation", "arguments"), [*kl_ratio_cases()], ids=lambda v: getattr(v, "__name__", "")
)
def test_kl_ratios_equal_their_definition(operation, arguments):
    assert_matches_definition(operation, operation.cpu_kernel, arguments)


def test_probabilities_have_the_perplexity(device):
    p = affinities.conditional_probabilities(rand(300, 30).sort().values.to(device), 10.0)
    torch.testing.assert_close(
        torch.special.entr(p).sum(1).exp(), torch.full_like(p[:, 0], 10), rtol=1e-5, atol=0
    )


@pytest.mark.parametrize("route", ["__call__", "definition"])
@pytest.mark.parametrize("is_fuzzy", [False, True])
def test_weights_are_made_symmetric(route, is_fuzzy, device):
    near, weights = rand(300, 300).argsort()[:, :30].to(device), rand(300, 30).to(device)
    one_way = weights.new_zeros(300, 300).scatter_(1, near, weights)
    edges = SparseRows.from_neighbors(near.int(), weights)
    back = getattr(affinities.reversed_edges, route)(near.int(), weights, 0, slice(0, 300))
    both = getattr(affinities.merged_edges, route)(edges.starts, edges, back, 300, is_fuzzy)
    dense = torch.zeros_like(one_way).index_put_(
        (both.rows(), both.columns.long()), both.values, accumulate=True
    )
    torch.testing.assert_close(dense, one_way + one_way.T - is_fuzzy * one_way * one_way.T)


@pytest.mark.parametrize("width", [1e-6, 0.1, 10, 100])
@pytest.mark.parametrize("dimensions", [2, 3])
def test_the_fast_field_is_the_exact_one(width, dimensions, device):
    points = (width * rand(30_001, dimensions) * torch.tensor([1, 0.4, 0.7][:dimensions])).to(device)
    force, potential = repulsion_plan.plan_repulsion(points).field_of(points)(points[:500])
    exact_force, exact_potential = forces.repulsion(points[:500], points)
    assert (force - exact_force).norm() < 0.015 * exact_force.norm()
    assert float(potential.sum()) == pytest.approx(float(exact_potential.sum()), rel=5e-3)


@pytest.mark.parametrize("width", [2, 3])
def test_the_descent_kernel_equals_its_definition(width):
    states = [
        [rand(101, width), 8 * rand(width, 101).T.contiguous() - 4, rand(101, width).flip(0)]
        for _ in range(2)
    ]
    step = 6 * rand(102, width)[1:] - 3
    momentum_step.momentum_step(*states[0], step, 0.8, 5.0)
    momentum_step.momentum_step.definition(*states[1], step, 0.8, 5.0)
    torch.testing.assert_close(*states)


@pytest.mark.parametrize("n", [1, 63, 65, 20_001, 140_001])
@pytest.mark.parametrize("weighted", [False, True])
def test_isotonic_regression_equals_scipys(n, weighted, device):
    order = rand(n).argsort()
    values = (order.argsort() / n + rand(n + 1, dtype=torch.float64)[1:]).to(device)
    weights = rand(n + 2, dtype=torch.float64)[2:].to(device) + 0.1 if weighted else None
    w = weights.cpu()[order].numpy() if weighted else np.ones(n)
    v = values.cpu()[order].numpy()
    wanted = isotonic_regression(v, weights=w).x
    for fit in (isotonic.isotonic, isotonic.isotonic.definition):
        out = torch.empty_like(values)
        misfit, size = fit(values, order.to(device), weights, out)
        np.testing.assert_allclose(out.cpu()[order], wanted, rtol=1e-10)
        np.testing.assert_allclose([float(misfit), float(size)], [w @ (v - wanted) ** 2, w @ v**2], atol=1e-9)


@pytest.fixture(params=["torch's threads", "a pool"])
def on_threads(request, monkeypatch):
    """Calls a function on some number of threads, with even the smallest job divided among them."""
    monkeypatch.setattr(threads, "SERIAL_COST", 0)
    if request.param == "a pool":
        monkeypatch.setattr(threads, "_openmp_team", lambda: None)

    def call(count, function, *arguments):
        monkeypatch.setattr(
            torch, "get_num_threads", lambda: count
        )  # BLAS, whose sums do vary, keeps its own
        return function(*arguments)

    return call


def test_no_kernel_depends_on_the_number_of_threads(on_threads):
    for operation, arguments in [*CASES, *THREAD_CASES]:
        results = []
        for count in (1, 2, 5):
            own = [
                part.clone() if isinstance(part, torch.Tensor) else part for part in arguments
            ]  # some are written to
            written = [part for part in own if isinstance(part, torch.Tensor)]
            result = on_threads(count, operation.cpu_kernel, *own)
            if isinstance(result, Index):
                result = result.search(9), result.search(9, probe_radius=0.2)
            results.append([result, written])
        for other in results[1:]:
            torch.testing.assert_close(
                other, results[0], rtol=0, atol=0, equal_nan=True, msg=operation.__name__
            )


def test_every_cpu_kernel_is_tried_on_threads():
    made = (value for value in gc.get_objects() if type(value) is dispatch.Operation)
    declared = {value for value in made if value.definition.__module__.startswith("torchreduce.")}
    assert {operation.__name__ for operation in declared if operation.cpu_threshold is not None} == {
        operation.__name__ for operation, _ in [*CASES, *THREAD_CASES]
    }


def test_threads_share_the_work_and_pass_errors_on(on_threads):
    assert len(on_threads(3, threads_at_work, 3)) == 3
    with pytest.raises(ZeroDivisionError):
        threads.in_parallel(lambda start, stop: 1 / (stop - 100), 100, 1e9)


def test_a_pool_keeps_its_threads_and_serves_a_call_within_a_call(monkeypatch):
    monkeypatch.setattr(threads, "_openmp_team", lambda: None)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    assert threads_at_work(3) == threads_at_work(3)
    done = []
    threads.in_parallel(lambda *_: threads.in_parallel(lambda *rows: done.append(rows), 3, 1e6), 3, 1e6)
    assert sorted(done) == sorted([(0, 1), (1, 2), (2, 3)] * 3)


def threads_at_work(count):
    meeting, seen = threading.Barrier(count, timeout=30), set()
    threads.in_parallel(lambda *_: (seen.add(threading.current_thread().name), meeting.wait()), count, 1e9)
    return seen


def repel_in_child(points, wanted):
    assert len(threads_at_work(2)) == 2
    assert np.array_equal(forces.repulsion(points, points)[0], wanted)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork here")
def test_kernels_run_on_threads_in_a_forked_child(on_threads):
    points = rand(2000, 2)
    wanted = on_threads(2, forces.repulsion, points, points)[0]
    child = multiprocessing.get_context("fork").Process(target=repel_in_child, args=(points, wanted))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
