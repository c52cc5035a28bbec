"""PHYLIP's matrices of distances, square or triangular."""

import re

import numpy as np

from torchreduce.io.options import Reading
from torchreduce.io.table import Table

SIGNATURE = (
    rb"\s*\d+[ \t\r]*\n[^\s,;]+([ \t]+0(\.0*)?\s|[ \t\r]*\n\S+[ \t]+[\d.]|([ \t]+[\d.e-]+)+[ \t\r]*\n)"
)


def read_phylip(reading: Reading) -> Table:
    count, *words = reading.text.decode().split()
    n = int(count)
    shapes = {n * n: "square", n * (n - 1) // 2: "triangle", n * (n + 1) // 2: "with diagonal"}
    if (shape := shapes.get(len(words) - n)) is None:
        raise ValueError(
            f"The PHYLIP file has too few or too many distances for its {n} names, which may have no spaces."
        )
    is_upper = (
        shape != "square" and n > 2 and bool(re.match(rb"\s*\d+\s+\S+[ \t]+\S+[ \t]+\S+", reading.text))
    )
    filled = np.ones((n, n), bool) if shape == "square" else np.tri(n, k=-(shape == "triangle"), dtype=bool)
    filled = filled.T if is_upper else filled
    at_names = np.arange(n) + np.r_[0, filled.sum(1).cumsum()[:-1]]
    cells = np.array(words, object)
    distances = np.zeros((n, n))
    try:
        distances[filled] = np.delete(cells, at_names).astype(float)
    except ValueError as error:
        raise ValueError(f"The PHYLIP file has a distance that is not a number: {error}.") from error
    names = cells[at_names]
    square = np.where(filled, distances, distances.T)
    return Table(square, names, features=list(names), is_oriented=True, is_pair_matrix=True)
