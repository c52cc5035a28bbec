import ast
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "torchreduce"
LAYERS = [
    {"exceptions"},
    {"ops"},
    {"inputs", "files"},
    {"dissimilarities"},
    {"losses"},
    {"methods", "saving"},
    {"report", "plot", "analysis", "data"},
    {"training"},
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names}
SAME_LEVEL = {("saving", "methods"), ("methods", "saving"), ("plot", "report")}


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "relative imports would escape this check"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", sorted(LEVEL))
def test_imports_point_down(layer):
    paths = [*PACKAGE.glob(f"{layer}/**/*.py"), *PACKAGE.glob(f"{layer}.py")]
    assert paths
    for path in paths:
        for module in imported_modules(path):
            assert not module.startswith(("sklearn.decomposition", "sklearn.manifold")), (
                "the reductions are ours"
            )
            if module.startswith("torchreduce.") and (target := module.split(".")[1]) not in (
                layer,
                "__version__",
            ):
                assert LEVEL[target] < LEVEL[layer] or (layer, target) in SAME_LEVEL, (
                    f"{path} imports {module}"
                )


def test_every_part_of_the_package_has_a_layer():
    assert {path.stem for path in PACKAGE.iterdir() if not path.name.startswith("_")} == LEVEL.keys()


def test_importing_is_light_and_changes_nothing():
    script = """
import logging, sys, torch, sklearn
def state():
    settings = torch.get_num_threads(), torch.get_float32_matmul_precision()
    return torch.get_rng_state().tolist(), settings, logging.root.handlers[:]
before = state()
import torchreduce
heavy = {"lightning", "hydra", "torchvision", "matplotlib", "numba", "triton", "torch._dynamo"}
assert not heavy & set(sys.modules), heavy & set(sys.modules)
torchreduce.TSNE(perplexity=5).fit(torch.arange(90.0).sin().view(30, 3))
assert state() == before
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=PACKAGE.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
