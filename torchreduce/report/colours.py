"""What a map is coloured by, classes or numbers, and the colours that figures and the page give them."""

import colorsys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import to_hex

from torchreduce.inputs.ids import as_classes, as_labels, as_text
from torchreduce.inputs.tables import listing

# Petroff's ten colours and Tol's nine, which stay distinct under the common kinds of colour blindness.
PALETTE = "#3f90da #ffa90e #bd1f01 #94a4a2 #832db6 #a96b59 #e76300 #b9ac70 #717581 #92dadd".split()  # noqa: SIM905
CLUSTER_PALETTE = "#332288 #44aa99 #cc6677 #999933 #88ccee #882255 #ddcc77 #117733 #aa4499".split()  # noqa: SIM905
NO_VALUE = "#d0d0d0"
MOST_NUMBERED_CLASSES = 50
FEWEST_CLIPPED_ROWS = 500
CLIPPED_SHARE = 0.005


@dataclass
class Classes:
    names: list[str]
    codes: np.ndarray  # -1 where the class is missing

    @classmethod
    def of(cls, labels: Any, n: int) -> "Classes":
        found, codes = as_classes(labels, n)
        return cls([name if isinstance(name, str) else as_text(name) for name in found], codes)

    def colours(self, palette: Any = None) -> list[str]:
        """`palette` is a list, a mapping by class, or the name of a colour map. A short one is continued."""
        count = len(self.names)
        if isinstance(palette, Mapping):
            by_name = {as_text(name): colour for name, colour in palette.items()}
            if lacking := [name for name in self.names if name.strip() not in by_name]:
                raise ValueError(f"palette has no colour for {listing(lacking)}.")
            return [to_hex(by_name[name.strip()]) for name in self.names]
        if isinstance(palette, str):
            shades = colormaps[palette]
            palette = shades(np.arange(shades.N) if shades.N <= 20 else np.linspace(0, 1, count))
        elif palette is None:
            palette = CLUSTER_PALETTE if self.are_clusters else PALETTE
        given = [to_hex(colour) for colour in palette][:count]
        further = (
            colorsys.hls_to_rgb(i * 0.382 % 1, 0.3 + 0.13 * (i % 4), 0.7) for i in range(len(given), count)
        )
        return given + list(map(to_hex, further))

    @property
    def are_clusters(self) -> bool:
        return all(name[:1] == "c" and name[1:].isdigit() for name in self.names)


@dataclass
class Numbers:
    values: np.ndarray  # NaN where missing

    def limits(self) -> tuple[float, float]:
        """Those of the colour scale, which a few outliers do not set."""
        known = self.values[np.isfinite(self.values)]
        if not len(known):
            return 0.0, 1.0
        share = CLIPPED_SHARE * (len(known) >= FEWEST_CLIPPED_ROWS)
        low, high = np.quantile(known, [share, 1 - share], method="nearest")
        return (float(low), float(high)) if low < high else (float(known.min()), float(known.max()))


def colouring(values: Any, n: int, are_labels: bool = False) -> Classes | Numbers:
    """Numbers stay numbers, unless they are labels, whole and few."""
    series = as_labels(values, n).infer_objects()
    if series.dtype.kind not in "iuf":
        return Classes.of(series, n)
    numbers = series.to_numpy(float, na_value=np.nan)
    found = pd.unique(numbers[~np.isnan(numbers)])
    are_codes = are_labels and len(found) <= MOST_NUMBERED_CLASSES and (found == found.round()).all()
    return Classes.of(series, n) if are_codes else Numbers(numbers)
