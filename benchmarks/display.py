"""How long a large figure takes to draw, and a large page to open and to answer a lasso."""

import argparse
import importlib.util
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import torchreduce as tr
from benchmarks import synthetic
from benchmarks.data import Data
from benchmarks.rows import Row

# From the pointer's release to the second frame after it, by which the map has been drawn again.
TIME_THE_LASSO = """() => {
window.answered = new Promise((done) => addEventListener("pointerup", async () => {
    const started = performance.now();
    for (const _ of [1, 2]) await new Promise(requestAnimationFrame);
    done((performance.now() - started) / 1000);
}, true)); }"""


def display(data: Data, options: argparse.Namespace) -> Iterator[Row]:
    n, shown = data.size(1_000_000), data.size(100_000)
    z, classes = synthetic.clustered(n, 2), np.arange(n) % 10
    with tempfile.TemporaryDirectory() as folder:
        for name, colouring in (("classes", {"labels": classes}), ("a number", {"color": z[:, 0]})):
            started = time.perf_counter()
            tr.plot.embedding(z, **colouring).savefig(Path(folder, "map.png"), dpi=150)
            yield {
                "job": f"saving a figure of {n:,} points by {name}",
                "result": f"{time.perf_counter() - started:.2g} s",
            }
        for name, x in (("counts", synthetic.counts(shown, 2000)), ("floats", synthetic.dense(shown, 100))):
            ids = [f"AAACCTGAGAAACCAT-{row}" for row in range(shown)]
            tr.explore(
                z[:shown], classes[:shown], data=x, names=ids, path=(path := Path(folder, "page.html"))
            )
            result = f"{path.stat().st_size / 1e6:.1f} MB{_in_a_browser(path)}"
            yield {"job": f"a page of {shown:,} rows of {name}", "result": result}


def _in_a_browser(path: Path) -> str:
    if not (chromium := shutil.which("chromium")) or not importlib.util.find_spec("playwright"):
        return ""
    with importlib.import_module("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )
        page: Any = browser.new_page(viewport={"width": 1200, "height": 1000})
        started = time.perf_counter()
        page.goto(path.as_uri())
        box, opened = page.wait_for_selector(".view[data-zoom]").bounding_box(), time.perf_counter() - started
        page.click("#lasso")
        page.evaluate(TIME_THE_LASSO)
        for step, angle in enumerate(np.linspace(0, 2 * np.pi, 60)):
            page.mouse.move(
                box["x"] + box["width"] / 2 + 250 * np.cos(angle), box["y"] + 300 + 250 * np.sin(angle)
            )
            if step == 0:
                page.mouse.down()
        page.mouse.up()
        return f", opens in {opened:.2g} s, and answers a lasso in {page.evaluate('answered'):.2g} s"
