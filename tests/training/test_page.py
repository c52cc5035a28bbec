"""What a user can do on the page."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import torchreduce as tr
from tests.training.browser import (
    colours_drawn,
    hover_over,
    lasso,
    on_screen,
    pixels,
    selected_ids,
    swipe,
)
from tests.training.support import run, table_file
from torchreduce.report.colours import PALETTE

# fixtures are imported
RNG = np.random.default_rng(0)
KIND = np.arange(90) % 3
IDS = ["007", "=1+1", "a,b", *(f"row{row}" for row in range(3, 90))]
Z = np.array([[-10, 0, 5], [0, 0, -5], [10, 0, 0]])[KIND] + RNG.uniform(-3, 3, (90, 3))
DATA = pd.DataFrame(RNG.poisson(3, (90, 40)), IDS, [f"gene{j}" for j in range(40)])
DATA = DATA.assign(Marker=9 * (KIND == 0), exact=1234567.891 + np.arange(90), narrow=np.float32(0.1))
AROUND_FIRST = [(-14, -4), (-14, 4), (-6, 4), (-6, -4)]
FIRST = ["007", *IDS[3::3]]


@pytest.fixture
def saved(tmp_path):
    tr.explore(Z, [f"k{kind}" for kind in KIND], data=DATA, path=tmp_path / "page.html")
    return tmp_path / "page.html"


def test_choosing_the_axes(open_page, saved):
    page = open_page(saved)
    page.select_option("#up", label="z3")
    assert hover_over(page, Z[:, [0, 2]], 5).startswith("id: row5\n")
    assert page.locator("figcaption").inner_text().strip() == "z1 across, z3 up."


def test_a_feature_is_found_by_name_and_its_values_are_exact(open_page, saved):
    page = open_page(saved)
    for typed, name, shown in (
        ("marker", "Marker", "9"),
        ("exa", "exact", "1234570.891"),
        ("gene1", "gene1", DATA.gene1.iloc[3]),
    ):
        page.fill("#feature", typed)
        assert page.locator("#colour option:checked").inner_text() == name
        assert page.locator("#tip").is_hidden()
        assert hover_over(page, Z[:, :2], 3) == f"id: row3\n{name}: {shown}"
    page.fill("#feature", "Marker")
    assert colours_drawn(page) == {"#440154", "#fde725"}
    page.fill("#feature", "absent")
    assert "no feature" in page.locator("#message").inner_text()


def test_float32_values_show_as_they_were_typed(open_page, tmp_path):
    values = np.float32([[0.1], [16777216], [1e-7], [np.nan]])
    tr.explore(Z[:4, :2], data=values, path=tmp_path / "page.html")
    page = open_page(tmp_path / "page.html")
    page.select_option("#colour", label="column 0")
    shown = [hover_over(page, Z[:4, :2], row).rpartition(": ")[2] for row in range(4)]
    assert shown == ["0.1", "16777216", "1e-7", "missing"]


def test_the_legend_hides_and_isolates(open_page, saved):
    page = open_page(saved)
    assert colours_drawn(page) == set(PALETTE[:3])
    page.get_by_role("button", name="k0", exact=True).click()
    assert colours_drawn(page) == set(PALETTE[1:3])
    page.mouse.move(*on_screen(page, Z[:, :2])[0])
    assert page.locator("#tip").is_hidden()
    page.get_by_label("Show only k2").press("Enter")
    assert colours_drawn(page) == {PALETTE[2]}
    lasso(page, on_screen(page, Z[:, :2], [(-14, -4), (-14, 4), (14, 4), (14, -4)]))
    assert page.locator("#selection h2").inner_text() == "30 selected"
    page.click("#all")
    assert colours_drawn(page) == set(PALETTE[:3])


def test_a_lasso_says_what_sets_it_apart_and_gives_its_ids(open_page, saved):
    page = open_page(saved, permissions=["clipboard-read", "clipboard-write"])
    lasso(page, on_screen(page, Z[:, :2], AROUND_FIRST))
    rows = {
        row.split("\t")[0]: row.split("\t")[1:]
        for row in page.locator("#selection tbody tr").all_inner_texts()[:2]
    }
    assert rows == {"label: k0": ["100%", "0%", "2.12"], "Marker": ["9", "0", "2.12"]}
    assert selected_ids(page) == FIRST
    assert page.evaluate("navigator.clipboard.readText()").split("\n") == FIRST
    page.get_by_role("button", name="Marker").click()
    assert page.locator("#colour option:checked").inner_text() == "Marker"


def test_searching_for_ids_which_stay_text(open_page, saved):
    page = open_page(saved)
    page.fill("#search", "row7")
    assert selected_ids(page) == ["row7"]
    page.fill("#search", "OW8")
    assert selected_ids(page) == ["row8", *IDS[80:]]
    for typed, written in (("=1", "'=1+1"), ("a,b", '"a,b"'), ("007", "007")):
        page.fill("#search", typed)
        with page.expect_download() as download:
            page.click("#download")
        assert download.value.path().read_text() == f"id\n{written}\n"
    page.fill("#search", "nobody")
    assert page.locator("#message").inner_text() == 'No id holds "nobody".'


def test_by_keyboard(open_page, saved):
    page = open_page(saved)
    page.locator(".view").focus()
    moves = ["Shift+ArrowUp"] * 3 + ["Shift+ArrowRight"] * 3 + [" "] + ["Shift+ArrowDown"] * 6 + [" "]
    for key in [*moves, *["Shift+ArrowLeft"] * 6, " ", *["Shift+ArrowUp"] * 6, "Enter"]:
        page.keyboard.press(key)
    assert selected_ids(page) == ["'=1+1", *IDS[4::3]]
    page.locator(".view").press("Enter")
    nearest = np.linalg.norm(Z[:, :2] - (Z.min(0) + Z.max(0))[:2] / 2, axis=1).argmin()
    assert page.locator("#tip").inner_text().startswith(f"id: {IDS[nearest]}\n")
    page.keyboard.press("+")
    page.wait_for_selector(".view[data-zoom='1.5']")
    page.keyboard.press("Escape")
    assert page.locator("#selection").is_hidden()


def test_by_touch(open_page, saved):
    page = open_page(saved, has_touch=True, viewport={"width": 700, "height": 700})
    page.touchscreen.tap(*on_screen(page, Z[:, :2])[5])
    assert page.locator("#tip").inner_text().startswith("id: row5")
    page.tap("#lasso")
    swipe(page, on_screen(page, Z[:, :2], AROUND_FIRST))
    page.wait_for_selector("#selection h2:text('30 selected')")
    assert page.evaluate("scrollY") == 0
    page.tap("#closer")
    page.wait_for_selector(".view[data-zoom='1.5']")
    page.tap("#lasso")
    swipe(page, [(350, y) for y in range(600, 300, -30)])
    page.wait_for_function("() => scrollY > 100")


def test_the_wheel_scrolls_the_page_and_zooms_only_with_ctrl(open_page, saved):
    page = open_page(saved, viewport={"width": 1200, "height": 450})
    page.mouse.move(600, 400)
    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    page.wait_for_selector(".view[data-zoom^='1.6']")
    page.mouse.wheel(0, 100)
    page.wait_for_function("() => scrollY > 50")
    assert page.locator(".view").get_attribute("data-zoom").startswith("1.6")


def test_after_back_the_menu_names_what_is_drawn(open_page, saved):
    page = open_page(saved)
    page.fill("#feature", "Marker")
    page.select_option("#colour", label="nothing")
    page.goto("data:text/html,elsewhere")
    page.go_back()
    page.wait_for_selector(".view[data-zoom]")
    drawn = colours_drawn(page)
    assert (
        drawn
        == {"label": set(PALETTE[:3]), "nothing": {PALETTE[0]}}[
            page.locator("#colour option:checked").inner_text()
        ]
    )


def test_a_tooltip_stays_in_the_window_and_goes_when_the_page_moves(open_page, tmp_path):
    z = Z[:, :2]
    tr.explore(z, names=[f"{row} " + "long" * 40 for row in range(90)], path=tmp_path / "page.html")
    page = open_page(tmp_path / "page.html", viewport={"width": 420, "height": 520})
    hover_over(page, z, z[:, 0].argmax())
    box = page.locator("#tip").bounding_box()
    assert 0 <= box["x"] < box["x"] + box["width"] <= 420
    assert 0 <= box["y"] < box["y"] + box["height"] <= 520
    page.evaluate("scrollBy(0, 60)")
    page.wait_for_selector("#tip", state="hidden")


def test_a_comparison_links_its_maps_and_sorts_its_table(open_page, tmp_path):
    run(*table_file(tmp_path), "task=compare", "task.methods=[pca,ica,sammon]", f"run_dir={tmp_path}/run")
    page, results = (
        open_page(tmp_path / "run" / "report.html"),
        pd.read_csv(tmp_path / "run" / "comparison.csv"),
    )
    maps = [
        pd.read_csv(tmp_path / "run" / "methods" / name / "embedding.csv")[["z1", "z2"]].to_numpy()
        for name in ("pca", "ica", "sammon")
    ]

    def is_marked_everywhere(row):
        for view, z in enumerate(maps):
            box, (down, across) = (
                page.locator(".view").nth(view).bounding_box(),
                pixels(page, view, 1)[..., 3].nonzero(),
            )
            np.testing.assert_allclose(
                [across.mean() + box["x"], down.mean() + box["y"]], on_screen(page, z, view=view)[row], atol=2
            )

    hover_over(page, maps[0], row := maps[0][:, 0].argmax())
    is_marked_everywhere(row)
    page.mouse.move(0, 0)
    page.fill("#search", "s7")
    is_marked_everywhere(7)
    best = results.loc[results.distance_correlation.idxmax()]
    truest = results.method[results.gap_distortion.idxmin()]
    assert f"To read gaps, use {truest}," in page.locator("p strong").inner_text()
    assert page.locator(f"td.best[data-value^='{str(best.distance_correlation)[:9]}']").count() == 1
    for rises in (False, True):
        page.get_by_role("button", name="distance correlation").press("Enter")
        wanted = results.sort_values("distance_correlation", ascending=rises).method.tolist()
        assert page.locator(".sortable tbody td:first-child").all_inner_texts() == wanted


def test_in_a_notebook_with_a_verdict(open_page, tmp_path):
    model = tr.PCA(3)
    shown = tr.explore(model.fit_transform(Z), KIND, data=Z, model=model)._repr_html_()
    (tmp_path / "cell.html").write_text(
        f'<meta charset="utf-8"><link rel="icon" href="data:,">{shown}', encoding="utf-8"
    )
    frame = open_page(tmp_path / "cell.html").frame_locator("iframe")
    frame.locator(".view[data-zoom]").wait_for()
    assert frame.locator("#verdict strong").all_inner_texts() == ["Trust"] * 5 + ["Trust in part"]
    assert frame.locator("#colour option").all_inner_texts()[:2] == ["label", "neighbours kept"]
    assert frame.locator("#across option").first.inner_text().startswith("PC 1 (")


@pytest.mark.parametrize("n", [100_000, 1_000_000])
def test_a_large_page_is_small_and_holds_the_right_features(n, open_page, tmp_path):
    counts = scipy.sparse.random_array((n, 3000), density=2000 / n, rng=RNG, format="csr", dtype=np.float32)
    counts.data = (
        np.ceil(9 * counts.data)
        * np.where(counts.indices == 2998, 20, 1)
        / np.where(counts.indices == 2999, 16, 1)
    )
    z = RNG.normal(size=(n, 2))
    tr.explore(z, np.arange(n) % 7, data=counts, features=["column 2999"], path=tmp_path / "page.html")
    assert (tmp_path / "page.html").stat().st_size < 20e6
    page = open_page(tmp_path / "page.html")
    for name in ("column 2998", "column 2999"):
        page.fill("#feature", name)
        assert page.locator("#colour option:checked").inner_text() == name
    if n > 100_000:
        assert "a random sample of 100,000 of the 1,000,000 rows" in page.locator("#limits").inner_text()
        return
    assert "of the 3,000 features" in page.locator("#limits").inner_text()
    lasso(page, on_screen(page, z, [(-1, -1), (-1, 1), (1, 1), (1, -1)]))
    count = int(page.locator("#selection h2").inner_text().split()[0].replace(",", ""))
    assert count == pytest.approx((np.abs(z) < 1).all(1).sum(), rel=0.02)
