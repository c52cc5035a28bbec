"""The points of a map, with their legend or colour bar."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize, to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from torchreduce.report.colours import NO_VALUE, PALETTE, Classes, Numbers
from torchreduce.report.style import QUIET, literal, note

MARKERS = "o^sDvP*X<>"
MOST_LEGEND_ENTRIES = 60
MOST_SCATTERED = 30_000  # more points are stamped a colour at a time, which is many times quicker
LAYERS = 24  # of such stamps, so that no class hides another
SHADES = 128


@dataclass
class Scatter:
    """How to draw a map's points. `size` is an area in points², for all of them or for each."""

    colouring: Classes | Numbers | None = None
    palette: Any = None
    shapes: Classes | None = None
    size: Any = None

    def draw(self, ax: Any, points: np.ndarray, area: float = 1.0) -> None:
        n = len(points)
        colouring = self.colouring
        order = np.random.default_rng(0).permutation(n)
        codes = np.zeros(n, int)
        colours = [PALETTE[0]]
        if isinstance(colouring, Classes):
            codes, colours = colouring.codes, colouring.colours(self.palette)
        elif isinstance(colouring, Numbers):
            scale = self._scale(colouring)
            is_missing = np.isnan(colouring.values)
            shares = scale.norm(np.nan_to_num(colouring.values)).clip(0, 1)
            codes = np.where(is_missing, -1, np.round(shares * (SHADES - 1))).astype(int)
            colours = [*scale.cmap(np.linspace(0, 1, SHADES))]
        table = to_rgba_array([*colours, NO_VALUE])
        shapes = self._shape_codes(codes)
        is_layered = not isinstance(colouring, Numbers)
        # High values are drawn last, on top.
        order = order[(codes[order] >= 0 if is_layered else codes[order]).argsort(kind="stable")]
        size = max(0.2, area * np.clip(40_000 / n, 0.5, 36)) if self.size is None else self.size
        style = {"linewidth": 0, "rasterized": n > 2000}
        if n <= MOST_SCATTERED or np.ndim(size) or len(colours) > SHADES:
            for shape in np.unique(shapes):
                rows = order[shapes[order] == shape]
                sizes = np.asarray(size)[rows] if np.ndim(size) else size
                ax.scatter(*points[rows].T, s=sizes, c=table[codes[rows]], marker=_marker(shape), **style)
            return
        for layer in np.array_split(order, LAYERS if is_layered else 1):
            kinds = (codes[layer] + 1) * (len(MARKERS) + 1) + shapes[layer] + 1
            by_kind = kinds.argsort(kind="stable")
            for rows in np.split(layer[by_kind], np.flatnonzero(np.diff(kinds[by_kind])) + 1):
                look = {"marker": _marker(shapes[rows[0]]), "color": table[codes[rows[0]]]}
                ax.plot(*points[rows].T, ms=size**0.5, mew=0, zorder=1, **look, **style)

    def explain(self, ax: Any, title: str = "", beside: Any = None) -> None:
        """The colour bar or the legend, beside `ax` or else beside a whole figure."""
        colouring = self.colouring
        keys = []
        if isinstance(colouring, Numbers):
            scale = self._scale(colouring)
            known = colouring.values[~np.isnan(colouring.values)]
            ends = (known < scale.norm.vmin).any() + 2 * (known > scale.norm.vmax).any()
            bar = ax.figure.colorbar(
                scale,
                ax=beside.axes if beside else ax,
                label=literal(title),
                shrink=0.7,
                extend=("neither", "min", "max", "both")[ends],
            )
            if (known == known.round()).all():
                bar.locator = MaxNLocator(6, integer=True)
            keys += [_key("missing", NO_VALUE)] * (len(known) < len(colouring.values))
        elif colouring and len(colouring.names) > MOST_LEGEND_ENTRIES:
            note(ax, f"{len(colouring.names):,} classes are too many for a legend")
        elif colouring:
            shapes = (
                self._shape_codes(np.arange(len(colouring.names)))
                if not self.shapes
                else [0] * len(colouring.names)
            )
            keys += map(_key, colouring.names, colouring.colours(self.palette), shapes)
            keys += [_key("missing", NO_VALUE)] * bool((colouring.codes < 0).any())
        if self.shapes:
            keys += [_key(name, QUIET, shape) for shape, name in enumerate(self.shapes.names)]
            keys += [_key("missing", QUIET, -1)] * bool((self.shapes.codes < 0).any())
        if not keys:
            return
        style = {"handles": keys, "frameon": False, "ncols": 1 + len(keys) // 24, "handletextpad": 0}
        if isinstance(colouring, Numbers):
            ax.legend(**style | {"frameon": True}, loc="upper right")
        elif beside:
            beside.legend(**style, loc="outside right center", title=literal(title))
        else:
            ax.legend(**style, loc="center left", bbox_to_anchor=(1, 0.5), title=literal(title))

    def _scale(self, numbers: Numbers) -> Any:
        palette = "viridis" if self.palette is None or isinstance(self.palette, dict) else self.palette
        if isinstance(palette, list | tuple):
            palette = LinearSegmentedColormap.from_list("given", list(palette))
        low, high = numbers.limits()
        return ScalarMappable(Normalize(low, high if high > low else low + 1), colormaps.get_cmap(palette))

    def _shape_codes(self, codes: np.ndarray) -> np.ndarray:
        """Without a second grouping, the marker changes with every ten classes."""
        if self.shapes is None:
            return codes.clip(0) // len(PALETTE) % len(MARKERS) * isinstance(self.colouring, Classes)
        if len(self.shapes.names) > len(MARKERS):
            raise ValueError(f"marker takes at most {len(MARKERS)} classes; got {len(self.shapes.names)}.")
        return self.shapes.codes


def _marker(shape: int) -> str:
    return MARKERS[shape] if shape >= 0 else "."


def _key(name: str, colour: str, shape: int = 0) -> Line2D:
    # matplotlib would leave out a label that starts with an underscore.
    return Line2D([], [], ls="", marker=_marker(shape), color=colour, label=f" {literal(name, 24)}")
