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

_PACKAGE = Path(__file__).parents[1]
_WITNESS = "ranks_cpu.*.nbi"  # numba's record of a kernel that the scores use
ROWS = 2500  # enough for every kernel to be chosen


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
    torch, package = importlib.import_module("torch"), importlib.import_module("torchreduce")
    x = torch.rand(ROWS, 64)
    kind = getattr(package, method.rpartition(".")[2], None) if method.startswith("torchreduce.") else None
    package.analysis.quality(x, x[:, :2])
    if "graph" in getattr(kind, "side_inputs", ()):  # a ready matrix needs no search
        kind(metric="precomputed").fit(package.dissimilarity(x))  # type: ignore[misc]


if __name__ == "__main__":
    _compile(sys.argv[1])
