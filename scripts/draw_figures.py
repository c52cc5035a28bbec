"""Redraw the manual's pictures, from the tutorials' own code and from the digits in the package."""

import contextlib
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image

import torchreduce as tr
from torchreduce.methods import METHODS

ROOT = Path(__file__).resolve().parents[1]
IMAGES = ROOT / "docs" / "images"


def keep(drawn: Path, name: str, width: int) -> None:
    """With a palette, a picture takes a fifth of the space."""
    (IMAGES / name).parent.mkdir(exist_ok=True)
    image = Image.open(drawn).convert("RGB")
    image.thumbnail((width, image.height), Image.Resampling.LANCZOS)
    image.quantize(method=Image.Quantize.FASTOCTREE).save(IMAGES / name, optimize=True)


def train(words: list[str]) -> None:
    subprocess.run([sys.executable, ROOT / "train.py", *words], check=True)


def follow(page: Path, run_command: Callable[[list[str]], object] = train) -> dict[str, Any]:
    """Run a page's Python, and the commands whose results it reads. Gives the names that it defined."""
    names: dict[str, Any] = {}
    for language, code in re.findall(
        r"```(python|sh)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL
    ):
        if language == "python":
            exec(code, names)
        elif "run_dir=" in code:
            run_command(shlex.split(code)[1:])
    return names


def draw_tutorials() -> None:
    for page in (ROOT / "docs" / "tutorials").glob("*.md"):
        follow(page)
    for drawn in (
        *Path().glob("*.png"),
        Path("atlas/figures/batches.png"),
        Path("fourth/figures/new_rows.png"),
    ):
        keep(drawn, f"tutorials/{drawn.name}", 900)


def draw_digits() -> None:
    for words in (["run_dir=default"], ["experiment=mnist_homework", "run_dir=study"]):
        train(words)
    keep(Path("default/figures/map.png"), "mnist_tsne.png", 900)
    keep(Path("study/figures/maps.png"), "mnist_methods.png", 1980)
    for name in METHODS:
        rows = pd.read_csv(f"study/methods/{name}/embedding.csv")
        tr.plot.embedding(rows[["z1", "z2"]], rows.label).savefig("map.png")
        keep(Path("map.png"), f"methods/{name}.png", 600)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        draw_tutorials()
        draw_digits()
