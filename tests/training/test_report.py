"""The page in a real browser, and users' text in every output."""

import csv
import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import torchreduce as tr
from tests.conftest import need
from tests.support import blobs
from tests.training.support import run
from torchreduce.data.images import MNISTSample
from torchreduce.data.modules import table_of
from torchreduce.report.page import Report

TRICKY = [
    "<b>x</b>",
    "</script>",
    "$x$",
    r"$\bad{$",
    "_low",
    "=1+1",
    "@SUM(A1)",
    "-2+f(x)",
    "-/-",
    "+",
    "007",
    "-5",
]


@pytest.fixture
def open_page():
    browser_path = (
        shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    )
    need(browser_path, "no Chromium on the PATH")
    trouble = []
    with sync_playwright() as playwright:
        # No name resolves, so the browser reaches nothing of its own accord either.
        browser = playwright.chromium.launch(
            executable_path=browser_path, args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )

        def visit(path):
            page = browser.new_page(viewport={"width": 1200, "height": 1000})
            page.on(
                "request",
                lambda request: (
                    request.url.startswith(("data:", path.as_uri())) or trouble.append(request.url)
                ),
            )
            page.on("console", lambda message: message.type == "error" and trouble.append(message.text))
            page.on("pageerror", lambda error: trouble.append(error))
            page.goto(path.as_uri())
            page.wait_for_selector("canvas[data-zoom]")
            return page

        yield visit
        browser.close()
    assert not trouble


def hover_over(page, z, row):
    box = page.locator(".maps canvas").first.bounding_box()
    x, y = (
        (z[row] - (z.min(0) + z.max(0)) / 2)
        / np.ptp(z, axis=0).max()
        * 0.92
        * (min(box["width"], box["height"]) - 2)
    )
    page.mouse.move(box["x"] + box["width"] / 2 + x, box["y"] + box["height"] / 2 - y)
    return page.locator("#tip").inner_text()


def test_users_text_stays_text_and_the_map_responds(open_page, tmp_path):
    frame = pd.DataFrame(blobs(12, 12), TRICKY, TRICKY).assign(kind=TRICKY)
    frame.to_csv(tmp_path / "t.csv")
    run(
        "data=file",
        f"data.path={tmp_path}/t.csv",
        "data.labels=kind",
        "method=pca",
        f"run_dir={tmp_path}/run",
    )
    escaped = [f"'{text}" if text in ("=1+1", "@SUM(A1)", "-2+f(x)") else text for text in TRICKY]
    rows = {
        name: list(csv.reader((tmp_path / "run" / f"{name}.csv").read_text().splitlines()))[1:]
        for name in ("embedding", "components")
    }
    assert (
        [row[0] for row in rows["components"]]
        == [row[0] for row in rows["embedding"]]
        == [row[1] for row in rows["embedding"]]
        == escaped
    )

    page, z = (
        open_page(tmp_path / "run" / "report.html"),
        np.array([row[2:] for row in rows["embedding"]], float),
    )
    assert sorted(page.locator("#legend span").all_inner_texts()) == sorted(TRICKY)
    assert [hover_over(page, z, row) for row in (0, 1)] == [
        f"id: {text}\nlabel: {text}" for text in TRICKY[:2]
    ]
    page.select_option("#colour", label="$x$")
    assert float(hover_over(page, z, 2).split("$x$: about ")[1]) == pytest.approx(
        frame["$x$"].iloc[2], abs=0.1
    )
    page.mouse.wheel(0, -400)
    page.wait_for_selector("canvas[data-zoom^='2.7']")
    assert "method=pca" in page.locator("pre").inner_text()


def test_figures_show_users_text_as_it_is(tmp_path):
    import matplotlib

    figure = tr.plot.embedding(blobs(12, 2), TRICKY, names=TRICKY)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(tmp_path / "map.svg")
    drawn = (tmp_path / "map.svg").read_text()
    assert [drawn.count(f"{text}</text>") for text in ("$x$", r"$\bad{$", "_low", "&lt;/script&gt;")] == [
        2
    ] * 4
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_seventy_thousand_digits(open_page, tmp_path):
    table = table_of(MNISTSample()).take(np.arange(70_000) % 5000)
    z = np.random.default_rng(0).normal(size=(70_000, 2))
    z[123] = 7
    Report("Large", "", [], maps={"map": z}).write(tmp_path, table)
    assert (tmp_path / "report.html").stat().st_size < 14e6
    page = open_page(tmp_path / "report.html")
    assert hover_over(page, z, 123).startswith(f"id: {table.ids[123]}\nlabel: {table.labels[123]}")
    shown = page.wait_for_selector("#tip canvas:visible").evaluate(
        "c => [...c.getContext('2d').getImageData(0, 0, 28, 28).data]"
    )
    assert np.abs(1 - np.array(shown[::4]) / 255 - table.values[123]).max() < 0.17
