"""The variances that principal components have by chance: those of tables with each column shuffled."""

import numpy as np
import scipy.linalg
import scipy.sparse.linalg
import torch

from torchreduce.ops.algebra.centring import Centred
from torchreduce.ops.algebra.principal_axes import RESOLUTION
from torchreduce.runtime.blas import map_products
from torchreduce.runtime.memory import room
from torchreduce.runtime.progress import counted


def shuffled_variances(data: Centred, k: int, generators: list[np.random.Generator]) -> np.ndarray:
    """The first k for each generator. The shuffling is most of the work, so all is done on the CPU."""
    if 0 in data.shape:
        return np.zeros((len(generators), k))
    # Shuffling keeps each column's mean and spread, so they are dealt with once.
    columns = torch.cat(list(data.tiles(torch.float64))).T.contiguous().cpu().numpy()
    variances = np.sort(columns.var(1))[::-1][:k]
    if variances[-1] > RESOLUTION[torch.float32] * variances[0]:
        columns = columns.astype(np.float32)

    def spectrum(generator: np.random.Generator) -> np.ndarray:
        shuffled = generator.permuted(columns, axis=1)
        products = shuffled @ shuffled.T if len(columns) < data.n else shuffled.T @ shuffled
        found = _top_eigenvalues(products, min(k, data.n - 1), generator).clip(0)
        return np.pad(found, (0, k - len(found)))

    at_once = int(max(1, min(torch.get_num_threads(), room(torch.device("cpu")) // (3 * columns.nbytes))))
    spectra = []
    for first in counted(range(0, len(generators), at_once)):
        spectra += map_products(spectrum, generators[first : first + at_once], 1000 * at_once * columns.size)
    return np.array(spectra, float) * float(data.unit) ** 2 / (data.n - 1)


def _top_eigenvalues(matrix: np.ndarray, k: int, generator: np.random.Generator) -> np.ndarray:
    if len(matrix) < max(500, 10 * k):
        return np.linalg.eigvalsh(matrix)[::-1][:k]
    symmetric_product = scipy.linalg.get_blas_funcs("symv", [matrix])
    operator = scipy.sparse.linalg.LinearOperator(
        matrix.shape, lambda vector: symmetric_product(1, matrix.T, vector), dtype=matrix.dtype
    )
    start = generator.normal(size=len(matrix)).astype(matrix.dtype)
    # A value's error goes as the square of this tolerance.
    return np.sort(scipy.sparse.linalg.eigsh(operator, k, v0=start, tol=1e-3, return_eigenvectors=False))[
        ::-1
    ]
