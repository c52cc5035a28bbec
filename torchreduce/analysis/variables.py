"""Whether variables follow a map: as a trend across it, or in patches."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torchreduce.analysis.features import axis_names
from torchreduce.analysis.group_tests import as_measurements
from torchreduce.analysis.shuffling import Grouping, Shuffler, Units
from torchreduce.analysis.spaces import nearest_first, on_its_device, to_others
from torchreduce.dissimilarities.spaces import euclidean_space
from torchreduce.inputs.ids import aligned, are_classes, as_classes, as_labels
from torchreduce.inputs.objects import coerce_input
from torchreduce.inputs.tables import as_matrix, listing
from torchreduce.ops.algebra.matrices import csr
from torchreduce.ops.algebra.sparse import sparse_product
from torchreduce.runtime.progress import showing_progress
from torchreduce.runtime.random_streams import Purpose, RandomStream

NEIGHBORS = 10
LOCAL_ROWS = 2000


@showing_progress("Fitting the variables")
@on_its_device
def fit_variables(
    z: Any,
    frame: Any,
    *,
    categorical: Collection[str] = (),
    subjects: Any = None,
    permutations: int = 999,
    random_state: int = 0,
    device: str | torch.device = "auto",
) -> pd.DataFrame:
    """How well the map `z` explains each column of `frame`, as a whole and in each neighbourhood.

    `r2` and `p` are those of vegan's `envfit`. For a number, `r2` is that of its regression on the map, and
    `z1`, `z2` and so on are the direction in which it grows. For text, or a column in `categorical`, `r2` is
    the share of the map's variance that lies between the centres of its classes.

    `local_r2` is the share of the variable's variance that a row has in common with its ten nearest on the
    map, among at most 2,000 rows. It is 0 by chance. It also sees a variable that comes in patches, as a
    batch does on a t-SNE or UMAP map, and `local_p` tests it.

    A p-value is the share of the permutations, with the data itself, that do as well. With `subjects`, whole
    subjects are exchanged, as in `permanova`. Each variable uses the `rows` where it is known. One that
    cannot be tested has NaN, as does text that is different in most rows.
    """
    z, frame, subjects = aligned(z=z, frame=frame, subjects=subjects)
    frame = pd.DataFrame(frame if isinstance(frame, Mapping) else coerce_input(frame)).infer_objects()
    points = as_matrix(z).detach().to(device, torch.float64)
    if len(frame) != len(points):
        raise ValueError(f"frame has {len(frame)} rows, but the map has {len(points)}.")
    if unknown := [name for name in categorical if name not in frame]:
        raise ValueError(f"categorical names {listing(unknown)}, but the columns are {listing(list(frame))}.")
    subjects = None if subjects is None else as_labels(subjects, len(points))
    test = Shuffler(permutations, random_state)
    results = []
    for name, column in frame.items():
        known = column.notna().to_numpy()
        is_number = column.dtype.kind in "iufmM" and name not in categorical
        own = points[torch.tensor(known, device=points.device)]
        fit = _fit(own, column[known], None if subjects is None else subjects[known], is_number, test)
        results.append(fit | {"rows": len(own)})
    columns = ["r2", "p", *axis_names(points.shape[1]), "rows", "local_r2", "local_p"]
    return pd.DataFrame(results, pd.Index(frame.columns, name="variable"), columns)


def _fit(
    points: Tensor, column: pd.Series, subjects: pd.Series | None, is_number: bool, test: Shuffler
) -> dict[str, float]:
    n = len(column)
    name = f"The variable {column.name!r}"
    device = points.device
    if column.nunique() < 2 or not (n > points.shape[1] + 1 if is_number else are_classes(column)):
        return {}
    values = as_measurements(column, name) if is_number else as_classes(column, n)[1]
    overall = (_trend if is_number else _centres)(
        points - points.mean(0), Units(values, subjects, name, device), test
    )
    rows = np.sort(RandomStream(test.seed, Purpose.SCORED_ROWS).generator.permutation(n)[:LOCAL_ROWS])
    units = Units(values[rows], None if subjects is None else subjects.iloc[rows], name, device)
    return overall | _patches(points[torch.from_numpy(rows).to(device)], units, is_number, test)


def _trend(centred: Tensor, units: Units, test: Shuffler) -> dict[str, float]:
    basis, sizes, axes = torch.linalg.svd(centred, full_matrices=False)
    basis = units.sums(basis * (is_real := sizes > 1e-12 * sizes[0]))
    r2, p = test(lambda orders: (units.standardised(orders) @ basis).square().sum(1), units)
    target = units.standardised(torch.arange(units.count, device=units.device)[None])[0]
    slopes = (target @ basis / sizes.where(is_real, 1)) @ axes
    direction = (slopes / slopes.norm()).tolist()
    return {"r2": r2, "p": p} | dict(zip(axis_names(len(slopes)), direction, strict=True))


def _centres(centred: Tensor, units: Units, test: Shuffler) -> dict[str, float]:
    r2, p = test(Grouping(units).share_between(centred), units, (units.values.max() + 1) * centred.shape[1])
    return {"r2": r2, "p": p}


def _patches(points: Tensor, units: Units, is_number: bool, test: Shuffler) -> dict[str, float]:
    """Moran's I for a number. For classes, the neighbours that share a class, beyond chance."""
    n = len(points)
    k = max(1, min(NEIGHBORS, len(points) // 5))
    rows = torch.arange(n + 1, device=points.device)
    near = units.of_row[nearest_first(to_others(euclidean_space(points), rows[:-1]), k)]
    links = csr(rows * k, near.flatten(), points.new_ones(n * k), (n, units.count))

    def of_number(orders: Tensor) -> Tensor:
        values = units.standardised(orders).T.contiguous()
        return (sparse_product(values, links) * values[units.of_row]).sum(0) / k

    def of_classes(orders: Tensor) -> Tensor:
        classes = units.shuffled(orders).int().T.contiguous()
        own = classes[units.of_row]
        shared = sum((classes[others] == own).sum(0) for others in near.T) / (n * k)
        sizes = (own.T.long() + count * torch.arange(len(orders), device=own.device)[:, None]).flatten()
        sizes = sizes.bincount(minlength=count * len(orders)).view(-1, count).double()
        chance = (sizes * (sizes - 1)).sum(1) / (n * (n - 1))
        return (shared - chance) / (1 - chance)

    count = 0 if is_number else int(units.values.max()) + 1
    r2, p = test(of_number if is_number else of_classes, units, 4 * n)
    return {"local_r2": float(np.clip(r2, 0, 1)), "local_p": p}
