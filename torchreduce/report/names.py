"""Writing names on a map so that none covers another. They are placed when the figure is drawn."""

import math
from typing import Any

import numpy as np
import scipy.ndimage
from matplotlib.artist import Artist
from matplotlib.lines import Line2D

from torchreduce.report.style import QUIET, literal

MOST_NAMES = 200
GAPS = (3, 9, 17, 28, 42)  # from a point to its name, in printers' points
WAYS = np.array([(1, 1), (1, 0), (-1, 1), (-1, 0), (0, 1), (0, -1), (1, -1), (-1, -1)])
BACKING = {
    "boxstyle": "round,pad=0.1",
    "fc": (1, 1, 1, 0.75),
    "lw": 0,
}  # an outline would turn text to shapes
CELLS = 48  # across the grid on which a class's densest cell is sought


class Names(Artist):
    """All the names on one axes. Bold ones get the better places, and those that find none are counted."""

    zorder = 2.5  # so it is drawn, and moves the texts, before they are

    def __init__(self, ax: Any, points: np.ndarray) -> None:
        super().__init__()
        self.ax = ax
        self.obstacles = points if len(points) <= MOST_NAMES else points[:0]
        self.entries: list[tuple[Any, bool]] = []
        self.unwritten = 0
        self.remark: Any = None
        self.set_in_layout(False)
        ax.add_artist(self)

    def add(self, names: Any, points: np.ndarray, is_centred: Any = False, **style: Any) -> None:
        """Beside their points, or on those for which `is_centred`."""
        style = {"fontsize": 8, "bbox": BACKING, "ha": "center", "va": "center"} | style
        if len(points) > MOST_NAMES:
            self.unwritten += len(points)
        else:
            for name, point, on_it in zip(
                names, points, np.broadcast_to(is_centred, len(points)), strict=True
            ):
                text = self.ax.annotate(literal(name, 24), point, (0, 0), textcoords="offset points", **style)
                text.set_in_layout(False)
                self.entries.append((text, bool(on_it)))
        self.remark = self.remark or self.ax.text(
            1,
            0.005,
            "",
            transform=self.ax.transAxes,
            ha="right",
            va="bottom",
            fontsize=8,
            color=QUIET,
            in_layout=False,
        )

    def draw(self, renderer: Any) -> None:
        if not self.remark:
            return
        unit = renderer.points_to_pixels(1)
        frame = self.ax.bbox.extents
        to_pixels = self.ax.transData.transform
        dots = to_pixels(np.vstack([self.obstacles, *(text.xy for text, on_it in self.entries if not on_it)]))
        taken = np.c_[dots - 2.5 * unit, dots + 2.5 * unit]
        hidden = 0
        for text, is_centred in sorted(self.entries, key=lambda entry: entry[0].get_weight() != "bold"):
            text.set_visible(True)
            point = to_pixels(text.xy)
            half = text.get_window_extent(renderer).size / 2 + unit / 2
            shifts = np.vstack([WAYS * (half + gap * unit) for gap in GAPS])
            shifts = np.vstack([np.zeros((int(is_centred), 2)), shifts])
            boxes = np.c_[point + shifts - half, point + shifts + half]
            is_free = (boxes[:, :2] >= frame[:2]).all(1) & (boxes[:, 2:] <= frame[2:]).all(1)
            is_free &= ~((boxes[:, None, :2] < taken[:, 2:]) & (boxes[:, None, 2:] > taken[:, :2])).all(
                2
            ).any(1)
            if not is_free.any():
                text.set_visible(False)
                hidden += self.ax.bbox.contains(*point)
                continue
            best = is_free.argmax()
            text.xyann = tuple(shifts[best] / unit)
            taken = np.vstack([taken, boxes[best]])
            if math.dist(point, edge := point.clip(boxes[best, :2], boxes[best, 2:])) > 2 * GAPS[0] * unit:
                Line2D(*np.c_[point, edge], color=QUIET, linewidth=0.4).draw(renderer)
        count = hidden + self.unwritten
        self.remark.set_text(f"no room for {count:,} of the names" if count else "")


def hearts_of_classes(points: np.ndarray, codes: np.ndarray) -> dict[int, np.ndarray]:
    """For each class that prevails somewhere, a point of its own there. Its median may lie on another."""
    low, high = np.quantile(points, [0.001, 0.999], axis=0)
    cells = ((points - low) / ((high - low).max() or 1) * (CELLS - 1)).round().clip(0, CELLS - 1).astype(int)
    counts = np.zeros((codes.max() + 2, CELLS, CELLS))
    np.add.at(counts, (codes, *cells.T), 1)
    density = scipy.ndimage.gaussian_filter(counts, 1.5, axes=(1, 2), mode="constant")
    own = density[codes, *cells.T]
    purity = own / density.sum(0)[*cells.T]
    merit = np.where(purity > 0.6, own * purity**4, 0)
    best = {code: np.where(codes == code, merit, 0).argmax() for code in range(codes.max() + 1)}
    return {code: points[row] for code, row in best.items() if codes[row] == code and merit[row] > 0}
