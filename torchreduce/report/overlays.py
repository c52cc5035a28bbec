"""What is drawn over the points of a map: ellipses, a spanning tree, features and arrows."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.patches import Ellipse

from torchreduce.report.colours import PALETTE, Classes
from torchreduce.report.names import Names
from torchreduce.report.style import note

STRETCHED = 1.5  # times its fair length, from which an edge is red
ARROW_COLOUR, FEATURE_COLOUR = "#1c1c1c", "#7a3b00"


def draw_ellipses(ax: Any, points: np.ndarray, classes: Classes, colours: list[str], share: float) -> None:
    """Each holds that share of a Gaussian with its class's mean and covariance."""
    radius = math.sqrt(-2 * math.log(1 - share))
    for code, colour in enumerate(colours):
        if len(members := points[classes.codes == code]) > 2:
            variances, axes = np.linalg.eigh(np.cov(members.T))
            width, height = 2 * radius * np.sqrt(variances.clip(0))
            angle = math.degrees(math.atan2(axes[1, 0], axes[0, 0]))
            ax.add_patch(
                Ellipse(members.mean(0), width, height, angle=angle, fc=(colour, 0.08), ec=colour, zorder=0.5)
            )
    note(ax, f"{share:.0%} ellipses")


def draw_tree(ax: Any, points: np.ndarray, tree: Any) -> None:
    is_red = tree.stretch >= STRETCHED if tree.map_lengths is not None else np.zeros(len(tree.edges), bool)
    widths = (1.0 if len(points) < 300 else 0.3) * (1 + 0.6 * is_red)
    colours = np.where(is_red, PALETTE[2], "#888888")
    ax.add_collection(LineCollection(list(points[tree.edges]), colors=colours, linewidths=widths, zorder=0))
    note(ax, f"red edges are stretched {STRETCHED:g} times or more" if is_red.any() else "")


def draw_features(ax: Any, places: np.ndarray, features: Sequence[Any], names: Names) -> None:
    ax.scatter(*places.T, s=14, marker="+", color=FEATURE_COLOUR, linewidths=0.8)
    names.add(features, places, color=FEATURE_COLOUR, style="italic")


def draw_arrows(
    ax: Any, points: np.ndarray, arrows: np.ndarray, features: Sequence[Any], names: Names
) -> None:
    """From the middle of the map, to one scale that suits it."""
    centre = points.mean(0)
    longest = np.linalg.norm(arrows, axis=1).max(initial=0) or 1
    tips = centre + arrows * 0.8 * np.quantile(np.linalg.norm(points - centre, axis=1), 0.99) / longest
    for tip in tips:
        ax.annotate(
            "", tip, centre, arrowprops={"arrowstyle": "->", "color": ARROW_COLOUR, "shrinkA": 0}, zorder=2
        )
    ax.update_datalim(centre + 1.15 * (tips - centre))
    names.add(features, tips, color=ARROW_COLOUR, weight="bold", fontsize=9)
