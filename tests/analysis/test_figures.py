"""What the figures draw, and that none of them misleads."""

import itertools

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

import torchreduce as tr
from tests.support import blobs, quick
from torchreduce.report.colours import PALETTE

RNG = np.random.default_rng(0)
X = blobs(60, 30) + RNG.random((60, 30))
Z, KINDS = X[:, :3], np.arange(60) % 3


def legend(ax):
    return [text.get_text().strip() for text in ax.get_legend().get_texts()]


def words(figure):
    figure.draw_without_rendering()
    return " | ".join(text.get_text() for text in figure.findobj(matplotlib.text.Text) if text.get_visible())


def test_numbers_get_a_colour_bar_and_classes_their_natural_order():
    for figure in (tr.plot.embedding(Z, Z[:, 0]), tr.plot.embedding(Z, color=KINDS)):
        assert [ax.get_label() for ax in figure.axes] == ["", "<colorbar>"]
    dots = tr.plot.embedding(Z, Z[:, 0]).axes[0].collections[0]
    assert (np.diff(dots.get_facecolors()[dots.get_offsets()[:, 0].argsort(), 1]) >= 0).all()
    for labels, wanted in (
        ([10, -1, 2], ["-1", "2", "10"]),
        (["k10", "k2", None], ["k2", "k10", "missing"]),
        (pd.Categorical(["low", "high", "mid"], ["low", "mid", "high"]), ["low", "mid", "high"]),
    ):
        assert legend(tr.plot.embedding(Z, pd.Series(labels)[KINDS].array).axes[0]) == wanted


def test_a_class_is_named_on_its_own_points():
    """The median of the first class, which has two parts, lies on the second."""
    z = np.array([[-10, 0], [10, 0], [0, 0], [0, 0]])[np.arange(800) % 4] + RNG.normal(size=(800, 2))
    z[::4, 0] -= 1e-3
    places = {
        text.get_text(): text.xy
        for text in tr.plot.embedding(z, ["ctrl", "ctrl", "stim", "stim"] * 200).axes[0].texts[:2]
    }
    assert abs(abs(places["ctrl"][0]) - 10) < 1
    assert abs(places["stim"][0]) < 1


def test_names_never_overprint_and_any_left_out_are_counted():
    figure = tr.plot.embedding(RNG.normal(size=(150, 2)) ** 3, names=[f"sample {i}" for i in range(150)])
    said = words(figure)
    boxes = [
        t.get_window_extent()
        for t in figure.axes[0].texts
        if t.get_visible() and t.get_text().startswith("sample")
    ]
    assert len(boxes) > 40
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
    assert f"no room for {150 - len(boxes)} of the names" in said


def test_panels_markers_ellipses_palette_size_and_components():
    colour = pd.DataFrame({"first": X[:, 0], "second": X[:, 1]})
    options = {"marker": ["a", "b"] * 30, "ellipses": True, "size": 11, "components": (3, 1)}
    figure = tr.plot.embedding(Z, KINDS, color=colour, palette={0: "red", 1: "blue", 2: "black"}, **options)
    ax = figure.axes[0]
    assert [panel.get_title("left") for panel in figure.axes[:3]] == ["", "first", "second"]
    assert (ax.get_xlabel(), legend(ax)) == ("z3", ["0", "1", "2", "a", "b"])
    assert sorted(map(tuple, ax.collections[0].get_offsets())) == sorted(map(tuple, Z[::2, [2, 0]]))
    assert set(map(to_hex, ax.collections[0].get_facecolors())) == {"#ff0000", "#0000ff", "#000000"}
    assert ax.collections[1].get_sizes().tolist() == [11]
    with pytest.raises(ValueError, match="from 1 to 3"):
        tr.plot.embedding(Z, components=(0, 1))


def test_an_ellipse_holds_its_share():
    z = RNG.normal(size=(4000, 2)) @ [[3, 1], [0, 0.5]]
    ellipse = tr.plot.embedding(z, np.zeros(4000), ellipses=0.8).axes[0].patches[0]
    inside = np.linalg.norm(ellipse.get_patch_transform().inverted().transform(z), axis=1) < 1
    assert inside.mean() == pytest.approx(0.8, abs=0.02)


def test_every_figure_draws_on_the_callers_axes():
    choice = tr.analysis.choose_k(abs(X), "nmf", ks=[2], n_init=2)
    arguments = {
        "embedding": [Z],
        "embeddings": [{"a": Z}, KINDS],
        "biplot": [Z, X[:3]],
        "loadings": [X[:2]],
        "sources": [Z],
        "component_images": [X[:2], (5, 6)],
        "reconstructions": [Z, Z],
        "scree": [X[0]],
        "curves": [Z],
        "shepard": [tr.analysis.shepard(X, Z)],
        "choice": [choice],
        "consensus": [choice],
        "confusion": [tr.analysis.cluster(Z, labels=KINDS).confusion],
        "markers": [tr.analysis.markers(X, KINDS)],
    }
    assert sorted(arguments) == tr.plot.__all__
    for name, given in arguments.items():
        axes = Figure().subplots(1, 3)
        assert getattr(tr.plot, name)(*given, ax=axes) is axes[0].figure
        assert axes[0].has_data(), name


def test_axes_carry_the_method_and_its_shares_or_stress():
    pca, classical, mds = tr.PCA().fit(X), tr.ClassicalMDS().fit(X), quick("metric_mds").fit(X)
    np.testing.assert_allclose(classical.explained_variance_ratio_, pca.explained_variance_ratio_)
    share = f"({pca.explained_variance_ratio_[1]:.1%})"
    assert f"PC 2 {share}" in words(tr.plot.embedding(pca.transform(X), model=pca))
    assert f"PCo 2 {share}" in words(tr.plot.embedding(classical.embedding_, model=classical))
    assert f"stress {mds.stress_:.3g}" in words(tr.plot.embedding(mds.embedding_, model=mds))
    other = tr.ClassicalMDS(metric="manhattan").fit(X)
    np.testing.assert_allclose(
        other.explained_variance_ratio_, other.eigenvalues_[:2] / other.eigenvalues_.clip(0).sum()
    )


def test_what_is_left_out_is_said():
    assert len(tr.plot.loadings(X[:10] - 5).axes) == 10
    assert "20 of 25 components; the 12 largest of 30 features" in words(tr.plot.loadings(X[:25] - 5))
    assert "12 of 30 features" in words(tr.plot.biplot(Z, X[:3]))


def test_nmf_shows_specific_features_and_not_abundant_ones():
    parts = np.array([[50, 3, 0, 0.01], [45, 0, 4, 0]])
    figure = tr.plot.loadings(parts, ["abundant", "first", "second", "rare"], most=1)
    assert [ax.get_yticklabels()[0].get_text() for ax in figure.axes] == ["first", "second"]


def test_athens_to_rome_is_red(read):
    roads = read("eurodist")
    z = tr.ClassicalMDS(metric="precomputed").fit_transform(roads)
    tree = tr.analysis.spanning_tree(roads, z, metric="precomputed")
    colours = map(to_hex, tr.plot.embedding(z, tree=tree).axes[0].collections[1].get_colors())
    red = [
        set(roads.index[edge])
        for edge, colour in zip(tree.edges, colours, strict=True)
        if colour == PALETTE[2]
    ]
    assert {"Athens", "Rome"} in red
    assert len(red) < 4


def test_clusters_have_names_and_colours_of_their_own():
    ax = tr.plot.embedding(Z, tr.analysis.cluster(Z, 3).names).axes[0]
    assert legend(ax) == ["c0", "c1", "c2"]
    assert not set(map(to_hex, ax.collections[0].get_facecolors())) & set(PALETTE)


@pytest.mark.parametrize("by", ["labels", "color"])
def test_every_one_of_many_points_is_drawn(by):
    z = RNG.normal(size=(300_000, 2))
    lines = tr.plot.embedding(z, **{by: np.arange(len(z)) % 12}).axes[0].lines
    np.testing.assert_array_equal(
        np.sort(np.concatenate([line.get_xdata() for line in lines])), np.sort(z[:, 0])
    )


def test_show_hands_the_figure_to_pyplot(monkeypatch):
    from matplotlib import pyplot

    figure, seen = tr.plot.embedding(Z), []
    monkeypatch.setattr(pyplot, "show", lambda: seen.append(pyplot.gcf()))
    figure.show()
    assert seen == [figure]
    assert not pyplot.get_fignums()
