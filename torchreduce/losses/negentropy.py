"""ICA's objective."""

import torch
from torch import Tensor, nn

from torchreduce.inputs.rules import one_of
from torchreduce.inputs.tables import check_shape, float_type
from torchreduce.ops.algebra.contrasts import CONTRASTS


class NegentropyLoss(nn.Module):
    """-Σ|E G(z) - E G(ν)| over the standardised columns of z: the less Gaussian, the lower.

    It does not keep the columns apart, so whiten them or add a penalty on their correlations.
    A constant column adds nothing.
    """

    def __init__(self, contrast: str = "logcosh") -> None:
        super().__init__()
        one_of(*CONTRASTS).check("contrast", contrast)
        self.contrast = contrast
        self._gaussian = CONTRASTS[contrast].of_gaussian()[0]

    def forward(self, z: Tensor) -> Tensor:
        check_shape(z.shape)
        with torch.autocast(z.device.type, enabled=False):
            z = z.to(float_type(z.dtype))
            z = z - z[:1]
            sizes = z.detach().abs().amax(0)
            varies = sizes != 0
            z = z / sizes.where(varies, 1)
            z = z - z.mean(0)
            z = z * z.square().mean(0).where(varies, 1).rsqrt()
            return -((CONTRASTS[self.contrast].value(z).mean(0) - self._gaussian).abs() * varies).sum()
