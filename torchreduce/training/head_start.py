"""On a machine's first run, compiling the kernels of its late stages in a second process.

The job itself spends its first seconds importing, on one core, and then compiles those of its search.
"""

import contextlib
import importlib
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_PACKAGE = Path(__file__).parents[1]
_WITNESS = "ranks_cpu.*.nbi"  # numba's record of a kernel that the scores use
ROWS, FEW_ROWS = 5000, 300  # between them, every kernel of a usual run is chosen


@contextlib.contextmanager
def compiling_ahead(method: str) -> Iterator[None]:
    """`method` is the path of a class. The helper only fills numba's cache, so its failure costs nothing."""
    with contextlib.ExitStack() as cleanup:
        if (os.cpu_count() or 1) > 1 and not _has_compiled():
            with contextlib.suppress(OSError):
                quiet = subprocess.DEVNULL
                command = [sys.executable, "-P", "-m", __name__, method]
                settings = os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
                settings["PYTHONPATH"] = os.pathsep.join(
                    filter(None, [str(_PACKAGE.parent), os.environ.get("PYTHONPATH")])
                )
                helper = cleanup.enter_context(
                    subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet, env=settings)
                )
                cleanup.callback(helper.kill)
        yield


def _has_compiled() -> bool:
    chosen = os.environ.get("NUMBA_CACHE_DIR")
    places = [Path(chosen)] if chosen else [_PACKAGE / "ops" / "pairs", Path.home() / ".cache" / "numba"]
    return any(any(place.glob(f"*/{_WITNESS}")) for place in places)


def _compile(method: str) -> None:
    """In the order in which the job needs them: the layout, the scores, and the search of a flat map."""
    torch, package = importlib.import_module("torch"), importlib.import_module("torchreduce")
    x = torch.rand(ROWS, 64)
    flat = x[:, :2].contiguous()
    kind = getattr(package, method.rpartition(".")[2], None) if method.startswith("torchreduce.") else None
    if kind and "graph" in kind.side_inputs:
        for rows in (flat, flat[:FEW_ROWS]):
            _begin_fit(package, kind(), rows)
    package.analysis.quality(x[: ROWS // 2], flat[: ROWS // 2])
    package.neighbors(flat, 5, exact=True)


def _begin_fit(package: Any, model: Any, x: Any) -> None:
    """From a ready graph, since the job compiles its own search."""
    tree = importlib.import_module("scipy.spatial").KDTree(x)
    distances, indices = tree.query(x, range(2, model.neighbors_needed() + 2))
    graph = package.NeighborGraph(indices, distances.astype("float32"))
    solver = model.solver_for(model.check_input(x, graph=graph))
    for _ in range(2):
        if not solver.done:
            solver.step()
    solver.progress()


if __name__ == "__main__":
    _compile(sys.argv[1])
