"""Inputs of awkward sizes for every operation that has a kernel."""

import itertools

import torch

from torchreduce.methods.linear.factorisation import kl_ratios, kl_rows
from torchreduce.methods.linear.factorisation.cells import DenseTile, SparseTile
from torchreduce.methods.linear.factorisation.penalty import Penalty
from torchreduce.ops.algebra import (
    centring,
    coarsening,
    contrasts,
    kernel_functions,
    nonnegative,
    products,
    sparse,
)
from torchreduce.ops.algebra.matrices import SparseRows, take_rows
from torchreduce.ops.layout import far_groups, forces, momentum_step, potential_grid, sampled_forces, splines
from torchreduce.ops.pairs import distances, isotonic, ranks, rough_isotonic, stress
from torchreduce.ops.search import affinities, candidates, duplicates, neighbors, paths, sparse_index

FLOATS = (torch.float32, torch.float64)


def rand(*shape, dtype=torch.float32):
    return torch.rand(*shape, dtype=dtype, generator=torch.Generator().manual_seed(sum(shape)))


def sparse_rows(m, n):
    counts = (rand(m) * 150).long() * (torch.arange(m) != 1)
    total = int(counts.sum())
    starts = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
    return SparseRows(starts, (rand(total) * n).int(), rand(total) / 50)


def distance_cases():
    for dtype in FLOATS:
        for m, n, p in ((1, 1, 1), (3, 33, 2), (67, 130, 9), (33, 35, 37), (201, 70, 67)):
            a, b = rand(m, p, dtype=dtype), rand(n, p, dtype=dtype)
            clumps = (a > 0.5)[torch.arange(m) % 2] + a / 1000
            for pair in ((a, b), (a, a), (a + 1000, b + 1000), (clumps, clumps)):
                yield distances.euclidean, pair
            ones = (a * (torch.arange(m) > 1)[:, None]).round()
            for rule in (distances.PRESENCE, distances.ABUNDANCE):
                for pair in ((ones, ones), (ones, b.round()), (ones, b)):
                    yield distances.between, (*pair, torch.full((p,), rule))
            mixed = distances.INTERVAL + torch.arange(p) % 4
            holed = [(4 * t).floor().where(t < 0.75, torch.nan) for t in (a, b)]
            for rules, pair in ((mixed * 0, (a, b)), (mixed * 0 + 1, (a, b)), (mixed, holed)):
                yield distances.between, (*pair, rules)
                yield distances.at_offsets, (pair[1], torch.arange(n)[::3].contiguous(), rules)


def force_cases():
    for m, n in ((1, 2), (9, 7), (37, 261)):
        for width in (2, 3):
            points, sources = 10 * rand(m, width), 10 * rand(n, width)
            yield forces.repulsion, (points, sources)
            yield forces.attraction, (points, sources, sparse_rows(m, n))
            yield forces.log_ratio, (points, sources, sparse_rows(m, n))
        points, frame = 14 * rand(n, 2) - 2, torch.tensor([-1.0, 0.5, 2.0])  # some are off the grid
        yield splines.spread, (points, frame, (30, 27))
        yield splines.interpolate, (points, frame, rand(30, 27))
        yield (
            far_groups.grouped_repulsion,
            (20 * rand(m, 3), 20 * rand(n, 1, 3) + 3 * rand(n, far_groups.GROUP, 3)),
        )
        yield potential_grid.bounds, (points,)


def sampled_cases():
    laws = (sampled_forces.UMAP_FORCE, sampled_forces.PACMAP_FORCE, sampled_forces.LOCALMAP_FORCE)
    for (m, n, width), force_kind in itertools.product(((1, 2, 2), (37, 261, 2), (9, 20, 6)), laws):
        y, edges, order = 12 * rand(n, width), sparse_rows(m, n), torch.arange(n + sampled_forces.RUN) * 7 % n
        edges = edges._replace(values=50 * edges.values - 0.2 * bool(force_kind))
        epoch, extra = (
            sampled_forces.Epoch(force_kind, 1.5, 0.9, 3, 2**31 - 5, 0.5, 0.7, 0.9),
            rand(m, width) if force_kind else None,
        )
        yield sampled_forces.transposed_rows, (y, order)
        yield (
            sampled_forces.sampled_step,
            (y, y[order].T.contiguous(), n - m, edges, 9 * rand(m), extra, 1 + rand(m, 2, width), epoch),
        )
    odd = torch.tensor([0, -0.0, torch.nan, torch.inf, -torch.inf, -1.5, 1e-40])
    for dtype in FLOATS:
        yield duplicates.row_hashes, (odd[(7 * rand(33, 19)).long()].to(dtype),)


def stress_cases():
    for dtype in FLOATS:
        for n, k, m in ((2, 1, 1), (9, 2, 4), (37, 3, 18), (531, 2, 67), (24, 5, 3)):
            y, targets = rand(n, k, dtype=dtype), (rand(m, n, dtype=dtype) - 0.1).clamp_min(0)
            y[-1] = y[0] if n > 2 else y[-1]
            targets = targets.where((targets < 0.8) & ((targets == 0) | (targets > 0.01)), torch.nan)
            for weights, sammon in (
                (None, False),
                (None, True),
                (rand(m, n, dtype=dtype).flip(1), n % 2 == 1),
            ):
                yield stress.stress_and_gradient, (y, torch.arange(1, m + 1), targets, weights, sammon)


def run_cases():
    for dtype, (n, count) in itertools.product(FLOATS, ((3, 2), (901, 40))):
        lengths, firsts = rand(1, n, dtype=dtype), (count - 1) * rand(n).flip(0) / 2
        for spans, weights in ((firsts[:0], None), (firsts.flip(0), rand(n + 1, dtype=dtype)[1:])):
            yield rough_isotonic.run_totals, (lengths, lengths.amax(1), firsts, spans, weights, count)
        yield rough_isotonic.look_up, (firsts.short()[None], rand(1, count, dtype=dtype), lengths)


def path_cases():
    for n, sources in ((1, 1), (20, 3), (300, 131)):
        upper = rand(n, n).where(3 / n > rand(n, n).T, 0).triu(1)
        graph = (upper + upper.T).to_sparse_csr()
        lengths = torch.full((n, sources), torch.inf).scatter_(0, (n * rand(1, sources)).long(), 0)
        yield (
            paths.shorten_paths,
            (lengths, SparseRows(graph.crow_indices(), graph.col_indices().int(), graph.values())),
        )


def matrix_cases():
    for n, p in ((3, 1), (131, 25), (9001, 50)):
        x = rand(n, p) + 1000
        yield ranks.ranks_in_rows, ((9 * rand(p, n)).floor(), (n * rand(p, 4)).long())
        yield centring.column_summary, (x, x[0].double())
        for matrix, origin in ((x, None), (x, x[0]), (x, x[0].double())):
            yield products.gram, (matrix, origin)
            yield products.product, (matrix, rand(p, 7), origin)
        yield products.product, (x.T, rand(n, 3), x[0][:, None])
        yield products.product, (x[:2], x.T.double())
        for group in (0, 3):
            yield (
                contrasts.contrast_sums,
                (60 * (rand(n, p) - 0.5) ** 3, (rand(12, p) - 0.5) / 2, "logcosh", group),
            )
        yield affinities.conditional_probabilities, (rand(n, p + 9, dtype=torch.float64).sort().values, 3.0)
    for dtype in FLOATS:
        for n, k in ((1, 1), (33, 3), (70, 8)):
            factor = rand(2, 20, k, dtype=dtype)
            problem = rand(2, n, k, dtype=dtype), 9 * rand(2, n, k, dtype=dtype).flip(1), factor.mT @ factor
            yield nonnegative.nonnegative_descent, (*problem, 3, 0.0)
            yield nonnegative.nonnegative_descent, (*problem, 2000, 1e-6)


def kernel_matrix_cases():
    for dtype in FLOATS:
        for m, n, width, reach in ((2, 1, 1, 1e-4), (128, 37, 17, 1), (131, 130, 3, 3), (256, 9, 16, 30)):
            a, b = reach * rand(m, 3, dtype=dtype), reach * rand(3, n, dtype=dtype).T
            yield kernel_functions.gaussian_less_one, (a @ b.T, a.square().sum(1), b.square().sum(1))
            vectors = rand(n, width, dtype=dtype), rand(m, width, dtype=dtype)
            yield kernel_functions.products_both_ways, (rand(m, n, dtype=dtype), *vectors)


def sparse_cases():
    for dtype in FLOATS:
        for n, p, width in ((1, 1, 1), (70, 33, 17), (2500, 40, 40), (19, 300, 131)):
            x = (rand(n, p, dtype=dtype) - 0.6).clamp_min(0).to_sparse_csr()
            values, starts, dense = x.values(), x.crow_indices(), rand(p, width, dtype=dtype)
            holed, places = (
                values.where(values < 0.39, torch.nan),
                (torch.arange(p) // 3).where(torch.arange(p) % 3 == 0, -1),
            )
            yield sparse.sums_between, (holed, starts)
            yield sparse.scale_between, (values, starts, rand(n, dtype=dtype))
            yield sparse.stored_moments, (holed, x.col_indices(), rand(p).double())
            yield sparse.select_columns, (values, x, places)
            yield sparse.sparse_product, (dense, x)
            yield sparse.sampled_product, (rand(n, width, dtype=dtype), dense, x)
            yield sparse.centred_gram_product, (dense, x, dense[0])


def edge_cases():
    edges = SparseRows.from_neighbors((300 * rand(300, 12)).int(), rand(300, 12).flip(0))
    for low, high in ((0.3, 0.6), (0.5, torch.inf)):
        yield affinities.edges_within, (edges.values, edges, low, high)


CASES = [
    *edge_cases(),
    *sparse_cases(),
    *distance_cases(),
    *kernel_matrix_cases(),
    *force_cases(),
    *sampled_cases(),
    *stress_cases(),
    *run_cases(),
    *path_cases(),
    *matrix_cases(),
]


def thread_cases():
    """Large enough to be cut into shares, or for kernels that are compared with something else."""
    near = neighbors.build_index.definition(rand(300, 4), 300).search(12)[1]
    edges = SparseRows.from_neighbors(near, rand(300, 12))
    yield neighbors.build_index, (rand(2500, 40), 2500)
    yield affinities.reversed_edges, (near, rand(300, 12), 5, slice(20, 200))
    back = affinities.reversed_edges(near, rand(300, 12), 0, slice(0, 300))
    yield affinities.merged_edges, (edges.starts, edges, back, 300, True)
    yield affinities.locality_order, (near,)
    yield coarsening.merged_nodes, (edges.values, edges.columns, edges.starts, rand(300).double())
    yield coarsening.connected_pieces, (edges.values, edges.columns, edges.starts, 0.9)
    x = (rand(300, 50) - 0.8).clamp_min(0).to_sparse_csr()
    plain = neighbors.build_index.definition(x.to_dense(), 300)
    yield sparse_index.build_sparse_index, (x.values(), x, "euclidean", torch.clone, plain)
    yield (
        momentum_step.momentum_step,
        (rand(501, 2), 8 * rand(502, 2)[1:] - 4, rand(501, 2), rand(501, 2) - 0.5, 0.8, 5.0),
    )
    yield isotonic.isotonic, (rand(9001).sort().values + rand(9001) / 9, torch.arange(9001), None, rand(9001))
    yield splines.spread, (14 * rand(140_001, 2), torch.tensor([-1.0, 0.5, 2.0]), (30, 27))
    yield stress.stress_and_gradient, (rand(2001, 2), torch.arange(1, 601), rand(600, 2001), None, False)


def kl_ratio_cases():
    for n, p, k in ((1, 1, 1), (32, 64, 4), (33, 7, 6), (700, 131, 9)):
        tile = DenseTile.of((9 * rand(n, p) - 4).clamp_min(0).floor() + 1e-3 * (n == 1), has_missing=False)
        left, right = 0.1 + rand(3, n, k), rand(3, p, k) ** 3
        yield kl_ratios.ratio_sums, (left, right, tile, 1e-24, True)
        yield kl_ratios.ratio_sums, (right, left, tile.T, 1e-2, False)


def kl_row_cases():
    for n, p, k, penalty in ((1, 3, 1, (0, 0)), (90, 37, 5, (0, 0)), (33, 20, 3, (0.3, 0.2))):
        x = (9 * rand(n, p, dtype=torch.float64) - 4).clamp_min(0).floor() * (torch.arange(n) != 1)[:, None]
        left, right = 0.1 + rand(1, n, k, dtype=x.dtype), rand(1, p, k, dtype=x.dtype) ** 3
        holed = DenseTile.of(x.where(rand(p, n).T > 0.1, torch.nan), has_missing=True)
        for tile in (DenseTile.of(x, has_missing=False), holed, SparseTile(x.to_sparse_csr())):
            yield kl_rows.settle_rows, (left, right, tile, Penalty(*penalty), 1.0, 1e-12)


THREAD_CASES = [*thread_cases(), *kl_row_cases(), *kl_ratio_cases()]


def sieve_cases():
    """Of whole numbers, so that rounding cannot decide which rows pass."""
    sizes = (3, 1, 1, 128), (333, 37, 3, 192), (150, 400, 2, 128)
    for dtype, (n, p, count, room) in itertools.product(FLOATS, sizes):
        x, blocks = 1000 + (4 * rand(n, p, dtype=dtype)).floor(), torch.arange(count).flip(0)
        selves, order, centres = (n * rand(count, candidates.SIDE)).long(), rand(n).argsort(), x[[0, 1, 2, 0]]
        parts = candidates.Parts.of(x, order, torch.tensor([0, n // 5, n // 5, n // 2, n]).diff(), centres)
        route = candidates.Route(
            rand(count, 4).argsort().int(),
            (x[selves][:, None] - centres[:, None]).square().sum(3).float(),
            1 + rand(count, 4, 1).expand(-1, -1, candidates.SIDE).contiguous(),
        )
        for limits in (2.6 * p * rand(count, candidates.SIDE), torch.full(selves.shape, torch.inf)):
            progress = torch.tensor([[0, 0], [1, 64], [3, 0]], dtype=torch.int32)[:count]
            arguments = (
                candidates.padded(x[selves]),
                parts,
                route,
                blocks,
                progress,
                limits,
                1.7 + 0 * selves,
                room,
            )
            yield candidates.collect, arguments
        yield candidates.exact_keys, (x[selves], selves, x, order, blocks, candidates.collect(*arguments)[0])


def gpu_only_cases():
    yield from sieve_cases()
    for n, width in ((1, 2), (261, 2), (130, 3)):
        state = rand(n, width), 8 * rand(n + 1, width)[1:] - 4, rand(n + 2, width)[2:]
        yield momentum_step.momentum_step, (*state, rand(n + 3, width)[3:] - 0.5, 0.8, 3.0)
    for dtype, perplexity in itertools.product(FLOATS, (1.5, 20.0)):
        d = 5 + rand(9, 70, dtype=dtype)
        d[0], d[1], d[2, :30], d[3, ::2], d[4, 1:], d[5, 0] = 7, torch.nan, 0, torch.nan, torch.nan, 1e9
        yield affinities.conditional_probabilities, (d, perplexity)
    factors = rand(2, 5, 9, 3)
    yield nonnegative.nonnegative_descent, (rand(2, 5, 3), 4 * rand(2, 5, 3), factors.mT @ factors, 25, 0.0)
    for size, border in ((1e-4, 0.0), (11.0, 0.7)):
        yield potential_grid.potential_grid, (size * rand(70, 2) - size / 3, (32, 40), border)


def for_the_interpreter(operation, arguments):
    """Smaller, since it takes milliseconds for each turn of a loop."""
    if operation is nonnegative.nonnegative_descent:
        start, linear, gram, steps, tolerance = arguments
        return operation, (start[:, :2], linear[:, :2], gram, min(steps, 45), 1e3 * tolerance)
    if operation in (distances.between, distances.at_offsets):
        first, second, rules = arguments
        return operation, (first[:, :7], second[:, :7] if second.ndim > 1 else second[-5:], rules[:7])
    if operation is paths.shorten_paths and len(arguments[0]) > 20:
        return operation, paths.shorten_paths.example(arguments[0])
    if operation is far_groups.grouped_repulsion:
        return operation, (arguments[0][:9], arguments[1][:35])
    if operation is sparse.sparse_product:
        return operation, (arguments[0], take_rows(arguments[1], slice(0, 9)))
    if operation is affinities.conditional_probabilities:
        return operation, (arguments[0][:5], arguments[1])
    return operation, arguments


TRITON_CASES = [*(for_the_interpreter(*case) for case in CASES if case[0].example), *gpu_only_cases()]


def moved(value, device):
    if isinstance(value, SparseRows | candidates.Parts | candidates.Route):
        return type(value)(*(part.to(device) for part in value))
    return value.to(device) if isinstance(value, torch.Tensor) else value


def assert_matches_definition(operation, kernel, arguments):
    def outcome(function, arguments):
        if operation is momentum_step.momentum_step:
            function(*(state := [part.clone() for part in arguments[:3]]), *arguments[3:])
            return tuple(state)
        if operation is paths.shorten_paths:
            function(lengths := arguments[0].clone(), arguments[1])
            return lengths.nan_to_num(posinf=-1)
        if operation is potential_grid.potential_grid:  # the coefficients' ripples do not reach the field
            frame, grid, floor = function(*arguments)
            return frame[:2], frame[2], floor, *splines.interpolate.definition(arguments[0], frame, grid)
        return function(*arguments)

    on_host = [moved(part, "cpu") for part in arguments]
    actual, wanted = outcome(kernel, arguments), outcome(operation.definition, on_host)
    for got, want in zip(*((r if isinstance(r, tuple) else (r,)) for r in (actual, wanted)), strict=True):
        rough, got = 5e-5 if got.is_cuda else 2e-5, got.cpu()  # a GPU sums in other orders
        if not want.is_floating_point():
            assert torch.equal(got, want)
            continue
        digits = rough if arguments[0].dtype == torch.float32 or want.dtype == torch.float32 else 1e-11
        torch.testing.assert_close(
            got,
            want,
            rtol=0,
            atol=digits * float(want.nan_to_num().abs().max() if want.numel() else 0),
            equal_nan=True,
        )
