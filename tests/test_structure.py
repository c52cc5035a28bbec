import ast
import graphlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import torchreduce as tr
from torchreduce.methods import METHODS

PACKAGE = Path(__file__).parents[1] / "torchreduce"
LAYERS = [
    {"exceptions"},
    {"runtime"},
    {"ops"},
    {"inputs"},
    {"dissimilarities", "io"},
    {"graph", "data"},
    {"losses"},
    {"core"},
    {"methods"},
    {"analysis"},
    {"report"},
    {"plot"},
    {"training"},
    {"callbacks"},
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names}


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
                assert LEVEL[target] < LEVEL[layer], f"{path} imports {module}"


def test_no_files_import_each_other_in_a_circle():
    """Imports inside functions, and those for type checkers, count too."""
    files = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in PACKAGE.rglob("*.py")
    }
    needs = {
        name: {found if found in files else found.rpartition(".")[0] for found in imported_modules(path)}
        & files.keys()
        for name, path in files.items()
    }
    assert sum(map(len, needs.values())) > len(files)
    graphlib.TopologicalSorter(needs).prepare()


@pytest.mark.parametrize("kind", [*METHODS.values(), tr.Preprocess], ids=lambda kind: kind.__name__)
def test_a_method_has_at_most_four_ancestors(kind):
    assert len([base for base in kind.__mro__[1:] if base.__module__.startswith("torchreduce.")]) <= 4


def test_nothing_above_or_below_the_methods_names_their_classes():
    """Whatever else must know of a method, the method declares."""
    defined = {
        node.name
        for path in (PACKAGE / "methods").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.ClassDef)
    }
    kinds = {base.__name__ for kind in [*METHODS.values(), tr.Preprocess] for base in kind.__mro__} & defined
    assert {"PCA", "StressMDS"} <= kinds
    for path in PACKAGE.rglob("*.py"):
        if path.relative_to(PACKAGE).parts[0] not in ("methods", "__init__.py"):
            nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
            named = {getattr(node, field, None) for node in nodes for field in ("id", "attr", "name")}
            assert not named & kinds, path


def test_reading_a_file_needs_no_lightning(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n1,2\n3,5\n")
    script = """
import sys
from torchreduce.io.reader import read
assert read("t.csv").features == ["a", "b"] and "lightning" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_small_data_compiles_nothing():
    script = """
import sys
from sklearn.datasets import load_iris
from torchreduce.methods import METHODS
x = load_iris().data
for name, kind in METHODS.items():
    if not hasattr(kind(), "hidden"):
        kind().fit(x).transform(x[:20] + 0.01)
        assert "numba" not in sys.modules, name
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=PACKAGE.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_task_that_trains_nothing_needs_no_lightning(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n" + "".join(f"{i * i % 7},{i % 5}\n" for i in range(20)))
    words = ["task=choose_k", "method=pca", "data=file", "data.path=t.csv", "run_dir=run"]
    line = [sys.executable, "-X", "importtime", PACKAGE.parent / "train.py", *words]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = {entry.rpartition("|")[2].strip() for entry in done.stderr.splitlines()}
    assert imported & {"torch", "lightning"} == {"torch"}


def test_completion_shows_the_public_names_alone():
    assert {"PCA", "load", "plot", "analysis", "losses"} <= set(dir(tr)) == set(tr.__all__)
    assert all(getattr(tr, name).__doc__ for name in dir(tr))
    assert {kind.__name__ for kind in METHODS.values()} <= set(dir(tr))


@pytest.mark.parametrize("name", METHODS)
def test_a_docstring_describes_every_parameter_in_order(name):
    section = (
        inspect.getdoc(METHODS[name]).split("Parameters\n----------\n")[1].split("\n\nAttributes\n---")[0]
    )
    assert re.findall(r"^(\w+) : .*\n    \S", section, re.MULTILINE) == list(
        inspect.signature(METHODS[name]).parameters
    )


def test_every_part_of_the_package_has_a_layer():
    assert {
        path.stem for path in PACKAGE.iterdir() if path.name[0] != "_" and path.name != "py.typed"
    } == LEVEL.keys()


def test_importing_is_light_and_changes_nothing():
    script = """
import logging, sys, torch, sklearn
def state():
    settings = torch.get_num_threads(), torch.get_float32_matmul_precision()
    return torch.get_rng_state().tolist(), settings, logging.root.handlers[:]
before = state()
import torchreduce
torchreduce.PCA
heavy = {"lightning", "hydra", "torchvision", "matplotlib", "numba", "triton", "torch._dynamo"}
assert not heavy & set(sys.modules), heavy & set(sys.modules)
torchreduce.TSNE(perplexity=5).fit(torch.arange(90.0).sin().view(30, 3))
assert state() == before
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=PACKAGE.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("words", "answer"),
    [
        ("--help", "method"),
        ("data=file data.path=lost.csv", "no file"),
        ("metod=pca", "metod"),
        ("seed=-1", "seed"),
    ],
)
def test_help_and_mistakes_are_answered_before_torch_is_imported(words, answer, tmp_path):
    line = [sys.executable, "-X", "importtime", PACKAGE.parent / "train.py", *words.split()]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
    imported = {entry.rpartition("|")[2].strip() for entry in done.stderr.splitlines()}
    assert answer in done.stdout + done.stderr.splitlines()[-1]
    assert imported & {"hydra", "torch", "sklearn", "pandas"} == {"hydra"}
