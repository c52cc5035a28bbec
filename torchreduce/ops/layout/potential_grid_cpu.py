"""The bounding box of a map, which torch finds slowly when there are only two columns."""

import numpy as np
import torch
from torch import Tensor

from torchreduce.runtime.compiling import array, kernel


def bounds(points: Tensor) -> tuple[Tensor, Tensor]:
    box = torch.from_numpy(np.array(_bounds(array(points)), np.float32))
    return box[:2], box[2:]


@kernel
def _bounds(points: np.ndarray) -> tuple[float, float, float, float]:
    left = right = points[0, 0]
    bottom = top = points[0, 1]
    for i in range(len(points)):
        left, right = min(left, points[i, 0]), max(right, points[i, 0])
        bottom, top = min(bottom, points[i, 1]), max(top, points[i, 1])
    return left, bottom, right, top
