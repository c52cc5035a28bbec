"""The page in a real browser, and users' text in every output."""

import csv

import numpy as np
import pandas as pd
import pytest

import torchreduce as tr
from tests.support import blobs
from tests.training.browser import hover_over
from tests.training.support import run
from torchreduce.data.images import MNISTSample
from torchreduce.data.modules import table_of
from torchreduce.report.page.points import Map, Points
from torchreduce.report.report import Report
from torchreduce.report.scatter import Scatter
from torchreduce.report.style import panels, save_figure
from torchreduce.training.run.checks import _by_iteration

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
    assert sorted(page.locator("#legend .key").all_inner_texts()) == sorted(TRICKY)
    assert [hover_over(page, z, row) for row in (0, 1)] == [
        f"id: {text}\nkind: {text}" for text in TRICKY[:2]
    ]
    page.select_option("#colour", label="$x$")
    assert float(hover_over(page, z, 2).split("$x$: ")[1]) == frame["$x$"].iloc[2]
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
    Report("Large", Points(table, [Map("", z, ["a", "b"])])).write(tmp_path)
    assert (tmp_path / "report.html").stat().st_size < 14e6
    page = open_page(tmp_path / "report.html")
    assert hover_over(page, z, 123).startswith(f"id: {table.ids[123]}\nlabel: {table.labels[123]}")
    shown = page.wait_for_selector("#tip canvas[data-row]").evaluate(
        "c => [...c.getContext('2d').getImageData(0, 0, 28, 28).data]"
    )
    assert np.abs(1 - np.array(shown[::4]) / 255 - table.values[123]).max() < 0.17


def test_metadata_brings_the_three_analyses(shared, open_page, tmp_path):
    data = shared / "data"
    words = [f"data.path={data}/dune.csv", f"data.metadata={data}/dune_env.csv", "method.metric=braycurtis"]
    run("data=file", "method=classical_mds", *words, "report.features=[Achimill]", f"run_dir={tmp_path}/run")
    page = open_page(tmp_path / "run" / "report.html")
    assert page.title() == "Classical MDS of dune.csv"
    rows = page.locator(".sortable tbody tr").all_inner_texts()
    for start in ("A1\t0.3845\t", "Management\t0.4482\t", "Management\t2.767\t0.3416\t", "Achimill\t"):
        assert any(row.startswith(start) for row in rows), start
    assert (tmp_path / "run" / "figures" / "variables.pdf").exists()
    with pytest.raises(ValueError, match="no feature 'Daisy'"):
        run(
            "data=file",
            "method=classical_mds",
            *words,
            "report.features=[Daisy]",
            f"run_dir={tmp_path}/other",
        )
    assert not (tmp_path / "other").exists()


def test_a_curve_is_counted_in_iterations():
    steps = pd.DataFrame({"step": [5, 10, 15], "iteration": [40, 90, 140], "loss": 1.0})
    assert _by_iteration(steps).to_dict("list") == {"iteration": [40, 90, 140], "loss": [1, 1, 1]}
    restarted = _by_iteration(steps.assign(start=[0, 1, 1]))
    assert restarted["iteration, over all starts and stages"].tolist() == [40, 130, 180]


def test_the_page_says_why_a_factor_has_no_permanova(tmp_path):
    frame = pd.DataFrame(blobs(12), columns=list("abcde")).assign(site=["north", "south"] * 6)
    frame.iloc[0, :2] = frame.iloc[1, 2:5] = np.nan
    frame.to_csv(tmp_path / "t.csv", index=False)
    words = ["method=metric_mds", "method.metric=gower", "data.metadata=[site]", f"run_dir={tmp_path}/run"]
    run("data=file", f"data.path={tmp_path}/t.csv", *words)
    assert "site has no PERMANOVA" in (tmp_path / "run" / "report.html").read_text(encoding="utf-8")


def test_the_points_of_all_panels_are_one_picture_in_a_pdf(tmp_path):
    drawing, axes = panels(6, 3, (1, 1))
    for ax in axes:
        Scatter().draw(ax, np.random.default_rng(0).normal(size=(2100, 2)))
    save_figure(drawing, tmp_path / "maps.png")
    assert (tmp_path / "maps.pdf").read_bytes().count(b"/SMask ") == 1
