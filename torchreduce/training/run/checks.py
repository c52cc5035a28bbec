"""Drawing what a method's diagnostics ask for."""

import functools
from typing import Any

import pandas as pd

from torchreduce import analysis, plot
from torchreduce.core.diagnostics import (
    KeptDistances,
    LearningCurve,
    Loadings,
    Picture,
    Reconstructions,
    Score,
    Spectrum,
    Traces,
)
from torchreduce.inputs.tables import as_matrix
from torchreduce.report.colours import Numbers
from torchreduce.report.report import Report
from torchreduce.report.style import panels
from torchreduce.training.run.findings import Findings

TREE_ROWS = 1500
_CURVE_CAPTION = "The objective during the fit, restarts included."


def draw_checks(findings: Findings, report: Report, history: Any) -> None:
    for diagnostic in findings.method.diagnostics():
        _draw(diagnostic, findings, report)
    curve = _by_iteration(pd.DataFrame(history))
    if "curves" not in report.figures and len(curve) > 2 and curve.shape[1] > 1:
        report.figures["curves"] = plot.curves(curve), _CURVE_CAPTION


def _by_iteration(history: pd.DataFrame) -> pd.DataFrame:
    """The scores count iterations, and the logs steps of several. A new start counts on from the last."""
    if "iteration" not in history:
        return history
    gains = history.iteration.diff()
    is_restart = ~(gains >= 0) | (history.start.diff() != 0 if "start" in history else False)
    name = "iteration, over all starts and stages" if is_restart[1:].any() else "iteration"
    figures = history.drop(columns=["step", "iteration", "start"], errors="ignore")
    return pd.concat([gains.mask(is_restart, history.iteration).cumsum().rename(name), figures], axis=1)


@functools.singledispatch
def _draw(diagnostic: object, findings: Findings, report: Report) -> None:
    """Not every diagnostic has a place on the page."""


@_draw.register
def _(score: Score, findings: Findings, report: Report) -> None:
    report.meanings[score.name] = score.meaning


@_draw.register
def _(spectrum: Spectrum, findings: Findings, report: Report) -> None:
    report.figures["scree"] = plot.scree(spectrum.values, spectrum.name), spectrum.caption


@_draw.register
def _(curve: LearningCurve, findings: Findings, report: Report) -> None:
    report.figures["curves"] = plot.curves(curve.rows), _CURVE_CAPTION


@_draw.register
def _(traces: Traces, findings: Findings, report: Report) -> None:
    report.figures["sources"] = (
        plot.sources(findings.z, model=findings.method),
        "The sources, in the order of the rows.",
    )


@_draw.register
def _(picture: Picture, findings: Findings, report: Report) -> None:
    figure, (ax,) = panels()
    picture.draw(ax)
    report.figures[picture.name] = figure, picture.caption


@_draw.register
def _(asked: Reconstructions, findings: Findings, report: Report) -> None:
    rows = findings.sample(500)
    given = as_matrix(findings.reference(rows))
    restored = findings.reduction.inverse_transform(findings.z[rows])
    columns = (None, None) if findings.correction else (findings.image_shape(), findings.feature_names())
    figure = plot.reconstructions(given, restored, *columns)
    report.figures["reconstructions"] = figure, "Inputs beside their reconstructions."


@_draw.register
def _(loadings: Loadings, findings: Findings, report: Report) -> None:
    table = findings.run.table
    rows = findings.components()
    figures = report.figures
    if shape := findings.image_shape():
        figures["components"] = (
            plot.component_images(rows, shape, model=findings.method),
            "The components as images.",
        )
        return
    figures["loadings"] = (
        plot.loadings(rows, findings.feature_names(), model=findings.method),
        "The features that make up each component.",
    )
    if loadings.are_axes and findings.z.shape[1] > 1:
        figure = plot.biplot(
            findings.z,
            rows,
            findings.feature_names(),
            table.labels,
            names=findings.names(),
            model=findings.method,
            title=report.title,
        )
        figures["biplot"] = figure, "Arrows point where each feature grows."


@_draw.register
def _(kept: KeptDistances, findings: Findings, report: Report) -> None:
    rows, labels = findings.sample(TREE_ROWS), findings.run.table.labels
    analysed, z = findings.analyser(rows), findings.z[rows]
    tree = analysed(analysis.spanning_tree, z)
    everything = len(rows) == len(findings.z)
    report.scores |= {
        "tree_length": tree.total_length,
        "tree_edges_kept": (tree.shared_edges or 0) / len(tree.edges),
    }
    figure = plot.embedding(
        z,
        None if labels is None else labels[rows],
        names=findings.names() if everything else None,
        tree=tree,
        title=report.title,
        model=findings.method,
    )
    of = "the data" if everything else f"{len(rows):,} random rows"
    caption = f"The minimum spanning tree of {of}. Long, red or crossing edges show where the map misleads."
    report.figures["tree"] = figure, caption
    caption = "Shepard diagram, for all pairs of at most 500 rows. The tighter the band, the truer the map."
    report.figures["shepard"] = plot.shepard(analysed(analysis.shepard, z)), caption
    if everything:
        shares = analysed(analysis.point_stress, z, stress=kept.stress)
        report.points.colourings.append(("share of stress", Numbers(shares)))
